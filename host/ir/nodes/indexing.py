"""Indices that are data. One that is negative or too large stops the run."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

import graphflow as gf
from graphflow.host.ir.function import Node
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.nodes.data import Constant, splat_of
from graphflow.host.ir.rules import TABLE, Claim, Link
from graphflow.host.ops.index.indexing import gather, scatter, scatter_add
from graphflow.host.ops.index.tables import add_table

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering


def table_claim(x: Node, axis: int, rank: int = TABLE) -> Claim:
    return Claim(lambda graph, name, _: (add_table(graph, x.dtype, x.shape, axis, name), 0), rank)


@dataclass(frozen=True, eq=False, kw_only=True)
class Take(Node):
    """`np.take(x, indices, axis)`."""

    axis: int

    @cached_property
    def known(self) -> np.ndarray | None:
        """The indices, if they are constant and in range."""
        x, indices = self.inputs
        if isinstance(indices, Constant) and indices.size:
            values = np.broadcast_to(indices.values, indices.shape)
            return values if values.min() >= 0 and values.max() < x.shape[self.axis] else None
        return None

    @property
    def is_view(self) -> bool:
        return self.known is not None

    def links(self) -> list[Link]:
        """Indices that are mostly one run, as those of a padding are, relate the axes as a slice does."""
        if self.known is None or self.known.ndim != 1:
            return []
        shifts, counts = np.unique(self.known.astype(np.int64) - np.arange(self.known.size), return_counts=True)
        index = IndexMap.sliced(self.shape, self.axis, shifts[counts.argmax()])
        return [Link(self, index, self.inputs[0])] if 2 * counts.max() > self.known.size else []

    def claim(self, position: int) -> Claim | None:
        x = self.inputs[0]
        if position or self.is_view:
            return None
        return table_claim(x, self.axis, TABLE * (x.size > self.size))

    def lower(self, into: Lowering, x: gf.Tensor, indices: gf.Tensor, /) -> gf.Tensor:
        if self.known is not None:
            return x[(*[slice(None)] * self.axis, self.known)]
        return into.owned(self, gather(into.graph, into.program, x, indices, self.axis, name=self.label))


@dataclass(frozen=True, eq=False, kw_only=True)
class Put(Node):
    """`x` after `x[indices] = updates` along an axis. Where an index repeats, the last update stays."""

    axis: int = 0
    #: Whether it adds each update instead, as `np.add.at` does.
    adds: bool = False

    @property
    def overwrites(self) -> Node:
        return self.inputs[0]

    def links(self) -> list[Link]:
        return [Link.between(self, self.inputs[0])]

    def lower(self, into: Lowering, x: gf.Tensor, indices: gf.Tensor, updates: gf.Tensor, /) -> gf.Tensor:
        if self.adds and splat_of(self.inputs[0]) is not None and math.prod(self.shape[self.axis + 1 :]) > 1:
            # A tile that has a strip of the table needs only that strip of the updates.
            result = into.laid_out(self, add_table(into.graph, self.dtype, self.shape, self.axis, self.label))
            into.program.add(gf.Copy(x, result))
        else:
            result = into.changeable(self, apart_from=self.inputs[1:])
        op = scatter_add if self.adds else scatter
        return op(into.graph, into.program, result, indices, updates, self.axis, out=result, name=self.label)
