"""Three-dimensional tensors cut into grids of blocks, for the ops that only move data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

import graphflow as gf
from graphflow.host.ops.cuts import Ints, even_cuts, spans, widest
from graphflow.host.ops.layout import Layout
from graphflow.host.ops.placement import buffer_bytes

#: A grid with more blocks than this for each tile is not followed.
_BLOCKS_A_TILE = 4


class Grid(NamedTuple):
    """Where each axis of an (outer, rows, inner) tensor is cut, and the tile of each block."""

    outer: Ints
    rows: Ints
    inner: Ints
    tiles: Ints

    def columns(self) -> Iterator[tuple[tuple[slice, slice, slice], Ints]]:
        """For each stack of blocks that differ only in their rows: its index in the tensor, and its tiles."""
        for (i, outer), (j, inner) in itertools.product(enumerate(spans(self.outer)), enumerate(spans(self.inner))):
            yield (outer, slice(None), inner), self.tiles[i, :, j]

    @property
    def layout(self) -> Layout:
        """The blocks in row-major order, so that those which the host can join follow one another."""
        at = np.indices(self.tiles.shape).reshape(3, -1)
        start, stop = (np.column_stack([cuts[i + end] for cuts, i in zip(self[:3], at, strict=True)]) for end in (0, 1))
        return Layout([int(cuts[-1]) for cuts in self[:3]], start, stop, self.tiles.ravel())

    @property
    def sizes(self) -> dict[str, Ints]:
        """The state that tells a pitched codelet the size of each block."""
        _, rows, width = (self.layout.stop - self.layout.start).T
        return {"rows": rows, "width": width}

    def beside(self, rows: gf.Tensor) -> Sequence[gf.Tensor]:
        """For each block, its strip of an (outer, n, inner) tensor."""
        blocks = self.layout
        return rows.slices(blocks.start.T[::2], blocks.stop.T[::2], (0, 2))

    @property
    def width(self) -> int:
        """The most elements that a block has for one row."""
        return widest(self.outer) * widest(self.inner)

    @property
    def most_blocks(self) -> int:
        """On any one tile."""
        return int(np.bincount(self.tiles.ravel()).max())


def even_grid(graph: gf.Graph, shape: Sequence[int], parts: int, axes: Sequence[int]) -> Grid:
    """About that many blocks. An axis is cut only when those before it in `axes` can be cut no further."""
    cuts = [even_cuts(size, 1) for size in shape]
    for axis in axes:
        cuts[axis] = even_cuts(shape[axis], parts)
        parts //= len(cuts[axis]) - 1
    counts = [len(at) - 1 for at in cuts]
    tiles = np.arange(np.prod(counts)).reshape(counts) % graph.target.num_tiles
    return Grid(cuts[0], cuts[1], cuts[2], tiles)


def grid_of(graph: gf.Graph, t: gf.Tensor) -> Grid:
    """The grid nearest to the layout of `t`, or an even one if that would crowd some tiles."""
    count, layout = graph.target.num_tiles, Layout.of(graph, t)
    if layout and (grid := _nearest(layout, _BLOCKS_A_TILE * count)):
        sizes = np.einsum("i,j,k->ijk", *map(np.diff, grid[:3]))
        most = np.bincount(grid.tiles.ravel(), sizes.ravel()).max()
        if most * t.dtype.itemsize <= buffer_bytes(graph) or most <= 1.5 * layout.share:
            return grid
    return even_grid(graph, t.shape, min(count, t.size // 64), (0, 1, 2))


def _nearest(layout: Layout, most: int) -> Grid | None:
    """Each axis is cut as its first line is, and a cell goes to the tile of its middle. None for over `most` cells."""
    cuts, covered = [], []
    for axis, size in enumerate(layout.shape):
        line = layout[np.flatnonzero(~np.delete(layout.start, axis, 1).any(axis=1))].on_axes([axis]).merged()
        cuts.append(at := np.append(line.start[:, 0], size))
        covered.append([np.searchsorted((at[:-1] + at[1:]) // 2, end[:, axis]) for end in (layout.start, layout.stop)])
    if math.prod(len(at) - 1 for at in cuts) > most:
        return None
    # Each block marks the corners of the cells that it covers, and running sums fill them in.
    marks = np.zeros([len(at) for at in cuts], np.int64)
    for corner in itertools.product((0, 1), repeat=3):
        index = tuple(ends[end] for ends, end in zip(covered, corner, strict=True))
        np.add.at(marks, index, layout.tile * (-1) ** sum(corner))
    return Grid(cuts[0], cuts[1], cuts[2], marks.cumsum(0).cumsum(1).cumsum(2)[:-1, :-1, :-1])
