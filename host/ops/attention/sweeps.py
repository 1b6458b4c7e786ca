"""The vertices of attention and of its gradient. Every tensor here is [batch, positions, heads, group, width]."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import graphflow as gf
from graphflow.codelets import attention, attention_merges
from graphflow.codelets.attention_costs import Task
from graphflow.codelets.dtypes import is_float, lane_type, loaded
from graphflow.codelets.lanes import LANES
from graphflow.host.ops.attention.planning import Plan, Problem, pieces, plan_sweep
from graphflow.host.ops.cuts import Ints, ceil_div, cuts_every, even_cuts, numbered, spans
from graphflow.host.ops.placement import map_between, superstep


class Operands(NamedTuple):
    q: gf.Tensor
    k: gf.Tensor
    v: gf.Tensor
    #: [batch, keys, heads, queries, group], whose last two may both be 1. A boolean one is viewed as bytes.
    mask: gf.Tensor | None
    causal: bool
    scale: float

    @property
    def seen(self) -> Operands:
        """Without the keys that come after every query."""
        n = self.q.shape[1] if self.causal else None
        return self._replace(k=self.k[:, :n], v=self.v[:, :n], mask=None if self.mask is None else self.mask[:, :n])

    def problem(self, *, dq: bool = False, dkv: bool = False) -> Problem:
        (batch, queries, heads, group, width), mask = self.q.shape, self.mask
        task = Task(self.q.dtype, width, self.v.shape[-1], mask is not None, dq, dkv)
        problem = Problem(batch * heads, group, queries, self.k.shape[1], self.causal, task)
        if mask is None:
            return problem
        return problem._replace(mask_bytes=mask.dtype.itemsize, mask_by_row=mask.shape[3:] != (1, 1))


def add_forward(
    graph: gf.Graph, program: gf.Sequence, x: Operands, y: gf.Tensor, lse: gf.Tensor | None, room: int, name: str
) -> None:
    """It maps `y` and `lse`, whose width is 1, to where they are found."""
    problem, nothing = x.problem(), _nothing(graph, x, name)
    plan = plan_sweep(graph.target, problem, room, graph.host_slack)
    graph.record_slack("attention", plan.cycles, plan.best)
    for sweep in _sweeps(graph, program, x, problem, plan, name):
        if plan.block >= problem.keys:
            peaks = nothing if lse is None else sweep.kept.placed(graph, lse)
            sweep.add_steps({}, {}, y=sweep.kept.placed(graph, y), peaks=peaks, totals=nothing)
            continue
        parts = _Parts(graph, sweep.kept, problem.group, name)
        sums, by_row = parts.add(y, "sums"), {key: parts.add(y[..., :1], key) for key in ("peaks", "totals")}
        sweep.add_steps({}, {key: (parts, t) for key, t in (by_row | {"y": sums}).items()})
        fields = parts.merging(sums, y) | {key: parts.of_pieces(t) for key, t in by_row.items()}
        fields["lse"] = nothing if lse is None else parts.pieces.placed(graph, lse)
        fields["weights"] = (parts.most + LANES,)
        joiner = attention_merges.joiner(lane_type(y.dtype))
        program.add(superstep(graph, f"{name}/join", joiner, parts.pieces.tile, **fields))


def add_backward(
    graph: gf.Graph,
    program: gf.Sequence,
    x: Operands,
    saved: tuple[gf.Tensor, gf.Tensor, gf.Tensor],
    gradients: Sequence[gf.Tensor],
    room: int,
    name: str,
) -> None:
    """From `(dy, y, lse)`. It maps dq, dk and dv to where they are found."""
    dy, y, lse = saved
    delta = graph.add_variable(lse.dtype, lse.shape, f"{name}/delta", temporary=True)
    cuts = even_cuts(delta.size, min(graph.target.num_tiles, ceil_div(delta.size, graph.target.workers)))
    xs, ys = (t.reshape(delta.size, -1).slices(cuts[:-1], cuts[1:]) for t in (dy, y))
    fields: dict[str, Any] = {"x": xs, "y": ys, "out": map_between(graph, delta.flatten(), cuts)}
    program.add(superstep(graph, f"{name}/delta", attention_merges.row_dots, np.arange(len(xs)), **fields))

    problems = x.problem(dq=True, dkv=True), x.problem(dq=True), x.problem(dkv=True)
    together, *apart = ((each, plan_sweep(graph.target, each, room, graph.host_slack)) for each in problems)
    fits = together[1].tile_bytes <= max(room, *(plan.tile_bytes for _, plan in apart))
    chosen = [together] if fits and together[1].cycles <= sum(plan.cycles for _, plan in apart) else apart
    results, nothing = dict(zip(("dq", "dk", "dv"), gradients, strict=True)), _nothing(graph, x, name)
    for problem, plan in chosen:
        graph.record_slack("attention_grad", plan.cycles, plan.best)
        for sweep in _sweeps(graph, program, x, problem, plan, name):
            sums = {}
            if problem.task.dq:
                parts = _Parts(graph, sweep.kept, problem.group, name)
                sums["dq"] = parts, parts.add(results["dq"], "dq")
            if problem.task.dkv:
                parts = _Parts(graph, sweep.swept if problem.task.dq else sweep.kept, 1, name)
                sums |= {key: (parts, parts.add(results[key], key)) for key in ("dk", "dv")}
            unused = dict.fromkeys(results.keys() - sums.keys(), nothing)
            sweep.add_steps({"dy": dy, "lse": lse, "delta": delta}, sums, **unused)
            step = graph.add_compute_set(f"{name}/add")
            for key, (parts, t) in sums.items():
                fields = parts.merging(t, results[key]) | {"scale": 1.0 if key == "dv" else x.scale}
                graph.add_vertices(step, attention_merges.add_blocks, parts.pieces.tile, **fields)
            program.add(gf.Execute(step))


def _nothing(graph: gf.Graph, x: Operands, name: str) -> Any:
    """For a field that is not used."""
    return gf.shared(graph.add_variable(loaded(x.q.dtype), (0,) * 5, f"{name}/nothing", temporary=True))


class _Blocks(NamedTuple):
    """Positions `start` up to `stop` of a head, for each vertex. `members` is a range of the group, or all of it."""

    tile: Ints
    head: Ints
    start: Ints
    stop: Ints
    members: tuple[Ints, ...] = ()

    def where(self, wanted: Any) -> _Blocks:
        return _Blocks(self.tile[wanted], self.head[wanted], self.start[wanted], self.stop[wanted])

    def of(self, t: gf.Tensor) -> Sequence[gf.Tensor]:
        batch, head = np.divmod(self.head, t.shape[2])
        starts = [batch, self.start, head, *self.members[:1]]
        stops = [batch + 1, self.stop, head + 1, *self.members[1:]]
        return t.slices(starts, stops, range(len(starts)))

    def placed(self, graph: gf.Graph, t: gf.Tensor) -> Sequence[gf.Tensor]:
        graph.set_tile_mapping(blocks := self.of(t), self.tile)
        return blocks


def _sweeps(
    graph: gf.Graph, program: gf.Sequence, x: Operands, problem: Problem, plan: Plan, name: str
) -> Iterator[_Sweep]:
    """One for each pass. Blocks that causality hides altogether get no vertex."""
    (own, other), together = problem.lengths, plan.kept * plan.sharers
    starts = np.arange(0, own, together)
    first, last = problem.reach(starts, np.minimum(starts + together, own))
    unit, part = numbered(ceil_div(last, plan.span) - first // plan.span)
    sets = graph.target.num_tiles // plan.sharers
    for heads in spans(cuts_every(problem.heads, plan.heads)):
        head, number, sharer = np.indices((heads.stop - heads.start, len(unit), plan.sharers)).reshape(3, -1)
        # Blocks leave unequal shares of the results on their tiles, so each pass starts further on.
        turns, shift = ceil_div(len(head) // plan.sharers, sets), heads.start * sets // problem.heads
        tile = ((head * len(unit) + number) // turns + shift) % sets * plan.sharers + sharer
        start, begin = starts[unit[number]] + sharer * plan.kept, (first[unit] // plan.span + part)[number] * plan.span
        kept = _Blocks(tile, heads.start + head, start, np.minimum(start + plan.kept, own))
        swept = kept._replace(start=begin, stop=np.minimum(begin + plan.span, other))
        low, high = problem.reach(kept.start, kept.stop)
        live = (kept.start < kept.stop) & (swept.start < high) & (low < swept.stop)
        yield _Sweep(graph, program, x, problem, plan.block, kept.where(live), swept.where(live), name)


class _Sweep(NamedTuple):
    graph: gf.Graph
    program: gf.Sequence
    x: Operands
    problem: Problem
    block: int
    kept: _Blocks
    swept: _Blocks
    name: str

    def add_steps(
        self, by_query: dict[str, gf.Tensor], sums: dict[str, tuple[_Parts, gf.Tensor]], **others: Any
    ) -> None:
        """With further inputs that lie with the queries, the results that are kept in parts, and any other fields."""
        x, problem, task, swept = self.x, self.problem, self.problem.task, self.swept
        if not (task.dq and task.dkv):
            low, high = problem.reach(self.kept.start, self.kept.stop)
            swept = swept._replace(start=np.maximum(swept.start, low), stop=np.minimum(swept.stop, high))
        family = attention.codelets(task.dtype, x.mask is not None and is_float(x.mask.dtype))
        for done in range(0, int((swept.stop - swept.start).max()), self.block):
            live = swept.start + done < swept.stop
            now = swept._replace(start=swept.start + done, stop=np.minimum(swept.start + done + self.block, swept.stop))
            rows, keys = (side.where(live) for side in ((now, self.kept) if problem.keeps_keys else (self.kept, now)))
            count = keys.stop - keys.start
            fields: dict[str, Any] = {key: rows.of(t) for key, t in (by_query | {"q": x.q}).items()}
            fields |= {key: parts.of_vertices(t, live) for key, (parts, t) in sums.items()}
            fields |= {"k": keys.of(x.k), "v": keys.of(x.v), "mask": self._mask(rows, keys), "scale": x.scale}
            fields["ahead"] = np.minimum(rows.start - keys.start, count) if x.causal else count
            fields |= dict.fromkeys(["scores", "slopes"][: 1 + task.backward], (LANES * int(count.max()),))
            fields["turned"] = (LANES * max(task.width, task.backward * task.value_width),)
            codelet = (family.backward if task.backward else family.forward)[done > 0]
            self.program.add(superstep(self.graph, f"{self.name}/attend", codelet, rows.tile, **fields, **others))

    def _mask(self, rows: _Blocks, keys: _Blocks) -> Any:
        if self.x.mask is None:
            return gf.shared(self.graph.add_variable(np.uint8, (0,) * 5, f"{self.name}/mask", temporary=True))
        return keys._replace(members=(rows.start, rows.stop) if self.problem.mask_by_row else ()).of(self.x.mask)


class _Parts:
    """What each vertex finds for its block of a result, and the pieces of those blocks that their tiles then merge."""

    def __init__(self, graph: gf.Graph, blocks: _Blocks, group: int, name: str) -> None:
        self._graph, self._group, self._name, self._sizes = graph, group, name, blocks.stop - blocks.start
        order = np.lexsort((blocks.start, blocks.head))
        self._slot, blocks = np.argsort(order), blocks.where(order)
        self._tiles = blocks.tile
        first = np.flatnonzero(np.diff(blocks.head, prepend=-1) | np.diff(blocks.start, prepend=-1))
        counts, sizes = np.diff(first, append=len(order)), self._sizes[order[first]]
        along, across = pieces(counts, sizes, group)
        block, number = numbered(along * across)
        row, column = np.divmod(number, across[block])
        top, bottom = ((row + end) * sizes[block] // along[block] for end in (0, 1))
        left, right = ((column + end) * group // across[block] for end in (0, 1))
        own = blocks.where(first[block] + number)
        self.pieces = own._replace(start=own.start + top, stop=own.start + bottom, members=(left, right))
        self._slots = first[block], first[block] + counts[block]
        # A piece with only some of the group has one position, so its rows are consecutive too.
        self._rows = top * group + left, (bottom - 1) * group + right
        #: The most rows that a piece has in all its parts.
        self.most = int((counts[block] * (self._rows[1] - self._rows[0])).max())

    def add(self, result: gf.Tensor, key: str) -> gf.Tensor:
        shape = len(self._slot), int(self._sizes.max()), 1, self._group, result.shape[-1]
        t = self._graph.add_variable(loaded(result.dtype), shape, f"{self._name}/{key}", temporary=True)
        self._graph.set_tile_mapping(t.split(len(t)), self._tiles)
        return t

    def of_vertices(self, t: gf.Tensor, live: Any) -> Sequence[gf.Tensor]:
        slot = self._slot[live]
        return t.slices([slot, 0 * slot], [slot + 1, self._sizes[live]], (0, 1))

    def of_pieces(self, t: gf.Tensor) -> Sequence[gf.Tensor]:
        starts, stops = ([slot, row * t.shape[-1]] for slot, row in zip(self._slots, self._rows, strict=True))
        return t.reshape(len(t), -1).slices(starts, stops, (0, 1))

    def merging(self, t: gf.Tensor, result: gf.Tensor) -> dict[str, Any]:
        """The fields of the vertices that merge it into the result, which this maps."""
        (left, right), (first, last) = self.pieces.members, self._rows
        sizes = {"rows": last - first, "heads": right - left, "width": t.shape[-1]}
        return sizes | {"parts": self.of_pieces(t), "out": self.pieces.placed(self._graph, result)}
