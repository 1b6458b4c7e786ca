"""Complex arithmetic in terms of the real ops of the scalar table. `ComplexBuilder` and MLIR's front end use it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from graphflow.host.ir.function import Shape


class Scalars(Protocol):
    """What a formula is written with. Its values are whatever these give, and have a `dtype`."""

    def apply(self, op: str, /, *operands: Any) -> Any: ...
    def cast(self, x: Any, dtype: Any, /) -> Any: ...
    def select(self, condition: Any, x: Any, y: Any, /) -> Any: ...


@dataclass(frozen=True)
class Complex:
    """The two parts of complex numbers, such as two nodes."""

    re: Any
    im: Any

    @property
    def shape(self) -> Shape:
        return self.re.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype:
        return self.re.dtype  # type: ignore[no-any-return]


def partwise(function: Callable[..., Any], *values: Any) -> Any:
    """Applies a function that only moves elements to each part of any complex values."""
    if not any(isinstance(value, Complex) for value in values):
        return function(*values)
    return Complex(*(function(*(getattr(v, part) if isinstance(v, Complex) else v for v in values)) for part in _PARTS))


_PARTS = "re", "im"


def multiply(t: Scalars, a: Complex, b: Complex) -> Complex:
    f = t.apply
    return Complex(
        f("subtract", f("multiply", a.re, b.re), f("multiply", a.im, b.im)),
        f("add", f("multiply", a.re, b.im), f("multiply", a.im, b.re)),
    )


def conjugate(t: Scalars, z: Complex) -> Complex:
    return Complex(z.re, t.apply("negative", z.im))


def size(t: Scalars, z: Complex) -> Any:
    return t.apply("hypot", z.re, z.im)


def angle(t: Scalars, z: Complex) -> Any:
    return t.apply("arctan2", z.im, z.re)


def _largest_part(t: Scalars, z: Complex) -> Any:
    return t.apply("maximum", t.apply("absolute", z.re), t.apply("absolute", z.im))


def either_part(t: Scalars, test: str, z: Complex) -> Any:
    return t.apply("bitwise_or", t.apply(test, z.re), t.apply(test, z.im))


def both_parts(t: Scalars, test: str, z: Complex) -> Any:
    return t.apply("bitwise_and", t.apply(test, z.re), t.apply(test, z.im))


def _smith(t: Scalars, top: Complex, bottom: Complex) -> Any:
    """Smith's quotient, which squares nothing."""
    f = t.apply
    tall = f("less", f("absolute", bottom.re), f("absolute", bottom.im))
    top, bottom = (t.select(tall, Complex(z.im, f("negative", z.re)), z) for z in (top, bottom))
    ratio = f("divide", bottom.im, bottom.re)
    above = Complex(f("add", top.re, f("multiply", top.im, ratio)), f("subtract", top.im, f("multiply", top.re, ratio)))
    return partwise(f, "divide", above, f("add", bottom.re, f("multiply", bottom.im, ratio)))


def plain_divide(t: Scalars, a: Complex, b: Complex) -> Any:
    """As NumPy's, which treats only a divisor of zero apart."""
    largest = _largest_part(t, b)
    return t.select(t.apply("equal", largest, 0), partwise(t.apply, "divide", a, largest), _smith(t, a, b))


def divide(t: Scalars, a: Complex, b: Complex) -> Any:
    """Smith's method, and then the infinities and zeros that Annex G of C99 recovers from a result of two NaNs."""
    f = t.apply
    huge = f("greater", f("maximum", _largest_part(t, a), _largest_part(t, b)), np.finfo(a.dtype).max / 2)
    top, bottom = (t.select(huge, partwise(f, "multiply", z, 0.5), z) for z in (a, b))
    quotient = _smith(t, top, bottom)

    def direction(z: Complex) -> Any:
        unit = partwise(lambda x: f("copysign", t.cast(f("isinf", x), x.dtype), x), z)
        return t.select(either_part(t, "isinf", z), unit, z)

    shrinks = f("bitwise_and", either_part(t, "isinf", b), both_parts(t, "isfinite", a))
    grows = f("bitwise_and", either_part(t, "isinf", a), both_parts(t, "isfinite", b))
    factor = f("where", shrinks, 0, f("where", grows, np.inf, a.dtype.type(np.nan)))
    limit = partwise(f, "multiply", multiply(t, direction(a), conjugate(t, direction(b))), factor)
    pole = partwise(f, "multiply", a, f("copysign", np.inf, b.re))
    limit = t.select(f("equal", _largest_part(t, b), 0), pole, limit)
    return t.select(both_parts(t, "isnan", quotient), limit, quotient)


