"""Data from outside a function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import graphflow as gf
from graphflow.host.ir.function import Node
from graphflow.host.ir.values import Value

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering


@dataclass(frozen=True, eq=False, kw_only=True)
class Stored(Node):
    """Data that is on the tiles before a run."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Parameter(Stored):
    name: str = "input"
    #: Another of the same shape, which this one is stored like, as an optimiser's moment is like its weight.
    beside: Parameter | None = None

    def describe(self) -> str:
        return ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Stored):
    """`values` has the node's shape, or is 0-d and stands for every element."""

    values: np.ndarray

    def attributes(self) -> dict[str, Any]:
        return {"values": self.values.tobytes()}

    def describe(self) -> str:
        return " ".join(np.array2string(self.values, threshold=6, edgeitems=2).split())

    def lower(self, into: Lowering, /) -> gf.Tensor:
        graph = into.graph
        if not self.values.ndim:
            graph.map_linearly(tensor := graph.add_constant(self.values, self.label))
            return tensor.broadcast_to(self.shape)
        if self in into.placement.claims:
            # The graph's own constants are always stored in row-major order, so this is a variable.
            value = into.new(self, self.label, None)
            graph.set_initial_value(graph.keep(value.tensor), self.values)
        else:
            (layout := into.placement.layout(self)).apply(graph, tensor := graph.add_constant(self.values, self.label))
            value = Value.filling(tensor, None, row_major=True, layout=layout)
        return into.bind(self, value)


def splat_of(node: Node) -> Any:
    """The NumPy scalar that every element is known to be, or None."""
    return node.values[()] if isinstance(node, Constant) and not node.values.ndim else None
