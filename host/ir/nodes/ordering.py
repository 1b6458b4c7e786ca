"""Scans, sorts, searches and histograms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import graphflow as gf
from graphflow.codelets.dtypes import loaded
from graphflow.codelets.scans import element_work
from graphflow.codelets.searching import compared, counting_work, search_work
from graphflow.codelets.sort_keys import keys_for
from graphflow.codelets.sorting import sorting_work
from graphflow.host.ir.function import Node
from graphflow.host.ir.nodes.points import AlongAxis, AtEachValue
from graphflow.host.ir.rules import Link, Work
from graphflow.host.ops.scan.scans import scan
from graphflow.host.ops.sort.bitonic import argsort, sort
from graphflow.host.ops.sort.histograms import Tally, edges_between
from graphflow.host.ops.sort.searches import searchsorted

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering

T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True)
class Scan(AlongAxis):
    """The running totals along an axis, by a combiner as a `Generic` has. Its dtype can hold its input's values."""

    combiner: str

    @property
    def label(self) -> str:
        return f"cum{self.combiner}"

    def work(self, target: gf.Target) -> Work:
        _, running = element_work(self.combiner, self.inputs[0].dtype, loaded(self.dtype), target)
        return Work(self.points, running, (self.axis,))

    def lower(self, into: Lowering, x: gf.Tensor, /) -> gf.Tensor:
        result = scan(into.graph, into.program, x, self.combiner, self.axis, self.dtype, None, self.label)
        return into.owned(self, result)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sort(AlongAxis):
    """`np.sort`, or with `indices` a stable `np.argsort`."""

    indices: bool = False

    @property
    def label(self) -> str:
        return "argsort" if self.indices else "sort"

    def work(self, target: gf.Target) -> Work:
        n = self.shape[self.axis]
        keys = keys_for(self.inputs[0].dtype, n, indices=self.indices)
        return Work(self.points, sorting_work(2, 2 * n - 1, keys.dtype, keys.tied, target), (self.axis,), "runs")

    def lower(self, into: Lowering, x: gf.Tensor, /) -> gf.Tensor:
        result = (argsort if self.indices else sort)(into.graph, into.program, x, self.axis, name=self.label)
        return into.owned(self, result) if self.axis == x.ndim - 1 else into.laid_out(self, result)


@dataclass(frozen=True, eq=False, kw_only=True)
class Search(AtEachValue):
    """`np.searchsorted`. Its inputs are the values and then the table."""

    side: str

    def work(self, target: gf.Target) -> Work:
        values, table = self.inputs
        return Work(self.points, search_work(table.size, compared(values.dtype, table.dtype), target), (), "runs")

    def along(self, axis: int) -> tuple[int, None]:
        return axis, None

    def lower(self, into: Lowering, values: gf.Tensor, table: gf.Tensor, /) -> gf.Tensor:
        return into.owned(self, searchsorted(into.graph, into.program, table, values, self.side, name=self.label))


@dataclass(frozen=True, eq=False, kw_only=True)
class Histogram(AtEachValue):
    """The counts of its first input's values in bins. Then come their weights, if it is `weighted`, and last the edges.

    With no edges, each value is the number of its bin. `even` edges are equally far apart.
    """

    weighted: bool = False
    even: bool = False

    def parted(self, inputs: tuple[T, ...]) -> tuple[T, T | None, T | None]:
        """The values, the weights and the edges."""
        return inputs[0], inputs[1] if self.weighted else None, inputs[-1] if len(inputs) > 1 + self.weighted else None

    def work(self, target: gf.Target) -> Work:
        _, weights, edges = (getattr(each, "dtype", None) for each in self.parted(self.inputs))
        return Work(
            self.points, counting_work(self.inputs[0].dtype, edges, self.size, self.even, weights, target), (), "runs"
        )

    def links(self) -> list[Link]:
        return [Link.between(self.points, x) for x in self.inputs[: 1 + self.weighted]]

    def lower(self, into: Lowering, /, *inputs: gf.Tensor) -> gf.Tensor:
        x, weights, edges = self.parted(inputs)
        tally = Tally(into.graph, into.program, x, edges, self.size, weights, self.even, self.label)
        return into.owned(self, tally.counts(self.dtype))


@dataclass(frozen=True, eq=False, kw_only=True)
class Edges(Node):
    """Those of the equal bins that `np.histogram` makes between a least and a greatest value."""

    def lower(self, into: Lowering, least: gf.Tensor, most: gf.Tensor, /) -> gf.Tensor:
        edges = edges_between(into.graph, into.program, least, most, self.size - 1, self.dtype, self.label)
        return into.owned(self, edges)
