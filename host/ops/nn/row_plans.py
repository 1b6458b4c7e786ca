"""Whether the rows of an op such as softmax go whole to tiles or stay in parts, by the model's price for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import graphflow as gf
from graphflow.codelets.costs import Matrix, emulation, tuned_vector
from graphflow.codelets.dtypes import loaded
from graphflow.host.ops.cuts import Ints, ceil_div, cuts_every
from graphflow.host.ops.reduce.runs import Runs
from graphflow.host.ops.reduce.tree import fan_in_for, tree_cycles

#: A tile with whole rows also holds weights, sums and exchange buffers of a row's length.
_ROWS_A_TILE_MUST_FIT = 16
#: With more rows than this on a tile, whole ones fall evenly enough that parts cannot be quicker.
_FEW_ROWS_A_TILE = 8
_FLOAT64 = np.dtype(np.float64)

#: A codelet's worker cycles, from its field `x` and the target.
Cycles = Callable[..., float]


class RowWork(NamedTuple):
    """What an op's codelets do."""

    op: str
    whole: Cycles
    #: For a part of a row. If `merge` is given, it then joins the parts' `figures`, and `finish` follows.
    part: Cycles
    merge: Cycles | None = None
    figures: int = 0
    finish: Cycles | None = None
    #: Whether `finish` reads the inputs again.
    rereads: bool = False
    #: How many vectors of a row's length it reads, and how many it sums over all the rows.
    vectors: int = 0
    sums: int = 0


class RowPlan(NamedTuple):
    """Vertex `i` takes flat elements `edges[i]` up to `edges[i + 1]`, on `tiles[i]`."""

    whole: bool
    edges: Ints
    tiles: Ints


