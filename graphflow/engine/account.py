"""An executor, and the account of what it has run."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from graphflow.engine.estimates import Costing
from graphflow.report.builder import Usage
from graphflow.report.profile import Profile
from graphflow.report.records import HostTime

if TYPE_CHECKING:
    from graphflow.runtime.executor import Executor


class Meter:
    """Closing it lets the executor go, and keeps the account."""

    def __init__(self, costing: Costing, executor: Executor, host_time: HostTime) -> None:
        self._costing, self._host_time, self._run_seconds = costing, host_time, 0.0
        self._roots = dict.fromkeys(costing.schedule.control.roots, 0)
        self._source: Executor | Usage = executor

    def run(self, name: str, on_pause: Callable[[], None]) -> None:
        assert not isinstance(self._source, Usage)
        self._roots[name] += 1
        started = time.perf_counter()
        try:
            self._source.run(name, on_pause)
        finally:
            self._run_seconds += time.perf_counter() - started

    def reset(self) -> None:
        assert not isinstance(self._source, Usage)
        self._source.reset_counts()
        self._roots, self._run_seconds = dict.fromkeys(self._roots, 0), 0.0

    def profile(self) -> Profile:
        return self._costing.profile(self._usage())

    def close(self) -> None:
        executor, self._source = self._source, self._usage()
        if not isinstance(executor, Usage):
            executor.close()

    def _usage(self) -> Usage:
        ran = self._source
        if isinstance(ran, Usage):
            return ran
        measured = replace(self._host_time, run_seconds=self._run_seconds)
        return Usage(ran.runs, dict(self._roots), ran.visits, ran.hidden, ran.returned, measured=measured)
