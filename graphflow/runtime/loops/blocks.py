"""The tiles of some steps in blocks, with the work of each and the host memory that it uses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphflow.compiler.schedule import Schedule
from graphflow.regions.arrays import Ints, Mask, ceil_div, starts_of, totals
from graphflow.regions.intervals import Intervals
from graphflow.runtime.loops.body import variables_used
from graphflow.runtime.loops.reach import Reach, grid_columns
from graphflow.runtime.loops.slabs import SlabWork, splits
from graphflow.runtime.loops.tasks import Work, tile_weights
from graphflow.runtime.loops.wavefront import Axis
from graphflow.runtime.phases import Phases
from graphflow.runtime.superstep import gathers_first

#: A block touches about this much in a step, unless one tile touches more.
BLOCK_BYTES = 1 << 15
#: A slab has about this much of all the variables together.
SLAB_BYTES = 1 << 17


class Level(NamedTuple):
    """A step, with the variables at these addresses."""

    step: int
    addresses: Ints
    #: How many of the steps that the batch stands for come before it.
    done: int


class Blocks(NamedTuple):
    works: Sequence[Work]
    #: Each block's share of the data.
    nbytes: Ints
    #: Addresses, labelled by block.
    used: Intervals
    written: Intervals

    @staticmethod
    def of(schedule: Schedule, levels: Sequence[Level], least_bytes: int) -> Blocks | None:
        """Of runs of tiles. None if the steps have less data than that, or if one needs a shared buffer."""
        if not (nbytes := _data(schedule, levels, least_bytes)):
            return None
        weight = np.sum([tile_weights(schedule, level.step) for level in levels], axis=0)
        if (nbytes := min(nbytes, int(weight.sum()))) < max(least_bytes, 1):
            return None
        _, block_of = np.unique(starts_of(weight)[:-1] // (BLOCK_BYTES * len(levels)), return_inverse=True)
        works = [Work(schedule, level.step, level.addresses, block_of) for level in levels]
        return Blocks._of(works, int(block_of[-1]) + 1, nbytes)

    @staticmethod
    def of_slabs(schedule: Schedule, levels: Sequence[Level], least_bytes: int, phases: Phases) -> Blocks | None:
        """The same of slabs, if some codelet splits."""
        if not any(splits(schedule, level.step) for level in levels) or not (
            nbytes := _data(schedule, levels, least_bytes)
        ):
            return None
        count = ceil_div(nbytes * schedule.ranks, SLAB_BYTES)
        works = [SlabWork(schedule, level.step, level.addresses, count, phases) for level in levels]
        return Blocks._of(works, count, nbytes)

    @staticmethod
    def _of(works: Sequence[Work], count: int, nbytes: int) -> Blocks:
        weight = sum((totals(*each, count) for work in works for each in work.weights), np.zeros(count, np.int64))
        return Blocks(
            works,
            np.ceil(weight * (nbytes / max(1, int(weight.sum())))).astype(np.int64),
            Intervals.concatenate([each for work in works for each in work.used]).union(),
            Intervals.concatenate([each for work in works for each in work.written]).union(),
        )

    def reach(self) -> Reach:
        return Reach.of(self.used, self.written, len(self.nbytes))

    def columns(self) -> Axis | None:
        """None unless the blocks are a grid of several rows and columns."""
        column = grid_columns(self.used, self.written, len(self.nbytes))
        if not 0 < column.max() < len(column) // 2:
            return None
        used, written = (each.labelled(column[each.label]) for each in (self.used, self.written))
        return Axis(column, Reach.of(used, written, int(column.max()) + 1))

    def using(self, addresses: Intervals) -> Mask:
        touching = self.used.touch(addresses.unlabelled().union())
        return np.bincount(self.used.label[touching], minlength=len(self.nbytes)) > 0


def _data(schedule: Schedule, levels: Sequence[Level], least_bytes: int) -> int:
    """The bytes of the steps' variables, or 0 if they are not to be in blocks."""
    variables = variables_used([schedule.steps[level.step] for level in levels])
    nbytes = sum(schedule.variables[index].nbytes for index in variables) // schedule.ranks
    suits = nbytes >= least_bytes and not any(gathers_first(schedule, level.step, level.addresses) for level in levels)
    return nbytes * suits
