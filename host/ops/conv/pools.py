"""A pooling's windows, and the blocks in which the tiles find it or its gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

import graphflow as gf
from graphflow.codelets.conv_costs import pool_cycles
from graphflow.codelets.lanes import LANES
from graphflow.codelets.pooling import pooler, unpool
from graphflow.host.ops.conv.geometry import RANK, Axis, Shape, described
from graphflow.host.ops.conv.images import AXES, add_image, chunked, from_chunks, grid, in_chunks
from graphflow.host.ops.conv.search import lengths, pixel_shapes
from graphflow.host.ops.conv.splits import placed
from graphflow.host.ops.cuts import Ints, ceil_div, even_cuts, spans
from graphflow.host.ops.matmul.planning import allowance
from graphflow.host.ops.placement import buffer_bytes, superstep

_INDEX = np.dtype(np.int32)
#: Starting a vertex takes the host about as long as this many elements do.
_HOST_VERTEX = 1000


class Windows(NamedTuple):
    """Along one axis. With no taps they are adaptive: they share the inputs out as evenly as they can."""

    axis: Axis = Axis()
    #: What a sum is divided by: None for the inputs that it has, "padded" for those with the padding, or a number.
    divisor: int | str | None = None

    def table(self) -> Ints:
        """A row for each window: its first input, how many it has, and its divisor."""
        (inputs, outputs, taps, _, dilation, padding, _), each = self.axis, np.arange(self.axis.outputs)
        if taps:
            start = self.axis.origin(each, 0)
            skipped = ceil_div(np.maximum(-start, 0), dilation)
            first, count = start + skipped * dilation, np.minimum(ceil_div(inputs - start, dilation), taps) - skipped
            padded = np.minimum(inputs + padding - start, taps)
        else:
            first = each * inputs // outputs
            padded = count = ceil_div((each + 1) * inputs, outputs) - first
        divisor = padded if self.divisor == "padded" else self.divisor or count
        return np.column_stack(np.broadcast_arrays(first, count, divisor))

    def reach(self, start: Ints, stop: Ints, backward: bool) -> tuple[Ints, Ints]:
        """The inputs that those windows meet, or `backward` the windows that meet those inputs."""
        axis, each = self.axis, np.arange(self.axis.outputs)
        low, high = axis.reach((each, each + 1), (0, axis.taps)) if axis.taps else self.table()[:, :2].cumsum(axis=1).T
        if backward:
            first = np.searchsorted(high, start, "right")
            return first, np.maximum(first, np.searchsorted(low, stop))
        return np.clip(low[start], 0, axis.inputs), np.clip(high[stop - 1], 0, axis.inputs)

    def extent(self, lengths: Ints, backward: bool) -> Ints:
        """About the most that `reach` gives for parts of those lengths."""
        inputs, outputs, taps, stride, dilation, *_ = self.axis
        span, step = ((taps - 1) * dilation + 1, stride) if taps else (ceil_div(inputs, outputs) + 1, inputs / outputs)
        found = np.ceil((lengths + span - 1) / step if backward else (lengths - 1) * step + span)
        return np.minimum(found, outputs if backward else inputs)


class Pool(NamedTuple):
    """It takes each window's `largest` element, or else its mean. `backward`, it spreads a gradient over them."""

    windows: tuple[Windows, ...]
    largest: bool
    indexed: bool = False
    backward: bool = False

    @property
    def sizes(self) -> Shape:
        """Of its result's spatial axes."""
        return tuple(axis.inputs if self.backward else axis.outputs for axis, _ in self.windows)

    @property
    def taps(self) -> float:
        """How many terms an element of its result has, on average."""
        return math.prod(int(each.table()[:, 1].sum()) for each in self.windows) / math.prod(self.sizes)

    def gradient(self) -> Pool:
        return self._replace(indexed=self.largest, backward=True)

    def __str__(self) -> str:
        return described([axis for axis, _ in self.windows])


