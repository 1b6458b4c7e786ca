"""Calls of the functions that are traced as compositions of others. Each case takes two arrays of shape (4, 6)."""

import numpy as np
import scipy.special
from scipy.special import log_softmax, logsumexp, softmax

REAL, IMAGINARY = np.random.default_rng(0).standard_normal((2, 4, 6))
INTEGERS = np.random.default_rng(1).integers(-4, 4, (4, 6), np.int8)
GRID = np.array([0, 1, 1.5, 3, 3.25, 5])
#: Of the vectors that `np.cross` takes.
SHORTEST = 2 if np.lib.NumpyVersion(np.__version__) < "2.5.0" else 3


def with_holes(x):
    return np.where(INTEGERS > 1, np.nan, np.where(INTEGERS < -2, np.inf * x, x))


def in_place(x, i):
    a, b, c, d, e = (x.copy() for _ in range(5))
    np.fill_diagonal(a, 0)
    np.fill_diagonal(b.T, i[0, :3])
    np.divide(1, i, out=c, where=i != 0)
    np.copyto(d, i[0], where=i > 0)
    np.add.outer(x[:, 0], i[0], out=e)
    return a, b, c, d, e


def positive(x):
    return x @ np.conjugate(x.T) + np.eye(4, dtype=x.dtype)


