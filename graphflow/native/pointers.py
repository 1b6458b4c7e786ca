"""What native code needs in order to work on raw addresses: words, atomics, calls and the clock.

A *kernel* is a native function of four integers, `(table, begin, end, frame)`, that does rows `begin` to `end` of the
table at the address `table`. `frame` is the address of the calling thread's words, laid out as below.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.callconv import excinfo_ptr_t
from numba.core.extending import intrinsic

from graphflow.native.host_cpu import is_x86

WORD = 8
#: A negative address `a` in a table stands for `frame[BASE] + ~a`, so that one table serves every thread.
BASE = 0
#: The row that a kernel is on, and what the last failed call left for `rethrow`.
ROW, STATUS, EXCEPTION = 1, 2, 3
#: The kernel that the thread is in, or 0.
RUNNING = 4
#: What to add to the address of a vertex's returned cycles. Each step of a batch has a place of its own for them.
SHIFT, FRAME_WORDS = 5, 6
KERNEL = (types.int64,) * 4

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def word_pointer(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, I64.as_pointer()), [I64(index) if isinstance(index, int) else index])


def rebased(builder: Any, address: Any, base: Any) -> Any:
    relative = builder.icmp_signed("<", address, I64(0))
    return builder.select(relative, builder.add(base, builder.not_(address)), address)


def _on_words(count: int, generate: Callable[..., Any]) -> tuple[Any, Any]:
    """The signature and code of an intrinsic from `count` integers to one."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = generate(context, builder, *args)
        return I64(0) if result is None or result.type == ir.VoidType() else result

    return types.int64(*(types.int64,) * count), lower


