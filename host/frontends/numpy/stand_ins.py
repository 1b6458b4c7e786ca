"""What the user's code gets in the place of some of NumPy's functions, while it is traced.

Some make an array, which has to be a draft. Others, such as `np.take(table, ids)`, do not hand a call to a traced array
in a later argument.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import graphflow as gf
from graphflow.host.frontends.numpy.drafts import Draft, drafted, traced_in
from graphflow.host.frontends.numpy.traced import FUNCTIONS, Trace, tracing

_NAMES = """
    arange array asanyarray asarray ascontiguousarray asfortranarray c_ column_stack concatenate copy diag empty
    empty_like eye fromfunction fromiter full full_like geomspace hstack identity indices linspace logspace meshgrid
    mgrid ndarray ogrid ones ones_like outer pad r_ repeat stack take tile tri tril triu vstack zeros zeros_like
"""
#: What these leave in an array would make each trace differ from the last.
_UNFILLED = np.empty, np.empty_like, np.ndarray


def _joined(trace: Trace, joiner: Any, items: tuple[Any, ...]) -> Any:
    """`np.r_[items]` or `np.c_[items]`."""
    if any(isinstance(item, str) for item in items):
        raise gf.GraphError("It takes no string. Use np.concatenate.")
    arrays = [trace.array(np.r_[item] if isinstance(item, slice) else item) for item in items]
    kinds: list[Any] = [item if np.isscalar(item) else x.dtype for item, x in zip(items, arrays, strict=True)]
    dtype = np.result_type(*kinds)
    if joiner is np.r_:
        return np.concatenate([np.atleast_1d(x).astype(dtype) for x in arrays])
    return np.concatenate([(x if x.ndim > 1 else x.reshape(x.size, 1)).astype(dtype) for x in arrays], axis=-1)


class StandIn:
    """In a thread that is not tracing, it only passes everything on."""

    def __init__(self, original: Any) -> None:
        self.__wrapped__ = original

    def __call__(self, *args: Any, **options: Any) -> Any:
        function = self.__wrapped__
        if tracing.get() is None:
            return function(*args, **options)
        if function in FUNCTIONS and (traced := traced_in(args, options)) is not None:
            return traced.__array_function__(function, (), args, options)
        result = function(*args, **options)
        if function is np.ndarray and result.base is not None:
            return result
        # What the function of a `fromfunction` returns may be a global.
        is_lent = function is np.fromfunction and type(result) is np.ndarray
        result = drafted(result.copy() if is_lent else result, (args, options))
        if function in _UNFILLED and isinstance(result, Draft):
            result.fill(0)
        return result

    def __getitem__(self, index: Any) -> Any:
        original = self.__wrapped__
        if tracing.get() and original in (np.r_, np.c_) and (traced := traced_in(index)) is not None:
            items = index if type(index) is tuple else (index,)
            return traced._call("r_" if original is np.r_ else "c_", _joined, original, items)
        return drafted(original[index], index)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return _original, (next(name for name, each in STAND_INS.items() if each is self),)

    @property
    def _numba_type_(self) -> Any:
        """numba knows NumPy's functions by their identity, and asks for this of anything else."""
        from numba.core.registry import cpu_target

        return cpu_target.typing_context.resolve_value_type(self.__wrapped__)

    # `ndarray` is also a class.

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self.__wrapped__)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, self.__wrapped__)

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (self.__wrapped__,)

    def __or__(self, other: Any) -> Any:
        return self.__wrapped__ | getattr(other, "__wrapped__", other)

    def __ror__(self, other: Any) -> Any:
        return other | self.__wrapped__


STAND_INS = {name: StandIn(getattr(np, name)) for name in _NAMES.split()}


def _original(name: str) -> Any:
    return STAND_INS[name].__wrapped__
