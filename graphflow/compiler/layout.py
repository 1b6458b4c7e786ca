"""Whether a view can be used where it lies: on the host, and on a tile."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphflow.compiler.schedule import Access
from graphflow.regions.arrays import Ints, Mask, members, row_major_strides, totals
from graphflow.regions.boxes import Boxes
from graphflow.regions.keys import KeySpace
from graphflow.regions.owners import Owners
from graphflow.regions.tile_maps import Homes


def contiguous_views(access: Access) -> tuple[Mask, Ints, Ints]:
    """For each view, whether it is one ascending run of one variable; if so, which variable and from what offset."""
    boxes, views = access.boxes, len(access.shape)
    origin = boxes.offset - boxes.position
    variable, offset = np.zeros(views, np.int64), np.zeros(views, np.int64)
    variable[boxes.item], offset[boxes.item] = boxes.space, origin
    astray = (boxes.strides != boxes.steps).any(axis=1) | (origin != offset[boxes.item])
    astray |= boxes.space != variable[boxes.item]
    return totals(boxes.item, astray, views) == 0, variable, offset


def pitched_views(access: Access) -> tuple[Mask, Ints]:
    """For each view, whether it is one box that is the leading corner of a contiguous array; if so, that array's shape.

    `contiguous_views` gives its variable and its offset.
    """
    pitched, shape, itemsize = np.zeros(len(access.shape), bool), access.shape.copy(), access.dtype.itemsize
    boxes = access.boxes.where(np.bincount(access.boxes.item, minlength=len(shape))[access.boxes.item] == 1)
    if not len(boxes) or shape.shape[1] < 2:
        return pitched, shape
    boxes = boxes.simplified()
    sizes, long = shape[boxes.item], boxes.shape > 1
    packed = row_major_strides(sizes, itemsize)
    # The box's axes are runs of the view's, in the same order.
    starts_an_axis = (boxes.steps[:, :, None] == packed[:, None, :]).any(axis=2)
    starts_an_axis[:, -1] |= boxes.steps[:, -1] == 1
    regular = (~long | (starts_an_axis & (boxes.steps == row_major_strides(boxes.shape)))).all(axis=1)
    regular &= (boxes.strides[:, -1] == 1) | (itemsize == 1)
    # Each of the view's axes lies in the outermost of the box's whose step is no longer than its own.
    within = (long[:, None, :] & (boxes.steps[:, None, :] <= packed[:, :, None])).argmax(axis=2)
    stride, step = (np.take_along_axis(table, within, axis=1) for table in (boxes.strides, boxes.steps))
    strides = np.maximum(stride * (packed // np.maximum(step, 1)), 1)
    regular &= (strides[:, -1] == itemsize) & (stride[:, -1] > 0) | (sizes[:, -1] == 1)
    strides[:, -1] = itemsize
    pitches, rest = np.divmod(strides[:, :-1], strides[:, 1:])
    regular &= ((rest == 0) & (pitches >= sizes[:, 1:]) & (stride[:, :-1] > 0)).all(axis=1)
    pitched[boxes.item[regular]], shape[boxes.item[regular], 1:] = True, pitches[regular]
    return pitched, shape


def pitched_on_tile(access: Access, view: Ints, tile: Ints, homes: Homes) -> Mask:
    """For views that lie wholly on the given tiles, whether each is part of the one block that its tile holds."""
    pitched, variable = pitched_views(access)[0][view], contiguous_views(access)[1][view]
    for index in np.unique(variable[pitched]).tolist():
        (tile_map, first_tile), own = homes.of_variable[index], pitched & (variable == index)
        strokes = tile_map.strokes
        alone = (np.bincount(strokes.item) == 1) & (
            totals(strokes.item, strokes.size, tile_map.tiles) == tile_map.bytes_by_tile
        )
        pitched[own] = alone[tile[own] - first_tile]
    return pitched


def packed_on_tile(access: Access, view: Ints, tile: Ints, keys: KeySpace, owners: Owners) -> Mask:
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
    hulls = Boxes.of_runs(boxes.space[first], start, end[last] - start, tile[others], start * 0)
    packed[others] = _held(hulls, keys, owners) == access.view_bytes[view[others]]
    return packed


def _held(runs: Boxes, keys: KeySpace, owners: Owners) -> Ints:
    """How many bytes of each run are on the tile that is its item."""
    # A run would cut across bands, and so is compared with its tile's blocks instead.
    in_bands = np.isin(runs.space, [index for index in set(runs.space.tolist()) if index in keys.bands])
    plain = keys.intervals(replace(runs, item=np.arange(len(runs))).where(~in_bands))
    held = totals(plain.label, owners.held_within(plain.labelled(runs.item[plain.label])), len(runs))
    for index in np.unique(runs.space[in_bands]).tolist():
        blocks = keys.boxes(owners.held[keys.variable(owners.held.start) == index]).as_sets()
        blocks, own = blocks[np.argsort(blocks.item)], np.flatnonzero(runs.space == index)
        run, block = members(blocks.item, runs.item[own])
        blocks, start, size = blocks[block], runs.offset[own[run]], runs.size[own[run]]
        held += totals(own[run], _below(blocks, start + size) - _below(blocks, start), len(runs))
    return held


def _below(blocks: Boxes, limit: Ints) -> Ints:
    """How many points of each simplified block are below its limit."""
    count, rest = np.zeros(len(blocks), np.int64), np.maximum(limit - blocks.offset, 0)
    for length, stride, inner in zip(blocks.shape.T, blocks.strides.T, row_major_strides(blocks.shape).T, strict=True):
        whole = np.where(length > 1, np.minimum(rest // np.maximum(stride, 1), length), 0)
        count += whole * inner
        rest = (rest - whole * stride) * (whole < length)
    return count + (rest > 0)
