"""Ops that work on each element alone. Operands are converted by PyTorch's rules first, so NumPy's never apply."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from graphflow.codelets.dtypes import is_half
from graphflow.host.frontends.numpy.traced import Traced
from graphflow.host.frontends.torch.ops.registry import Site, aten, prims, translates
from graphflow.host.frontends.torch.tensors import numpy_dtype

#: ATen's name for each op of the scalar table that is computed in the dtype of its result.
_ARITHMETIC = {
    **{name: name for name in "exp exp2 expm1 log log2 log10 log1p sqrt reciprocal sin cos tan sinh cosh".split()},  # noqa: SIM905
    **{name: name for name in "tanh erf erfc relu sigmoid silu floor ceil trunc minimum maximum fmin fmax".split()},  # noqa: SIM905
    **{name: name for name in ("floor_divide", "hypot", "copysign", "nextafter", "gcd", "lcm")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{f"bitwise_{name}": f"bitwise_{name}" for name in ("and", "or", "xor")},
    **{"mul": "multiply", "neg": "negative", "bitwise_not": "invert"},
    **{"bitwise_left_shift": "left_shift", "bitwise_right_shift": "right_shift"},
    **{"__lshift__": "left_shift", "__rshift__": "right_shift", "clamp_min": "maximum", "clamp_max": "minimum"},
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
#: Those that take their operands as they are.
_AS_GIVEN = {
    **{name: name for name in ("isnan", "isinf", "isfinite", "signbit")},
    **{f"logical_{name}": f"logical_{name}" for name in ("and", "or", "xor", "not")},
    "abs": "absolute",
}


def rounded(dtype: np.dtype, *operands: Any) -> list[Any]:
    """Arrays and numbers in that dtype."""
    with np.errstate(all="ignore"):
        return [x.astype(dtype) if isinstance(x, Traced) else np.asarray(x).astype(dtype)[()] for x in operands]


def converted(dtype: np.dtype, *operands: Any) -> list[Any]:
    """As `rounded`, for arithmetic. There PyTorch takes float32 if a 16-bit float cannot hold a number."""
    numbers = [x for x in operands if not isinstance(x, Traced)]
    with np.errstate(all="ignore"):
        widens = is_half(dtype) and any(float(dtype.type(x)) != x for x in numbers if x == x)
    return rounded(np.dtype(np.float32) if widens else dtype, *operands)


def compared(at: Site, *operands: Any) -> list[Any]:
    """In the common dtype of the op's first two arguments, so that a 16-bit 0.1 is equal to the number 0.1."""
    return rounded(numpy_dtype(torch.result_type(*at.tensors[:2])), *operands)


def _enter(names: dict[str, str], prepared: Callable[..., Sequence[Any]]) -> None:
    for name, op in names.items():

        def row(at: Site, *operands: Any, op: str = op) -> Traced:
            return at.apply(op, *prepared(at, *operands))

        translates(*(getattr(space, name) for space in (aten, prims) if hasattr(space, name)))(row)


_enter(_ARITHMETIC, lambda at, *operands: converted(at.dtype, *operands))
_enter({name: name for name in ("fmod", "remainder")}, lambda at, *operands: rounded(at.dtype, *operands))
_enter(_COMPARISONS, compared)
_enter(_AS_GIVEN, lambda at, *operands: operands)


@translates(aten.add, aten.sub, aten.rsub, prims.add, prims.sub)
def _add(at: Site, x: Any, y: Any, alpha: Any = 1) -> Traced:
    x, y = (y, x) if at.name == "rsub" else (x, y)
    if alpha != 1:
        x, y, alpha = converted(at.wide, x, y, alpha)
        y = y * alpha
    else:
        x, y = converted(at.dtype, x, y)
    return at.apply("add" if at.name == "add" else "subtract", x, y)


@translates(aten.div)
def _divide(at: Site, x: Any, y: Any, *, rounding_mode: str | None = None) -> Traced:
    x, y = converted(at.dtype, x, y)
    if rounding_mode != "trunc":
        return at.apply("floor_divide" if rounding_mode else "divide", x, y)
    return (x - np.fmod(x, y)) // y if at.dtype.kind in "iu" else np.trunc(x / y)


@translates(prims.div)
def _truncating_divide(at: Site, x: Any, y: Any) -> Traced:
    return _divide(at, x, y, rounding_mode="trunc" if at.dtype.kind in "iu" else None)


@translates(aten.pow, prims.pow)
def _power(at: Site, x: Any, y: Any) -> Any:
    x, y = converted(at.dtype, x, y)
    if at.dtype.kind == "i" and isinstance(y, Traced):
        # Only 1 and -1 have negative powers that are whole.
        return np.where((y < 0) & (abs(x) != 1), 0, at.apply("power", x, np.where(y < 0, y & 1, y)))
    if not isinstance(y, Traced) and abs(y) == 0.5 and at.dtype.kind != "c":
        return np.sqrt(x) if y > 0 else _rsqrt(at, x)
    return at.apply("power", x, y)


@translates(aten.rsqrt, prims.rsqrt)
def _rsqrt(at: Site, x: Traced) -> Any:
    return 1 / np.sqrt(x.astype(at.wide))


@translates(aten.round.default, prims.round)
def _round(at: Site, x: Traced) -> Any:
    return x if x.dtype.kind in "iu" else np.rint(x)


@translates(aten.sign, prims.sign)
def _sign(at: Site, x: Traced) -> Any:
    """That of a NaN is 0."""
    return x if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@translates(aten.gelu)
def _gelu(at: Site, x: Traced, *, approximate: str) -> Traced:
    return at.apply("gelu" if approximate == "tanh" else "erf_gelu", x)


@translates(aten.clamp, aten.hardtanh)
def _clamp(at: Site, x: Any, least: Any, most: Any) -> Traced:
    for op, bound in ("maximum", least), ("minimum", most):
        x = x if bound is None else at.apply(op, *converted(at.dtype, x, bound))
    return x


@translates(aten.where.self, prims.where)
def _where(at: Site, condition: Traced, x: Any, y: Any) -> Traced:
    return at.apply("where", condition, *converted(at.dtype, x, y))


@translates(aten.masked_fill)
def _masked_fill(at: Site, x: Traced, mask: Traced, value: Any) -> Traced:
    return _where(at, mask, value, x)


@translates(aten.hardshrink_backward, aten.softshrink_backward)
def _shrink_backward(at: Site, grad: Traced, x: Traced, width: float) -> Traced:
    return _where(at, abs(x) <= width, 0, grad)


@translates(aten.threshold_backward)
def _threshold_backward(at: Site, grad: Traced, x: Traced, threshold: float) -> Traced:
    """Like the forward op, and unlike a comparison, it does not round its number."""
    return _where(at, at.apply("less_equal", *converted(x.dtype, x, threshold)), 0, grad)
