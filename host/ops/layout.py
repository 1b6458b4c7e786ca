"""A layout: the blocks that a tensor is cut into, and the tile of each."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.host.ops.cuts import Ints, ceil_div, even_cuts, numbered

#: With more blocks a tile than this, starting a vertex for each costs more than following them saves.
MOST_BLOCKS = 16
#: A tile is given at least this much of a tensor, as `Graph.map_linearly` has it.
LEAST_BYTES = 128


class Layout:
    """Block `i` runs from `start[i]` up to `stop[i]` along each axis, and is on `tile[i]`. Equal layouts hash alike.

    A tile may have several: a run in row-major order is part of a row, some whole rows, and part of another.
    """

    def __init__(self, shape: Sequence[int], start: Ints, stop: Ints, tile: Ints) -> None:
        filled = (stop > start).all(axis=1)
        self.shape = tuple(shape)
        self.start, self.stop, self.tile = (each if filled.all() else each[filled] for each in (start, stop, tile))
        self._reshaped: dict[tuple[int, ...], Layout | None] = {self.shape: self}
        self._parts: dict[tuple[int, ...], Ints | None] = {}

    @staticmethod
    def grid(shape: Sequence[int], parts: Sequence[int], target: gf.Target | None = None) -> Layout:
        """Each axis in that many nearly equal parts, with the blocks on the first tiles in row-major order.

        If the `target` has a mesh with room for it, each row of blocks starts a row of tiles.
        """
        cuts = [even_cuts(size, count) for size, count in zip(shape, parts, strict=True)]
        count = math.prod(len(at) - 1 for at in cuts)
        index = np.indices([len(at) - 1 for at in cuts]).reshape(len(cuts), count)
        start, stop = (
            np.array([at[i + end] for at, i in zip(cuts, index, strict=True)], np.int64).reshape(-1, count).T
            for end in (0, 1)
        )
        tile, cut = np.arange(count), [len(at) - 1 for at in cuts if len(at) > 2]
        if target and target.grid and len(cut) > 1 and cut[-1] <= target.grid.width:
            spaced = tile // cut[-1] * target.grid.width + tile % cut[-1]
            tile = spaced if spaced[-1] < target.num_tiles else tile
        return Layout(shape, start, stop, tile)

    @staticmethod
    def linear(shape: Sequence[int], tiles: int, grain: int, least: int) -> Layout:
        """Runs in row-major order of whole grains, and of `least` elements or more, as `Graph.map_linearly` has it."""
        size = math.prod(shape)
        grains = ceil_div(size, grain)
        most = max(1, ceil_div(grains, tiles), ceil_div(grains, max(1, grains // max(1, ceil_div(least, grain)))))
        cuts = np.minimum(even_cuts(grains, ceil_div(grains, most)) * grain, size)
        flat = Layout((size,), cuts[:-1, None], cuts[1:, None], np.arange(len(cuts) - 1))
        layout = flat._unflattened(0, shape)
        layout._reshaped[flat.shape] = flat
        return layout

    @staticmethod
    def of(graph: gf.Graph, t: gf.Tensor, most: int = MOST_BLOCKS) -> Layout | None:
        """A tensor's own, unless it has more than `most` blocks a tile, or is not all on this graph's tiles."""
        blocks = graph.get_tile_blocks(t) if t.size else None
        if blocks is None or blocks[0].min() < 0:
            return None
        layout = _merged(t.shape, *(np.asarray(each, np.int64).tobytes() for each in blocks))
        return layout if len(layout) <= most * layout.tiles else None

    @staticmethod
    def joined(parts: Sequence[Layout]) -> Layout:
        columns = ([getattr(part, name) for part in parts] for name in ("start", "stop", "tile"))
        return Layout(parts[0].shape, *map(np.concatenate, columns))

    def add(self, graph: gf.Graph, dtype: DTypeLike, name: str, *, temporary: bool = False) -> gf.Tensor:
        """A new variable with this layout, stored in row-major order."""
        t = graph.add_variable(dtype, self.shape, name, temporary)
        self.apply(graph, t)
        return t

    def apply(self, graph: gf.Graph, t: gf.Tensor) -> None:
        layout = self.runs or self
        graph.set_tile_mapping(layout.blocks_of(t.reshape(layout.shape)), layout.tile)

    def blocks_of(self, t: gf.Tensor) -> Sequence[gf.Tensor]:
        return t.slices(self.start.T, self.stop.T, tuple(range(t.ndim)))

    # Figures

    def __len__(self) -> int:
        return len(self.tile)

    def __bool__(self) -> bool:
        return True

    @cached_property
    def sizes(self) -> Ints:
        """The elements in each block."""
        return (self.stop - self.start).prod(axis=1)

    @cached_property
    def share(self) -> int:
        """The most elements on a tile."""
        return int(np.bincount(self.tile, self.sizes).max(initial=0))

    @cached_property
    def tiles(self) -> int:
        """How many hold some of it."""
        return int(np.count_nonzero(np.bincount(self.tile)))

    @cached_property
    def rows(self) -> int:
        """The runs that its blocks are in row-major order, if none is joined to another."""
        sides = self.stop - self.start
        is_cut_later = np.cumsum((sides < self.shape)[:, ::-1], axis=1)[:, ::-1] > (sides < self.shape)
        return int(np.where(is_cut_later, sides, 1).prod(axis=1).sum())

    @cached_property
    def largest(self) -> tuple[int, ...]:
        """The shape of its largest block."""
        return tuple((self.stop - self.start)[self.sizes.argmax()].tolist())

    def parts_along(self, axes: Sequence[int]) -> Ints | None:
        """If all the blocks cut those axes into the same parts: which part each has."""
        if (axes := tuple(axes)) not in self._parts:
            self._parts[axes] = self._parts_along(axes)
        return self._parts[axes]

    def _parts_along(self, axes: Sequence[int]) -> Ints | None:
        ranges, widths = self.on_axes(axes), [self.shape[axis] for axis in axes]
        corners = np.ravel_multi_index(tuple(ranges.start.T), widths) if widths else self.tile * 0
        _, first, part = np.unique(corners, return_index=True, return_inverse=True)
        return part if (ranges.stop == ranges.stop[first[part]]).all() and ranges[first].is_whole else None

    @property
    def is_whole(self) -> bool:
        """Whether it has as many elements as its shape, which a layout that was carried along a map need not."""
        return int(self.sizes.sum()) == math.prod(self.shape)

    @property
    def runs(self) -> Layout | None:
        """The layout of the flattened tensor, if each tile has a few runs of it."""
        return self.reshaped((math.prod(self.shape),))

    @cached_property
    def _key(self) -> tuple[tuple[int, ...], bytes]:
        table = np.column_stack([self.start, self.stop, self.tile])
        return self.shape, hashlib.sha256(table[self._order()].tobytes()).digest()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Layout) and self._key == other._key)

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"<Layout of {list(self.shape)} on {self.tiles:,} tiles, in blocks of up to {list(self.largest)}>"

    # Others from this one

    def __getitem__(self, blocks: Ints) -> Layout:
        return Layout(self.shape, self.start[blocks], self.stop[blocks], self.tile[blocks])

    def on_axes(self, axes: Sequence[int]) -> Layout:
        """With the axes in that order. Blocks that differ only along one that is left out then coincide."""
        axes = list(axes)
        return Layout([self.shape[axis] for axis in axes], self.start[:, axes], self.stop[:, axes], self.tile)

    def rotated(self, first: int, tiles: int) -> Layout:
        """On the tiles from `first`, wrapping round."""
        return Layout(self.shape, self.start, self.stop, (self.tile + first) % tiles) if first else self

    def slab(self, axis: int, part: int, parts: int) -> Layout:
        """One of that many parts of each block."""
        start, stop, length = self.start.copy(), self.stop.copy(), self.stop[:, axis] - self.start[:, axis]
        start[:, axis], stop[:, axis] = (self.start[:, axis] + length * end // parts for end in (part, part + 1))
        return Layout(self.shape, start, stop, self.tile)

    def reshaped(self, shape: Sequence[int]) -> Layout | None:
        """None if that would break it into many more blocks, as flattening a grid does."""
        shape = tuple(shape)
        if shape not in self._reshaped:
            self._reshaped[shape] = self._reshape(shape)
        return self._reshaped[shape]

    def merged(self) -> Layout:
        """With a tile's neighbouring blocks joined where they make a block, and all in row-major order."""
        start, stop, tile = self.start, self.stop, self.tile
        for axis in reversed(range(len(self.shape))):
            if np.bincount(tile).max(initial=0) < 2:
                break
            others = np.column_stack([np.delete(start, axis, 1), np.delete(stop, axis, 1), tile])
            turned = [*range(axis), *range(axis + 1, len(self.shape)), axis]
            corners = start[:, turned] @ _strides([self.shape[k] for k in turned])
            order = np.argsort(tile * np.int64(math.prod(self.shape)) + corners)
            start, stop, tile, others = start[order], stop[order], tile[order], others[order]
            follows = (others[1:] == others[:-1]).all(axis=1) & (start[1:, axis] == stop[:-1, axis])
            first, last = np.append(True, ~follows), np.append(~follows, True)
            start, stop, tile = start[first], stop[last], tile[first]
        layout = Layout(self.shape, start, stop, tile)
        return layout[layout._order()]

    def _order(self) -> Ints:
        return np.lexsort((self.tile, self.start @ _strides(self.shape)))

    def _reshape(self, shape: tuple[int, ...]) -> Layout | None:
        layout = self
        for axis, (count, sizes) in reversed(_groups(self.shape, shape)):
            flat = layout._flattened(axis, count)
            if flat is None:
                return None
            layout = (flat.merged() if count > 1 else flat)._unflattened(axis, sizes)
        return layout if len(layout) <= max(len(self), MOST_BLOCKS * self.tiles) else None

    def _flattened(self, axis: int, count: int) -> Layout | None:
        """With that many axes from `axis` as one. With none, it gains an axis of length 1."""
        start, stop, tile, shape = self.start, self.stop, self.tile, list(self.shape)
        if not count:
            return Layout(
                [*shape[:axis], 1, *shape[axis:]], np.insert(start, axis, 0, 1), np.insert(stop, axis, 1, 1), tile
            )
        for outer in reversed(range(axis, axis + count - 1)):
            width = shape.pop(outer + 1)
            shape[outer] *= width
            whole = stop[:, outer + 1] - start[:, outer + 1] == width
            rows = np.where(whole, 1, stop[:, outer] - start[:, outer])
            if rows.sum() > len(self) + self.tiles:
                return None
            block, within = numbered(rows)
            row = start[block, outer] + within
            start, stop, tile = start[block], stop[block], tile[block]
            stop[:, outer + 1] += np.where(whole[block], stop[:, outer] - 1, row) * width
            start[:, outer + 1] += row * width
            start, stop = np.delete(start, outer, 1), np.delete(stop, outer, 1)
        return Layout(shape, start, stop, tile)

    def _unflattened(self, axis: int, sizes: Sequence[int]) -> Layout:
        """With one axis as several, or with none if its length is 1."""
        if not len(sizes):
            return self.on_axes([other for other in range(len(self.shape)) if other != axis])
        layout = self
        for at, size in enumerate(sizes[:-1], axis):
            width, first, last = layout.shape[at] // size, layout.start[:, at], layout.stop[:, at]
            # Part of a row, whole rows, and part of a row. Any may be empty.
            head = np.minimum(ceil_div(first, width) * width, last)
            tail = np.maximum(last // width * width, head)
            first, last = np.concatenate([first, head, tail]), np.concatenate([head, tail, last])
            start, stop = (np.insert(np.tile(each, (3, 1)), at, 0, 1) for each in (layout.start, layout.stop))
            start[:, at], start[:, at + 1] = np.divmod(first, width)
            stop[:, at], stop[:, at + 1] = np.add(np.divmod(last - 1, width), 1) * (last > first)
            layout = Layout(
                (*layout.shape[:at], size, width, *layout.shape[at + 1 :]), start, stop, np.tile(layout.tile, 3)
            )
        return layout if layout is self else layout[layout._order()]


@lru_cache(maxsize=64)
def _merged(shape: tuple[int, ...], tiles: bytes, starts: bytes, stops: bytes) -> Layout:
    """Like layers get one object, and with it all that has been worked out about it."""
    tile, start, stop = (np.frombuffer(each, np.int64) for each in (tiles, starts, stops))
    return Layout(shape, start.reshape(len(tile), len(shape)), stop.reshape(len(tile), len(shape)), tile).merged()


def _strides(shape: Sequence[int]) -> Ints:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


def _groups(old: Sequence[int], new: Sequence[int]) -> list[tuple[int, tuple[int, Sequence[int]]]]:
    """The stretches of axes that a reshape keeps apart: where each starts, how many it has, and its new sizes."""
    groups, i, j = [], 0, 0
    while i < len(old) or j < len(new):
        ones = old[i : i + 1] == (1,), new[j : j + 1] == (1,)
        m, n = (int(ones[0]), int(ones[1])) if any(ones) else (1, 1)
        while (before := math.prod(old[i : i + m])) != (after := math.prod(new[j : j + n])):
            m, n = m + (before < after), n + (after < before)
        groups.append((i, (m, new[j : j + n])))
        i, j = i + m, j + n
    return groups
