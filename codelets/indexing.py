"""Indices known only at run time, and reading a table at them. `scatters` writes to one.

A table is seen as (outer, rows, inner) and indexed along its rows. Each vertex has one block of it, which starts at row
`first`. Every cost is for the worst case, in which all the indices fall in that block.

Blocks are pitched, with `rows` and `width` for their sizes, so the host takes the strips of a table as whole rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import graphflow as gf
from graphflow import InOut, Input, Output, Scratch, simd
from graphflow.codelets.costs import TEST, WORD, share, shared_loop, tuned

#: The ops that a `BadIndexError` can name. A vertex holds a position in this.
OPS = ("gather", "scatter_add", "dynamic_slice", "dynamic_update", "scatter")
#: `sort` takes this many bits of the indices at a time.
_DIGIT = 8
BINS = 1 << _DIGIT
LANES = 8
#: The host asks for this many rows at once, since each is likely to miss its caches.
BATCH = 64
#: Worker cycles to make an address of an index: one that has to be tested first, and one that a sorted order names.
SCANNED, SORTED = TEST + 2 * WORD, 3 * WORD
#: Worker cycles for each vector of a row: to copy it, to clear it and then copy it, and to add it to another.
COPIED, TAKEN, ADDED = 2, 3, 3


class BadIndexError(IndexError):
    """Takes `(op, index, size, length)`, and words them late because compiled code cannot format numbers."""

    def __str__(self) -> str:
        op, index, size, length = self.args
        what = f"index {index}" if length < 0 else f"a slice of {length} from index {index}"
        return f"{OPS[op]}: {what} is out of range for an axis of size {size}. Indices count from 0."


def vectors(nbytes: int, target: gf.Target) -> int:
    return share(nbytes, target.vector_bytes)


def row_work(width: int, dtype: np.dtype, index: int, vector: int, target: gf.Target) -> float:
    """Worker cycles to move one row of that many elements. On a tile an index has 32 bits."""
    return index + vector * vectors(width * dtype.itemsize, target)


def moving_cycles(rows: Any, index: int, vector: int, target: gf.Target) -> int:
    """For rows[outer, n, inner]."""
    outer, count, inner = rows.shape
    return shared_loop(outer * count * row_work(inner, rows.dtype, index, vector, target), target)


def on_strips(*moving: str, **stated: Any) -> Callable[[Callable[..., Any]], gf.Codelet]:
    """The decorator for a codelet whose `moving` fields are strips of `width` columns."""
    return tuned(**stated, supervisor=True, pitched=True, joins=("width", moving))


@tuned(cycles=lambda indices, target: shared_loop((TEST + WORD) * indices.size, target), supervisor=True)
def check(indices: Input, size: int, op: np.uint8, out: Output[np.uint32]) -> None:
    """out[n] = indices[n], all of which must be from 0 up to `size`."""
    bad: Any = False
    for i in range(indices.size):
        bad |= (np.int64(indices[i]) < 0) | (np.int64(indices[i]) >= size)
        out[i] = np.int64(indices[i]) & 0xFFFFFFFF
    if bad:
        for i in range(indices.size):
            if not 0 <= np.int64(indices[i]) < size:
                raise BadIndexError(op, indices[i], size, -1)


@tuned(cycles=lambda out, target: shared_loop(2 * WORD * out.size, target), supervisor=True)
def span(start: Input, length: int, size: int, op: np.uint8, offset: int, out: Output[np.uint32]) -> None:
    """out[n] counts up from start[1] + offset. The `length` indices from start[1] must all be below `size`."""
    if not 0 <= np.int64(start[0]) <= size - length:
        raise BadIndexError(op, start[0], size, length)
    for i in range(out.size):
        out[i] = np.int64(start[0]) + offset + i


def sorting_work(count: int, cuts: int, bits: int) -> int:
    """A digit takes 5 instructions an index to count and 7 to place."""
    return share(bits, _DIGIT) * (12 * count + 4 * BINS) + TEST * (count + cuts)


def _sort_cycles(indices: Any, cuts: Any, bits: int, target: gf.Target) -> int:
    return shared_loop(sorting_work(indices.size, cuts.size, bits), target)


@tuned(cycles=_sort_cycles, supervisor=True)
def sort(
    indices: Input[np.uint32],
    cuts: Input[np.uint32],
    bits: int,
    spare: Scratch[np.uint32],
    counts: Scratch[np.uint32],
    order: Output[np.uint32],
    bounds: Output[np.uint32],
) -> None:
    """order[n] sorts indices[n] of that many bits, keeping equal ones in order. bounds[c] of them are below cuts[c].

    It is a radix sort, with spare[n] and counts[BINS].
    """
    for i in range(indices.size):
        order[i] = i
    for shift in range(0, bits, _DIGIT):
        counts[:] = 0
        for i in range(indices.size):
            counts[np.uint32((np.int64(indices[i]) >> shift) & (BINS - 1))] += 1
            spare[i] = order[i]
        total = np.int64(0)
        for digit in range(BINS):
            counts[digit], total = total, total + np.int64(counts[digit])
        for i in range(indices.size):
            place = np.uint32((np.int64(indices[spare[i]]) >> shift) & (BINS - 1))
            order[counts[place]] = spare[i]
            counts[place] += 1
    below = 0
    for c in range(cuts.size):
        while below < indices.size and indices[order[below]] < cuts[c]:
            below += 1
        bounds[c] = below


def row_start(array: Any, slab: int, row: Any) -> Any:
    """Where a row starts among the flat elements."""
    return (slab * array.shape[1] + np.int64(row)) * array.shape[2]


def copy_row(source: Any, origin: int, target: Any, to: int, size: int) -> None:
    whole = size - size % LANES
    for j in range(0, whole, LANES):
        simd.store(target, to + j, simd.load(source, origin + j, LANES))
    if size & 4:
        simd.store(target, to + whole, simd.load(source, origin + whole, 4))
    if size & 2:
        simd.store(target, to + whole + (size & 4), simd.load(source, origin + whole + (size & 4), 2))
    if size & 1:
        simd.store(target, to + size - 1, simd.load(source, origin + size - 1, 1))


def _clear_row(target: Any, to: int, size: int) -> None:
    whole = size - size % LANES
    for j in range(0, whole, LANES):
        simd.store(target, to + j, simd.zeros(target, LANES))
    for j in range(whole, size):
        simd.store(target, to + j, simd.zeros(target, 1))


def list_hits(indices: Any, start: int, first: int, rows: int, hits: Any) -> int:
    """Lists those of the `BATCH` indices from `start` that are in a block, and returns how many there are."""
    if start + BATCH <= indices.size and not simd.any(
        simd.load(indices, start, BATCH) - np.uint32(first) < np.uint32(rows)
    ):
        return 0
    # A branch on each index would keep the host's cache misses apart.
    count = 0
    for i in range(start, min(start + BATCH, indices.size)):
        hits[count] = i
        count += int((np.int64(indices[i]) >= first) & (np.int64(indices[i]) < first + rows))
    return count


@on_strips("block", "out", cycles=lambda out, target: moving_cycles(out, SCANNED, TAKEN, target))
def take(
    block: Input,
    first: int,
    rows: int,
    width: int,
    indices: Input[np.uint32],
    hits: Scratch[np.uint32],
    out: Output,
    column: int = 0,
) -> None:
    """out[o, n, w] = the rows of block[o, r, column:][:w] that indices[n] name, or zeros if outside it. Uses
    hits[BATCH]."""
    runs, length = (1, indices.size * width) if width == out.shape[2] else (indices.size, width)
    for slab in range(out.shape[0]):
        for run in range(runs):
            _clear_row(out, row_start(out, slab, run), length)
    for start in range(0, indices.size, BATCH):
        count = list_hits(indices, start, first, rows, hits)
        for slab in range(out.shape[0]):
            for k in range(count):
                origin = row_start(block, slab, np.int64(indices[hits[k]]) - first) + column
                copy_row(block, origin, out, row_start(out, slab, hits[k]), width)


@tuned(cycles=lambda out, target: moving_cycles(out, SORTED, COPIED, target), supervisor=True)
def take_sorted(
    block: Input,
    first: int,
    rows: int,
    width: int,
    indices: Input[np.uint32],
    order: Input[np.uint32],
    bounds: Input[np.uint32],
    out: InOut,
    column: int = 0,
) -> None:
    """As `take`, for the indices at the part of order[n] within bounds[2]. The rest of out stays."""
    for slab in range(out.shape[0]):
        for k in range(bounds[0], bounds[1]):
            origin = row_start(block, slab, np.int64(indices[order[k]]) - first) + column
            copy_row(block, origin, out, row_start(out, slab, order[k]), width)


def _shift_cycles(out: Any, target: gf.Target) -> int:
    return shared_loop(SCANNED * len(out) + COPIED * vectors(out.nbytes, target), target)


@tuned(cycles=_shift_cycles, supervisor=True)
def shift(x: Input, start: Input[np.uint32], stride: int, out: Output) -> None:
    """out[o, n, w] = one of x[k, o, r, w], from some row: choice start[1] // stride % k, row start[1] % (r - n + 1)."""
    count, outer, rows, inner = x.shape
    choice, row = np.int64(start[0]) // stride % count, np.int64(start[0]) % (rows - out.shape[1] + 1)
    for slab in range(outer):
        origin = ((choice * outer + slab) * rows + row) * inner
        copy_row(x, origin, out, row_start(out, slab, 0), out.shape[1] * inner)


