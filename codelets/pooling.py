"""One tile's block of a pooling, or of its gradient.

Images are chunked as for a convolution, with an outer axis of length 1. The windows along each spatial axis are a
table, with a row for each pooled position: its first input, how many it has, and its divisor. A mean divides by the
product of the three divisors. `corner` is where the unpooled image starts in the whole, whose last two sizes are
`height` and `width`. An index counts the pixels of that whole.
"""

import functools
import math
from typing import Any

import numpy as np

import graphflow as gf
from graphflow import Input, Output, simd
from graphflow.codelets.conv_costs import pool_cycles
from graphflow.codelets.costs import tuned
from graphflow.codelets.lanes import LANES, put, take


def _cycles(pooled: Any, taps: float, indexed: bool, target: gf.Target) -> int:
    return int(pool_cycles(pooled.shape[-1], math.prod(pooled.shape[:-1]), taps, indexed, pooled.dtype, target))


def _at(x: Any, image: int, d: int, h: int, w: int) -> int:
    return (((image * x.shape[3] + d) * x.shape[4] + h) * x.shape[5] + w) * x.shape[6]


def _span(table: Any, row: int, dilation: int) -> Any:
    return range(int(table[row, 0]), int(table[row, 0]) + int(table[row, 1]) * dilation, dilation)


@functools.cache
def pooler(largest: bool) -> gf.Codelet:
    def cycles(out: Any, indices: Any, taps: float, target: gf.Target) -> int:
        return _cycles(out, taps, indices.size > 0, target)

    @tuned(cycles=cycles, flops=lambda out, taps: out.size * taps, supervisor=True)
    def pool(
        x: Input, out: Output, indices: Output[np.int32],
        planes: Input[np.int32], rows: Input[np.int32], columns: Input[np.int32],
        corner_d: np.int32, corner_h: np.int32, corner_w: np.int32,
        dilation_d: np.int32, dilation_h: np.int32, dilation_w: np.int32,
        height: np.int32, width: np.int32, taps: np.float32,
    ) -> None:  # fmt: skip
        """The mean of each window, or its first largest element or last NaN. `indices` is like out, or empty.

        `taps`, the size of a window, changes only the cycles.
        """
        lane = out.shape[6]
        for image in range(out.shape[1] * out.shape[2]):
            for i in range(len(planes)):
                for j in range(len(rows)):
                    for k in range(len(columns)):
                        first = (int(planes[i, 0]) * height + rows[j, 0]) * width + columns[k, 0]
                        for c in range(0, lane, LANES):
                            found = simd.zeros(out, LANES) - (np.inf if largest else 0.0)
                            index = simd.splat(np.int32(first), LANES)
                            for d in _span(planes, i, int(dilation_d)):
                                for h in _span(rows, j, int(dilation_h)):
                                    for w in _span(columns, k, int(dilation_w)):
                                        at = _at(x, image, d - corner_d, h - corner_h, w - corner_w)
                                        v = take(x, at + c, lane - c, 0)
                                        if largest:
                                            wins = (v > found) | (v != v)
                                            found = simd.where(wins, v, found)
                                            if indices.size:
                                                index = simd.where(wins, np.int32((d * height + h) * width + w), index)
                                        else:
                                            found = found + v
                            if not largest:
                                found = found / (int(planes[i, 2]) * int(rows[j, 2]) * int(columns[k, 2]))
                            put(out, _at(out, image, i, j, k) + c, lane - c, found)
                            if indices.size:
                                put(indices, _at(out, image, i, j, k) + c, lane - c, index)

    return pool


@tuned(
    cycles=lambda dx, indices, taps, target: _cycles(dx, taps, indices.size > 0, target),
    flops=lambda dx, taps: dx.size * taps,
    supervisor=True,
)
def unpool(
    dy: Input, indices: Input[np.int32], dx: Output,
    planes: Input[np.int32], rows: Input[np.int32], columns: Input[np.int32],
    corner_d: np.int32, corner_h: np.int32, corner_w: np.int32,
    dilation_d: np.int32, dilation_h: np.int32, dilation_w: np.int32,
    height: np.int32, width: np.int32, taps: np.float32,
) -> None:  # fmt: skip
    """Adds each element of dy to the one of dx at its index, or with no indices a share of it to all of its window.

    Windows may reach outside dx. `taps`, how many of them meet an element of dx, changes only the cycles.
    """
    for at in range(0, dx.size, LANES):
        put(dx, at, dx.size - at, simd.zeros(dx, LANES))
    depth_end, height_end, width_end = corner_d + dx.shape[3], corner_h + dx.shape[4], corner_w + dx.shape[5]
    lane = dx.shape[6]
    for image in range(dx.shape[1] * dx.shape[2]):
        for i in range(len(planes)):
            for j in range(len(rows)):
                for k in range(len(columns)):
                    for c in range(0, lane, LANES):
                        source, left = _at(dy, image, i, j, k) + c, lane - c
                        share = take(dy, source, left, 0) / (int(planes[i, 2]) * int(rows[j, 2]) * int(columns[k, 2]))
                        index = take(indices, source, left if indices.size else 0, 0)
                        for d in _within(planes, i, int(dilation_d), corner_d, depth_end):
                            for h in _within(rows, j, int(dilation_h), corner_h, height_end):
                                for w in _within(columns, k, int(dilation_w), corner_w, width_end):
                                    at, own = _at(dx, image, d - corner_d, h - corner_h, w - corner_w) + c, share
                                    if indices.size:
                                        own = simd.where(index == (d * height + h) * width + w, share, 0)
                                    put(dx, at, left, take(dx, at, left, 0) + own)


def _within(table: Any, row: int, dilation: int, start: Any, stop: Any) -> Any:
    """The part of a window from `start` up to `stop`."""
    first, end = int(table[row, 0]), int(table[row, 0]) + int(table[row, 1]) * dilation
    return range(first if first >= start else int(start + (first - start) % dilation), min(end, int(stop)), dilation)
