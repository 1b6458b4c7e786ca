"""Sparse matrix times a vector or a dense matrix, and the reduction of rows that several tiles share.

A tile's entries are stored as *terms* of `LANES` values each. A *slice* is `LANES` consecutive rows. `layout` gives
each term's rows and columns, in three sections:

1. `gathered` terms `row, c0 … c7`: lane i is at (row + i, ci). The terms of a slice are consecutive.
2. `slices` lists `row, kind, n, c0 … cn-1`, of terms that need one load from x: lane i of term j is at
   (row + i, cj) in a BLOCK, and otherwise at (row + i, cj + i). With CONTINUES, the slice has gathered terms too.
   A list that runs ALONG is for one row and not a slice: lane i of term j is at (row, cj + i).
3. `tails`, terms `row, c0 … c7` for what a long row has left: lane i is at (row, ci).

Sections 1 and 3 are each one loop for the whole tile, so uneven rows cost no mispredicted branches. Every row is in
section 1 or 2. A lane with no entry holds -0.0, which no stored value does.
"""

import math
from typing import Any

import numpy as np

import graphflow as gf
from graphflow import InOut, Input, Output, simd
from graphflow.codelets.costs import TEST, emulation, share, shared_loop, tuned, tuned_vector
from graphflow.codelets.lanes import LANES as NARROW
from graphflow.codelets.lanes import put, take

LANES = 8
DIAGONAL, BLOCK, CONTINUES, ALONG = 0, 1, 2, 4
HEADER, TERM = 3, 1 + LANES

#: Worker cycles to start and finish a list, and for a gathered term to load its indices and pack its lanes.
_LIST, _GATHER = 12, 12
#: The columns of a dense matrix whose sums the host keeps in registers at once.
_WIDE = 64
#: The host starts to fetch the rows of a dense matrix this many words of the layout early.
_AHEAD = 16


def term_cycles(dtype: np.dtype, target: gf.Target) -> tuple[int, int, int]:
    """Worker cycles for a list, for each of its terms, and for a gathered term or a tail."""
    simple = 1 + tuned_vector(target) * share(LANES * dtype.itemsize, target.vector_bytes)
    return _LIST, simple, simple + _GATHER


def host_nanoseconds(terms: int, gathers: int, lists: int, vertices: int) -> float:
    """Roughly. `gathers` counts the gathered terms and the tails among the `terms`."""
    return terms + 3.3 * gathers + 2.5 * lists + 10 * vertices


def spmv_cycles(values: Any, gathered: Any, slices: Any, tails: Any, entries: Any, target: gf.Target) -> Any:
    """The tile's workers take equal shares of the terms. Emulated arithmetic is slow enough to skip empty lanes."""
    each_list, each_simple, each_gathered = term_cycles(values.dtype, target)
    simple = values.size // LANES - gathered - tails
    work = each_list * slices + each_simple * simple + each_gathered * (gathered + tails)
    return shared_loop(work + entries * emulation("multiply add", values.dtype, target), target)


def _multiply_plainly(layout: Any, values: Any, x: Any, y: Any, gathered: Any, slices: Any) -> None:
    """What the format means, an entry at a time."""
    for row in range(y.size):
        y[row] = 0
    at, term, started = 0, 0, 0
    while at < layout.size:
        row, in_slice = _word(layout, at), term >= gathered and started < slices
        kind, terms = (_word(layout, at + 1), _word(layout, at + 2)) if in_slice else (0, 1)
        down = (in_slice and kind != ALONG) or term < gathered
        for j in range(terms):
            for i in range(LANES):
                value = values[(term + j) * LANES + i]
                if value != 0 or math.copysign(1, value) > 0:
                    column = _word(layout, at + HEADER + j if in_slice else at + 1 + i)
                    y[row + i * down] += value * x[column + i * (in_slice and not kind & BLOCK)]
        at, term, started = at + (HEADER + terms if in_slice else TERM), term + terms, started + in_slice


