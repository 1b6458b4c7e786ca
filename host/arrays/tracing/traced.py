"""The stand-in for an array, which records what NumPy is asked to do with it."""

from __future__ import annotations

import inspect
import linecache
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

import graphflow as gf
from graphflow.host.arrays.building import Builder
from graphflow.host.arrays.ir import Node, Source
from graphflow.host.arrays.maps import IndexMap
from graphflow.host.arrays.ops import View
from graphflow.host.expressions import Untraceable

#: How each NumPy function and each of an array's methods is traced. `registry.traces` fills these in.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}
_ADVICE = "Use np.where for a choice, and host.repeat for a loop."


class TraceError(gf.GraphError):
    """It already names the user's line."""


class Trace:
    """One run of a function on traced arrays."""

    def __init__(self) -> None:
        self.builder = Builder()
        #: The loop bodies that are being traced, and the function itself. A value is usable while its own is here.
        self.open: list[object] = [object()]

    def close(self) -> None:
        """From now on, its arrays are refused."""
        self.open = [object()]

    @contextmanager
    def doing(self, operation: str) -> Iterator[None]:
        """Attributes what is added, and any fault, to the user's line."""
        self.builder.source = source = user_line()
        try:
            yield
        except TraceError:
            raise
        except (gf.GraphError, Untraceable) as error:
            raise fault(operation, str(error) or "It is not supported for these arguments.", source) from None

    def node(self, value: Any, dtype: np.dtype | None = None) -> Node:
        """A traced array, or anything that NumPy can make an array of."""
        if not isinstance(value, Traced):
            # NumPy refuses a Python number that does not fit.
            array = np.asarray(value, dtype if isinstance(value, int | float) else None)
            if array.dtype.kind not in "biufV":
                raise gf.GraphError(f"It takes real numbers and arrays of them, not {array.dtype} values.")
            return self.builder.constant(array if dtype is None else array.astype(dtype))
        if value._scope not in self.open:
            raise gf.GraphError("It was given a traced array from another call, or from inside a finished loop.")
        return value._node if dtype is None else self.builder.cast(value._node, dtype)

    def operand(self, value: Any) -> Any:
        """As `node`, except that a number stays one, and so keeps NumPy's rules for it."""
        return value if isinstance(value, int | float | np.generic) and not np.iscomplexobj(value) else self.node(value)


@dataclass(eq=False)
class _Memory:
    """The values behind an array and its slices and transposes, which a change in place replaces."""

    node: Node
    scope: object


