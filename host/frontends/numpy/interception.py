"""Gives the user's code the stand-ins for NumPy's functions, for as long as it is traced.

NumPy's namespace is never changed: its module gets a class that answers for these names, and answers with a stand-in
only to the user's code in a tracing thread. A name that was imported from NumPy is bound to the stand-in for the time.
Likewise a function that calls Python's `min` or `max` finds a stand-in among its globals.
"""

from __future__ import annotations

import dis
import functools
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from graphflow.host.frontends.numpy.extremes import EXTREMES
from graphflow.host.frontends.numpy.faults import is_users, is_users_file
from graphflow.host.frontends.numpy.stand_ins import STAND_INS, StandIn
from graphflow.host.frontends.numpy.traced import tracing

_BY_ID = {id(each.__wrapped__): each for each in STAND_INS.values()}
_lock = threading.RLock()
#: The class that the module had when each open `intercepted` began.
_classes: list[type] = []
#: Whatever may hold a stand-in, by its id. All are restored when no thread is tracing any more.
_rebound: dict[int, dict[str, Any] | CellType] = {}
#: For each package, the modules when they were last searched, and the globals of the user's among them.
_searched: dict[str, tuple[dict[str, ModuleType], list[dict[str, Any]]]] = {}


class _Name:
    """An attribute of NumPy's module."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, owner: type | None = None) -> Any:
        if module is None:
            return self
        value, frame = vars(module)[self._name], sys._getframe(1)
        if (trace := tracing.get()) is None or not is_users(frame, trace.package):
            return value
        if frame.f_code.co_name == "<module>":
            # A module that is imported just now keeps what it is given.
            with _lock:
                _rebound[id(frame.f_globals)] = frame.f_globals
        if self._name == "ndarray" and frame.f_lasti not in _calls_of_ndarray(frame.f_code):
            return value
        return _BY_ID.get(id(value), value)

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[self._name] = value


_Intercepted = type("module", (ModuleType,), {name: _Name(name) for name in STAND_INS})


@functools.lru_cache(maxsize=256)
def _calls_of_ndarray(code: CodeType) -> set[int]:
    """Where the code loads that name to call it, or imports it. Anywhere else, it needs the class itself."""
    starts = [(each, each.positions and each.positions[::2]) for each in dis.get_instructions(code)]
    calls = {start for each, start in starts if each.opname.startswith("CALL")}
    loads = [(each, start) for each, start in starts if each.argval == "ndarray"]
    return {each.offset for each, start in loads if start in calls or each.opname == "IMPORT_FROM"}


def _users_globals(package: str) -> list[dict[str, Any]]:
    """With PyTorch imported, searching the modules takes longer than tracing a small function."""
    modules, found = _searched.get(package, ({}, []))
    if modules != sys.modules:
        modules, found = sys.modules.copy(), []
        for name, module in modules.items():
            if type(module) is ModuleType:
                file = vars(module).get("__file__")
                if (file or name == "__main__") and is_users_file(name, file or "", package):
                    found.append(vars(module))
        _searched[package] = modules, found
    return found


def _holders(roots: Iterable[Any], package: str) -> Iterator[dict[str, Any] | CellType | FunctionType]:
    """The globals of the user's modules, and the functions that the roots lead to, with their globals and closures."""
    yield from _users_globals(package)
    # A function need not be in a module that was imported.
    waiting, seen = list(roots), set[int]()
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        if type(value) is FunctionType:
            namespace = value.__globals__
            if is_users_file(namespace.get("__name__") or "", value.__code__.co_filename, package):
                yield from (value, namespace)
                yield from (cells := [cell for cell in value.__closure__ or () if cell != CellType()])
                waiting += [cell.cell_contents for cell in cells]
                waiting += [namespace[name] for name in _names(value.__code__) if name in namespace]
        elif type(value) is MethodType:
            waiting += value.__func__, value.__self__
        elif type(value) is functools.partial:
            waiting += value.func, *value.args, *value.keywords.values()
        elif type(value) is ModuleType:
            if value.__name__ not in sys.modules:
                waiting += vars(value).values()
        elif is_users_file((kind := value if isinstance(value, type) else type(value)).__module__, "", package):
            waiting += [each for base in kind.__mro__ for each in vars(base).values() if type(each) is FunctionType]
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            waiting.append(value.__wrapped__)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


@functools.lru_cache(maxsize=256)
def _extremes_in(code: CodeType) -> frozenset[str]:
    loads = dis.get_instructions(code) if EXTREMES.keys() & code.co_names else ()
    own = frozenset(each.argval for each in loads if each.opname == "LOAD_GLOBAL" and each.argval in EXTREMES)
    return own.union(*(_extremes_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _rebind(holder: dict[str, Any] | CellType | FunctionType) -> None:
    if isinstance(holder, FunctionType):
        for name in _extremes_in(holder.__code__):
            _rebound[id(holder.__globals__)] = holder.__globals__
            holder.__globals__.setdefault(name, EXTREMES[name])
    elif isinstance(holder, CellType):
        if stand_in := _BY_ID.get(id(holder.cell_contents)):
            holder.cell_contents, _rebound[id(holder)] = stand_in, holder
    elif not _BY_ID.keys().isdisjoint(map(id, list(holder.values()))):
        _rebound[id(holder)] = holder
        holder.update({name: _BY_ID[id(value)] for name, value in list(holder.items()) if id(value) in _BY_ID})


def _restore(holder: dict[str, Any] | CellType) -> None:
    if not isinstance(holder, CellType):
        for name in [name for name, stand_in in EXTREMES.items() if holder.get(name) is stand_in]:
            del holder[name]
        holder.update({name: value.__wrapped__ for name, value in list(holder.items()) if type(value) is StandIn})
    elif holder != CellType() and type(holder.cell_contents) is StandIn:
        holder.cell_contents = holder.cell_contents.__wrapped__


@contextmanager
def intercepted(package: str, roots: Iterable[Any]) -> Iterator[None]:
    """`roots` are the function and its arguments."""
    holders = {id(holder): holder for holder in _holders(roots, package)}
    with _lock:
        _classes.append(type(np))
        np.__class__ = _Intercepted
    try:
        with _lock:
            for holder in holders.values():
                _rebind(holder)
        yield
    finally:
        with _lock:
            np.__class__ = _classes.pop()  # type: ignore[assignment]
            while _rebound and not _classes:
                _restore(_rebound.popitem()[1])
