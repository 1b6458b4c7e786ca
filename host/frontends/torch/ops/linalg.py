"""Distances, and linear systems. A matrix that is singular, or not positive definite, stops the run."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch

import graphflow as gf
from graphflow.host.frontends.numpy.linalg import by_columns, eliminated, line_of
from graphflow.host.frontends.numpy.traced import Traced
from graphflow.host.frontends.torch.ops.lookups import Lookup, counting
from graphflow.host.frontends.torch.ops.registry import Site, aten, decomposes, translates
from graphflow.host.ir.function import Node

# Distances


def _length(apart: Any, p: float) -> Any:
    if p in (0, math.inf) or not apart.size:
        return abs(apart).max(-1) if p and apart.size else (apart != 0).sum(-1)
    return np.sqrt((apart * apart).sum(-1)) if p == 2 else (abs(apart) ** p).sum(-1) ** (1 / p)


def _length_backward(grad: Any, apart: Any, p: float, length: Any) -> Any:
    grad, length = grad[..., None], length[..., None]
    if p in (0, math.inf):
        return grad * np.sign(apart) * (abs(apart) == length) * bool(p)
    return np.where(apart == 0, 0, grad * np.sign(apart) * (abs(apart) / length) ** (p - 1))


@translates(aten._cdist_forward)
def _cdist(at: Site, a: Any, b: Any, p: float, mode: int | None) -> Any:
    return _length(a.astype(at.wide)[..., None, :] - b[..., None, :, :], p)


@translates(aten._cdist_backward)
def _cdist_backward(at: Site, grad: Any, a: Any, b: Any, p: float, lengths: Any) -> Any:
    apart = a[..., None, :] - b[..., None, :, :]
    return _length_backward(grad, apart, p, lengths).sum(-2) if apart.size else 0


@translates(aten._pdist_forward)
def _pdist(at: Site, x: Any, p: float) -> Any:
    return _cdist(at, x, x, p, None)[np.triu_indices(len(x), 1)]


@translates(aten._pdist_backward)
def _pdist_backward(at: Site, grad: Any, x: Any, p: float, lengths: Any) -> Any:
    pairs = Lookup(at, shape := (len(x), len(x)), dict(enumerate(np.triu_indices(len(x), 1))))
    grad, lengths = (pairs.write(np.zeros_like(x, shape=shape), each) for each in (grad, lengths))
    return _cdist_backward(at, grad + grad.T, x, x, p, lengths + lengths.T)


# Systems


class _Factored(NamedTuple):
    matrix: Traced


def _factors(at: Site, matrix: Traced, position: int) -> tuple[Node, None]:
    """Elimination leaves no LU factors or pivots. A gradient only solves with them, for which the matrix will do."""
    node = at.translator.unsupported(str(at.op), "Its factors are not kept.", at.results[position], ())
    at.translator.notes[node] = _Factored(matrix)
    return node, None


def _solved(a: Any, b: Any, left: bool) -> Any:
    return np.linalg.solve(a, b) if left else np.linalg.solve(a.mT, b.mT).mT


@translates(aten._linalg_solve_ex)
def _solve(at: Site, a: Any, b: Any, *, left: bool, check_errors: bool) -> Any:
    vectors = b.ndim == 1 or b.shape == a.shape[:-1]
    return _solved(a, b[..., None] if vectors else b, left) if b.size else 0, *_factors(at, a, 1), 0


@translates(aten.linalg_lu_solve)
def _lu_solve(at: Site, factors: Any, pivots: Any, b: Any, *, left: bool, adjoint: bool) -> Any:
    if not isinstance(note := at.translator.notes.get(at.node(factors)), _Factored):
        raise gf.GraphError("Use torch.linalg.solve.")
    return _solved(np.conjugate(note.matrix.mT) if adjoint else note.matrix, b, left)


@translates(aten.linalg_inv_ex)
def _inverse(at: Site, a: Any, *, check_errors: bool) -> Any:
    return np.linalg.inv(a) if a.size else 0, 0


@translates(aten._linalg_det)
def _determinant(at: Site, a: Any) -> Any:
    return np.linalg.det(a) if a.size else 1, None, None


@translates(aten._linalg_slogdet)
def _log_determinant(at: Site, a: Any) -> Any:
    if not a.size:
        return 1, 0, None, None
    pivots = eliminated(at.translator.trace, a)[1]
    # PyTorch would factor the transpose of a real, contiguous matrix, and its gradient counts on that.
    factored = a.mT if at.tensors[0].is_contiguous() and a.dtype.kind != "c" else a
    return np.sign(pivots).prod(-1), np.log(abs(pivots)).sum(-1), *_factors(at, factored, 2)


# PyTorch 2.14 has no `cholesky`.
@translates(aten.linalg_cholesky_ex, getattr(aten, "cholesky", aten.linalg_cholesky_ex))
def _cholesky(at: Site, a: Any, upper: bool, check_errors: bool = False) -> Any:
    return [np.linalg.cholesky(a, upper=upper) if a.size else 0, 0][: len(at.results)]


@translates(aten._linalg_check_errors)
def _checked_already(at: Site, *arguments: Any, **options: Any) -> None:
    pass


@translates(aten.linalg_solve_triangular)
def _solve_triangular(at: Site, a: Any, b: Any, *, upper: bool, left: bool, unitriangular: bool) -> Any:
    """By substitution, in one loop on the tiles."""
    b = np.broadcast_to(b, at.shape)
    a, b, upper = (a, b, upper) if left else (a.mT, b.mT, not upper)
    rows, columns = counting(a.shape, -2), counting(a.shape, -1)

    def step(k: Any, x: Any) -> list[Any]:
        k = len(columns) - 1 - k if upper else k
        column, row = line_of(a, columns == k, -1), line_of(x, rows == k, -2)
        row = row if unitriangular else row / line_of(column, rows == k, -2)
        return [np.where(rows == k, row, np.where(rows < k if upper else rows > k, x - column * row, x))]

    (x,) = by_columns(at.translator.trace, len(columns), step, b)
    return x if left else x.mT


@decomposes(aten.cholesky_solve)
def _cholesky_solve(b: torch.Tensor, factor: torch.Tensor, upper: bool = False) -> torch.Tensor:
    lower = factor.mH if upper else factor
    return torch.linalg.solve_triangular(lower.mH, torch.linalg.solve_triangular(lower, b, upper=False), upper=True)
