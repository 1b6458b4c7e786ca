"""Reductions and statistics."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.codelets.dtypes import is_float, loaded
from graphflow.codelets.reductions import identity
from graphflow.host.frontends.numpy import orders
from graphflow.host.frontends.numpy.registry import traces
from graphflow.host.frontends.numpy.traced import Trace, Traced, order_of, promoted, stored
from graphflow.host.ir.complex_builder import is_complex, real_dtype, value_dtype
from graphflow.host.ir.function import Node

COMBINERS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "any",
    np.logical_and: "all",
}


def axes_of(x: Node | Traced, axis: Any) -> tuple[int, ...]:
    try:
        # NumPy lets a reduction of a single value name a first or last axis.
        whole = axis is None or (not x.shape and axis in (0, -1))
        return tuple(range(len(x.shape))) if whole else normalize_axis_tuple(axis, len(x.shape))
    except (TypeError, ValueError) as error:
        raise gf.GraphError(f"The axis {axis!r} will not do: {error}.") from None


def identity_of(ufunc: np.ufunc, dtype: np.dtype) -> Any:
    """The value that changes nothing when it is combined."""
    if dtype.kind == "b":
        return np.bool_(COMBINERS[ufunc] in ("prod", "min", "all"))
    return dtype.type(identity(COMBINERS[ufunc], loaded(real_dtype(dtype))))


def mask_of(trace: Trace, where: Any) -> Traced:
    """For a `where=` option."""
    mask = trace.array(where)
    if mask.dtype != bool:
        raise gf.GraphError(f"Its where must be of bools, not {mask.dtype}.")
    return mask


def _count(trace: Trace, a: Traced, axis: Any, keepdims: bool, where: Any, dtype: np.dtype) -> Any:
    """How many elements go into each result."""
    if where is True:
        return math.prod(a.shape[each] for each in axes_of(a, axis))
    # A tile emulates int64.
    picks: Any = np.broadcast_to(mask_of(trace, where), a.shape)
    counts = picks.sum(axis, np.int32 if a.size < 2**31 else np.int64, keepdims=keepdims)
    return counts.astype(real_dtype(dtype)) if is_float(dtype) else counts


def _reduced(trace: Trace, x: Node, combiner: str, axes: tuple[int, ...], keepdims: bool) -> Node:
    result = trace.builder.reduce(x, combiner, axes)
    return trace.builder.reshape(result, [1 if a in axes else n for a, n in enumerate(x.shape)]) if keepdims else result


@traces("__ufuncreduce__")
def _reduce(
    trace: Trace,
    ufunc: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Traced:
    if ufunc not in COMBINERS:
        raise gf.GraphError("It is not supported.")
    x, combiner = trace.node(a), COMBINERS[ufunc]
    if combiner in ("any", "all"):
        dtype = bool
    elif dtype is None and isinstance(out, Traced):
        dtype = promoted(x, out)
    elif dtype is None and combiner in ("sum", "prod") and not is_float(x.dtype):
        dtype = np.uint64 if x.dtype.kind == "u" else np.int64
    axes = axes_of(x, axis)
    builder = trace.builder
    x = x if dtype is None else builder.cast(x, value_dtype(dtype))
    if where is not True:
        if initial is None and combiner in ("max", "min"):
            raise gf.GraphError("With a where, it needs an initial too.")
        picks = builder.broadcast(trace.node(mask_of(trace, where)), x.shape)
        x = builder.apply("where", picks, x, identity_of(ufunc, x.dtype))
    if initial is not None and not x.size:
        x = builder.constant(identity_of(ufunc, x.dtype), shape=[1 if a in axes else n for a, n in enumerate(x.shape)])
    total = _reduced(trace, x, combiner, axes, keepdims)
    if initial is not None:
        if np.ndim(initial):
            raise gf.GraphError("Its initial must be one number.")
        total = builder.apply(ufunc.__name__, total, trace.node(initial, total.dtype))
    # NumPy keeps partial results in `out`, so what it gives if that cannot hold them depends on its buffers.
    wraps = combiner in ("sum", "prod") and total.dtype.kind in "iu" and getattr(out, "dtype", x.dtype).kind in "iu"
    rounds = is_float(total.dtype)
    result = Traced(trace, total, orders.of_ufunc(total.shape, [order_of(a)], axes))
    return stored(result, out, "unsafe" if wraps else "same_kind" if rounds else "safe")


def _enter_reduction(ufunc: np.ufunc, *names: Any) -> None:
    def with_dtype(
        trace: Trace,
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Traced:
        return _reduce(trace, ufunc, a, axis, dtype, out, keepdims, initial, where)

    def without(
        trace: Trace,
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Traced:
        return _reduce(trace, ufunc, a, axis, None, out, keepdims, initial, where)

    traces(COMBINERS[ufunc], *names)(with_dtype if ufunc in (np.add, np.multiply) else without)


_enter_reduction(np.add, np.sum)
_enter_reduction(np.multiply, np.prod)
_enter_reduction(np.maximum, np.max, np.amax)
_enter_reduction(np.minimum, np.min, np.amin)
_enter_reduction(np.logical_or, np.any)
_enter_reduction(np.logical_and, np.all)


def _statistic_dtypes(a: Traced, dtype: DTypeLike | None) -> tuple[np.dtype, np.dtype]:
    """Of the result, and of the sums."""
    result = value_dtype(dtype) if dtype is not None else a.dtype if is_float(a.dtype) else np.dtype(np.float64)
    return result, loaded(result)


@traces(np.mean, "mean")
def _mean(
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Traced:
    a = trace.array(a)
    result, wide = _statistic_dtypes(a, dtype)
    if dtype is None and isinstance(out, Traced):
        result, wide = out.dtype if is_float(out.dtype) else result, promoted(wide, out)
    count = _count(trace, a, axis, keepdims, where, wide)
    total = a.sum(axis, wide, keepdims=keepdims, where=where)
    if out is not None:
        # NumPy stores the sum there before it divides.
        total = stored(total, out, "same_kind").astype(wide)
    return stored((total / count).astype(result), out, "same_kind")


@traces(np.trace, "trace")
def _trace(
    trace: Trace, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return trace.array(a).diagonal(offset, axis1, axis2).sum(-1, dtype, out)


def squared_size(x: Any) -> Any:
    return np.square(x.real) + np.square(x.imag) if is_complex(x) else np.square(x)


@traces(np.var, "var")
def _var(
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    a = trace.array(a)
    result, wide = _statistic_dtypes(a, dtype)
    freedom = _count(trace, a, axis, keepdims, where, wide) - ddof
    mean = a.mean(axis, promoted(wide, 1j if is_complex(a) else 1), keepdims=True, where=where)
    total = squared_size(a.astype(promoted(a, wide)) - mean).sum(axis, real_dtype(wide), keepdims=keepdims, where=where)
    variance = total / (max(0, freedom) if where is True else np.maximum(0, freedom))
    return variance.astype(real_dtype(result) if dtype is None else result)


@traces(np.std, "std")
def _std(
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    a = trace.array(a)
    result, wide = _statistic_dtypes(a, dtype)
    result = real_dtype(result) if dtype is None else result
    return np.sqrt(a.var(axis, real_dtype(wide), ddof=ddof, keepdims=keepdims, where=where)).astype(result)


@traces(np.argmax, "argmax")
def _argmax(trace: Trace, a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Node:
    x = trace.node(a)
    if axis is not None and a.ndim:
        return _reduced(trace, x, "argmax", (normalize_axis_index(axis, a.ndim),), keepdims)
    flat = trace.builder.reduce(trace.builder.reshape(x, (x.size,)), "argmax", (0,))
    return trace.builder.reshape(flat, (1,) * a.ndim * keepdims)


@traces(np.argmin, "argmin")
def _argmin(trace: Trace, a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return _argmax(trace, -a if is_float(a.dtype) else ~a, axis, keepdims=keepdims)


@traces(np.count_nonzero)
def _count_nonzero(trace: Trace, a: Traced, axis: Any = None, *, keepdims: bool = False) -> Any:
    return (a != 0).sum(axis, keepdims=keepdims)


traces(np.size)(lambda trace, a, axis=None: math.prod(a.shape[each] for each in axes_of(a, axis)))
