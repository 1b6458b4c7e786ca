"""Causal attention for one head, between a few new positions and a block of a key-value cache.

A result is the softmax over one block. With it goes `lse`, the logarithm of the sum of its exponentials, which is all
that it takes to join the blocks.
"""

import math
from typing import Any

import numpy as np

import graphflow as gf
from graphflow import InOut, Input, Output, Scratch, simd
from graphflow.codelets import maths
from graphflow.codelets.attention_kernels import dot
from graphflow.codelets.costs import (
    op_cycles,
    scalar_cycles,
    share,
    shared_loop,
    tuned,
    tuned_vector,
)
from graphflow.codelets.lanes import LANES, put, take

Floats = np.float32
#: Worker cycles for each pair of a query and a key, and for each row, to reduce across lanes.
_ACROSS_LANES = 5
#: What is done to each pair's score, and to each row's sum.
_SCORE, _ROW = "multiply subtract exp add", "subtract exp divide divide log add"


def _pair_cycles(pairs: int, passes: int, x: Any, target: gf.Target) -> int:
    """Each pair makes that many passes over a head's width, and each of the rows of `x` has a sum to finish."""
    vectors = share(4 * x.shape[-1], target.vector_bytes)
    pair = passes * tuned_vector(target) * vectors + op_cycles(_SCORE, Floats, target) + _ACROSS_LANES
    row = _ACROSS_LANES + scalar_cycles(_ROW, Floats, target)
    return shared_loop(pairs * pair + len(x) * row, target)


def _flops(pairs: int, passes: int, x: Any) -> int:
    return pairs * (2 * passes * x.shape[-1] + len(_SCORE.split()))


def _mix(out: Any, i: int, keep: Any, weights: Any, rows: Any, first: int, stop: int) -> None:
    """out[i] = keep × out[i] + the sum of weights[j] × rows[j]."""
    n = out.shape[1]
    for d in range(0, n, LANES):
        total, other = take(out, i * n + d, n - d, 0.0) * keep, simd.zeros(out, LANES)
        for j in range(first, stop):
            total, other = other, simd.fma(take(rows, j * n + d, n - d, 0.0), weights[j], total)
        put(out, i * n + d, n - d, total + other)


def _exponentiate(scores: Any, first: int, stop: int, shift: Any) -> Any:
    """Replaces each score by exp(score - shift), and returns their sum."""
    total = simd.zeros(scores, LANES)
    for j in range(first, stop, LANES):
        v = maths.exp(take(scores, j, stop - j, -np.inf) - shift)
        put(scores, j, stop - j, v)
        total = total + v
    return simd.sum(total)


def _join(out: Any, i: int, lse: Any, scores: Any, rows: Any, count: int) -> float:
    """Brings the first rows, with these scores, into out[i]. Returns its new lse."""
    peak = lse
    for j in range(count):
        peak = max(peak, scores[j])
    keep = math.exp(lse - peak)
    total = keep + _exponentiate(scores, 0, count, peak)
    for j in range(count):
        scores[j] /= total
    _mix(out, i, keep / total, scores, rows, 0, count)
    return peak + math.log(total)


def _attend(q: Any, k: Any, v: Any, ahead: Any, scale: Any, scores: Any, out: Any, lse: Any) -> None:
    width = q.shape[1]
    for i in range(max(0, -ahead), len(q)):
        seen = min(len(k), ahead + i + 1)
        for j in range(seen):
            scores[j] = scale * dot(q, i * width, k, j * width, width)
        lse[i] = _join(out, i, lse[i], scores, v, seen)


@tuned(
    cycles=lambda q, keys, target: _pair_cycles(len(q) * len(keys), 2, q, target),
    flops=lambda q, keys: _flops(len(q) * len(keys), 2, q),
    supervisor=True,
)
def attend_to_cache(
    q: Input,
    k: Input,
    v: Input,
    position: Input,
    first: int,
    room: int,
    scale: Floats,
    scores: Scratch[Floats],
    keys: InOut,
    values: InOut,
    out: Output[Floats],
    lse: Output[Floats],
) -> None:
    """keys[n, d] and values[n, d] are a cache's positions from `first`. They take whichever rows of k[r, d] and v[r, d]
    belong there, and q[r, d] attends to them. It is priced as if they were all filled."""
    if not 0 <= position[0] <= room - len(q):
        raise IndexError("the position is outside the key-value cache; make the cache longer")
    ahead = np.int64(position[0]) - first
    for i in range(len(q)):
        lse[i] = -np.inf
        for d in range(q.shape[1]):
            out[i, d] = 0
        for d in range(q.shape[1] if 0 <= ahead + i < len(keys) else 0):
            keys[ahead + i, d], values[ahead + i, d] = k[i, d], v[i, d]
    _attend(q, keys, values, ahead, scale, scores, out, lse)


@tuned(
    cycles=lambda parts, out, target: _pair_cycles(len(parts), 1, out, target),
    flops=lambda parts, out: _flops(len(parts), 1, out),
    supervisor=True,
)
def join_parts(parts: Input[Floats], lse: Input[Floats], scores: Scratch[Floats], out: Output) -> None:
    """out[1, d] = the attention over all the keys, from parts[n, d] and lse[n] for their blocks."""
    for d in range(out.size):
        out[0, d] = 0
    for j in range(len(parts)):
        scores[j] = lse[j]
    _join(out, 0, Floats(-np.inf), scores, parts, len(parts))
