"""Cuts: the ascending positions at which an axis is divided into parts, including both of its ends."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

import graphflow as gf

Ints = NDArray[np.int64]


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
