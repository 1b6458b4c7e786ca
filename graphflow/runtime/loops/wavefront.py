"""An order for a batch's work in which each block of tiles runs several steps while its data is in cache.

A *task* is one block's part of one *level*, which is a step in one of the batch's rounds. It needs the level before
from the blocks in its reach. The blocks are cut into *segments*. A thread sweeps through a segment, running each task
as soon as it can. That leaves a wedge of tasks at every seam, and those run afterwards, a level at a time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphflow.regions.arrays import Ints, Mask, starts_of
from graphflow.runtime.loops.reach import Reach

#: The data that a thread has in hand, between its first level and its last, should stay in the last-level cache. A
#: virtual machine reports more of that than it has, so this much is assumed: in all, and at least for each thread.
_CACHE_BYTES, _LEAST_WINDOW = 24 << 20, 3 << 20
_MOST_LEVELS = 32
#: The share of the tasks that may be left in wedges: at all, and for the sake of more segments than threads.
MOST_LEFT, _LEFT_FOR_BALANCE = 0.3, 0.05


class Wavefront(NamedTuple):
    """The arrays are by level and block."""

    #: -1 for a task in a wedge.
    segment: Ints
    #: How far the sweep has got when the task can run.
    due: Ints


def plan_wavefront(
    reach: Reach, nbytes: Ints, held_back: Mask, period: int, periods: int, threads: int, ranks: int
) -> Wavefront | None:
    """For up to `periods` times `period` levels. `nbytes` is each block's share of the data, and the tasks of the
    blocks that are `held_back` are all left in wedges. None if the blocks are too entangled to gain."""
    before, held = starts_of(nbytes), starts_of(held_back.astype(np.int64))
    room = max(_LEAST_WINDOW, _CACHE_BYTES // max(2, threads * ranks))
    most = min(periods, max(1, _MOST_LEVELS // period))
    low, high = reach.cones(most * period + 1)

    def plan(levels: int, segments: int) -> Wavefront:
        segment = before[:-1] * segments // (before[-1] + 1)
        first, last = low[:levels], high[:levels]
        inside = (segment[first] == segment[last]) & (held[first] == held[last + 1])
        return Wavefront(np.where(inside, segment, -1), last)

    def left(wavefront: Wavefront) -> float:
        return float((wavefront.segment < 0).mean(axis=0) @ nbytes / before[-1])

    for count in range(most, 1 // period, -1):
        # Batches of equal length leave few rounds over.
        levels = period * (periods // -(-periods // count))
        window = (before[high[levels] + 1] - before[:-1]).max()
        if levels > 1 and window <= room and left(fewest := plan(levels, threads)) <= MOST_LEFT:
            finer = (plan(levels, each * threads) for each in (8, 4, 2) if threads > 1)
            return next((each for each in finer if left(each) <= _LEFT_FOR_BALANCE), fewest)
    return None
