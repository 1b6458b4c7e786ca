"""The steps that write to a table of shape (outer, rows, inner) at checked uint32 indices.

Either every update goes to each of the table's tiles, in order, or the tiles share out the updates and apply them to
`replicas` of the table. Sorting the indices spares a tile the test of each, and the host the visit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets import indexing, scatters
from graphflow.codelets.dtypes import is_float, is_half
from graphflow.host.ops.cuts import Ints, ceil_div, cuts_every, even_cuts, spans, widest
from graphflow.host.ops.index import passes
from graphflow.host.ops.index.grids import Grid, grid_of
from graphflow.host.ops.index.passes import Candidate
from graphflow.host.ops.index.replicas import through_replicas
from graphflow.host.ops.placement import buffer_bytes, spread, step_cycles, superstep

#: By default floats are added in the order given, unless that takes over this many times the cycles.
ORDER_IS_WORTH = 8
#: Sorting is also tried in chunks down to this fraction of the largest, which more tiles can share.
_SMALLEST_CHUNK = 1 / 16
#: To work in strips the host copies the whole table, so unless it has no slack the updates must be this much of that.
_WORTH_MOVING = 1 / 16
#: More strips than this spare little, and take long to compile.
_MOST_STRIPS = 32
#: The compiler follows each row of a strip of the updates to each block. Past this many, strips are put together first.
_MOST_PIECES = 1 << 21


class Write:
    """For `table[:, indices[i]] = updates[:, i]`, or `+=`. The two may overlap if `may_overlap`.

    The work is done where the table lies, unless its tiles are to lend it out in the blocks of `strips`.
    """

    def __init__(
        self,
        graph: gf.Graph,
        program: gf.Sequence,
        table: gf.Tensor,
        updates: gf.Tensor,
        name: str,
        may_overlap: bool,
        strips: Grid | None = None,
    ) -> None:
        self._graph, self._program, self._name, self._may_overlap = graph, program, name, may_overlap
        self._table, self._updates = table, updates
        self._grid = strips or grid_of(graph, table)
        #: The bytes of the table that a tile fetches and writes back in each pass.
        self._lent = widest(strips.rows) * strips.width * table.dtype.itemsize if strips else 0
        self._most = min(updates.shape[1], passes.indices_a_pass(graph, self._grid, table.dtype.itemsize, self._lent))

    def at(self, op: str, indices: gf.Tensor, *, adds: bool, ordered: bool | None = None) -> None:
        candidates = [each for write in (self, *self._in_strips()) for each in write._in_order(indices, adds)]
        dtype = self._table.dtype
        rounds = adds and is_float(dtype)
        if not (rounds and ordered):
            others = list(
                through_replicas(self._graph, self._program, self._table, indices, self._updates, adds, self._name)
            )
            limit = min(c.cycles for c in candidates) / ORDER_IS_WORTH
            if not rounds or ordered is not None:
                candidates += others
            elif any(c.cycles < limit for c in others):
                # The host's slack then has no say in whether the order is kept.
                candidates = others
        passes.build_chosen(self._graph, op, candidates)

    def from_row(self, start: gf.Tensor) -> None:
        """For the consecutive indices from start[1]."""
        chunks = cuts_every(self._updates.shape[1], self._most)

        def fields(_: int, chunk: slice) -> dict[str, Any]:
            place = {"first": self._first - chunk.start, "count": chunk.stop - chunk.start}
            return {"start": gf.shared(start), **place, **self._grid.sizes}

        self._send(scatters.put_span, chunks, fields)

    @property
    def _first(self) -> Ints:
        """Each block's first row."""
        return self._grid.layout.start[:, 1]

    def _in_strips(self) -> Iterator[Write]:
        """Neighbours that hold whole rows can trade them for strips, and so each need only a strip of the updates."""
        graph, table, (outer, rows, inner) = self._graph, self._table, self._table.shape
        if len(self._grid.inner) > 2 or (graph.host_slack and self._updates.size < _WORTH_MOVING * table.size):
            return
        tiles = int(self._grid.tiles.max()) + 1
        most = min(_MOST_STRIPS, tiles, inner * table.dtype.itemsize // graph.target.vector_bytes)
        for count in passes.doublings(2, most) if most > 1 else ():
            cuts = even_cuts(rows, tiles // count)
            places = np.arange((len(cuts) - 1) * count).reshape(1, -1, count)
            strips = Grid(np.array([0, outer]), cuts, even_cuts(inner, count), places)
            write = Write(graph, self._program, table, self._updates, self._name, self._may_overlap, strips)
            if write._lent < buffer_bytes(graph):
                yield write

    def _in_order(self, indices: gf.Tensor, adds: bool) -> Iterator[Candidate]:
        target, grid, dtype, count = self._graph.target, self._grid, self._table.dtype, indices.size
        rows, tiles = grid.most_blocks * widest(grid.outer), int(grid.tiles.max()) + 1
        reaching = count * grid.tiles[:, 0].size * passes.HOST_ROW

        def cycles(chunk: int, index: int, index_bytes: int) -> float:
            inner, rounds = widest(grid.inner), ceil_div(count, chunk)
            row = indexing.row_work(inner, dtype, index, indexing.COPIED, target)
            row = scatters.adding_work(inner, dtype, index, target) if adds else row
            each, nbytes = count / rounds, grid.most_blocks * grid.width * dtype.itemsize + index_bytes
            lending = 2 * float(gf.model.exchange_cycles(target, self._lent)) if self._lent else 0
            return rounds * (float(step_cycles(target, tiles, each * rows * row, each * nbytes, distinct=1)) + lending)

        def visits(chunk: int) -> float:
            rounds, copied = ceil_div(count, chunk), 2 * self._lent * grid.tiles.size
            return passes.host_steps(rounds, grid.tiles.size) + rounds * copied * passes.HOST_BYTE

        # Only the sorted updates of a row can be summed before they are rounded to 16 bits.
        if not (adds and is_half(dtype) and count > 1):
            host = reaching + visits(self._most) + count * grid.tiles.size * passes.HOST_SCAN
            yield Candidate(cycles(self._most, indexing.SCANNED, 4), host, partial(self._unsorted, indices, adds))
        smallest = self._most if adds and is_half(dtype) else max(1, int(self._most * _SMALLEST_CHUNK))
        for chunk in passes.doublings(smallest, self._most):
            sorting = passes.sorting_cycles(target, ceil_div(count, chunk), chunk, grid.rows)
            host = reaching + visits(chunk) + count * passes.HOST_SORT
            yield Candidate(
                sorting + cycles(chunk, indexing.SORTED, 8), host, partial(self._sorted, indices, adds, chunk)
            )

    def _unsorted(self, indices: gf.Tensor, adds: bool) -> None:
        def fields(_: int, chunk: slice) -> dict[str, Any]:
            return {"indices": gf.shared(indices[chunk]), "first": self._first, **self._grid.sizes, **passes.HITS}

        self._send(
            scatters.add_unsorted if adds else scatters.put_unsorted, cuts_every(indices.size, self._most), fields
        )

    def _sorted(self, indices: gf.Tensor, adds: bool, step: int) -> None:
        chunks, cuts = cuts_every(indices.size, step), self._grid.rows
        order, bounds = passes.sort_chunks(self._graph, self._program, indices, chunks, cuts, self._name)

        def fields(number: int, chunk: slice) -> dict[str, Any]:
            part = np.searchsorted(cuts, self._first)
            return {
                "indices": gf.shared(indices[chunk]),
                "order": gf.shared(order[chunk]),
                "bounds": bounds[number].slices(part, part + 2),
                "first": self._first,
                "width": self._grid.sizes["width"],
            }

        self._send(scatters.add if adds else scatters.put, chunks, fields)

    def _send(self, codelet: gf.Codelet, chunks: Ints, fields: Callable[[int, slice], dict[str, Any]]) -> None:
        """Sends each chunk of the updates to the table's tiles, where `codelet` applies those that belong there."""
        graph, grid, updates = self._graph, self._grid, self._updates
        (outer, count, _), (_, depth, strips) = updates.shape, grid.tiles.shape
        if strips > 1 and 1 < depth <= count and outer * count * depth * strips > _MOST_PIECES:
            updates = graph.add_variable(updates.dtype, updates.shape, f"{self._name}/updates", temporary=True)
            grid._replace(rows=even_cuts(count, depth)).layout.apply(graph, updates)
            self._program.add(gf.Copy(self._updates, updates))
        elif self._may_overlap and len(chunks) > 2:
            # An earlier pass could change them.
            updates = spread(graph, updates.dtype, updates.shape, f"{self._name}/updates", temporary=True)
            self._program.add(gf.Copy(self._updates, updates))
        blocks = grid.layout
        for number, chunk in enumerate(spans(chunks)):
            parts = {"block": blocks.blocks_of(self._table), "updates": grid.beside(updates[:, chunk])}
            self._program.add(superstep(graph, self._name, codelet, blocks.tile, **parts, **fields(number, chunk)))
