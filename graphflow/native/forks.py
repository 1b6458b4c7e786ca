"""Compiles several functions side by side. numba holds one lock, so that takes processes, which meet in the cache.

A *job* is a function that calls `compile_native`. What a child fails to leave in the cache is compiled when it is
needed, as if there had been no child.
"""

from __future__ import annotations

import multiprocessing
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress

from numba.core.compiler_lock import global_compiler_lock

from graphflow.native.cache import is_writable
from graphflow.native.compilation import Deferred, deferring, no_collections
from graphflow.switches import enabled

Job = Callable[[], object]
#: Each child repeats half a second of numba's start, and takes about 100 MB.
_MOST_CHILDREN = 7


def compile_together(jobs: Sequence[Job], processes: int) -> None:
    """Returns once every job has been done or begun."""
    missing = _missing(jobs) if _may_fork(processes) else []
    if len(missing) > 1:
        _fork(missing[::-1], min(processes, len(missing)) - 1)
        _work_through(missing)


def compile_ahead(jobs: Sequence[Job], processes: int) -> None:
    """Leaves the jobs to one child, and returns at once."""
    if _may_fork(processes) and (missing := _missing(jobs)):
        _fork(missing, 1)


def _may_fork(processes: int) -> bool:
    # Other systems' libraries do not survive a fork, and Python allows a daemon no children.
    safe = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return processes > 1 and safe and "forks" in enabled() and is_writable()


def _missing(jobs: Sequence[Job]) -> list[Job]:
    """Loads those that are cached, and gives those that could be."""
    missing = []
    for job in jobs:
        try:
            with deferring("all"):
                job()
        except Deferred as deferred:
            missing += [job] * deferred.cacheable
    return missing


def _work_through(jobs: Sequence[Job]) -> None:
    for job in jobs:
        with suppress(Deferred), deferring("claimed"):
            job()


def _fork(jobs: Sequence[Job], children: int) -> None:
    def serve() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # The parent will meet the same error, and report it.
        with suppress(Exception):
            _work_through(jobs)

    # The children keep this mask, and so leave Ctrl-C to the parent.
    mask, started = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]), []
    try:
        # With the lock, no other thread is inside numba. The children use nothing else that a thread could hold.
        # They never collect garbage, which would run the finalisers of the parent's a second time.
        with global_compiler_lock, no_collections(), warnings.catch_warnings(), suppress(OSError):
            warnings.simplefilter("ignore", DeprecationWarning)
            for _ in range(min(children, _MOST_CHILDREN)):
                (child := multiprocessing.get_context("fork").Process(target=serve, daemon=True)).start()
                started.append(child)
        for process in started:
            threading.Thread(target=process.join, daemon=True).start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
