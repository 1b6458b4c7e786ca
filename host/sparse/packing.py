"""Packs rows of a CSR matrix into the slices that `codelets.sparse.spmv` reads."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import graphflow as gf
from graphflow.codelets.sparse import BLOCK, DIAGONAL, HEADER, LANES, TAIL

Array = NDArray[Any]

# Rough costs in host cycles, which also rank the choices rightly for a tile: a term with one column, a gathered term,
# and starting a loop of either kind or a tail.
_SIMPLE, _GATHERED, _LOOP, _TAIL = 2, 6, 8, 14
#: A term with one column is worth making for this many entries.
_LEAST_SHARED = 3
#: What `_pack` reports of each part.
_LAYOUT_END, _VALUES_END, _COLUMNS_END, _SLICES, _FIRST_COLUMN, _LARGEST, _GATHERS, _REPORT = range(8)


class Packed(NamedTuple):
    """Rows in parts, one for each vertex. Part i has `layout[layout_cuts[i] : layout_cuts[i + 1]]`, and so on."""

    layout: Array
    layout_cuts: Array
    values: Array
    value_cuts: Array
    #: The columns that each part reads.
    columns: Array
    column_cuts: Array
    slices: Array
    first_column: Array
    gathered_terms: int


def pack(matrix: Any, row_cuts: Array) -> Packed:
    """`matrix` is canonical CSR, and part i is its rows from `row_cuts[i]` up to `row_cuts[i + 1]`."""
    rows, width = matrix.shape
    lengths = np.diff(matrix.indptr)
    # No slice costs more than making all its rows tails. Pages of these arrays that go unused take no memory.
    dearest = _GATHERED * int(((lengths + (LANES - 1)) // LANES).sum()) + _TAIL * int(np.count_nonzero(lengths))
    layout = np.empty(dearest * LANES // _GATHERED + HEADER * (2 * rows + 1), np.uint32)
    values = np.empty(LANES * min(dearest // _SIMPLE, matrix.nnz), matrix.dtype)
    columns = np.empty(matrix.nnz, matrix.indices.dtype)
    report = np.zeros((len(row_cuts), _REPORT), np.int64)
    marks, counts = np.zeros(width + LANES, np.int32), np.zeros(width + LANES, np.int32)
    left = np.zeros(LANES, np.int64)
    indptr = matrix.indptr.astype(np.int64)
    _pack(indptr, matrix.indices, matrix.data, row_cuts, layout, values, columns, report, marks, counts, left)

    layout_cuts, value_cuts, column_cuts = report[:, _LAYOUT_END], report[:, _VALUES_END], report[:, _COLUMNS_END]
    layout = layout[: layout_cuts[-1]]
    return Packed(
        layout.astype(np.uint16) if report[:, _LARGEST].max() < 2**16 else layout,
        layout_cuts,
        values[: value_cuts[-1]],
        value_cuts,
        columns[: column_cuts[-1]],
        column_cuts,
        report[1:, _SLICES],
        report[1:, _FIRST_COLUMN],
        int(report[:, _GATHERS].sum()),
    )


@gf.planner
def _pack(
    indptr: Array,
    indices: Array,
    data: Array,
    row_cuts: Array,
    layout: Array,
    values: Array,
    columns: Array,
    report: Array,
    marks: Array,
    counts: Array,
    left: Array,
) -> None:
    """`marks[c]` is the last part to read column c, counting from 1. `counts` is all zero between slices."""
    at, value, listed = 0, 0, 0
    for part in range(1, len(row_cuts)):
        low, high, first_value = len(marks), 0, value
        for entry in range(indptr[row_cuts[part - 1]], indptr[row_cuts[part]]):
            column = indices[entry]
            if marks[column] != part:
                marks[column], columns[listed] = part, column
                listed += 1
                low, high = min(low, column), max(high, column)
        low = min(low, high)

        for row in range(row_cuts[part - 1], row_cuts[part], LANES):
            height = min(LANES, row_cuts[part] - row)
            kind, simple, width = _choose(indptr, indices, row, height, marks, part, counts, left)
            layout[at], layout[at + 1], layout[at + 2] = kind, simple, width
            at += HEADER
            for padding in range(value, value + (simple + width) * LANES):
                values[padding] = -0.0
            for padding in range(at + simple, at + simple + width * LANES):
                layout[padding] = indices[indptr[row]] - low
            # From here on, a key's count is minus one more than its term, once it has one.
            terms, end, value_end = 0, at + simple + width * LANES, value + (simple + width) * LANES
            report[part, _SLICES] += 1
            report[part, _GATHERS] += width
            for lane in range(height):
                gathered, tail, spilled = 0, end, 0
                for entry in range(indptr[row + lane], indptr[row + lane + 1]):
                    column, key = indices[entry] - low, _key(indices[entry], lane, kind)
                    if simple and counts[key] >= _LEAST_SHARED:
                        layout[at + terms] = key - (LANES - 1) - low
                        terms += 1
                        counts[key] = -terms
                    if counts[key] < 0:
                        slot = value + (-counts[key] - 1) * LANES + lane
                    elif gathered < width:
                        layout[at + simple + gathered * LANES + lane] = column
                        slot = value + (simple + gathered) * LANES + lane
                        gathered += 1
                    else:
                        if not spilled:
                            layout[tail], layout[tail + 1], layout[tail + 2] = TAIL + lane, 0, 0
                            end += HEADER
                            report[part, _SLICES] += 1
                        if spilled % LANES == 0:
                            for padding in range(LANES):
                                layout[end + padding], values[value_end + padding] = column, -0.0
                            end, value_end = end + LANES, value_end + LANES
                            layout[tail + 2] += 1
                            report[part, _GATHERS] += 1
                        layout[end - LANES + spilled % LANES] = column
                        slot = value_end - LANES + spilled % LANES
                        spilled += 1
                    # Adding zero turns a stored -0.0 into 0.0.
                    values[slot] = data[entry] + 0.0
            _clear(indptr, indices, row, height, kind, counts)
            at, value = end, value_end

        report[part, _LAYOUT_END], report[part, _VALUES_END], report[part, _COLUMNS_END] = at, value, listed
        report[part, _FIRST_COLUMN], report[part, _LARGEST] = low, max(high - low, (value - first_value) // LANES)


def _key(column: int, lane: int, kind: int) -> int:
    """What the entries that could share a term have in common: its first column, shifted so as not to be negative."""
    return column + (LANES - 1) - lane * (kind == DIAGONAL)


def _clear(indptr: Array, indices: Array, row: int, height: int, kind: int, counts: Array) -> None:
    for lane in range(height):
        for entry in range(indptr[row + lane], indptr[row + lane + 1]):
            counts[_key(indices[entry], lane, kind)] = 0


def _choose(
    indptr: Array, indices: Array, row: int, height: int, marks: Array, part: int, counts: Array, left: Array
) -> tuple[int, int, int]:
    """The cheapest kind for a slice, its number of one-column terms, and its number of gathered terms. If it has
    one-column terms, `counts` is left holding the entries under each key."""
    best = (1 << 62, 0, 0, 0)
    # The passes try no such terms, blocks and diagonals; a fourth counts the blocks again if they won.
    for attempt in range(4):
        kind = DIAGONAL if attempt == 2 else BLOCK
        if attempt == 3 and not (best[1] == BLOCK and best[2]):
            break
        simple = 0
        for lane in range(height if attempt else 0):
            for entry in range(indptr[row + lane], indptr[row + lane + 1]):
                key = _key(indices[entry], lane, kind)
                counts[key] += 1
                if counts[key] == _LEAST_SHARED:
                    # Empty lanes of a diagonal are read too, so they must be in the footprint.
                    for column in range(key - (LANES - 1), key + 1 if kind == DIAGONAL else 0):
                        if column < 0 or marks[column] != part:
                            counts[key] = -LANES
                    simple += counts[key] > 0
        for lane in range(height):
            left[lane] = 0
            for entry in range(indptr[row + lane], indptr[row + lane + 1]):
                key = _key(indices[entry], lane, kind)
                counts[key] = max(counts[key], 0)
                left[lane] += counts[key] < _LEAST_SHARED
        for widest in range(-1, height):
            width = left[widest] if widest >= 0 else 0
            cost = _SIMPLE * simple + _LOOP * (simple > 0) + _GATHERED * width
            for lane in range(height):
                if left[lane] > width:
                    cost += _TAIL + _GATHERED * -((width - left[lane]) // LANES)
            if cost < best[0]:
                best = (cost, kind, simple, width)
        if attempt and not (attempt >= 2 and best[1] == kind and best[2]):
            _clear(indptr, indices, row, height, kind, counts)
    return best[1] if best[2] else DIAGONAL, best[2], best[3]
