"""The engine: a compiled snapshot of a graph and its programs, with the memory to run them in."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from graphflow.compiler.schedule import TransferStep
from graphflow.dtypes import fitted
from graphflow.engine.account import Meter
from graphflow.engine.estimates import Costing, Programs
from graphflow.engine.executable import Executable
from graphflow.errors import GraphError, TileMemoryError
from graphflow.graph.graph import Graph
from graphflow.graph.streams import Channel, RemoteBuffer, RemoteRow
from graphflow.graph.strided import View
from graphflow.graph.tensor import Tensor, view_of
from graphflow.graph.views import Views
from graphflow.model.projection import project
from graphflow.mpi.ranks import Ranks
from graphflow.regions.arrays import Array
from graphflow.report.profile import Profile
from graphflow.report.recorder import Recorder
from graphflow.report.records import HostTime

if TYPE_CHECKING:
    from graphflow.engine.startup import Runtime
    from graphflow.runtime.executor import Executor

Mode = Literal["fast", "checked", "python"]
_PROGRESS_SECONDS = 0.04


class Engine:
    """Compiles `program`, or a dict of named programs, against the graph as it is now; or takes an `Executable`.

    `mode` is "fast"; "checked", which gives the same bits and reports faults in codelets; or "python", which runs them
    uncompiled. `check_finite` makes checked mode stop at the first NaN or infinity written. `threads` is at most the
    number of usable cores, which is the default; it never changes a result.

    With an mpi4py `comm`, each rank holds a block of the tiles. Every rank must then make the engine, `run` it and
    `read` from it alike; docs/mpi.md has the rules.
    """

    def __init__(
        self,
        graph: Graph,
        program: Programs | Executable,
        mode: Mode = "fast",
        threads: int | None = None,
        *,
        check_finite: bool = False,
        comm: Any = None,
    ) -> None:
        if mode not in ("fast", "checked", "python"):
            raise GraphError(f"An engine's mode is 'fast', 'checked' or 'python', not {mode!r}.")
        if check_finite and mode != "checked":
            raise GraphError("check_finite=True needs mode='checked'.")
        if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
            raise GraphError(f"threads must be a positive integer, or None for every core, not {threads!r}.")
        started, self._ranks = time.perf_counter(), Ranks.of(comm)
        with self._ranks.together():
            recorder = None if self._ranks.rank else Recorder.from_environment()
            try:
                if isinstance(program, Executable):
                    self._costing, contents = program._compiled(graph, comm)
                else:
                    self._costing, contents = Costing(graph, program, comm=comm), graph._contents
            except TileMemoryError as error:
                if recorder:
                    error._record_again = recorder.save
                    recorder.save(error.profile)
                raise
            # Imported here because it brings in numba, which building a graph and estimating it do not need.
            from graphflow.engine.startup import start

            runtime = start(contents, self._costing, mode, threads, check_finite)
        self._runtime: Runtime | None = runtime
        self._owner, self._threads = graph._contents.owner, runtime.threads
        self._lock, self._process, self._running = threading.RLock(), os.getpid(), False
        self._streams: dict[str, list[Channel]] = {}
        host_time = HostTime(time.perf_counter() - started, 0.0, self._threads, mode)
        self._meter = Meter(self._costing, runtime.executor, host_time)
        self._record = recorder.save_at_end(self, self._meter.profile) if recorder else lambda: None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @staticmethod
    def prepare() -> None:
        """Unless it is cached, starts compiling the engine's own code on another core, while you build a graph."""
        from graphflow.engine.startup import prepare

        prepare()

    @property
    def threads(self) -> int:
        """How many host threads a run may use."""
        return self._threads

    def run(self, name: str | None = None, *, progress: Callable[[float | None], None] | None = None) -> None:
        """Runs the program of that name, or the only one.

        `progress` is called about every 50 ms with the fraction done, or with None if that depends on data.
        """
        roots = self._costing.schedule.control.roots
        if name is None and len(roots) == 1:
            (name,) = roots
        if name not in roots:
            known = ", ".join(map(repr, roots))
            raise GraphError(f"run takes the name of one of this engine's programs ({known}), not {name!r}.")
        with self._locked():
            runtime = self._opened()
            self._refuse_in_run("run")
            for stream in () if self._ranks.rank else self._streams_of(name):
                if runtime.channels[stream.name].rows is None:
                    advice = f"Call engine.connect_stream({stream.name!r}, ...) first."
                    self._ranks.fail(GraphError(f"{stream} is not connected. {advice}"))
            if self._ranks.size > 1:
                self._ranks.meet(f"run({name!r})")
            on_pause = self._reporter(name, runtime.executor, progress) if progress else lambda: None
            try:
                self._running = True
                self._meter.run(name, on_pause)
            finally:
                self._running = False

    def write(self, t: Tensor | RemoteBuffer | RemoteRow, array: ArrayLike, *, like: Tensor | None = None) -> None:
        """Sets a tensor or remote buffer. The values are broadcast, and cast within their kind.

        With `like`, a row takes values for that tensor, in the order of `graph.as_stored(like)`.
        """
        with self._open() as runtime:
            self._refuse_in_shared_run("write")
            if like is not None:
                self._write_like(t, array, like, runtime)
            elif isinstance(t, RemoteBuffer | RemoteRow):
                if (rows := self._remote(t, runtime)) is not None:
                    rows[...] = fitted(array, rows.dtype, rows.shape, t if isinstance(t, RemoteBuffer) else t.buffer)
            else:
                view = self._accessible(t, writing=True)
                runtime.storage.write(view, fitted(array, view.dtype, view.shape, t))

    def read(self, t: Tensor | RemoteBuffer | RemoteRow, *, root: int | None = None) -> Array:
        """A copy of the values of a tensor or remote buffer.

        Every MPI rank gets them; or with `root`, only that one, and the others an array with no elements.
        """
        with self._open() as runtime:
            self._refuse_in_shared_run("read")
            if root is not None and root not in range(self._ranks.size):
                raise GraphError(f"root must be one of the {self._ranks.size} ranks, not {root!r}.")
            if not isinstance(t, RemoteBuffer | RemoteRow):
                return runtime.storage.read(self._accessible(t, writing=False), root)
            rows = self._remote(t, runtime)
            parts = [None if rows is None or root not in (None, rank) else rows for rank in range(self._ranks.size)]
            first = self._ranks.all_to_all(parts, "read of a remote buffer")[0]
            return np.empty(0, (t.buffer if isinstance(t, RemoteRow) else t).dtype) if first is None else first.copy()

    def connect_stream(self, name: str | Channel, peer: ArrayLike | Callable[..., Any], /) -> None:
        """Connects a stream to an array or a function.

        An array holds whole transfers, which are used in order and wrap around, across runs too. A function is
        `f() -> array` for an input stream and `f(array)` for an output stream.
        """
        with self._open() as runtime:
            self._refuse_in_run("connect_stream")
            streams = {
                key: host for key, host in runtime.channels.items() if not isinstance(host.channel, RemoteBuffer)
            }
            key = name.name if isinstance(name, Channel) else name
            if key not in streams:
                raise GraphError(
                    f"There is no stream {key!r}. The streams are: {', '.join(map(repr, streams)) or 'none'}."
                )
            if not self._ranks.rank:
                streams[key].connect(peer)

    def profile(self) -> Profile:
        """The modelled cost of everything run so far. It is still there after `close`."""
        with self._locked():
            return self._meter.profile()

    def reset_profile(self) -> None:
        """Forgets what has run so far, so that the next profile covers only what follows."""
        with self._open():
            self._refuse_in_run("reset_profile")
            self._meter.reset()

    def close(self) -> None:
        """Frees the engine's memory and threads."""
        with self._locked():
            self._refuse_in_run("close")
            if self._runtime is not None:
                self._meter.close()
                self._runtime = None
                self._record()

    def _locked(self) -> threading.RLock:
        if self._process != os.getpid():
            # The thread that may have held the lock did not survive the fork.
            self._lock, self._process, self._running = threading.RLock(), os.getpid(), False
        return self._lock

    @contextmanager
    def _open(self) -> Iterator[Runtime]:
        with self._locked():
            yield self._opened()

    def _opened(self) -> Runtime:
        if self._runtime is None:
            raise GraphError("This engine is closed. Read its results inside the `with` block, or before close().")
        return self._runtime

    def _refuse_in_run(self, method: str) -> None:
        if self._running:
            raise GraphError(f"engine.{method} cannot be called from a callback of the same engine's run.")

    def _refuse_in_shared_run(self, method: str) -> None:
        if self._ranks.size > 1:
            self._refuse_in_run(method)

    def _streams_of(self, name: str) -> list[Channel]:
        if name not in self._streams:
            schedule = self._costing.schedule
            steps = (schedule.steps[step] for step in schedule.control.steps_under(schedule.control.roots[name]))
            self._streams[name] = list(dict.fromkeys(step.channel for step in steps if isinstance(step, TransferStep)))
        return self._streams[name]

    def _reporter(self, name: str, executor: Executor, progress: Callable[[float | None], None]) -> Callable[[], None]:
        control = self._costing.schedule.control
        expected = project(control, self._costing.costs, {name: 1})
        before, last = sum(executor.runs), time.monotonic()

        def report() -> None:
            nonlocal last
            if time.monotonic() - last >= _PROGRESS_SECONDS:
                last = time.monotonic()
                progress(None if expected.assumptions else (sum(executor.runs) - before) / max(1, sum(expected.counts)))

        return report

    def _accessible(self, t: object, *, writing: bool) -> View:
        view = view_of(t, f"What the engine {'writes' if writing else 'reads'}", self._owner)
        schedule = self._costing.schedule
        for variable in view.base.variables:
            if variable.index >= len(schedule.variables):
                fault = "was added after the engine was made. Make a new engine"
            elif variable.index in schedule.temporaries:
                fault = "is a temporary, which the host cannot read or write. Use graph.keep on it"
            elif writing and variable.constant:
                fault = "cannot be written. Use a variable with graph.set_initial_value"
            else:
                continue
            # A slice of a concatenation need not touch every variable in it.
            if view.base is variable or variable.index in Views.of([view]).boxes().space:
                raise GraphError(f"{variable} {fault}.")
        return view

    def _write_like(self, t: object, array: ArrayLike, like: Tensor, runtime: Runtime) -> None:
        from graphflow.runtime.storage import write_as_stored

        if not isinstance(t, RemoteBuffer | RemoteRow):
            raise GraphError(f"like= is for a row of a remote buffer, not for {t!r}.")
        view, buffer = view_of(like, "like"), t if isinstance(t, RemoteBuffer) else t.buffer
        size, (variable, *others) = buffer.size * (buffer.rows if t is buffer else 1), view.base.variables
        if others or (like.size, like.dtype) != (size, buffer.dtype) or variable.nbytes != size * like.dtype.itemsize:
            raise GraphError(f"like= takes all of one variable, of {size:,} {buffer.dtype} values, not {like!r}.")
        if (rows := self._remote(t, runtime)) is not None:
            write_as_stored(rows, view, fitted(array, view.dtype, view.shape, buffer))

    def _remote(self, t: RemoteBuffer | RemoteRow, runtime: Runtime) -> Array | None:
        """None on any rank but the first, which holds the remote buffers."""
        buffer, row = (t, ...) if isinstance(t, RemoteBuffer) else (t.buffer, t.row)
        host = runtime.channels.get(buffer.name)
        if host is None or host.channel is not buffer:
            raise GraphError(f"{buffer} was not in the graph when this engine was made.")
        if isinstance(row, Tensor):
            raise GraphError(f"The host takes a row of {buffer} by an integer, not by a tensor.")
        return host.rows if row is ... or host.rows is None else host.rows[row, ...]