def _merge_cycles(x: Any, target: gf.Target) -> int:
    return shared_loop(COPIED * vectors(x.nbytes, target), target)


@tuned(cycles=_merge_cycles, supervisor=True)
def merge(x: Input, out: Output) -> None:
    """out[1, m] = the bitwise or of x[r, m], of which all but one are zero for each element."""
    for j in range(out.size):
        out[0, j] = x[0, j]
    for part in range(1, x.shape[0]):
        for j in range(out.size):
            out[0, j] |= x[part, j]


@on_strips("x", "out", cycles=_merge_cycles)
def merge_strips(x: Input, rows: int, width: int, out: Output) -> None:
    """The same, from x[r, o, n, w] to out[o, n, w]."""
    whole, plane = width - width % LANES, x.shape[1] * x.shape[2] * x.shape[3]
    for slab in range(out.shape[0]):
        for row in range(rows):
            origin, to = (slab * x.shape[2] + row) * x.shape[3], row_start(out, slab, row)
            for j in range(0, whole, LANES):
                lanes = simd.load(x, origin + j, LANES)
                for part in range(1, len(x)):
                    lanes |= simd.load(x, part * plane + origin + j, LANES)
                simd.store(out, to + j, lanes)
            for j in range(whole, width):
                out[slab, row, j] = x[0, slab, row, j]
                for part in range(1, len(x)):
                    out[slab, row, j] |= x[part, slab, row, j]