def _call_c(builder: Any, name: str, result: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


@intrinsic
def peek(typing_context: Any, address: Any, index: Any) -> Any:
    return _on_words(2, lambda _, b, a, i: b.load(word_pointer(b, a, i)))


@intrinsic
def poke(typing_context: Any, address: Any, index: Any, value: Any) -> Any:
    return _on_words(3, lambda _, b, a, i, v: b.store(v, word_pointer(b, a, i)))


@intrinsic
def add(typing_context: Any, address: Any, index: Any, amount: Any) -> Any:
    """To a word that no other thread uses."""
    return _on_words(3, lambda _, b, a, i, n: b.store(b.add(b.load(word := word_pointer(b, a, i)), n), word))


@intrinsic
def rebase(typing_context: Any, address: Any, base: Any) -> Any:
    return _on_words(2, lambda _, b, a, origin: rebased(b, a, origin))


@intrinsic
def acquire(typing_context: Any, address: Any, index: Any) -> Any:
    return _on_words(2, lambda _, b, a, i: b.load_atomic(word_pointer(b, a, i), "acquire", WORD))


@intrinsic
def release(typing_context: Any, address: Any, index: Any, value: Any) -> Any:
    return _on_words(3, lambda _, b, a, i, v: b.store_atomic(v, word_pointer(b, a, i), "release", WORD))


@intrinsic
def compare_exchange(typing_context: Any, address: Any, index: Any, old: Any, new: Any) -> Any:
    """Returns what the word held, which is `old` if it was replaced."""

    def generate(_: Any, builder: Any, at: Any, i: Any, expected: Any, value: Any) -> Any:
        return builder.extract_value(
            builder.cmpxchg(word_pointer(builder, at, i), expected, value, "acq_rel", "acquire"), 0
        )

    return _on_words(4, generate)


@intrinsic
def copy_bytes(typing_context: Any, destination: Any, source: Any, count: Any) -> Any:
    """Between regions that do not overlap. With a constant count it is a load and a store."""

    def generate(_: Any, builder: Any, to: Any, origin: Any, size: Any) -> None:
        pointers = (builder.inttoptr(address, I8.as_pointer()) for address in (to, origin))
        cgutils.raw_memcpy(builder, *pointers, size, 1)

    return _on_words(3, generate)


@intrinsic
def lines_differ(typing_context: Any, one: Any, other: Any) -> Any:
    """A bit for each of eight words, the size of a cache line, that differs between two addresses."""

    def generate(_: Any, builder: Any, *addresses: Any) -> Any:
        lines = (builder.load(builder.inttoptr(a, ir.VectorType(I64, 8).as_pointer()), align=WORD) for a in addresses)
        return builder.zext(builder.bitcast(builder.icmp_unsigned("!=", *lines), I8), I64)

    return _on_words(2, generate)


@intrinsic
def spin(typing_context: Any) -> Any:
    """Tells the processor that this thread is waiting."""
    return _on_words(0, lambda _, b: _call_c(b, "llvm.x86.sse2.pause", ir.VoidType()) if is_x86() else None)


@intrinsic
def sleep(typing_context: Any, microseconds: Any) -> Any:
    return _on_words(1, lambda _, b, span: b.sext(_call_c(b, "usleep", I32, b.trunc(span, I32)), I64))


@intrinsic
def nanoseconds(typing_context: Any) -> Any:
    def generate(_: Any, builder: Any) -> Any:
        now = cgutils.alloca_once(builder, I64, size=2)
        _call_c(builder, "clock_gettime", I32, I32(time.CLOCK_MONOTONIC), now)
        return builder.add(builder.mul(builder.load(now), I64(10**9)), builder.load(builder.gep(now, [I64(1)])))

    return _on_words(0, generate)


@intrinsic(prefer_literal=True)
def call_c(typing_context: Any, name: Any, words: Any) -> Any:
    """Calls a C function of integers and pointers with a tuple of them. Only a 64-bit result means anything."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = zip(cgutils.unpack_tuple(builder, args[1], len(words)), words, strict=True)
        return _call_c(builder, name.literal_value, I64, *(context.cast(builder, *v, types.int64) for v in values))

    return types.int64(name, words), generate


@intrinsic(prefer_literal=True)
def symbol(typing_context: Any, name: Any) -> Any:
    """The address that the process has given that name. Unlike a constant, it does not keep code out of the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        module, text = builder.module, name.literal_value
        return builder.ptrtoint(module.globals.get(text) or ir.GlobalVariable(module, I8, text), I64)

    return types.int64(name), generate


@intrinsic
def call_kernel(typing_context: Any, kernel: Any, table: Any, begin: Any, end: Any, frame: Any) -> Any:
    """Calls a kernel by address. If it raises, returns 1 and leaves the exception in the frame."""

    def generate(context: Any, builder: Any, address: Any, *args: Any) -> Any:
        pointer = builder.inttoptr(address, context.call_conv.get_function_type(types.none, KERNEL).as_pointer())
        builder.store(address, word_pointer(builder, args[3], RUNNING))
        status, _ = context.call_conv.call_function(builder, pointer, types.none, KERNEL, args)
        builder.store(I64(0), word_pointer(builder, args[3], RUNNING))
        with builder.if_then(status.is_error, likely=False):
            builder.store(builder.sext(status.code, I64), word_pointer(builder, args[3], STATUS))
            builder.store(builder.ptrtoint(status.excinfoptr, I64), word_pointer(builder, args[3], EXCEPTION))
        return builder.zext(status.is_error, I64)

    return _on_words(5, generate)


@intrinsic
def rethrow(typing_context: Any, code: Any, exception: Any) -> Any:
    """Raises what `call_kernel` caught."""

    def generate(context: Any, builder: Any, number: Any, address: Any) -> None:
        convention = context.call_conv
        status = convention._get_return_status(
            builder, builder.trunc(number, I32), builder.inttoptr(address, excinfo_ptr_t)
        )
        with builder.if_then(status.is_error):
            convention.return_status_propagate(builder, status)

    return _on_words(2, generate)


@intrinsic
def call_with_pointers(typing_context: Any, function: Any, count: Any, pointers: Any) -> Any:
    """Calls `int function(int count, void *, ...)` with a tuple of addresses."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, number, items = args
        addresses = [builder.inttoptr(builder.extract_value(items, i), I8.as_pointer()) for i in range(len(pointers))]
        kind = ir.FunctionType(I32, [I32, *[I8.as_pointer()] * len(pointers)])
        status = builder.call(builder.inttoptr(address, kind.as_pointer()), [builder.trunc(number, I32), *addresses])
        return builder.sext(status, I64)

    return types.int64(types.int64, types.int64, pointers), generate
