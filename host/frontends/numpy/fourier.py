"""`np.fft`, and the functions of `scipy.fft` that have the same names."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

import graphflow as gf
from graphflow.host.frontends.numpy import orders
from graphflow.host.frontends.numpy.calls import traced_call
from graphflow.host.frontends.numpy.registry import traces
from graphflow.host.frontends.numpy.shaping import along
from graphflow.host.frontends.numpy.traced import FUNCTIONS, Trace, Traced, promoted
from graphflow.host.ir.complex_builder import is_complex, real_dtype
from graphflow.host.ops.fft.transforms import fft, scale_of


class _Axis(NamedTuple):
    axis: int
    #: The length of the transform, or None for the usual one.
    n: int | None


def _axes(a: Traced, s: Any, axes: Any) -> list[_Axis]:
    axes = range(-(a.ndim if s is None else np.size(s)), 0) if axes is None else np.atleast_1d(axes).tolist()
    sizes = [None] * len(axes) if s is None else np.atleast_1d(s).tolist()
    if len(sizes) != len(axes):
        raise gf.GraphError(f"It has {len(sizes)} lengths for {len(axes)} axes.")
    axes = [normalize_axis_index(axis, a.ndim) for axis in axes]
    return [_Axis(axis, a.shape[axis] if n == -1 else n) for axis, n in zip(axes, sizes, strict=True)]


def _length(n: int | None, usual: int) -> int:
    if (n := usual if n is None else operator.index(n)) < 1:
        raise gf.GraphError(f"A transform needs at least one point, and this has {n}.")
    return n


def _resized(a: Traced, axis: int, n: int) -> Any:
    """Cut short, or padded with zeros."""
    if n <= a.shape[axis]:
        return a if n == a.shape[axis] else along(a, axis, 0, n)
    return np.pad(a, [(0, (n - a.shape[axis]) * (each == axis)) for each in range(a.ndim)])


def _transformed(trace: Trace, a: Traced, axes: Sequence[_Axis], inverse: bool, norm: str) -> Traced:
    """From the last of `axes` to the first. One may come again, with another length."""
    dtype, order, waiting = real_dtype(promoted(a, 1j)), a._order, list(axes)
    while waiting:
        together: list[int] = []
        while waiting and waiting[-1].axis not in together:
            axis, n = waiting.pop()
            a = _resized(a, axis, _length(n, a.shape[axis]))
            together.append(axis)
        parts = (a.real, a.imag) if is_complex(a) else (a.astype(dtype),)
        parts = traced_call(trace, fft, parts, {"axis": tuple(together), "inverse": inverse, "norm": norm})
        a = Traced(trace, trace.builder.pair(*map(trace.node, parts)), orders.of_result(a.shape, [order]))
    return a


def _from_real(trace: Trace, a: Traced, axes: Sequence[_Axis], inverse: bool, norm: str) -> Traced:
    """The last axis keeps only the frequencies from 0 up, since the others are their conjugates."""
    if is_complex(a):
        raise gf.GraphError(f"It takes a real array, not {a!r}.")
    whole, axis = _transformed(trace, a, axes[-1:], inverse, norm), axes[-1].axis
    half = along(whole, axis, 0, whole.shape[axis] // 2 + 1).copy(order="K")
    return _transformed(trace, half, axes[:-1], inverse, norm)


def _to_real(trace: Trace, a: Traced, axes: Sequence[_Axis], inverse: bool, norm: str) -> Any:
    axis, n = axes[-1].axis, _length(axes[-1].n, 2 * (a.shape[axes[-1].axis] - 1))
    a = _resized(_transformed(trace, a, axes[-2::-1], inverse, norm), axis, n // 2 + 1)
    whole: Any = np.concatenate([a, along(a, axis, (n - 1) // 2, 0, -1).conj()], axis)
    return _transformed(trace, whole, [_Axis(axis, n)], inverse, norm).real.astype(promoted(a.real, 1.0))


def _enter(name: str, transform: Callable[..., Traced], inverse: bool, ranks: Sequence[str] = ("", "2", "n")) -> None:
    def over(trace: Trace, a: Traced, axes: list[_Axis], norm: str | None) -> Traced:
        scale_of(1, norm := "backward" if norm is None else norm, inverse)
        if not axes and transform is not _transformed:
            raise gf.GraphError("It needs an axis to transform.")
        return transform(trace, a, axes, inverse, norm)

    def one(trace: Trace, a: Traced, n: int | None = None, axis: int = -1, norm: str | None = None) -> Traced:
        return over(trace, a, [_Axis(normalize_axis_index(axis, a.ndim), n)], norm)

    def two(trace: Trace, a: Traced, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Traced:
        return over(trace, a, _axes(a, s, axes), norm)

    def every(trace: Trace, a: Traced, s: Any = None, axes: Any = None, norm: str | None = None) -> Traced:
        return over(trace, a, _axes(a, s, axes), norm)

    for suffix, function in zip(ranks, (one, two, every), strict=False):
        traces(getattr(np.fft, name + suffix))(function)


_enter("fft", _transformed, inverse=False)
_enter("ifft", _transformed, inverse=True)
_enter("rfft", _from_real, inverse=False)
_enter("irfft", _to_real, inverse=True)
_enter("hfft", _to_real, inverse=False, ranks=[""])
_enter("ihfft", _from_real, inverse=True, ranks=[""])


def _shifted(x: Traced, axes: Any, sign: int) -> Any:
    axes = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim, allow_duplicate=True)
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], tuple(axes))


traces(np.fft.fftshift)(lambda trace, x, axes=None: _shifted(x, axes, 1))
traces(np.fft.ifftshift)(lambda trace, x, axes=None: _shifted(x, axes, -1))


class _Backend:
    """SciPy offers each call of its transforms to the backends that this thread has set."""

    __ua_domain__ = "numpy.scipy.fft"

    @staticmethod
    def __ua_function__(method: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
        x = args[0] if args else options.get("x")
        if not isinstance(x, Traced):
            return NotImplemented
        name, function = f"scipy.fft.{method.__name__}", FUNCTIONS.get(getattr(np.fft, method.__name__, None))
        if function is None:
            raise x._trace.fault(name, "It is not supported. docs/array-programs.md lists what is.")
        # SciPy widens float16 first. Its options after the first three only say how to run on a CPU.
        options = {key: value for key, value in options.items() if key not in ("x", "overwrite_x", "workers", "plan")}
        return x._call(name, function, x.astype(np.float32) if x.dtype == np.float16 else x, *args[1:4], **options)


def scipy_transforms() -> AbstractContextManager[Any]:
    """Inside, and in this thread alone, `scipy.fft` takes traced arrays. It is slow to import, so that is left to
    the programs that use it."""
    module = sys.modules.get("scipy.fft")
    return module.set_backend(_Backend) if module else nullcontext()
