"""Scans, sorts, searches and histograms."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.codelets.dtypes import is_float
from graphflow.host.frontends.numpy.reductions import COMBINERS
from graphflow.host.frontends.numpy.registry import traces
from graphflow.host.frontends.numpy.traced import Trace, Traced, order_of, promoted, stored
from graphflow.host.ir import nodes
from graphflow.host.ir.complex_builder import is_complex, real_dtype, value_dtype
from graphflow.host.ir.function import Node
from graphflow.host.ops.scan.scans import total_dtype
from graphflow.host.ops.sort.histograms import check_edges, edge_dtype, known_edges

_INDEX = np.dtype(np.int64)


def _along(trace: Trace, a: Any, axis: int | None) -> tuple[Traced, int]:
    a = trace.array(a)
    a = a.ravel() if axis is None or not a.ndim else a
    return a, normalize_axis_index(0 if axis is None else axis, a.ndim)


def _packed(trace: Trace, node: Node) -> Traced:
    """NumPy gives these results in row-major order, whatever that of their inputs."""
    return trace.packed(trace.builder.add(node))


@traces("__ufuncaccumulate__")
def _accumulate(
    trace: Trace, ufunc: np.ufunc, a: Any, axis: int = 0, dtype: DTypeLike | None = None, out: Any = None
) -> Traced:
    if ufunc not in COMBINERS:
        raise gf.GraphError("It is not supported.")
    a, combiner = trace.array(a), COMBINERS[ufunc]
    axis = normalize_axis_index(axis, a.ndim)
    if ufunc is np.add and is_complex(own := value_dtype(a.dtype if dtype is None else dtype)):
        parts = (_accumulate(trace, ufunc, part, axis, real_dtype(own)) for part in (a.real, a.imag))
        return stored(
            Traced(trace, trace.builder.pair(*map(trace.node, parts)), order_of(a).copied()), out, "same_kind"
        )
    if combiner in ("any", "all"):
        dtype = bool
    elif dtype is None and isinstance(out, Traced):
        dtype = promoted(a, out)
    elif dtype is None:
        dtype = total_dtype(a.dtype) if combiner in ("sum", "prod") else a.dtype
    dtype = value_dtype(dtype)
    x = trace.node(a, None if np.can_cast(a.dtype, dtype) and not is_complex(dtype) else dtype)
    totals = trace.builder.add(nodes.Scan(inputs=(x,), shape=x.shape, dtype=dtype, axis=axis, combiner=combiner))
    return stored(Traced(trace, totals, order_of(a).copied()), out, "same_kind")


def _enter_scan(ufunc: np.ufunc, function: Any) -> None:
    @traces(function, function.__name__)
    def cumulative(trace: Trace, a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Traced:
        return _accumulate(trace, ufunc, *_along(trace, a, axis), dtype, out)


_enter_scan(np.add, np.cumsum)
_enter_scan(np.multiply, np.cumprod)


@traces(np.sort)
def _sort(trace: Trace, a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    # NumPy refuses a bad kind, or a single value.
    np.sort(np.empty((0,) * trace.array(a).ndim), axis, kind, stable=stable)
    a, axis = _along(trace, a, axis)
    node = nodes.Sort(inputs=(trace.node(a),), shape=a.shape, dtype=a.dtype, axis=axis)
    return Traced(trace, trace.builder.add(node), order_of(a).copied())


@traces("sort")
def _sort_in_place(trace: Trace, a: Traced, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    stored(_sort(trace, a, operator.index(axis), kind, stable=stable), a, "no")


@traces(np.argsort, "argsort")
def _argsort(trace: Trace, a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    np.argsort([], kind=kind, stable=stable)
    a, axis = _along(trace, a, axis)
    return _packed(trace, nodes.Sort(inputs=(trace.node(a),), shape=a.shape, dtype=_INDEX, axis=axis, indices=True))


@traces(np.median)
def _median(trace: Trace, a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False) -> Any:
    a = trace.array(a)
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    kept, n = [k for k in range(a.ndim) if k not in axes], math.prod(a.shape[k] for k in axes)
    rows = np.sort(np.transpose(a, [*kept, *axes]).reshape(*(a.shape[k] for k in kept), n))
    middle = rows[..., max(0, n - 1) // 2 : n // 2 + 1].mean(-1)
    if n and is_float(a.dtype):
        middle = np.where(np.isnan(rows[..., -1]), rows[..., -1], middle)[()]
    return middle.reshape([1 if k in axes else size for k, size in enumerate(a.shape)]) if keepdims else middle


@traces(np.searchsorted, "searchsorted")
def _searchsorted(trace: Trace, a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Traced:
    a, v = trace.array(a), trace.array(v)
    if a.ndim != 1:
        raise gf.GraphError(f"Its sorted array must have one axis, not the shape {a.shape}.")
    if not isinstance(side, str) or side not in ("left", "right"):
        raise gf.GraphError(f"Its side is 'left' or 'right', not {side!r}.")
    inputs = trace.node(v), trace.node(a if sorter is None else np.take(a, sorter))
    return _packed(trace, nodes.Search(inputs=inputs, shape=v.shape, dtype=_INDEX, side=side))


@traces(np.digitize)
def _digitize(trace: Trace, x: Any, bins: Any, right: bool = False) -> Any:
    side = "left" if right else "right"
    if not isinstance(bins, Traced):
        # NumPy refuses bins that are in no order.
        np.digitize([], bins := np.asarray(bins))
        falls = bins.size and bins[0] > bins[-1]
        return bins.size - _searchsorted(trace, bins[::-1], x, side) if falls else _searchsorted(trace, bins, x, side)
    if bins.ndim != 1 or bins.size < 2:
        return _searchsorted(trace, bins, x, side)
    falls = bins[0] > bins[-1]
    rising = np.where(falls, bins[::-1], bins)
    _check(trace, rising[:-1] > rising[1:], "np.digitize", "The bins must rise or fall all the way.")
    places = _searchsorted(trace, rising, x, side)
    return np.where(falls, bins.size - places, places)[()]


def _check(trace: Trace, failed: Any, operation: str, message: str) -> None:
    trace.builder.check(trace.node(failed), f"{operation}, at {trace.where}: {message}")


def _counts(trace: Trace, x: Traced, weights: Any, edges: Traced | None, bins: int, dtype: Any, even: bool) -> Traced:
    if weights is not None and weights.shape != x.shape:
        raise gf.GraphError(f"Its weights have the shape {weights.shape}, and its values {x.shape}.")
    inputs, weighted = tuple(trace.node(each) for each in (x, weights, edges) if each is not None), weights is not None
    dtype = np.dtype(dtype) if weighted else _INDEX
    return _packed(trace, nodes.Histogram(inputs=inputs, shape=(bins,), dtype=dtype, weighted=weighted, even=even))


@traces(np.bincount)
def _bincount(trace: Trace, x: Any, /, weights: Any = None, minlength: int = 0) -> Traced:
    size = operator.index(minlength) if isinstance(x, Traced) else len(np.bincount(x, minlength=minlength))
    x = trace.array(x)
    if x.ndim != 1 or is_float(x.dtype):
        raise gf.GraphError(f"It takes integers along one axis, not {x!r}.")
    if size < 1:
        raise gf.GraphError(
            "The size of its result would depend on the values. Give it a minlength above the greatest of them."
        )
    _check(trace, (x < 0) | (x >= size), "np.bincount", f"A value is negative, or is not below minlength={size}.")
    return _counts(trace, x, None if weights is None else trace.array(weights), None, size, np.float64, False)


@traces(np.histogram_bin_edges)
def _bin_edges(trace: Trace, a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Traced:
    a = trace.array(a)
    if isinstance(bins, Traced):
        check_edges(bins.shape)
        _check(trace, bins[:-1] > bins[1:], "np.histogram", "The edges must rise.")
        return bins
    given = range is not None and any(isinstance(end, Traced) for end in range)
    if (known := known_edges(a.dtype, a.size or given, bins, None if given else range)) is not None:
        return trace.array(known)
    ends = range if given else (a.min(), a.max())
    # NumPy spaces the edges in the dtype of the range, and then rounds them to one that also holds the values.
    inputs = tuple(trace.node(end, promoted(*ends)) for end in ends)
    edges = _packed(trace, nodes.Edges(inputs=inputs, shape=(int(bins) + 1,), dtype=edge_dtype(promoted(*ends))))
    return edges.astype(edge_dtype(promoted(a, *ends)))  # type: ignore[no-any-return]


@traces(np.histogram)
def _histogram(
    trace: Trace, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Traced]:
    a, weights = trace.array(a), None if weights is None else trace.array(weights)
    edges, even = _bin_edges(trace, a, bins, range), isinstance(bins, int | np.integer)
    counts = _counts(trace, a, weights, edges, edges.size - 1, getattr(weights, "dtype", None), even)
    return counts / np.diff(edges).astype(np.float64) / counts.sum() if density else counts, edges