@tuned(cycles=spmv_cycles, flops=lambda entries: 2 * entries, supervisor=True)
def spmv(
    layout: Input,
    values: Input,
    x: Input,
    y: Output,
    first_column: np.uint32,
    gathered: np.uint32,
    slices: np.uint32,
    tails: np.uint32,
    entries: np.uint32,
) -> None:
    """y[rows] = A[rows, columns] · x[columns]. The layout's columns count from `first_column`."""
    near = x[first_column:]
    total = everything = zero = simd.zeros(values, LANES)
    at, value, previous = 0, 0, simd.splat(np.int32(-1), LANES)

    for _ in range(gathered):
        row = _word(layout, at)
        current = simd.splat(np.int32(row), LANES)
        carried = simd.where(current == previous, total, zero)
        total = simd.fma(simd.load(values, value, LANES), simd.gather(near, layout, at + 1, LANES), carried)
        simd.store(y, row, total)
        everything += total
        at, value, previous = at + TERM, value + LANES, current

    for _ in range(slices):
        row, kind, end = _word(layout, at), _word(layout, at + 1), at + HEADER + _word(layout, at + 2)
        at += HEADER
        total, other = simd.load(y, row, LANES) if kind & CONTINUES else zero, zero
        if kind == ALONG:
            while at < end:
                # The gaps between a row's entries are outside the footprint.
                terms = simd.load(values, value, LANES)
                lanes = simd.load_where(near, _word(layout, at), _filled(terms))
                total = simd.fma(terms, lanes, total)
                at, value = at + 1, value + LANES
            y[np.uint64(row)] = simd.sum(total)
            continue
        # The two sums take turns, so that each multiply-add need not wait for the one before.
        if kind & BLOCK:
            while at < end:
                lanes = simd.splat(near[layout[np.uint64(at)]], LANES)
                total, other = other, simd.fma(simd.load(values, value, LANES), lanes, total)
                at, value = at + 1, value + LANES
        else:
            while at < end:
                lanes = simd.load(near, _word(layout, at), LANES)
                total, other = other, simd.fma(simd.load(values, value, LANES), lanes, total)
                at, value = at + 1, value + LANES
        total += other
        everything += total
        if row + LANES <= y.size:
            simd.store(y, row, total)
        else:
            simd.store_first(y, row, y.size - row, total)

    for _ in range(tails):
        products = simd.load(values, value, LANES) * simd.gather(near, layout, at + 1, LANES)
        y[layout[np.uint64(at)]] += simd.sum(products)
        everything += products
        at, value = at + TERM, value + LANES

    # An empty lane times an infinity is NaN. That is rare, so starting again costs less than masking every term.
    if simd.any(everything != everything):
        _multiply_plainly(layout, values, near, y, gathered, slices)


def _spmm_cycles(values: Any, y: Any, entries: Any, target: gf.Target) -> Any:
    """Every lane is tested. An entry is then a loop along a row of x, and a row of y is cleared by another."""
    width = y.shape[1]
    along = target.tuned_row_cycles + tuned_vector(target) * share(width * y.dtype.itemsize, target.vector_bytes)
    arithmetic = width * emulation("multiply add", y.dtype, target)
    return shared_loop(TEST * values.size + entries * (along + arithmetic) + y.shape[0] * along, target)


@tuned(cycles=_spmm_cycles, flops=lambda y, entries: 2 * entries * y.shape[1], supervisor=True)
def spmm(
    layout: Input,
    values: Input,
    x: Input,
    y: Output,
    first_column: np.uint32,
    gathered: np.uint32,
    slices: np.uint32,
    tails: np.uint32,
    entries: np.uint32,
) -> None:
    """y[rows, k] = A[rows, columns] · x[columns, k], from the terms that `spmv` reads, a lane at a time."""
    for i in range(0, y.size, NARROW):
        put(y, i, y.size - i, simd.zeros(values, NARROW))
    lists = TERM * np.int64(gathered)
    at, value, started, ahead = 0, 0, 0, 0
    while at < layout.size:
        # The next terms hold some `runs` of `count` entries, each of which is in one row.
        row, word, runs, count, down, slope = _word(layout, at), at + 1, LANES, 1, 1, 0
        across, word_step, value_step = 1, TERM, LANES
        if at < lists:
            while at + count * TERM < lists and _word(layout, at + count * TERM) == row:
                count += 1
            at += count * TERM
        elif started < slices:
            kind, word, count = _word(layout, at + 1), at + HEADER, _word(layout, at + 2)
            across, word_step, down, slope = 0, 1, int(kind != ALONG), int(not kind & BLOCK)
            at, started = word + count, started + 1
        else:
            at, runs, count, word_step, value_step = at + TERM, 1, LANES, 1, 1
        # Most words are columns, and for the others a hint does no harm.
        while ahead < min(at + _AHEAD, layout.size):
            start = (_word(layout, ahead) + np.int64(first_column)) * y.shape[1]
            for j in range(0, _WIDE, NARROW):
                simd.prefetch(x, start + j)
            ahead += 1
        for i in range(min(runs, y.shape[0] - row) if down else runs):
            run = word + i * across, word_step, value + i, value_step, count
            _add_rows(layout, values, x, y, row + i * down, np.int64(first_column) + i * slope, run)
        value += runs * count


