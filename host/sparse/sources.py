"""The forms in which a user may give a matrix."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import scipy

import graphflow as gf


class RowSource(Protocol):
    """A matrix that can generate or read any range of its rows."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def rows(self, start: int, stop: int) -> Any:
        """Those rows, as a SciPy sparse matrix or a dense array."""


def is_row_source(matrix: object) -> bool:
    # SciPy's LIL matrices have a `rows` too, which is an array.
    return callable(getattr(matrix, "rows", None))


def rows_of(source: RowSource, start: int, stop: int, dtype: np.dtype) -> Any:
    wanted = (stop - start, source.shape[1])
    rows = canonical(source.rows(start, stop) if stop > start else scipy.sparse.csr_array(wanted), dtype)
    if rows.shape != wanted:
        raise gf.GraphError(f"The matrix's rows({start}, {stop}) must have shape {wanted}, not {rows.shape}.")
    return rows


def canonical(matrix: Any, dtype: np.dtype) -> Any:
    """CSR with sorted columns and no duplicates. The user's matrix is never changed."""
    source = matrix if scipy.sparse.issparse(matrix) else np.asarray(matrix)
    if source.ndim != 2 or source.dtype.kind not in "biuf":
        hint = " Multiply its real and imaginary parts." * (source.dtype.kind == "c")
        raise gf.GraphError(f"A SparseMatrix needs a real 2-d matrix, not {source.ndim}-d {source.dtype}.{hint}")
    if source.dtype not in (np.float32, np.float64):
        # Small integers would wrap around as duplicates are added up.
        source = source.astype(np.float64)
    try:
        csr = scipy.sparse.csr_array(source)
        csr.check_format(full_check=True)
    except ValueError as error:
        raise gf.GraphError(f"The matrix is malformed: {error}.") from None
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    with np.errstate(over="ignore"):
        data = np.ascontiguousarray(csr.data, dtype)
    if data.dtype != csr.dtype and len(too_large := csr.data[np.isinf(data) & np.isfinite(csr.data)]):
        raise gf.GraphError(f"The matrix holds {too_large[0]:g}, which is too large for {dtype}. Use dtype=np.float64.")
    return scipy.sparse.csr_array((data, np.ascontiguousarray(csr.indices), csr.indptr), shape=csr.shape)
