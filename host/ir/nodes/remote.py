"""Reads of a weight that is kept in remote buffers, and not on the tiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import graphflow as gf
from graphflow.host.ir.function import Node, Shape
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.nodes.data import Stored
from graphflow.host.ir.nodes.indexing import Take
from graphflow.host.ops.index.indexing import checked_rows

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering


class Part(NamedTuple):
    """Some elements of a parameter or a constant: what a chain of views makes of it."""

    weight: Node
    #: Each is a view's map, the shape of a reshape, or a lookup at known indices.
    views: tuple[IndexMap | Shape | Take, ...] = ()

    def then(self, view: IndexMap | Shape | Take) -> Part:
        return Part(self.weight, (*self.views, view))

    def of(self, values: np.ndarray) -> np.ndarray:
        """From the values of the whole weight."""
        for view in self.views:
            if isinstance(view, IndexMap):
                corner: Any = (*(slice(at, None) for at in view.origin), ...)
                first = values[corner]
                strides = np.array(values.strides, np.int64) @ view.array
                bits = np.lib.stride_tricks.as_strided(first.view(f"u{first.itemsize}"), view.sizes, strides.tolist())
                values = bits.view(values.dtype)
            elif isinstance(view, Take):
                assert view.known is not None
                values = np.asarray(values.take(view.known, view.axis))
            else:
                values = values.reshape(view)
        return values


@dataclass(frozen=True, eq=False, kw_only=True)
class Fetch(Stored):
    """A part of a weight, in a temporary. It arrives during the nodes between this one and its first user."""

    part: Part
    #: Those of one batch arrive together.
    batch: int = 0

    def describe(self) -> str:
        return f"batch={self.batch}"


@dataclass(frozen=True, eq=False, kw_only=True)
class FetchRows(Node):
    """`np.take(table, indices, 0)`, where its only input is the indices. Each row is a transfer."""

    table: Part
    rows: int

    @property
    def label(self) -> str:
        return "take"

    def describe(self) -> str:
        return f"rows={self.rows}"

    def lower(self, into: Lowering, indices: gf.Tensor, /) -> gf.Tensor:
        rows = checked_rows(into.graph, into.program, "gather", indices, self.rows, self.label)
        result = into.allocate(self)
        buffer = into.remote.table(into.graph, self.table, self.rows, self.shape[indices.ndim :])
        wanted = result.reshape(indices.size, -1)
        into.program.add(*(gf.Copy(buffer[rows[n]], wanted[n]) for n in range(indices.size)))
        return result
