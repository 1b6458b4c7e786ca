"""Ops that are called in a traced function. One is built on a scratch graph first, to see what it gives and changes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.host.frontends.numpy.handles import replacing_handles
from graphflow.host.frontends.numpy.snapshots import Changeable, snapshot
from graphflow.host.frontends.numpy.traced import FUNCTIONS, Trace, stored
from graphflow.host.frontends.numpy.trees import Tree
from graphflow.host.ir import nodes
from graphflow.host.ops import random
from graphflow.host.ops.arguments import recorder

_RANDOM = (random.random_bernoulli, random.random_integers, random.random_normal, random.random_uniform)


@contextmanager
def recording_ops(trace: Trace | None) -> Iterator[None]:
    """Inside, an op of the library that is given no graph goes to the trace."""
    outer = recorder.set(functools.partial(traced_call, trace) if trace else None)
    try:
        yield
    finally:
        recorder.reset(outer)


def traced_call(trace: Trace, op: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    """What the op returns, with a traced array for each tensor."""
    inner = getattr(op, "func", op)
    name = getattr(inner, "__name__", type(inner).__name__).strip("<>")
    with trace.doing(f"the call of {name}"):
        if not callable(op):
            raise gf.GraphError("host.call takes an op first: a function of a graph, a program and tensors.")
        args, options = replacing_handles((args, options), trace.array)
        if not _is_librarys(op):
            return _recorded(trace, name, op, args, options)
        args, options = _by_name(op, args, options)
        out = options.pop("out", None)
        if op in FUNCTIONS:
            _bound(FUNCTIONS[op], trace, *args, **options)
            result = FUNCTIONS[op](trace, *args, **options)
        else:
            result = _recorded(trace, name, op, args, options)
        return result if out is None else _delivered(result, out)


def _recorded(trace: Trace, name: str, op: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    leaves: list[Any] = []
    (op, tree), key = _frozen((op, Tree.of((tuple(args), options), leaves)), {})
    if any(isinstance(leaf, gf.Tensor) for leaf in leaves):
        raise gf.GraphError("It was given a tensor of a graph. In a traced function, an op takes arrays.")
    inputs = tuple(trace.node(leaf) for leaf in leaves if not isinstance(leaf, np.generic))
    numbers = tuple(leaf if isinstance(leaf, np.generic) else None for leaf in leaves)

    def arguments(tensors: Sequence[Any]) -> Any:
        rest = iter(tensors)
        return tree.filled(next(rest) if number is None else number for number in numbers)

    key = key, _frozen(numbers, {})[1], None if _is_librarys(op) else next(trace.calls)
    callee = nodes.Callee(key, name, op, arguments, _tensors_in)
    graph, program = gf.Graph(trace.target, trace.host_slack), gf.Sequence()
    tensors = [graph.add_variable(x.dtype, x.shape, f"argument{k}") for k, x in enumerate(inputs)]
    for tensor in tensors:
        graph.map_linearly(tensor)
    _bound(op, graph, program, *args, **options)
    with recording_ops(None):
        returned = Tree.of(callee(graph, program, tensors), parts := list[Any]())
    results = tuple((t.shape, t.dtype) for t in parts if isinstance(t, gf.Tensor))
    if not results:
        raise gf.GraphError("It returns no tensor. An op that works in place must return what it changes.")

    builder = trace.builder
    if op in _RANDOM:
        values: list[Any] = [nodes.Random(inputs=inputs, shape=results[0][0], dtype=results[0][1], callee=callee)]
    else:
        writes = tuple(k for k, tensor in enumerate(tensors) if program.may_write(tensor))
        if _is_librarys(op) and any(not any(map(tensors[k].may_share_memory, _tensors_in(parts))) for k in writes):
            raise gf.GraphError(
                "It would change an input in place, which a traced function does not see. Give host.call an op of "
                "your own that calls it and returns that input."
            )
        call = nodes.Call(inputs=inputs, callee=callee, results=results, writes=writes, temporary=_is_librarys(op))
        call = builder.add(call)
        values = [nodes.Returned(inputs=(call,), shape=s, dtype=d, index=k) for k, (s, d) in enumerate(results)]
    arrays = (trace.packed(builder.add(value)) for value in values)
    return returned.filled(next(arrays) if isinstance(part, gf.Tensor) else part for part in parts)


def _tensors_in(returned: Any) -> list[gf.Tensor]:
    Tree.of(returned, parts := list[Any]())
    return [part for part in parts if isinstance(part, gf.Tensor)]


def _is_librarys(function: object) -> bool:
    return isinstance(function, FunctionType) and (function.__module__ or "").startswith("graphflow.host.ops.")


def _bound(function: Callable[..., Any], /, *args: Any, **options: Any) -> inspect.BoundArguments:
    try:
        return inspect.signature(function).bind(*args, **options)
    except TypeError as error:
        raise gf.GraphError(f"It does not take these arguments after a graph and a program: {error}.") from None


def _by_name(op: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """With all that can be as options, so that `out` is found however it was passed."""
    bound = _bound(op, None, None, *args, **options)
    if any(each.kind is each.VAR_POSITIONAL for each in bound.signature.parameters.values()):
        return args, dict(options)
    return (), dict(list(bound.arguments.items())[2:])


def _delivered(result: Any, out: Any) -> Any:
    """As with NumPy's `out`. It is for the first result, or has an array or None for each."""
    if not isinstance(result, tuple):
        return stored(result, out, "no")
    places = out if isinstance(out, tuple | list) else (out, *[None] * (len(result) - 1))
    if len(places) != len(result):
        raise gf.GraphError(f"Its out must be one array, or an array or None for each of its {len(result)} results.")
    return tuple(stored(each, place, "no") for each, place in zip(result, places, strict=True))


def _frozen(value: Any, copies: dict[int, Any]) -> tuple[Any, Hashable]:
    """The value for use after tracing, and a key that is equal only for values that build alike.

    By then a Python loop will have rebound the variables that a function closes over, so it gets its own.
    """
    if type(value) in (tuple, Tree):
        parts, keys = zip(*(_frozen(part, copies) for part in value), strict=True) if value else ((), ())
        return Tree(*parts) if isinstance(value, Tree) else parts, keys
    if isinstance(value, ModuleType | gf.Codelet) or _is_librarys(value):
        return value, value
    if not isinstance(value, FunctionType):
        try:
            return value, snapshot(value)
        except Changeable:
            return value, object()
    if id(value) in copies:
        return copies[id(value)], list(copies).index(id(value))
    cells = tuple(CellType() for _ in value.__closure__ or ())
    copy = copies[id(value)] = FunctionType(value.__code__, value.__globals__, None, value.__defaults__, cells)
    copy.__kwdefaults__ = value.__kwdefaults__
    for name in ("__dict__", *functools.WRAPPER_ASSIGNMENTS):
        setattr(copy, name, getattr(value, name))
    held = [_frozen((value.__defaults__, *(value.__kwdefaults__ or {}).values()), {})[1]]
    for own, cell in zip(cells, value.__closure__ or (), strict=True):
        if cell != CellType():
            own.cell_contents, key = _frozen(cell.cell_contents, copies)
            held.append(key)
    return copy, (value.__code__, id(value.__globals__), *held)
