"""The complex dialect, on pairs of real values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import Operation

from graphflow.apps.mlir.kinds import attribute, dtype_of
from graphflow.apps.mlir.translator import Translator, translates
from graphflow.apps.mlir.values import Complex, Value, partwise


def _multiply(t: Translator, a: Complex, b: Complex) -> Complex:
    f = t.apply
    return Complex(
        f("subtract", f("multiply", a.re, b.re), f("multiply", a.im, b.im)),
        f("add", f("multiply", a.re, b.im), f("multiply", a.im, b.re)),
    )


def _conjugate(t: Translator, z: Complex) -> Complex:
    return Complex(z.re, t.apply("negative", z.im))


def _size(t: Translator, z: Complex) -> Any:
    return t.apply("hypot", z.re, z.im)


def _angle(t: Translator, z: Complex) -> Any:
    return t.apply("arctan2", z.im, z.re)


def _divide(t: Translator, a: Complex, b: Complex) -> Value:
    # The divisor is scaled first, so that its square cannot overflow.
    f = t.apply
    scale = f("maximum", f("absolute", b.re), f("absolute", b.im))
    unit = partwise(f, "divide", b, scale)
    below = f("add", f("multiply", b.re, unit.re), f("multiply", b.im, unit.im))
    return partwise(f, "divide", _multiply(t, a, _conjugate(t, unit)), below)


def _polar(t: Translator, size: Any, angle: Any) -> Complex:
    return Complex(*(t.apply("multiply", size, t.apply(name, angle)) for name in ("cos", "sin")))


def _equal(t: Translator, a: Complex, b: Complex) -> Any:
    return t.apply("bitwise_and", t.apply("equal", a.re, b.re), t.apply("equal", a.im, b.im))


FORMULAS: dict[str, Callable[..., Value]] = {
    "create": lambda t, re, im: Complex(re, im),
    "re": lambda t, z: z.re,
    "im": lambda t, z: z.im,
    "add": lambda t, a, b: partwise(t.apply, "add", a, b),
    "sub": lambda t, a, b: partwise(t.apply, "subtract", a, b),
    "neg": lambda t, z: partwise(t.apply, "negative", z),
    "mul": _multiply,
    "div": _divide,
    "conj": _conjugate,
    "abs": _size,
    "angle": _angle,
    "exp": lambda t, z: _polar(t, t.apply("exp", z.re), z.im),
    "log": lambda t, z: Complex(t.apply("log", _size(t, z)), _angle(t, z)),
    "sqrt": lambda t, z: _polar(t, t.apply("sqrt", _size(t, z)), t.apply("multiply", _angle(t, z), 0.5)),
    "eq": _equal,
    "neq": lambda t, a, b: t.apply("invert", _equal(t, a, b)),
}


@translates(*(f"complex.{name}" for name in FORMULAS), lanewise=True)
def _formula(t: Translator, op: Operation, *operands: Value) -> Value:
    return FORMULAS[op.name.removeprefix("complex.")](t, *operands)


@translates("complex.constant", lanewise=True)
def _constant(t: Translator, op: Operation) -> Complex:
    dtype = dtype_of(op.results[0].type)
    return Complex(*(t.builder.constant(np.float64(part.value.data).astype(dtype)) for part in attribute(op, "value")))
