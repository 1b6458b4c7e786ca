"""Ctrl-C. This is in place before a command imports anything else, so it imports little itself."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

INTERRUPTED = 130


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C ends the process with one line and `INTERRUPTED`.

    It waits for an import to end, because an extension module would turn it into an ImportError and a traceback. One
    that lands where Python can only print it, such as in a finaliser or a callback of LLVM's, is raised again.
    """
    hook = sys.unraisablehook

    def on_unraisable(event: Any) -> None:
        if isinstance(event.exc_value, KeyboardInterrupt):
            _interrupt_when(lambda frame, event: event == "call")
        else:
            hook(event)

    try:
        sys.unraisablehook = on_unraisable
        _replace_handler(signal.default_int_handler, _on_signal)
        yield
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    finally:
        sys.unraisablehook = hook
        _replace_handler(_on_signal, signal.default_int_handler)


def _replace_handler(old: Any, new: Any) -> None:
    """A job in the background ignores Ctrl-C, and goes on doing so. Only the main thread may set a handler."""
    if signal.getsignal(signal.SIGINT) is old:
        with suppress(ValueError):
            signal.signal(signal.SIGINT, new)


def _on_signal(number: int, frame: FrameType | None) -> None:
    outermost_import = None
    while frame is not None:
        if frame.f_code.co_name == "_find_and_load":
            outermost_import = frame
        frame = frame.f_back
    if outermost_import is None:
        raise KeyboardInterrupt
    _interrupt_when(lambda frame, event: event == "return" and frame is outermost_import)


def _interrupt_when(is_time: Callable[[FrameType, str], bool]) -> None:
    def watch(frame: FrameType, event: str, value: object) -> None:
        if is_time(frame, event):
            # Python removes a profile function that raises.
            raise KeyboardInterrupt

    sys.setprofile(watch)
