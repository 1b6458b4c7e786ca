"""Turns the ATen ops that are run on tensors with no data into nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

import graphflow as gf
from graphflow.codelets.scalar.rules import Untraceable
from graphflow.host.frontends.numpy.traced import Trace, Traced
from graphflow.host.frontends.torch.ops import DECOMPOSITIONS, TABLE, Site
from graphflow.host.frontends.torch.tensors import as_array, numpy_dtype, plain, without_data
from graphflow.host.ir.function import Node, Source
from graphflow.host.ir.nodes.pairs import real_nodes

_DEPENDS_ON_DATA = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_LAZY = torch.ops.aten._conj.default, torch.ops.aten._neg_view.default


@dataclass(frozen=True, eq=False, kw_only=True)
class Unsupported(Node):
    """A result of an op that could not be translated. It is refused only if something needs it."""

    op: str
    reason: str


class NoShape(gf.GraphError):
    """An op's result is not known without data."""

    def __init__(self, op: OpOverload, reason: str) -> None:
        super().__init__(reason)
        self.op = str(op)


class TorchTrace(Trace):
    """The table's rows are written in NumPy. They are attributed to the line of the op, and not to their own."""

    def line(self) -> Source:
        return self.builder.source or ("<unknown>", 0)

    def attribute(self) -> Source:
        return self.line()

    def count(self) -> None:
        pass

    @contextmanager
    def doing(self, operation: str) -> Iterator[None]:
        yield


