"""Loads and stores for a loop over a row whose length need not be a whole number of vectors."""

from typing import Any

from graphflow import simd

#: Fixed, so that the order of a sum does not depend on the host.
LANES = 16


def take(array: Any, index: int, left: int, fill: Any) -> Any:
    """The vector at `index`, with `fill` in the lanes past the `left` elements that remain."""
    if left >= LANES:
        return simd.load(array, index, LANES)
    return simd.where(simd.iota(LANES) < left, simd.load_first(array, index, left, LANES), fill)


def put(array: Any, index: int, left: int, vector: Any) -> None:
    """Stores the vector at `index`, or as much of it as the `left` elements that remain."""
    if left >= LANES:
        simd.store(array, index, vector)
    else:
        simd.store_first(array, index, left, vector)
