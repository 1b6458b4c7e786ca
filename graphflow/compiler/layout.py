"""Whether a view can be used where it lies: on the host, and on a tile."""

from __future__ import annotations

import numpy as np

from graphflow.compiler.schedule import Access, Placement
from graphflow.regions.arrays import Ints, Mask, row_major_strides, totals
from graphflow.regions.boxes import Boxes


def contiguous_views(access: Access) -> tuple[Mask, Ints, Ints]:
    """For each view, whether it is one ascending run of one variable; if so, which variable and from what offset."""
    boxes, views = access.boxes, len(access.shape)
    origin = boxes.offset - boxes.position
    variable, offset = np.zeros(views, np.int64), np.zeros(views, np.int64)
    variable[boxes.item], offset[boxes.item] = boxes.space, origin
    astray = (boxes.strides != boxes.steps).any(axis=1) | (origin != offset[boxes.item])
    astray |= boxes.space != variable[boxes.item]
    return totals(boxes.item, astray, views) == 0, variable, offset


def packed_on_tile(access: Access, view: Ints, tile: Ints, placement: Placement) -> Mask:
    """For views that lie wholly on the given tiles, whether each is contiguous there.

    A tile packs its share of a variable in storage order. So a block of a matrix is contiguous on a tile that holds
    just that block, although it is not in the matrix.
    """
    packed = contiguous_views(access)[0][view]
    others = np.flatnonzero(~packed)
    if not len(others):
        return packed
    boxes = access.boxes.where(np.isin(access.boxes.item, view[others]))
    boxes = boxes[np.lexsort((boxes.position, boxes.item))]
    end = boxes.offset + boxes.reach(boxes.strides) + 1

    disordered = ((boxes.steps != row_major_strides(boxes.shape)) & (boxes.shape > 1)).any(axis=1)
    inner_reach = np.cumsum(((boxes.shape - 1) * boxes.strides)[:, ::-1], axis=1)[:, ::-1]
    inner_reach -= (boxes.shape - 1) * boxes.strides
    disordered |= ((boxes.strides <= inner_reach) & (boxes.shape > 1)).any(axis=1)
    follows = boxes.item[1:] == boxes.item[:-1]
    disordered[1:] |= follows & ((boxes.space[1:] != boxes.space[:-1]) | (boxes.offset[1:] < end[:-1]))
    others = others[totals(boxes.item, disordered, len(access.shape))[view[others]] == 0]

    first, last = np.searchsorted(boxes.item, view[others]), np.searchsorted(boxes.item, view[others], "right") - 1
    start = boxes.offset[first]
    hulls = placement.keys.intervals(Boxes.of_runs(boxes.space[first], start, end[last] - start, others, start * 0))
    held = totals(hulls.label, placement.owners.held_within(hulls.labelled(tile[hulls.label])), len(view))
    packed[others] = held[others] == access.view_bytes[view[others]]
    return packed
