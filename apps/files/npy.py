"""One NumPy array, alone in a .npy file or inside a .npz file."""

from __future__ import annotations

import math
import warnings
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from graphflow.apps.files.casting import cast_values
from graphflow.apps.files.errors import InputError
from graphflow.apps.files.limits import check_entries
from graphflow.apps.files.source import damaged

_CHUNK_BYTES = 1 << 22


def read_npy(stream: IO[bytes], name: str, *, allow_word: bool = False) -> np.ndarray:
    """An array of numbers or, with `allow_word`, one short string.

    numpy.load allocates what the header claims. This grows only with the bytes that are really there.
    """
    shape, fortran_order, dtype = _read_header(stream, name)
    is_word = allow_word and dtype.kind in "SU" and shape == () and 0 < dtype.itemsize <= 64
    if dtype.kind not in "biufc" and not is_word:
        held = "pickled Python objects, which are never loaded" if dtype.hasobject else f"values of type {dtype}"
        raise InputError(
            f"{name} holds {held}. Save an array of numbers with numpy.save, "
            "or a sparse matrix with scipy.sparse.save_npz."
        )
    if len(shape) > 32 or any(size < 0 or isinstance(size, bool) for size in shape):
        raise damaged(name, "its shape is impossible")
    check_entries(name, math.prod(max(size, 1) for size in shape))

    wanted, data = math.prod(shape) * dtype.itemsize, bytearray()
    while chunk := stream.read(min(wanted - len(data), _CHUNK_BYTES)):
        data += chunk
    if len(data) < wanted:
        raise damaged(name, f"its header calls for {wanted:,} bytes of data, but it has {len(data):,}")
    # Reading to the end also makes a compressed stream verify its checksum.
    if stream.read(1):
        raise InputError(f"{name} has more data than its header describes. Save one array in it, with numpy.save.")
    return np.frombuffer(data, dtype=dtype).reshape(shape, order="F" if fortran_order else "C")


def as_floating(values: np.ndarray, name: str) -> np.ndarray:
    """Float64 or complex128, except that float32 stays, at half the memory."""
    single = values.dtype.kind == "f" and values.dtype.itemsize == 4
    return cast_values(values, np.float32 if single else np.float64, name)


def _read_header(stream: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        with warnings.catch_warnings(action="ignore"):
            if npy_format.read_magic(stream) == (1, 0):
                return npy_format.read_array_header_1_0(stream)
            return npy_format.read_array_header_2_0(stream)
    except Exception as error:  # The header is Python syntax, and its parsers fail in many ways.
        raise damaged(name, "its .npy header cannot be read") from error
