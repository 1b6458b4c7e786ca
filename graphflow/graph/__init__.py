"""What users build: the graph, tensor views, mappings, vertices, programs and streams."""
