"""Host memory for a schedule's variables, and the host's access to it."""

from __future__ import annotations

import math

import numpy as np

from graphflow.buffers import CACHE_LINE, address_of, aligned_zeros
from graphflow.compiler.schedule import Schedule
from graphflow.graph.storage import Variable
from graphflow.graph.strided import View
from graphflow.graph.views import Views
from graphflow.regions.arrays import Array, ints, round_up
from graphflow.runtime.copying import CopyTable

_TABLES_KEPT = 64


class Storage:
    """Variables lie in one arena, where temporaries that are never live together share addresses. Constants stay
    where the graph put them."""

    def __init__(self, schedule: Schedule) -> None:
        offsets, size = _arena_offsets(schedule)
        arena = aligned_zeros(size)
        self.buffers = [
            arena[offsets.get(v.index, 0) :][: v.nbytes] if v.data is None else v.data.reshape(-1).view(np.uint8)
            for v in schedule.variables
        ]
        self.address = ints([address_of(buffer) for buffer in self.buffers])
        self._tables: dict[tuple[View, bool], CopyTable] = {}

    def read(self, view: View) -> Array:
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


def _arena_offsets(schedule: Schedule) -> tuple[dict[int, int], int]:
    def room(index: int) -> int:
        # The extra lines keep arrays whose sizes are powers of two out of each other's cache sets.
        nbytes = schedule.variables[index].nbytes
        return round_up(nbytes, CACHE_LINE) + 5 * CACHE_LINE * (nbytes >= 4096)

    offsets, size = {}, 0
    for variable in schedule.variables:
        if not variable.constant and variable.index not in schedule.temporaries:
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
