"""From a Python function to native code, through the cache."""

from __future__ import annotations

import ctypes
import gc
import hashlib
import logging
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any, Literal

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import config, serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from graphflow.native.cache import claim, read_cached, write_cached
from graphflow.native.capture import Copier, Digest, python_function
from graphflow.native.host_cpu import describe_host, vector_bytes

log = logging.getLogger("graphflow")


@dataclass(frozen=True, eq=False)
class Native:
    """A compiled function, which lives as long as the process."""

    #: Its entry under numba's calling convention, for `pointers.call_kernel`; or under C's, if it was compiled `for_c`.
    address: int
    #: Its entry from Python, which releases the GIL. Only if it was compiled `for_python`.
    call: Callable[..., Any]
    may_raise: bool
    #: What its `entry` found out while making it.
    notes: Any
    keep_alive: object


#: Makes a dispatcher of a function, with a pipeline of numba's.
Jit = Callable[[Any, type], Any]
#: Given the dispatcher of a function, gives a function that calls it, and notes to be kept with the code.
Entry = Callable[[Any, Jit], tuple[Any, Any]]

_loaded: dict[str, Native] = {}
#: A codelet's runner and its slice share the work of typing it.
_builders: dict[str, _Builder] = {}
_deferred: ContextVar[str | None] = ContextVar("deferred", default=None)


class Deferred(BaseException):
    """In place of code that is not to be compiled now. It is no error, so handlers of those let it pass."""

    def __init__(self, cacheable: bool) -> None:
        self.cacheable = cacheable


@contextmanager
def deferring(which: Literal["all", "claimed"]) -> Iterator[None]:
    """Of what is not cached: all, or what another process is compiling."""
    token = _deferred.set(which)
    try:
        yield
    finally:
        _deferred.reset(token)


def compile_native(
    function: FunctionType,
    argument_types: tuple[Any, ...],
    *,
    for_python: bool = False,
    for_c: bool = False,
    checked: bool = False,
    entry: Entry | None = None,
    variant: object = None,
    register_bytes: int | None = None,
) -> Native:
    """Native code for `function`, or for what `entry` makes of it, which `variant` must describe in full.
    `simd.lanes` fills `register_bytes`, which by default are the host's."""
    options = checked, register_bytes or vector_bytes(), entry is None, for_python, for_c
    digest = Digest(function, argument_types, options, variant, _environment())
    with global_compiler_lock:
        if digest.hex not in _loaded:
            started = time.perf_counter()
            _link_wide_division()
            stored, builder = _from_disk(digest), None
            if stored is None:
                if _deferred.get() == "all":
                    raise Deferred(not digest.opaque)
                with claim(digest.hex, wait=not _deferred.get()) as free:
                    if not free and _deferred.get():
                        raise Deferred(True)
                    if (stored := _from_disk(digest)) is None:
                        own = Digest(function, options, _environment()) if entry and not digest.recursive else digest
                        builder = _builders.get(own.hex) or _builders.setdefault(
                            own.hex, _Builder(function, own, *options)
                        )
                        stored = _compile_and_store(builder, argument_types, entry, digest)
            result, notes = stored
            name = result.fndesc.llvm_cfunc_wrapper_name if for_c else result.fndesc.llvm_func_name
            address = result.library.get_pointer_to_function(name)
            native = Native(address, result.entry_point, _may_raise(result), notes, (result, builder, digest))
            log.debug(
                "%s %s in %.3f s", "compiled" if builder else "loaded", function.__name__, time.perf_counter() - started
            )
            _loaded[digest.hex] = native
        return _loaded[digest.hex]


def _compile_and_store(
    builder: _Builder, argument_types: tuple[Any, ...], entry: Entry | None, digest: Digest
) -> tuple[CompileResult, Any]:
    with no_collections():
        result, notes = builder.compile(argument_types, entry, digest)
    if not (digest.opaque or builder.foreign) and _is_self_contained(result):
        write_cached(digest.hex, serialize.dumps((result._reduce(), notes)))
    return result, notes


@cache
def _link_wide_division() -> None:
    """LLVM may work out a loop's length in 128 bits. On Linux it does not find the routines for that, and would call
    address 0."""
    with suppress(OSError, AttributeError):
        library = ctypes.CDLL("libgcc_s.so.1")
        for name in ("__udivti3", "__umodti3", "__divti3", "__modti3"):
            llvm.add_symbol(name, ctypes.cast(library[name], ctypes.c_void_p).value)