class PoolPlan(NamedTuple):
    #: Of channels, batch, depth, height and width.
    block: tuple[int, ...]
    fits: bool
    cycles: float
    best_cycles: float


@lru_cache(maxsize=256)
def plan_pool(
    target: gf.Target, pool: Pool, shape: Shape, dtype: np.dtype, host_slack: float, borrow: float | None = None
) -> PoolPlan:
    """For images whose shape starts so. The input is taken to be spread evenly over other tiles."""
    pool, (batch, channels) = _in_three_axes(pool), shape[:2]
    # Part of a chunk is worth taking only where windows are large.
    widths = np.union1d(lengths(channels, 1.5, LANES), [n for n in (1, 2, 4, 8) if n < channels]).astype(np.int64)
    pixels = pixel_shapes(lengths(max(1, batch), 1.3), pool.sizes)
    blocks = np.vstack([widths.repeat(pixels.shape[1]), np.tile(pixels, len(widths))])
    count = ceil_div(np.array([channels, max(1, batch), *pool.sizes])[:, None], blocks).prod(axis=0)
    extents = (each.extent(side, pool.backward) for each, side in zip(pool.windows, blocks[2:], strict=True))
    fetched = dtype.itemsize + _INDEX.itemsize * (pool.indexed and pool.backward)
    patch, steps = blocks[0] * blocks[1] * math.prod(extents) * fetched, ceil_div(count, target.num_tiles)
    work = pool_cycles(blocks[0], blocks[1:].prod(axis=0), pool.taps, pool.indexed, dtype, target)
    cycles = steps * gf.model.superstep_cycles(target, work, multi=True, received=patch)
    host = count * (_HOST_VERTEX + (patch + blocks.prod(axis=0) * pool.taps) * np.maximum(LANES / blocks[0], 1))
    limit, result = allowance(target, borrow), steps * blocks.prod(axis=0) * dtype.itemsize
    usable = patch <= max(limit, patch.min())
    usable &= result <= 1.5 * result[usable].min() + target.usable_bytes / 32
    choice = gf.model.choose(cycles, host, host_slack, usable)
    return PoolPlan(tuple(blocks[:, choice.position].tolist()), bool(patch.min() <= limit), choice.cycles, choice.best)


def add_pool(
    graph: gf.Graph,
    program: gf.Sequence,
    pool: Pool,
    x: gf.Tensor,
    indices: gf.Tensor | None,
    name: str,
    borrow: float | None = None,
) -> list[gf.Tensor]:
    """The result, and then its indices if it finds them. A gradient is given its `indices`."""
    shape, dtypes = (*x.shape[:2], *pool.sizes), [x.dtype, *[_INDEX] * (pool.indexed and not pool.backward)]
    if not x.size:
        return [graph.add_variable(dtype, shape, name) for dtype in dtypes]
    own = graph if pool.backward else _on_chips_of(graph, x)
    plan = plan_pool(own.target, pool, x.shape[:2], x.dtype, graph.host_slack, borrow)
    if not plan.fits and not pool.indexed and sum(axis.taps != 1 for axis, _ in pool.windows) > 1:
        return [_an_axis_at_a_time(graph, program, pool, x, name, borrow)]
    graph.record_slack("pool", plan.cycles, plan.best_cycles)
    pool, (batch, channels) = _in_three_axes(pool), x.shape[:2]
    sizes, labels = (1, channels, batch, *pool.sizes), (name, f"{name}/indices")
    results = [add_image(graph, dtype, sizes, label) for dtype, label in zip(dtypes, labels, strict=False)]
    spatial = (1,) * (2 + RANK - x.ndim) + x.shape[2:]
    given = [in_chunks(t.reshape(batch, 1, channels, *spatial)) for t in (x, indices) if t is not None]
    tables = [own.add_constant(each.table(), f"{name}/windows", _INDEX) for each in pool.windows]
    for table in tables:
        own.map_linearly(table, grain=table.shape[1])
    # The channels come last, so that chips divide the pixels as they do for a convolution.
    ends = grid((*sizes[2:], *sizes[:2]), (*plan.block[1:], 1, plan.block[0]))
    start, stop = (np.roll(each, 2, axis=0) for each in ends)
    steps = spans(even_cuts(start.shape[1], ceil_div(start.shape[1], own.target.num_tiles)))
    for number, blocks in enumerate(steps):
        label = f"{name}/step{number}" if len(steps) > 1 else name
        program.add(_step(own, pool, given, results, tables, start[:, blocks], stop[:, blocks], label))
    return [from_chunks(t).reshape(shape) for t in results]