def exp(t: Scalars, z: Complex) -> Complex:
    f = t.apply
    # A size that overflows is applied in two halves, since the cosine or the sine may bring it back into range.
    halved = f("greater", z.re, np.floor(np.log(np.finfo(z.dtype).max)))
    size = f("exp", f("where", halved, f("multiply", z.re, 0.5), z.re))
    # The angle of an infinite or a vanishing size hardly matters.
    lost = f("bitwise_and", f("isinf", z.re), f("invert", f("isfinite", z.im)))
    re, im = (f("multiply", f("multiply", size, f(name, z.im)), f("where", halved, size, 1)) for name in ("cos", "sin"))
    im = f("where", f("bitwise_and", lost, f("less", z.re, 0)), f("copysign", 0, z.im), im)
    return Complex(f("where", lost, size, re), f("where", f("equal", z.im, 0), z.im, im))


def _rescaled(t: Scalars, z: Complex) -> tuple[Complex, Any]:
    """`z` times a power of 4 that keeps its size from overflowing or being subnormal, and that power."""
    f, limits, largest = t.apply, np.finfo(z.dtype), _largest_part(t, z)
    scale = f("where", f("less", largest, limits.smallest_normal), z.dtype.type(2**64), 1)
    scale = f("where", f("greater", largest, limits.max / 4), 0.25, scale)
    return partwise(f, "multiply", z, scale), scale


def log(t: Scalars, z: Complex) -> Complex:
    scaled, scale = _rescaled(t, z)
    return Complex(t.apply("subtract", t.apply("log", size(t, scaled)), t.apply("log", scale)), angle(t, z))


def sqrt(t: Scalars, z: Complex) -> Any:
    f, (scaled, scale) = t.apply, _rescaled(t, z)
    large = f("sqrt", f("multiply", f("add", f("absolute", scaled.re), size(t, scaled)), 0.5))
    large = f("divide", large, f("sqrt", scale))
    small = f("where", f("equal", large, 0), 0, f("divide", f("absolute", z.im), f("add", large, large)))
    root = t.select(f("less", z.re, 0), Complex(small, large), Complex(large, small))
    root = partwise(f, "where", f("isinf", z.im), np.inf, root)
    return Complex(root.re, f("copysign", root.im, z.im))


def equal(t: Scalars, a: Complex, b: Complex) -> Any:
    return t.apply("bitwise_and", t.apply("equal", a.re, b.re), t.apply("equal", a.im, b.im))


def _constant(value: float, like: Complex) -> Complex:
    return Complex(like.dtype.type(value), like.dtype.type(0))


def reciprocal(t: Scalars, z: Complex) -> Any:
    return _smith(t, _constant(1, z), z)


def whole_power(t: Scalars, z: Complex, n: int) -> Any:
    """By repeated squaring."""
    if n < 0:
        return reciprocal(t, whole_power(t, z, -n))
    if n < 2:
        return z if n else _constant(1, z)
    half = whole_power(t, z, n // 2)
    return multiply(t, multiply(t, half, half), z) if n % 2 else multiply(t, half, half)


def power(t: Scalars, a: Complex, b: Complex) -> Any:
    zero = _constant(0, a)
    of_zero = partwise(t.apply, "where", t.apply("greater", b.re, 0), zero, np.nan)
    result = t.select(equal(t, a, zero), of_zero, exp(t, multiply(t, b, log(t, a))))
    return t.select(equal(t, b, zero), _constant(1, a), result)


def _product(t: Scalars, first: str, x: Any, second: str, y: Any) -> Any:
    """A factor of zero stays zero, even if the other has overflowed."""
    hyperbolic, circular = t.apply(first, x), t.apply(second, y)
    return t.apply("where", t.apply("equal", circular, 0), circular, t.apply("multiply", hyperbolic, circular))


def sinh(t: Scalars, z: Complex) -> Complex:
    return Complex(_product(t, "sinh", z.re, "cos", z.im), _product(t, "cosh", z.re, "sin", z.im))


def cosh(t: Scalars, z: Complex) -> Complex:
    return Complex(_product(t, "cosh", z.re, "cos", z.im), _product(t, "sinh", z.re, "sin", z.im))


def sin(t: Scalars, z: Complex) -> Complex:
    turned = sinh(t, Complex(z.im, z.re))
    return Complex(turned.im, turned.re)


def cos(t: Scalars, z: Complex) -> Complex:
    return conjugate(t, cosh(t, Complex(z.im, z.re)))
