"""The scalar ops. A row is all that `host.map`, the tensor IR and the cost model know of one."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphflow import simd
from graphflow.codelets import maths
from graphflow.codelets.scalar import kernels, prices, rules
from graphflow.codelets.scalar.kernels import Made, Scalar
from graphflow.codelets.scalar.prices import monotonic


class Op(NamedTuple):
    name: str
    #: What the host runs: see `kernels.chosen`. Without one it runs NumPy's ufunc, a lane at a time.
    kernel: Callable[..., Any] | Scalar | Made | dict[str, Any] | None = None
    rule: rules.Rule = rules.ufunc
    #: What a tile would run.
    cost: prices.Cost = prices.listed
    bounds: prices.Bounds | None = None
    #: On floats. Moving and comparing them is no arithmetic.
    flops: int = 1
    #: Whether it gives one of its arguments, or its like, so that a 16-bit result needs no rounding.
    exact: bool = False


_ROWS = (
    # Arithmetic
    Op("add", operator.add, bounds=monotonic(operator.add)),
    Op("subtract", operator.sub, bounds=monotonic(operator.sub)),
    Op("multiply", operator.mul, bounds=monotonic(operator.mul)),
    Op("divide", operator.truediv),
    Op("fma", {"half": kernels.half_fma, "float": simd.fma}, rules.floats, flops=2),
    Op("square", lambda v: v * v),
    Op("sqrt", simd.sqrt),
    Op("reciprocal", {"float": lambda v: 1.0 / v}),
    Op("power", {"integer": kernels.integer_power}, rules.power, prices.power),
    Op("float_power", cost=prices.power),
    Op(
        "floor_divide",
        {"float": Scalar(kernels.float_floor_divide), "signed": Scalar(kernels.signed_floor_divide)},
        cost=prices.division("right_shift"),
        bounds=prices.quotient,
    ),
    Op(
        "remainder",
        {"float": Scalar(kernels.float_remainder), "signed": Scalar(kernels.signed_remainder)},
        cost=prices.division("bitwise_and"),
        bounds=prices.residue,
    ),
    Op("fmod", {"signed": Scalar(kernels.signed_fmod)}, cost=prices.division("absolute", "bitwise_and", "multiply")),
    Op("lcm", Scalar(kernels.lcm)),
    Op("floor", {"float": simd.floor, "integer": lambda v: v}),
    Op("ceil", {"float": lambda v: -simd.floor(-v), "integer": lambda v: v}),
    Op("rint", simd.rint),
    Op("nextafter", rule=rules.not_for_halves),
    Op("spacing", Scalar(kernels.spacing), rules.not_for_halves),
    # Signs and choices
    Op("positive", flops=0),
    Op("conjugate", flops=0),
    Op("negative", operator.neg, bounds=monotonic(operator.neg), exact=True),
    Op("absolute", abs, bounds=prices.magnitude, exact=True),
    Op("sign", kernels.sign, flops=0, exact=True),
    Op("heaviside", Scalar(kernels.heaviside), flops=0),
    Op("minimum", simd.minimum, bounds=monotonic(min), flops=0, exact=True),
    Op("maximum", simd.maximum, bounds=monotonic(max), flops=0, exact=True),
    Op("fmin", flops=0, exact=True),
    Op("fmax", flops=0, exact=True),
    Op("ordered_minimum", kernels.ordered("min"), rules.floats, flops=0, exact=True),
    Op("ordered_maximum", kernels.ordered("max"), rules.floats, flops=0, exact=True),
    Op("where", simd.where, rules.selection, bounds=prices.either, flops=0, exact=True),
    # Functions
    Op("exp", {"float32": maths.exp}),
    Op("log", {"float32": maths.log}),
    Op("tanh", {"float32": maths.tanh}),
    Op("erf", {"float32": maths.erf, "float": Scalar(math.erf)}, rules.floats),
    Op("erfc", Scalar(math.erfc), rules.floats),
    Op("relu", lambda v: simd.where(v <= 0, 0, v), rules.rectifier, flops=0, exact=True),
    Op("sigmoid", {"float32": maths.sigmoid, "float": Scalar(kernels.sigmoid)}, rules.floats),
    Op("silu", {"float32": maths.silu, "float": Scalar(kernels.silu)}, rules.floats),
    Op("gelu", {"float32": maths.gelu, "float": Scalar(kernels.gelu)}, rules.floats),
    Op("erf_gelu", {"float32": maths.erf_gelu, "float": Scalar(kernels.erf_gelu)}, rules.floats),
    # Tests
    Op("equal", operator.eq, rules.comparison, flops=0),
    Op("not_equal", operator.ne, rules.comparison, flops=0),
    Op("less", operator.lt, rules.comparison, flops=0),
    Op("less_equal", operator.le, rules.comparison, flops=0),
    Op("greater", operator.gt, rules.comparison, flops=0),
    Op("greater_equal", operator.ge, rules.comparison, flops=0),
    Op("isnan", lambda v: v != v, flops=0),
    Op("isinf", {"float": lambda v: abs(v) == np.inf}, flops=0),
    Op("isfinite", lambda v: v - v == 0, flops=0),
    Op("signbit", flops=0),
    # Bits
    Op("bitwise_and", operator.and_, rules.bitwise, bounds=prices.masked),
    Op("bitwise_or", operator.or_, rules.bitwise),
    Op("bitwise_xor", operator.xor, rules.bitwise),
    Op("invert", operator.invert, rules.bitwise),
    Op("left_shift", operator.lshift),
    Op("right_shift", operator.rshift, bounds=prices.shifted),
    Op("logical_and", rule=rules.logical("bitwise_and")),
    Op("logical_or", rule=rules.logical("bitwise_or")),
    Op("logical_xor", rule=rules.logical("bitwise_xor")),
    Op("logical_not", rule=rules.logical("invert")),
    # Dtypes. `cast` is `astype`. Its rule leaves a `convert`, which does not round to 16 bits, and a cast that does.
    Op("convert", Made(kernels.conversion), rules.conversion, prices.conversion, monotonic(int), flops=0),
    Op("cast", Made(kernels.rounding), rules.cast, prices.conversion, flops=0),
    Op("bitcast", Made(kernels.reinterpretation), rules.bitcast, flops=0),
)
OPS = {row.name: row for row in _ROWS}


def op_named(name: str) -> Op:
    """Any of NumPy's ufuncs that has no row has the default one."""
    if name in OPS:
        return OPS[name]
    if not isinstance(ufunc := getattr(np, name, None), np.ufunc):
        raise rules.Untraceable
    return OPS.get(ufunc.__name__) or Op(ufunc.__name__)
