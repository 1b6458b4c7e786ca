"""Which blocks of tiles must keep in step, because one writes host memory that another uses."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphflow.compiler.schedule import Placement
from graphflow.regions.arrays import Ints, run_starts
from graphflow.regions.boxes import Boxes
from graphflow.regions.intervals import Intervals


class Reach(NamedTuple):
    """Block b conflicts only with blocks `low[b]` to `high[b]`. Both ascend, and the relation is symmetric."""

    low: Ints
    high: Ints

    @staticmethod
    def of(used: Intervals, written: Intervals, blocks: int) -> Reach:
        """The intervals are addresses, labelled by block."""
        everyone = np.arange(blocks)
        low, high = everyone.copy(), everyone.copy()
        written = written[np.argsort(written.start)]
        first = np.searchsorted(np.maximum.accumulate(written.stop), used.start, "right")
        last = np.searchsorted(written.start, used.stop)
        meets = first < last
        if meets.any():
            ranges, writers = np.column_stack([first, last])[meets].ravel(), np.append(written.label, 0)
            np.minimum.at(low, used.label[meets], np.minimum.reduceat(writers, ranges)[::2])
            np.maximum.at(high, used.label[meets], np.maximum.reduceat(writers, ranges)[::2])
        # A writer must wait for its readers, as they do for it.
        lowest, highest = low.copy(), high.copy()
        np.maximum.at(highest, low, everyone)
        np.minimum.at(lowest, high, everyone)
        return Reach(np.minimum.accumulate(lowest[::-1])[::-1], np.maximum.accumulate(highest))

    def cones(self, levels: int) -> tuple[Ints, Ints]:
        """By level and block: the first and last blocks on whose first level that work depends."""
        low, high = np.tile(np.arange(len(self.low)), (2, levels, 1))
        for level in range(1, levels):
            low[level], high[level] = self.low[low[level - 1]], self.high[high[level - 1]]
        return low, high


def grid_columns(used: Intervals, written: Intervals, blocks: int) -> Ints:
    """Each block's column, if they are a grid in row-major order: a row begins where a block has no conflict with the
    one before. The intervals are as for `Reach.of`, and normal."""
    joined = np.zeros(blocks + 1, bool)
    for earlier, later in (used, written), (written, used):
        joined[earlier.labelled(earlier.label + 1).intersection(later).label] = True
    everyone = np.arange(blocks)
    return everyone - np.maximum.accumulate(everyone * ~joined[:-1])


def extents(boxes: Boxes, addresses: Ints, placement: Placement) -> Intervals:
    """For each item, ranges of the host's arena that hold all its bytes there. Unlike variables, these show where
    temporaries share memory. They count from the arena's start, since a label and a whole address overflow 64 bits."""
    boxes = boxes.where(~placement.has_data[boxes.space])
    if not len(boxes):
        return Intervals.empty()
    spans = (boxes.shape - 1) * boxes.strides
    origin = addresses[boxes.space] - addresses[~placement.has_data].min() + boxes.offset
    first = run_starts(boxes.item * len(addresses) + boxes.space)
    start = np.minimum.reduceat(origin + np.minimum(spans, 0).sum(axis=1), first)
    stop = np.maximum.reduceat(origin + np.maximum(spans, 0).sum(axis=1), first) + 1
    return Intervals(boxes.item[first], start, stop).union()
