"""Gathers, scatters and slices at indices known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets import indexing
from graphflow.host.ops.arguments import as_bits, atomic, check_op, checked, constant, is_integer, operand
from graphflow.host.ops.cuts import Ints, between, even_cuts
from graphflow.host.ops.index.lookups import read_rows
from graphflow.host.ops.index.tables import as_table, table_axis
from graphflow.host.ops.index.updates import Write
from graphflow.host.ops.placement import spread, superstep
from graphflow.host.ops.reduce.runs import Runs

#: Fewer indices than this are not worth a tile of their own.
_LEAST_INDICES = 32


@atomic
def gather(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    indices: gf.Tensor | int,
    axis: int = 0,
    out: gf.Tensor | None = None,
    name: str = "gather",
) -> gf.Tensor:
    """As `np.take(x, indices, axis)`, except that a negative index is an error."""
    check_op("gather", graph, program)
    axis = table_axis("gather", x, axis)
    indices = _indices(graph, "gather", indices, x.shape[axis])
    out = _result(graph, "gather", out, _taken(x, axis, indices.shape), x.dtype, name)
    rows = checked_rows(graph, program, "gather", indices, x.shape[axis], name)
    _read("gather", graph, program, x, axis, rows, out, name)
    return out


@atomic
def scatter_add(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    indices: gf.Tensor | int,
    updates: gf.Tensor | float,
    axis: int = 0,
    out: gf.Tensor | None = None,
    name: str = "scatter_add",
    *,
    ordered: bool | None = None,
) -> gf.Tensor:
    """`x` with `updates` added at `indices` along `axis`, as by `np.add.at`. `out=x` works in place.

    If `ordered`, floats are added in the order given. By default they are, unless that is many times slower.
    """
    if ordered not in (None, False, True):
        raise gf.GraphError(f"scatter_add's ordered is True, False or None, not {ordered!r}.")
    if isinstance(x, gf.Tensor) and x.dtype.kind == "b":
        raise gf.GraphError(f"scatter_add takes a tensor of numbers, not {x!r}.")
    return _scatter("scatter_add", graph, program, x, indices, updates, axis, out, name, ordered)


@atomic
def scatter(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    indices: gf.Tensor | int,
    updates: gf.Tensor | float,
    axis: int = 0,
    out: gf.Tensor | None = None,
    name: str = "scatter",
) -> gf.Tensor:
    """As `scatter_add`, but each update replaces what was there."""
    return _scatter("scatter", graph, program, x, indices, updates, axis, out, name)


def _scatter(
    op: str,
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    indices: gf.Tensor | int,
    updates: gf.Tensor | float,
    axis: int,
    out: gf.Tensor | None,
    name: str,
    ordered: bool | None = None,
) -> gf.Tensor:
    check_op(op, graph, program)
    axis = table_axis(op, x, axis)
    indices = _indices(graph, op, indices, x.shape[axis])
    shape = _taken(x, axis, indices.shape)
    if isinstance(updates, gf.Tensor):
        updates = updates.broadcast_to(shape)
    updates = operand(graph, f"{op}'s updates", updates, shape, x.dtype)
    if out is not None:
        checked(f"{op}'s out", out, x.shape, x.dtype)
    rows = checked_rows(graph, program, op, indices, x.shape[axis], name)
    out, updates = _copy_table(graph, program, x, axis, updates, out, name)
    if x.size and rows.size:
        adds = op == "scatter_add"
        _write(graph, program, out, axis, updates, name, adds=adds, may_overlap=out is x).at(
            op, rows, adds=adds, ordered=ordered
        )
    return out


@atomic
def dynamic_slice(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    start: gf.Tensor | int,
    size: int,
    axis: int = 0,
    out: gf.Tensor | None = None,
    name: str = "dynamic_slice",
) -> gf.Tensor:
    """A copy of `x[start : start + size]` along `axis`. The whole slice must lie inside `x`."""
    check_op("dynamic_slice", graph, program)
    axis = table_axis("dynamic_slice", x, axis)
    _check_span("dynamic_slice", start, size, x.shape[axis])
    out = _result(graph, "dynamic_slice", out, _taken(x, axis, (size,)), x.dtype, name)
    if isinstance(start, gf.Tensor):
        rows = _span_rows(graph, program, "dynamic_slice", start, size, x.shape[axis], size, name)
        _read("dynamic_slice", graph, program, x, axis, rows, out, name)
    else:
        program.add(gf.Copy(x.slices([start], [int(start) + size], axis)[0], out))
    return out


@atomic
def dynamic_update(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    update: gf.Tensor | float,
    start: gf.Tensor | int,
    axis: int = 0,
    out: gf.Tensor | None = None,
    name: str = "dynamic_update",
) -> gf.Tensor:
    """`x` with `update` written from `start` along `axis`. A number fills one row. `out=x` works in place."""
    check_op("dynamic_update", graph, program)
    axis = table_axis("dynamic_update", x, axis)
    size = update.shape[axis] if isinstance(update, gf.Tensor) and update.ndim == x.ndim else 1
    update = operand(graph, "dynamic_update's update", update, _taken(x, axis, (size,)), x.dtype)
    _check_span("dynamic_update", start, size, x.shape[axis])
    if out is not None:
        checked("dynamic_update's out", out, x.shape, x.dtype)
    if isinstance(start, gf.Tensor):
        start = _span_rows(graph, program, "dynamic_update", start, size, x.shape[axis], 1, name)
    out, update = _copy_table(graph, program, x, axis, update, out, name)
    if not isinstance(start, gf.Tensor):
        program.add(gf.Copy(update, out.slices([start], [int(start) + size], axis)[0]))
    elif update.size:
        _write(graph, program, out, axis, update, name, adds=False, may_overlap=out is x).from_row(start)
    return out


def _taken(x: gf.Tensor, axis: int, shape: Sequence[int]) -> tuple[int, ...]:
    return (*x.shape[:axis], *shape, *x.shape[axis + 1 :])


def _result(
    graph: gf.Graph, op: str, out: gf.Tensor | None, shape: tuple[int, ...], dtype: np.dtype, name: str
) -> gf.Tensor:
    return spread(graph, dtype, shape, name) if out is None else checked(f"{op}'s out", out, shape, dtype)


def _indices(graph: gf.Graph, op: str, indices: Any, size: int) -> gf.Tensor:
    if isinstance(indices, gf.Tensor) and indices.dtype.kind in "iu":
        return indices
    if not is_integer(indices):
        raise gf.GraphError(f"{op}'s indices must be an integer or a tensor of integers, not {indices!r}.")
    if not 0 <= indices < size:
        raise gf.GraphError(str(indexing.BadIndexError(indexing.OPS.index(op), indices, size, -1)))
    return constant(graph, int(indices), np.uint32)


def _check_span(op: str, start: Any, length: int, size: int) -> None:
    if not is_integer(length) or not 0 <= length <= size:
        raise gf.GraphError(f"{op} takes a slice of 0 to {size:,} rows, the size of the axis, not {length!r}.")
    if is_integer(start):
        if not 0 <= start <= size - length:
            raise gf.GraphError(str(indexing.BadIndexError(indexing.OPS.index(op), start, size, length)))
    elif not isinstance(start, gf.Tensor) or start.size != 1 or start.dtype.kind not in "iu":
        raise gf.GraphError(f"{op}'s start must be an integer or a tensor of one integer, not {start!r}.")


def _add_rows(graph: gf.Graph, cuts: Ints, tiles: Ints, name: str) -> gf.Tensor:
    """A temporary for checked indices."""
    rows = graph.add_variable(np.uint32, int(cuts[-1]), f"{name}/indices", temporary=True)
    graph.set_tile_mapping(between(rows, cuts), tiles)
    return rows


def checked_rows(graph: gf.Graph, program: gf.Sequence, op: str, indices: gf.Tensor, size: int, name: str) -> gf.Tensor:
    """The indices as flat uint32. They are checked in a step of their own, so a bad one stops the op unstarted."""
    runs = Runs.of(graph, indices) if indices.size else Runs(np.zeros(1, np.int64), np.zeros(2, np.int64))
    cuts, tiles = runs.edges, runs.tiles
    rows = _add_rows(graph, cuts, tiles, name)
    parts = {"indices": between(indices.flatten(), cuts), "out": between(rows, cuts)}
    program.add(superstep(graph, f"{name}/check", indexing.check, tiles, size=size, op=indexing.OPS.index(op), **parts))
    return rows


def _span_rows(
    graph: gf.Graph, program: gf.Sequence, op: str, start: gf.Tensor, length: int, size: int, count: int, name: str
) -> gf.Tensor:
    """As `checked_rows`, for the first `count` of `length` consecutive indices."""
    cuts = even_cuts(count, min(graph.target.num_tiles, count // _LEAST_INDICES))
    rows = _add_rows(graph, cuts, tiles := np.arange(len(cuts) - 1), name)
    state = {"length": length, "size": size, "op": indexing.OPS.index(op), "offset": cuts[:-1]}
    fields = {"start": start.reshape(()), "out": between(rows, cuts)}
    program.add(superstep(graph, f"{name}/check", indexing.span, tiles, **fields, **state))
    return rows


def _read(
    op: str, graph: gf.Graph, program: gf.Sequence, x: gf.Tensor, axis: int, rows: gf.Tensor, out: gf.Tensor, name: str
) -> None:
    if x.size and out.size:
        table = as_bits(as_table(x, axis))
        read_rows(
            op,
            graph,
            program,
            table,
            rows,
            as_bits(out).reshape(len(table), rows.size, -1),
            name,
            consecutive=op == "dynamic_slice",
        )


def _copy_table(
    graph: gf.Graph, program: gf.Sequence, x: gf.Tensor, axis: int, updates: gf.Tensor, out: gf.Tensor | None, name: str
) -> tuple[gf.Tensor, gf.Tensor]:
    """The table to update, holding the values of `x`, and the updates as they were before it was filled."""
    if out is x:
        return x, updates
    if out is None:
        out = graph.clone(x, name=name)
    else:
        given, updates = updates, spread(graph, x.dtype, updates.shape, f"{name}/updates", temporary=True)
        program.add(gf.Copy(given, updates))
    program.add(gf.Copy(x, out))
    return out, updates


def _write(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    axis: int,
    updates: gf.Tensor,
    name: str,
    *,
    adds: bool,
    may_overlap: bool,
) -> Write:
    table = as_table(x, axis)
    updates = updates.reshape(len(table), -1, table.shape[2])
    if not adds:
        table, updates = as_bits(table), as_bits(updates)
    return Write(graph, program, table, updates, name, may_overlap)
