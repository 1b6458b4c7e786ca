"""How attention's scores are cut into blocks, by the model's price for each way.

A *sweep* keeps a block of one side's positions on a tile, and takes a span of the other side past it in serial steps.
The forward pass and dq keep the queries, and dk and dv keep the keys. Where a side is cut into several spans, a last
step merges their results. If a span takes only one step, one sweep can find all three gradients.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import graphflow as gf
from graphflow.codelets.attention_costs import Task, merge_cycles
from graphflow.codelets.attention_kernels import FEW
from graphflow.codelets.dtypes import loaded
from graphflow.codelets.lanes import LANES
from graphflow.host.ops.cuts import Ints, ceil_div, round_up

#: Each number of parts that is tried for a side is at least this many times the last.
_FINER = 1.06
#: Past this many vertices on a tile, more of them only add to its work.
_MOST_TURNS = 4
#: If nothing fits, a plan may borrow this many times the least that any does.
_AS_FULL = 1.25


class Problem(NamedTuple):
    """`heads` counts those of the keys, over the whole batch. Each serves a `group` of the queries' heads."""

    heads: int
    group: int
    queries: int
    keys: int
    causal: bool
    task: Task
    #: For each element of the mask, and whether the queries differ in it.
    mask_bytes: int = 0
    mask_by_row: bool = False

    @property
    def keeps_keys(self) -> bool:
        return self.task.dkv and not self.task.dq

    @property
    def lengths(self) -> tuple[int, int]:
        """Of the side that is kept, and of the other."""
        return (self.keys, self.queries) if self.keeps_keys else (self.queries, self.keys)

    def reach(self, start: Any, stop: Any) -> tuple[Any, Any]:
        """The positions of the other side that those of the kept side meet."""
        first, last = 0 * start, 0 * stop + self.lengths[1]
        if not self.causal:
            return first, last
        return (start, last) if self.keeps_keys else (first, np.minimum(stop, last))


class Plan(NamedTuple):
    #: Positions: kept on a tile, taken past them in all, and taken in one step.
    kept: Any
    span: Any
    block: Any
    #: This many neighbouring tiles take the same span, which their bus then carries once.
    sharers: Any
    #: How many heads go at a time.
    heads: Any
    cycles: Any = 0
    best: Any = 0
    tile_bytes: Any = 0


