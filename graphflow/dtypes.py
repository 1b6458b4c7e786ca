"""The element types that tensors may have, and conversions of host data to them."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphflow.errors import GraphError

_INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
# Keyed by themselves, so that aliases such as longlong resolve to one object.
_NUMPY_DTYPES = {dtype: dtype for dtype in map(np.dtype, ["?", "f2", "f4", "f8", *_INTEGERS])}


def as_dtype(dtype: Any) -> np.dtype:
    if isinstance(dtype, str) and dtype == "bfloat16":
        # Importing it can take a second, so only programs that use it pay.
        import ml_dtypes

        dtype = ml_dtypes.bfloat16
    try:
        if dtype is not None:
            found = np.dtype(dtype)
            return found if is_bfloat16(found) else _NUMPY_DTYPES[found]
    except (TypeError, ValueError, KeyError):
        pass
    raise GraphError(
        f"{dtype!r} is not a tensor dtype. Use bool, an integer of 8 to 64 bits, float16, bfloat16, float32 or float64."
    )


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def is_half(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def widened(dtype: np.dtype) -> np.dtype:
    """The type that an element has once it is loaded."""
    return np.dtype(np.float32) if is_half(dtype) else dtype


def refuse_masked(values: object, what: object) -> None:
    """NumPy's conversions would drop the mask, and so expose whatever lies under it."""
    if isinstance(values, list | tuple):
        for item in values:
            if not isinstance(item, int | float):
                refuse_masked(item, what)
    elif type(values) is not np.ndarray and isinstance(values, np.ndarray) and np.ma.is_masked(values):
        raise GraphError(f"{what} cannot take masked elements. Say what they stand for, with array.filled(value).")


def cast_within_kind(values: ArrayLike, dtype: np.dtype, what: object) -> NDArray[Any]:
    """`values` as `dtype`. Floats may round, but nothing is truncated or wraps around. An error names `what`."""
    if type(values) is int and dtype.kind in "iu":
        # A counter or a token, written before every run. NumPy checks its range.
        with contextlib.suppress(OverflowError):
            return np.array(values, dtype)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise GraphError(f"{what} is not a rectangular array: {error}") from None
    refuse_masked(values, what)
    if array.dtype.kind in "fO" and isinstance(values, int | list | tuple):
        # NumPy has no one type for integers such as 10**30, or for 2**64 - 1 beside 1.
        exact = np.asarray(values, object)
        if exact.size and all(type(value) is int for value in exact.flat):
            with contextlib.suppress(OverflowError):
                array = exact.astype(np.float64 if is_float(dtype) else np.uint64)
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, copy=False)
    kind = "f" if is_float(array.dtype) else array.dtype.kind
    if kind not in ("biuf" if is_float(dtype) else "biu"):
        given = f"{array.dtype} values" if kind != "O" else f"a value of type {type(values).__name__}"
        raise GraphError(f"{what} takes {dtype} values, and got {given}. Convert them first if that is what you mean.")
    if not is_float(dtype) and kind != "b":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        for value in (int(array.min()), int(array.max())):
            if not low <= value <= high:
                raise GraphError(f"{what} takes {dtype} values, from {low:,} to {high:,}, and got {value:,}.")
    return array.astype(dtype)


def fitted(values: ArrayLike, dtype: np.dtype, shape: tuple[int, ...], what: object) -> NDArray[Any]:
    """`values` cast within their kind and broadcast to `shape`."""
    array = cast_within_kind(values, dtype, what)
    try:
        return array if array.shape == shape else np.broadcast_to(array, shape)
    except ValueError:
        raise GraphError(f"{what} has shape {shape}, and an array of shape {array.shape} does not fit it.") from None
