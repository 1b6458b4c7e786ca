"""The stand-in for an array, which records what NumPy is asked to do with it."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

import graphflow as gf
from graphflow.codelets.dtypes import is_float
from graphflow.host.frontends.numpy import orders
from graphflow.host.frontends.numpy.attribution import Attribution
from graphflow.host.frontends.numpy.handles import Alias, Destination, Handle, Held, leaves, replacing_handles
from graphflow.host.frontends.numpy.memory import OUTSIDE, Component, Memory, Path, Step, extended, refusal
from graphflow.host.frontends.numpy.orders import Order
from graphflow.host.frontends.numpy.shortcuts import Shortcuts
from graphflow.host.ir import complex_builder
from graphflow.host.ir.complex_builder import is_complex, real_dtype
from graphflow.host.ir.function import Node, Source
from graphflow.host.ir.nodes import Entries

#: How each NumPy function and each of an array's methods is traced. `registry.traces` fills these in.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}
#: The trace that this thread is making.
tracing: ContextVar[Trace | None] = ContextVar("tracing", default=None)
_ADVICE = "Use np.where or host.cond for a choice, and host.repeat or host.while_loop for a loop."
_NOT_MADE_HERE = (
    "Only an array that the function made, as with np.zeros, np.array or np.copy, can take traced values. Pass any "
    "other as an argument."
)


class Trace(Attribution):
    """One run of a function on traced arrays."""

    def __init__(self, package: str, like: gf.Graph) -> None:
        super().__init__(package)
        #: Of the scratch graphs that ops are tried on.
        self.target, self.host_slack = like.target, like.host_slack
        #: Numbers the calls of ops that may have state, so that no two are taken for one.
        self.calls = itertools.count()
        #: The sparse matrices that it has met, by their keys.
        self.matrices: dict[Any, Entries] = {}
        #: The loop bodies that are being traced, and the function itself. A value is usable while its own is here.
        self.open: list[object] = [object()]
        #: Whether an array was changed in place, so that it may have mattered which were views.
        self.wrote = False
        #: How often an array's strides have decided between a view and a copy.
        self.reshapes = 0
        #: The lines that ask for float64, and whether by its name.
        self.requests: dict[Source | None, bool] = {}
        #: The handles that it has met, by their ids, and the ids of those that the function found for itself.
        self.held: dict[int, Held] = {}
        self.captured: set[int] = set()
        #: The last line at which a NumPy array took traced values.
        self.filled = ""
        self.shortcuts = Shortcuts(self, Traced)

    def close(self) -> None:
        """From now on, its arrays are refused."""
        super().close()
        # A trace is in cycles of references, which must not keep a handle alive.
        self.open, self.held = [object()], {}

    @contextmanager
    def region(self) -> Iterator[None]:
        """Of a loop's body or a branch."""
        self.open.append(object())
        try:
            yield
        finally:
            self.open.pop()

    def node(self, value: Any, dtype: np.dtype | None = None) -> Node:
        """A traced array, or anything that NumPy can make an array of."""
        if isinstance(value, _TRACED):
            value = self.array(value)
            self.check_open(value)
            return value._read() if dtype is None else self.builder.cast(value._read(), dtype)
        if _nests_traced(value):
            parts = [self.node(item, dtype) for item in value]
            dtype = promoted(*parts)
            rows = [self.builder.reshape(self.builder.cast(part, dtype), (1, *part.shape)) for part in parts]
            return self.builder.concat(rows, 0)
        if isinstance(value, np.ma.MaskedArray | np.matrix):
            raise gf.GraphError("It takes plain NumPy arrays, not masked arrays or np.matrix.")
        # NumPy refuses a Python number that does not fit.
        array = np.asarray(value, dtype if isinstance(value, int | float | complex | list | tuple) else None)
        if array.dtype.kind not in "biufcV":
            raise gf.GraphError(f"It takes numbers and arrays of them, not {array.dtype} values.")
        return self.builder.constant(array if dtype is None else array.astype(dtype))

    def check_open(self, array: Traced) -> None:
        if array._scope not in self.open:
            raise gf.GraphError(
                "It was given a traced array from another call, or from inside a finished loop or branch."
            )

    def operand(self, value: Any) -> Any:
        """As `node`, except that a number stays one, and so keeps NumPy's rules for it."""
        return value if isinstance(value, int | float | complex | np.generic) else self.node(value)

    def array(self, value: Any) -> Traced:
        """A traced array as it is, or anything else as a constant."""
        if isinstance(value, Traced):
            return value
        if isinstance(value, Alias):
            return value._traced
        if isinstance(value, Handle):
            self.captured.add(id(value))
            return self.argument(value, value.name)
        node = self.node(value)
        return self.packed(node) if _nests_traced(value) else self.standing_for(value, node)

    def destination(self, value: Any) -> Traced:
        """An array that is about to take traced values."""
        if isinstance(value, _TRACED):
            return self.array(value)
        with self.doing("a change in place"):
            if not isinstance(value, Destination) or value._made_in not in self.open:
                raise gf.GraphError(f"{_NOT_MADE_HERE} Or write `a = a + x` for `a += x`.")
            if value._made_in is not self.open[-1]:
                raise refusal(OUTSIDE)
            return value._as_traced(self)

    def packed(self, node: Node, *, scalar: bool = True) -> Traced:
        """A new row-major array with that value."""
        return Traced(self, node, Order.packed(node.shape), scalar=scalar)

    def standing_for(self, value: Any, node: Node) -> Traced:
        """A new array with the order of a NumPy array, or of what could be made one."""
        return Traced(self, node, order_of(value), scalar=not isinstance(value, np.ndarray))

    def argument(self, value: np.ndarray | np.generic | gf.Tensor | Handle, name: str) -> Traced:
        if isinstance(value, Handle):
            return (self.held.get(id(value)) or self._hold(value, name)).array
        node = self.builder.parameter(value.shape, value.dtype.newbyteorder("="), name)
        is_tensor = isinstance(value, gf.Tensor)
        array = self.packed(node) if is_tensor else self.standing_for(value, node)
        array._memory.is_argument = True
        return array

    def _hold(self, handle: Handle, name: str) -> Held:
        """It belongs to the function, even if it is first met in a loop's body."""
        node = self.builder.parameter(handle.shape, handle.dtype, name)
        array = Traced(self, node, Order.packed(node.shape), scalar=False, scope=self.open[0])
        return self.held.setdefault(id(handle), Held(handle, node, array, array._memory))


