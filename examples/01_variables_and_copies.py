"""Variables and copies.

A graph holds variables, and every element of a variable lives on one tile. What you handle is a tensor: a view of
those elements that can be sliced, transposed and joined like a NumPy array, and that holds no data itself.

Building the graph runs nothing. A program says what to do, and an engine does it. The simplest program is `Copy`, which
moves elements from one view to another, across the exchange where their tiles differ.
"""

import numpy as np

import graphflow as gf

graph = gf.Graph(gf.Target.mk2())

values = np.arange(12, dtype=np.float32).reshape(3, 4)
table = graph.add_constant(values, "table")
graph.set_tile_mapping(table, 0)

# Tiles broadcast as arrays do, so this puts row i on tile i.
turned = graph.add_variable(np.float32, (4, 3), "turned")
graph.set_tile_mapping(turned, np.arange(4)[:, None])

program = gf.Sequence(
    gf.Copy(table.T, turned),
    # A copy reads everything before it writes anything, so rotating the rows in place is safe.
    gf.Copy(gf.concat([turned[1:], turned[:1]]), turned),
)

with gf.Engine(graph, program) as engine:
    print("before the run, a variable is zero:", engine.read(turned[0]))
    engine.run()
    result = engine.read(turned)

np.testing.assert_array_equal(result, np.roll(values.T, -1, axis=0))
print("transposed and rotated:", result, sep="\n")
print("the tile of each element:", graph.get_tile_mapping(turned), sep="\n")
print(engine.profile().summary())