#: These also take complex numbers.
CASES = {
    "outer": lambda x, i: (np.add.outer(x, i[0]), np.multiply.outer(2, x), np.subtract.outer(GRID, x[0])),
    "ellipses": lambda x, i: (
        np.einsum("...j,...j", x, i[0]),
        np.einsum("i...,i...->...", x.reshape(4, 2, 3), i[:, :3]),
        np.einsum("...ij,...jk->...ik", x.reshape(2, 1, 3, 4), x.reshape(3, 4, 2)),
        np.einsum("a...b->b...a", x.reshape(2, 3, 4)),
        np.einsum("i...i", x.reshape(2, 6, 2)),
    ),
    "products": lambda x, i: (np.inner(x, i), np.inner(x[0], x[1]), np.inner(2, x), np.kron(x, i[0]), np.kron(i, x)),
    "cross": lambda x, i: (
        np.cross(x[:, :3], i[0, 3:]),
        np.cross(x[1:], x[:3], axis=0),
        np.cross(x[:, :SHORTEST], x[:, -SHORTEST:]),
        np.cross([1, 2, 3][:SHORTEST], x[:, :3], axisc=0),
    ),
    "cov": lambda x, i: (np.cov(x), np.cov(x, i, False), np.cov(x[0], bias=True), np.cov(x[0], i[1], ddof=2)),
    "corrcoef": lambda x, i: (np.corrcoef(x), np.corrcoef(x, rowvar=False), np.corrcoef(x[0], i[0]), np.corrcoef(x[0])),
    "average": lambda x, i: (
        np.average(x, 0, returned=True),
        np.average(x, weights=abs(i)),
        np.average(i, 1, GRID, True, keepdims=True),
        np.average(x, (1, 0), abs(x.T)),
    ),
    "gradient": lambda x, i: (
        np.gradient(x),
        np.gradient(i, 0.5, GRID),
        np.gradient(x, 2, axis=0, edge_order=2),
        np.gradient(x, GRID + i[0, 0], axis=-1, edge_order=2),
        np.gradient(x[0, :2], [1, 3]),
    ),
    "integrals": lambda x, i: (np.trapezoid(x), np.trapezoid(x.T, GRID, axis=0), np.trapezoid(x, i), np.trapezoid(i)),
    "polyval": lambda x, i: (np.polyval([1, -2, 3], x), np.polyval(x[0], 0.5), np.polyval(i[0], x[0, 0])),
    "convolve": lambda x, i: [
        f(a, v, mode)
        for f in (np.convolve, np.correlate)
        for a, v in ((x[0], i[0, :3]), (x[1, :4], x[0]), (GRID, x[1]), (x[0, :2], x[1, :5]))
        for mode in ("full", "same", "valid")
    ],
    "joins": lambda x, i: (np.append(x, 1), np.append(x, i, 0), np.dstack([x, i]), np.column_stack([x, i[:, 0]])),
    "cuts": lambda x, i: (np.array_split(x, 4, 1), np.hsplit(x, 2), np.vsplit(x, [1]), np.delete(x, [0, -2], 1)),
    "turns": lambda x, i: (np.fliplr(x), np.flipud(x), np.rot90(x, 3), np.diff(x, prepend=0, append=i[:, :2])),
    "grids": lambda x, i: (np.meshgrid(x[0], i[:, 0], [1, 2]), np.meshgrid(GRID, x[0], indexing="ij", sparse=True)),
    "diagonals": lambda x, i: (np.diag(x), np.diag(x[0]), np.diag(x[0], 2), np.diag(i[0], -1), np.diagflat(x[:2, :2])),
    "in place": in_place,
    "close": lambda x, i: (
        np.isclose(x, i, atol=1),
        np.isclose(with_holes(x), with_holes(x), equal_nan=True),
        np.isclose(i, 1, 1),
        np.allclose(x, x + 1e-9),
        np.array_equal(i, INTEGERS),
        np.array_equal(x, x.T),
    ),
    "choices": lambda x, i: (np.select([i > 1, i > -1], [x, 2], i), np.sinc(x * i), np.broadcast_arrays(x[0], i)),
    "where": lambda x, i: (
        x.sum(0, where=i > 0, initial=2),
        np.mean(x, 1, where=i[0] > 0),
        np.var(x, where=i < 0, ddof=1),
        x.std(0, where=i > 0, keepdims=True),
        np.add.reduce(x[:0], initial=3),
    ),
    "norms": lambda x, i: (
        [np.linalg.norm(x, order, 1) for order in (0, 1, 2, 3, -1, np.inf, -np.inf)],
        [np.linalg.norm(x, order, keepdims=True) for order in (1, -1, np.inf, -np.inf, "fro")],
    ),
    "powers": lambda x, i: (
        [np.linalg.matrix_power(positive(x), n) for n in (0, 1, 5, -2)],
        np.linalg.multi_dot([x[0], i.T, x]),
    ),
    "solves": lambda x, i: (
        np.linalg.solve(x[:, :4], x[:, 5]),
        np.linalg.solve(x.reshape(6, 2, 2), i[:2]),
        np.linalg.inv(x[:, 1:5] * (1 - np.eye(4))),
        np.linalg.det(x[:, 2:]),
        np.linalg.det(x.reshape(6, 2, 2) * [0, 1]),
    ),
    "cholesky": lambda x, i: (np.linalg.cholesky(positive(x)), np.linalg.cholesky(np.triu(positive(x)), upper=True)),
}
REAL_CASES = {
    "extremes": lambda x, i: (
        np.ptp(x, 0),
        x.max(1, where=i > 2, initial=-1),
        np.min(i, initial=-2, where=x > 0),
        i[:0].max(0, initial=3),
        np.prod(i, 0, where=i != 0),
        (np.all(i > 0, 1, where=x > 0), (i > 0).any(where=False), (i > 0).max(where=i < 1, initial=False)),
    ),
    "holes": lambda x, i: (
        np.nan_to_num(with_holes(x), posinf=9, neginf=-9),
        np.nan_to_num(with_holes(x)) == np.finfo(x.dtype).max,
        np.nan_to_num(i),
        [f(np.where(i > -1, np.nan, x), 0) for f in (np.nansum, np.nanprod, np.nanmean, np.nanmax, np.nanmin)],
        (np.nanvar(np.where(i > 1, np.nan, x)), np.nanstd(i, 1, ddof=1)),
    ),
    "interp": lambda x, i: (np.interp(3 * x, GRID, x[0]), np.interp(i, GRID + i[0, 0], GRID**2, 7, 8)),
    "softmax": lambda x, i: (softmax(x), scipy.special.softmax(99 * x, axis=0), log_softmax(x, -1)),
    "logsumexp": lambda x, i: (
        logsumexp(999 * x),
        logsumexp(x, 1, keepdims=True),
        logsumexp(with_holes(x), 0),
        logsumexp(x, 0, i, return_sign=True),
        logsumexp(GRID, b=abs(x)),
        logsumexp(i),
    ),
}
EVERY = CASES | REAL_CASES