class Traced(NDArrayOperatorsMixin):
    __hash__ = object.__hash__

    def __init__(self, trace: Trace, node: Node, *, view_of: Traced | None = None, given: bool = False) -> None:
        self._trace, self._node, self._scope = trace, node, trace.open[-1]
        self._given: bool = given or (view_of is not None and view_of._given)
        #: All that would share memory with it in NumPy.
        self._sharers: weakref.WeakValueDictionary[int, Traced] = (
            view_of._sharers if view_of is not None else weakref.WeakValueDictionary()
        )
        self._sharers[id(self)] = self
        self._memory = _Memory(node, self._scope)
        #: Where it lies in its memory, unless it is all of that.
        self._place: IndexMap | None = None
        if view_of is not None and isinstance(node, View):
            self._memory = view_of._memory
            self._place = node.map.then(view_of._place) if view_of._place else node.map

    shape = property(lambda self: self._node.shape)
    dtype = property(lambda self: self._node.dtype)
    ndim = property(lambda self: len(self._node.shape))
    size = property(lambda self: self._node.size)
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(lambda self: np.transpose(self))
    mT = property(lambda self: np.swapaxes(self, -1, -2))

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Traced:
        return self._call("indexing", METHODS["__getitem__"], self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._become("assignment", self._call("assignment", METHODS["__setitem__"], self, index, value))

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return lambda *args, **options: self._call(f"the method {name}", METHODS[name], self, *args, **options)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise fault(f"the array's {name}", "It is not supported.")
        raise AttributeError(f"A traced array has no attribute {name!r}.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = f"np.{ufunc.__name__}" + f".{method}" * (method != "__call__")
        if method not in ("__call__", "reduce"):
            raise fault(name, "It is not supported.")
        (out,) = options.pop("out", (None,))[:1]
        result = self._call(name, METHODS[f"__ufunc{method.strip('_')}__"], ufunc, *operands, **options)
        if out is None:
            return result
        if not isinstance(out, Traced):
            raise fault(name, "A NumPy array cannot take a traced result in place. Write `a = a + x` for `a += x`.")
        if result.shape != out.shape or not np.can_cast(result.dtype, out.dtype, "same_kind"):
            raise fault(name, f"Its result, {result!r}, does not fit {out!r} in place.")
        # NumPy's scalars, which reductions give, are never changed: `total += x` makes a new one.
        return out._become(name, result.astype(out.dtype)) if out.shape else result.astype(out.dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
        if function not in FUNCTIONS:
            raise fault(name, "It is not supported. docs/array-programs.md lists what is.")
        return self._call(name, FUNCTIONS[function], *args, **options)

    def __bool__(self) -> NoReturn:
        raise fault("a branch on a traced value", f"Its value is not known until the program runs. {_ADVICE}")

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise fault(
            "the conversion to a NumPy array",
            "A traced array has no values yet, so np.asarray and the like cannot take it. To look it up in a NumPy "
            "array, use np.take. To store it, start from np.zeros_like of a traced array.",
        )

    def _no_number(self, *args: Any) -> NoReturn:
        raise fault(
            "the conversion to a Python number", f"A traced value is not known until the program runs. {_ADVICE}"
        )

    __int__ = __float__ = __index__ = __complex__ = __round__ = _no_number

    def __format__(self, spec: str) -> str:
        return self._no_number() if spec else repr(self)

    def _call(self, operation: str, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        with self._trace.doing(operation):
            try:
                inspect.signature(function).bind(self._trace, *args, **options)
            except TypeError as error:
                raise gf.GraphError(f"These arguments are not supported: {error}.") from None
            try:
                result = function(self._trace, *args, **options)
            except (TypeError, ValueError, OverflowError) as error:
                # NumPy has refused a shape, an axis or a number.
                raise gf.GraphError(f"{str(error).rstrip('.')}.") from error
        return Traced(self._trace, result) if isinstance(result, Node) else result

    def _become(self, operation: str, result: Traced) -> Traced:
        memory, builder, sharers = self._memory, self._trace.builder, list(self._sharers.values())
        obstacles = {
            "an argument": self._given,
            "an array from outside the loop": memory.scope is not self._trace.open[-1],
            "an array that a reshape shares": any(other._memory is not memory for other in sharers),
            "a view that repeats elements": self._place and self._place.repeats,
        }
        for obstacle in filter(obstacles.get, obstacles):
            advice = "Make a new array, as with `x = x + y`, or change a copy."
            raise fault(operation, f"In place, it would change {obstacle}. {advice}")
        memory.node = builder.update(memory.node, self._place, result._node) if self._place else result._node
        for other in sharers:
            other._node = builder.view(memory.node, other._place) if other._place else memory.node
        return self


def user_line() -> Source:
    """The innermost line on the stack that is neither graphflow's nor NumPy's."""
    frame = sys._getframe(1)
    while frame.f_back and (frame.f_globals.get("__name__") or "").startswith(("graphflow.", "numpy.", "contextlib")):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def fault(operation: str, reason: str, source: Source | None = None) -> TraceError:
    file, line = source or user_line()
    code = linecache.getline(file, line).strip()
    return TraceError(
        f"host.jit cannot trace {operation}, at {PurePath(file).name}:{line}. {reason}" + f"\n  {code}" * bool(code)
    )
