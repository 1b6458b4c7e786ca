"""Data outside the tiles: streams to and from the host, and remote buffers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from graphflow.errors import GraphError, GraphIndexError
from graphflow.graph.strided import Shape
from graphflow.graph.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Channel:
    """Something that the host link moves `size` elements to or from at a time."""

    name: str
    dtype: np.dtype
    shape: Shape
    _owner: object = field(repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class InputStream(Channel):
    """The source of a `Copy`. Make one with `graph.add_input_stream`."""

    def __str__(self) -> str:
        return f"input stream {self.name!r}"


class OutputStream(Channel):
    """The destination of a `Copy`. Make one with `graph.add_output_stream`."""

    def __str__(self) -> str:
        return f"output stream {self.name!r}"


@dataclass(frozen=True, eq=False)
class RemoteBuffer(Channel):
    """`rows` rows of `shape` in host memory. `buffer[row]` is either end of a `Copy`."""

    rows: int

    def __str__(self) -> str:
        return f"remote buffer {self.name!r}"

    def __getitem__(self, row: int | Tensor) -> RemoteRow:
        if isinstance(row, Tensor):
            if row.size != 1 or row.dtype.kind not in "iu":
                raise GraphError(f"A row of {self} is chosen by a tensor of one integer, not by {row!r}.")
            return RemoteRow(self, row)
        if not isinstance(row, int | np.integer) or not -self.rows <= row < self.rows:
            raise GraphIndexError(f"{self} has {self.rows:,} rows, and no row {row!r}.")
        return RemoteRow(self, int(row) % self.rows)


@dataclass(frozen=True, eq=False)
class RemoteRow:
    buffer: RemoteBuffer
    row: int | Tensor
