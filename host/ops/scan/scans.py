"""Cumulative sums, products and extremes.

A tensor is seen as (outer, length, inner), and cut into blocks. If the blocks cut the axis, each first finds its
totals. Those are scanned in turn, and each block then starts from the total of all that comes before it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.codelets import scans
from graphflow.codelets.dtypes import is_float, loaded
from graphflow.codelets.reductions import reduce_rows
from graphflow.host.ops.arguments import as_axis, as_tensor, atomic, check_op, checked, tensor_dtype
from graphflow.host.ops.cuts import ceil_div
from graphflow.host.ops.elementwise.functions import cast
from graphflow.host.ops.index.passes import HOST_BYTE, doublings, host_steps
from graphflow.host.ops.layout import LEAST_BYTES, Layout
from graphflow.host.ops.placement import buffer_bytes, spread, step_cycles, superstep
from graphflow.host.ops.reduce.axes import combiner_for
from graphflow.host.ops.reduce.runs import Runs
from graphflow.host.ops.reduce.tree import tree_cycles


@atomic
def cumsum(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor | float,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: gf.Tensor | None = None,
    name: str = "cumsum",
) -> gf.Tensor:
    """As `np.cumsum`: the running sums along `axis`, or with no axis those of the flattened tensor."""
    return _cumulative("sum", graph, program, x, axis, dtype, out, name)


@atomic
def cumprod(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor | float,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: gf.Tensor | None = None,
    name: str = "cumprod",
) -> gf.Tensor:
    """As `np.cumprod`: the running products along `axis`, or with no axis those of the flattened tensor."""
    return _cumulative("prod", graph, program, x, axis, dtype, out, name)


def total_dtype(dtype: np.dtype) -> np.dtype:
    """NumPy's, for running sums and products."""
    return dtype if is_float(dtype) else np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


def _cumulative(
    op: str,
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor | float,
    axis: int | None,
    dtype: DTypeLike | None,
    out: gf.Tensor | None,
    name: str,
) -> gf.Tensor:
    check_op(f"cum{op}", graph, program)
    x, axis = as_axis(f"cum{op}", as_tensor(graph, f"cum{op}'s x", x), axis)
    dtype = total_dtype(x.dtype) if dtype is None else tensor_dtype(dtype)
    if out is not None:
        checked(f"cum{op}'s out", out, x.shape, dtype)
    if not np.can_cast(x.dtype, dtype):
        with graph.scope(name, temporary=True):
            x = cast(graph, program, x, dtype)
    return scan(graph, program, x, op, axis, dtype, out, name)


def scan(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    op: str,
    axis: int,
    dtype: np.dtype,
    out: gf.Tensor | None,
    name: str,
) -> gf.Tensor:
    """`op` is sum, prod, max, min, any or all, and `dtype` can hold the values of `x`. A new result is row-major."""
    if not x.size:
        return spread(graph, dtype, x.shape, name) if out is None else out
    result = graph.add_variable(dtype, x.shape, name) if out is None else out
    shape = math.prod(x.shape[:axis]), x.shape[axis], -1
    _scan(graph, program, x.reshape(shape), combiner_for(op, dtype), result.reshape(shape), out is not None, name)
    return result


