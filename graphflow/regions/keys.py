"""One line of keys for the bytes of all variables, ordered so that the regions in use make few intervals."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphflow.regions.arrays import Ints, ceil_div, starts_of, totals
from graphflow.regions.boxes import Boxes
from graphflow.regions.cutting import cut_into_digits, map_digits
from graphflow.regions.intervals import Intervals

#: A variable whose regions make fewer intervals than this keeps its storage order.
FOLD_ABOVE = 50_000


@dataclass(frozen=True, eq=False)
class KeySpace:
    """Set operations do not care about order, so each variable may be *folded*: seen as a matrix of `height` rows
    of `period` bytes, and numbered down the columns. `x[::2]`, or one column of a tall matrix, is then a single
    interval rather than one an element."""

    base: Ints
    itemsize: Ints
    period: Ints
    height: Ints

    @staticmethod
    def choose(nbytes: Ints, itemsize: Ints, regions: list[Boxes]) -> KeySpace:
        """Keys for variables of these sizes that suit these regions of them."""
        sets = Boxes.concatenate([boxes.where(boxes.size > boxes.run_lengths()) for boxes in regions]).as_sets()
        period = itemsize.copy()
        for variable in np.flatnonzero(totals(sets.space, sets.size // sets.run_lengths(), len(nbytes)) > FOLD_ABOVE):
            mine = Boxes.concatenate([boxes.where(boxes.space == variable) for boxes in regions])
            period[variable] = _best_period(mine.as_sets(), int(itemsize[variable]))
        height = ceil_div(nbytes, period)
        # The gap of one key keeps intervals of different variables from merging.
        return KeySpace(starts_of(height * period + 1), itemsize, period, height)

    @property
    def size(self) -> int:
        return int(self.base[-1])

    def keyed(self, boxes: Boxes) -> Boxes:
        """The same boxes with keys for offsets."""
        boxes = self._transposed(boxes, self.period, self.height * self.itemsize)
        return replace(boxes, offset=boxes.offset + self.base[boxes.space])

    def unkeyed(self, boxes: Boxes) -> Boxes:
        boxes = replace(boxes, offset=boxes.offset - self.base[boxes.space])
        return self._transposed(boxes, self.height * self.itemsize, self.period)

    def intervals(self, boxes: Boxes) -> Intervals:
        """The keys covered, labelled by item."""
        return self.keyed(boxes).intervals()

    def boxes(self, keys: Intervals) -> Boxes:
        """The bytes that these keys stand for; each interval's label becomes its item."""
        return self.unkeyed(Boxes.of_runs(self.variable(keys.start), keys.start, keys.size, keys.label, keys.size * 0))

    def packed(self, keys: Intervals) -> Boxes:
        """The bytes that these keys stand for, end to end in item 0."""
        runs = Boxes.of_runs(self.variable(keys.start), keys.start, keys.size, keys.size * 0, starts_of(keys.size)[:-1])
        return self.unkeyed(runs)

    def variable(self, keys: Ints) -> Ints:
        return np.searchsorted(self.base, keys, "right") - 1

    def locate(self, key: int) -> tuple[int, int]:
        """The variable and byte offset of one key."""
        box = self.boxes(Intervals(np.array([0]), np.array([key]), np.array([key + 1])))
        return int(box.space[0]), int(box.offset[0])

    def _transposed(self, boxes: Boxes, row_bytes: Ints, new_row_bytes: Ints) -> Boxes:
        folded = (self.period != self.itemsize)[boxes.space]
        if not folded.any():
            return boxes
        ones = np.ones_like(row_bytes)
        weights = np.column_stack([row_bytes, self.itemsize, ones])
        strides = np.column_stack([self.itemsize, new_row_bytes, ones])
        cut = cut_into_digits(boxes.where(folded), weights)
        moved = map_digits(cut, weights[cut.space], strides[cut.space]).simplified()
        return Boxes.concatenate([boxes.where(~folded), moved])


def _best_period(sets: Boxes, itemsize: int) -> int:
    def intervals(period: int) -> float:
        # An axis whose stride divides the period runs down a column of the fold.
        strides = np.maximum(sets.strides, 1)
        elements = np.where(period % strides == 0, sets.shape * strides / period, 1).max(axis=1)
        return float((sets.size / itemsize / np.maximum(elements, 1)).sum())

    costliest = np.argsort(sets.run_lengths() / sets.size)[:8]
    periods = {int(stride) for stride in sets.strides[costliest].ravel() if stride and stride % itemsize == 0}
    best = min(sorted(periods), key=intervals, default=itemsize)
    return best if 2 * intervals(best) < intervals(itemsize) else itemsize
