"""The command line, its file readers, and whole applications."""
