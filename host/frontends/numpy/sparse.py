"""SciPy's sparse matrices, times traced vectors and dense matrices."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.host.frontends.numpy.registry import traces
from graphflow.host.frontends.numpy.traced import Trace, Traced, promoted
from graphflow.host.ir.complex_builder import is_complex, real_dtype
from graphflow.host.ir.nodes import Entries, SparseProduct
from graphflow.host.ops.sparse.matrix import spmm, spmv


def is_sparse(value: object) -> bool:
    """Without importing SciPy's package for it."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def sparse_ufunc(trace: Trace, ufunc: np.ufunc, operands: tuple[Any, ...]) -> Traced:
    # For SciPy's older matrix classes, `*` is the product too.
    older = any(isinstance(x, sys.modules["scipy.sparse"].spmatrix) for x in operands)
    if ufunc is not np.matmul and not (older and ufunc is np.multiply):
        raise gf.GraphError("A sparse matrix can only multiply a traced array, as in `a @ x`.")
    a, b = operands
    if is_sparse(a):
        return _product(trace, a, b)
    return _product(trace, b.T, a) if np.ndim(a) < 2 else _product(trace, b.T, a.T).T


@traces(spmv)
def _spmv(trace: Trace, a: Any, x: Any) -> Traced:
    if np.ndim(x) != 1:
        raise gf.GraphError(f"It takes a vector, not the shape {np.shape(x)}. For a dense matrix, use host.spmm.")
    return _product(trace, a, x)


@traces(spmm)
def _spmm(trace: Trace, a: Any, x: Any) -> Traced:
    if np.ndim(x) != 2:
        raise gf.GraphError(f"It takes a dense matrix, not the shape {np.shape(x)}. For a vector, use host.spmv.")
    return _product(trace, a, x)


def _product(trace: Trace, a: Any, x: Any) -> Traced:
    if not is_sparse(a):
        raise gf.GraphError(f"In a traced function it takes a SciPy sparse matrix, not a {type(a).__name__}.")
    dense = trace.array(x)
    if a.ndim != 2 or dense.ndim > 2 or dense.shape[:1] != a.shape[1:]:
        raise gf.GraphError(
            f"The sparse matrix needs two axes, and a vector of {a.shape[-1]:,} elements or a dense matrix of as many "
            f"rows. The shapes are {a.shape} and {dense.shape}."
        )
    dtype = promoted(a.dtype, dense)
    if (real := real_dtype(dtype)) not in (np.float32, np.float64):
        raise gf.GraphError(f"A sparse product is float32 or float64, not {dtype}. Cast the matrix or the vector.")
    if is_complex(a.dtype):
        return _product(trace, a.real, dense) + 1j * _product(trace, a.imag, dense)
    builder, shape = trace.builder, (a.shape[0], *dense.shape[1:])
    if not dense.size:
        return trace.packed(builder.constant(0, dtype, shape))
    entries = Entries(a, real)
    entries = trace.matrices.setdefault(entries.key, entries)
    parts = [
        builder.add(SparseProduct(inputs=(trace.node(part, real),), shape=shape, dtype=real, matrix=entries))
        for part in ((dense.real, dense.imag) if is_complex(dtype) else (dense,))
    ]
    return trace.packed(builder.pair(*parts) if is_complex(dtype) else parts[0])
