"""The functions that give views, and reshapes, which do so if the strides allow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

import graphflow as gf
from graphflow.host.frontends.numpy.memory import OUTSIDE, Pick, Regroup, refusal
from graphflow.host.frontends.numpy.orders import Order
from graphflow.host.frontends.numpy.registry import traces
from graphflow.host.frontends.numpy.traced import Trace, Traced
from graphflow.host.ir.function import Shape
from graphflow.host.ir.maps import IndexMap


def picked(a: Traced, index: IndexMap, *, writeable: bool = True) -> Traced:
    known = a._order.strides
    strides = None if known is None else tuple((np.array(known, np.int64) @ index.array).tolist())
    order = Order.packed(index.sizes) if max(index.sizes, default=0) < 2 else Order(index.sizes, strides)
    return a._view(Pick(index), order, writeable=writeable)


def map_of(shape: Shape, make_view: Callable[[Any], Any]) -> IndexMap:
    """For each axis in turn, a shell with a stride along that axis alone shows how the view moves along it."""
    anchor, rows, origin = np.zeros(1, np.int8), [], []
    try:
        sizes = make_view(as_strided(anchor, shape, [0] * len(shape))).shape
        for axis in range(len(shape)):
            view = make_view(as_strided(anchor, shape, [int(n == axis) for n in range(len(shape))]))
            rows.append(view.strides)
            origin.append(view.ctypes.data - anchor.ctypes.data if view.size else 0)
    except IndexError as error:
        raise gf.GraphError(f"{str(error).rstrip('.')}.") from None
    return IndexMap.of(sizes, rows, origin)


def _shell(a: Traced) -> Any:
    """What NumPy can take for the array, in one byte."""
    return np.int8(0) if a._scalar else as_strided(np.zeros(1, np.int8), a.shape, [0] * a.ndim)


def _method(name: str) -> Callable[..., Any]:
    return lambda x, *args, **options: getattr(x, name)(*args, **options)


def _by_strides(function: Callable[..., Any]) -> Callable[..., Traced]:
    """Traces a function that only ever makes a view, by seeing what NumPy does with the strides of an empty shell."""

    def traced(trace: Trace, a: Traced, *args: Any, **options: Any) -> Traced:
        example = function(_shell(a), *args, **options)
        if isinstance(example, np.generic):
            return a
        return picked(a, map_of(a.shape, lambda x: function(x, *args, **options)), writeable=example.flags.writeable)

    return traced


_function: Any
for _function in (
    np.transpose,
    np.swapaxes,
    np.moveaxis,
    np.broadcast_to,
    np.diagonal,
    np.fliplr,
    np.flipud,
    np.rot90,
    np.matrix_transpose,
    np.lib.stride_tricks.sliding_window_view,
):
    traces(_function)(_by_strides(_function))
for _name in ("transpose", "swapaxes", "diagonal"):
    traces(_name)(_by_strides(_method(_name)))


@traces(np.flip)
def _flip(trace: Trace, m: Traced, axis: Any = None) -> Traced:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if each in axes else 1) for each in range(m.ndim))]


# Reshapes


def _regrouped_view(a: Traced, shape: Shape) -> Traced | None:
    """The view of that shape, if there is known to be one."""
    if a._order.strides is not None:
        order = a._order.reshaped(shape)
    else:
        order = Order(shape, None) if [n for n in shape if n != 1] == [n for n in a.shape if n != 1] else None
    return None if order is None else a._view(Regroup(shape), order)


def _regrouped_copy(trace: Trace, a: Traced, shape: Shape) -> Traced:
    return trace.packed(trace.builder.reshape(trace.node(a), shape), scalar=False)


def _view_or_copy(trace: Trace, a: Traced, shape: Shape) -> Traced:
    """For an array that is not known to have a view of that shape."""
    result = _regrouped_copy(trace, a, shape)
    if a._order.strides is None:
        doubt = (
            f"An array that it uses may have changed in place. That depends on whether the reshape at {trace.where} "
            "is a view, and so on an order in memory that is not known. Reshape a `.copy()`, which is row-major."
        )
        result._memory, result._writeable = a._memory.twin(trace.node(result), doubt), a._writeable
        result._order = Order(shape, None)
    return result


def _by_shape(function: Callable[..., Any]) -> Callable[..., Traced]:
    """Traces a function that keeps the elements in their order."""

    def traced(trace: Trace, a: Traced, *args: Any, copy: bool | None = None, **options: Any) -> Traced:
        if any(isinstance(given, str) and given != "C" for given in (*args, *options.values())):
            raise gf.GraphError("Only row-major order is supported.")
        example = function(shell := _shell(a), *args, **options)
        if example is shell or isinstance(example, np.generic):
            return a
        if copy:
            return _regrouped_copy(trace, a, example.shape)
        trace.reshapes += 1
        if (view := _regrouped_view(a, example.shape)) is not None:
            return view
        if copy is not None:
            raise gf.GraphError(f"{a!r} is not known to have a view of shape {example.shape}.")
        return _view_or_copy(trace, a, example.shape)

    return traced


def _for_each(function: Callable[..., Any]) -> Callable[..., Any]:
    """Traces a function that takes any number of arrays, and reshapes each."""

    def traced(trace: Trace, *arrays: Any) -> Any:
        results = tuple(_by_shape(function)(trace, a) if isinstance(a, Traced) else function(a) for a in arrays)
        return results if len(results) > 1 else results[0]

    return traced


for _function in (np.reshape, np.squeeze, np.expand_dims):
    traces(_function)(_by_shape(_function))
for _name in ("reshape", "squeeze"):
    traces(_name)(_by_shape(_method(_name)))
for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    traces(_function)(_for_each(_function))


@traces(np.ravel, "ravel")
def _ravel(trace: Trace, a: Traced) -> Traced:
    """Unlike a reshape, it copies whatever has gaps."""
    trace.reshapes += 1
    return a.reshape(a.size) if a._order.contiguous else _view_or_copy(trace, a, (a.size,))


traces("flatten")(lambda trace, a: _regrouped_copy(trace, a, (a.size,)))


@traces("shape=")
def _set_shape(trace: Trace, a: Traced, shape: Any) -> None:
    if a._scalar or a._scope is not trace.open[-1]:
        raise refusal(a._obstacle() or OUTSIDE)
    if a._memory.is_argument and not a._path:
        raise refusal("the shape of an argument")
    trace.wrote = True
    vars(a).update(vars(a.reshape(shape, copy=False)))
