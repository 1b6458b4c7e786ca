"""An order for a batch's work in which each block of tiles runs several steps while its data is in cache.

A *task* is one block's part of one *level*, which is a step in one of the batch's rounds. It needs the level before
from the blocks in its reach. The blocks are cut into *segments*. A thread sweeps through a segment, running each task
as soon as it can. That leaves a wedge of tasks at every seam, and those run afterwards, a level at a time.

If the blocks form a grid, a whole row of it for each level may be too much for the cache. A segment is then swept in
*strips* of columns, and the wedges get a sweep of their own, in segments of columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphflow.regions.arrays import Ints, Mask, ceil_div, ints, starts_of, totals
from graphflow.runtime.loops.reach import Reach
from graphflow.runtime.phases import CHUNKS_PER_THREAD

#: The data that a thread has in hand, between its first level and its last, should stay in the last-level cache. A
#: virtual machine reports more of that than it has, so this much is assumed: in all, and at least for each thread.
CACHE_BYTES, LEAST_WINDOW = 16 << 20, 3 << 20
_MOST_LEVELS = 32
#: The share of the tasks that may be left in wedges: at all, and for the sake of more segments than threads.
MOST_LEFT, _LEFT_FOR_BALANCE = 0.3, 0.05


class Wavefront(NamedTuple):
    """The arrays are by level and block."""

    #: The segments of one sweep all end before those of the next begin. The wedges follow the last.
    sweep: Ints
    #: -1 for a task in a wedge.
    segment: Ints
    #: The order of the tasks within a segment.
    due: Ints


class Axis(NamedTuple):
    """Each block's place along an axis, and the reach of the places."""

    place: Ints
    reach: Reach


class _Cones:
    """By level and block: the first and last places on an axis on whose first level that task depends."""

    def __init__(self, axis: Axis, nbytes: Ints, levels: int) -> None:
        self.low, self.high = (cone[:, axis.place] for cone in axis.reach.cones(levels))
        self.before = starts_of(totals(axis.place, nbytes, len(axis.reach.low)))

    def parts(self, places: Ints, count: int) -> Ints:
        """Which of `count` parts, of about equal bytes, these places are in."""
        return self.before[places] * count // (self.before[-1] + 1)

    def segments(self, levels: int, count: int) -> Ints:
        first, last = self.parts(self.low[:levels], count), self.parts(self.high[:levels], count)
        return np.where(first == last, first, -1)


def plan_wavefront(
    reach: Reach, columns: Axis | None, nbytes: Ints, held_back: Mask, period: int, periods: int, team: tuple[int, int]
) -> Wavefront | None:
    """For up to `periods` times `period` levels, on a `team` of so many threads on each of so many ranks. `nbytes` is
    each block's share of the data, and the tasks of the blocks that are `held_back` are all left in wedges. None if
    the blocks are too entangled to gain."""
    (threads, ranks), blocks, held = team, len(nbytes), starts_of(held_back.astype(np.int64))
    room = max(LEAST_WINDOW, CACHE_BYTES // max(2, threads * ranks))
    most = min(periods, max(1, _MOST_LEVELS // period))
    along = _Cones(Axis(np.arange(blocks), reach), nbytes, most * period + 1)
    across = columns and _Cones(columns, nbytes, most * period)

    def plan(levels: int, strips: int, segments: int) -> Wavefront:
        segment, due = along.segments(levels, segments), along.high[:levels]
        sweep = np.zeros_like(segment)
        if across:
            sweep, due = ints(segment < 0), due + blocks * across.parts(across.high[:levels], strips)
            segment = np.where(sweep, across.segments(levels, threads), segment)
        return Wavefront(sweep, np.where(held[along.low[:levels]] == held[along.high[:levels] + 1], segment, -1), due)

    def share(tasks: Mask) -> float:
        return float(tasks.mean(axis=0) @ nbytes / nbytes.sum())

    def from_memory(front: Wavefront) -> float:
        """A block's data has gone from the cache unless its last level ran in the same strip of the same segment."""
        apart = (np.diff(key, axis=0, prepend=-1) != 0 for key in (front.sweep, front.segment, front.due // blocks))
        return share(np.any([front.segment < 0, *apart], axis=0))

    def plans() -> Iterator[Wavefront]:
        # Batches of equal length leave few rounds over.
        for levels in {period * (periods // ceil_div(periods, count)) for count in range(1, most + 1)} - {1}:
            window = int((along.before[along.high[levels] + 1] - along.before[:-1]).max())
            strips = ceil_div(window, room)
            if strips <= (len(across.before) - 1 if across else 1):
                finer = (plan(levels, strips, each * threads) for each in (8, 4, 2) if threads > 1)
                balanced = (each for each in finer if share((each.segment < 0) | (each.sweep > 0)) <= _LEFT_FOR_BALANCE)
                yield next(balanced, None) or plan(levels, strips, threads)

    return min((front for front in plans() if share(front.segment < 0) <= MOST_LEFT), key=from_memory, default=None)


def back_to_back(reach: Reach, nbytes: Ints, levels: int, threads: int) -> Wavefront | None:
    """For blocks that are all independent, and so leave no wedges."""
    everyone = np.arange(len(nbytes))
    if (reach.low != everyone).any() or (reach.high != everyone).any():
        return None
    segment = starts_of(nbytes)[:-1] * (CHUNKS_PER_THREAD * threads) // (nbytes.sum() + 1)
    return Wavefront(*(np.tile(row, (levels, 1)) for row in (0 * everyone, segment, everyone)))
