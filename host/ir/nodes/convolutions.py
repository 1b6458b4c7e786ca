"""Convolution and pooling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import graphflow as gf
from graphflow.host.ir.function import Node
from graphflow.host.ir.nodes.matmul import borrowed
from graphflow.host.ir.rules import WEIGHT, Claim, Spot
from graphflow.host.ops.conv.blocks import Operands
from graphflow.host.ops.conv.forms import Convolution, Form
from graphflow.host.ops.conv.pools import Pool, add_pool, plan_pool
from graphflow.host.ops.conv.search import plan_conv

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering


@dataclass(frozen=True, eq=False, kw_only=True)
class Image(Node):
    """An op that stores each pixel's channels together. With `channels_last` its shape says so too, so that the loop
    nests that use it run along its storage."""

    channels_last: bool = False

    @property
    def order(self) -> list[int]:
        """Its axes, among those of [batch, channels, ...]."""
        rank = len(self.shape)
        return [0, *range(2, rank), 1] if self.channels_last else [*range(rank)]

    def turned(self) -> Self | None:
        """With its channels last, unless they are already."""
        batch, channels, *sizes = self.shape
        return None if self.channels_last else self.replaced(channels_last=True, shape=(batch, *sizes, channels))


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Image):
    """Inputs `(x, w)`, then a bias if it is `biased`, and then any residual: `activation(x ⋆ w + bias + residual)`.

    The bias is one of the terms of the sum. The rest is rounded as separate ops are.
    """

    form: Form
    biased: bool = False
    #: An op of the scalar table.
    activation: str | None = None

    @staticmethod
    def of(form: Form, x: Node, w: Node, bias: Node | None = None) -> Conv:
        inputs, shape = (x, w) if bias is None else (x, w, bias), form.shape(x.shape, w.shape)
        return Conv(inputs=inputs, shape=shape, dtype=x.dtype, form=form, biased=bias is not None)

    def gradient(self, position: int, dy: Node) -> Conv:
        """Of x or of w, from that of the sum."""
        x, w = self.inputs[:2]
        if not position:
            return Conv.of(self.form.backward(), dy, w)
        return Conv.of(self.form.for_weights(), *((dy, x) if self.form.transposed else (x, dy)))

    @property
    def residual(self) -> Node | None:
        return self.inputs[-1] if len(self.inputs) > 2 + self.biased else None

    @property
    def label(self) -> str:
        name = "conv_weights" if self.form.over_batch else "conv_transpose" if self.form.transposed else "conv"
        return "+".join(filter(None, [name, "add" * bool(self.residual), self.activation]))

    def describe(self) -> str:
        return f"{self.form} {self.label}"

    def turned(self) -> Self | None:
        return None if self.form.over_batch else super().turned()

    def claim(self, position: int) -> Claim | None:
        def add(graph: gf.Graph, name: str, spot: Spot) -> tuple[gf.Tensor, int]:
            convolution = self._on(graph, borrowed(graph, spot.room))
            if position == 1:
                return convolution.add_weights(name, spot.first_tile), convolution.plan.tiles
            return (convolution.add_bias if position else convolution.add_input)(name, spot.first_tile), 0

        return None if self.form.over_batch or position >= 2 + self.biased else Claim(add, WEIGHT * (position == 1))

    def along(self, axis: int) -> tuple[int | None, ...] | None:
        axis = self.order[axis]
        if self.form.over_batch or axis > 1 or (axis and self.form.groups > 1):
            return None
        own = (None, int(self.form.transposed), 0) if axis else (0, None, None)
        return *own[: 2 + self.biased], *[axis] * bool(self.residual)

    def cycles(self, target: gf.Target, host_slack: float) -> float:
        x, w = self.inputs[:2]
        return plan_conv(target, self.form.problem(x.shape, w.shape, self.dtype), host_slack).cycles if x.size else 0

    def lower(self, into: Lowering, x: gf.Tensor, w: gf.Tensor, /, *rest: gf.Tensor) -> gf.Tensor:
        operands = Operands(
            x, w, rest[0] if self.biased else None, rest[-1] if self.residual else None, self.activation
        )
        convolution = self._on(into.graph, borrowed(into.graph, into.placement.room(self)))
        follow = self.inputs[1] in into.placement.claims
        y = convolution.run(into.program, operands, self.label, follow=follow)
        return into.laid_out(self, y.transpose(self.order))

    def _on(self, graph: gf.Graph, borrow: float | None) -> Convolution:
        return Convolution(graph, self.form, self.inputs[0].shape, self.inputs[1].shape, self.dtype, borrow)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pooling(Image):
    """Of one input; or for the gradient of a max pooling, of that of its result and the indices.

    One that is `indexed` and no gradient has the indices for its value. A node has one value, so the largest elements
    are then another node's.
    """

    pool: Pool

    @staticmethod
    def of(pool: Pool, x: Node, *indices: Node) -> Pooling:
        dtype = np.dtype(np.int32) if pool.indexed and not pool.backward else x.dtype
        return Pooling(inputs=(x, *indices), shape=(*x.shape[:2], *pool.sizes), dtype=dtype, pool=pool)

    @property
    def label(self) -> str:
        suffix = "_grad" if self.pool.backward else "_indices" * self.pool.indexed
        return f"{'max' if self.pool.largest else 'avg'}_pool{suffix}"

    def describe(self) -> str:
        return f"{self.pool} {self.label}"

    def along(self, axis: int) -> tuple[int, ...] | None:
        return (self.order[axis],) * len(self.inputs) if self.order[axis] < 2 else None

    def cycles(self, target: gf.Target, host_slack: float) -> float:
        x = self.inputs[0]
        return plan_pool(target, self.pool, x.shape[:2], x.dtype, host_slack).cycles if self.size else 0

    def lower(self, into: Lowering, x: gf.Tensor, indices: Any = None, /) -> gf.Tensor:
        borrow = borrowed(into.graph, into.placement.room(self))
        y = add_pool(into.graph, into.program, self.pool, x, indices, self.label, borrow)[-1]
        return into.laid_out(self, y.transpose(self.order))
