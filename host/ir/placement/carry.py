"""Carries a layout from one end of a link to the other, and counts what does not meet on one tile."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphflow.host.ir.function import Shape
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ops.cuts import Ints, ceil_div, numbered
from graphflow.host.ops.layout import Layout


def to_near(far: Layout, index: IndexMap | None, shape: Shape) -> Layout | None:
    """Each point goes where its element is. Points that fall outside go with the blocks at the edge."""
    if index is None:
        return far.reshaped(shape)
    if index.is_identity(far.shape):
        return far
    start, stop = np.zeros((len(far), len(shape)), np.int64), np.tile(np.array(shape, np.int64), (len(far), 1))
    kept = np.ones(len(far), bool)
    for axis, (loop, step, origin) in enumerate(_leading(index)):
        low, high = far.start[:, axis] - origin, far.stop[:, axis] - origin
        if loop is None:
            kept &= (low <= 0) & (high > 0)
            continue
        ends = far.start[:, axis] == 0, far.stop[:, axis] == far.shape[axis]
        if step < 0:
            low, high, step, ends = 1 - high, 1 - low, -step, ends[::-1]
        start[:, loop] = np.maximum(start[:, loop], np.where(ends[0], 0, ceil_div(low, step)))
        stop[:, loop] = np.minimum(stop[:, loop], np.where(ends[1], shape[loop], ceil_div(high, step)))
    return _if_whole(Layout(shape, start[kept], stop[kept], far.tile[kept]))


def to_far(near: Layout, index: IndexMap | None, shape: Shape) -> Layout | None:
    """Each element goes where its point is, and those that meet none go with the blocks at the edge.

    None if points on several tiles meet one element, as they do in a broadcast or a sum along an axis that is cut.
    """
    if index is None:
        return near.reshaped(shape)
    if index.is_identity(shape):
        return near
    start, stop = np.zeros((len(near), len(shape)), np.int64), np.tile(np.array(shape, np.int64), (len(near), 1))
    for axis, (loop, step, origin) in enumerate(_leading(index)):
        if loop is None:
            continue
        low, high = (origin + step * each[:, loop] + (step < 0) for each in (near.start, near.stop))
        ends = near.start[:, loop] == 0, near.stop[:, loop] == near.shape[loop]
        if step < 0:
            low, high, ends = high, low, ends[::-1]
        start[:, axis] = np.where(ends[0], 0, np.clip(low, 0, shape[axis]))
        stop[:, axis] = np.where(ends[1], shape[axis], np.clip(high, 0, shape[axis]))
    return _if_whole(Layout(shape, start, stop, near.tile))


class Fetched(NamedTuple):
    """The elements that each tile's points meet: those on the tile itself, and those on others."""

    local: NDArray[Any]
    remote: NDArray[Any]
    #: The most that a chip takes from other chips.
    crossing: float


def fetched(near: Layout, index: IndexMap | None, far: Layout | None, tiles: int, per_chip: int) -> Fetched:
    """With no layout for the far end, nothing of it is at hand."""
    if index is None:
        index, far = IndexMap.identity(near.shape), far and far.reshaped(near.shape)
    if far is near and index.is_identity(near.shape):
        return Fetched(np.bincount(near.tile, near.sizes, tiles), np.zeros(tiles), 0)
    steps, origin = index.array.T, np.array(index.origin, np.int64)
    forward, back = np.maximum(steps, 0), np.minimum(steps, 0)
    low = origin + near.start @ forward + (near.stop - 1) @ back
    high = origin + (near.stop - 1) @ forward + near.start @ back + 1
    hull = (high - low).prod(axis=1, dtype=np.float64)
    wanted = np.minimum(hull, (near.stop - near.start)[:, sorted(index.loops)].prod(axis=1))
    here, on_chip = np.zeros(len(near)), np.zeros(len(near))
    chips, chip = ceil_div(tiles, per_chip), near.tile // per_chip
    if far:
        own, other = _on_the_same_tile(near.tile, far.tile)
        here = np.bincount(own, _overlap(low[own], high[own], far.start[other], far.stop[other]), len(near)) / hull
    if far and chips > 1:
        first, last = np.tile(far.shape, (chips, 1)), np.zeros((chips, len(far.shape)), np.int64)
        np.minimum.at(first, far.tile // per_chip, far.start)
        np.maximum.at(last, far.tile // per_chip, far.stop)
        on_chip = _overlap(low, high, first[chip], last[chip]) / hull
    # However many of a chip's tiles want an element, it crosses once.
    different = min(np.prod([last - first + 1.0 for first, last in index.reach()]), wanted.sum())
    crossing = min(different, np.bincount(chip, wanted * (1 - on_chip)).max()) if chips > 1 else 0
    local, remote = (np.bincount(near.tile, wanted * part, tiles) for part in (here, 1 - here))
    return Fetched(local, remote, float(crossing))


def _leading(index: IndexMap) -> list[tuple[int | None, int, int]]:
    """For each axis: the loop that moves furthest along it, its step, and where it starts with the others halfway."""
    found: list[tuple[int | None, int, int]] = []
    for row, origin in zip(index.matrix, index.origin, strict=True):
        spans = [step * (size - 1) for step, size in zip(row, index.sizes, strict=True)]
        loop = max(range(len(row)), key=lambda each: abs(spans[each])) if any(spans) else None
        found.append((None, 0, origin) if loop is None else (loop, row[loop], origin + (sum(spans) - spans[loop]) // 2))
    return found


def _if_whole(layout: Layout) -> Layout | None:
    return layout if layout.is_whole else None


def _on_the_same_tile(a: Ints, b: Ints) -> tuple[Ints, Ints]:
    """Every pair of positions at which the two lists have one tile."""
    order = np.argsort(b, kind="stable")
    first, counts = np.searchsorted(b[order], a), np.bincount(b, minlength=int(a.max()) + 1)[a]
    own, place = numbered(counts)
    return own, order[first[own] + place]


def _overlap(low: Ints, high: Ints, start: Ints, stop: Ints) -> NDArray[np.float64]:
    return np.maximum(np.minimum(high, stop) - np.maximum(low, start), 0).prod(axis=1, dtype=np.float64)
