"""Reading and writing through an index."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import graphflow as gf
from graphflow.host.frontends.numpy.memory import Lookup
from graphflow.host.frontends.numpy.reductions import mask_of
from graphflow.host.frontends.numpy.registry import traces
from graphflow.host.frontends.numpy.selections import Selection, assign, fitted
from graphflow.host.frontends.numpy.subscripts import Subscript, known, subscript
from graphflow.host.frontends.numpy.traced import Trace, Traced, can_cast, promoted, stored
from graphflow.host.ir.function import Node


def _through_mask(index: Subscript, mask: Traced) -> tuple[Traced, Node, int]:
    """The view that it picks from, its value, and how many axes follow its own."""
    count = len(index.axes)
    view = index.arranged(index.view, count)
    return view, mask._trace.node(np.atleast_1d(mask)), view.ndim - count - index.axes[0] * (not index.apart)


@traces("__getitem__")
def _getitem(trace: Trace, a: Traced, key: Any) -> Traced:
    index = subscript(trace, a, key)
    if index.mask is not None and known(trace, index.mask) is None:
        view, mask, after = _through_mask(index, index.mask)
        return Selection(view.copy(), mask, after)
    view, items = index.selected(trace), key if isinstance(key, tuple) else (key,)
    element = not view.shape and not any(item is Ellipsis for item in items)
    return Traced(trace, trace.node(view), view._order.copied(), scalar=element) if element or index.arrays else view


@traces("__setitem__")
def _setitem(trace: Trace, a: Traced, key: Any, value: Any) -> None:
    a._check_changeable()
    index = subscript(trace, a, key)
    if index.mask is not None and (known(trace, index.mask) is None or not np.ndim(value)):
        return assign(trace, *_through_mask(index, index.mask), value)
    view = index.selected(trace)
    if isinstance(value, Traced) and value._memory is view._memory and value._path == view._path:
        # This is how `y[i] += x` ends.
        return None
    return view._write(fitted(trace, value, view))


@traces("fill")
def _fill(trace: Trace, a: Traced, value: Any) -> None:
    if np.ndim(value):
        raise gf.GraphError("It takes one number.")
    _setitem(trace, a, ..., value)


@traces(np.copyto)
def _copyto(trace: Trace, dst: Any, src: Any, *, where: Any = True) -> None:
    dst = trace.destination(dst)
    dtype = promoted(dst, src) if isinstance(src, int | float | complex) else trace.array(src).dtype
    if not can_cast(dtype, dst.dtype, "same_kind"):
        raise gf.GraphError(f"It does not cast {dtype} to {dst.dtype}. Assign with `dst[...] = src`.")
    if where is not True:
        src = np.where(mask_of(trace, where), Traced(trace, fitted(trace, src, dst)), dst)
    _setitem(trace, dst, ..., src)


@traces("flat=")
def _set_flat(trace: Trace, a: Traced, value: Any) -> None:
    """The values are used in turn, as often as it takes."""
    if isinstance(value, Traced) and value._memory is a._memory:
        raise gf.GraphError("NumPy would read the values while it overwrites them. Assign a copy.")
    builder, values = trace.builder, trace.node(value, a.dtype)
    if values.size > 1:
        turns = builder.constant(np.arange(a.size).reshape(a.shape) % values.size)
        a._write(builder.take(builder.reshape(values, (values.size,)), turns))
    elif values.size:
        a._write(builder.reshape(values, ()))


@traces(np.take, "take")
def _take(trace: Trace, a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Traced:
    x, at = trace.node(a), trace.array(indices)
    if axis is None or not x.shape:
        x = trace.builder.reshape(x, (x.size,))
    axis = normalize_axis_index(axis or 0, len(x.shape))
    if mode not in ("raise", "wrap", "clip"):
        raise gf.GraphError(f"Its mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    if mode != "raise" and at.dtype.kind in "iu":
        at = at.astype(np.int64) % x.shape[axis] if mode == "wrap" else at.clip(0, x.shape[axis] - 1)
    result = Lookup(trace.node(at), axis).read(trace.builder, x)
    return stored(trace.packed(result), out, "no")
