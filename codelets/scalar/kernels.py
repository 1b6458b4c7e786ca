"""What the host runs for the scalar ops, on `gf.simd` vectors or a lane at a time."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphflow import simd
from graphflow.codelets import maths
from graphflow.codelets.dtypes import is_float, is_half, lane_type
from graphflow.codelets.lanes import LANES


class Scalar(NamedTuple):
    """A kernel of scalars, which is called for each lane."""

    function: Callable[..., Any]


class Made(NamedTuple):
    """A kernel that is made for the dtypes of its last operand and of its result."""

    make: Callable[[np.dtype, np.dtype], Callable[..., Any]]


def chosen(kernel: Any, op: str, operands: Sequence[np.dtype], result: np.dtype) -> Callable[..., Any]:
    """A row's kernel as a function of vectors. In a dict, the narrowest class of the last operand chooses it."""
    last = operands[-1]
    if isinstance(kernel, dict):
        floats = ["half"] * is_half(last) + ["float32"] * (last.itemsize <= 4) + ["float"]
        classes = floats if is_float(last) else ["signed" if last.kind == "i" else "unsigned", "integer"]
        kernel = next((kernel[name] for name in classes if name in kernel), None)
    if kernel is None or isinstance(kernel, Scalar):
        return _lane_by_lane(kernel.function if kernel else getattr(np, op), len(operands), lane_type(result))
    return kernel.make(last, result) if isinstance(kernel, Made) else kernel  # type: ignore[no-any-return]


def conversion(operand: np.dtype, result: np.dtype) -> Callable[..., Any]:
    return _round_to_odd if (operand, result) == (np.float64, np.float16) else _converter(lane_type(result))


def rounding(operand: np.dtype, result: np.dtype) -> Callable[..., Any]:
    half: Any = result.type
    return _converter(half)


def ordered(end: str) -> Made:
    return Made(lambda operand, result: ordered_extreme(end, lane_type(result)))


@functools.cache
def _lane_by_lane(function: Callable[..., Any], arity: int, result: Any) -> Callable[..., Any]:
    """A function of one or two scalars as one of vectors."""

    def unary(a: Any) -> Any:
        lanes = simd.splat(result(0), LANES)
        for k in range(LANES):
            lanes = simd.where(simd.iota(LANES) == k, function(a[k]), lanes)
        return lanes

    def binary(a: Any, b: Any) -> Any:
        lanes = simd.splat(result(0), LANES)
        for k in range(LANES):
            lanes = simd.where(simd.iota(LANES) == k, function(a[k], b[k]), lanes)
        return lanes

    return unary if arity == 1 else binary


@functools.cache
def _converter(result: Any) -> Callable[..., Any]:
    def convert(v: Any) -> Any:
        return simd.cast(v, result)

    return convert


@functools.cache
def reinterpretation(operand: np.dtype, result: np.dtype) -> Callable[..., Any]:
    lane = result.type

    def reinterpret(v: Any) -> Any:
        return simd.bitcast(v, lane)

    return reinterpret


@functools.cache
def ordered_extreme(end: str, lane: Any) -> Callable[[Any, Any], Any]:
    """The "max" or "min" of IEEE 754, in which -0 is less than 0. So the order of its operands never matters."""
    extreme, join = (simd.maximum, operator.and_) if end == "max" else (simd.minimum, operator.or_)
    bits = np.int64 if lane is np.float64 else np.int32

    def signed_zeros(a: Any, b: Any) -> Any:
        # Equal floats differ at most in their sign bits.
        return simd.where(a == b, simd.bitcast(join(simd.bitcast(a, bits), simd.bitcast(b, bits)), lane), extreme(a, b))

    return signed_zeros


def _round_to_odd(v: Any) -> Any:
    """float64 as float32, such that rounding it again to float16 gives what rounding once would."""
    nearest = simd.cast(v, np.float32)
    back, bits = simd.cast(nearest, np.float64), simd.bitcast(nearest, np.int32)
    bits = simd.where(abs(back) > abs(v), bits - 1, bits)
    return simd.bitcast(simd.where(back != v, bits | 1, bits), np.float32)


def half_fma(a: Any, b: Any, c: Any) -> Any:
    """Rounded to odd, since it will be rounded again. In float64 the product is exact, and so is the sum's error."""
    product, term = simd.cast(a, np.float64) * simd.cast(b, np.float64), simd.cast(c, np.float64)
    total = product + term
    added = total - product
    nearest = simd.cast(total, np.float32)
    error = (total - simd.cast(nearest, np.float64)) + ((product - (total - added)) + (term - added))
    bits = simd.bitcast(nearest, np.int32)
    inner = simd.where((error < 0) != (total < 0), bits - 1, bits)
    return simd.bitcast(simd.where(abs(error) > 0, inner | 1, bits), np.float32)


def erf_gelu(x: Any) -> Any:
    wide = np.float64(x)
    return -0.0 if wide == -np.inf else 0.5 * wide * math.erfc(-wide * math.sqrt(0.5))


def sigmoid(x: Any) -> Any:
    small = np.exp(-abs(x))
    return (small if x < 0 else 1.0) / (1.0 + small)


def silu(x: Any) -> Any:
    return -0.0 if x == -np.inf else x * sigmoid(x)


def gelu(x: Any) -> Any:
    return -0.0 if x == -np.inf else x * sigmoid(x * (maths.GELU_LINEAR + maths.GELU_CUBIC * x * x))


def integer_power(base: Any, exponent: Any) -> Any:
    if simd.any(exponent < 0):
        raise ValueError("Integers have no negative powers. Cast the base to a float.")
    result = (base & 0) + 1
    while simd.any(exponent > 0):
        result = simd.where((exponent & 1) == 1, result * base, result)
        base, exponent = base * base, exponent >> 1
    return result


def signed_floor_divide(a: Any, b: Any) -> Any:
    # The processor traps on the lowest integer divided by -1.
    return -a if b == -1 else np.floor_divide(a, b)


def signed_remainder(a: Any, b: Any) -> Any:
    return 0 if b == -1 else np.remainder(a, b)


def signed_fmod(a: Any, b: Any) -> Any:
    # numba's own takes its operands as unsigned.
    rest = signed_remainder(a, b)
    return rest - b if rest != 0 and (rest < 0) != (a < 0) else rest


def lcm(a: Any, b: Any) -> Any:
    # numba's own takes unsigned integers through a float, and signed ones overflow differently.
    return a if a == 0 else abs(a) // np.gcd(a, b) * abs(b)


def float_floor_divide(a: Any, b: Any) -> Any:
    # numba's own differs from NumPy's at infinities.
    rest = np.fmod(a, b)
    quotient = (a - rest) / b - (rest != 0 and (rest < 0) != (b < 0))
    return a / b if b == 0 else np.copysign(np.rint(quotient), a / b)


def float_remainder(a: Any, b: Any) -> Any:
    # numba's own gives every zero the sign of `a`.
    return np.copysign(np.remainder(a, b), b)


def spacing(x: Any) -> Any:
    # numba's own is negative at -0.
    return np.spacing(abs(x) if x == 0 else x)


def heaviside(x: Any, at_zero: Any) -> Any:
    return at_zero if x == 0 else 1.0 if x > 0 else 0.0 if x < 0 else x


def sign(v: Any) -> Any:
    return simd.where(v > 0, 1, simd.where(v < 0, -1, abs(v)))
