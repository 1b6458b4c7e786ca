"""The steps that read a table of shape (outer, rows, inner) at checked uint32 indices.

An exchange is fixed when the graph is built, so it must bring together every index and every row that could match.
Either the indices go to the table's tiles, or the table goes past the indices. What would not fit on a tile goes in
several passes.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets import indexing
from graphflow.host.ops.cuts import Ints, between, ceil_div, cuts_every, even_cuts, spans, widest
from graphflow.host.ops.index import passes
from graphflow.host.ops.index.grids import Grid, even_grid, grid_of
from graphflow.host.ops.index.passes import HITS, Candidate, packed_like, sort_chunks
from graphflow.host.ops.index.shifts import through_shifts
from graphflow.host.ops.placement import buffer_bytes, spread, step_cycles, superstep
from graphflow.host.ops.reduce.runs import Runs
from graphflow.host.ops.reduce.tree import Tree, fan_in_for, tree_cycles


def read_rows(
    op: str,
    graph: gf.Graph,
    program: gf.Sequence,
    table: gf.Tensor,
    indices: gf.Tensor,
    out: gf.Tensor,
    name: str,
    *,
    consecutive: bool = False,
) -> None:
    """out[:, i] = table[:, indices[i]]."""
    home = grid_of(graph, table)
    at_home = [_at_home(graph, program, table, indices, out, home, name)]
    block = table[: home.outer[1], : home.rows[1], : home.inner[1]]
    if min(block.shape[1:]) > 1 and block.transpose().is_contiguous:
        # Its blocks are stored by columns, as a product's weight is. Either each is first turned round, or it is read
        # where it lies, an element at a time.
        turning = float(gf.model.copy_cycles(graph.target, home.most_blocks * block.size * table.dtype.itemsize))
        cycles, host, build = at_home[0]
        by_columns = Grid(home.inner, home.rows, home.outer, home.tiles.transpose())
        at_home = [
            Candidate(cycles + turning, host + table.size * table.dtype.itemsize * passes.HOST_BYTE, build),
            _at_home(graph, program, table.transpose(), indices, out.transpose(), by_columns, name),
        ]
    shifts = through_shifts(graph, program, table, indices[:1], out, name) if consecutive else ()
    passes.build_chosen(graph, op, [*at_home, *_in_passing(graph, program, table, indices, out, name), *shifts])


def _at_home(
    graph: gf.Graph, program: gf.Sequence, table: gf.Tensor, indices: gf.Tensor, out: gf.Tensor, home: Grid, name: str
) -> Candidate:
    itemsize, count = table.dtype.itemsize, indices.size
    # Half the room is for the answers that a tile gives, and half for those that it merges.
    chunk = min(count, passes.indices_a_pass(graph, home, 2 * itemsize))
    rounds = ceil_div(count, chunk)
    cycles = home_cycles(graph.target, home, table.dtype, chunk) * (count / chunk)
    host = passes.host_steps(rounds, home.tiles.size) + home.tiles.size * count * passes.HOST_SCAN
    host += (
        count * home.tiles[:, 0].size * passes.HOST_ROW
        + 3 * (len(home.rows) - 1) * out.size * itemsize * passes.HOST_BYTE
    )
    return Candidate(cycles, host, partial(_read_at_home, graph, program, table, indices, out, home, chunk, name))


def home_cycles(target: gf.Target, grid: Grid, dtype: np.dtype, count: int) -> float:
    """For one pass of that many indices that go to the table's tiles."""
    blocks, depth, tiles = grid.most_blocks, len(grid.rows) - 1, int(grid.tiles.max()) + 1
    row = indexing.row_work(widest(grid.inner), dtype, indexing.SCANNED, indexing.TAKEN, target)
    taking = step_cycles(target, tiles, blocks * count * widest(grid.outer) * row, 4 * count, distinct=1)
    size, each = count * int(grid.outer[-1] * grid.inner[-1]), indexing.COPIED * dtype.itemsize / target.vector_bytes
    answered = blocks * count * grid.width * dtype.itemsize // depth
    return (
        float(taking)
        + tree_cycles(target, depth, size, dtype.itemsize, each, tiles)
        + _delivery(target, tiles, answered)
    )


