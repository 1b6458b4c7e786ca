"""Cutting boxes until a piecewise-affine map is affine on each of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphflow.regions.arrays import Ints, ceil_div, enumerate_counts, take_rows
from graphflow.regions.boxes import Boxes

#: Gives each box's first point, and its strides (none negative), along the line that is being cut.
Projection = Callable[[Boxes], tuple[Ints, Ints]]


def cut_at_edges(boxes: Boxes, edges: Ints, project: Projection = lambda b: (b.offset, b.strides)) -> Boxes:
    """Boxes that each lie between two neighbours of the ascending `edges`."""
    return _cut(boxes, project, lambda _, at: np.searchsorted(edges, at, "right"), lambda _, index: edges[index])


def cut_into_digits(boxes: Boxes, weights: Ints) -> Boxes:
    """Boxes on which no digit of the offset carries, in the mixed radix `weights[space]`."""
    for modulus in weights.T:
        if (modulus > 1).any():
            boxes = _cut_at_multiples(boxes, modulus)
    return boxes


def map_digits(boxes: Boxes, weights: Ints, strides: Ints) -> Boxes:
    """Give each digit of the offset a new stride. Both tables have a row for each box, already cut into digits."""
    offset, new_strides = np.zeros_like(boxes.offset), np.zeros_like(boxes.strides)
    offset_rest, strides_rest = boxes.offset, boxes.strides
    for weight, stride in zip(weights.T, strides.T, strict=True):
        digit, offset_rest = np.divmod(offset_rest, weight)
        offset += digit * stride
        digit, strides_rest = np.divmod(strides_rest, weight[:, None])
        new_strides += digit * stride[:, None]
    return replace(boxes, offset=offset, strides=new_strides)


def _cut_at_multiples(boxes: Boxes, modulus: Ints) -> Boxes:
    def project(part: Boxes) -> tuple[Ints, Ints]:
        return part.offset % modulus[part.space], part.strides % modulus[part.space, None]

    done = []
    while len(boxes):
        # An axis that returns to the same remainder every `period` steps is factored, so that it is cut once
        # and not once a period.
        first, remainders = project(boxes)
        size = modulus[boxes.space]
        period = size[:, None] // np.gcd(size[:, None], remainders)
        periodic = (remainders > 0) & (boxes.shape >= 2 * period) & (first + boxes.reach(remainders) >= size)[:, None]
        factor = periodic.max(axis=1)
        done.append(boxes.where(~factor))
        rows = np.flatnonzero(factor)
        if not len(rows):
            break
        axis = periodic[rows].argmax(axis=1)
        boxes = _factored(boxes[rows], axis, period[rows, axis])
    return _cut(
        Boxes.concatenate(done),
        project,
        lambda space, at: at // modulus[space],
        lambda space, index: (index + 1) * modulus[space],
    )


def _factored(boxes: Boxes, axis: Ints, period: Ints) -> Boxes:
    """Turn an axis of length n into two, of n // period and period, plus a box for what is left over."""
    each = np.arange(len(boxes))
    length = boxes.shape[each, axis]
    whole = length // period
    body = boxes.slabs(each, axis, each * 0, period).padded(boxes.rank + 1)
    body.shape[:, 0] = whole
    body.strides[:, 0] = boxes.strides[each, axis] * period
    body.steps[:, 0] = boxes.steps[each, axis] * period
    rest = np.flatnonzero(length % period)
    return Boxes.concatenate([body, boxes.slabs(rest, axis[rest], (whole * period)[rest], length[rest])])


def _cut(
    boxes: Boxes, project: Projection, part_of: Callable[[Ints, Ints], Ints], end_of: Callable[[Ints, Ints], Ints]
) -> Boxes:
    """Cut along the widest stride at every edge crossed. A slab that straddles an edge is left for the next round,
    with one axis fewer."""
    done = []
    while len(boxes):
        first, strides = project(boxes)
        reach = boxes.reach(strides)
        part = part_of(boxes.space, first)
        crossed = part_of(boxes.space, first + reach) - part
        done.append(boxes.where(crossed == 0))
        rows = np.flatnonzero(crossed)
        if not len(rows):
            break
        axis = take_rows(strides * (boxes.shape > 1), rows).argmax(axis=1)
        stride, length = strides[rows, axis], boxes.shape[rows, axis]
        slab_reach = reach[rows] - (length - 1) * stride
        every_slab = (slab_reach >= stride) | (crossed[rows] >= length)

        # Otherwise each edge gives two cuts, before and after the one slab that may straddle it.
        row, rank = enumerate_counts(np.where(every_slab, length, 2 * crossed[rows] + 1))
        box = rows[row]
        edge = end_of(boxes.space[box], part[box] + np.minimum(rank // 2, crossed[box] - 1))
        before = edge - first[box] - np.where(rank % 2, 0, slab_reach[row])
        stop = np.where(rank == 2 * crossed[box], length[row], np.clip(ceil_div(before, stride[row]), 0, length[row]))
        stop = np.where(every_slab[row], rank + 1, stop)
        # Several edges may fall in one slab, so the cuts of a box are made to ascend.
        floor = np.cumsum(length)[row] - length[row]
        stop = np.maximum.accumulate(stop + floor) - floor
        start = np.where(rank == 0, 0, np.roll(stop, 1))
        keep = start < stop
        boxes = boxes.slabs(box[keep], axis[row[keep]], start[keep], stop[keep])
    return Boxes.concatenate(done)
