"""The checks and conversions that ops make of their arguments."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeGuard, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.codelets.dtypes import is_float

Outs = gf.Tensor | Sequence[gf.Tensor | None] | None
F = TypeVar("F", bound=Callable[..., Any])
#: While a front end traces a function: what takes an op that is called without a graph, its arguments and its options.
recorder: ContextVar[Callable[..., Any] | None] = ContextVar("recorder", default=None)


def atomic(op: F) -> F:
    """If the op raises, the graph and the sequence that it starts with are left as they were.

    In a traced function, an op that has a program may be called without that and the graph.
    """

    @functools.wraps(op)
    def whole(*args: Any, **options: Any) -> Any:
        given = dict(zip(("graph", "program"), args, strict=False)) | options
        graph, program = given.get("graph"), given.get("program")
        if not isinstance(graph, gf.Graph):
            if (record := recorder.get()) and "program" in inspect.signature(op).parameters:
                return record(whole, args, options)
            # The op says what is wrong with that.
            return op(*args, **options)
        with graph.transaction(*[program] if isinstance(program, gf.Sequence) else []):
            return op(*args, **options)

    return cast(F, whole)


def check_op(op: str, graph: object, program: object) -> None:
    if not isinstance(graph, gf.Graph) or not isinstance(program, gf.Sequence):
        raise gf.GraphError(
            f"{op} starts with the graph and the gf.Sequence that it adds its steps to, "
            f"not a {type(graph).__name__} and a {type(program).__name__}."
        )


def checked(what: str, tensor: object, shape: tuple[int, ...], dtype: np.dtype) -> gf.Tensor:
    if not isinstance(tensor, gf.Tensor) or tensor.shape != shape or tensor.dtype != dtype:
        found = repr(tensor) if isinstance(tensor, gf.Tensor) else f"a {type(tensor).__name__}"
        raise gf.GraphError(f"{what} must be a {dtype} tensor of shape {shape}, not {found}.")
    return tensor


def delivered(op: str, program: gf.Sequence, out: Outs, *results: gf.Tensor) -> tuple[gf.Tensor, ...]:
    """The results, each copied to its `out` if it has one. `out` is for the first, or has a tensor or None for each."""
    given = out if isinstance(out, Sequence) else (out, *[None] * (len(results) - 1))
    if len(given) != len(results):
        raise gf.GraphError(
            f"{op}'s out must be one tensor, or a tensor or None for each of its {len(results)} results."
        )
    for result, place in zip(results, given, strict=True):
        if place is not None:
            program.add(gf.Copy(result, checked(f"{op}'s out", place, result.shape, result.dtype)))
    return tuple(result if place is None else place for result, place in zip(results, given, strict=True))


def tensor_dtype(dtype: DTypeLike) -> np.dtype:
    return _known_dtype(dtype) if isinstance(dtype, np.dtype) else _known_dtype.__wrapped__(dtype)


@functools.cache
def _known_dtype(dtype: Any) -> np.dtype:
    # A graph knows which dtypes there are, and loads bfloat16 only if it is named.
    return gf.Graph().add_variable(dtype, 0).dtype


def constant(graph: gf.Graph, value: object, dtype: DTypeLike | None = None, name: str = "") -> gf.Tensor:
    """A number as a 0-d tensor on the first tile. By default it is named by its value."""
    tensor = graph.add_constant(np.asarray(value), name or repr(value), dtype)
    graph.set_tile_mapping(tensor, 0)
    return tensor


def filled(graph: gf.Graph, t: gf.Tensor, value: object, name: str = "") -> gf.Program:
    """A step that sets every element of `t` to one number."""
    return gf.Copy(constant(graph, value, t.dtype, name).broadcast_to(t.shape), t)


def operand(graph: gf.Graph, what: str, value: object, shape: tuple[int, ...], dtype: np.dtype) -> gf.Tensor:
    """An input, which may also be a number that stands for every element."""
    if isinstance(value, numbers.Real):
        return constant(graph, value, dtype).broadcast_to(shape)
    return checked(what, value, shape, dtype)


def as_tensor(graph: gf.Graph, what: str, value: object) -> gf.Tensor:
    """A tensor as it is, or a number as a 0-d constant of the dtype that NumPy gives it."""
    if isinstance(value, numbers.Real | np.bool_):
        return constant(graph, value)
    if not isinstance(value, gf.Tensor):
        hint = " Put data in the graph with graph.add_constant." * isinstance(value, np.ndarray)
        raise gf.GraphError(f"{what} must be a tensor, not a {type(value).__name__}.{hint}")
    return value


def as_floats(graph: gf.Graph, what: str, value: object) -> gf.Tensor:
    tensor = as_tensor(graph, what, value)
    if not is_float(tensor.dtype):
        raise gf.GraphError(f"{what} must be a tensor of floats, not {tensor!r}. Cast it first.")
    return tensor


def is_integer(value: object) -> TypeGuard[int]:
    """Python's or NumPy's, but not a bool."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def as_axes(op: str, x: gf.Tensor, axis: object) -> tuple[int, ...]:
    """The axes that `axis` names, counted from 0 and in order. None names them all."""
    if axis is None:
        return tuple(range(x.ndim))
    given: Sequence[Any] = axis if isinstance(axis, Sequence) else (axis,)
    for a in given:
        if not is_integer(a) or not -x.ndim <= int(a) < x.ndim:
            valid = f"Use integers from {-x.ndim} to {x.ndim - 1}" if x.ndim else "It has none: use axis=None"
            raise gf.GraphError(f"{op} got the axis {a!r}, which {x!r} does not have. {valid}.")
    axes = tuple(sorted({int(a) % x.ndim for a in given}))
    if len(axes) < len(given):
        raise gf.GraphError(f"{op} got the axes {axis!r}, which repeat. Name each once.")
    return axes


def as_axis(op: str, x: gf.Tensor, axis: object) -> tuple[gf.Tensor, int]:
    """For an op along one axis, which it counts from 0. With None, or with no axes, the tensor is flattened."""
    if axis is not None and not isinstance(axis, int | np.integer):
        raise gf.GraphError(f"{op} works along one axis, given as an integer or None, not {axis!r}.")
    x = x.flatten() if axis is None or not x.ndim else x
    return x, as_axes(op, x, axis)[0]


def as_bits(t: gf.Tensor) -> gf.Tensor:
    """Unsigned integers, so that a move keeps every bit and one compiled codelet serves all dtypes of a size."""
    return t.view(f"u{t.dtype.itemsize}")