def _step(
    graph: gf.Graph,
    pool: Pool,
    given: Sequence[gf.Tensor],
    results: Sequence[gf.Tensor],
    tables: Sequence[gf.Tensor],
    start: Ints,
    stop: Ints,
    name: str,
) -> gf.Program:
    """A vertex for each of those blocks of the results, which are mapped to its tile."""
    low, high, tiles = start.copy(), stop.copy(), placed(np.arange(start.shape[1]), graph.target)
    height, width = (axis.inputs for axis, _ in pool.windows[1:])
    fields: dict[str, Any] = {"height": height, "width": width, "taps": pool.taps}
    for k, letter, field, table in zip((3, 4, 5), "dhw", ("planes", "rows", "columns"), tables, strict=True):
        windows = pool.windows[k - 3]
        low[k], high[k] = windows.reach(start[k], stop[k], pool.backward)
        corner, first, last = (start, low, high) if pool.backward else (low, start, stop)
        fields[field] = table.slices(first[k], last[k])
        fields |= {f"corner_{letter}": corner[k], f"dilation_{letter}": windows.axis.dilation}
    channels = given[0].shape[1] * given[0].shape[-1]
    x, *indices = (t.slices(*chunked(low, high, channels), AXES) for t in given)
    out, *found = (t.slices(*chunked(start, stop, channels), AXES) for t in results)
    for blocks in out, *found:
        graph.set_tile_mapping(blocks, tiles)
    if pool.indexed:
        fields["indices"] = (indices or found)[0]
    else:
        fields["indices"] = gf.shared(graph.add_variable(_INDEX, (0,) * len(AXES), f"{name}/indices"))
    if pool.backward:
        return superstep(graph, name, unpool, tiles, dy=x, dx=out, **fields)
    return superstep(graph, name, pooler(pool.largest), tiles, x=x, out=out, **fields)


def _on_chips_of(graph: gf.Graph, x: gf.Tensor) -> gf.Graph:
    """Those from its first element to its last, unless it is large for them. Moving it takes longer than pooling."""
    per_chip = graph.target.tiles_per_chip
    if graph.target.chips == 1:
        return graph
    first, last = (int(graph.get_tile_mapping(x[(end,) * x.ndim])) // per_chip for end in (0, -1))
    tiles = range(first * per_chip, (last + 1) * per_chip)
    has_room = x.size * x.dtype.itemsize <= len(tiles) * buffer_bytes(graph)
    return graph.on_tiles(tiles) if first >= 0 and has_room else graph


def _an_axis_at_a_time(
    graph: gf.Graph, program: gf.Sequence, pool: Pool, x: gf.Tensor, name: str, borrow: float | None
) -> gf.Tensor:
    """For windows that are too large for a tile."""
    for k, own in enumerate(pool.windows):
        windows = tuple(own if j == k else Windows(Axis(size, size)) for j, size in enumerate(x.shape[2:]))
        with graph.scope("", temporary=k < len(windows) - 1):
            (x,) = add_pool(graph, program, pool._replace(windows=windows), x, None, f"{name}/axis{k}", borrow)
    return x


def _in_three_axes(pool: Pool) -> Pool:
    return pool._replace(windows=(Windows(),) * (RANK - len(pool.windows)) + pool.windows)
