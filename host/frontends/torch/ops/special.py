"""Special functions that the scalar table lacks, as formulas of those that it has."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.host.frontends.torch.ops.registry import Site, aten, prims, translates

#: The Bernoulli numbers B2, B4 and so on, for Stirling's series. That is used this far beyond the argument.
_BERNOULLI, _SHIFT = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730), 8


def _series(x: Any, coefficients: list[float]) -> Any:
    """The sum of coefficient k times x ** (k + 1)."""
    total: Any = 0
    for coefficient in reversed(coefficients):
        total = (total + coefficient) * x
    return total


def _reflected(x: Any) -> tuple[Any, Any, Any, Any]:
    """The argument; it or 1 minus it, whichever is positive; that shifted; and the angle for the reflection formula.

    They are in float64, since the terms of each formula nearly cancel."""
    x = x.astype(np.float64)
    positive = np.where(x < 0, 1 - x, x)
    return x, positive, positive + _SHIFT, np.pi * (x - np.rint(x))


@translates(aten.lgamma, prims.lgamma)
def _lgamma(at: Site, x: Any) -> Any:
    x, y, z, angle = _reflected(x)
    tail = z * _series(1 / (z * z), [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)])
    steps = np.log(math.prod((y + k) / z for k in range(_SHIFT)))
    value = (y - 0.5) * np.log(z) - z + math.log(2 * math.pi) / 2 + tail - steps
    value = np.where((y == 1) | (y == 2), 0, value)
    return np.where(np.isinf(x), np.inf, np.where(x < 0, np.log(np.pi / abs(np.sin(angle))) - value, value))


@translates(aten.digamma, prims.digamma)
def _digamma(at: Site, x: Any) -> Any:
    x, y, z, angle = _reflected(x)
    tail = _series(1 / (z * z), [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)])
    value = np.log(z) - 0.5 / z - tail - sum(1 / (y + k) for k in range(_SHIFT))
    return np.where(x < 0, np.where(angle == 0, np.nan, value - np.pi / np.tan(angle)), np.where(x == 0, -1 / x, value))


@translates(aten.polygamma)
def _polygamma(at: Site, order: int, x: Any) -> Any:
    if order > 1:
        raise gf.GraphError("Only the orders 0 and 1 are supported.")
    if not order:
        return _digamma(at, x)
    x, y, z, angle = _reflected(x)
    value = (1 + 0.5 / z + _series(1 / (z * z), list(_BERNOULLI))) / z + sum(1 / (y + k) ** 2 for k in range(_SHIFT))
    return np.where(x < 0, (np.pi / np.sin(angle)) ** 2 - value, value)


def _inverse_erf(at: Site, size: Any, rest: Any) -> Any:
    """Of a `size` from 0 to 1, whose `rest` up to 1 is known too. Halley's method mends Winitzki's estimate."""
    logarithm = np.where(size < 0.5, np.log1p(-size * size), np.log(rest * (1 + size)))
    middle = 2 / (np.pi * 0.147) + logarithm / 2
    y = np.sqrt(np.sqrt(middle * middle - logarithm / 0.147) - middle)
    for _ in range(2 + (size.dtype == np.float64)):
        error = np.where(size < 0.5, at.apply("erf", y) - size, rest - at.apply("erfc", y))
        y = y - error / (2 / math.sqrt(math.pi) * np.exp(-y * y) + y * error)
    return np.where(rest == 0, np.inf, y)


@translates(aten.erfinv, prims.erf_inv)
def _erfinv(at: Site, x: Any) -> Any:
    x = x.astype(at.wide)
    return np.copysign(_inverse_erf(at, abs(x), 1 - abs(x)), x)


@translates(aten.special_ndtri, prims.ndtri)
def _ndtri(at: Site, p: Any) -> Any:
    p = p.astype(at.wide)
    return np.copysign(math.sqrt(2) * _inverse_erf(at, abs(2 * p - 1), 2 * np.minimum(p, 1 - p)), p - 0.5)


@translates(aten.special_erfcx, prims.erfcx)
def _erfcx(at: Site, x: Any) -> Any:
    """Before erfc underflows, its asymptotic series takes over."""
    x = x.astype(np.float64)
    far = (1 + _series(-0.5 / (x * x), [1, 3, 15, 105, 945, 10395])) / (x * math.sqrt(math.pi))
    return np.where(x > 25, far, np.exp(x * x) * at.apply("erfc", x))