def order_of(value: Any) -> Order:
    return value._order if isinstance(value, Traced) else Order.of(np.asarray(value))


def _nests_traced(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(leaf, _TRACED) for leaf in leaves(value))


def asks_for_sparse_product(caller: FrameType) -> bool:
    """A sparse matrix leaves a product to its other operand only if NumPy takes that for a lone object."""
    return caller.f_globals.get("__name__", "").startswith("scipy.sparse.") and "mul_dispatch" in caller.f_code.co_name


class Traced(NDArrayOperatorsMixin):
    """An array, or one of NumPy's scalars, which never change. As made here it is new, and with no axes a scalar."""

    __hash__ = object.__hash__

    _trace: Trace
    #: The function, loop body or branch that it may be used in.
    _scope: object
    _scalar: bool
    _writeable: bool
    _order: Order
    _memory: Memory
    _path: Path
    #: The memory's value when it was last read, what was read, and in which scope.
    _seen: tuple[Node | None, Node, object]

    def __init__(
        self, trace: Trace, node: Node, order: Order | None = None, *, scalar: bool = True, scope: object = None
    ) -> None:
        scope = scope or trace.open[-1]
        # This is quicker than `__setattr__`.
        vars(self).update(
            _trace=trace,
            _scope=scope,
            _scalar=scalar and not node.shape,
            _writeable=True,
            _order=order or Order.unknown(node.shape),
            _memory=Memory(node, scope),
            _path=(),
            _seen=(node, node, scope),
        )

    shape = property(lambda self: self._order.shape)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    real = property(lambda self: np.real(self))
    imag = property(lambda self: np.imag(self))
    T = property(lambda self: np.transpose(self))
    mT = property(lambda self: np.swapaxes(self, -1, -2))

    @property
    def dtype(self) -> Any:
        whole = self._memory.node.dtype
        is_part = whole.kind == "c" and any(isinstance(step, Component) for step in self._path)
        return real_dtype(whole) if is_part else whole

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Traced:
        quick = self._trace.shortcuts.item(self, index)
        return self._call("indexing", METHODS["__getitem__"], self, index) if quick is None else quick

    def __setitem__(self, index: Any, value: Any) -> None:
        if not self._trace.shortcuts.assign(self, index, value):
            self._call("assignment", METHODS["__setitem__"], self, index, value)

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return lambda *args, **options: self._call(f"the method {name}", METHODS[name], self, *args, **options)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise self._trace.fault(f"the array's {name}", "It is not supported.")
        raise AttributeError(f"A traced array has no attribute {name!r}.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        elif f"{name}=" in METHODS:
            self._call(f"setting the array's {name}", METHODS[f"{name}="], self, value)
        else:
            raise self._trace.fault(f"setting the array's {name}", "Only flat, real, imag and shape can be set.")

    def __copy__(self, memo: object = None) -> Traced:
        return self.copy(order="K")

    __deepcopy__ = __copy__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        plain = method == "__call__" and type(self) is Traced
        in_place = len(options) == 1 and options.get("out", (None,))[0] is self is operands[0]
        if plain and (in_place or not options) and (quick := self._trace.shortcuts.ufunc(ufunc, operands)) is not None:
            if not in_place:
                return quick
            with self._trace.doing(f"np.{ufunc.__name__}"):
                return stored(quick, self, "same_kind", broadcasts=True)
        return self._ufunc(ufunc, method, operands, options)

    def _ufunc(self, ufunc: np.ufunc, method: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        name = "np." * hasattr(np, ufunc.__name__) + ufunc.__name__ + f".{method}" * (method != "__call__")
        if method == "reduceat":
            raise self._trace.fault(name, "It is not supported.")
        options["out"] = options.get("out", (None,))[0]
        return self._call(name, METHODS[f"__ufunc{method.strip('_')}__"], ufunc, *operands, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = f"{function.__module__.replace('numpy', 'np').removeprefix('graphflow.')}.{function.__name__}"
        if function not in FUNCTIONS:
            raise self._trace.fault(name, "It is not supported. docs/array-programs.md lists what is.")
        return self._call(name, FUNCTIONS[function], *args, **options)

    def __bool__(self) -> NoReturn:
        raise self._trace.fault(
            "a branch on a traced value", f"Its value is not known until the program runs. {_ADVICE}"
        )

    def __array__(self, *args: Any, **options: Any) -> np.ndarray:
        return self._converted(sys._getframe(1))

    def _converted(self, caller: FrameType) -> np.ndarray:
        if asks_for_sparse_product(caller):
            return np.empty((), object)
        if caller.f_globals.get("__name__", "").startswith("scipy.sparse.") and caller.f_code.co_name == "dot":
            # COO's `dot` refuses such an object, and otherwise goes on to `@` with the operand that it was given.
            return np.empty(0)
        raise self._trace.fault(
            "the conversion to a NumPy array",
            "A traced array has no values yet, so a library cannot take it. To look it up in a NumPy "
            "array, write `np.take(table, ids, axis=0)`, with the `np.`, and not `table[ids]` or `table.take(ids)`. "
            "Likewise write `np.dot(table, x)` for a NumPy array's method, and `a @ x` for a sparse matrix. "
            + _NOT_MADE_HERE,
        )

    def _no_number(self, *args: Any) -> NoReturn:
        raise self._trace.fault(
            "the conversion to a Python number", f"A traced value is not known until the program runs. {_ADVICE}"
        )

    __int__ = __float__ = __index__ = __complex__ = __round__ = _no_number

    def __format__(self, spec: str) -> str:
        return self._no_number() if spec else repr(self)

    def _call(self, operation: str, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        trace, signature = self._trace, _signature(function)
        args, options = replacing_handles((args, options), trace.array)
        if isinstance(options.get("out"), Destination):
            trace.destination(options["out"])
            args, options = replacing_handles((args, options), trace.array)
        # NumPy may compute in another dtype for the sake of an `out`. A function that follows it there takes its own.
        out = None if "out" in signature.parameters else options.pop("out", None)
        trace.count()
        with trace.doing(operation):
            _check_arguments(function, len(args), tuple(options))
            asks = [] if trace.depth else list(filter(_is_float64, (*args, *options.values())))
            trace.depth += 1
            try:
                result = function(trace, *args, **options)
            except (TypeError, ValueError, OverflowError) as error:
                # NumPy has refused a shape, an axis or a number.
                raise gf.GraphError(f"{str(error).rstrip('.')}.") from error
            finally:
                trace.depth -= 1
            if isinstance(result, Node):
                operands = [order_of(x) for x in (*args, *options.values()) if isinstance(x, Traced | np.ndarray)]
                result = Traced(trace, result, orders.of_result(result.shape, operands))
            if asks and isinstance(asks[0], np.dtype):
                trace.requests.setdefault(trace.line(), False)
            elif asks and isinstance(result, Traced):
                # A cast of what is float64 already adds no node, and so vouches for the line that made it.
                trace.requests |= {trace.line(): True, result._memory.node.source: True}
            return result if out is None else stored(trace.array(result), out, "no")

    def _read(self) -> Node:
        memory, (whole, part, scope) = self._memory, self._seen
        memory.note_read(self._path)
        if whole is not memory.node or scope not in self._trace.open:
            part = memory.read(self._trace.builder, self._path)
            vars(self)["_seen"] = memory.node, part, self._trace.open[-1]
        return part

    def _view(self, step: Step, order: Order, *, writeable: bool = True) -> Traced:
        """A scalar has no views, and gives a new array."""
        self._trace.check_open(self)
        view, scope = object.__new__(Traced), self._trace.open[-1]
        vars(view).update(
            _trace=self._trace,
            _scope=scope,
            _scalar=False,
            _writeable=writeable and self._writeable,
            _order=order,
            _memory=Memory(self._read(), scope) if self._scalar else self._memory,
            _path=extended(self._path, step),
            _seen=(None, self._seen[1], scope),
        )
        return view

    def _write(self, values: Node) -> None:
        """`values` have its dtype, and broadcast to its shape."""
        self._check_changeable()
        values, self._trace.wrote = self._trace.builder.broadcast(values, self.shape), True
        if values.size:
            self._memory.write(self._trace.builder, self._path, values)

    def _obstacle(self) -> str | None:
        """Why it cannot be changed in place, if it cannot."""
        if self._scalar or not self._writeable:
            return "a NumPy scalar" if self._scalar else "a read-only view"
        return None if self._memory.scope is self._trace.open[-1] else OUTSIDE

    def _check_changeable(self) -> None:
        self._trace.check_open(self)
        if obstacle := self._obstacle():
            raise refusal(obstacle)


_TRACED = Traced, Handle, Alias
_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


@functools.lru_cache(maxsize=1024)
def _check_arguments(function: Callable[..., Any], positional: int, named: tuple[str, ...]) -> None:
    try:
        _signature(function).bind(*[None] * (1 + positional), **dict.fromkeys(named))
    except TypeError as error:
        raise gf.GraphError(f"These arguments are not supported: {error}.") from None


def _is_float64(argument: object) -> bool:
    if not isinstance(argument, type | np.dtype | str):
        return False
    pairs = complex, np.complex128, "complex128", "complex", "c16", "D"
    return argument in (float, np.float64, "float64", "float", "double", "f8", "<f8", "d", *pairs)


def _in_place(name: str) -> Callable[[Traced, Any], Any]:
    """For a scalar, Python falls back on the plain operator: `total += x` makes a new one, of any dtype and shape."""
    return lambda self, other: NotImplemented if self._scalar else getattr(NDArrayOperatorsMixin, name)(self, other)


for _name in vars(NDArrayOperatorsMixin):
    if _name.startswith("__i") and _name != "__invert__":
        setattr(Traced, _name, _in_place(_name))


def promoted(*operands: Any) -> np.dtype:
    """Of nodes, traced arrays, dtypes and numbers."""
    return complex_builder.promoted(*(getattr(x, "dtype", x) for x in operands))


def can_cast(source: np.dtype, target: np.dtype, casting: Any) -> bool:
    """bfloat16 is of the same kind as the other floats."""
    if casting == "same_kind" and (is_float(source) or is_float(target)):
        return is_complex(target) if is_complex(source) else is_float(target)
    return bool(np.can_cast(source, target, casting))


def stored(result: Traced, out: Any, casting: Any, *, broadcasts: bool = False) -> Traced:
    """`out` after it has taken the result, or with no `out` the result."""
    if out is None:
        return result
    out = result._trace.destination(out)
    if not can_cast(result.dtype, out.dtype, casting) or not (broadcasts or result.shape == out.shape):
        advice = " Give it an out of the same dtype, or assign the result." * (result.shape == out.shape)
        raise gf.GraphError(f"Its result, {result!r}, does not fit {out!r} in place.{advice}")
    result._trace.check_open(out)
    out._write(result._trace.node(result, out.dtype))
    return out
