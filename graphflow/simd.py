"""A portable vector type for codelets.

Compiled, each function is one or a few vector instructions. Uncompiled, it is the NumPy code below, which states its
meaning. A number of lanes is a constant power of two up to 256; one that exceeds the host's takes several registers.
Indices count a contiguous array's elements in row-major order from 0, and are never negative.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphflow.dtypes import widened

__all__ = [
    "Vector",
    "all",
    "any",
    "bitcast",
    "by_registers",
    "cast",
    "floor",
    "fma",
    "gather",
    "iota",
    "lanes",
    "load",
    "load_first",
    "load_where",
    "max",
    "maximum",
    "min",
    "minimum",
    "prefetch",
    "prefetch_far",
    "rint",
    "shuffle",
    "splat",
    "sqrt",
    "store",
    "store_first",
    "sum",
    "where",
    "zeros",
]


def _lanewise(function: Callable[..., Any], *operands: Any) -> Vector:
    dtype = next(x._lanes.dtype for x in operands if isinstance(x, Vector))
    with np.errstate(all="ignore"):
        return Vector(function(*(x._lanes if isinstance(x, Vector) else np.asarray(x).astype(dtype) for x in operands)))


def _binary(function: Callable[[Any, Any], Any]) -> tuple[Callable[[Any, Any], Vector], Callable[[Any, Any], Vector]]:
    return lambda a, b: _lanewise(function, a, b), lambda a, b: _lanewise(function, b, a)


class Vector:
    """Lanes of one dtype. Operators work lane by lane, and a scalar operand takes the vector's dtype.
    Comparisons give a vector of bool, and `v[i]` is one lane."""

    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, values: NDArray[Any]) -> None:
        self._lanes = np.asarray(values.astype(widened(values.dtype)))

    def __repr__(self) -> str:
        return f"Vector({self._lanes}, {self._lanes.dtype})"

    def __getitem__(self, lane: SupportsIndex) -> Any:
        return self._lanes[lane]

    def __neg__(self) -> Vector:
        return Vector(-self._lanes)

    def __abs__(self) -> Vector:
        return Vector(abs(self._lanes))

    def __invert__(self) -> Vector:
        return Vector(~self._lanes)

    __add__, __radd__ = _binary(operator.add)
    __sub__, __rsub__ = _binary(operator.sub)
    __mul__, __rmul__ = _binary(operator.mul)
    __truediv__, __rtruediv__ = _binary(operator.truediv)
    __and__, __rand__ = _binary(operator.and_)
    __or__, __ror__ = _binary(operator.or_)
    __xor__, __rxor__ = _binary(operator.xor)
    __lshift__, __rlshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__ = _binary(operator.rshift)
    __lt__, __gt__ = _binary(operator.lt)
    __le__, __ge__ = _binary(operator.le)
    __eq__: Any = _binary(operator.eq)[0]
    __ne__: Any = _binary(operator.ne)[0]


def _span(array: NDArray[Any], index: SupportsIndex, count: SupportsIndex) -> NDArray[Any]:
    start, size = operator.index(index), operator.index(count)
    if size and not 0 <= start <= array.size - size:
        # The array raises the IndexError itself, so that checked mode learns which field it is.
        array.reshape(-1)[array.size if start < 0 else builtins.max(start, array.size)]
    return array.reshape(-1)[start : start + size]


def lanes(array: NDArray[Any]) -> int:
    """How many of the array's elements, once loaded, fill one of the host's vector registers. It is a constant."""
    from graphflow.native.host_cpu import vector_bytes

    return vector_bytes() // widened(array.dtype).itemsize


def by_registers(few: Callable[..., Any], many: Callable[..., Any]) -> Callable[..., Any]:
    """The helper `many` on a host with the 32 registers of AVX-512, and otherwise `few`. The other is not compiled.
    Call it outside the codelet."""

    def chosen(*args: Any) -> Any:
        from graphflow.native.host_cpu import vector_bytes

        return (many if vector_bytes() == 64 else few)(*args)

    chosen.__module__, vars(chosen)["_by_registers"] = few.__module__, (few, many)
    return chosen


def zeros(array: NDArray[Any], lanes: int) -> Vector:
    """Zeros of the dtype that the array's elements load as."""
    return Vector(np.zeros(lanes, array.dtype))


def splat(value: Any, lanes: int) -> Vector:
    """A scalar in every lane."""
    return Vector(np.full(lanes, value))


def iota(lanes: int) -> Vector:
    """0, 1, 2 and so on, as int32."""
    return Vector(np.arange(lanes, dtype=np.int32))


def load(array: NDArray[Any], index: SupportsIndex, lanes: int) -> Vector:
    """The elements from `index` on."""
    return Vector(_span(array, index, lanes))


