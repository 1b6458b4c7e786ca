"""Contractions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import graphflow as gf
from graphflow.host.ir.function import Node
from graphflow.host.ir.nodes.views import Reshape, View
from graphflow.host.ir.rules import WEIGHT, Claim, Spot
from graphflow.host.ops.matmul.dense import add_matmul_input, add_product, planned
from graphflow.host.ops.matmul.epilogue import Epilogue
from graphflow.host.ops.matmul.planning import allowance, plan_matmul
from graphflow.host.ops.matmul.windows import Windows

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering


@dataclass(frozen=True, eq=False, kw_only=True)
class Matmul(Node):
    """As `np.matmul`, of two inputs of the node's dtype. A third is a bias, with an element for each column.

    The product, its sum with the bias and the `activation` of that are each rounded to the dtype, as separate ops are.
    """

    #: An op of the scalar table.
    activation: str | None = None

    @property
    def bias(self) -> Node | None:
        return self.inputs[2] if len(self.inputs) > 2 else None

    @property
    def label(self) -> str:
        return "+".join(filter(None, ["matmul", "add" * bool(self.bias), self.activation]))

    def claim(self, position: int) -> Claim | None:
        a, b = self.inputs[:2]

        def add(graph: gf.Graph, name: str, spot: Spot) -> tuple[gf.Tensor, int]:
            borrow = borrowed(graph, spot.room)
            plan = planned(graph, self.dtype, a.shape, b.shape, borrow=borrow)
            # The product runs where its larger operand is, so only that one has a choice.
            stays = position == (b.size >= a.size)
            first_tile = spot.first_tile if stays else 0
            tensor = add_matmul_input(graph, self.dtype, a.shape, b.shape, position, name, plan, first_tile=first_tile)
            return tensor, plan.tiles * stays

        return Claim(add, WEIGHT * (position == 1 or a.size > b.size)) if position < 2 else None

    def along(self, axis: int) -> tuple[int | None, ...] | None:
        by_columns = axis == len(self.shape) - 1 and len(self.inputs[1].shape) > 1
        return (*self._along_factors(axis), *[0 if by_columns else None] * bool(self.bias))

    def _along_factors(self, axis: int) -> tuple[int | None, ...]:
        (a, b), rank = (len(x.shape) for x in self.inputs[:2]), len(self.shape)
        if min(a, b) < 2:
            return (axis, None) if b < 2 else (None, axis + (axis == rank - 1))
        if axis >= rank - 2:
            return (a - 2, None) if axis == rank - 2 else (None, b - 1)
        own = [(x, axis - rank + len(x.shape)) for x in self.inputs[:2]]
        return tuple(at if at >= 0 and x.shape[at] > 1 else None for x, at in own)

    def cycles(self, target: gf.Target, host_slack: float) -> float:
        return plan_matmul(target, self.dtype, *(x.shape for x in self.inputs[:2]), host_slack=host_slack).cycles

    def lower(self, into: Lowering, a: gf.Tensor, b: gf.Tensor, bias: gf.Tensor | None = None, /) -> gf.Tensor:
        windows = {side: found for side, x in zip("ab", self.inputs, strict=False) if (found := _windows(into, x))}
        if a.size < b.size and not windows:
            a = into.brought(self, self.inputs[0])
        epilogue = Epilogue(bias, self.activation)
        borrow = borrowed(into.graph, into.placement.room(self))
        product = add_product(into.graph, into.program, a, b, epilogue, self.label, borrow=borrow, windows=windows)
        return into.laid_out(self, product)


def in_coarse_steps(graph: gf.Graph, room: int) -> int:
    """The bytes of a tile that a layer may borrow, rounded so that like layers share a plan."""
    step = max(1, graph.target.usable_bytes // 16)
    return max(1, room // step) * step


def borrowed(graph: gf.Graph, room: int) -> float | None:
    """None where the room is more than a product would take."""
    return None if room >= allowance(graph.target, None) else in_coarse_steps(graph, room)


def _windows(into: Lowering, node: Node) -> Windows | None:
    """If it is a view in which two loops move along one axis."""
    view = node.inputs[0] if isinstance(node, Reshape) else node
    if not isinstance(view, View) or all(sum(map(bool, row)) < 2 for row in view.map.matrix):
        return None
    return Windows(into.value(view.inputs[0]).tensor, view.map.sizes, view.map.array, view.map.origin)
