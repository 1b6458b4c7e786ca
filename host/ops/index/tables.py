"""Tensors that are indexed along one axis, and the layout that suits them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.host.ops.arguments import atomic
from graphflow.host.ops.cuts import Ints, ceil_div, even_cuts
from graphflow.host.ops.index.grids import Grid
from graphflow.host.ops.index.lookups import home_cycles
from graphflow.host.ops.placement import buffer_bytes

#: Indices are held as uint32, and so is the number of rows.
_MOST_ROWS = 2**32 - 1
#: Fewer elements of a table than this are not worth a tile of their own.
_LEAST = 256
#: The host is quickest with strips of a cache line, as long as that leaves few blocks of rows to merge.
_LINE_BYTES, _FEW_BLOCKS = 64, 8
#: A tile may have this many times its even share of a table, or else this much of its memory.
_UNEVEN, _LARGE = 1.1, 0.25
#: A table is laid out for lookups of this many indices.
_USUAL_LOOKUP = 256


@atomic
def add_table(graph: gf.Graph, dtype: DTypeLike, shape: Sequence[int], axis: int = 0, name: str = "table") -> gf.Tensor:
    """A variable laid out to be indexed along `axis`: each tile has a narrow strip of many rows."""
    if not isinstance(graph, gf.Graph):
        raise gf.GraphError(f"add_table starts with the graph, not a {type(graph).__name__}.")
    flat = graph.add_variable(dtype, shape, name)
    table = as_table(flat, table_axis("add_table", flat, axis))
    outer, rows, inner = table.shape
    if not flat.size:
        return flat
    count = max(1, min(graph.target.num_tiles, flat.size // _LEAST))
    widths = np.flatnonzero(inner % np.arange(1, inner + 1) == 0) + 1
    depths = np.clip(count // (outer * inner // widths), 1, rows)
    fits = (depths <= _FEW_BLOCKS) & (widths * flat.dtype.itemsize <= _LINE_BYTES)
    narrowest = np.flatnonzero(inner // widths <= max(1, count // outer))[0]
    # Strips that leave many tiles without any would overfill the rest, so a large table takes wider ones.
    held = widths * ceil_div(rows, depths) * flat.dtype.itemsize
    even = held <= max(_UNEVEN * flat.size * flat.dtype.itemsize / count, _LARGE * graph.target.usable_bytes)
    narrowest += int(even[narrowest:].argmax())
    fits &= even
    # The widest comes first.
    order = np.arange(max(narrowest, np.flatnonzero(fits).max(initial=0)), narrowest - 1, -1)
    choice = order[_choose_strips(graph, flat.dtype, (outer, rows, inner), count, widths[order], depths[order])]
    _strips((outer, rows, inner), count, int(widths[choice]), int(depths[choice])).layout.apply(graph, table)
    return flat


def _strips(shape: tuple[int, int, int], count: int, width: int, depth: int) -> Grid:
    """On at most `count` tiles, with the blocks of one strip on neighbours."""
    outer, rows, inner = shape
    blocks = outer * (inner // width) * depth
    tiles = (np.arange(blocks) * min(count, blocks) // blocks).reshape(outer, -1, depth).transpose(0, 2, 1)
    return Grid(np.arange(outer + 1), even_cuts(rows, depth), even_cuts(inner, inner // width), tiles)


def _choose_strips(
    graph: gf.Graph, dtype: np.dtype, shape: tuple[int, int, int], count: int, widths: Ints, depths: Ints
) -> int:
    """Narrower strips answer sooner, but must not leave a few tiles with much more of the table."""
    grids = (_strips(shape, count, *each) for each in zip(widths.tolist(), depths.tolist(), strict=True))
    cycles = [home_cycles(graph.target, grid, dtype, _USUAL_LOOKUP) for grid in grids]
    held = widths * ceil_div(shape[1], depths) * dtype.itemsize
    usable = held <= max(1.25 * held[0], buffer_bytes(graph) / 8)
    choice = gf.model.choose(cycles, np.arange(len(cycles)), graph.host_slack, usable)
    graph.record_slack("add_table", choice.cycles, choice.best)
    return choice.position


def table_axis(op: str, x: object, axis: Any) -> int:
    if not isinstance(x, gf.Tensor) or not x.ndim:
        raise gf.GraphError(f"{op} takes a tensor with at least one axis, not {x!r}.")
    if not isinstance(axis, numbers.Integral) or not -x.ndim <= int(axis) < x.ndim:
        raise gf.GraphError(f"{op}'s axis must be from {-x.ndim} to {x.ndim - 1} for {x!r}, not {axis!r}.")
    if x.shape[axis] > _MOST_ROWS:
        raise gf.GraphError(f"{op} takes an axis of at most {_MOST_ROWS:,} elements. Split {x!r}.")
    return int(axis) % x.ndim


def as_table(x: gf.Tensor, axis: int) -> gf.Tensor:
    return x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
