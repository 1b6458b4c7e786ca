"""The arrays of one vertex, as it sees them under each poison."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from graphflow.codelet.fields import Field
from graphflow.compiler.schedule import Access, Schedule
from graphflow.regions.arrays import Array, Ints, Mask, enumerate_counts
from graphflow.runtime.stepping import Staged

POISONS = (0x00, 0xFF, 0x7F)


@dataclass(eq=False)
class Argument:
    """One array of one vertex."""

    field: Field
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    #: Its bytes before the vertex runs, which afterwards receive the result.
    data: Array
    #: Which of them are undefined, if it is of a temporary.
    undefined: Array | None = None
    access: Access | None = None
    view: int = 0
    #: With a footprint: the bytes inside it, and for each poison a copy of the array that is all poison.
    inside: Ints | None = None
    windows: list[Array] | None = None

    @staticmethod
    def scratch(field: Field, shape: tuple[int, ...]) -> Argument:
        dtype = field.required_dtype
        return Argument(field, repr(field.name), shape, dtype, np.zeros(math.prod(shape) * dtype.itemsize, np.uint8))

    @staticmethod
    def tensor(
        field: Field,
        staged: Staged,
        item: int,
        row: int,
        values: Array,
        undefined: Array | None,
        windows: dict[tuple[Access, int, int], list[Array]],
    ) -> Argument:
        access = staged.access
        name = f"{field.name!r}[{item}]" if field.jagged else repr(field.name)
        data, view = staged.bytes_of(values, row), int(access.view[row])
        mask = None if undefined is None else staged.bytes_of(undefined, row)
        argument = Argument(field, name, staged.shape_of(row), access.dtype, data, mask, access, view)
        if access.region[row] != view:
            runs = access.inside.select(access.region[row : row + 1])
            run, byte = enumerate_counts(runs.size)
            argument.inside = runs.start[run] + byte
            if (access, item, len(data)) not in windows:
                windows[access, item, len(data)] = [np.full(len(data), poison, np.uint8) for poison in POISONS]
            argument.windows = windows[access, item, len(data)]
        return argument

    @property
    def is_poisoned(self) -> bool:
        undefined = self.undefined is not None and bool(self.undefined.any())
        return undefined or not self.field.reads or self.inside is not None

    def poison_mask(self) -> Mask:
        mask = np.full(len(self.data), not self.field.reads or self.inside is not None)
        if self.inside is not None:
            mask[self.inside] = False
        return mask if self.undefined is None else mask | self.undefined.view(bool)

    def lay(self, poison: int) -> Array:
        """Its bytes as the vertex is to see them under one of the poisons."""
        if not self.field.reads:
            return np.full(len(self.data), POISONS[poison], np.uint8)
        where = slice(None) if self.inside is None else self.inside
        data = self.data[where]
        if self.undefined is not None:
            data = np.where(self.undefined[where], np.uint8(POISONS[poison]), data)
        if self.windows is None:
            return data.copy() if self.field.writes else data
        self.windows[poison][where] = data
        return self.windows[poison]

    def clear(self, poison: int) -> None:
        if self.windows is not None:
            self.windows[poison][self.inside] = POISONS[poison]

    def index(self, element: int) -> str:
        return f"[{', '.join(str(i) for i in np.unravel_index(element, self.shape))}]"


def element_at(schedule: Schedule, access: Access, view: int, byte: int) -> str:
    """The element of a variable that holds one byte of a view."""
    boxes = access.boxes.where(access.boxes.item == view).unrolled(1)
    steps = np.where(boxes.steps[:, 0] == 0, 1, boxes.steps[:, 0])
    along, between = np.divmod(byte - boxes.position, steps)
    box = np.argmax((between == 0) & (along >= 0) & (along < boxes.shape[:, 0]))
    return schedule.variables[boxes.space[box]].element(int(boxes.offset[box] + along[box] * boxes.strides[box, 0]))