def _delivery(target: gf.Target, tiles: int, nbytes: int) -> float:
    """For those tiles to send that many bytes each to wherever the result lies."""
    return float(step_cycles(target, tiles, 0, nbytes) - step_cycles(target, 1, 0) + gf.model.sync_cycles(target))


def _read_at_home(
    graph: gf.Graph,
    program: gf.Sequence,
    table: gf.Tensor,
    indices: gf.Tensor,
    out: gf.Tensor,
    grid: Grid,
    step: int,
    name: str,
) -> None:
    """Each block answers `step` indices at a time, with zeros for rows that it lacks, and the answers are merged."""
    # A later pass must not read what an earlier one wrote.
    result = out if step == indices.size else spread(graph, out.dtype, out.shape, f"{name}/result", temporary=True)
    for chunk in spans(cuts_every(indices.size, step)):
        target = result[:, chunk]
        is_shallow = len(grid.rows) - 1 <= min(target.shape[1], fan_in_for(target.size))
        (_answer_by_strips if is_shallow else _answer_by_tree)(
            graph, program, table, indices[chunk], target, grid, name
        )
    if result is not out:
        program.add(gf.Copy(result, out))


def _answer_by_strips(
    graph: gf.Graph, program: gf.Sequence, table: gf.Tensor, indices: gf.Tensor, out: gf.Tensor, grid: Grid, name: str
) -> None:
    """For a few blocks of rows. The answers lie as the table does, and the tiles of a strip each merge some."""
    depth, blocks, own = len(grid.rows) - 1, grid.layout, grid.beside(out)
    if depth > 1:
        answers = graph.add_variable(out.dtype, (depth, *out.shape), f"{name}/answers", temporary=True)
        first = np.searchsorted(grid.rows, blocks.start[:, 1]) * len(out)
        start, stop = ([first + end[:, 0], end[:, 2]] for end in (blocks.start, blocks.stop))
        own = answers.reshape(-1, *out.shape[1:]).slices(start, stop, (0, 2))
        graph.set_tile_mapping(own, blocks.tile)
    fields = {"block": blocks.blocks_of(table), "first": blocks.start[:, 1], **grid.sizes, **HITS}
    program.add(superstep(graph, name, indexing.take, blocks.tile, indices=gf.shared(indices), out=own, **fields))
    if depth > 1:
        shares = grid._replace(rows=even_cuts(indices.size, depth))
        parts = shares.layout
        merged = {"x": answers.slices(parts.start.T, parts.stop.T, (1, 2, 3)), "out": parts.blocks_of(out)}
        program.add(superstep(graph, f"{name}/merge", indexing.merge_strips, parts.tile, **merged, **shares.sizes))


def _answer_by_tree(
    graph: gf.Graph, program: gf.Sequence, table: gf.Tensor, indices: gf.Tensor, out: gf.Tensor, grid: Grid, name: str
) -> None:
    """For many. Each block's answers are one run, and a tree merges them."""
    columns, take = list(grid.columns()), graph.add_compute_set(name)
    strips = [out[column] for column, _ in columns]
    answers, parts = packed_like(graph, strips, f"{name}/answers", len(grid.rows) - 1)
    fields = {"first": grid.rows[:-1], "rows": np.diff(grid.rows), "indices": gf.shared(indices), **HITS}
    for (column, tiles), own in zip(columns, parts, strict=True):
        graph.set_tile_mapping(own, tiles[:, None, None, None])
        blocks = between(table[column], grid.rows, 1)
        graph.add_vertices(take, indexing.take, tiles, block=blocks, width=own.shape[-1], out=own, **fields)
    program.add(gf.Execute(take))
    merged = {"out": gf.concat([strip.flatten() for strip in strips])[None]}
    tree = Tree(graph, program, f"{name}/merge", indexing.merge, merged, {"out": ("x", out.dtype)}, frozenset(merged))
    tree.combine({"out": answers})


