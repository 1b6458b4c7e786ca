"""A wavefront as phases for the team, and the record of where it failed."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from graphflow.regions.arrays import Ints, ints, run_starts, starts_of
from graphflow.runtime.kernels import exception_of, kernel_address
from graphflow.runtime.loops import tasks
from graphflow.runtime.loops.wavefront import Wavefront
from graphflow.runtime.phases import Call, Chunks, Phases

_NO_FAILURE = np.iinfo(np.int64).max


class Sweep:
    """The levels take the `works` in turn. Run the phases of `segments`, and then those of each level's `wedges`."""

    def __init__(self, front: Wavefront, works: Sequence[tasks.Work], phases: Phases) -> None:
        levels, chunked = len(front.due), [work.chunked(phases) for work in works]
        by_level = [chunked[level % len(works)] for level in range(levels)]
        level = np.repeat(np.arange(levels), [len(each.block) for each in by_level])
        block = np.concatenate([each.block for each in by_level])
        segment = front.segment[level, block]
        sweep = np.where(segment < 0, -1, front.sweep[level, block])
        order = np.lexsort((block, level, front.due[level, block] * (segment >= 0), segment, sweep))
        weight = np.concatenate([each.weight for each in by_level])[order]
        groups = [group for each in by_level for group in each.groups]
        self._groups = [groups[chunk] for chunk in order]

        self._state, self._table = ints([0, _NO_FAILURE]), np.zeros((len(order), tasks.TASK_WORDS), np.int64)
        #: The address of a word that is zero unless a task has failed.
        self.failed = phases.keep(self._state)
        self._table[:, tasks.CHUNK] = np.concatenate([each.address for each in by_level])[order]
        self._table[:, tasks.LEVEL], self._table[:, tasks.STATE] = level[order], self.failed

        def phase(cuts: Ints) -> list[int]:
            call = Call(kernel_address(tasks.run_tasks), self._table, cuts)
            return phases.add([Chunks([call], np.diff(starts_of(weight)[cuts]), cuts[:-1])] * (len(cuts) > 1))

        left, *ends = np.searchsorted(sweep[order], np.arange(front.sweep.max() + 2))
        self.segments = [
            address
            for start, end in pairwise([left, *ends])
            for address in phase(np.append(start + run_starts(segment[order][start:end]), end))
        ]
        starts = np.searchsorted(self._table[:left, tasks.LEVEL], np.arange(levels))
        self.wedges = [
            phase(start + phases.cuts(own, max(1, int(own.sum()))))
            for start, own in zip(starts, np.split(weight[:left], starts[1:]), strict=True)
        ]

    def failures(self) -> tuple[int, list[tuple[Any, int, BaseException]]]:
        """The first level to have failed, and the group, vertex and exception of each failure there."""
        level, table = int(self._state[tasks.LAST_LEVEL]), self._table
        rows = np.flatnonzero((table[:, tasks.FAILED_STATUS] != 0) & (table[:, tasks.LEVEL] == level))
        return level, [
            (self._groups[row], vertex, exception_of(status, exception))
            for row, (vertex, status, exception) in zip(rows, table[rows, tasks.FAILED_ROW :].tolist(), strict=True)
        ]

    def reset(self) -> None:
        self._state[:], self._table[:, tasks.FAILED_STATUS] = (0, _NO_FAILURE), 0
