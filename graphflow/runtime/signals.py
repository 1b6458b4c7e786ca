"""Names the codelet that crashed the process, and lets a second Ctrl-C end one that never returns.

Python handles a signal only between bytecodes, so these handlers are native. A crash is not turned into an exception:
a wild write may have changed anything. They know Linux's layout of `sigaction` and `stack_t`, and are off elsewhere.
"""

from __future__ import annotations

import ctypes
import signal
import sys
import threading
from functools import cache
from typing import Any, cast

import llvmlite.binding as llvm
import numpy as np
from numba.core import types

from graphflow.codelet.definition import Codelet
from graphflow.native.compilation import compile_native
from graphflow.native.pointers import RUNNING, WORD, call_c, call_with_pointers, nanoseconds, peek, poke, symbol
from graphflow.regions.buffers import address_of

_SYMBOL = "graphflow_signals"
# The process's words. `_FRAME_KEY` finds the frame of the thread that asks. The Ctrl-C words are the main thread's.
_ON, _FRAME_KEY, _STACK_KEY, _MAIN, _NAMES, _FRAMES, _FRAME_COUNT, _FRAME_STRIDE, _FIRST_INTERRUPT = range(9)
# Then a `struct sigaction` for each signal number: what was there before. That for 0 is ours for Ctrl-C.
_ACTIONS, _ACTION_WORDS, _FLAGS = 16, 20, 17
_SA_SIGINFO, _SA_ONSTACK, _SS_DISABLE = 4, 0x08000000, 2
# A name is an item of a linked list: a kernel, and the address and length of each of its two messages.
_NEXT, _KERNEL, _CRASHED, _INTERRUPTED = 0, 1, 2, 4
_SIGINT, _STDERR = int(signal.SIGINT), 2
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
#: After endless recursion a handler needs a stack of its own.
_STACK_BYTES = 1 << 16
#: One Ctrl-C can arrive twice, from the terminal and from a launcher.
_ECHO_NANOSECONDS = 20_000_000

_words = np.zeros(_ACTIONS + _ACTION_WORDS * 32, np.int64)
llvm.add_symbol(_SYMBOL, address_of(_words))
_names: dict[int, object] = {}
_lock = threading.Lock()


def name_kernel(kernel: int, codelet: Codelet) -> None:
    """Tells the handlers which codelet a runner is for."""
    with _lock:
        if kernel in _names or sys.platform != "linux":
            return
        _install()
        what = f"graphflow: codelet {codelet.name!r}, defined at {codelet._source},"
        messages = [
            np.frombuffer(text.encode(errors="replace"), np.uint8)
            for text in (
                f'\n{what} crashed the process.\nMake the engine with mode="checked" to find an index out of bounds, '
                'or with mode="python" to find endless recursion.\n',
                f"\n{what} was still running at a second Ctrl-C.\nIf it never ends, make the engine with "
                'mode="checked" to check its indices, or with mode="python" to see where it is.\n',
            )
        ]
        item = np.array([_words[_NAMES], kernel, *(n for m in messages for n in (address_of(m), len(m)))], np.int64)
        _names[kernel], _words[_NAMES] = (item, messages), address_of(item)


@cache
def handler_address() -> int:
    return compile_native(cast(Any, _on_signal), (types.int64,) * 3, for_c=True).address


@cache
def _install() -> None:
    libc, handler = ctypes.CDLL(None), handler_address()

    def at(word: int) -> ctypes.c_void_p:
        return ctypes.c_void_p(address_of(_words) + WORD * word)

    libc.pthread_key_create(at(_FRAME_KEY), None)
    libc.pthread_key_create(at(_STACK_KEY), libc.free)
    _words[[_ACTIONS, _ACTIONS + _FLAGS]] = handler, _SA_SIGINFO | _SA_ONSTACK
    for number in _CRASHES:
        libc.sigaction(number, at(_ACTIONS), at(_ACTIONS + number * _ACTION_WORDS))
    _words.view(np.uint64)[[_MAIN, _ON]] = threading.main_thread().ident or 0, 1


def enter(frame: int, count: int, stride: int) -> None:
    """This thread is to run kernels. A leader gives all its team's frames, `stride` bytes apart, its own first."""
    words = symbol(_SYMBOL)
    if not peek(words, _ON):
        return
    if not call_c("pthread_getspecific", (peek(words, _STACK_KEY),)):
        _give_a_stack(words)
    call_c("pthread_setspecific", (peek(words, _FRAME_KEY), frame))
    if count and call_c("pthread_self", ()) == peek(words, _MAIN):
        poke(words, _FRAMES, frame)
        poke(words, _FRAME_COUNT, count)
        poke(words, _FRAME_STRIDE, stride)
        poke(words, _FIRST_INTERRUPT, 0)
        call_c("sigaction", (_SIGINT, _action(words, 0), _action(words, _SIGINT)))


def leave(frame: int) -> None:
    words = symbol(_SYMBOL)
    if not peek(words, _ON):
        return
    call_c("pthread_setspecific", (peek(words, _FRAME_KEY), 0))
    if peek(words, _FRAMES) == frame:
        call_c("sigaction", (_SIGINT, _action(words, _SIGINT), 0))
        poke(words, _FRAMES, 0)


def _give_a_stack(words: int) -> None:
    """Unless it has one. The `stack_t` that describes it lies at its far end."""
    stack = call_c("malloc", (_STACK_BYTES,))
    call_c("pthread_setspecific", (peek(words, _STACK_KEY), stack))
    call_c("sigaltstack", (0, stack))
    if peek(stack, 1) & _SS_DISABLE:
        poke(stack, 0, stack)
        poke(stack, 1, 0)
        poke(stack, 2, _STACK_BYTES)
        call_c("sigaltstack", (stack, 0))


def _action(words: int, number: int) -> int:
    return words + (_ACTIONS + number * _ACTION_WORDS) * WORD


def _on_signal(number: int, info: int, context: int) -> None:
    words, number = symbol(_SYMBOL), number & 0xFF
    if number == _SIGINT:
        _on_interrupt(words, info, context)
        return
    frame = call_c("pthread_getspecific", (peek(words, _FRAME_KEY),))
    if frame:
        _say(words, peek(frame, RUNNING), _CRASHED)
    call_c("sigaction", (number, _action(words, number), 0))
    # A fault happens again on return, and goes to whoever had it before. A sent signal has a code of 0 or less.
    if peek(info, 1) << 32 <= 0:
        call_c("raise", (number,))


def _on_interrupt(words: int, info: int, context: int) -> None:
    handler, first, frames = peek(_action(words, _SIGINT), 0), peek(words, _FIRST_INTERRUPT), peek(words, _FRAMES)
    default, ignored = 0, 1
    if handler == ignored:
        return
    if handler != default and not (frames and first and nanoseconds() - first > _ECHO_NANOSECONDS):
        poke(words, _FIRST_INTERRUPT, first or nanoseconds())
        call_with_pointers(handler, _SIGINT, (info, context))
        return
    for member in range(peek(words, _FRAME_COUNT) if frames and first else 0):
        if _say(words, peek(frames + member * peek(words, _FRAME_STRIDE), RUNNING), _INTERRUPTED):
            break
    call_c("signal", (_SIGINT, default))
    call_c("raise", (_SIGINT,))


def _say(words: int, kernel: int, message: int) -> bool:
    item = peek(words, _NAMES)
    while item and peek(item, _KERNEL) != kernel:
        item = peek(item, _NEXT)
    if item:
        call_c("write", (_STDERR, peek(item, message), peek(item, message + 1)))
    return item != 0
