"""Indexing, and the functions that move elements about."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

import graphflow as gf
from graphflow.host import expressions
from graphflow.host.arrays.ir import Node
from graphflow.host.arrays.maps import IndexMap
from graphflow.host.arrays.ops import Constant
from graphflow.host.arrays.tracing.registry import traces
from graphflow.host.arrays.tracing.traced import Trace, Traced


def _by_strides(function: Any) -> Any:
    """Traces a function that only ever makes a view, by seeing what NumPy does with the strides of an empty shell."""

    def traced(trace: Trace, a: Traced, *args: Any, **options: Any) -> Traced:
        return Traced(
            trace,
            trace.builder.view(trace.node(a), _map_of(a.shape, lambda x: function(x, *args, **options))),
            view_of=a,
        )

    return traced


def _map_of(shape: tuple[int, ...], make_view: Any) -> IndexMap:
    """For each axis in turn, a shell with a stride along that axis alone shows how the view moves along it."""
    anchor, rows, origin = np.zeros(1, np.int8), [], []
    try:
        sizes = make_view(np.broadcast_to(anchor[0], shape)).shape
        for axis in range(len(shape)):
            view = make_view(
                np.lib.stride_tricks.as_strided(
                    anchor, shape, [int(n == axis) for n in range(len(shape))], writeable=False
                )
            )
            rows.append(view.strides)
            origin.append(view.ctypes.data - anchor.ctypes.data if view.size else 0)
    except (IndexError, TypeError, ValueError) as error:
        raise gf.GraphError(f"{str(error).rstrip('.')}.") from None
    return IndexMap.of(sizes, rows, origin)


_function: Any
for _function in (
    np.transpose,
    np.swapaxes,
    np.moveaxis,
    np.broadcast_to,
    np.diagonal,
    np.matrix_transpose,
    np.lib.stride_tricks.sliding_window_view,
):
    traces(_function)(_by_strides(_function))
for _name in ("transpose", "swapaxes", "diagonal"):
    traces(_name)(_by_strides(getattr(np.ndarray, _name)))


@traces(np.flip)
def _flip(trace: Trace, m: Traced, axis: Any = None) -> Traced:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if each in axes else 1) for each in range(m.ndim))]


@traces(np.trace, "trace")
def _trace(trace: Trace, a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return a.diagonal(offset, axis1, axis2).sum(-1)


def _by_shape(function: Any) -> Any:
    """Traces a function that keeps the elements in their order."""

    def traced(trace: Trace, a: Traced, *args: Any, **options: Any) -> Traced:
        if any(isinstance(given, str) and given != "C" for given in (*args, *options.values())):
            raise gf.GraphError("Only row-major order is supported.")
        try:
            shape = function(np.broadcast_to(np.int8(0), a.shape), *args, **options).shape
        except (TypeError, ValueError) as error:
            raise gf.GraphError(f"{str(error).rstrip('.')}.") from None
        return Traced(trace, trace.builder.reshape(trace.node(a), shape), view_of=a)

    return traced


for _function in (np.reshape, np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d):
    traces(_function)(_by_shape(_function))
for _name in ("reshape", "squeeze"):
    traces(_name)(_by_shape(getattr(np.ndarray, _name)))
traces(np.ravel, "ravel")(lambda trace, a: a.reshape(a.size))
traces("flatten")(lambda trace, a: a.reshape(a.size).copy())


# Indexing


def _split_index(trace: Trace, index: Any) -> tuple[tuple[Any, ...], tuple[int, Node] | None]:
    """The basic part of an index; and its one array, if it has one, with the place of that in the index."""
    items = index if isinstance(index, tuple) else (index,)
    arrays = [
        place
        for place, item in enumerate(items)
        if isinstance(item, Traced | np.ndarray | list | tuple | bool | np.bool_)
    ]
    items = items if any(item is Ellipsis for item in items) else (*items, ...)
    if not arrays:
        return items, None
    indices = trace.node(items[arrays[0]])
    if len(arrays) > 1 or indices.dtype.kind not in "iu":
        raise gf.GraphError("An index may have one array, of integers. For a mask, use np.where.")
    return (*items[: arrays[0]], slice(None), *items[arrays[0] + 1 :]), (arrays[0], indices)


@traces("__getitem__")
def _getitem(trace: Trace, a: Traced, index: Any) -> Any:
    items, fancy = _split_index(trace, index)
    view = trace.builder.view(trace.node(a), _map_of(a.shape, lambda x: x[items]))
    if fancy is None:
        # NumPy gives a single element as a copy.
        return Traced(trace, view, view_of=a if view.shape else None)
    place, indices = fancy
    integers = [at for at, item in enumerate(items) if isinstance(item, int | np.integer)]
    before = [item for at, item in enumerate(items[:place]) if at not in integers]
    after = len(items) - place - 1 - sum(at > place for at in integers)
    axis = len(view.shape) - 1 - after if any(item is Ellipsis for item in before) else len(before)
    result = _take(trace, Traced(trace, view), Traced(trace, indices), axis)
    # Integers count as arrays here, and if anything comes between them, NumPy puts their axes first.
    together = max([place, *integers]) - min([place, *integers]) == len(integers)
    moved = range(axis, axis + len(indices.shape))
    return (
        result
        if together
        else trace.builder.transpose(result, [*moved, *(n for n in range(len(result.shape)) if n not in moved)])
    )


@traces("__setitem__")
def _setitem(trace: Trace, a: Traced, index: Any, value: Any) -> Any:
    if isinstance(index, Traced | np.ndarray) and index.dtype == bool and index.shape == a.shape and not np.ndim(value):
        return trace.builder.apply("where", trace.node(index), trace.node(value, a.dtype), trace.node(a))
    items, fancy = _split_index(trace, index)
    if fancy is not None:
        raise gf.GraphError("It can go through slices and integers, or set one number through a mask.")
    place, values = _map_of(a.shape, lambda x: x[items]), trace.node(value, a.dtype)
    extra = max(0, len(values.shape) - len(place.sizes))
    if extra and set(values.shape[:extra]) == {1}:
        values = trace.builder.reshape(values, values.shape[extra:])
    return trace.builder.update(trace.node(a), place, values)


@traces(np.take, "take")
def _take(trace: Trace, a: Any, indices: Any, axis: int | None = None) -> Node:
    builder, x, at = trace.builder, trace.node(a), trace.node(indices)
    x, axis = (builder.reshape(x, (x.size,)), 0) if axis is None else (x, normalize_axis_index(axis, len(x.shape)))
    if at.dtype.kind not in "iu":
        raise gf.GraphError(f"Indices must be integers, not {at.dtype}.")
    size = x.shape[axis]
    if isinstance(at, Constant):
        if at.size and not -size <= at.values.min() <= at.values.max() < size:
            raise gf.GraphError(f"An index is out of range for axis {axis}, of size {size:,}.")
        return builder.take(x, builder.constant(at.values.astype(np.int64) % max(size, 1), shape=at.shape), axis)
    at = builder.cast(at, np.int64)
    return builder.take(
        x, builder.apply("where", builder.apply("less", at, 0), builder.apply("add", at, size), at), axis
    )


# Joining and cutting


@traces(np.concatenate)
def _concatenate(trace: Trace, arrays: Sequence[Any], axis: int | None = 0) -> Node:
    nodes = [trace.node(x) for x in arrays]
    dtype = expressions.promoted(*(expressions.unknown(node.dtype) for node in nodes))
    nodes = [trace.builder.cast(trace.builder.reshape(x, (x.size,)) if axis is None else x, dtype) for x in nodes]
    return trace.builder.concat(nodes, normalize_axis_index(axis or 0, len(nodes[0].shape)))


traces(np.stack)(lambda trace, arrays, axis=0: _concatenate(trace, [np.expand_dims(x, axis) for x in arrays], axis))
traces(np.vstack)(lambda trace, tup: _concatenate(trace, [np.atleast_2d(x) for x in tup]))
traces(np.hstack)(lambda trace, tup: _concatenate(trace, [np.atleast_1d(x) for x in tup], int(np.ndim(tup[0]) > 1)))


def _along(a: Traced, axis: int, start: int | None, stop: int | None) -> Traced:
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), slice(start, stop))]


@traces(np.split)
def _split(trace: Trace, ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    size, cuts = ary.shape[normalize_axis_index(axis, ary.ndim)], indices_or_sections
    if not np.ndim(cuts):
        if cuts < 1 or size % cuts:
            raise gf.GraphError(f"An axis of size {size:,} does not split into {cuts} equal parts.")
        cuts = np.arange(1, cuts) * (size // cuts)
    return [_along(ary, axis, start, stop) for start, stop in zip([0, *cuts], [*cuts, size], strict=True)]


@traces(np.roll)
def _roll(trace: Trace, a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return _roll(trace, a.ravel(), np.sum(shift), 0).reshape(a.shape)
    for by, along in np.broadcast(shift, axis):
        cut = -int(by) % max(1, a.shape[normalize_axis_index(along, a.ndim)])
        a = np.concatenate([_along(a, along, cut, None), _along(a, along, None, cut)], along)
    return a


@traces(np.diff)
def _diff(trace: Trace, a: Any, n: int = 1, axis: int = -1) -> Any:
    for _ in range(n):
        a = (np.not_equal if a.dtype == bool else np.subtract)(_along(a, axis, 1, None), _along(a, axis, None, -1))
    return a


@traces(np.pad)
def _pad(trace: Trace, array: Traced, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Node:
    builder, x = trace.builder, trace.node(array)
    if (
        mode not in ("constant", "edge", "wrap", "reflect", "symmetric")
        or np.ndim(constant_values)
        or np.min(pad_width) < 0
    ):
        raise gf.GraphError("It takes widths from 0, and one constant or the mode edge, wrap, reflect or symmetric.")
    for axis, widths in enumerate(np.broadcast_to(pad_width, (array.ndim, 2)).tolist()):
        if mode != "constant":
            x = builder.take(x, builder.constant(np.pad(np.arange(x.shape[axis]), widths, mode)), axis)  # type: ignore[call-overload]
            continue
        fill = trace.node(constant_values, x.dtype)
        before, after = (builder.broadcast(fill, (*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in widths)
        x = builder.concat([before, x, after], axis)
    return x


@traces(np.tile)
def _tile(trace: Trace, a: Traced, reps: Any) -> Any:
    counts = (1,) * (a.ndim - np.size(reps)) + tuple(np.atleast_1d(reps).tolist())
    shape = (1,) * (len(counts) - a.ndim) + a.shape
    pairs = list(zip(counts, shape, strict=True))
    spread = np.broadcast_to(a.reshape([n for size in shape for n in (1, size)]), [n for pair in pairs for n in pair])
    return spread.reshape([math.prod(pair) for pair in pairs]).copy()


@traces(np.repeat, "repeat")
def _repeat(trace: Trace, a: Traced, repeats: Any, axis: int | None = None) -> Node:
    size = a.size if axis is None else a.shape[normalize_axis_index(axis, a.ndim)]
    return _take(trace, a, np.repeat(np.arange(size), np.asarray(repeats)), axis)


for _function in (np.tril, np.triu):
    traces(_function)(
        lambda trace, m, k=0, _function=_function: np.where(
            _function(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0)
        )
    )
