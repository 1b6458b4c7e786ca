"""Runs a schedule: turns each step into instructions, and serves the interpreter whenever it comes back."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphflow.compiler.failures import first_error
from graphflow.compiler.schedule import (
    AbortStep,
    Access,
    ComputeStep,
    CopyStep,
    PrintStep,
    Schedule,
    TestStep,
    TransferStep,
)
from graphflow.errors import Aborted, CodeletError, GraphError
from graphflow.graph.streams import RemoteBuffer
from graphflow.native.forks import compile_together
from graphflow.native.pointers import WORD
from graphflow.regions.arrays import Ints, ints
from graphflow.regions.buffers import address_of
from graphflow.regions.intervals import Intervals
from graphflow.runtime import interpreter as op
from graphflow.runtime import signals, team
from graphflow.runtime.bytecode import Instruction, assemble, decode
from graphflow.runtime.channels import HostChannel
from graphflow.runtime.copying import CopyTable
from graphflow.runtime.kernels import entry, exception_of
from graphflow.runtime.loops.batches import Batches
from graphflow.runtime.phases import Phases
from graphflow.runtime.stepping import Stepper
from graphflow.runtime.storage import Storage
from graphflow.runtime.superstep import gathers_first, is_watched, plan_superstep
from graphflow.runtime.tally import FixedCycles, Tally, adding_up

#: Compiles what nearly every program needs, the longest first.
OWN_CODE = partial(entry, op.interpret), team.helpers_loop, signals.handler_address


class Prices(NamedTuple):
    """What the executor needs of the model, to price what only a run can tell."""

    #: By step: its cycles on the tiles, and on the host link in and out.
    cycles: Ints
    #: For each step whose codelets return cycles.
    vertices: Mapping[int, FixedCycles]


class Executor:
    """With a `stepper`, compute sets run a vertex at a time under its eye; everything else is the same."""

    def __init__(
        self,
        schedule: Schedule,
        storage: Storage,
        channels: Mapping[str, HostChannel],
        prices: Prices,
        threads: int,
        stepper: Stepper | None,
    ) -> None:
        self._schedule, self._storage, self._channels, self._stepper = schedule, storage, channels, stepper
        self._machine = np.zeros(op.REGISTERS, np.int64)
        # Setting a word takes half as long through a memoryview, which the shortest runs notice.
        self._registers = self._machine.data
        self._ledgers = np.zeros((len(schedule.steps), op.LEDGER_WORDS), np.int64)
        self._ledgers[:, :3] = prices.cycles
        self._tallies = {
            step: Tally(fixed, schedule.target.workers, address_of(self._ledgers[step]), address_of(self._machine))
            for step, fixed in prices.vertices.items()
        }
        self._phases = Phases(threads)
        self._tasks: list[Callable[[], None]] = []
        #: For each stream, the instructions that call its callback.
        self._callback_tasks: dict[int, HostChannel] = {}

        if not stepper and schedule.ranks == 1:
            groups = [group for step in schedule.steps if isinstance(step, ComputeStep) for group in step.groups]
            kinds = dict.fromkeys((g.codelet, g.signature, schedule.target.workers, g.metered) for g in groups)
            compile_together([*OWN_CODE, *(partial(self._phases.runner, *kind) for kind in kinds)], threads)
        steps = [self._instructions(step) for step in range(len(schedule.steps))]
        work = {n for n, step in enumerate(schedule.steps) if isinstance(step, ComputeStep | CopyStep)}
        work -= {n for n, step in enumerate(schedule.steps) if any(map(is_watched, getattr(step, "groups", ())))}
        # Ranks may have to compare their tallies after any execution.
        work -= {*self._tallies} if schedule.ranks > 1 else set()
        batches = Batches(schedule, storage.address, self._phases, self, set() if stepper else work, self._tallies)
        self._bytecode = assemble(schedule.control, steps, batches)
        code, self._sweeps = self._bytecode.code, batches.sweeps
        calls = np.flatnonzero((code[:, 0] == op.HOST) & np.isin(code[:, 1], list(self._callback_tasks)))
        self._callback_sites = [(int(pc), int(code[pc, 1])) for pc in calls]
        self._chunks = self._phases.table()
        self._stack = np.zeros(self._bytecode.stack_words, np.int64)
        self._team = team.Team(threads, address_of(self._chunks), self._phases.scratch_bytes)
        # This also runs at exit, so that no helper is in native code when Python unloads it.
        self._close_team = weakref.finalize(self, self._team.close)
        self._machine[[op.CODE, op.TEAM, op.STACK]] = address_of(code), self._team.address, address_of(self._stack)
        self._interpret = partial(entry(op.interpret), address_of(self._machine))
        if threads > 1 and len(self._chunks) > 1:
            # So that no run has to compile it.
            team.helpers_loop()

    @property
    def runs(self) -> list[int]:
        """How often each step has run."""
        return self._ledgers[:, op.RUNS].tolist()

    @property
    def visits(self) -> list[list[int]]:
        """How often each node of the control tree has entered each of its children."""
        return [visits.tolist() for visits in self._bytecode.visits]

    @property
    def returned(self) -> dict[int, tuple[int, Ints, Ints, Ints]]:
        """For each step whose codelets return cycles: what they have added to it, `Tally.totals` and `Tally.counts`."""
        added = self._ledgers[:, op.RETURNED].tolist()
        return {step: (added[step], *own.totals(), own.counts()) for step, own in self._tallies.items()}

    @property
    def hidden(self) -> int:
        return int(self._machine[op.HIDDEN])

    def run(self, name: str, on_pause: Callable[[], None]) -> None:
        for pc, task in self._callback_sites:
            # A stream that is connected to an array needs no Python.
            self._bytecode.code[pc, :2] = (op.HOST, task) if self._callback_tasks[task].callback else (op.JUMP, pc + 1)
        if self._stepper:
            self._stepper.begin()
        self._registers[op.PC], self._registers[op.TOP] = self._bytecode.entries[name], 0
        try:
            self._team.begin()
            while (reason := self._interpret()) != op.FINISHED:
                _, a, b = self._bytecode.code[self._machine[op.PC] - 1].tolist()
                if reason == op.WANTS_HOST:
                    self._tasks[a]()
                elif reason == op.WANTS_HELPERS:
                    self._team.start_helpers()
                elif reason == op.KERNEL_FAILED:
                    raise self._failure(b)
                elif reason == op.BAD_ROW:
                    raise self._bad_row(b)
                on_pause()
        except BaseException:
            self._registers[op.IN_BATCH] = 0
            for sweep in self._sweeps:
                sweep.reset()
            raise
        finally:
            self._team.end()

    def reset_counts(self) -> None:
        self._ledgers[:, op.RUNS :] = self._machine[op.TILES :] = 0
        for visits in self._bytecode.visits:
            visits[:] = 0
        for own in self._tallies.values():
            own.reset()

    def close(self) -> None:
        self._close_team()
        # The tasks refer back to this object, and would keep its memory until a garbage collection.
        self._tasks.clear()

    def work(self, index: int, addresses: Ints) -> list[Instruction]:
        """A compute set or a copy, with the variables at these addresses."""
        step = self._schedule.steps[index]
        if isinstance(step, CopyStep):
            return self._copy(index, step, addresses)
        assert isinstance(step, ComputeStep)
        return self._compute(index, step, addresses)

    def exchanges(self, index: int) -> tuple[list[Instruction], list[Instruction], Intervals]:
        """What passes between ranks before and after a step, and the addresses that it uses."""
        return [], [], Intervals.empty()

    def counters(self, index: int) -> list[tuple[int, int]]:
        """The words that a run of a compute set or a copy adds to, and how much."""
        ledger = self._ledgers[index]
        return [(address_of(ledger[op.RUNS :]), 1), (self._register(op.TILES), int(ledger[0]))]

    def _instructions(self, index: int) -> list[Instruction]:
        step = self._schedule.steps[index]
        code = self.on_host(partial(self._stepper.before, index)) if self._stepper and self._stepper.watches else []
        if isinstance(step, ComputeStep | CopyStep):
            code += self.work(index, self._storage.address)
        elif isinstance(step, TransferStep):
            code += self._transfer(index, step)
        elif isinstance(step, TestStep):
            code += self._load_value(step.accesses[0])
        elif isinstance(step, PrintStep):
            code += self.on_host(partial(_print, step, self._gather(step.accesses[0], ~0)))
        elif isinstance(step, AbortStep):
            code += self.on_host(partial(_abort, step))
        return [*code, self._count(index)]

    def _count(self, index: int) -> Instruction:
        return op.COUNT, address_of(self._ledgers[index]), 0

    def _compute(self, index: int, step: ComputeStep, variables: Ints) -> list[Instruction]:
        counter = self._tallies.get(index)
        results = counter.results if counter else np.zeros(0, np.int64)
        if self._stepper:
            code = self.on_host(self._stepper.prepare(step, results))
        else:
            code = _run(plan_superstep(self._schedule, index, variables, address_of(results), self._phases), index)
        if counter:
            code += _run(adding_up(counter.table, self._phases))
        return code

    def _copy(self, index: int, step: CopyStep, variables: Ints) -> list[Instruction]:
        if not gathers_first(self._schedule, index, variables):
            return _run(self._phases.copies([CopyTable.of(step.pairs, variables, variables, gather=True)]))
        buffer = ints([self._phases.staging(int(step.pairs.size.sum()))])
        gather = CopyTable.of(step.pairs.packed(), variables, buffer, gather=True)
        scatter = CopyTable.of(step.pairs.swapped().packed(), variables, buffer, gather=False)
        return _run(self._phases.copies([gather]) + self._phases.copies([scatter]))

    def _transfer(self, index: int, step: TransferStep) -> list[Instruction]:
        host = self._channels[step.channel.name]
        words = address_of(host.words)
        table = CopyTable.of(step.accesses[0].boxes, self._storage.address, ints([~0]), gather=not step.inward)
        move = [(op.ROW, words, index), *_run(self._phases.copies([table], self._register(op.WINDOW)))]
        if isinstance(step.channel, RemoteBuffer):
            return (self._load_value(step.accesses[1]) if step.row is None else [(op.SET, step.row, 0)]) + move
        self._callback_tasks[len(self._tasks)] = host
        callback, move = self.on_host(host.serve), [(op.ADVANCE, words, 0), *move]
        return callback + move if step.inward else move + callback

    def _load_value(self, access: Access) -> list[Instruction]:
        return [*_run(self._phases.copies([self._gather(access, self._register(op.VALUE))])), decode(access.dtype)]

    def _gather(self, access: Access, address: int) -> CopyTable:
        return CopyTable.of(access.boxes, self._storage.address, ints([address]), gather=True)

    def _register(self, register: int) -> int:
        return address_of(self._machine) + WORD * register

    def on_host(self, task: Callable[[], None], when: int = 0) -> list[Instruction]:
        self._tasks.append(task)
        return [(op.HOST, len(self._tasks) - 1, when)]

    def _failure(self, step: int) -> CodeletError:
        """Each chunk stopped at its first failure, so the lowest of those is the same for any number of threads."""
        failures = []
        for chunk in np.flatnonzero(self._chunks[:, team.FAILED_STATUS]):
            vertex, status, exception = self._chunks[chunk, team.FAILED_ROW :].tolist()
            self._chunks[chunk, team.FAILED_STATUS] = 0
            failures.append((self._phases.groups[chunk], vertex, exception_of(status, exception)))
        return first_error(self._schedule.steps[step], failures)

    def _bad_row(self, index: int) -> GraphError:
        step = self._schedule.steps[index]
        assert isinstance(step, TransferStep) and isinstance(step.channel, RemoteBuffer)
        row, rows = int(self._machine[op.VALUE]), step.channel.rows
        return GraphError(
            f"The Copy at {step.source} asked for row {row:,} of {step.channel}, which has {rows:,} rows."
        )


def _run(phases: Sequence[int], step: int = 0) -> list[Instruction]:
    return [(op.PHASE, phase, step) for phase in phases]


def _print(step: PrintStep, gather: CopyTable) -> None:
    (access,) = step.accesses
    values = np.empty(access.shape[0], access.dtype)
    gather.run(address_of(values))
    prefix = f"{step.title}: "
    sys.stdout.write(f"{prefix}{np.array2string(values, prefix=prefix)}\n")


def _abort(step: AbortStep) -> None:
    raise Aborted(f"{step.message} (Abort at {step.source})")
