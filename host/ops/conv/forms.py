"""A convolution of PyTorch's tensors. Its two gradients are convolutions too, of other views."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import graphflow as gf
from graphflow.host.ops.arguments import filled
from graphflow.host.ops.conv.blocks import Blocks, Operands
from graphflow.host.ops.conv.geometry import Axis, Shape, described
from graphflow.host.ops.conv.search import Plan, plan_conv
from graphflow.host.ops.conv.splits import Problem
from graphflow.host.ops.placement import spread


class Form(NamedTuple):
    """How x and w are convolved. The weights of a transposed convolution have their input channels first.

    `over_batch`, w is an image too, and the sums run over the batch to give something like weights.
    """

    axes: tuple[Axis, ...]
    groups: int = 1
    over_batch: bool = False

    @property
    def transposed(self) -> bool:
        return self.axes[0].transposed

    def backward(self) -> Form:
        """Of the result's gradient with w, which gives the gradient of x."""
        return Form(tuple(axis.backward() for axis in self.axes), self.groups)

    def for_weights(self) -> Form:
        """Of x with the result's gradient, or if transposed the other way round, which gives the gradient of w."""
        return Form(tuple(axis.for_weights() for axis in self.axes), self.groups, over_batch=True)

    def problem(self, x: Shape, w: Shape, dtype: np.dtype) -> Problem:
        groups, axes = self.groups, tuple(axis.on_used() for axis in self.axes)
        if self.over_batch:
            return Problem(x[1] // groups, groups, x[0], w[1] // groups, axes, dtype, chunked_batch=True)
        return Problem(x[0], groups, x[1] // groups, w[1] if self.transposed else w[0] // groups, axes, dtype)

    def shape(self, x: Shape, w: Shape) -> Shape:
        """Of the result."""
        sizes = (axis.outputs for axis in self.axes)
        if self.over_batch:
            return w[1], x[1] // self.groups, *sizes
        return x[0], w[1] * self.groups if self.transposed else w[0], *sizes

    def __str__(self) -> str:
        return f"{described(self.axes)} groups={self.groups}" + " transposed" * self.transposed


class Convolution:
    """A form on a graph, for inputs of those shapes. `borrow` is the bytes of a tile that its buffers should keep
    within. An input is laid out for a convolution only if the two are given the same figure."""

    def __init__(
        self, graph: gf.Graph, form: Form, x: Shape, w: Shape, dtype: np.dtype, borrow: float | None = None
    ) -> None:
        self.graph, self.form, self._x, self._w, self._dtype, self._borrow = graph, form, x, w, dtype, borrow

    @property
    def plan(self) -> Plan:
        problem = self.form.problem(self._x, self._w, self._dtype)
        problem = problem._replace(batch=max(1, problem.batch))
        return plan_conv(self.graph.target, problem, self.graph.host_slack, self._borrow)

    def add_input(self, name: str, first_tile: int = 0) -> gf.Tensor:
        if not self._x[0] or any(axis.used.step > 1 for axis in self.form.axes):
            return spread(self.graph, self._dtype, self._x, name)
        return Blocks(self.graph, self.plan.split, first_tile).add_input(name).reshape(self._x)

    def add_weights(self, name: str, first_tile: int = 0) -> gf.Tensor:
        w = Blocks(self.graph, self.plan.split, first_tile).add_weights(name)
        return (_swapped(w, 1, 2) if self.form.transposed else w).reshape(self._w)

    def add_bias(self, name: str, first_tile: int = 0) -> gf.Tensor:
        return Blocks(self.graph, self.plan.split, first_tile).add_bias(name).flatten()

    def run(self, program: gf.Sequence, operands: Operands, name: str, *, follow: bool = True) -> gf.Tensor:
        """With `follow`, it runs on the tiles from that of the first weight, as `add_weights` expects."""
        graph, form, (x, w, *_), shape = self.graph, self.form, operands, self.form.shape(self._x, self._w)
        if not x.size:
            y = spread(graph, self._dtype, shape, name)
            program.add(*[filled(graph, y, 0)] if y.size else [])
            return y
        plan, first_tile = self.plan, 0
        graph.record_slack("conv", plan.cycles, plan.best_cycles)
        if follow:
            first_tile = max(0, int(graph.get_tile_mapping(w[(slice(1),) * w.ndim]).ravel()[0]))
        x = x[(..., *(axis.used for axis in form.axes))]
        if form.over_batch:
            x, w = (t.reshape(len(t), form.groups, -1, *t.shape[2:]) for t in (x, w))
            x, w = _swapped(x, 0, 2), w.transpose(1, 2, 0, *range(3, w.ndim))
        elif form.transposed:
            w = _swapped(w.reshape(form.groups, -1, *w.shape[1:]), 1, 2)
        y = Blocks(graph, plan.split, first_tile).run(program, operands._replace(x=x, w=w), name)
        return (y.transpose(1, 2, 3, 0, 4, 5, 6) if form.over_batch else y).reshape(shape)


def _swapped(t: gf.Tensor, a: int, b: int) -> gf.Tensor:
    return t.transpose([{a: b, b: a}.get(axis, axis) for axis in range(t.ndim)])