def _add_rows(layout: Any, values: Any, x: Any, y: Any, row: int, shift: Any, run: Any) -> None:
    """Adds to a row of y the rows of x that a run of entries picks. Their columns are the words plus `shift`."""
    word, word_step, first, value_step, count = run
    width = y.shape[1]
    whole = width - width % _WIDE
    for j in range(0, whole, _WIDE):
        wide = simd.load(y, row * width + j, _WIDE)
        for e in range(count):
            value = values[np.uint64(first + e * value_step)]
            if _is_entry(value):
                source = (_word(layout, word + e * word_step) + shift) * width + j
                wide = simd.fma(simd.splat(value, _WIDE), simd.load(x, source, _WIDE), wide)
        simd.store(y, row * width + j, wide)
    for j in range(whole, width, NARROW):
        narrow = take(y, row * width + j, width - j, 0)
        for e in range(count):
            value = values[np.uint64(first + e * value_step)]
            if _is_entry(value):
                source = (_word(layout, word + e * word_step) + shift) * width + j
                narrow = simd.fma(simd.splat(value, NARROW), take(x, source, width - j, 0), narrow)
        put(y, row * width + j, width - j, narrow)


def _is_entry(value: Any) -> Any:
    return value != 0 or math.copysign(1, value) > 0


def _filled(terms: Any) -> Any:
    """The lanes that are not -0.0."""
    return (terms != 0) | (simd.bitcast(simd.cast(terms, np.float32), np.int32) == 0)


def _word(layout: Any, at: int) -> Any:
    # An unsigned index spares the test for a negative one.
    return np.int64(layout[np.uint64(at)])


def _additions(rows: Any) -> int:
    return rows.size


@tuned(cycles=lambda y, rows, target: 10 + (6 + emulation("add", y.dtype, target)) * rows.size, flops=_additions)
def add_partials_plainly(y: InOut, partials: Input, rows: Input[np.uint32], sources: Input[np.uint32]) -> None:
    """y[rows[i]] += partials[sources[i]], on one worker."""
    for i in range(rows.size):
        y[rows[i]] += partials[sources[i]]


def _partials_cycles(y: Any, rows: Any, target: gf.Target) -> float:
    return target.tuned_start_cycles + (4 + emulation("add", y.dtype, target)) * share(rows.size, target.workers)


@tuned(cycles=_partials_cycles, flops=_additions, supervisor=True)
def add_partials(y: InOut, partials: Input, rows: Input[np.uint32], sources: Input[np.uint32]) -> None:
    """The same, where each of a tile's workers takes some of the rows."""
    for i in range(rows.size):
        y[rows[i]] += partials[sources[i]]


def _partial_rows_cycles(y: Any, rows: Any, target: gf.Target) -> Any:
    vectors = share(y.shape[1] * y.dtype.itemsize, target.vector_bytes)
    return shared_loop(
        rows.size
        * (target.tuned_row_cycles + tuned_vector(target) * vectors + y.shape[1] * emulation("add", y.dtype, target)),
        target,
    )


@tuned(cycles=_partial_rows_cycles, flops=lambda y, rows: rows.size * y.shape[1], supervisor=True)
def add_partial_rows(y: InOut, partials: Input, rows: Input[np.uint32], sources: Input[np.uint32]) -> None:
    """y[rows[i], :] += partials[sources[i], :]."""
    for i in range(rows.size):
        for j in range(y.shape[1]):
            y[rows[i], j] += partials[sources[i], j]
