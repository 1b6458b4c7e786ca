"""Host memory that starts on a cache line."""

from __future__ import annotations

import numpy as np

from graphflow.regions.arrays import Array

CACHE_LINE = 64


def aligned_zeros(nbytes: int) -> Array:
    """Zeroed bytes. The system supplies a large buffer's pages only as they are touched."""
    raw = np.zeros(nbytes + CACHE_LINE, np.uint8)
    start = -address_of(raw) % CACHE_LINE
    return raw[start:][:nbytes]


def aligned_copy(array: Array) -> Array:
    """A read-only, row-major copy."""
    copy = aligned_zeros(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    copy.flags.writeable = False
    return copy


def address_of(array: Array) -> int:
    return array.ctypes.data
