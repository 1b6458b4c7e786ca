"""Sparse matrix times vector, and the reduction of rows that several tiles share.

A tile's rows are stored as *slices* of `LANES` rows. A slice is a list of *terms*, each a vector of values with the
columns that they multiply:

    layout: kind, n, m,   n first columns,   m × LANES columns        (for each slice)
    values:               n × LANES values,  m × LANES values

The first n terms need one column each, and one load from x: a DIAGONAL slice reads x[c], x[c + 1] and so on, and a
BLOCK slice reads x[c] in every lane. The other m terms gather a column for each lane. A row much longer than its
neighbours spills into a tail: a slice whose lanes all belong to that row, of kind TAIL plus the row's lane.

A lane with no entry holds -0.0, which no stored value does.
"""

import math
from typing import Any

import numpy as np

import graphflow as gf
from graphflow import InOut, Input, Output, simd

LANES = 8
DIAGONAL, BLOCK, TAIL = 0, 1, 2
HEADER = 3

# Worker cycles. A pair of float32 lanes takes 3 cycles when x is loaded for it, as a tuned multiply does, and 2 when x
# is already in a register; 3 stands for both. A gathered lane loads an index, an x and half a pair of values.
_START, _SLICE, _PAIR, _GATHERED_LANE = 29, 12, 3, 3


def _spmv_cycles(layout: Any, values: Any, slices: int, target: gf.Target) -> int:
    """The tile's workers take equal shares of the terms."""
    terms = values.size // LANES
    gathered = (layout.size - HEADER * slices - terms) // (LANES - 1)
    vectors = -(-LANES * values.itemsize // target.vector_bytes)
    work = _SLICE * slices + (terms - gathered) * (1 + _PAIR * vectors) + gathered * _GATHERED_LANE * LANES
    return _START + -(-work // target.workers)


def _multiply_plainly(layout: Any, values: Any, x: Any, y: Any) -> None:
    """What the format means, an entry at a time."""
    y[:] = 0
    at, value, row = 0, 0, -LANES
    while at < layout.size:
        kind, simple, gathered = np.int64(layout[at]), np.int64(layout[at + 1]), np.int64(layout[at + 2])
        at += HEADER
        row += LANES * (kind < TAIL)
        for term in range(simple + gathered):
            for lane in range(LANES):
                a = values[value + lane]
                if a != 0 or math.copysign(1, a) > 0:
                    column = np.int64(layout[at]) + lane * (kind != BLOCK) if term < simple else np.int64(layout[at + lane])
                    y[row + (lane if kind < TAIL else kind - TAIL)] += a * x[column]
            at += 1 if term < simple else LANES
            value += LANES


@gf.codelet(cycles=_spmv_cycles)
def spmv(layout: Input, values: Input, x: Input, y: Output, first_column: int, slices: int, worker: gf.Worker) -> None:
    """y[rows] = A[rows, columns] · x[columns]. The layout's columns count from `first_column`."""
    # On a tile the workers would share the terms. The host gains nothing by taking turns, so one does them all.
    if worker.id:
        return
    near = x[first_column:]
    zero = simd.zeros(values, LANES)
    poisoned = zero != zero
    at, value, row = 0, 0, -LANES
    for _ in range(slices):
        header = layout[at : at + HEADER]
        kind, simple, gathered = np.int64(header[0]), np.int64(header[1]), np.int64(header[2])
        at += HEADER
        total, other = zero, zero
        end = at + simple
        if kind == BLOCK:
            while at < end:
                x_c = simd.splat(near[layout[np.uint64(at)]], LANES)
                # The two sums take turns, so that each multiply-add need not wait for the one before.
                total, other = other, simd.fma(simd.load(values, value, LANES), x_c, total)
                at, value = at + 1, value + LANES
        else:
            while at < end:
                x_c = simd.load(near, layout[np.uint64(at)], LANES)
                total, other = other, simd.fma(simd.load(values, value, LANES), x_c, total)
                at, value = at + 1, value + LANES
        total += other
        end += gathered * LANES
        while at < end:
            total = simd.fma(simd.load(values, value, LANES), simd.gather(near, layout, at, LANES), total)
            at, value = at + LANES, value + LANES
        poisoned |= total != total
        if kind >= TAIL:
            y[np.uint64(row + kind - TAIL)] += simd.sum(total)
            continue
        row += LANES
        if row + LANES <= y.size:
            simd.store(y, row, total)
        else:
            simd.store_first(y, row, y.size - row, total)
    # Padding times an infinity is NaN. That is rare, so it is cheaper to start again than to mask every term.
    if simd.any(poisoned):
        _multiply_plainly(layout, values, near, y)


@gf.codelet(cycles=lambda rows: 10 + 6 * rows.size)
def add_partials_plainly(y: InOut, partials: Input, rows: Input[np.uint32], sources: Input[np.uint32]) -> None:
    """y[rows[i]] += partials[sources[i]], on one worker."""
    for i in range(rows.size):
        y[rows[i]] += partials[sources[i]]


@gf.codelet(cycles=lambda rows, target: _START + 4 * -(-rows.size // target.workers))
def add_partials(y: InOut, partials: Input, rows: Input[np.uint32], sources: Input[np.uint32], worker: gf.Worker) -> None:
    """The same for ascending rows. Each worker takes the rows that start in its share, and sums each in a register."""
    i, end = rows.size * worker.id // worker.count, rows.size * (worker.id + 1) // worker.count
    while 0 < i < end and rows[i] == rows[i - 1]:
        i += 1
    while i < end:
        row = rows[i]
        total = y[row]
        while i < rows.size and rows[i] == row:
            total += partials[sources[i]]
            i += 1
        y[row] = total
