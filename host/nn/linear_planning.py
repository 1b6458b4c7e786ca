"""Chooses one grid of blocks for a layer's weight, which serves the forward product and both gradients.

As for `matmul`, the plan is the quickest on the host among those near the fewest modelled cycles.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.codelets.dtypes import is_float, loaded
from graphflow.codelets.matmul import TRANSPOSED_ROWS, host_rows, product_cycles, sum_cycles
from graphflow.host.arguments import tensor_dtype
from graphflow.host.cuts import ceil_div
from graphflow.host.gemm.planning import ladder

_MARGIN = 1.1
#: Columns come in two of the host's vectors.
GRAIN = 16
#: Leaving tiles out may add at most this much of a tile to the others' share of the weight.
_UNEVEN_FRACTION = 1 / 200


@dataclass(frozen=True)
class LinearPlan:
    """A weight of `shape` is cut into blocks of `block`. Each block is spread, by rows, over `sharers` tiles, which
    all use it and divide the input's rows. Those go through in passes of at most `pass_rows`."""

    shape: tuple[int, int]
    block: tuple[int, int]
    sharers: int
    pass_rows: int

    @property
    def grid(self) -> tuple[int, int]:
        return ceil_div(self.shape[0], self.block[0]), ceil_div(self.shape[1], self.block[1])

    @property
    def tiles(self) -> int:
        return self.grid[0] * self.grid[1] * self.sharers


def plan_linear(
    target: gf.Target,
    dtype: DTypeLike,
    shape: Sequence[int],
    rows: int,
    *,
    transposed: bool = False,
    memory_fraction: float = 0.2,
) -> LinearPlan:
    """The plan for a weight of that shape and that many rows of input. With several it allows for the gradients.

    A step's buffers and partial sums keep within `memory_fraction` of a tile if they can.
    """
    dtype = tensor_dtype(dtype)
    sizes = [*shape, rows]
    if (
        len(sizes) != 3
        or not all(isinstance(size, int | np.integer) and size > 0 for size in sizes)
        or not is_float(dtype)
    ):
        raise gf.GraphError(
            f"A linear layer has a matrix of floats, and rows of input, not {dtype}{list(shape)} and {rows!r}."
        )
    return _search(target, dtype, int(shape[0]), int(shape[1]), int(rows), transposed, memory_fraction)