def pieces(parts: Any, positions: Any, group: int) -> tuple[Any, Any]:
    """The tiles that found a block's parts share their merging, in this many cuts of its positions and its heads."""
    along = np.minimum(parts, positions)
    return along, np.minimum(group, parts // along)


@functools.lru_cache(maxsize=256)
def plan_sweep(target: gf.Target, problem: Problem, room: int, host_slack: float) -> Plan:
    """One that borrows at most `room` bytes of a tile, if any does."""
    tried, quickest = list[_Priced](), math.inf
    for passes in 2 ** np.arange((problem.heads - 1).bit_length() + 1):
        tried.append(priced := _Priced(target, problem, ceil_div(problem.heads, int(passes)), room))
        # More passes help only by leaving more room.
        if (cycles := priced.cycles[priced.plans.tile_bytes <= room].min(initial=math.inf)) >= quickest < math.inf:
            break
        quickest = cycles
    plans = Plan(*(np.concatenate(column) for column in zip(*(each.plans for each in tried), strict=True)))
    limit = room if plans.tile_bytes.min() <= room else _AS_FULL * plans.tile_bytes.min()
    host = np.concatenate([each.host_cycles() for each in tried])
    choice = gf.model.choose(plans.cycles, host, host_slack, plans.tile_bytes <= limit)
    return Plan(*(int(column[choice.position]) for column in plans))._replace(best=int(choice.best))


def _sizes(length: int, most_parts: int, grain: int) -> Ints:
    parts = np.unique(np.round(_FINER ** np.arange(1 + math.log(min(length, most_parts), _FINER) + 1)).astype(int))
    sizes = ceil_div(length, parts)
    return np.union1d(sizes, np.minimum(round_up(sizes, grain), length))


class _Priced:
    """All the candidates that take that many heads at a time."""

    def __init__(self, target: gf.Target, problem: Problem, heads: int, room: int) -> None:
        self._target, self._problem, self._heads, task = target, problem, heads, problem.task
        self._kept, self._span, self._sharers, self._units = self._grids()
        self._turns = ceil_div(heads * self._units, target.num_tiles // self._sharers)
        self._passes, self._wide = ceil_div(problem.heads, heads), loaded(task.dtype).itemsize

        # A block takes as many bytes more for each position, so the longest that fits is known.
        fixed, each = self._bytes(0), self._bytes(1) - self._bytes(0)
        longest = self._span if task.dq and task.dkv else np.maximum((room - fixed) // each, LANES)
        self._steps = ceil_div(self._span, longest)
        self._block = ceil_div(self._span, self._steps)
        merge, parts = self._merge()
        merging = self._turns * self._results(self._block) + parts
        self.cycles = self._passes * (self._sweep_cycles() + merge)
        sizes = self._kept, self._span, self._block, self._sharers, heads + 0 * self._kept
        self.plans = Plan(*sizes, self.cycles, self.cycles, np.maximum(self._bytes(self._block), merging))

    def _grids(self) -> tuple[Ints, Ints, Ints, Ints]:
        """With each: for how many of a head's blocks a set of sharers has work."""
        problem, target, (own, other) = self._problem, self._target, self._problem.lengths
        most, strip = ceil_div(_MOST_TURNS * target.num_tiles, self._heads), LANES // math.gcd(LANES, problem.group)
        grains = (1, strip) if problem.keeps_keys else (strip, 1)
        spans, grids = _sizes(other, most, grains[1]), []
        for sharers in {1, min(target.tiles_per_bus, target.num_tiles)}:
            for kept in _sizes(own, most, grains[0]).tolist():
                starts = np.arange(0, own, kept * sharers)[:, None]
                first, last = problem.reach(starts, np.minimum(starts + kept * sharers, own))
                units = (ceil_div(last, spans) - first // spans).sum(axis=0)
                useful = (units * sharers <= most) & (sharers == 1 or kept < own)
                grids.append(np.stack(np.broadcast_arrays(kept, spans, sharers, units))[:, useful])
        return tuple(np.concatenate(grids, axis=1))  # type: ignore[return-value]

    def _shape(self, block: Any) -> tuple[Any, Any]:
        """The rows of queries and the keys that a vertex has in a step."""
        group = self._problem.group
        return (block * group, self._kept) if self._problem.keeps_keys else (self._kept * group, block)

    def _fetched(self, block: Any) -> tuple[Any, Any]:
        """The bytes that are a vertex's own, and that it has in common with its sharers."""
        problem, task, (rows, keys) = self._problem, self._problem.task, self._shape(block)
        both, item = task.width + task.value_width, task.dtype.itemsize
        by_row = rows * (both * item + 2 * self._wide if task.backward else task.width * item)
        by_key = keys * both * item
        mask = problem.mask_bytes * keys * (rows if problem.mask_by_row else 1)
        return (by_key + mask, by_row) if problem.keeps_keys else (by_row + mask, by_key)

    def _results(self, block: Any) -> Any:
        task, (rows, keys) = self._problem.task, self._shape(block)
        by_row = task.dq * task.width if task.backward else task.value_width + 2
        return self._wide * (rows * by_row + task.dkv * keys * (task.width + task.value_width))

    def _bytes(self, block: Any) -> Any:
        task = self._problem.task
        scratch = (1 + task.backward) * self._shape(block)[1] + max(task.width, task.backward * task.value_width)
        return self._turns * (sum(self._fetched(block)) + self._results(block) + LANES * self._wide * scratch)

    def _busiest(self) -> tuple[Any, Any]:
        """`_shape`, but a causal block that holds much of the diagonal has the keys that an average strip sees."""
        problem, (rows, keys) = self._problem, self._shape(self._block)
        if problem.causal and not problem.keeps_keys:
            seen = np.minimum(self._span, problem.queries - np.maximum(self._kept - LANES // problem.group, 0) // 2)
            keys = ceil_div(seen, self._steps)
        elif problem.causal:
            whole = self._span == problem.queries
            keys = np.where(whole, ceil_div(keys * (2 * problem.queries - keys + 1), 2 * problem.queries), keys)
        return rows, keys

    def _sweep_cycles(self) -> Any:
        problem, target, task, (rows, keys) = self._problem, self._target, self._problem.task, self._busiest()
        strips, rest = np.divmod(rows, LANES)
        full, last = (task.strip_cycles(height, keys, ~self._is_merged(), target) for height in (LANES, rest))
        work = strips * full + (rest > 0) * last + task.fixed_cycles(rows, keys, self._steps > 1, target)
        own, common = (self._turns * nbytes for nbytes in self._fetched(self._block))
        on_bus = target.tiles_per_bus * (own + common / self._sharers)
        # A chip takes each byte once, from inputs that lie on all the chips.
        tiles = np.minimum(self._heads * self._units * self._sharers / self._turns, target.tiles_per_chip)
        lengths, heads = problem.lengths, tiles * self._turns / (self._units * self._sharers)
        blocks, spans = lengths[0] / self._kept, lengths[1] / self._span
        distinct = (own * blocks * heads + common * spans * np.maximum(heads, 1)) / self._turns
        return self._steps * gf.model.superstep_cycles(
            target,
            work,
            vertices=self._turns,
            multi=True,
            received=own + common,
            sent=np.maximum(distinct / target.tiles_per_chip, task.width * task.dtype.itemsize),
            on_bus=on_bus,
            crossing=distinct * (target.chips - 1) / target.chips,
        )

    def _merged_sides(self) -> list[tuple[Any, Any, int, int]]:
        """For each result: its parts, a block's positions, and the heads and the width at each."""
        problem, task, (own, other) = self._problem, self._problem.task, self._problem.lengths
        kept, swept = (ceil_div(other, self._span), self._kept), (ceil_div(own, self._kept), self._span)
        by_query = [(*kept, problem.group, task.width if task.dq else task.value_width)] * (not problem.keeps_keys)
        by_key = [(*(swept if task.dq else kept), 1, width) for width in (task.width, task.value_width)] * task.dkv
        return by_query + by_key

    def _is_merged(self) -> Any:
        return self._problem.task.backward | (self._steps > 1) | (self._span < self._problem.lengths[1])

    def _merge(self) -> tuple[Any, Any]:
        """Its cycles, and the bytes of parts that a tile has to bring together."""
        task, target, work, received, sides = self._problem.task, self._target, 0, 0, self._merged_sides()
        for parts, positions, group, width in sides:
            along, across = pieces(parts, positions, group)
            rows = ceil_div(positions, along) * ceil_div(group, across)
            work = work + merge_cycles(parts, rows, width, task.dtype, not task.backward, target)
            received = (
                received + self._turns * (parts > 1) * parts * rows * (width + 2 * (not task.backward)) * self._wide
            )
        # The parts of one block may lie on both sides of the edge of a chip.
        straddles = self._heads * self._units * self._sharers > target.tiles_per_chip
        crossing = straddles * received * self._sharers * np.max([parts for parts, *_ in sides], axis=0) / 4
        moving = {"received": received, "sent": received, "crossing": crossing, "chips": 2}
        cycles = gf.model.superstep_cycles(target, work, vertices=self._turns, multi=True, **moving)
        return self._is_merged() * cycles, received

    def host_cycles(self) -> Any:
        """Roughly. A core does a strip's multiply-adds in a cycle, and moves about four bytes of results in one."""
        problem, task, (rows, keys) = self._problem, self._problem.task, self._shape(self._block)
        whole, rest = np.divmod(rows, LANES)
        strips = whole + np.where(rest > FEW, 1, (rest > 0) / 2)
        # The blocks on a causal diagonal are half empty.
        own, other = problem.lengths
        met = 1 - problem.causal * min(own, other) / max(own, other) / 2
        pairs = met * ceil_div(own, self._kept) * other / self._block * strips * keys * (task.depth + 30)
        vertex = 300 + strips * 3 * task.depth + self._results(self._block) / 4 * self._is_merged()
        return problem.heads * (pairs + self._units * self._sharers * self._steps * vertex)
