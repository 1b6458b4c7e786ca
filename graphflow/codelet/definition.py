"""The `codelet` decorator."""

from __future__ import annotations

import dis
import functools
import inspect
import numbers
import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from types import FunctionType
from typing import Any, NamedTuple, overload

from graphflow.codelet.fields import Kind, Worker, field_of
from graphflow.codelet.python_arrays import python_argument
from graphflow.errors import CodeletError
from graphflow.source import SourceLine
from graphflow.target import Target

Stated = float | Callable[..., float] | None
#: The state that is a block's width, and the fields and state that move along its rows.
Joins = tuple[str, Sequence[str]]
#: The state that is the first row to do and the row to stop at, and the fields that move with the row.
Splits = tuple[str, str, Sequence[str]]


class Formula(NamedTuple):
    """A figure that a codelet's author states, as `cycles=` does."""

    keyword: str
    value: float | Callable[..., float]
    #: The parameters that a function takes.
    wants: tuple[str, ...] = ()


class Codelet:
    """A function that runs on a tile. Calling it runs it as plain Python on NumPy arrays, as a unit test would."""

    def __init__(
        self,
        function: Callable[..., Any],
        cycles: Stated,
        supervisor: bool,
        local_names: dict[str, Any],
        flops: Stated = None,
        analyse: bool = True,
        pitched: bool = False,
        joins: Joins | None = None,
        watches: Sequence[str] = (),
        splits: Splits | None = None,
    ) -> None:
        function = getattr(function, "py_func", function)
        if not isinstance(function, FunctionType):
            raise CodeletError(f"@gf.codelet takes a function, not {function!r}. Give cycles by keyword: cycles=...")
        functools.update_wrapper(self, function, updated=())
        self.name = function.__name__
        self._function = function
        self._source = SourceLine(function.__code__.co_filename, function.__code__.co_firstlineno)
        self._parameters = inspect.signature(function).parameters
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in self._parameters.values()):
            raise CodeletError(f"Codelet {self.name!r} takes *args or **kwargs. Name each field, or use a list field.")
        try:
            annotations = inspect.get_annotations(function, eval_str=True, locals=local_names)
        except NameError as error:
            raise CodeletError(f"The annotations of codelet {self.name!r} cannot be read: {error}.") from None
        self._fields = tuple(field_of(self.name, name, annotations.get(name)) for name in self._parameters)
        self._connected = tuple(field for field in self._fields if field.kind is not Kind.WORKER)
        self._tensors = tuple(field for field in self._fields if field.is_tensor)
        self._has_worker = len(self._connected) < len(self._fields)
        #: Whether a vertex has the whole tile to itself.
        self._multi = self._has_worker or bool(supervisor)
        defaults = {field.name: self._parameters[field.name].default for field in self._connected}
        self._defaults = {name: value for name, value in defaults.items() if value is not inspect.Parameter.empty}
        self._returns_cycles = _may_return_a_value(function)
        self._cycles, self._flops = self._formula("cycles", cycles), self._formula("flops", flops)
        self._analyse = bool(analyse)
        #: The fields that may arrive as the leading corner of a wider array.
        self._pitched = frozenset(field.name for field in self._tensors if pitched and not field.jagged)
        self._joins = None if joins is None else self._checked_joins(joins)
        self._splits = None if splits is None else self._checked_splits(splits)
        self._watches = self._checked_watches(watches)
        #: Whether its cycles are to be counted from its code.
        self._counted = cycles is None and not self._returns_cycles

    def __repr__(self) -> str:
        return f"<codelet {self.name} at {self._source}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Without its worker argument, a multi-vertex runs for each of six, and returns the most that any did."""
        given = self._defaults | inspect.signature(self._function).bind_partial(*args, **kwargs).arguments
        if missing := [field.name for field in self._connected if field.name not in given]:
            raise TypeError(f"{self.name}() needs a value for {', '.join(missing)}")
        values = {f.name: python_argument(self.name, f, given[f.name]) for f in self._fields if f.name in given}
        return self._call(self._function, values, Target.workers)

    def _call(self, function: Callable[..., Any], values: dict[str, Any], workers: int) -> Any:
        results = []
        for worker in range(workers if len(values) < len(self._fields) else 1):
            bound = {name: values.get(name, Worker(worker, workers)) for name in self._parameters}
            by_position = [bound.pop(name) for name, p in self._parameters.items() if p.kind is p.POSITIONAL_ONLY]
            results.append(function(*by_position, **bound))
        return max((result for result in results if result is not None), default=None)

    def _checked_joins(self, joins: Joins) -> Joins:
        what = f"joins= of codelet {self.name!r}"
        if not self._pitched or any(field.jagged for field in self._fields):
            raise CodeletError(f"{what} needs pitched=True, and no list field.")
        counts = self._counts
        match joins:
            case [width, [*moving]] if width in counts and all(n in (*counts, *self._pitched) for n in moving):
                return width, tuple(moving)
        raise CodeletError(f"{what} must name an int state, and then list tensor fields and int state, not {joins!r}.")

    def _checked_splits(self, splits: Splits) -> Splits:
        what, written = f"splits= of codelet {self.name!r}", {field.name for field in self._tensors if field.writes}
        if (
            not self._pitched
            or not written
            or any(field.jagged or field.kind is Kind.SCRATCH for field in self._fields)
        ):
            raise CodeletError(f"{what} needs pitched=True, a field to write, and no list or scratch field.")
        match splits:
            case [top, bottom, [*moving]] if top != bottom and top in self._counts and bottom in self._counts:
                if written <= set(map(str, moving)) <= self._pitched:
                    return top, bottom, tuple(moving)
        raise CodeletError(f"{what} must name two int states, and then list tensor fields, with all that it writes.")

    @property
    def _counts(self) -> list[str]:
        return [field.name for field in self._connected if field.kind is Kind.STATE and field.dtype == "int64"]

    def _checked_watches(self, watches: Sequence[str]) -> tuple[str, ...]:
        names, what = [field.name for field in self._tensors], f"watches= of codelet {self.name!r}"
        if not isinstance(watches, tuple | list) or not all(name in names for name in watches):
            raise CodeletError(f"{what} must list some of its tensor fields ({', '.join(names)}), not {watches!r}.")
        if watches and self._joins:
            raise CodeletError(f"{what} cannot be used with joins=.")
        return tuple(f.name for f in self._tensors if watches and (f.name in watches or f.kind is Kind.OUTPUT))

    def _formula(self, keyword: str, value: Stated) -> Formula | None:
        what = f"{keyword}= of codelet {self.name!r}"
        if value is None:
            return None
        if not callable(value):
            if not (isinstance(value, numbers.Real) and 0 <= float(value) < 2**48):
                raise CodeletError(f"{what} must be a function or a number from 0 up.")
            return Formula(keyword, value)
        known, wanted = list(dict.fromkeys([*self._parameters, "target"])), []
        for name, parameter in inspect.signature(value).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                return Formula(keyword, value, tuple(known))
            if name in known:
                wanted.append(name)
            elif parameter.default is parameter.empty:
                raise CodeletError(f"{what} asks for {name!r}. It may ask for: {', '.join(known)}.")
        return Formula(keyword, value, tuple(wanted))