def plan_rows(
    graph: gf.Graph,
    work: RowWork,
    inputs: Sequence[gf.Tensor],
    out: gf.Tensor | None = None,
    groupings: Sequence[int] = (1,),
    *,
    parts: bool = True,
) -> RowPlan:
    """For `inputs` of one shape, of which the first leads, and an `out` like them that is mapped already.

    `groupings` are numbers of whole rows for a tile, with the quickest on the host first. Parts are the slowest, since
    each costs it two vertices. Without `parts`, they are only for rows that are too long for a tile.
    """
    x = inputs[0]
    runs, n = Runs.of(graph, x), x.shape[-1]
    fits = n * loaded(x.dtype).itemsize * _ROWS_A_TILE_MUST_FIT <= graph.target.bytes_per_tile
    plans = [_whole(runs, n, least) for least in groupings] if fits else []
    if not fits or (parts and x.size // n < _FEW_ROWS_A_TILE * len(runs.tiles) and (runs.edges % n).any()):
        edges = np.union1d(runs.edges, np.arange(x.size // n) * n)
        plans.append(RowPlan(False, edges, runs.tile_at(edges[:-1])))
    if len(plans) == 1:
        return plans[0]
    read = [runs, *(Runs.of(graph, t) for t in inputs[1:])]
    written = [] if out is None else [Runs.of(graph, out)]
    cycles = [_cycles(graph.target, work, plan, x, read, written) for plan in plans]
    choice = gf.model.choose(cycles, np.arange(len(plans)), graph.host_slack)
    graph.record_slack(work.op, choice.cycles, choice.best)
    return plans[choice.position]


def _whole(runs: Runs, n: int, least: int) -> RowPlan:
    """Each row goes to the tile that holds its middle, unless that leaves a tile under `least` on average."""
    edges = runs.line_edges(n) * n
    tiles, count = runs.tile_at((edges[:-1] + edges[1:]) // 2), int(edges[-1]) // n
    if count >= least * len(tiles):
        return RowPlan(True, edges, tiles)
    fewer = cuts_every(count, least) * n
    return RowPlan(True, fewer, tiles[np.searchsorted(edges[1:], (fewer[:-1] + fewer[1:]) // 2, "right")])


def _cycles(
    target: gf.Target, work: RowWork, plan: RowPlan, x: gf.Tensor, read: list[Runs], written: list[Runs]
) -> float:
    n, sizes, wide = x.shape[-1], np.diff(plan.edges), loaded(x.dtype)
    span = int(plan.tiles.max()) + 1
    chips = ceil_div(span, target.tiles_per_chip)
    away = (chips - 1) / chips

    def step(cycles: Cycles, fetched: list[Runs], vectors: int, more: int = 0) -> float:
        taken, given, copied, crossing = _moved(target, plan, fetched, x.dtype.itemsize)
        own = cycles(Matrix(sizes // n, n, x.dtype) if plan.whole else Matrix(1, sizes, x.dtype), target)
        computing = gf.model.compute_cycles(target, own + np.zeros(len(sizes)), multi=True) - target.launch_cycles
        # Whole rows all take the same vectors, which a bus carries once.
        shared = vectors * x.dtype.itemsize * (n if plan.whole else int(np.bincount(plan.tiles, sizes).max()))
        buses = np.bincount(np.arange(len(taken)) // target.tiles_per_bus, taken)
        on_bus = buses.max() + more * target.tiles_per_bus + shared * (1 if plan.whole else target.tiles_per_bus)
        crossing += vectors * x.dtype.itemsize * n * away
        moving = {"received": taken.max() + shared + more, "sent": given.max(), "on_bus": on_bus, "crossing": crossing}
        launching = gf.model.superstep_cycles(target, 0, copied=copied, chips=chips, **moving)
        return float(launching + np.bincount(plan.tiles, computing).max())

    total = step(work.whole if plan.whole else work.part, read, work.vectors if plan.whole or not work.merge else 0)
    if work.merge and work.finish and not plan.whole:
        parts, size = int(np.bincount(plan.edges[:-1] // n).max()), work.figures * _FLOAT64.itemsize
        while parts > 1:
            joined = min(parts, fan_in_for(work.figures))
            merging = work.merge(Matrix(joined, work.figures, _FLOAT64), target)
            total += float(gf.model.superstep_cycles(target, merging, received=joined * size, on_bus=joined * size))
            parts = ceil_div(parts, joined)
        total += step(work.finish, read if work.rereads else [], work.vectors, size)
    taken, given, copied, crossing = _moved(target, plan, written, x.dtype.itemsize)
    if taken.any():
        returning = gf.model.exchange_cycles(target, given.max(), taken.max(), crossing=crossing, chips=chips)
        total += float(gf.model.sync_cycles(target, crossing > 0) + returning + gf.model.copy_cycles(target, copied))
    if work.sums:
        # Whole rows leave a line of terms for each vertex, and parts one for each row.
        lines = max(2, len(sizes) if plan.whole else x.size // n)
        each = tuned_vector(target) * wide.itemsize / target.vector_bytes + emulation("add", wide, target)
        total += tree_cycles(target, lines, work.sums * n, wide.itemsize, each, span)
    return total


def _moved(target: gf.Target, plan: RowPlan, tensors: list[Runs], itemsize: int) -> tuple[Ints, Ints, int, float]:
    """The bytes that each tile takes from others and gives to them; the most of its own that one copies to lie beside
    what it takes; and the most that reach a chip."""
    taken, given, copied = np.zeros((3, target.num_tiles), np.int64)
    crossing = np.zeros(target.chips, np.int64)
    for runs in tensors:
        edges = np.union1d(plan.edges, runs.edges)
        vertex, sizes = np.searchsorted(plan.edges, edges[:-1], "right") - 1, np.diff(edges) * itemsize
        users, owners = plan.tiles[vertex], runs.tile_at(edges[:-1])
        nbytes = sizes * ((users != owners) | (not runs.local))
        np.add.at(taken, users, nbytes)
        np.add.at(given, owners, nbytes)
        np.add.at(copied, users, (sizes - nbytes) * (np.bincount(vertex, nbytes) > 0)[vertex])
        chip = users // target.tiles_per_chip
        np.add.at(crossing, chip, nbytes * (chip != owners // target.tiles_per_chip))
    return taken, given, int(copied.max()), float(crossing.max())
