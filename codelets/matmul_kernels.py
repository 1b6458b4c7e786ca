"""The host's loops for a[m, k] · b[k, n]. They start from bias[n or 0] or, if `adding`, from c[m, n]."""

from typing import Any

import numpy as np

from graphflow import simd
from graphflow.codelets.lanes import LANES, put, take

#: The register block is this many rows by two vectors: 12 sums, 2 vectors of b and 1 of a fill 16 registers.
#: With 32 registers it is four vectors wide.
ROWS, SHORT_ROWS = 6, 4
#: A vector times a matrix asks for the matrix this many elements early. Blocks lie one after another.
_AHEAD = 1024
#: Where the order of a sum would otherwise depend on the host.
_FIXED_LANES = 16

#: 16-bit partial sums are rounded after this many products, on every target, so that values never depend on it.
_HALF_DEPTH = 16


def host_rows(m: Any) -> Any:
    """How many rows the host's kernel computes for a block of `m`."""
    return np.maximum(SHORT_ROWS, np.ceil(m / 2) * 2)


def _element(a: Any, index: int) -> Any:
    return simd.splat(simd.load(a, index, 1)[0], simd.lanes(a))


def _first(bias: Any, c: Any, at: int, column: int, count: int, adding: bool) -> Any:
    """What a vector of `count` sums starts from."""
    lanes = simd.lanes(c)
    if adding:
        return simd.load_first(c, at, count, lanes)
    return simd.load_first(bias, column, min(count, bias.size), lanes)


def blocked(a: Any, b: Any, bias: Any, c: Any, transposed: bool, adding: bool) -> None:
    _part_of_k(a, b, bias, c, transposed, adding, 0, b.shape[0])


def in_passes(a: Any, b: Any, bias: Any, c: Any, transposed: bool, adding: bool) -> None:
    """As a matrix unit does it: each pass adds its products in float32, and leaves the sums in c, which rounds them."""
    k = b.shape[0]
    for start in range(0, max(k, 1), _HALF_DEPTH):
        _part_of_k(a, b, bias, c, transposed, adding or start > 0, start, min(start + _HALF_DEPTH, k))


def _part_of_k(a: Any, b: Any, bias: Any, c: Any, transposed: bool, adding: bool, start: int, stop: int) -> None:
    (m, n), k, lanes = c.shape, b.shape[0], simd.lanes(c)
    across, along = (1, m) if transposed else (k, 1)
    j = _first_strips(a, b, bias, c, (across, along), adding, start, stop)
    while j < n:
        wide = n - j >= 2 * lanes
        # The next strip of b. After the last comes the next block, which the allocator puts right behind this one.
        ahead = j + 2 * lanes if n - j > 2 * lanes else k * n
        i = 0
        while i < m:
            # Eight rows are two blocks of four, which keep the host's units as busy as six do.
            height = SHORT_ROWS if wide and (m - i <= SHORT_ROWS or 0 < m - i - ROWS <= 2) else ROWS
            # Past the last row the block repeats that row, which stores the same sums again and needs no branches.
            last = min(i + height, m) - 1
            rows = (i, min(i + 1, last), min(i + 2, last), min(i + 3, last), min(i + 4, last), min(i + 5, last))
            left = _first_rows(bias, c, rows, j, adding)
            if wide:
                right = _first_rows(bias, c, rows, j + lanes, adding)
                (l0, l1, l2, l3, l4, l5), (r0, r1, r2, r3, r4, r5) = left, right
                for p in range(start, stop if height == ROWS else start):
                    u, v, at = simd.load(b, p * n + j, lanes), simd.load(b, p * n + j + lanes, lanes), p * along
                    simd.prefetch(b, p * n + ahead)
                    # A row at a time, so that each element of a needs its register only briefly.
                    l0, r0 = _both(_element(a, rows[0] * across + at), u, v, l0, r0)
                    l1, r1 = _both(_element(a, rows[1] * across + at), u, v, l1, r1)
                    l2, r2 = _both(_element(a, rows[2] * across + at), u, v, l2, r2)
                    l3, r3 = _both(_element(a, rows[3] * across + at), u, v, l3, r3)
                    l4, r4 = _both(_element(a, rows[4] * across + at), u, v, l4, r4)
                    l5, r5 = _both(_element(a, rows[5] * across + at), u, v, l5, r5)
                for p in range(start, start if height == ROWS else stop):
                    u, v, at = simd.load(b, p * n + j, lanes), simd.load(b, p * n + j + lanes, lanes), p * along
                    l0, r0 = _both(_element(a, rows[0] * across + at), u, v, l0, r0)
                    l1, r1 = _both(_element(a, rows[1] * across + at), u, v, l1, r1)
                    l2, r2 = _both(_element(a, rows[2] * across + at), u, v, l2, r2)
                    l3, r3 = _both(_element(a, rows[3] * across + at), u, v, l3, r3)
                    l4, r4, l5, r5 = l3, r3, l3, r3
                _put_rows(c, rows, j + lanes, (r0, r1, r2, r3, r4, r5))
            else:
                l0, l1, l2, l3, l4, l5 = left
                for p in range(start, stop):
                    u, at = simd.load_first(b, p * n + j, n - j, lanes), p * along
                    l0 = simd.fma(_element(a, rows[0] * across + at), u, l0)
                    l1 = simd.fma(_element(a, rows[1] * across + at), u, l1)
                    l2 = simd.fma(_element(a, rows[2] * across + at), u, l2)
                    l3 = simd.fma(_element(a, rows[3] * across + at), u, l3)
                    l4 = simd.fma(_element(a, rows[4] * across + at), u, l4)
                    l5 = simd.fma(_element(a, rows[5] * across + at), u, l5)
            _put_rows(c, rows, j, (l0, l1, l2, l3, l4, l5))
            i += height
        j += 2 * lanes if wide else lanes


