"""Moving a tensor's elements into another order of axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

import graphflow as gf
from graphflow.codelets import transpose as codelets
from graphflow.host.arguments import as_bits, as_tensor, check_op, checked
from graphflow.host.cuts import cuts_every, spans
from graphflow.host.placement import buffer_bytes, superstep

#: The sides of a block are multiples of this, so that its rows are whole words on a tile and cache lines on the host.
_GRAIN = 16


def transpose(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor | float,
    axes: Sequence[int] | None = None,
    out: gf.Tensor | None = None,
    name: str = "transpose",
) -> gf.Tensor:
    """The values of `x.transpose(axes)` in a variable of their own, stored in row-major order."""
    check_op("transpose", graph, program)
    x = as_tensor(graph, "transpose's x", x)
    view = x.transpose(axes)
    result = (
        graph.add_variable(x.dtype, view.shape, name)
        if out is None
        else checked("transpose's out", out, view.shape, x.dtype)
    )
    order = list(range(x.ndim))[::-1] if axes is None else [axis % x.ndim for axis in axes]
    moved = [axis for axis in order if x.shape[axis] > 1]
    if not x.size or not moved or moved[-1] == max(moved):
        # Whole rows move, which the exchange does by itself.
        if out is None:
            graph.map_linearly(result)
        program.add(gf.Copy(view, result))
        return result

    source, target = _as_matrices(view, result, moved)
    blocks = _blocks(graph, source)
    count = graph.target.num_tiles
    # With several steps, a later one must not read what an earlier one wrote.
    staged = out is not None and len(blocks) > count
    if staged:
        result = graph.add_variable(x.dtype, view.shape, f"{name}/result", temporary=True)
        source, target = _as_matrices(view, result, moved)
    tiles = np.arange(len(blocks)) % count
    xs, outs = [source[b, i, j] for b, j, i in blocks], [target[b, j, i] for b, j, i in blocks]
    if result is not out:
        graph.set_tile_mapping(outs, tiles)
    for start in range(0, len(blocks), count):
        own = slice(start, start + count)
        program.add(superstep(graph, name, codelets.transpose, tiles[own], x=xs[own], out=outs[own]))
    if out is None:
        return result
    if staged:
        program.add(gf.Copy(result, out))
    return out


def _as_matrices(view: gf.Tensor, result: gf.Tensor, order: list[int]) -> tuple[gf.Tensor, gf.Tensor]:
    """Both as batches of matrices, whose rows are as long as they can be while staying contiguous.

    `order` has, for each axis of theirs that is longer than 1, its place in the input.
    """
    shape, places = [size for size in view.shape if size > 1], np.argsort(np.argsort(order)).tolist()

    def run_ending_at(last: int) -> list[int]:
        first = last
        while first and places[first - 1] == places[first] - 1:
            first -= 1
        return list(range(first, last + 1))

    across, down = run_ending_at(places.index(len(places) - 1)), run_ending_at(len(places) - 1)
    batch = [axis for axis in range(len(shape)) if axis not in across + down]
    width, height = (math.prod(shape[axis] for axis in axes) for axes in (across, down))
    return (
        as_bits(view).reshape(shape).transpose(batch + down + across).reshape(-1, height, width),
        as_bits(result).reshape(shape).transpose(batch + across + down).reshape(-1, width, height),
    )


def _blocks(graph: gf.Graph, source: gf.Tensor) -> list[tuple[slice, ...]]:
    """Nearly square blocks as (matrices, columns, rows): the smallest that give a tile no more than one, if it fits."""
    batch, height, width = source.shape
    count, most = graph.target.num_tiles, buffer_bytes(graph) // (2 * source.dtype.itemsize)
    size = min(most, max(4 * _GRAIN**2, source.size // count))
    while True:
        side = max(_GRAIN, math.isqrt(size) // _GRAIN * _GRAIN)
        rows = min(height, max(side, size // min(width, side) // _GRAIN * _GRAIN))
        columns = min(width, max(side, size // rows // _GRAIN * _GRAIN))
        cuts = cuts_every(batch, size // (rows * columns)), cuts_every(width, columns), cuts_every(height, rows)
        if size >= most or math.prod(len(at) - 1 for at in cuts) <= count:
            return list(itertools.product(*map(spans, cuts)))
        size = min(most, size + size // 16)
