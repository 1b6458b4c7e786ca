"""Small machines, and values placed on them in several ways, for the tests of ops."""

import numpy as np

import graphflow as gf
from support.small import variable

MAPPINGS = ["linear", "one tile", "scattered", "transposed"]


def setting(tiles=200, **overrides):
    return gf.Graph(gf.Target.mk2(tiles_per_chip=tiles, **overrides)), gf.Sequence()


def normal(shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def placed(graph, values, mapping="linear"):
    if mapping == "transposed":
        return placed(graph, values.T).T
    tiles = graph.target.num_tiles - 1
    if mapping == "scattered":
        tiles = np.random.default_rng(1).integers(graph.target.num_tiles, size=values.shape)
    tensor = variable(graph, values, tiles)
    if mapping == "linear":
        graph.map_linearly(tensor)
    return tensor
