"""Writing to a table at indices known only at run time. Tables, blocks and costs are as in `indexing`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import graphflow as gf
from graphflow import InOut, Input, Output, Scratch, simd
from graphflow.codelets.costs import TEST, WORD, emulation, loop_cycles, shared_loop, tuned
from graphflow.codelets.dtypes import is_float
from graphflow.codelets.indexing import (
    ADDED,
    BATCH,
    COPIED,
    LANES,
    SCANNED,
    SORTED,
    copy_row,
    list_hits,
    moving_cycles,
    on_strips,
    row_start,
    row_work,
    vectors,
)

#: Worker cycles to load an element and store it beside its stamp.
STAMPED = 3 * WORD


def adding_work(width: int, dtype: np.dtype, index: int, target: gf.Target) -> float:
    return row_work(width, dtype, index, ADDED, target) + width * emulation("add", dtype, target)


def _adding(index: int) -> Callable[[Callable[..., Any]], gf.Codelet]:
    def cycles(updates: Any, target: gf.Target) -> int:
        outer, count, inner = updates.shape
        return shared_loop(outer * count * adding_work(inner, updates.dtype, index, target), target)

    return on_strips("block", "updates", cycles=cycles, flops=lambda updates: updates.size * is_float(updates.dtype))


@on_strips("block", "updates", cycles=lambda updates, target: moving_cycles(updates, SORTED, COPIED, target))
def put(
    block: InOut,
    first: int,
    width: int,
    indices: Input[np.uint32],
    order: Input[np.uint32],
    bounds: Input[np.uint32],
    updates: Input,
) -> None:
    """The rows of block[o, r, w] that indices[n] name at the part of order[n] within bounds[2] = updates[o, n, w]."""
    for slab in range(block.shape[0]):
        for k in range(bounds[0], bounds[1]):
            to = row_start(block, slab, np.int64(indices[order[k]]) - first)
            copy_row(updates, row_start(updates, slab, order[k]), block, to, width)


def _add_run(block: Any, to: int, updates: Any, slab: int, order: Any, start: Any, stop: Any, size: int) -> None:
    """Adds several updates to one row in turn. The sums stay in registers, so 16-bit floats are rounded only once."""
    whole = size - size % LANES
    for j in range(0, whole, LANES):
        total = simd.load(block, to + j, LANES)
        for k in range(start, stop):
            total = total + simd.load(updates, row_start(updates, slab, order[k]) + j, LANES)
        simd.store(block, to + j, total)
    if size & 4:
        four = simd.load(block, to + whole, 4)
        for k in range(start, stop):
            four = four + simd.load(updates, row_start(updates, slab, order[k]) + whole, 4)
        simd.store(block, to + whole, four)
    for j in range(size - size % 4, size):
        one = simd.load(block, to + j, 1)
        for k in range(start, stop):
            one = one + simd.load(updates, row_start(updates, slab, order[k]) + j, 1)
        simd.store(block, to + j, one)


@_adding(SORTED)
def add(
    block: InOut,
    first: int,
    width: int,
    indices: Input[np.uint32],
    order: Input[np.uint32],
    bounds: Input[np.uint32],
    updates: Input,
) -> None:
    """As `put`, but adds. Updates to one row are added in the order that they were given."""
    start, end = np.int64(bounds[0]), np.int64(bounds[1])
    for k in range(start, min(end, start + BATCH)):
        simd.prefetch(block, row_start(block, 0, np.int64(indices[order[k]]) - first))
    while start < end:
        index, stop = indices[order[start]], start + 1
        while stop < end and indices[order[stop]] == index:
            stop += 1
        for slab in range(block.shape[0]):
            _add_run(block, row_start(block, slab, np.int64(index) - first), updates, slab, order, start, stop, width)
        start = stop


@on_strips("block", "updates", cycles=lambda updates, target: moving_cycles(updates, SCANNED, COPIED, target))
def put_unsorted(
    block: InOut, first: int, rows: int, width: int, indices: Input[np.uint32], hits: Scratch[np.uint32], updates: Input
) -> None:
    """As `put`, for all of the indices that are in the block. Uses hits[BATCH]."""
    for start in range(0, indices.size, BATCH):
        count = list_hits(indices, start, first, rows, hits)
        for slab in range(block.shape[0]):
            for k in range(count):
                to = row_start(block, slab, np.int64(indices[hits[k]]) - first)
                copy_row(updates, row_start(updates, slab, hits[k]), block, to, width)


@_adding(SCANNED)
def add_unsorted(
    block: InOut, first: int, rows: int, width: int, indices: Input[np.uint32], hits: Scratch[np.uint32], updates: Input
) -> None:
    """As `put_unsorted`, but adds. Each sum is stored, so the block of 16-bit updates should be float32."""
    for start in range(0, indices.size, BATCH):
        count = list_hits(indices, start, first, rows, hits)
        for slab in range(block.shape[0]):
            for k in range(count):
                to = row_start(block, slab, np.int64(indices[hits[k]]) - first)
                _add_run(block, to, updates, slab, hits, k, k + 1, width)


def _span_cycles(block: Any, updates: Any, target: gf.Target) -> int:
    outer, count, inner = updates.shape
    return shared_loop(
        outer * (SCANNED + COPIED * vectors(min(count, block.shape[1]) * inner * block.itemsize, target)), target
    )


@on_strips("block", "updates", cycles=_span_cycles)
def put_span(
    block: InOut, first: int, rows: int, width: int, count: int, start: Input[np.uint32], updates: Input
) -> None:
    """Those of updates[o, count, w] that fall in block[o, r, w], if they go to the rows from start[1] on."""
    top: Any = np.int64(start[0]) - first
    low, high = max(0, top), min(rows, top + count)
    whole = width == block.shape[2] == updates.shape[2]
    runs, length = (min(1, high - low), (high - low) * width) if whole else (high - low, width)
    for slab in range(block.shape[0]):
        for row in range(low, low + runs):
            copy_row(updates, row_start(updates, slab, row - top), block, row_start(block, slab, row), length)


@tuned(cycles=lambda out, target: shared_loop(WORD * vectors(out.nbytes, target), target), supervisor=True)
def clear(out: Output) -> None:
    flat = out.reshape(-1)
    for j in range(flat.size):
        flat[j] = 0


def _stamp_cycles(updates: Any, target: gf.Target) -> int:
    return shared_loop(SCANNED * updates.shape[0] * updates.shape[1] + STAMPED * updates.size, target)


@tuned(cycles=_stamp_cycles, supervisor=True)
def put_stamped(
    block: InOut[np.uint64],
    first: int,
    indices: Input[np.uint32],
    hits: Scratch[np.uint32],
    updates: Input,
    stamp: np.uint32,
) -> None:
    """As `put_unsorted`, for unsigned updates of up to 32 bits. Each becomes the low word of a pair with `stamp`."""
    for start in range(0, indices.size, BATCH):
        count = list_hits(indices, start, first, block.shape[1], hits)
        for slab in range(block.shape[0]):
            for k in range(count):
                row = np.int64(indices[hits[k]]) - first
                for j in range(block.shape[2]):
                    block[slab, row, j] = np.uint64(stamp) << np.uint64(32) | np.uint64(updates[slab, hits[k], j])


@tuned(cycles=lambda x, target: shared_loop((TEST + COPIED) * x.size, target), supervisor=True)
def take_stamped(x: InOut, found: Input[np.uint64]) -> None:
    """x[n] = the low word of found[n], wherever that has a stamp."""
    for j in range(x.size):
        if found[j]:
            x[j] = found[j] & np.uint64(0xFFFFFFFF)


@tuned(
    cycles=lambda found, target: shared_loop(loop_cycles(found, "add", found.dtype, target), target),
    flops=lambda x: x.size * is_float(x.dtype),
    supervisor=True,
)
def add_found(x: InOut, found: Input) -> None:
    """x[n] += found[n]. An element that gains nothing keeps its bits."""
    for j in range(x.size):
        if found[j] != 0:
            simd.store(x, j, simd.load(x, j, 1) + simd.load(found, j, 1))
