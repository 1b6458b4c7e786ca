"""The functions that copy arrays, join them and cut them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.host.frontends.numpy import orders
from graphflow.host.frontends.numpy.orders import Order
from graphflow.host.frontends.numpy.registry import traces
from graphflow.host.frontends.numpy.traced import Trace, Traced, can_cast, order_of, promoted, stored
from graphflow.host.frontends.numpy.views import picked
from graphflow.host.ir.complex_builder import value_dtype
from graphflow.host.ir.maps import IndexMap


@traces(np.astype, "astype")
def _astype(trace: Trace, x: Traced, dtype: DTypeLike, *, copy: bool = True) -> Traced:
    dtype = value_dtype(dtype)
    return Traced(trace, trace.node(x, dtype), x._order.copied(), scalar=x._scalar) if copy or dtype != x.dtype else x


@traces(np.copy)
def _copy(trace: Trace, a: Traced, order: str = "K") -> Traced:
    return Traced(trace, trace.node(a), a._order.copied(order), scalar=False)


traces("copy")(lambda trace, a, order="C": a if a._scalar else _copy(trace, a, order))


@traces(np.full_like)
def _full_like(trace: Trace, a: Any, fill_value: Any, dtype: DTypeLike | None = None, *, shape: Any = None) -> Traced:
    like, order = a if isinstance(a, Traced) else np.asarray(a), order_of(a).copied()
    if shape is not None:
        order = (Order.packed if order_of(a).contiguous else Order.unknown)(np.broadcast_shapes(shape))
    values = trace.node(fill_value, value_dtype(like.dtype if dtype is None else dtype))
    return Traced(trace, trace.builder.broadcast(values, order.shape), order, scalar=False)


_function: Any
for _function, _value in ((np.zeros_like, 0), (np.empty_like, 0), (np.ones_like, 1)):
    traces(_function)(
        lambda trace, a, dtype=None, *, shape=None, _value=_value: _full_like(trace, a, _value, dtype, shape=shape)
    )


# Joining and cutting


@traces(np.concatenate)
def _concatenate(trace: Trace, arrays: Sequence[Any], axis: int | None = 0, out: Any = None) -> Traced:
    nodes = [trace.node(x) for x in arrays]
    fits = isinstance(out, Traced) and all(can_cast(x.dtype, out.dtype, "same_kind") for x in nodes)
    dtype = out.dtype if fits else promoted(*nodes)
    nodes = [trace.builder.cast(trace.builder.reshape(x, (x.size,)) if axis is None else x, dtype) for x in nodes]
    joined = trace.builder.concat(nodes, normalize_axis_index(axis or 0, len(nodes[0].shape)))
    return stored(Traced(trace, joined, orders.of_result(joined.shape, [order_of(x) for x in arrays])), out, "no")


traces(np.stack)(lambda trace, arrays, axis=0: _concatenate(trace, [np.expand_dims(x, axis) for x in arrays], axis))
traces(np.vstack)(lambda trace, tup: _concatenate(trace, [np.atleast_2d(x) for x in tup]))
traces(np.hstack)(lambda trace, tup: _concatenate(trace, [np.atleast_1d(x) for x in tup], int(np.ndim(tup[0]) > 1)))
traces(np.dstack)(lambda trace, tup: _concatenate(trace, [np.atleast_3d(x) for x in tup], 2))
traces(np.column_stack)(
    lambda trace, tup: _concatenate(trace, [x if np.ndim(x) > 1 else np.atleast_2d(x).T for x in tup], 1)
)
traces(np.append)(lambda trace, arr, values, axis=None: _concatenate(trace, [arr, values], axis))


@traces(np.delete)
def _delete(trace: Trace, arr: Any, obj: Any, axis: int | None = None) -> Any:
    size = np.size(arr, axis)
    return trace.array(arr).take(np.delete(np.arange(size), obj if isinstance(obj, slice) else np.asarray(obj)), axis)


@traces(np.broadcast_arrays)
def _broadcast_arrays(trace: Trace, *args: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, args))
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in map(trace.array, args))


@traces(np.meshgrid)
def _meshgrid(trace: Trace, *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    shells = np.meshgrid(*(np.empty(np.size(x), bool) for x in xi), sparse=True, indexing=indexing)  # type: ignore[call-overload]
    lines = [trace.array(x).reshape(shell.shape) for x, shell in zip(xi, shells, strict=True)]
    return tuple(x.copy() if copy else x for x in (lines if sparse else _broadcast_arrays(trace, *lines)))


def along(a: Traced, axis: int, start: int | None, stop: int | None, step: int = 1) -> Traced:
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), slice(start, stop, step))]


@traces(np.split)
def _split(trace: Trace, ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    size, cuts = ary.shape[normalize_axis_index(axis, ary.ndim)], indices_or_sections
    if not np.ndim(cuts):
        if cuts < 1 or size % cuts:
            raise gf.GraphError(f"An axis of size {size:,} does not split into {cuts} equal parts.")
        cuts = np.arange(1, cuts) * (size // cuts)
    return [along(ary, axis, start, stop) for start, stop in zip([0, *cuts], [*cuts, size], strict=True)]


@traces(np.array_split)
def _array_split(trace: Trace, ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    cuts = indices_or_sections
    if not np.ndim(cuts):
        cuts = np.cumsum([len(part) for part in np.array_split(np.empty((np.size(ary, axis), 0)), cuts)])[:-1]
    return _split(trace, ary, cuts, axis)


traces(np.vsplit)(lambda trace, ary, indices_or_sections: _split(trace, ary, indices_or_sections))
traces(np.hsplit)(lambda trace, ary, indices_or_sections: _split(trace, ary, indices_or_sections, int(ary.ndim > 1)))


@traces(np.roll)
def _roll(trace: Trace, a: Any, shift: Any, axis: Any = None) -> Traced:
    if axis is None:
        return _roll(trace, a.ravel(), np.sum(shift), 0).reshape(a.shape)
    order = a._order.copied()
    for by, each in np.broadcast(shift, axis):
        cut = -int(by) % max(1, a.shape[normalize_axis_index(each, a.ndim)])
        a = np.concatenate([along(a, each, cut, None), along(a, each, None, cut)], each)
    return Traced(trace, trace.node(a), order, scalar=False)


@traces(np.diff)
def _diff(trace: Trace, a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise gf.GraphError(f"Its order must not be negative, and is {n}.")
    if n and (prepend is not None or append is not None):
        edge = [1 if each == normalize_axis_index(axis, np.ndim(a)) else size for each, size in enumerate(np.shape(a))]
        parts = [x if np.ndim(x) else np.broadcast_to(x, edge) for x in (prepend, a, append) if x is not None]
        a = _concatenate(trace, parts, axis)
    for _ in range(n):
        a = (np.not_equal if a.dtype == bool else np.subtract)(along(a, axis, 1, None), along(a, axis, None, -1))
    return a


@traces(np.pad)
def _pad(trace: Trace, array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Traced:
    builder, x = trace.builder, trace.node(array)
    if (
        mode not in ("constant", "edge", "wrap", "reflect", "symmetric")
        or np.ndim(constant_values)
        or np.min(pad_width) < 0
    ):
        raise gf.GraphError("It takes widths from 0, and one constant or the mode edge, wrap, reflect or symmetric.")
    for axis, widths in enumerate(np.broadcast_to(pad_width, (len(x.shape), 2)).tolist()):
        if mode != "constant":
            x = builder.take(x, builder.constant(np.pad(np.arange(x.shape[axis]), widths, mode)), axis)  # type: ignore[call-overload]
            continue
        fill = trace.node(constant_values, x.dtype)
        before, after = (builder.broadcast(fill, (*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in widths)
        x = builder.concat([before, x, after], axis)
    return Traced(trace, x, orders.of_result(x.shape, [order_of(array)]), scalar=False)


@traces(np.tile)
def _tile(trace: Trace, a: Traced, reps: Any) -> Any:
    counts = (1,) * (a.ndim - np.size(reps)) + tuple(np.atleast_1d(reps).tolist())
    shape = (1,) * (len(counts) - a.ndim) + a.shape
    if set(counts) <= {1}:
        return np.copy(a).reshape(shape)
    pairs = list(zip(counts, shape, strict=True))
    spread = np.broadcast_to(a.reshape([n for size in shape for n in (1, size)]), [n for pair in pairs for n in pair])
    return spread.reshape([math.prod(pair) for pair in pairs]).copy()


@traces(np.repeat, "repeat")
def _repeat(trace: Trace, a: Traced, repeats: Any, axis: int | None = None) -> Any:
    size = a.size if axis is None or not a.ndim else a.shape[normalize_axis_index(axis, a.ndim)]
    return a.take(np.repeat(np.arange(size), np.asarray(repeats)), axis)


for _function in (np.tril, np.triu):
    traces(_function)(
        lambda trace, m, k=0, _function=_function: np.where(
            _function(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0)
        )
    )


@traces(np.diag)
def _diag(trace: Trace, v: Traced, k: int = 0) -> Any:
    if v.ndim not in (1, 2):
        raise gf.GraphError(f"It takes a vector or a matrix, not {v!r}.")
    if v.ndim == 2:
        return v.diagonal(k)
    steps = np.arange(len(v) + abs(k), dtype=np.int32)
    on_diagonal = trace.array(steps[:, None] + np.int32(k)) == steps
    return np.where(on_diagonal, np.pad(v, (max(k, 0), max(-k, 0))) if k else v, v.dtype.type(0))


traces(np.diagflat)(lambda trace, v, k=0: _diag(trace, v.ravel(), k))


@traces(np.fill_diagonal)
def _fill_diagonal(trace: Trace, a: Traced, val: Any) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise gf.GraphError(f"It takes a matrix, or more axes that are all of one size, not {a!r}.")
    picked(a, IndexMap.picking([min(a.shape)], [0] * a.ndim)).flat = val