def _in_passing(
    graph: gf.Graph, program: gf.Sequence, table: gf.Tensor, indices: gf.Tensor, out: gf.Tensor, name: str
) -> Iterator[Candidate]:
    """For whole rows and for the narrowest strips, on more and more tiles."""
    target, room, dtype, count = graph.target, buffer_bytes(graph), table.dtype, indices.size
    used = int(Runs.of(graph, out).tiles.max()) + 1
    narrowest = min(target.num_tiles, table.size // table.shape[1] * dtype.itemsize // target.vector_bytes)
    for wanted in sorted({1, max(1, narrowest)}):
        grid = even_grid(graph, table.shape, wanted, (0, 2))
        strips, row_bytes = grid.tiles.size, grid.width * dtype.itemsize
        rows, most = cuts_every(table.shape[1], room // row_bytes), min(count, target.num_tiles // strips)
        # A tile holds its group's results beside the strip.
        fewest = min(most, ceil_div(count * (row_bytes + passes.INDEX_BYTES), room))
        if wanted < narrowest and ceil_div(count, most) * row_bytes > room:
            continue
        for groups in passes.doublings(fewest, most):
            each, tiles, later = ceil_div(count, groups), groups * strips, len(rows) - 2
            span = max(tiles, used)
            taken = each * widest(grid.outer)
            received = widest(rows) * row_bytes
            first = taken * indexing.row_work(widest(grid.inner), dtype, indexing.SCANNED, indexing.TAKEN, target)
            cycles = step_cycles(target, tiles, first, received + 4 * each, distinct=strips, span=span)
            cycles += _delivery(target, tiles, each * row_bytes)
            host = passes.host_steps(1 + later, tiles) + count * strips * passes.HOST_ROW
            if later:
                work = taken * indexing.row_work(widest(grid.inner), dtype, indexing.SORTED, indexing.COPIED, target)
                received = (table.shape[1] - widest(rows)) * row_bytes / later + 8 * each
                cycles += later * step_cycles(target, tiles, work, received, distinct=strips, span=span)
                cycles += passes.sorting_cycles(target, groups, each, rows)
                host += count * passes.HOST_SORT
            build = partial(_read_in_passing, graph, program, table, indices, out, grid, rows, groups, span, name)
            yield Candidate(float(cycles), host + out.size * dtype.itemsize * passes.HOST_BYTE, build)


def _strip(table: gf.Tensor, column: tuple[slice, slice, slice], rows: slice) -> dict[str, Any]:
    """The fields that give a vertex these rows of a strip. As a footprint, the host reads it where it lies."""
    outer, every, inner = column
    block, sizes = table[outer, rows], {"rows": rows.stop - rows.start, "width": inner.stop - inner.start}
    return {"block": block.only((every, every, inner)), "first": rows.start, "column": inner.start, **sizes}


def _read_in_passing(
    graph: gf.Graph,
    program: gf.Sequence,
    table: gf.Tensor,
    indices: gf.Tensor,
    out: gf.Tensor,
    grid: Grid,
    rows: Ints,
    groups: int,
    span: int,
    name: str,
) -> None:
    """Each tile takes one group of the indices and one strip of the table, and is sent the strip's `rows` in turn.

    The groups are spread over the first `span` tiles, so that each is near its results.
    """
    chunks = even_cuts(indices.size, groups)
    columns = [column for column, _ in grid.columns()]
    tiles = np.arange(groups * len(columns)).reshape(groups, -1).T * span // (groups * len(columns))
    wanted = between(indices, chunks)
    if len(rows) == 2:
        step = graph.add_compute_set(name)
        for column, own in zip(columns, tiles, strict=True):
            strip, parts = _strip(table, column, slice(0, table.shape[1])), between(out[column], chunks, 1)
            graph.add_vertices(step, indexing.take, own, indices=wanted, out=parts, **strip, **HITS)
        program.add(gf.Execute(step))
        return

    order, bounds = sort_chunks(graph, program, indices, chunks, rows, name)
    found, strips = packed_like(graph, [out[column] for column in columns], f"{name}/found")
    found_parts = [between(strip, chunks, 1) for strip in strips]
    for parts, own in zip(found_parts, tiles, strict=True):
        graph.set_tile_mapping(parts, own)
    for number, held in enumerate(spans(rows)):
        step = graph.add_compute_set(name)
        # The first pass writes every element, which starts the life of the temporary.
        codelet = indexing.take_sorted if number else indexing.take
        fields = {"order": between(order, chunks), "bounds": bounds[:, number : number + 2]} if number else HITS
        for column, parts, own in zip(columns, found_parts, tiles, strict=True):
            graph.add_vertices(step, codelet, own, indices=wanted, out=parts, **_strip(table, column, held), **fields)
        program.add(gf.Execute(step))
    targets = gf.concat([out[column].flatten() for column in columns])
    program.add(gf.Copy(found, targets))