def _no_strips(a: Any, b: Any, bias: Any, c: Any, steps: Any, adding: bool, start: int, stop: int) -> int:
    return 0


def _wide_strips(a: Any, b: Any, bias: Any, c: Any, steps: Any, adding: bool, start: int, stop: int) -> int:
    """The strips that are four vectors wide, which load 10 times for 24 multiply-adds. Returns their columns."""
    (m, n), (across, along), width = c.shape, steps, 4 * simd.lanes(c)
    for j in range(0, n - n % width, width):
        ahead, i = j + width if n - j > width else b.size, 0
        while i < m:
            height = SHORT_ROWS if m - i <= SHORT_ROWS or 0 < m - i - ROWS <= 2 else ROWS
            last = min(i + height, m) - 1
            rows = (i, min(i + 1, last), min(i + 2, last), min(i + 3, last), min(i + 4, last), min(i + 5, last))
            s0, s1 = _first_four(bias, c, rows[0], j, adding), _first_four(bias, c, rows[1], j, adding)
            s2, s3 = _first_four(bias, c, rows[2], j, adding), _first_four(bias, c, rows[3], j, adding)
            s4, s5 = _first_four(bias, c, rows[4], j, adding), _first_four(bias, c, rows[5], j, adding)
            for p in range(start, stop if height == ROWS else start):
                v, at = _load_four(b, p * n + j), p * along
                # The first four blocks of rows each ask for a line of the next strip.
                simd.prefetch_far(b, p * n + ahead + i // ROWS % 4 * simd.lanes(c))
                s0, s1 = _add_four(a, rows[0] * across + at, v, s0), _add_four(a, rows[1] * across + at, v, s1)
                s2, s3 = _add_four(a, rows[2] * across + at, v, s2), _add_four(a, rows[3] * across + at, v, s3)
                s4, s5 = _add_four(a, rows[4] * across + at, v, s4), _add_four(a, rows[5] * across + at, v, s5)
            for p in range(start, start if height == ROWS else stop):
                v, at = _load_four(b, p * n + j), p * along
                s0, s1 = _add_four(a, rows[0] * across + at, v, s0), _add_four(a, rows[1] * across + at, v, s1)
                s2, s3 = _add_four(a, rows[2] * across + at, v, s2), _add_four(a, rows[3] * across + at, v, s3)
                s4 = s5 = s3
            _store_four(c, rows[0] * n + j, s0)
            _store_four(c, rows[1] * n + j, s1)
            _store_four(c, rows[2] * n + j, s2)
            _store_four(c, rows[3] * n + j, s3)
            _store_four(c, rows[4] * n + j, s4)
            _store_four(c, rows[5] * n + j, s5)
            i += height
    return n - n % width


_first_strips = simd.by_registers(_no_strips, _wide_strips)


def _first_four(bias: Any, c: Any, row: int, j: int, adding: bool) -> Any:
    at, lanes = row * c.shape[1] + j, simd.lanes(c)
    return (
        _first(bias, c, at, j, lanes, adding),
        _first(bias, c, at + lanes, j + lanes, lanes, adding),
        _first(bias, c, at + 2 * lanes, j + 2 * lanes, lanes, adding),
        _first(bias, c, at + 3 * lanes, j + 3 * lanes, lanes, adding),
    )


def _load_four(b: Any, at: int) -> Any:
    lanes = simd.lanes(b)
    u, v = simd.load(b, at, lanes), simd.load(b, at + lanes, lanes)
    return u, v, simd.load(b, at + 2 * lanes, lanes), simd.load(b, at + 3 * lanes, lanes)


def _add_four(a: Any, index: int, v: Any, sums: Any) -> Any:
    x = _element(a, index)
    return _both(x, v[0], v[1], sums[0], sums[1]) + _both(x, v[2], v[3], sums[2], sums[3])


def _store_four(c: Any, at: int, sums: Any) -> None:
    for vector in range(4):
        simd.store(c, at + vector * simd.lanes(c), sums[vector])


def _both(x: Any, u: Any, v: Any, left: Any, right: Any) -> Any:
    return simd.fma(x, u, left), simd.fma(x, v, right)


def _first_rows(bias: Any, c: Any, rows: Any, j: int, adding: bool) -> Any:
    n = c.shape[1]
    return (
        _first(bias, c, rows[0] * n + j, j, n - j, adding),
        _first(bias, c, rows[1] * n + j, j, n - j, adding),
        _first(bias, c, rows[2] * n + j, j, n - j, adding),
        _first(bias, c, rows[3] * n + j, j, n - j, adding),
        _first(bias, c, rows[4] * n + j, j, n - j, adding),
        _first(bias, c, rows[5] * n + j, j, n - j, adding),
    )


def _put_rows(c: Any, rows: Any, j: int, sums: Any) -> None:
    n = c.shape[1]
    for i in range(ROWS):
        if n - j >= simd.lanes(c):
            simd.store(c, rows[i] * n + j, sums[i])
        else:
            simd.store_first(c, rows[i] * n + j, n - j, sums[i])


def one_row(a: Any, b: Any, bias: Any, c: Any, transposed: bool, adding: bool) -> None:
    (k, n), lanes = b.shape, simd.lanes(c)
    whole = n - n % (4 * lanes)
    for j in range(0, whole, 4 * lanes):
        s0, s1 = _first(bias, c, j, j, lanes, adding), _first(bias, c, j + lanes, j + lanes, lanes, adding)
        s2 = _first(bias, c, j + 2 * lanes, j + 2 * lanes, lanes, adding)
        s3 = _first(bias, c, j + 3 * lanes, j + 3 * lanes, lanes, adding)
        for p in range(k):
            x, at = _element(a, p), p * n + j
            simd.prefetch(b, at + _AHEAD)
            simd.prefetch(b, at + _AHEAD + 2 * lanes)
            s0, s1 = simd.fma(x, simd.load(b, at, lanes), s0), simd.fma(x, simd.load(b, at + lanes, lanes), s1)
            s2 = simd.fma(x, simd.load(b, at + 2 * lanes, lanes), s2)
            s3 = simd.fma(x, simd.load(b, at + 3 * lanes, lanes), s3)
        simd.store(c, j, s0)
        simd.store(c, j + lanes, s1)
        simd.store(c, j + 2 * lanes, s2)
        simd.store(c, j + 3 * lanes, s3)
    for j in range(whole, n, LANES):
        sums = take(c, j, n - j, 0) if adding else take(bias, j, min(n - j, bias.size), 0)
        for p in range(k):
            simd.prefetch(b, p * n + j + _AHEAD)
            sums = simd.fma(simd.splat(simd.load(a, p, 1)[0], LANES), take(b, p * n + j, n - j, 0), sums)
        put(c, j, n - j, sums)


def one_column(a: Any, b: Any, bias: Any, c: Any, transposed: bool, adding: bool) -> None:
    """Reads a as four long streams, which keeps more of memory's bandwidth in use than one. `transposed` is false."""
    m, k = a.shape
    whole, quarter = k - k % _FIXED_LANES, (m + 3) // 4
    for i in range(quarter):
        rows = (i, min(i + quarter, m - 1), min(i + 2 * quarter, m - 1), min(i + 3 * quarter, m - 1))
        s0 = s1 = s2 = s3 = simd.zeros(c, _FIXED_LANES)
        for p in range(0, whole, _FIXED_LANES):
            x = simd.load(b, p, _FIXED_LANES)
            s0 = simd.fma(simd.load(a, rows[0] * k + p, _FIXED_LANES), x, s0)
            s1 = simd.fma(simd.load(a, rows[1] * k + p, _FIXED_LANES), x, s1)
            s2 = simd.fma(simd.load(a, rows[2] * k + p, _FIXED_LANES), x, s2)
            s3 = simd.fma(simd.load(a, rows[3] * k + p, _FIXED_LANES), x, s3)
        sums, x = (s0, s1, s2, s3), simd.load_first(b, whole, k - whole, _FIXED_LANES)
        for row in range(i, m, quarter):
            rest = simd.load_first(a, row * k + whole, k - whole, _FIXED_LANES)
            start = c[row, 0] if adding else _first(bias, c, row, 0, 1, adding)[0]
            c[row, 0] = start + simd.sum(simd.fma(rest, x, sums[row // quarter]))
