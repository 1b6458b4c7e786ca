"""Chooses the block size of a streamed product, or checks one that the user chose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.codelets.dtypes import loaded
from graphflow.codelets.matmul import product_cycles
from graphflow.host.cuts import ceil_div
from graphflow.host.gemm.planning import MatmulPlan, ladder, search
from graphflow.host.gemm.shapes import Problem, product_dtype, shapes_of

#: The loop's counters and their vertices, on the first tile.
_COUNTER_BYTES = 128
#: After a block fails to fit, the next one tried is at most this fraction of its size.
_SHRINK = 0.85


@dataclass(frozen=True)
class StreamPlan:
    """`block` is (BM, BN, BK), and `on_tiles` is the plan for the product of one block of a and one of b."""

    problem: tuple[int, int, int]
    block: tuple[int, int, int]
    on_tiles: MatmulPlan

    def __str__(self) -> str:
        (m, k, n), (bm, bn, bk) = self.problem, self.block
        return (
            f"streamed {m:,} × {k:,} × {n:,}: {ceil_div(m, bm):,} × {ceil_div(n, bn):,} blocks of C, "
            f"with {ceil_div(k, bk):,} along K; BM, BN, BK = {bm}, {bn}, {bk}\neach step is a {self.on_tiles}"
        )


def plan_streamed_matmul(
    target: gf.Target,
    dtype: DTypeLike,
    a_shape: Sequence[int],
    b_shape: Sequence[int],
    *,
    block: Sequence[int] | None = None,
    overlap: bool = True,
) -> StreamPlan:
    """A chosen block always has room for double buffering, so that runs with and without `overlap` compare."""
    if len(a_shape) != 2 or len(b_shape) != 2:
        raise gf.GraphError(f"A streamed product takes two matrices, not shapes {tuple(a_shape)} and {tuple(b_shape)}.")
    dtype, (_, m, k, n) = product_dtype(dtype), shapes_of(a_shape, b_shape).problem
    copies = 2 if overlap else 1
    if block is None:
        block = _choose(target, dtype, m, k, n)
    elif len(block) != 3 or not all(isinstance(size, int | np.integer) and size > 0 for size in block):
        raise gf.GraphError(f"A block is three positive integers, BM, BN and BK, not {block!r}.")
    bm, bn, bk = map(int, block)
    if dtype.itemsize == 2 and (bn % 2 or bk % 2):
        raise gf.GraphError(f"{dtype} moves in pairs, so BN and BK must be even. Use {bm},{bn + bn % 2},{bk + bk % 2}.")
    plan = _on_tiles(target, dtype, bm, bn, bk, copies)
    if not _fits(plan):
        better = ",".join(map(str, _choose(target, dtype, m, k, n)))
        raise gf.GraphError(
            f"Blocks of {bm},{bn},{bk} need {plan.tile_bytes + _COUNTER_BYTES:,} bytes on a tile, which has "
            f"{target.bytes_per_tile:,}. Blocks of {better} would fit."
        )
    return StreamPlan((m, k, n), (bm, bn, bk), plan)


def _on_tiles(target: gf.Target, dtype: np.dtype, bm: int, bn: int, bk: int, copies: int) -> MatmulPlan:
    return search(target, dtype, Problem(1, bm, bk, bn), None, 1, 1.0, copies)


def _fits(plan: MatmulPlan) -> bool:
    return plan.tile_bytes + _COUNTER_BYTES <= plan.target.bytes_per_tile


@lru_cache(maxsize=256)
def _choose(target: gf.Target, dtype: np.dtype, m: int, k: int, n: int) -> tuple[int, int, int]:
    """The quickest block that fits, by the time on the host link and the tiles' time at best."""
    even = 1 + (dtype.itemsize == 2)
    sizes = [
        np.unique(ceil_div(max(size, 1), grain * ladder(max(size, 1), 1.15)) * grain)
        for size, grain in ((m, 1), (n, even), (k, even))
    ]
    bm, bn, bk = (axis.ravel().astype(np.float64) for axis in np.meshgrid(*sizes))

    def on_link(elements: np.ndarray) -> np.ndarray:
        seconds = target.host_link_latency_seconds + elements * dtype.itemsize / target.host_link_bytes_per_second
        return np.maximum(
            seconds * target.clock_hz, elements * dtype.itemsize / target.num_tiles / target.exchange_bytes_per_cycle
        )

    side = target.num_tiles ** (1 / 3)
    compute = target.workers * product_cycles(1, bm / side, bk / side, bn / side, dtype, target)
    fetch, blocks = on_link(bm * bk) + on_link(bk * bn), np.ceil(max(m, 1) / bm) * np.ceil(max(n, 1) / bn)
    cycles = blocks * (np.ceil(max(k, 1) / bk) * np.maximum(fetch, compute) + on_link(bm * bn)) + np.minimum(
        fetch, compute
    )
    nbytes = (2 * (bm + bn) * bk + bm * bn) * dtype.itemsize + bm * bn * loaded(dtype).itemsize

    most = float(target.num_tiles * target.usable_bytes)
    while (nbytes <= most).any():
        best = np.argmin(np.where(nbytes <= most, cycles, np.inf))
        block = int(bm[best]), int(bn[best]), int(bk[best])
        if _fits(_on_tiles(target, dtype, *block, 2)):
            return block
        most = _SHRINK * nbytes[best]
    raise gf.GraphError(
        f"No block fits in tiles of {target.bytes_per_tile:,} bytes, of which code and stacks take "
        f"{target.reserved_bytes:,}. Raise bytes_per_tile."
    )
