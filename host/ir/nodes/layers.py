"""Layer norm, RMS norm and attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import graphflow as gf
from graphflow.codelets.attention_costs import Task
from graphflow.codelets.costs import op_cycles
from graphflow.codelets.dtypes import loaded
from graphflow.host.ir.function import Node, Shape
from graphflow.host.ir.nodes.calls import Call, Callee, Returned
from graphflow.host.ir.nodes.matmul import in_coarse_steps
from graphflow.host.ir.nodes.points import AtEachValue
from graphflow.host.ir.rules import Work
from graphflow.host.ops.attention import dot_product
from graphflow.host.ops.attention.planning import Problem, plan_sweep
from graphflow.host.ops.nn.layer_norm import layer_norm, rms_norm
from graphflow.host.ops.placement import buffer_bytes

if TYPE_CHECKING:
    from graphflow.host.ir.builder import Builder
    from graphflow.host.ir.context import Lowering


def called(
    builder: Builder,
    op: Callable[..., Sequence[gf.Tensor]],
    inputs: Sequence[Node],
    results: Sequence[tuple[Shape, np.dtype]],
    name: str,
    first: Node | None = None,
    **options: Any,
) -> list[Node]:
    """The results of a library op whose shapes are known, which spares building it on a scratch graph."""
    key: Any = (op, *options.items()) if first is None else (type(first), *first.attributes().values())
    callee = Callee(key, name, op, lambda tensors: (tensors, options), list, first and first.replaced(inputs=()))
    call = builder.add(Call(inputs=tuple(inputs), callee=callee, results=tuple(results), temporary=True))
    return [builder.add(Returned(inputs=(call,), shape=s, dtype=d, index=k)) for k, (s, d) in enumerate(results)]


@dataclass(frozen=True, eq=False, kw_only=True)
class LayerNorm(AtEachValue):
    """Inputs `(x, gain, bias)`: `(x - mean) / sqrt(variance + eps) * gain + bias`, along the last axis.

    With no bias it is RMS norm, which takes the mean for 0.
    """

    eps: float

    @property
    def centred(self) -> bool:
        return len(self.inputs) > 2

    @property
    def label(self) -> str:
        return "layer_norm" if self.centred else "rms_norm"

    def with_statistics(self, builder: Builder) -> list[Node]:
        """Adds its value, any mean, and rstd. If only the first is used, `remove_dead` leaves just this node."""
        results = (self.shape, self.dtype), *[(self.shape[:-1], loaded(self.dtype))] * (1 + self.centred)
        return called(builder, self._op, self.inputs, results, self.label, self, eps=self.eps)

    @property
    def _op(self) -> Callable[..., Sequence[gf.Tensor]]:
        return layer_norm if self.centred else rms_norm

    def work(self, target: gf.Target) -> Work:
        operations = "add multiply multiply multiply"
        if self.centred:
            operations = "subtract add subtract add multiply subtract subtract multiply add"
        return Work(self.points, op_cycles(operations, self.dtype, target), (len(self.shape) - 1,), "runs")

    def along(self, axis: int) -> tuple[int | None, ...] | None:
        return None if axis == len(self.shape) - 1 else (axis, None, None)[: len(self.inputs)]

    def lower(self, into: Lowering, /, *inputs: gf.Tensor) -> gf.Tensor:
        return into.owned(self, self._op(into.graph, into.program, *inputs, self.eps, name=self.label)[0])


@dataclass(frozen=True, eq=False, kw_only=True)
class Attention(Node):
    """Inputs `(q, k, v)` and perhaps a mask, as for `host.scaled_dot_product_attention` but always with heads.

    The result is [..., L, heads, width], as it is stored.
    """

    causal: bool
    scale: float

    def with_statistics(self, builder: Builder) -> list[Node]:
        """Adds its value and lse[..., L, heads]. If only the first is used, `remove_dead` leaves just this node."""
        results = (self.shape, self.dtype), (self.shape[:-1], loaded(self.dtype))
        return called(builder, partial(self.replaced(inputs=())._add, None), self.inputs, results, self.label, self)

    def along(self, axis: int) -> tuple[int, ...] | None:
        return (axis,) * 3 if axis < len(self.shape) - 3 and len(self.inputs) == 3 else None

    def cycles(self, target: gf.Target, host_slack: float) -> float:
        q, k, v, *mask = self.inputs
        if not q.size * k.size:
            return 0
        task, (heads, queries, _), keys = Task(q.dtype, q.shape[-1], v.shape[-1], bool(mask)), q.shape[-3:], k.shape[-2]
        sizes = math.prod(k.shape[:-2]), heads // k.shape[-3], queries, min(keys, queries) if self.causal else keys
        problem = Problem(*sizes, self.causal, task, sum(x.dtype.itemsize for x in mask), bool(mask) and queries > 1)
        return float(plan_sweep(target, problem, buffer_bytes(gf.Graph(target)), host_slack).cycles)

    def lower(self, into: Lowering, /, *inputs: gf.Tensor) -> gf.Tensor:
        room = min(in_coarse_steps(into.graph, into.placement.room(self)), buffer_bytes(into.graph))
        return into.owned(self, self._add(room, into.graph, into.program, *inputs)[0])

    def _add(self, room: int | None, graph: gf.Graph, program: gf.Sequence, *inputs: gf.Tensor) -> list[gf.Tensor]:
        """With no `room`, it is a call, which also gives lse."""
        q, k, v, *mask = inputs
        x = dot_product.operands(self.label, graph, q, k, v, mask[0] if mask else None, self.causal, self.scale)
        y = graph.add_variable(self.dtype, self.shape, self.label)
        lse = None if room else graph.add_variable(loaded(self.dtype), self.shape[:-1], f"{self.label}/lse")
        views = y.reshape(*x.q.shape[:-1], y.shape[-1]), None if lse is None else lse.reshape(*x.q.shape[:-1], 1)
        dot_product.attend(graph, program, x, *views, room or buffer_bytes(graph), self.label)
        return [y] if lse is None else [y, lse]
