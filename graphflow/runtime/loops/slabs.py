"""Blocks that are thin slabs of the arrays, in place of runs of tiles.

A row of tiles in a large grid is too much data for a wavefront. If a codelet `splits`, the host cuts its vertices by
rows instead. Work then belongs to the block that lies as far through the blocks as its result lies in its variable.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphflow.compiler.schedule import ComputeStep, CopyStep, Group, Schedule
from graphflow.compiler.vertex_table import state_word, vertex_table
from graphflow.regions.arrays import Ints, ceil_div, enumerate_counts, ints, run_starts
from graphflow.regions.boxes import Boxes
from graphflow.regions.intervals import Intervals
from graphflow.runtime.joins import joined
from graphflow.runtime.loops.reach import extents
from graphflow.runtime.loops.tasks import Work
from graphflow.runtime.phases import Call, Chunks, Phases
from graphflow.runtime.superstep import fields_of, runner_for, vertex_weights


class _Slabs(NamedTuple):
    """Of a group. The chunks have a block each."""

    chunks: Chunks
    block: Ints
    used: list[Intervals]
    written: list[Intervals]


def splits(schedule: Schedule, index: int) -> bool:
    step = schedule.steps[index]
    return isinstance(step, ComputeStep) and any(group.codelet._splits for group in step.groups)


class SlabWork(Work):
    """A step, with the variables at these addresses, in `count` blocks."""

    def __init__(self, schedule: Schedule, index: int, addresses: Ints, count: int, phases: Phases) -> None:
        self._count, self._phases, self._slabs = count, phases, dict[Group, _Slabs]()
        self._nbytes = ints([variable.nbytes for variable in schedule.variables])
        super().__init__(schedule, index, addresses, np.zeros(schedule.target.num_tiles, np.int64))

    def _block_at(self, variable: Ints, offset: Ints) -> Ints:
        return offset * self._count // np.maximum(self._nbytes[variable], 1)

    def _copied(self, step: CopyStep) -> tuple[Boxes, Ints]:
        boxes = step.pairs.swapped().simplified()
        axis = np.abs(boxes.strides * (boxes.shape > 1)).argmax(axis=1)
        length, stride = (table[np.arange(len(boxes)), axis] for table in (boxes.shape, boxes.strides))
        each = np.maximum(self._nbytes[boxes.space] // self._count // np.maximum(np.abs(stride), 1), 1)
        rows, piece = enumerate_counts(ceil_div(length, each))
        start = piece * each[rows]
        boxes = boxes.slabs(rows, axis[rows], start, np.minimum(start + each[rows], length[rows]))
        return boxes, self._block_at(boxes.space, boxes.offset)

    def _blocks_of(self, group: Group) -> Ints:
        block = np.zeros(len(group), np.int64)
        for access in [access for access in group.fields.values() if access.writes][:1]:
            by_view = np.zeros(len(access.shape), np.int64)
            by_view[access.boxes.item] = self._block_at(access.boxes.space, access.boxes.offset)
            block[access.vertex] = by_view[access.view]
        return block

    def _note(self, group: Group) -> None:
        if (slabs := self._split(group)) is None:
            super()._note(group)
            return
        self._slabs[group] = slabs
        self.used += slabs.used
        self.written += slabs.written
        self.weights.append((slabs.block, slabs.chunks.weight))

    def _vertices(self, phases: Phases, results: int) -> list[tuple[Chunks, Ints]]:
        whole = [each for each in super()._vertices(phases, results) if each[0].group not in self._slabs]
        return whole + [(slabs.chunks, slabs.block) for slabs in self._slabs.values()]

    def _split(self, group: Group) -> _Slabs | None:
        """None unless the codelet splits, cannot fail, and uses every field where it lies."""
        schedule, runner = self._schedule, runner_for(self._schedule, group, self._phases)
        if not group.codelet._splits or group.returns_cycles or runner.may_raise:
            return None
        everything = fields_of(schedule, self.index, self._addresses)
        fields = {name: everything[access] for name, access in group.fields.items()}
        if any(field.private.any() for field in fields.values()):
            return None
        (top, bottom, moving), called, first = group.codelet._splits, group, np.arange(len(group))
        addresses = {name: field.address[field.access.view] for name, field in fields.items()}
        shapes = {name: field.shape for name, field in fields.items()}
        if group.codelet._joins:
            called, first = joined(group, addresses, shapes, ints([0, len(group)]))
        pitch = {n: f.shape[f.access.view[first], 1:].prod(axis=1) * f.access.dtype.itemsize for n, f in fields.items()}

        result = next(name for name in moving if group.fields[name].writes)
        variable = fields[result].variable[group.fields[result].view[first]]
        height = (group.state[bottom] - group.state[top])[first]
        call, row = enumerate_counts(height)
        offset = (addresses[result][first] - self._addresses[variable])[call] + row * pitch[result][call]
        block = self._block_at(variable[call], offset)
        starts = run_starts(call, block)
        rows, order = np.diff(starts, append=len(row)), np.argsort(block[starts], kind="stable")
        call, above, block, rows = (each[order] for each in (call[starts], row[starts], block[starts], rows))
        if not len(call):
            return None

        used, written = [], []
        for name, access in group.fields.items():
            spans = extents(access.touched, self._addresses, schedule.placement).select(access.region)
            spans = _hulls(spans.labelled(np.searchsorted(first, spans.label, "right") - 1)).select(call)
            step = pitch[name][call] * (name in moving)
            higher, lower = (above * step)[spans.label], ((height[call] - above - rows) * step)[spans.label]
            used.append(Intervals(block[spans.label], spans.start + higher, spans.stop - lower).union())
            written += used[-1:] * access.writes

        table = vertex_table(called, addresses, 0, self._phases.keep, shapes)[first][call]
        table[:, state_word(group, top)] += above
        table[:, state_word(group, bottom)] = table[:, state_word(group, top)] + rows
        weight = np.add.reduceat(vertex_weights(group), first)[call] * rows // height[call]
        starts = run_starts(block)
        calls = [Call(runner.address, table, np.append(starts, len(block)))]
        return _Slabs(Chunks(calls, np.add.reduceat(weight, starts), starts, group), block[starts], used, written)


def _hulls(spans: Intervals) -> Intervals:
    """One for each label. They ascend."""
    if not len(spans):
        return spans
    at = run_starts(spans.label)
    return replace(spans[at], start=np.minimum.reduceat(spans.start, at), stop=np.maximum.reduceat(spans.stop, at))
