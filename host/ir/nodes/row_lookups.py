"""Lookups in which each row of a matrix has indices of its own. A row and its indices meet on one tile."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import graphflow as gf
from graphflow.codelets.row_lookups import add_along, put_along, take_along
from graphflow.host.ir.function import Node
from graphflow.host.ops.arguments import as_bits
from graphflow.host.ops.cuts import Ints, between, even_cuts
from graphflow.host.ops.layout import LEAST_BYTES
from graphflow.host.ops.placement import map_between, superstep

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering


def _in_whole_rows(into: Lowering, node: Node) -> tuple[gf.Tensor, Ints]:
    """A variable for the node's value, and the row at which each tile's part starts."""
    graph, nbytes = into.graph, sum(x.size * x.dtype.itemsize for x in node.inputs)
    cuts = even_cuts(node.shape[0], min(graph.target.num_tiles, nbytes // LEAST_BYTES))
    map_between(graph, result := graph.add_variable(node.dtype, node.shape, node.label), cuts)
    return into.owned(node, result), cuts


@dataclass(frozen=True, eq=False, kw_only=True)
class TakeAlong(Node):
    """`np.take_along_axis(x, indices, 1)`."""

    def lower(self, into: Lowering, x: gf.Tensor, indices: gf.Tensor, /) -> gf.Tensor:
        result, cuts = _in_whole_rows(into, self)
        fields = {"x": as_bits(x), "indices": indices, "out": as_bits(result)}
        parts = {name: between(tensor, cuts) for name, tensor in fields.items()}
        into.program.add(superstep(into.graph, self.label, take_along, range(len(cuts) - 1), **parts))
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class PutAlong(Node):
    """`x` after `np.put_along_axis(x, indices, updates, 1)`, or with the updates added."""

    adds: bool = False

    def lower(self, into: Lowering, x: gf.Tensor, indices: gf.Tensor, updates: gf.Tensor, /) -> gf.Tensor:
        result, cuts = _in_whole_rows(into, self)
        rows, updates = (result, updates) if self.adds else (as_bits(result), as_bits(updates))
        parts = {name: between(t, cuts) for name, t in {"x": rows, "indices": indices, "updates": updates}.items()}
        step = superstep(into.graph, self.label, add_along if self.adds else put_along, range(len(cuts) - 1), **parts)
        into.program.add(gf.Copy(x, result), step)
        return result
