"""Graphs and targets for the tests of the graph algorithms."""

import numpy as np
import scipy.sparse

import graphflow as gf
from graphflow.apps import Settings


def on(tiles, mode="fast", **overrides):
    return Settings(gf.Target.mk2(tiles_per_chip=tiles, **overrides), mode=mode)


def cramped(tiles, room, mode="fast"):
    """Tiles with little memory, so that a small graph has to be spread over many."""
    return on(tiles, mode, bytes_per_tile=gf.Target.mk2().reserved_bytes + room)


def matrix_of(nodes, tails, heads, weights=1.0):
    weights = np.broadcast_to(weights, len(tails))
    return scipy.sparse.coo_array((weights, (np.asarray(tails, int), np.asarray(heads, int))), (nodes, nodes)).tocsr()


def random_matrix(seed, nodes=None):
    """Directed, with self loops, often disconnected, and with weights that tie and are zero or negative."""
    random = np.random.default_rng(seed)
    nodes = nodes or int(random.choice([2, 5, 63, 64, 65, 200, 900]))
    entries = int(nodes * random.choice([0.4, 1, 2, 9]))
    weights = random.integers(-2, 3, entries).astype(float) if seed % 3 else random.normal(size=entries)
    return matrix_of(nodes, *random.integers(nodes, size=(2, entries)), weights)


def star(nodes, hub):
    others = np.delete(np.arange(nodes), hub)
    spokes = matrix_of(nodes, np.full(nodes - 1, hub), others, 1.0 + others % 5)
    return spokes + spokes.T
