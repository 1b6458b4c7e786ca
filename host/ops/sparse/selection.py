"""Compares the variants of a partition on the model, and for `auto` a few partitions.

The choice depends on the matrix, the target and the slack alone, so METIS, which may not be installed, is not tried.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets import sparse
from graphflow.host.ops.sparse import partitions
from graphflow.host.ops.sparse.packing import Packed
from graphflow.host.ops.sparse.partitions import Partition
from graphflow.host.ops.sparse.placed import PlacedPlan, add_stored_vector
from graphflow.host.ops.sparse.plan import Plan, plan_for

PARTITIONS = {"rows": partitions.by_rows, "grid": partitions.by_grid, "metis": partitions.by_metis}


def candidates(matrix: Any, partition: str, target: gf.Target, renumber: bool) -> list[Plan]:
    def planned(variants: Iterable[Partition]) -> list[Plan]:
        return contenders((plan_for(variant, target) for variant in variants), target)

    plans = planned(PARTITIONS["rows" if partition == "auto" else partition](matrix, target))
    for variants in _challengers(matrix, target, finest(plans), renumber) if partition == "auto" else ():
        plans += planned(variants)
    return plans


def contenders(variants: Iterable[Plan], target: gf.Target) -> list[Plan]:
    """Those that compute for less time than all before them. They exchange much the same, and an estimate is slow."""
    kept: list[Plan] = []
    for plan in variants:
        if not kept or _compute(plan, target) < _compute(kept[-1], target):
            kept.append(plan)
    return kept


def finest(plans: list[Plan]) -> Packed:
    """The most even packing that keeps rows as whole as the first does."""
    return [plan for plan in plans if not plan.lent or plan is plans[0]][-1].own.packed


def choose(plans: list[Plan], graph: gf.Graph, comm: Any = None) -> tuple[Plan, gf.model.Choice]:
    """The quickest on the host within the graph's slack, of those that overfill a tile least."""
    if len(plans) == 1:
        return plans[0], gf.model.Choice(0, 0, 0)
    least = [_compute(plan, graph.target) for plan in plans]
    least = gf.model.superstep_cycles(graph.target, least, multi=True).tolist()
    excess, cycles = np.full((2, len(plans)), np.inf)
    for i in np.argsort(least, kind="stable"):
        if least[i] <= (1 + graph.host_slack) * cycles[excess == 0].min(initial=np.inf):
            excess[i], cycles[i] = _cost(plans[i], graph.target, comm)
    # A later partition also costs its users a renumbering or a second step, so it has to win on the model.
    names = [plan.name for plan in plans]
    on_host = np.argsort(np.lexsort((list(map(_on_host, plans)), list(map(names.index, names)))))
    choice = gf.model.choose(cycles, on_host, graph.host_slack, excess == excess.min())
    return plans[choice.position], choice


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


def _challengers(matrix: Any, target: gf.Target, rows: Packed, renumber: bool) -> Iterator[Iterator[Partition]]:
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


def _compute(plan: Plan, target: gf.Target) -> float:
    """Worker cycles for the slowest vertex of the first superstep."""

    def slowest(packed: Packed) -> float:
        values = SimpleNamespace(size=np.diff(packed.value_cuts), dtype=packed.values.dtype)
        gathered, slices, tails, entries = (packed.state[name] for name in ("gathered", "slices", "tails", "entries"))
        return float(np.max(sparse.spmv_cycles(values, gathered, slices, tails, entries, target), initial=0))

    return max(slowest(plan.own.packed), slowest(plan.lent[0].packed) if plan.lent else 0)


def _on_host(plan: Plan) -> float:
    def multiplying(packed: Packed) -> float:
        gathered, lists, tails = (int(packed.state[name].sum()) for name in ("gathered", "slices", "tails"))
        terms, vertices = int(packed.value_cuts[-1]) // sparse.LANES, len(packed.value_cuts) - 1
        return sparse.host_nanoseconds(terms, gathered + tails, lists, vertices)

    if not plan.lent:
        return multiplying(plan.own.packed)
    share, reduction = plan.lent
    adding = sparse.host_nanoseconds(len(reduction.rows), 0, 0, len(reduction.runs))
    return multiplying(plan.own.packed) + multiplying(share.packed) + adding


def _cost(plan: Plan, target: gf.Target, comm: Any) -> tuple[int, float]:
    """The bytes by which the fullest tile is over, and the cycles of one multiplication."""
    graph, program, dtype = gf.Graph(target), gf.Sequence(), plan.own.packed.values.dtype
    placed = PlacedPlan(graph, plan, "a")
    x, y = add_stored_vector(graph, placed.columns, dtype, "x"), add_stored_vector(graph, placed.rows, dtype, "y")
    placed.multiply(graph, program, x, y, "spmv", sparse.add_partials)
    try:
        profile = gf.estimate(graph, program, comm=comm)
    except gf.TileMemoryError as error:
        profile = error.profile
    return max(0, int(profile.memory_per_tile.max()) - target.bytes_per_tile), profile.cycles.total
