"""The table of ATen ops, and what a row is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.lib.array_utils import normalize_axis_index
from torch._ops import OpOverload, OpOverloadPacket

from graphflow.codelets.dtypes import loaded
from graphflow.host.frontends.numpy.traced import Traced
from graphflow.host.frontends.torch.tensors import numpy_dtype
from graphflow.host.ir.complex_builder import ComplexBuilder, is_complex
from graphflow.host.ir.function import Node

if TYPE_CHECKING:
    from graphflow.host.frontends.torch.translator import Translator

F = TypeVar("F", bound=Callable[..., Any])
aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

TABLE: dict[Any, Callable[..., Any]] = {}
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
SUBSTITUTES: dict[Any, Callable[..., Any]] = {}


def _registers(table: dict[Any, Callable[..., Any]], ops: Sequence[OpOverload | OpOverloadPacket]) -> Callable[[F], F]:
    def register(function: F) -> F:
        for op in ops:
            every = [getattr(op, name) for name in op.overloads()] if isinstance(op, OpOverloadPacket) else [op]
            table.update({each: function for each in every if each is op or not each._schema.is_mutable})
        return function

    return register


def translates(*ops: OpOverload | OpOverloadPacket) -> Callable[[F], F]:
    """A row takes a `Site` and then the op's arguments, defaults included, with a traced array for each tensor.

    It gives a node or a traced array for each result, which is then cast and reshaped or broadcast to what PyTorch
    would give, or None for one that is undefined. It may change its arrays. `NotImplemented` asks for a decomposition,
    and a `GraphError` says why the op is unsupported. A packet stands for all of its functional overloads.
    """
    return _registers(TABLE, ops)


def decomposes(*ops: OpOverload | OpOverloadPacket) -> Callable[[F], F]:
    """For an op with no row: the same in other functional ops of PyTorch's. It is tried before PyTorch's own."""
    return _registers(DECOMPOSITIONS, ops)


def substitutes(*ops: OpOverload | OpOverloadPacket) -> Callable[[F], F]:
    """What is called in place of an op of the captured graph, before autograd or any decomposition sees that.

    This is how a composite op is kept whole. It may give `NotImplemented`.
    """
    return _registers(SUBSTITUTES, ops)


class Site(NamedTuple):
    """One use of an op. `tensors` are its positional arguments as PyTorch has them, and `results` have no data."""

    translator: Translator
    op: OpOverload
    tensors: Sequence[Any]
    results: Sequence[Any]

    @property
    def builder(self) -> ComplexBuilder:
        return self.translator.trace.builder

    @property
    def name(self) -> str:
        """The op's, without its overload."""
        return self.op.overloadpacket.__name__

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the first result."""
        return tuple(self.results[0].shape)

    @property
    def dtype(self) -> np.dtype:
        return numpy_dtype(self.results[0].dtype)

    @property
    def wide(self) -> np.dtype:
        """The dtype that PyTorch computes the first result in."""
        return self.dtype if is_complex(self.dtype) else loaded(self.dtype)

    def node(self, x: Any, dtype: np.dtype | None = None) -> Node:
        if isinstance(x, Node):
            return x if dtype is None else self.builder.cast(x, dtype)
        return self.translator.trace.node(x, dtype)

    def number(self, value: Any) -> Any:
        """In the dtype of the first result, where an integer wraps and a float overflows."""
        with np.errstate(all="ignore"):
            return np.asarray(value if is_complex(self.dtype) else value.real).astype(self.dtype)[()]

    def array(self, node: Node) -> Traced:
        return self.translator.trace.packed(node, scalar=False)

    def apply(self, op: str, *operands: Any) -> Traced:
        """An op of the scalar table."""
        return self.array(self.builder.apply(op, *(self.node(x) if isinstance(x, Traced) else x for x in operands)))


def axis_of(x: Any, dim: int) -> int:
    """PyTorch lets a tensor with no axes have a dim of 0 or -1."""
    return normalize_axis_index(dim, max(1, len(x.shape)))


def axes_of(x: Any, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """Of a reduction, for which no dims means all."""
    listed = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    return tuple(sorted(axis_of(x, dim) for dim in listed)) if x.shape else ()
