"""A step's work as chunks that keep within blocks of tiles, and the kernel that runs a list of them in order."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphflow.compiler.schedule import ComputeStep, CopyStep, Group, Schedule
from graphflow.native.pointers import EXCEPTION, ROW, SHIFT, STATUS, WORD, acquire, compare_exchange, peek, poke
from graphflow.regions.arrays import Ints, run_starts, starts_of, totals
from graphflow.regions.boxes import Boxes
from graphflow.regions.intervals import Intervals
from graphflow.runtime.copying import CopyTable
from graphflow.runtime.loops.reach import extents
from graphflow.runtime.phases import Call, Chunks, Phases
from graphflow.runtime.superstep import superstep_chunks, vertex_weights
from graphflow.runtime.team import run_calls

# A row of a list: the chunk, its level, the address of the batch's state, the frame's `SHIFT`, and a
# record of failure.
CHUNK, LEVEL, STATE, RESULTS_SHIFT, FAILED_ROW, FAILED_STATUS, FAILED_EXCEPTION, TASK_WORDS = range(8)
# A batch's state: whether a task has failed, and the lowest level at which one has.
FAILED, LAST_LEVEL = range(2)


class Chunked(NamedTuple):
    """By chunk."""

    address: Ints
    block: Ints
    weight: Ints
    groups: list[Group | None]


def tile_weights(schedule: Schedule, index: int) -> Ints:
    """About how many bytes each tile touches in a step."""
    step, tiles = schedule.steps[index], schedule.target.num_tiles
    if isinstance(step, ComputeStep):
        return sum((totals(g.tile, vertex_weights(g), tiles) for g in step.groups), np.zeros(tiles, np.int64))
    assert isinstance(step, CopyStep)
    pieces, tile = schedule.placement.split(step.pairs.swapped())
    return totals(tile, 2 * pieces.size, tiles)


class Work:
    """A step, with the variables at these addresses, and the tiles in these blocks."""

    def __init__(self, schedule: Schedule, index: int, addresses: Ints, block_of: Ints) -> None:
        self._schedule, self._addresses, self._block_of = schedule, addresses, block_of
        self.index, self._step = index, schedule.steps[index]
        #: Addresses, labelled by block.
        self.used: list[Intervals] = []
        self.written: list[Intervals] = []
        #: Some blocks, and about how many bytes each touches.
        self.weights: list[tuple[Ints, Ints]] = []
        if isinstance(self._step, CopyStep):
            self._backwards, self._block = self._copied(self._step)
            sides = (replace(side, item=self._block) for side in (self._backwards, self._backwards.swapped()))
            order = np.argsort(self._block, kind="stable")
            self.used = [extents(side[order], addresses, schedule.placement) for side in sides]
            self.written, self.weights = self.used[:1], [(self._block, 2 * self._backwards.size)]
        for group in self._step.groups if isinstance(self._step, ComputeStep) else ():
            self._note(group)

    def _copied(self, step: CopyStep) -> tuple[Boxes, Ints]:
        """From the destination's side, in pieces that each belong to one block."""
        pieces, tile = self._schedule.placement.split(step.pairs.swapped())
        return pieces, self._block_of[tile]

    def _blocks_of(self, group: Group) -> Ints:
        return self._block_of[group.tile]

    def _note(self, group: Group) -> None:
        block = self._blocks_of(group)
        self.weights.append((block, vertex_weights(group)))
        for access in group.fields.values():
            rows = extents(access.touched, self._addresses, self._schedule.placement).select(access.region)
            self.used.append(rows.labelled(block[access.vertex[rows.label]]).union())
            self.written += self.used[-1:] * access.writes

    def chunked(self, phases: Phases, results: int) -> Chunked:
        """`results` is the address of the cycles that the vertices return."""
        parts = self._copies() if isinstance(self._step, CopyStep) else self._vertices(phases, results)
        nothing = [np.zeros(0, np.int64)]
        return Chunked(
            np.concatenate(nothing + [phases.apart(part) for part, _ in parts]),
            np.concatenate(nothing + [block for _, block in parts]),
            np.concatenate(nothing + [part.weight for part, _ in parts]),
            [part.group for part, block in parts for _ in block],
        )

    def _vertices(self, phases: Phases, results: int) -> list[tuple[Chunks, Ints]]:
        def cuts(group: Group, weight: Ints, total: int) -> Ints:
            return np.append(run_starts(self._blocks_of(group)), len(group))

        gathers, parts = superstep_chunks(self._schedule, self.index, self._addresses, results, phases, cuts)
        assert not gathers
        return [(part, self._blocks_of(part.group)[part.first]) for part in parts if part.group]

    def _copies(self) -> list[tuple[Chunks, Ints]]:
        if not len(self._block):
            return []
        # Each block has its own name for each destination, so that the table comes out in order of block.
        destinations, pairs = np.unique(self._backwards.space), self._backwards.swapped()
        pairs = replace(pairs, item=self._block * len(destinations) + np.searchsorted(destinations, pairs.item))
        starts = np.tile(self._addresses[destinations], self._block.max() + 1)
        table = CopyTable.of(pairs, self._addresses, starts, gather=True)
        block = table.item // len(destinations)
        cuts = np.append(first := run_starts(block), len(block))
        weight = np.diff(starts_of(table.weight)[cuts])
        return [(Chunks([Call(table.kernel, table.rows, cuts)], weight, first), block[first])]


def run_tasks(table: int, begin: int, end: int, frame: int) -> None:
    """After a failure, the levels up to its own still run, so that the first failure in program order is found."""
    for index in range(begin, end):
        task = table + index * TASK_WORDS * WORD
        level, state = peek(task, LEVEL), peek(task, STATE)
        poke(frame, SHIFT, peek(task, RESULTS_SHIFT))
        if level <= acquire(state, LAST_LEVEL) and run_calls(peek(task, CHUNK), frame):
            poke(task, FAILED_ROW, peek(frame, ROW))
            poke(task, FAILED_STATUS, peek(frame, STATUS))
            poke(task, FAILED_EXCEPTION, peek(frame, EXCEPTION))
            poke(state, FAILED, 1)
            last = acquire(state, LAST_LEVEL)
            while level < last:
                last = compare_exchange(state, LAST_LEVEL, last, level)
    poke(frame, SHIFT, 0)
