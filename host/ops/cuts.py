"""Cuts: the ascending positions at which an axis is divided into parts, including both of its ends."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import graphflow as gf

Ints = NDArray[np.int64]


def ceil_div(size: Any, part: Any) -> Any:
    """The quotient rounded up, exactly, of integers or arrays of them."""
    return -(-size // part)


def round_up(size: Any, multiple: Any) -> Any:
    return ceil_div(size, multiple) * multiple


def cuts_of(sizes: NDArray[Any]) -> Ints:
    """For parts of these sizes, laid end to end."""
    return np.append(0, np.cumsum(sizes))


def numbered(counts: Ints) -> tuple[Ints, Ints]:
    """For parts of those sizes, laid end to end: the part that each element is in, and its place there."""
    part = np.repeat(np.arange(len(counts)), counts)
    return part, np.arange(len(part)) - cuts_of(counts)[part]


def even_cuts(size: int, parts: int) -> Ints:
    """The ends of at most that many nearly equal parts, none of them empty unless `size` is 0."""
    parts = max(1, min(parts, size))
    return np.arange(parts + 1) * size // parts


def cuts_every(size: int, step: int) -> Ints:
    return np.append(np.arange(0, size, max(1, step)), size)


def spans(cuts: Ints) -> list[slice]:
    return [slice(start, stop) for start, stop in itertools.pairwise(cuts.tolist())]


def between(t: gf.Tensor, cuts: Ints, axis: int = 0) -> Sequence[gf.Tensor]:
    return t.slices(cuts[:-1], cuts[1:], axis)


def widest(cuts: Ints) -> int:
    return int(np.diff(cuts).max())
