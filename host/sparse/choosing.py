"""The `auto` partition: a few candidates, compared on the model.

The choice depends on the matrix and the target alone, so METIS, which may not be installed, is not a candidate.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets import sparse
from graphflow.host.sparse import partitions
from graphflow.host.sparse.packing import Packed
from graphflow.host.sparse.partitions import Partition
from graphflow.host.sparse.placed import PlacedPlan, add_stored_vector
from graphflow.host.sparse.plan import Plan, plan_for

#: Candidates are tried from the fastest on the host to the slowest, and a later one must win by this much.
_MARGIN = 1.1


def choose(matrix: Any, target: gf.Target, renumber: bool) -> Plan:
    best, best_cost = plan_for(partitions.by_rows(matrix, target)), None
    for partition in _challengers(matrix, target, best.own.packed, renumber):
        best_cost = best_cost or _cost(best, target)
        plan = plan_for(partition)
        excess, cycles = _cost(plan, target)
        if (excess, cycles * _MARGIN) < best_cost:
            best, best_cost = plan, (excess, cycles)
    return best


def grid_may_win(matrix: Any, target: gf.Target, rows: Packed) -> bool:
    if _hopeless(matrix, target, rows):
        return False
    height, width = matrix.shape
    blocks, tiles = partitions.grid_shape(matrix, target)
    entries = matrix.nnz / tiles
    block_words = min(entries, width * blocks / tiles) + min(entries, height / blocks)
    return bool(block_words < np.diff(rows.column_cuts).max())


def _hopeless(matrix: Any, target: gf.Target, rows: Packed) -> bool:
    return not matrix.nnz or rows.value_cuts[-1] * rows.values.itemsize > target.num_tiles * target.bytes_per_tile


def _challengers(matrix: Any, target: gf.Target, rows: Packed, renumber: bool) -> Iterator[Partition]:
    """The partitions that could exchange much less than `rows`. Planning one costs more than these tests do."""
    height, width = matrix.shape
    # Renumbering would break up diagonals and blocks, so it is for matrices that have few.
    scattered = (rows.state["gathered"] + rows.state["tails"]).sum() * sparse.LANES > rows.values.size / 2
    if renumber and height == width and scattered and not _hopeless(matrix, target, rows):
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        order = reverse_cuthill_mckee(matrix)
        if 2 * _typical_distance(matrix, np.argsort(order)) < _typical_distance(matrix, np.arange(height)):
            yield partitions.by_reordered_rows(matrix, target, order)
    if grid_may_win(matrix, target, rows):
        yield partitions.by_grid(matrix, target)


def _typical_distance(matrix: Any, position: Any) -> float:
    """The median distance from the diagonal of an even sample of the entries, when row i moves to `position[i]`."""
    entry = np.arange(0, matrix.nnz, math.ceil(matrix.nnz / 10_000))
    row = np.searchsorted(matrix.indptr, entry, "right") - 1
    return float(np.median(np.abs(position[row] - position[matrix.indices[entry]])))


def _cost(plan: Plan, target: gf.Target) -> tuple[int, float]:
    """The bytes by which the fullest tile is over, and the cycles of one multiplication."""
    graph, program, dtype = gf.Graph(target), gf.Sequence(), plan.own.packed.values.dtype
    placed = PlacedPlan(graph, plan, "a")
    x, y = add_stored_vector(graph, placed.columns, dtype, "x"), add_stored_vector(graph, placed.rows, dtype, "y")
    placed.multiply(graph, program, x, y, "spmv", sparse.add_partials)
    try:
        profile = gf.estimate(graph, program)
    except gf.TileMemoryError as error:
        profile = error.profile
    return max(0, int(profile.memory_per_tile.max()) - target.bytes_per_tile), profile.cycles.total
