"""A grid in blocks, a block to a tile, and the halos that a hand-written stencil reads."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.host.ops.arguments import constant
from graphflow.host.ops.layout import Layout


class BlockGrid:
    """Cuts each axis of `shape` into that many nearly equal `parts`. The blocks lie on `tiles`, in row-major order.
    On a mesh with room for it, each row of blocks starts a row of tiles.

    `tiles`, `blocks` and `with_halos` each have an item for each block, as `add_vertices` takes them.
    """

    def __init__(self, graph: gf.Graph, shape: Sequence[int], parts: Sequence[int]) -> None:
        if not np.iterable(shape) or not len(shape) or not all(_is_count(size, 1) for size in shape):
            raise gf.GraphError(f"A grid's shape is a tuple of positive sizes, not {shape!r}.")
        self.shape, self._graph = tuple(map(int, shape)), graph
        counts = self._for_each_axis(parts, "parts")
        if not all(_is_count(count, 1, size) for count, size in zip(counts, self.shape, strict=True)):
            raise gf.GraphError(f"A grid of shape {self.shape} cannot be cut into {parts!r} parts.")
        if (blocks := math.prod(counts)) > graph.target.num_tiles:
            raise gf.GraphError(f"{blocks:,} blocks need a tile each, and there are {graph.target.num_tiles:,}.")
        self._layout = Layout.grid(self.shape, counts, graph.target)
        self.tiles = self._layout.tile.copy()

    def add_variable(self, dtype: DTypeLike, name: str = "grid") -> gf.Tensor:
        """A variable of the grid's shape, with each block on its tile."""
        return self._layout.add(self._graph, dtype, name)

    def blocks(self, x: gf.Tensor) -> Sequence[gf.Tensor]:
        return self._layout.blocks_of(self._checked(x))

    def with_halos(
        self, x: gf.Tensor, width: int | Sequence[int] = 1, boundary: float | str | Sequence[float | str] = 0
    ) -> Sequence[gf.Tensor]:
        """Each block with `width` more cells on every side, corners included, for an `Input`.

        Beyond the grid's edge they hold the number `boundary`, or wrap round if that is "periodic". Either argument may
        have an item for each axis. Where two boundaries meet, the later axis decides, as it does in `np.pad`.
        """
        x, widths = self._checked(x), self._for_each_axis(width, "width")
        if not all(_is_count(each, 0) for each in widths):
            raise gf.GraphError(f"A halo's width is a whole number from 0 up, not {width!r}.")
        boundaries = self._for_each_axis(boundary, "boundary")
        values = [None if isinstance(each, str) and each == "periodic" else _held(each, x.dtype) for each in boundaries]
        for axis, (cells, value) in enumerate(zip(widths, values, strict=True)):
            if cells:
                x = _wrapped(x, axis, cells) if value is None else self._bordered(x, axis, cells, value)
        return x.slices(self._layout.start.T, (self._layout.stop + 2 * np.array(widths)).T, tuple(range(x.ndim)))

    def _bordered(self, x: gf.Tensor, axis: int, cells: int, value: np.ndarray) -> gf.Tensor:
        shape = *x.shape[:axis], cells, *x.shape[axis + 1 :]
        border = constant(self._graph, value, name="boundary").broadcast_to(shape)
        return gf.concat([border, x, border], axis)

    def _checked(self, x: gf.Tensor) -> gf.Tensor:
        if not isinstance(x, gf.Tensor) or x.shape != self.shape:
            raise gf.GraphError(f"This grid takes tensors of shape {self.shape}, not {x!r}.")
        return x

    def _for_each_axis(self, given: Any, name: str) -> list[Any]:
        items = list(given) if np.iterable(given) and not isinstance(given, str) else [given] * len(self.shape)
        if len(items) != len(self.shape):
            raise gf.GraphError(f"{name} has {len(items)} items for a grid of {len(self.shape)} axes.")
        return items


def _wrapped(x: gf.Tensor, axis: int, cells: int) -> gf.Tensor:
    """A halo that is wider than the grid goes round it more than once."""
    turns, rest = divmod(cells, size := x.shape[axis])
    before, after = x.slices([size - rest, 0], [size, rest], axis)
    return gf.concat([before, *[x] * (2 * turns + 1), after], axis)


def _held(boundary: Any, dtype: np.dtype) -> np.ndarray:
    if not isinstance(boundary, numbers.Real | np.bool_):
        raise gf.GraphError(f'A boundary is a number or "periodic", not {boundary!r}.')
    with np.errstate(invalid="ignore", over="ignore"):
        value = np.array(boundary).astype(dtype)
    if dtype.kind in "biu" and value != boundary:
        raise gf.GraphError(f"A grid of {dtype} cannot hold the boundary value {boundary!r}.")
    return value


def _is_count(value: Any, least: int, most: float = math.inf) -> bool:
    return isinstance(value, int | np.integer) and bool(least <= value <= most)
