"""Matrix products of one tile's blocks.

Every product has the fields a[g, m, k], b[g, k, n], bias[n or 0] and c[g, m, n]. With `transposed`, a is stored as
[g, k, m]. Each comes in two forms: one starts from the bias, and one adds to c. 16-bit floats accumulate in float32.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import graphflow as gf
from graphflow import InOut, Input, Output, simd
from graphflow.codelets.costs import START

#: The register block is this many rows by two vectors: 12 sums, 2 vectors of b and 1 of a fill 16 registers.
ROWS = 6
#: Where the order of a sum would otherwise depend on the host.
_FIXED_LANES = 16
_SUM_LANES = 32

#: The matrix unit holds this many output columns of weights, and loading them takes this many tile cycles: 512 bytes
#: at 16 a cycle, and as long again to fill and drain its pipeline (assumed).
_UNIT_COLUMNS, _WEIGHT_LOAD = 16, 64
#: On the vector unit, a worker takes this long for each vector of multiply-adds, as for a tuned multiply.
_VECTOR = 3


def product_cycles(g: Any, m: Any, k: Any, n: Any, dtype: np.dtype, target: gf.Target) -> Any:
    """Worker cycles for a block, or for arrays of candidates: the matrix unit with either operand as its weights, or
    the vector unit, whichever is quickest."""
    tile_cycles = _VECTOR * np.ceil(m * k * n * dtype.itemsize / target.vector_bytes)
    if dtype.kind not in "iu" and dtype.itemsize <= 4:
        rate = target.float16_matrix_flops_per_cycle if dtype.itemsize == 2 else target.float32_matrix_flops_per_cycle
        depth = 32 // dtype.itemsize
        for held, streamed in ((n, m), (m, n)):
            passes = np.ceil(k / depth) * np.ceil(held / _UNIT_COLUMNS)
            tile_cycles = np.minimum(tile_cycles, passes * (_WEIGHT_LOAD + streamed * 2 * depth * _UNIT_COLUMNS / rate))
    return START + np.ceil(g * tile_cycles / target.workers)


def sum_cycles(parts: Any, nbytes: Any, target: gf.Target) -> Any:
    """Worker cycles to add up that many parts of that size."""
    return START + _VECTOR * parts * np.ceil(nbytes / target.vector_bytes / target.workers)


def _element(a: Any, index: int, like: Any) -> Any:
    return simd.splat(simd.load(a, index, 1)[0], simd.lanes(like))


def _first(bias: Any, c: Any, at: int, column: int, count: int, adding: bool) -> Any:
    """What a vector of `count` sums starts from."""
    lanes = simd.lanes(c)
    if adding:
        return simd.load(c, at, lanes) if count >= lanes else simd.load_first(c, at, count, lanes)
    return simd.load_first(bias, column, count, lanes) if bias.size else simd.zeros(c, lanes)


def _put(c: Any, at: int, count: int, sums: Any) -> None:
    if count >= simd.lanes(c):
        simd.store(c, at, sums)
    else:
        simd.store_first(c, at, count, sums)


def _blocked(a: Any, b: Any, bias: Any, c: Any, transposed: bool, adding: bool) -> None:
    (m, n), k, lanes = c.shape, b.shape[0], simd.lanes(c)
    across, along = (1, m) if transposed else (k, 1)
    j = 0
    while j < n:
        count = n - j
        for i in range(0, m, ROWS):
            # Past the last row the block repeats that row, which stores the same sums again and needs no branches.
            i1, i2, i3, i4, i5 = (
                min(i + 1, m - 1),
                min(i + 2, m - 1),
                min(i + 3, m - 1),
                min(i + 4, m - 1),
                min(i + 5, m - 1),
            )
            rows = (i, i1, i2, i3, i4, i5)
            if count >= 2 * lanes:
                _wide(a, b, bias, c, rows, j, across, along, adding)
            else:
                _narrow(a, b, bias, c, rows, j, across, along, adding)
        j += 2 * lanes if count >= 2 * lanes else lanes


def _start_rows(bias: Any, c: Any, rows: Any, j: int, count: int, adding: bool) -> Any:
    n = c.shape[1]
    if not adding:
        same = _first(bias, c, 0, j, count, False)
        return same, same, same, same, same, same
    return (
        _first(bias, c, rows[0] * n + j, j, count, True),
        _first(bias, c, rows[1] * n + j, j, count, True),
        _first(bias, c, rows[2] * n + j, j, count, True),
        _first(bias, c, rows[3] * n + j, j, count, True),
        _first(bias, c, rows[4] * n + j, j, count, True),
        _first(bias, c, rows[5] * n + j, j, count, True),
    )


def _put_rows(c: Any, rows: Any, j: int, count: int, sums: Any) -> None:
    n = c.shape[1]
    _put(c, rows[0] * n + j, count, sums[0])
    _put(c, rows[1] * n + j, count, sums[1])
    _put(c, rows[2] * n + j, count, sums[2])
    _put(c, rows[3] * n + j, count, sums[3])
    _put(c, rows[4] * n + j, count, sums[4])
    _put(c, rows[5] * n + j, count, sums[5])


def _step(a: Any, rows: Any, across: int, at: int, vector: Any, sums: Any) -> Any:
    """One column of a times one vector of b, added to a sum for each row."""
    return (
        simd.fma(_element(a, rows[0] * across + at, a), vector, sums[0]),
        simd.fma(_element(a, rows[1] * across + at, a), vector, sums[1]),
        simd.fma(_element(a, rows[2] * across + at, a), vector, sums[2]),
        simd.fma(_element(a, rows[3] * across + at, a), vector, sums[3]),
        simd.fma(_element(a, rows[4] * across + at, a), vector, sums[4]),
        simd.fma(_element(a, rows[5] * across + at, a), vector, sums[5]),
    )


def _wide(a: Any, b: Any, bias: Any, c: Any, rows: Any, j: int, across: int, along: int, adding: bool) -> None:
    (k, n), lanes = b.shape, simd.lanes(c)
    left, right = _start_rows(bias, c, rows, j, lanes, adding), _start_rows(bias, c, rows, j + lanes, lanes, adding)
    for p in range(k):
        left = _step(a, rows, across, p * along, simd.load(b, p * n + j, lanes), left)
        right = _step(a, rows, across, p * along, simd.load(b, p * n + j + lanes, lanes), right)
    _put_rows(c, rows, j, lanes, left)
    _put_rows(c, rows, j + lanes, lanes, right)


def _narrow(a: Any, b: Any, bias: Any, c: Any, rows: Any, j: int, across: int, along: int, adding: bool) -> None:
    k, n = b.shape
    sums = _start_rows(bias, c, rows, j, n - j, adding)
    for p in range(k):
        sums = _step(a, rows, across, p * along, simd.load_first(b, p * n + j, n - j, simd.lanes(c)), sums)
    _put_rows(c, rows, j, n - j, sums)


def _one_row(a: Any, b: Any, bias: Any, c: Any, transposed: bool, adding: bool) -> None:
    (k, n), lanes = b.shape, simd.lanes(c)
    whole = n - n % (4 * lanes)
    for j in range(0, whole, 4 * lanes):
        s0, s1 = _first(bias, c, j, j, lanes, adding), _first(bias, c, j + lanes, j + lanes, lanes, adding)
        s2 = _first(bias, c, j + 2 * lanes, j + 2 * lanes, lanes, adding)
        s3 = _first(bias, c, j + 3 * lanes, j + 3 * lanes, lanes, adding)
        for p in range(k):
            x, at = _element(a, p, a), p * n + j
            s0, s1 = simd.fma(x, simd.load(b, at, lanes), s0), simd.fma(x, simd.load(b, at + lanes, lanes), s1)
            s2 = simd.fma(x, simd.load(b, at + 2 * lanes, lanes), s2)
            s3 = simd.fma(x, simd.load(b, at + 3 * lanes, lanes), s3)
        simd.store(c, j, s0)
        simd.store(c, j + lanes, s1)
        simd.store(c, j + 2 * lanes, s2)
        simd.store(c, j + 3 * lanes, s3)
    for j in range(whole, n, lanes):
        sums = _first(bias, c, j, j, n - j, adding)
        for p in range(k):
            sums = simd.fma(_element(a, p, a), simd.load_first(b, p * n + j, n - j, lanes), sums)
        _put(c, j, n - j, sums)


def _one_column(a: Any, b: Any, bias: Any, c: Any, transposed: bool, adding: bool) -> None:
    """It reads a straight through, so `transposed` must be false."""
    m, k = a.shape
    whole = k - k % (2 * _FIXED_LANES)
    for i in range(m):
        even = odd = simd.zeros(c, _FIXED_LANES)
        for p in range(0, whole, 2 * _FIXED_LANES):
            simd.prefetch(a, i * k + p + 512)
            simd.prefetch(a, i * k + p + 512 + _FIXED_LANES)
            even = simd.fma(simd.load(a, i * k + p, _FIXED_LANES), simd.load(b, p, _FIXED_LANES), even)
            q = p + _FIXED_LANES
            odd = simd.fma(simd.load(a, i * k + q, _FIXED_LANES), simd.load(b, q, _FIXED_LANES), odd)
        for p in range(whole, k, _FIXED_LANES):
            rest = simd.load_first(a, i * k + p, k - p, _FIXED_LANES)
            even = simd.fma(rest, simd.load_first(b, p, k - p, _FIXED_LANES), even)
        c[i, 0] = simd.sum(even + odd) + _first(bias, c, i, 0, 1, adding)[0]


def _cycles(b: Any, c: Any, target: gf.Target) -> int:
    groups, m, n = c.shape
    return int(product_cycles(groups, m, b.shape[1], n, b.dtype, target))


def _codelets(kernel: Callable[..., None]) -> tuple[gf.Codelet, gf.Codelet]:
    @gf.codelet(cycles=_cycles, supervisor=True)
    def multiply(a: Input, b: Input, bias: Input, c: Output, transposed: bool) -> None:
        """c[g] = a[g] · b[g] + bias."""
        for g in range(len(c)):
            kernel(a[g], b[g], bias, c[g], transposed, False)

    @gf.codelet(cycles=_cycles, supervisor=True)
    def multiply_add(a: Input, b: Input, bias: Input, c: InOut, transposed: bool) -> None:
        """c[g] += a[g] · b[g]."""
        for g in range(len(c)):
            kernel(a[g], b[g], bias, c[g], transposed, True)

    return multiply, multiply_add


#: Each is (multiply, multiply_add): for any block, for m = 1, and for n = 1.
MATRIX, ROW, COLUMN = _codelets(_blocked), _codelets(_one_row), _codelets(_one_column)


@gf.codelet(cycles=lambda parts, target: int(sum_cycles(len(parts), parts[0].nbytes, target)), supervisor=True)
def add_up(parts: list[Input], out: Output) -> None:
    """out[n] = the sum of the parts[n], in order."""
    whole = out.size - out.size % _SUM_LANES
    for i in range(0, whole, _SUM_LANES):
        total = simd.zeros(out, _SUM_LANES)
        for part in parts:
            total += simd.load(part, i, _SUM_LANES)
        simd.store(out, i, total)
    for i in range(whole, out.size, 8):
        rest = simd.zeros(out, 8)
        for part in parts:
            rest += simd.load_first(part, i, out.size - i, 8)
        simd.store_first(out, i, out.size - i, rest)


@gf.codelet(cycles=12)
def next_blocks(step: InOut[np.int64], rows: Output[np.int64], depth: int, width: int) -> None:
    """Counts one step[1] of a streamed product, and gives its rows[2] in the buffers of a and b. Steps go through the
    blocks of c in row-major order, `width` a row, with `depth` steps each."""
    block, p = divmod(step[0], depth)
    rows[0], rows[1] = block // width * depth + p, p * width + block % width
    step[0] += 1


@gf.codelet(cycles=4)
def count(counter: InOut[np.int64]) -> None:
    """counter[1] += 1."""
    counter[0] += 1