def _scan(
    graph: gf.Graph, program: gf.Sequence, x: gf.Tensor, op: str, out: gf.Tensor, mapped: bool, name: str, up: int = 0
) -> None:
    """`up` is the number of levels below this one."""
    dtype, label = loaded(out.dtype), f"{name}/carry{up}" if up else name
    layout = _chosen(graph, x, op, out.dtype)
    if not mapped:
        layout.apply(graph, out)
    part, xs = layout.parts_along([1]), layout.blocks_of(x)
    assert part is not None
    # The vertices of the first part have nothing before them.
    before = gf.shared(out[:0])
    if part.any():
        joining = scans.PARTIAL_PRODUCT if op == "prod" and is_float(dtype) else op
        start, stop = layout.start.copy(), layout.stop.copy()
        start[:, 1], stop[:, 1] = part, part + 1
        # Nothing needs the totals of the last part.
        early, shape = np.flatnonzero(part < part.max()), (len(x), int(part.max()), x.shape[2])
        lines = Layout(shape, start[early], stop[early], layout.tile[early])
        totals = carried = lines.add(graph, dtype, f"{label}/totals", temporary=True)
        fields = {"x": layout[early].blocks_of(x), "out": lines.blocks_of(totals)}
        along_rows = x.shape[2] == 1 and joining != scans.PARTIAL_PRODUCT
        codelet = (reduce_rows if along_rows else scans.total_block)(joining, dtype)
        program.add(superstep(graph, f"{label}/totals", codelet, lines.tile, **fields))
        if shape[1] > 1:
            carried = graph.add_variable(dtype, shape, f"{label}/carried", temporary=True)
            _scan(graph, program, totals, joining, carried, False, name, up + 1)
        start[:, 1], stop[:, 1] = np.maximum(part - 1, 0), part
        before = carried.slices(start.T, stop.T, (0, 1, 2))  # type: ignore[assignment]
    codelet = scans.scan_block(op, dtype)
    program.add(superstep(graph, label, codelet, layout.tile, x=xs, before=before, out=layout.blocks_of(out)))


def _chosen(graph: gf.Graph, x: gf.Tensor, op: str, dtype: np.dtype) -> Layout:
    target, wide, candidates = graph.target, loaded(dtype), list(_layouts(graph, x, dtype))
    total, running = scans.element_work(op, x.dtype, wide, target)
    cycles, host = [], []
    for layout, fetched in candidates:
        (outer, length, inner), tiles = layout.largest, layout.tiles
        blocks, parts = layout.share / (outer * length * inner), len(np.unique(layout.start[:, 1]))
        work, nbytes = blocks * scans.block_work(op, layout.largest, x.dtype, wide, target), fetched * x.dtype.itemsize
        carry = (parts > 1) * layout.share // length * wide.itemsize
        price = float(step_cycles(target, tiles, work, nbytes + carry))
        if parts > 1:
            price += float(step_cycles(target, tiles, layout.share * total, nbytes))
            # The totals go up a tree and come down again.
            price += 2 * tree_cycles(target, parts - 1, x.size // x.shape[1], wide.itemsize, running, tiles)
        cycles.append(price)
        passes = 1 + (parts > 1)
        host.append(host_steps(passes, len(layout)) + passes * (x.size * x.dtype.itemsize + nbytes * tiles) * HOST_BYTE)
    shares = np.array([layout.share for layout, _ in candidates])
    fits = shares <= max(shares.min(), buffer_bytes(graph) // max(x.dtype.itemsize, dtype.itemsize))
    choice = gf.model.choose(cycles, host, graph.host_slack, fits)
    graph.record_slack(f"cum{op}", choice.cycles, choice.best)
    return candidates[choice.position][0]


def _layouts(graph: gf.Graph, x: gf.Tensor, dtype: np.dtype) -> Iterator[tuple[Layout, int]]:
    """Each with the elements that a tile would fetch. All cut the axis alike, into fewer parts than it has elements."""
    (outer, length, inner), slab = x.shape, x.size // len(x)
    own = Layout.of(graph, x)
    if own and (part := own.parts_along([1])) is not None and 2 * part.max() < length:
        yield own, 0
    elif outer > 1 and (runs := Runs.of(graph, x)).local:
        cuts = runs.line_edges(slab)
        start, stop = np.zeros((len(cuts) - 1, 3), np.int64), np.tile(x.shape, (len(cuts) - 1, 1))
        start[:, 0], stop[:, 0] = cuts[:-1], cuts[1:]
        yield Layout(x.shape, start, stop, runs.tile_at((cuts[:-1] + cuts[1:]) * slab // 2)), slab
    tiles = min(graph.target.num_tiles, ceil_div(x.size * dtype.itemsize, LEAST_BYTES))
    for parts in doublings(1, max(1, min(tiles, length // 2))):
        slabs = min(outer, tiles // parts)
        grid = Layout.grid(x.shape, (slabs, parts, min(inner, tiles // parts // slabs)))
        yield grid, grid.share