@overload
def codelet(
    function: Callable[..., Any],
    /,
    *,
    cycles: Stated = None,
    flops: Stated = None,
    supervisor: bool = False,
    analyse: bool = True,
    pitched: bool = False,
    joins: Joins | None = None,
    watches: Sequence[str] = (),
    splits: Splits | None = None,
) -> Codelet: ...
@overload
def codelet(
    *,
    cycles: Stated = None,
    flops: Stated = None,
    supervisor: bool = False,
    analyse: bool = True,
    pitched: bool = False,
    joins: Joins | None = None,
    watches: Sequence[str] = (),
    splits: Splits | None = None,
) -> Callable[[Callable[..., Any]], Codelet]: ...
def codelet(
    function: Callable[..., Any] | None = None,
    /,
    *,
    cycles: Stated = None,
    flops: Stated = None,
    supervisor: bool = False,
    analyse: bool = True,
    pitched: bool = False,
    joins: Joins | None = None,
    watches: Sequence[str] = (),
    splits: Splits | None = None,
) -> Any:
    """Marks a function that numba can compile as a codelet. Its annotations declare its fields.

    Its cycles are counted from its code, unless it stands for tuned tile code and `cycles` states them: worker cycles
    as a number, or as a function that names the parameters it wants, and `target` if it likes. That sees shapes, dtypes
    and state. A stated cost that depends on data is the codelet's return value. `flops` states a vertex's operations
    on floats in the same way.

    A `supervisor` is called once, and on the model has all the tile's workers, as a multi-vertex does. It suits a
    kernel that a tile would share among its workers in a way that would only slow the host.

    `analyse=False` saves the time of reading the code: nothing is counted, and no index is checked in advance.

    A `pitched` codelet can use a block of a larger array where it lies, as BLAS does with a leading dimension. Such a
    field arrives longer along every axis but the first, so the codelet takes its block's sizes as state.
    With `joins=(width, moving)` the host may run blocks that lie side by side in one call. The state `width` is a
    block's columns, and `moving` names the fields and flat indices that advance with the column.
    With `splits=(top, bottom, moving)` it may run any range of a vertex's rows by itself, in any order. The codelet
    does the rows from the state `top` up to `bottom`. Each uses the `moving` fields one row lower than the last.

    `watches` names fields, to which the outputs are added. It promises that a vertex which leaves those as it found
    them has changed nothing else, and will do the same until they change. The host then skips it.
    """
    # Postponed annotations may name the locals of a function that makes codelets.
    options = cycles, supervisor, dict(sys._getframe(1).f_locals), flops, analyse, pitched, joins, watches, splits
    return (lambda function: Codelet(function, *options)) if function is None else Codelet(function, *options)


def _may_return_a_value(function: FunctionType) -> bool:
    for before, op in pairwise(dis.get_instructions(function)):
        if op.opname == "RETURN_CONST" and op.argval is not None:
            return True
        if op.opname == "RETURN_VALUE" and (
            op.is_jump_target or before.opname != "LOAD_CONST" or before.argval is not None
        ):
            return True
    return False
