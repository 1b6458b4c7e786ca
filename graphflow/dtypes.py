"""The element types that tensors may have, and conversions of host data to them."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphflow.errors import GraphError

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = (np.dtype(np.float16), BFLOAT16)
FLOATS = (*HALVES, np.dtype(np.float32), np.dtype(np.float64))
INTEGERS = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
# Keyed by themselves, so that aliases such as longlong resolve to one object.
_SUPPORTED = {dtype: dtype for dtype in (np.dtype(bool), *INTEGERS, *FLOATS)}


def as_dtype(dtype: Any) -> np.dtype:
    try:
        if dtype is not None:
            return _SUPPORTED[np.dtype(dtype)]
    except (TypeError, ValueError, KeyError):
        pass
    raise GraphError(
        f"{dtype!r} is not a tensor dtype. Use bool, an integer of 8 to 64 bits, float16, bfloat16, float32 or float64."
    )


def widened(dtype: np.dtype) -> np.dtype:
    """The type that an element has once it is loaded."""
    return np.dtype(np.float32) if dtype in HALVES else dtype


def cast_within_kind(values: ArrayLike, dtype: np.dtype, what: str) -> NDArray[Any]:
    """`values` as `dtype`. Floats may round, but nothing is truncated or wraps around."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise GraphError(f"{what} is not a rectangular array: {error}") from None
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, copy=False)
    kind = "f" if array.dtype == BFLOAT16 else array.dtype.kind
    if kind not in ("biuf" if dtype in FLOATS else "biu"):
        given = f"{array.dtype} values" if kind != "O" else f"a {type(values).__name__}"
        raise GraphError(f"{what} takes {dtype} values, and got {given}. Convert them first if that is what you mean.")
    if dtype not in FLOATS and kind != "b":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        for value in (int(array.min()), int(array.max())):
            if not low <= value <= high:
                raise GraphError(f"{what} takes {dtype} values, from {low:,} to {high:,}, and got {value:,}.")
    return array.astype(dtype)


def fitted(values: ArrayLike, dtype: np.dtype, shape: tuple[int, ...], what: str) -> NDArray[Any]:
    """`values` cast within their kind and broadcast to `shape`."""
    array = cast_within_kind(values, dtype, what)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise GraphError(f"{what} has shape {shape}, and an array of shape {array.shape} does not fit it.") from None