def load_first(array: NDArray[Any], index: SupportsIndex, count: int, lanes: int) -> Vector:
    """Like `load`, but touches only the first `count` elements. The other lanes are zero."""
    loaded = load(array, index, builtins.max(0, builtins.min(count, lanes)))._lanes
    return Vector(np.pad(loaded, (0, lanes - len(loaded))))


def load_where(array: NDArray[Any], index: SupportsIndex, mask: Vector) -> Vector:
    """Like `load`, but touches only the lanes where `mask` is true. The others are zero."""
    loaded = zeros(array, len(mask._lanes))
    for lane in np.flatnonzero(mask._lanes):
        loaded._lanes[lane] = load(array, operator.index(index) + lane, 1)[0]
    return loaded


def gather(array: NDArray[Any], indices: NDArray[Any], index: SupportsIndex, lanes: int) -> Vector:
    """The elements of `array` that `indices[index : index + lanes]` name."""
    return Vector(np.concatenate([load(array, i, 1)._lanes for i in load(indices, index, lanes)._lanes]))


def store(array: NDArray[Any], index: SupportsIndex, vector: Vector) -> None:
    """Writes the lanes to the elements from `index` on."""
    _span(array, index, len(vector._lanes))[:] = vector._lanes


def store_first(array: NDArray[Any], index: SupportsIndex, count: int, vector: Vector) -> None:
    """Like `store`, but touches only the first `count` elements."""
    store(array, index, Vector(vector._lanes[: builtins.max(0, count)]))


def prefetch(array: NDArray[Any], index: SupportsIndex) -> None:
    """Hints that an element will be read soon. Any index is allowed."""


def prefetch_far(array: NDArray[Any], index: SupportsIndex) -> None:
    """As `prefetch`, into the host's second cache, which can have more lines on their way."""


def fma(a: Any, b: Any, c: Any) -> Vector:
    """`a * b + c`, rounded once. Plain `a * b + c` is never fused."""

    def fused(a: Any, b: Any, c: Any) -> Any:
        near = ((a.astype(np.longdouble) if c.dtype.kind == "f" else a) * b + c).astype(c.dtype)
        return np.frompyfunc(_exact_fma, 4, 1)(a, b, c, near).astype(c.dtype) if c.dtype == np.float64 else near

    return _lanewise(fused, a, b, c)


def _exact_fma(a: float, b: float, c: float, near: float) -> float:
    """No float of NumPy's holds a product of two float64. `near` serves for infinities, NaNs and the sign of a zero."""
    try:
        (p, q), (r, s), (t, u) = a.as_integer_ratio(), b.as_integer_ratio(), c.as_integer_ratio()
        return total / (q * s * u) if (total := p * r * u + t * q * s) else near
    except (OverflowError, ValueError):
        return near


def minimum(a: Any, b: Any) -> Vector:
    """As `np.minimum`: NaN if either is."""
    return _lanewise(np.minimum, a, b)


def maximum(a: Any, b: Any) -> Vector:
    """As `np.maximum`: NaN if either is."""
    return _lanewise(np.maximum, a, b)


def where(mask: Vector, a: Any, b: Any) -> Vector:
    """`a` in the lanes where `mask` is true, and `b` in the others. At least one of them is a vector."""
    return _lanewise(lambda a, b: np.where(mask._lanes, a, b), a, b)


def sqrt(vector: Vector) -> Vector:
    return _lanewise(np.sqrt, vector)


def floor(vector: Vector) -> Vector:
    return _lanewise(np.floor, vector)


def rint(vector: Vector) -> Vector:
    """The nearest whole numbers, with ties to even."""
    return _lanewise(np.rint, vector)


def cast(vector: Vector, dtype: DTypeLike) -> Vector:
    """As `astype`; a 16-bit float rounds, and stays in float32 lanes. A float that does not fit an integer type gives
    an unspecified value."""
    return _lanewise(lambda lanes: lanes.astype(dtype), vector)


def bitcast(vector: Vector, dtype: DTypeLike) -> Vector:
    """The same bits as another dtype of the same size."""
    return Vector(vector._lanes.view(dtype))


def shuffle(a: Vector, b: Vector, picks: tuple[int, ...]) -> Vector:
    """Lanes of `a` and `b`, numbered in one run, by a tuple of constants written in the call."""
    return Vector(np.concatenate([a._lanes, b._lanes])[list(picks)])


def _fold(function: Callable[[Any, Any], Any], vector: Vector) -> Any:
    values = vector._lanes
    with np.errstate(all="ignore"):
        while len(values) > 1:
            values = function(*np.split(values, 2))
    return values[0]


def sum(vector: Vector) -> Any:
    """The sum of the lanes, by adding the upper half to the lower until one is left."""
    return _fold(np.add, vector)


def min(vector: Vector) -> Any:
    return _fold(np.minimum, vector)


def max(vector: Vector) -> Any:
    return _fold(np.maximum, vector)


def any(mask: Vector) -> bool:
    return bool(mask._lanes.any())


def all(mask: Vector) -> bool:
    return bool(mask._lanes.all())