@contextmanager
def no_collections() -> Iterator[None]:
    """Compiling makes so many objects that Python would keep searching the user's whole heap for garbage."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _is_self_contained(result: CompileResult) -> bool:
    """Whether it holds no address of this process. A recursive call with other types goes through one."""
    variables = result.library._get_module_for_linking().global_variables
    unresolved = any(variable.name.startswith(".numba.unresolved") for variable in variables)
    return not (unresolved or result.library.has_dynamic_globals or result.lifted)


def _may_raise(result: CompileResult) -> bool:
    """Unless LLVM found that the function never touches its second argument, through which numba passes exceptions."""
    function = result.library._get_module_for_linking().get_function(result.fndesc.llvm_func_name)
    return b"readnone" not in list(list(function.arguments)[1].attributes)


def _from_disk(digest: Digest) -> tuple[CompileResult, Any] | None:
    payload = None if digest.opaque else read_cached(digest.hex)
    if payload is None:
        return None
    # numba's own cache would first load all of its compiler, which takes longer than the rest of a warm start.
    context = cpu_target.target_context
    rtsys.initialize(context)
    reduced, notes = pickle.loads(payload)
    return CompileResult._rebuild(context, *reduced), notes


@cache
def _environment() -> str:
    """Everything but the function that decides what code comes out."""
    paths = [path for room in ("codelet", "native") for path in (Path(__file__).parents[1] / room).rglob("*.py")]
    sources = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()
    versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__
    options = config.OPT, config.BOUNDSCHECK, config.LOOP_VECTORIZE, config.SLP_VECTORIZE, config.DEBUGINFO_DEFAULT
    return repr((sources, versions, options, describe_host()))


class _Builder:
    """Dispatchers for a copy of a function and its helpers. Unless it is `outermost`, only an entry calls it."""

    def __init__(
        self,
        function: FunctionType,
        digest: Digest,
        checked: bool,
        register_bytes: int,
        outermost: bool,
        for_python: bool,
        for_c: bool,
    ) -> None:
        from graphflow.native.pipeline import BodyCompiler, CodeletCompiler, HelperCompiler

        self.digest, self.checked, self.register_bytes = digest, checked, register_bytes
        #: Functions that the user taught numba to compile. What they compile to is not in the digest.
        self.foreign: list[FunctionType] = []
        self.dispatchers: list[Any] = []
        cpu_target.typing_context.refresh()
        helper, body = (CodeletCompiler,) * 2 if digest.recursive else (HelperCompiler, BodyCompiler)

        def wrap(copy: FunctionType, original: Any) -> Any:
            if original is not function:
                return self._jit(digest, copy, helper, locals=getattr(original, "locals", {}))
            if outermost:
                return self._jit(digest, copy, CodeletCompiler, for_python=for_python, for_c=for_c)
            # The entry passes every argument by position.
            code = copy.__code__
            copy.__code__ = code.replace(co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0)
            copy.__defaults__ = copy.__kwdefaults__ = None
            return self._jit(digest, copy, body)

        self._copier = Copier(wrap, self._substitute)
        self._dispatcher = self._copier.copy(function)

    def compile(
        self, argument_types: tuple[Any, ...], entry: Entry | None, digest: Digest
    ) -> tuple[CompileResult, Any]:
        from graphflow.native.pipeline import CodeletCompiler

        dispatcher, notes, jit = self._dispatcher, None, partial(self._jit, digest)
        if entry is not None:
            function, notes = entry(dispatcher, jit)
            dispatcher = jit(function, CodeletCompiler)
        dispatcher.compile(argument_types)
        return dispatcher.overloads[argument_types], notes

    def _jit(
        self,
        digest: Digest,
        function: FunctionType,
        pipeline: type,
        *,
        for_python: bool = False,
        for_c: bool = False,
        **options: Any,
    ) -> Any:
        # Symbols from different processes meet in one namespace, so each name carries the digest.
        function.__qualname__ = f"{function.__name__}_{digest.hex}_{len(self.dispatchers)}"
        # Loading from the cache imports the function's module by name, and a user's script may have no such name.
        function.__module__ = function.__globals__["__name__"] = __name__
        dispatcher = numba.njit(
            function,
            nogil=True,
            boundscheck=self.checked,
            error_model="numpy",
            forceinline=not for_python,
            no_cpython_wrapper=not for_python,
            no_cfunc_wrapper=not for_c,
            pipeline_class=pipeline,
            **options,
        )
        self.dispatchers.append(dispatcher)
        return dispatcher

    def _substitute(self, value: Any) -> Any:
        from graphflow.native.half import HalfConstructor
        from graphflow.native.simd import intrinsic_of, is_simd

        if isinstance(value, type) and issubclass(value, np.generic) and value.__name__ in ("float16", "bfloat16"):
            return HalfConstructor(value.__name__)
        if not isinstance(value, FunctionType):
            return None
        if choices := getattr(value, "_by_registers", None):
            return self._copier.copy(choices[self.register_bytes == 64])
        if is_simd(value):
            return intrinsic_of(value, self.register_bytes)
        if python_function(value) and cpu_target.typing_context._lookup_global(value) is not None:
            self.foreign.append(value)
            return value
        return None