@lru_cache(maxsize=256)
def _search(
    target: gf.Target, dtype: np.dtype, height: int, width: int, rows: int, transposed: bool, memory_fraction: float
) -> LinearPlan:
    tiles = target.num_tiles
    columns = np.unique(np.minimum(ceil_div(width, GRAIN * ladder(ceil_div(width, GRAIN), 1.05)) * GRAIN, width))
    sharers = np.unique(np.append(1, 2 * ladder(max(1, min(rows, tiles) // 2), 1.15)))
    grid = np.meshgrid(
        columns, sharers[sharers <= rows], [1, 2, 4, 8, 16], [1.0, 0.9, 0.8, 0.6, 0.3, 0.1], ladder(rows, 1.3)
    )
    n, s, grain, fill, passes = (axis.ravel().astype(np.float64) for axis in grid)
    down = np.floor(fill * tiles / (s * np.ceil(width / n)))
    n, s, grain, down, passes = (column[down >= 1] for column in (n, s, grain, down, passes))
    if not len(n):
        n, s, grain, down, passes = (np.array([size], np.float64) for size in (width, 1, 1, 1, 1))
    k = s * np.minimum(np.ceil(height / (down * s * grain)) * grain, np.ceil(height / s))
    step = np.ceil(rows / passes)
    priced = _Priced(target, dtype, (height, width), (k, n), s, step)

    products = (
        [priced.product(transposed)] if rows == 1 else [priced.product(False), priced.product(True), priced.gradient()]
    )
    cycles, host = (np.ceil(rows / step) * sum(product[part] for product in products) for part in (0, 1))
    working = np.max([product[2] for product in products], axis=0)
    room, share = target.usable_bytes, k * n / s * dtype.itemsize
    usable = share <= share.min() + _UNEVEN_FRACTION * room
    usable &= working <= max(memory_fraction * room, 1.5 * working[usable].min())
    near = usable & (cycles <= _MARGIN * cycles[usable].min())
    best = int(np.argmin(np.where(near, host, np.inf)))
    return LinearPlan((height, width), (int(k[best]), int(n[best])), int(s[best]), int(step[best]))


class _Priced:
    """For one pass of each product, each candidate's modelled cycles, rough host cycles, and bytes on a tile."""

    def __init__(
        self, target: gf.Target, dtype: np.dtype, shape: tuple[int, int], block: Any, sharers: Any, rows: Any
    ) -> None:
        self.target, self.dtype, self.wide = target, dtype, loaded(dtype)
        self.shape, self.block, self.sharers, self.rows = shape, block, sharers, rows
        self.grid = [np.ceil(size / side) for size, side in zip(shape, block, strict=True)]
        self.tiles = self.grid[0] * self.grid[1] * sharers
        #: Host cycles to bring the weight from memory, which every pass does.
        self.streaming = shape[0] * shape[1] * dtype.itemsize / 4
        self.bus = np.where(sharers % target.tiles_per_bus, 1, target.tiles_per_bus)

    def product(self, transposed: bool) -> tuple[Any, Any, Any]:
        target, item = self.target, self.wide.itemsize
        (k, n), parts = self.block[:: -1 if transposed else 1], self.grid[transposed]
        m = np.ceil(self.rows / self.sharers)
        a, b, c = m * k * item, k * n * self.dtype.itemsize * (self.sharers > 1), m * n * item
        piece = np.minimum(n, piece_width(self.rows * self.shape[not transposed], target.num_tiles))
        pieces = np.ceil(self.rows * np.ceil(self.shape[not transposed] / piece) / target.num_tiles)
        cycles = self._superstep(a + b / self.bus, product_cycles(1, m, k, n, self.wide, target))
        cycles += self._superstep(pieces * parts * piece * item, pieces * sum_cycles(parts, piece * item, target))

        # A host core does 16 multiply-adds a cycle, and writes and reads back a partial sum in about one.
        if transposed:
            kernel = np.where(
                m == 1, n * (k / 8 + 24), host_rows(n) * _whole_vectors(m) * (k + 8) / 16 + m * (k + n) / 2
            )
        else:
            kernel = np.where(
                m == 1, k * n / np.where(n % GRAIN, 4, 8), host_rows(m) * _whole_vectors(n) * (k + 8) / 16
            )
        host = self.tiles * (100 + kernel + m * n * (1 + 16 / piece)) + self.streaming
        return (
            cycles,
            host,
            np.maximum(
                a + b + c + np.minimum(m, TRANSPOSED_ROWS) * (k + n) * item * transposed,
                c + pieces * parts * piece * item,
            ),
        )

    def gradient(self) -> tuple[Any, Any, Any]:
        m, n = self.block[0] / self.sharers, self.block[1]
        a, b = self.rows * m * self.wide.itemsize, self.rows * n * self.wide.itemsize
        cycles = self._superstep(
            a + b / self.target.tiles_per_bus, product_cycles(1, m, self.rows, n, self.wide, self.target)
        )
        return (
            cycles,
            self.tiles * (100 + host_rows(m) * _whole_vectors(n) * (self.rows + 24) / 16) + 2 * self.streaming,
            a + b,
        )

    def _superstep(self, received: Any, worker_cycles: Any) -> Any:
        target = self.target
        fixed = target.sync_cycles + target.launch_cycles + target.exchange_latency_cycles
        return fixed + received / target.exchange_bytes_per_cycle + target.workers * worker_cycles


def piece_width(size: Any, tiles: int) -> Any:
    """The most elements of a result that one vertex adds up."""
    return ceil_div(size, tiles * GRAIN) * GRAIN


def _whole_vectors(columns: Any) -> Any:
    """Columns left over run at about half speed."""
    return columns // GRAIN * GRAIN + np.ceil(columns % GRAIN / (GRAIN / 2)) * GRAIN
