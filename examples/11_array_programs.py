"""From NumPy to tiles with no mapping by hand: `host.jit`, a loop on the tiles, and the result as an op.

The program finds a matrix's leading eigenvector by power iteration. docs/array-programs.md is the reference.
"""

import numpy as np

import graphflow as gf
from graphflow import host

TARGET = gf.Target.mk2(tiles_per_chip=64)


@host.jit(target=TARGET)
def normalised(v):
    return v / np.sqrt((v * v).sum())


@host.jit(target=TARGET)
def leading_vector(matrix, rounds):
    return host.repeat(rounds, lambda v: normalised(matrix @ v), np.ones_like(matrix[0]))


matrix = np.random.default_rng(0).random((300, 300), np.float32)
matrix += matrix.T
expected = abs(np.linalg.eigh(matrix)[1][:, -1])

# A NumPy integer is traced like an array, so another count would compile nothing.
np.testing.assert_allclose(leading_vector(matrix, np.int32(20)), expected, rtol=1e-4)
print(leading_vector.profile().summary())
print(leading_vector.ir(matrix, np.int32(20)).split("\n\n")[-1])

# The same function is an op in a graph that is mapped by hand.
graph, program = gf.Graph(TARGET), gf.Sequence()
rows = graph.add_variable(np.float32, matrix.shape, "rows")
graph.set_tile_mapping(rows, np.arange(300)[:, None] // 5)
vector = leading_vector.build(graph, program, rows, 20)
with gf.Engine(graph, program) as engine:
    engine.write(rows, matrix)
    engine.run()
    np.testing.assert_allclose(engine.read(vector), expected, rtol=1e-4)
