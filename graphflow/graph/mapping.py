"""The record of which tile holds what, and the questions that it answers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from graphflow.graph.blocks import blocks_of
from graphflow.graph.storage import Variable
from graphflow.graph.strided import View, packed_strides
from graphflow.graph.views import Views, view_pattern
from graphflow.regions.arrays import Ints, ceil_div, ints, run_starts
from graphflow.regions.boxes import Boxes
from graphflow.regions.digests import Memo, digest
from graphflow.regions.intervals import Intervals
from graphflow.regions.owners import UNMAPPED
from graphflow.regions.tile_maps import Home, TileMap, split_by_tile

#: `map_linearly` gives a tile at least this much.
MIN_TILE_BYTES = 128
#: A view of a box with several axes costs about as much as this many runs do.
_RUNS_A_BOX = 32


class _Strokes(NamedTuple):
    """Sets of one variable's bytes. Their items are tiles, counted from `first_tile`."""

    boxes: Boxes
    digest: bytes
    first_tile: int


#: Strokes, each for the variable in some place of a list.
_Painted = list[tuple[int, _Strokes]]


class Mapping:
    """Assignments are only noted as they are made, and resolved together when an answer is needed.

    Answers are kept under the patterns of the views and the mappings, so like variables share them and none goes stale.
    """

    def __init__(self) -> None:
        self._pending: list[tuple[View | Views, Ints]] = []
        #: For each variable. Later ones override earlier ones.
        self._strokes: dict[int, list[_Strokes]] = defaultdict(list)
        #: The variable of each of those, in the order that they were recorded.
        self._recorded: list[int] = []
        self._homes: dict[Variable, Home] = {}
        self._tile_maps: WeakValueDictionary[bytes, TileMap] = WeakValueDictionary()
        self._memo = Memo()

    def checkpoint(self) -> Callable[[], None]:
        """A function that forgets all the assignments made from now on."""
        pending, waiting, recorded = self._pending, len(self._pending), len(self._recorded)

        def restore() -> None:
            # Those that were waiting may since have been resolved along with later ones, and so wait again.
            self._pending = pending[:waiting]
            while len(self._recorded) > recorded:
                self._strokes[self._recorded.pop()].pop()
                self._homes.clear()

        return restore

    def assign(self, views: View | Views, tiles: Ints) -> None:
        self._pending.append((views, tiles))

    def assign_each(self, view: View, tiles: Ints) -> None:
        """Map every element to its entry of `tiles`, which has the view's shape. Broadcast axes cost nothing."""
        if not tiles.size:
            return
        varying = [axis for axis, n in enumerate(tiles.shape) if n > 1 and tiles.strides[axis]]
        constant = [axis for axis in range(tiles.ndim) if axis not in varying]
        flat = tiles[tuple(slice(None) if axis in varying else 0 for axis in range(tiles.ndim))].ravel()
        rows = view.permuted(varying + constant).reshaped((len(flat), *(tiles.shape[axis] for axis in constant)))
        start = run_starts(flat)
        self.assign(Views.slices(rows, 0, start, np.append(start[1:], len(flat))), flat[start])

    def assign_like(self, new: View, old: View) -> None:
        """Map each element of `new` to the tile of that element of `old`."""

        def painted() -> _Painted:
            pieces, size = self.pieces(old), new.dtype.itemsize
            pieces = pieces.where(pieces.item != UNMAPPED)
            boxes = Boxes.of_views(pieces.item * 0, pieces.offset * size, pieces.shape, pieces.strides * size, size)
            return _painted(Views.of([new]).locate(replace(boxes, item=pieces.item[boxes.item])), new.base.variables)

        question = view_pattern(new), self._question(old)
        self._record(self._memo.get(question, painted, _rows), new.base.variables)

    def home(self, variable: Variable) -> Home:
        self._flush()
        if variable not in self._homes:
            strokes = self._strokes.get(variable.index, ())
            first, itemsize = min((each.first_tile for each in strokes), default=0), variable.dtype.itemsize
            known = digest(variable.shape, itemsize, [(each.digest, each.first_tile - first) for each in strokes])
            if (tile_map := self._tile_maps.get(known)) is None:
                boxes = Boxes.concatenate([replace(b, item=b.item + (tile - first)) for b, _, tile in strokes])
                tile_map = TileMap(known, variable.nbytes, itemsize, packed_strides(variable.shape, itemsize), boxes)
                self._tile_maps[known] = tile_map
            self._homes[variable] = Home(tile_map, first)
        return self._homes[variable]

    def pieces(self, view: View) -> Boxes:
        """Boxes of a view's flat element indices, each on one tile, which is its item (-1 if unmapped)."""
        boxes = self._by_tile(view)
        return replace(boxes.swapped(), item=boxes.item)

    def blocks(self, view: View) -> tuple[Ints, Ints, Ints] | None:
        """As `blocks_of` gives them."""
        question = "blocks", self._question(view)
        return self._memo.get(
            question, lambda: blocks_of(self.pieces(view), view.shape), lambda b: len(b[0]) if b else 0
        )

    def in_storage_order(self, view: View) -> Boxes:
        """Boxes that list a view's elements by tile, and on each tile in storage order. The item is the tile, and
        positions are flat indices."""

        def in_order(boxes: Boxes) -> Boxes:
            return boxes[np.lexsort((boxes.offset, boxes.space, boxes.item))]

        def answer() -> Boxes:
            boxes = in_order(self._by_tile(view).simplified())
            end = boxes.offset + boxes.reach(boxes.strides)
            interleaved = (np.diff(boxes.item) == 0) & (np.diff(boxes.space) == 0) & (boxes.offset[1:] < end[:-1])
            if interleaved.any() or (boxes.size // boxes.shape[:, -1]).sum() < _RUNS_A_BOX * len(boxes):
                return in_order(boxes.unrolled(1))
            return boxes

        return self._memo.get(("in storage order", self._question(view)), answer)

    def runs(self, view: View) -> Intervals:
        """The longest runs of a view's flat indices that are on one tile, in order, labelled by tile."""

        def answer() -> Intervals:
            runs = self.pieces(view).intervals()
            runs = runs[np.argsort(runs.start)]
            first = run_starts(runs.label)
            return Intervals(runs.label[first], runs.start[first], np.append(runs.start[first[1:]], runs.stop[-1:]))

        return self._memo.get(("runs", self._question(view)), answer)

    def _question(self, view: View) -> Hashable:
        """All that an answer about a view's mapping depends on."""
        variables = view.base.variables
        homes = ((tile_map.digest, first) for tile_map, first in map(self.home, variables))
        return view_pattern(view), *homes, *sorted(range(len(variables)), key=lambda place: variables[place].index)

    def _by_tile(self, view: View) -> Boxes:
        """Spaces are positions among the view's variables, in the order that they were added."""

        def answer() -> Boxes:
            variables = sorted(view.base.variables, key=lambda variable: variable.index)
            # An element is where its first byte is, which is what a view with one-byte elements picks out.
            boxes = replace(Views.of([view]), dtype=np.dtype(np.uint8)).boxes()
            boxes = replace(boxes, space=np.searchsorted([variable.index for variable in variables], boxes.space))
            pieces, tile = split_by_tile(boxes, lambda space: self.home(variables[space]))
            return replace(pieces, item=tile)

        return self._memo.get(("by tile", self._question(view)), answer)

    def _flush(self) -> None:
        """The calls for one variable are resolved in a batch, up to any that is for several."""
        if not self._pending:
            return
        pending, self._pending = self._pending, []
        batches: list[list[tuple[View | Views, Ints]]] = []
        latest: dict[Variable, list[tuple[View | Views, Ints]]] = {}
        for views, tiles in pending:
            nodes = (views.base,) if isinstance(views, View) else views.nodes
            variables = [variable for node in nodes for variable in node.variables]
            if len(variables) == 1 and variables[0] in latest:
                latest[variables[0]].append((views, tiles))
            else:
                batches.append([(views, tiles)])
                for variable in variables:
                    latest.pop(variable, None)
                if len(variables) == 1:
                    latest[variables[0]] = batches[-1]
        for batch in batches:
            self._resolve(batch)

    def _resolve(self, calls: list[tuple[View | Views, Ints]]) -> None:
        """Calls of one dtype and rank are resolved together, and then all are put back in the order made."""

        def kind(call: int) -> tuple[str, int]:
            views = calls[call][0]
            return views.dtype.str, len(views.shape) if isinstance(views, View) else views.ndim

        tiles = np.concatenate([tiles for _, tiles in calls])
        if not len(tiles):
            return
        kinds = [list(group) for _, group in groupby(sorted(range(len(calls)), key=kind), kind)]
        tables = [Views.of(calls[call][0] for call in own) for own in kinds]
        patterns = [table.pattern() for table in tables]
        counts, low = ints([len(tiles) for _, tiles in calls]), int(tiles.min())

        def painted() -> _Painted:
            first, parts = np.cumsum(counts) - counts, []
            for own, table in zip(kinds, tables, strict=True):
                boxes = table.boxes()
                shift = np.repeat(first[own] - (np.cumsum(counts[own]) - counts[own]), counts[own])
                parts.append(replace(boxes, item=boxes.item + shift[boxes.item]))
            boxes = Boxes.concatenate(parts)
            boxes = boxes[np.argsort(boxes.item, kind="stable")]
            return _painted(replace(boxes, item=tiles[boxes.item] - low), patterns[0][1])

        found = self._memo.get(digest([each for each, _ in patterns], kinds, counts, tiles - low), painted, _rows)
        self._record([(place, s._replace(first_tile=s.first_tile + low)) for place, s in found], patterns[0][1])

    def _record(self, painted: _Painted, variables: Sequence[Variable]) -> None:
        for place, strokes in painted:
            self._recorded.append(variables[place].index)
            self._strokes[variables[place].index].append(strokes)
            self._homes.pop(variables[place], None)


def _painted(boxes: Boxes, variables: Sequence[Variable]) -> _Painted:
    """From boxes of those variables whose items are tiles."""
    place, found = {variable.index: place for place, variable in enumerate(variables)}, []
    for index, own in boxes.by_space():
        first = int(own.item.min())
        own = replace(own, item=own.item - first).as_sets()
        found.append((place[index], _Strokes(own, digest(own.item, own.offset, own.shape, own.strides), first)))
    return found


def _rows(painted: _Painted) -> int:
    return sum(len(strokes.boxes) for _, strokes in painted)


def linear_cuts(size: int, tiles: int, grain: int, min_elements: int) -> Ints:
    """Poplar's linear mapping: tile t holds the elements from cuts[t] up to cuts[t + 1]."""
    grains = ceil_div(size, grain)
    min_grains = max(1, ceil_div(min_elements, grain))
    most = max(1, ceil_div(grains, tiles), ceil_div(grains, max(1, grains // min_grains)))
    used = ceil_div(grains, most)
    return np.minimum(np.arange(used + 1) * grains // max(used, 1) * grain, size)
