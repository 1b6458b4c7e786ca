"""An op of the library or of the user's, called as it would be on a graph."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

import graphflow as gf
from graphflow.host.ir.function import Node, Shape
from graphflow.host.ir.nodes.data import splat_of
from graphflow.host.ir.nodes.indexing import table_claim
from graphflow.host.ir.nodes.matmul import Matmul
from graphflow.host.ir.rules import WEIGHT, Claim, Spot
from graphflow.host.ir.values import Value
from graphflow.host.ops.index.indexing import gather
from graphflow.host.ops.matmul.dense import matmul
from graphflow.host.ops.nn.embedding import embedding
from graphflow.host.ops.nn.linear import add_linear_weight, linear
from graphflow.host.ops.nn.linear_planning import plan_linear

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering


@dataclass(frozen=True)
class Callee:
    """An op, with all its arguments but the tensors. Two are equal if their `key`s are."""

    key: Hashable
    name: str
    op: Callable[..., Any] = field(compare=False)
    #: From what stands for each tensor, to the op's arguments and options.
    arguments: Callable[[Sequence[Any]], tuple[Sequence[Any], dict[str, Any]]] = field(compare=False)
    #: From what the op returns, to the tensors in that.
    tensors_in: Callable[[Any], list[gf.Tensor]] = field(compare=False)
    #: A node that gives just the first result, if it is given the call's inputs.
    first: Node | None = field(default=None, compare=False)

    def __call__(self, graph: gf.Graph, program: gf.Sequence, tensors: Sequence[gf.Tensor], **more: Any) -> Any:
        args, options = self.arguments(tensors)
        return self.op(graph, program, *args, **options, **more)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, kw_only=True)
class Call(Node):
    """It gives several values, which `Returned` picks from."""

    callee: Callee
    results: tuple[tuple[Shape, np.dtype], ...]
    #: The positions of the inputs that the op writes to.
    writes: tuple[int, ...] = ()
    #: Whether the op is known to write all of a variable before it reads any.
    temporary: bool = False

    @property
    def label(self) -> str:
        return self.callee.name

    @property
    def has_temporaries(self) -> bool:
        return self.temporary

    def describe(self) -> str:
        return self.label

    def cycles(self, target: gf.Target, host_slack: float) -> float:
        first = self.callee.first
        return (
            first.replaced(inputs=self.inputs).cycles(target, host_slack)
            if first
            else super().cycles(target, host_slack)
        )

    def claim(self, position: int) -> Claim | None:
        return self._claims.get(self.inputs[position])

    @cached_property
    def _claims(self) -> dict[Node, Claim | None]:
        if not any(self.callee.op is op for op in _CLAIMS):
            return {}
        args, options = self.callee.arguments(self.inputs)
        bound = inspect.signature(self.callee.op).bind(None, None, *args, **options)
        bound.apply_defaults()
        return _CLAIMS[self.callee.op](**bound.arguments)

    def lower(self, into: Lowering, /, *inputs: gf.Tensor) -> list[gf.Tensor]:
        with into.graph.scope("", temporary=True):
            given = [self._given(into, position, tensor) for position, tensor in enumerate(inputs)]
        where = f", at {PurePath(self.source[0]).name}:{self.source[1]}" if self.source else ""
        try:
            results = self.callee.tensors_in(self.callee(into.graph, steps := gf.Sequence(), given))
        except gf.GraphError as error:
            error.add_note(f"It is from the call of {self.label}{where}.")
            raise
        writes = {position for position, tensor in enumerate(given) if steps.may_write(tensor)}
        if tuple((t.shape, t.dtype) for t in results) != self.results or not writes <= set(self.writes):
            raise gf.GraphError(
                f"{self.label} did not do what it did when it was traced{where}. The shapes and dtypes of an op's "
                "results, and which inputs it writes to, must not depend on the mapping or on an earlier call."
            )
        into.program.add(steps)
        return results

    def _given(self, into: Lowering, position: int, tensor: gf.Tensor) -> gf.Tensor:
        """A copy if the op would change what is still needed, or would find a whole array on one tile."""
        x, value = self.inputs[position], into.value(self.inputs[position])
        if position not in self.writes and (splat_of(x) is None or x.size <= 1):
            return tensor
        others = [into.value(other) for k, other in enumerate(self.inputs) if k != position]
        if into.is_spare(value) and not any(value.variable in other.variables for other in others):
            value.variable.overwritten = True
            return tensor
        name = f"{self.label}/input"
        copy = into.graph.clone(tensor, name=name) if value.fills else into.beside(x, name, None).tensor
        into.program.add(gf.Copy(tensor, copy))
        return copy


@dataclass(frozen=True, eq=False, kw_only=True)
class Returned(Node):
    """One result of a `Call`. Nothing overwrites it: it may be part of another, or state that the op keeps."""

    index: int

    def lower(self, into: Lowering, results: Sequence[gf.Tensor], /) -> gf.Tensor:
        tensor = results[self.index]
        if any(tensor.may_share_memory(into.value(x).tensor) for x in self.inputs[0].inputs):
            return tensor
        into.placement.made(self, tensor)
        return into.bind(self, Value.filling(tensor, None, row_major=False, stage=into.placement.stage(self)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Random(Node):
    """One of the library's random ops. Its values do not depend on the mapping, so they are made where they are used.

    Its input, if it has one, is the seed."""

    callee: Callee

    @property
    def label(self) -> str:
        return self.callee.name

    def describe(self) -> str:
        return self.label

    def lower(self, into: Lowering, /, *seed: gf.Tensor) -> gf.Tensor:
        self.callee(into.graph, into.program, seed, out=(result := into.allocate(self)))
        return result


# How the library's ops would have their inputs stored. Each takes the op's arguments, with a node for each tensor.


def _of_linear(x: Node, weight: Node, transposed: bool, plan: Any, **others: Any) -> dict[Node, Claim | None]:
    def add(graph: gf.Graph, name: str, spot: Spot) -> tuple[gf.Tensor, int]:
        options: dict[str, Any] = {"transposed": transposed, "input_dtype": x.dtype, "host_slack": graph.host_slack}
        own = plan or plan_linear(graph.target, weight.dtype, weight.shape, math.prod(x.shape[:-1]), **options)
        return add_linear_weight(graph, weight.dtype, own, name, first_tile=spot.first_tile), own.tiles

    return {weight: Claim(add, WEIGHT)}


def _of_matmul(a: Node, b: Node, plan: Any, **others: Any) -> dict[Node, Claim | None]:
    if plan is not None or a.dtype != b.dtype:
        return {}
    product = Matmul(inputs=(a, b), dtype=a.dtype)
    return {a: product.claim(0), b: product.claim(1)}


def _of_gather(x: Node, axis: int, **others: Any) -> dict[Node, Claim | None]:
    return {x: table_claim(x, axis % len(x.shape))}


def _of_embedding(token_table: Node, position_table: Node, **others: Any) -> dict[Node, Claim | None]:
    return {table: table_claim(table, 0) for table in (token_table, position_table)}


_CLAIMS: dict[Any, Callable[..., dict[Node, Claim | None]]] = {
    linear: _of_linear,
    matmul: _of_matmul,
    gather: _of_gather,
    embedding: _of_embedding,
}