class Translator(TorchDispatchMode):
    """It sees only functional ops. Each tensor that it gives has a `node`."""

    def __init__(self, trace: TorchTrace, seed: Callable[[], Node], attribute: Callable[[], None]) -> None:
        super().__init__()
        self.trace, self._seed, self.attribute = trace, seed, attribute
        self._results: dict[Hashable, Any] = {}
        self._decomposing: list[Hashable] = []
        #: The first tensor of each storage, for `as_strided`.
        self._bases: dict[int, torch.Tensor] = {}
        self._viewed: set[int] = set()
        #: What a row knows of a node that it made, which may let a later row take a shorter way.
        self.notes: dict[Node, Any] = {}
        #: How many ops have drawn random numbers.
        self.draws = 0

    def bind(self, tensor: torch.Tensor, node: Node) -> torch.Tensor:
        tensor.node = node  # type: ignore[attr-defined]
        self._bases.setdefault(_storage(tensor), tensor)
        return tensor

    def tensor(self, like: torch.Tensor, node: Node) -> torch.Tensor:
        """A new one for PyTorch's code to work on, which stands for the node."""
        with plain():
            inner = self.bind(without_data(like), node)
        return torch._to_functional_tensor(inner)

    def node(self, tensor: torch.Tensor) -> Node:
        if (node := getattr(tensor, "node", None)) is not None:
            return node
        if tensor.is_meta:
            raise gf.GraphError("It makes a tensor from Python values, which the meta device loses.")
        return self.trace.builder.constant(as_array(tensor, ""))

    def array(self, tensor: torch.Tensor) -> Traced:
        """A new one each time, so that a row may change it."""
        return self.trace.packed(self.node(tensor), scalar=False)

    def base(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._bases[_storage(tensor)]

    def seed(self) -> Traced:
        self.draws += 1
        return Traced(self.trace, self._seed())

    def unsupported(self, op: str, reason: str, like: torch.Tensor, inputs: Sequence[torch.Tensor]) -> Node:
        used = tuple(real_nodes(t.node for t in inputs if hasattr(t, "node")))
        builder, whole = self.trace.builder, self.trace.builder.parameter(like.shape, numpy_dtype(like.dtype))
        parts = [
            builder.add(Unsupported(inputs=used, shape=part.shape, dtype=part.dtype, op=op, reason=reason))
            for part in real_nodes([whole])
        ]
        return builder.pair(*parts) if parts[1:] else parts[0]

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.attribute()
        if op.is_view and not isinstance(args[0], torch.Tensor):
            # A gradient may conjugate a Python number, which PyTorch passes on as it is.
            args = torch.from_numpy(np.array(args[0])), *args[1:]
        if "device" in kwargs:
            kwargs = {**kwargs, "device": torch.device("meta")}
        if torch.Tag.inplace in op.tags or torch.Tag.out in op.tags:
            return self._in_place(op, args, kwargs)
        key = op, _described(args), _described(tuple(kwargs.items()))
        results = self._shapes(key, op, args, kwargs)
        likes = _listed(results)
        if likes and not list(tensors_in(likes)):
            return results
        try:
            values = self._values(key, op, args, kwargs, likes)
        except (gf.GraphError, Untraceable) as error:
            if not likes:
                raise
            inputs = list(tensors_in([*args, *kwargs.values()]))
            values = [like if like is None else self.unsupported(str(op), str(error), like, inputs) for like in likes]
        for like, value in zip(likes, values, strict=True):
            if like is not None:
                self.bind(like, self._fitted(op, value, like))
        return results

    def _in_place(self, op: OpOverload, args: Any, kwargs: Any) -> torch.Tensor:
        """Some of PyTorch's decompositions change a tensor of their own. That is simple if it has no views."""
        packet = getattr(torch.ops.aten, op.overloadpacket.__name__.removesuffix("_"), None)
        if (
            not packet
            or torch.Tag.out in op.tags
            or torch.Tag.inplace_view in op.tags
            or _storage(args[0]) in self._viewed
        ):
            raise gf.GraphError(f"PyTorch defines it by {op}, which works in place.")
        with self:
            return self.bind(args[0], self._fitted(op, self.node(packet(*args, **kwargs)), args[0]))

    def _shapes(self, key: Hashable, op: OpOverload, args: Any, kwargs: Any) -> Any:
        """What PyTorch's own meta kernel gives. Many of those are slow, and like layers ask the same."""
        if key in self._results:
            return mapped(lambda like: like.new_empty_strided(like.shape, like.stride()), self._results[key])
        try:
            results = op(*mapped(lambda t: t if t.is_meta or not t.ndim else t.to("meta"), args), **kwargs)
        except (RuntimeError, NotImplementedError) as error:
            if _DEPENDS_ON_DATA.intersection(op.tags):
                raise NoShape(op, "Its result's shape, or a Python number, depends on data.") from None
            raise NoShape(op, "" if "Meta" in str(error) else str(error).partition("\n")[0]) from None
        if op.is_view:
            self._viewed.add(_storage(args[0]))
            # A node holds the values themselves, so nothing is left for PyTorch to conjugate or negate later.
            results = args[0] if op in _LAZY else results
            return mapped(lambda t: t.to("meta").detach() if not t.is_meta or t is args[0] else t, results)
        self._results[key] = results
        return self._shapes(key, op, args, kwargs)

    def _values(self, key: Hashable, op: OpOverload, args: Any, kwargs: Any, likes: list[Any]) -> Sequence[Any]:
        if likes and not any(like is not None and like.numel() for like in likes):
            return [None] * len(likes)
        if row := TABLE.get(op):
            given, options = _with_defaults(op, args, kwargs)
            site = Site(self, op, given, likes)
            found = row(site, *mapped(self.array, given), **{k: mapped(self.array, v) for k, v in options.items()})
            if found is not NotImplemented:
                return _listed(found)
        if key not in self._decomposing:
            self._decomposing.append(key)
            try:
                with self:
                    for decompose in filter(None, [DECOMPOSITIONS.get(op), decomposition_table.get(op), op.decompose]):
                        if (found := decompose(*args, **kwargs)) is not NotImplemented:
                            return _listed(mapped(self.node, found))
            except RuntimeError as error:
                raise gf.GraphError(str(error).partition("\n")[0]) from None
            finally:
                self._decomposing.pop()
        raise gf.GraphError("")

    def _fitted(self, op: OpOverload, value: Any, like: torch.Tensor) -> Node:
        builder, shape, dtype = self.trace.builder, tuple(like.shape), numpy_dtype(like.dtype)
        if value is None or not like.numel():
            return self.unsupported(str(op), "", like, ()) if like.numel() else builder.constant(0, dtype, shape)
        node = builder.cast(value, dtype) if isinstance(value, Node) else self.trace.node(value, dtype)
        if node.shape == shape:
            return node
        return builder.reshape(node, shape) if node.size == like.numel() else builder.broadcast(node, shape)


def mapped(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Of the tensors among an op's arguments or results."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        items = [mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [] if results is None else [results]


def _described(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_described, value)) if isinstance(value, list | tuple) else (type(value), value)


def _with_defaults(op: OpOverload, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    positional, named = _defaults(op)
    given = *args, *(kwargs.get(name, default) for name, default in positional[len(args) :])
    return given, {name: kwargs.get(name, default) for name, default in named}


@functools.cache
def _defaults(op: OpOverload) -> tuple[list[tuple[str, Any]], list[tuple[str, Any]]]:
    """Of the arguments that can go by position, and of the others that affect values."""
    unused = ("layout", "device", "pin_memory", "memory_format", "non_blocking", "generator", "requires_grad")
    arguments = [each for each in op._schema.arguments if not (each.kwarg_only and each.name in unused)]
    positional, named = ([(a.name, a.default_value) for a in arguments if a.kwarg_only == only] for only in (0, 1))
    return positional, named
