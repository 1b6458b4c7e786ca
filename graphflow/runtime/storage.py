"""Host memory for a schedule's variables, and the host's access to it."""

from __future__ import annotations

import math

import numpy as np

from graphflow.compiler.schedule import Schedule
from graphflow.dtypes import cast_within_kind
from graphflow.errors import GraphError
from graphflow.graph.storage import Variable
from graphflow.graph.strided import View
from graphflow.graph.views import Views
from graphflow.regions.arrays import Array, ints, round_up
from graphflow.regions.boxes import Boxes
from graphflow.regions.buffers import CACHE_LINE, address_of, aligned_zeros, reserved_zeros
from graphflow.runtime.copying import CopyTable

_TABLES_KEPT = 64


class Storage:
    """Variables lie in one arena, where temporaries that are never live together share addresses. Constants stay
    where the graph put them, unless they are supplied on demand."""

    def __init__(self, schedule: Schedule) -> None:
        offsets, size = _arena_offsets(schedule)
        arena = reserved_zeros(size) if schedule.ranks > 1 else aligned_zeros(size)
        self.buffers = [
            arena[offsets.get(v.index, 0) :][: v.nbytes] if v.data is None else v.data.reshape(-1).view(np.uint8)
            for v in schedule.variables
        ]
        self.address = ints([address_of(buffer) for buffer in self.buffers])
        self._tables: dict[tuple[View, bool], CopyTable] = {}

    def supply_constants(self, schedule: Schedule) -> None:
        tiles, placement = schedule.own_tiles, schedule.placement
        supplied = [variable.index for variable in schedule.variables if variable.supply is not None]
        held = placement.homes.owners_of(supplied).held
        held = held[int(np.searchsorted(held.label, tiles.start)) : int(np.searchsorted(held.label, tiles.stop))]
        variables = placement.keys.variable(held.start)
        for variable in schedule.variables:
            if variable.supply is None or not len(keys := held[variables == variable.index]):
                continue
            runs = placement.keys.boxes(keys).intervals().unlabelled().union()
            values = np.ascontiguousarray(cast_within_kind(variable.supply(tiles), variable.dtype, variable))
            if values.nbytes != runs.size.sum():
                raise GraphError(
                    f"{values.size:,} elements were supplied for {variable} ({variable.source}), which has "
                    f"{runs.size.sum() // variable.dtype.itemsize:,} on tiles {tiles.start:,} to {tiles.stop - 1:,}."
                )
            boxes = Boxes.of_runs(runs.label + variable.index, runs.start, runs.size, runs.label, runs.label).packed()
            CopyTable.of(boxes, self.address, ints([address_of(values)]), gather=False).run()

    def read(self, view: View, root: int | None = None) -> Array:
        if isinstance(view.base, Variable):
            return self._array(view, view.base).copy()
        array = np.empty(view.shape, view.dtype)
        self._table(view, gather=True).run(address_of(array))
        return array

    def write(self, view: View, array: Array) -> None:
        if isinstance(view.base, Variable):
            self._array(view, view.base)[...] = array
        else:
            array = np.ascontiguousarray(array)
            self._table(view, gather=False).run(address_of(array))

    def _array(self, view: View, variable: Variable) -> Array:
        if not math.prod(view.shape):
            return np.empty(view.shape, view.dtype)
        return np.ndarray(view.shape, view.dtype, self.buffers[variable.index].data, view.offset, view.strides)

    def _table(self, view: View, *, gather: bool) -> CopyTable:
        if (view, gather) not in self._tables:
            if len(self._tables) >= _TABLES_KEPT:
                del self._tables[next(iter(self._tables))]
            self._tables[view, gather] = CopyTable.of(Views.of([view]).boxes(), self.address, ints([~0]), gather=gather)
        return self._tables[view, gather]


def write_as_stored(memory: Array, view: View, array: Array) -> None:
    """Writes through a view as if `memory` were its only variable."""
    addresses, array = np.full(view.base.variables[0].index + 1, address_of(memory)), np.ascontiguousarray(array)
    CopyTable.of(Views.of([view]).boxes(), addresses, ints([address_of(array)]), gather=False).run()


def _arena_offsets(schedule: Schedule) -> tuple[dict[int, int], int]:
    def room(index: int) -> int:
        # The extra lines keep arrays whose sizes are powers of two out of each other's cache sets.
        nbytes = schedule.variables[index].nbytes
        return round_up(nbytes, CACHE_LINE) + 25 * CACHE_LINE * (nbytes >= 4096)

    offsets, size = {}, 0
    for variable in schedule.variables:
        if variable.data is None and variable.index not in schedule.temporaries:
            offsets[variable.index] = size
            size += room(variable.index)

    # Even a temporary that is never live needs addresses: a view with a footprint may be gathered whole.
    rivals: dict[int, set[int]] = {index: set() for index in schedule.temporaries}
    for live in set(schedule.live_temporaries):
        for index in live:
            rivals[index] |= live
    floor = size
    for index in sorted(rivals, key=lambda index: (-room(index), index)):
        offset = floor
        for start, rival in sorted((offsets[rival], rival) for rival in rivals[index] if rival in offsets):
            if offset + room(index) <= start:
                break
            offset = max(offset, start + room(rival))
        offsets[index] = offset
        size = max(size, offset + room(index))
    return offsets, size
