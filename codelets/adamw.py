"""AdamW, as PyTorch has it."""

import math
from typing import Any

import numpy as np

import graphflow as gf
from graphflow import InOut, Input, Output, simd
from graphflow.codelets.costs import (
    emulation,
    move_cycles,
    op_cycles,
    scalar_cycles,
    share,
    shared_loop,
    tuned,
)
from graphflow.codelets.dtypes import loaded
from graphflow.codelets.lanes import LANES, put, take

#: Worker cycles for a vector: 4 loads and 3 stores, beside 9 operations. Each element also takes a root and a division.
_VECTOR = 9
_PREPARE = "multiply subtract power subtract divide power subtract rsqrt"


@tuned(
    cycles=lambda target: target.tuned_start_cycles + scalar_cycles(_PREPARE, np.float32, target),
    flops=len(_PREPARE.split()),
)
def adamw_prepare(
    step: InOut, lr: Input, grad_scale: Input, beta1: float, beta2: float, decay: float, out: Output[np.float64]
) -> None:
    """Counts a step[1]. out[4] = what scales the gradient, the weight, the mean, and the root of the mean square."""
    step[0] += 1
    out[0], out[1] = grad_scale[0], 1 - lr[0] * decay
    out[2], out[3] = lr[0] / (1 - beta1 ** float(step[0])), 1 / math.sqrt(1 - beta2 ** float(step[0]))


def _cycles(weight: Any, target: gf.Target) -> int:
    dtype = loaded(weight.dtype)
    element = op_cycles("sqrt divide", dtype, target) + _VECTOR * emulation("fma", dtype, target)
    vectors = share(weight.size * dtype.itemsize, target.vector_bytes)
    return shared_loop(_VECTOR * move_cycles(target) * vectors + element * weight.size, target)


_COSTS: dict[str, Any] = {"cycles": _cycles, "flops": lambda weight: 15 * weight.size, "supervisor": True}


@tuned(**_COSTS)
def adamw_update(
    weight: InOut,
    grad: Input,
    mean: InOut,
    square: InOut,
    scales: Input[np.float64],
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    """Updates weight[n], and the running mean[n] and mean square[n] of grad[n]."""
    _update(weight, grad, mean, square, weight.size, scales, beta1, beta2, eps)


@tuned(**_COSTS, pitched=True, joins=("width", ["weight", "grad", "mean", "square"]))
def adamw_update_strips(
    weight: InOut,
    grad: Input,
    mean: InOut,
    square: InOut,
    width: int,
    scales: Input[np.float64],
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    """The same for weight[r, width]."""
    for row in range(len(weight)):
        _update(weight[row], grad[row], mean[row], square[row], width, scales, beta1, beta2, eps)


def _update(
    weight: Any, grad: Any, mean: Any, square: Any, size: int, scales: Any, beta1: float, beta2: float, eps: float
) -> None:
    zeros = simd.zeros(mean, LANES)
    on_grad, on_weight, on_mean, on_root = zeros + scales[0], zeros + scales[1], zeros - scales[2], zeros + scales[3]
    for i in range(0, size, LANES):
        left = size - i
        g = take(grad, i, left, 0.0) * on_grad
        m = simd.fma(take(mean, i, left, 0.0), beta1, g * (1 - beta1))
        v = simd.fma(take(square, i, left, 0.0), beta2, g * g * (1 - beta2))
        put(mean, i, left, m)
        put(square, i, left, v)
        change = m / simd.fma(simd.sqrt(v), on_root, eps)
        put(weight, i, left, simd.fma(change, on_mean, take(weight, i, left, 0.0) * on_weight))
