"""`np.linalg`: norms, powers, and the factorisations that take one column at a time."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets.dtypes import is_float, loaded
from graphflow.host.frontends.numpy.reductions import axes_of, squared_size
from graphflow.host.frontends.numpy.registry import traces
from graphflow.host.frontends.numpy.traced import Trace, Traced, promoted
from graphflow.host.ir.complex_builder import real_dtype
from graphflow.host.ir.function import Node


def _inexact(a: Traced) -> np.dtype:
    return np.dtype(a.dtype if is_float(a.dtype) else np.float64)


@traces(np.linalg.norm)
def _norm(trace: Trace, x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    result, axes, x = real_dtype(_inexact(x)), axes_of(x, axis), x.astype(loaded(_inexact(x)))
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        norm = np.sqrt(squared_size(x).sum(axis, keepdims=keepdims))
    elif len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        sums = abs(x).sum(axes[abs(ord) != 1], keepdims=True)
        norm = (sums.max if ord > 0 else sums.min)(axes, keepdims=keepdims)
    elif len(axes) != 1 or isinstance(ord, str):
        raise gf.GraphError(f"The order {ord!r} over {len(axes)} axes is not supported: there are no singular values.")
    elif abs(ord) == np.inf:
        norm = (abs(x).max if ord > 0 else abs(x).min)(axis, keepdims=keepdims)
    elif ord in (0, 1):
        norm = (abs(x) if ord else x != 0).sum(axis, keepdims=keepdims)
    else:
        norm = (abs(x) ** float(ord)).sum(axis, keepdims=keepdims) ** (1 / float(ord))
    return norm.astype(result)


traces(np.linalg.multi_dot)(lambda trace, arrays: functools.reduce(np.dot, arrays))


def _square(trace: Trace, a: Any) -> Traced:
    a = trace.array(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise gf.GraphError(f"It takes a square matrix or a stack of them, not {a!r}.")
    return a  # type: ignore[no-any-return]


@traces(np.linalg.matrix_power)
def _matrix_power(trace: Trace, a: Any, n: int) -> Any:
    a, n = _square(trace, a), operator.index(n)
    if n < 0:
        return _matrix_power(trace, _inv(trace, a), -n)
    if n < 2:
        return a if n else np.full_like(a, np.eye(a.shape[-1]))
    even = _matrix_power(trace, a @ a, n // 2)
    return even @ a if n % 2 else even


def by_columns(trace: Trace, n: int, step: Callable[..., Sequence[Any]], *state: Any) -> list[Any]:
    """The state after `state = step(k, *state)` for each k below n, in one loop on the tiles."""

    def region(*parameters: Node) -> list[Node]:
        k, *arrays = (Traced(trace, node) for node in parameters)
        return [trace.node(x) for x in (k + 1, *step(k, *arrays))]

    nodes = [trace.node(x) for x in (np.int32(0), *state)]
    results = trace.builder.loop(trace.node(np.int32(n)), nodes, region)[1:] if n else nodes[1:]
    return [trace.packed(node) for node in results]


def line_of(x: Any, picked: Any, axis: int) -> Any:
    """One row or column of each matrix. Unlike a lookup, this leaves the matrices laid out as they are."""
    return np.where(picked, x, 0).sum(axis, keepdims=True)


@traces(np.linalg.cholesky)
def _cholesky(trace: Trace, a: Any, /, *, upper: bool = False) -> Any:
    a = _square(trace, a)
    columns = np.arange(a.shape[-1], dtype=np.int32)
    rows = columns[:, None]

    def step(k: Traced, x: Any) -> list[Any]:
        column = line_of(x, columns == k, -1)
        column = column / np.sqrt(line_of(column, rows == k, -2).real)
        return [np.where(columns == k, column, np.where(columns > k, x - column * np.conjugate(column.mT), x))]

    (x,) = by_columns(trace, len(columns), step, (a.mT if upper else a).astype(_inexact(a)))
    failed = ~(x.diagonal(0, -2, -1).real > 0)
    trace.builder.check(trace.node(failed), f"The matrix at {trace.where} is not positive definite.")
    return np.triu(x.mT) if upper else np.tril(x)


def eliminated(trace: Trace, x: Any) -> tuple[Any, Any]:
    """Gauss-Jordan with partial pivoting on `[a, b]`. Gives the solution, and pivots whose product is `det(a)`."""
    n = x.shape[-2]
    columns, rows = np.arange(x.shape[-1], dtype=np.int32), np.arange(n, dtype=np.int32)[:, None]

    def step(k: Traced, x: Any, pivots: Any) -> list[Any]:
        column = line_of(x, columns == k, -1)
        best = np.where(rows >= k, abs(column), -1).argmax(-2, keepdims=True).astype(np.int32)
        top, pivot = line_of(x, rows == k, -2), line_of(column, rows == best, -2)
        row = line_of(x, rows == best, -2) / np.where(pivot == 0, 1, pivot)
        factors = np.where(rows == best, line_of(column, rows == k, -2), column)
        x = np.where(rows == k, row, np.where(rows == best, top, x) - factors * row)
        return [x, np.where(rows == k, np.where(best == k, pivot, -pivot), pivots)]

    x, pivots = by_columns(trace, n, step, x, np.ones_like(x[..., :1], shape=(*x.shape[:-1], 1)))
    return x[..., n:], pivots[..., 0]


@traces(np.linalg.solve)
def _solve(trace: Trace, a: Any, b: Any) -> Any:
    a, b = _square(trace, a), trace.array(b)
    sides, dtype = b[:, None] if b.ndim == 1 else b, promoted(_inexact(a), _inexact(b))
    if sides.shape[-2:-1] != a.shape[-1:]:
        raise gf.GraphError(f"A right side of shape {b.shape} does not fit a matrix of shape {a.shape}.")
    batch = np.broadcast_shapes(a.shape[:-2], sides.shape[:-2])
    parts = [np.broadcast_to(x.astype(dtype), (*batch, *x.shape[-2:])) for x in (a, sides)]
    solution, pivots = eliminated(trace, np.concatenate(parts, -1))
    trace.builder.check(trace.node(pivots == 0), f"The matrix at {trace.where} is singular.")
    return (solution[..., 0] if b.ndim == 1 else solution).copy()


@traces(np.linalg.inv)
def _inv(trace: Trace, a: Any) -> Any:
    a = _square(trace, a)
    return _solve(trace, a, np.eye(a.shape[-1], dtype=_inexact(a)))


@traces(np.linalg.det)
def _det(trace: Trace, a: Any) -> Any:
    a = _square(trace, a)
    pivots = eliminated(trace, a.astype(_inexact(a)))[1]
    # Complex numbers have no product of their own.
    return pivots.prod(-1) if a.dtype.kind != "c" else np.exp(np.log(pivots).sum(-1))
