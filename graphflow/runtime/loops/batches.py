"""Chooses how to run each loop, and turns a batch of its rounds into instructions."""

from __future__ import annotations

import ctypes
import logging
import os
from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple, Protocol

import numpy as np

from graphflow.compiler.schedule import Loop, Schedule
from graphflow.errors import GraphError
from graphflow.regions.arrays import Ints, ints, starts_of, totals
from graphflow.regions.intervals import Intervals
from graphflow.runtime import interpreter as op
from graphflow.runtime.bytecode import Batch, Instruction
from graphflow.runtime.failures import first_error
from graphflow.runtime.loops import tasks
from graphflow.runtime.loops.body import Body, straight_body, swaps, variables_used
from graphflow.runtime.loops.reach import Reach
from graphflow.runtime.loops.sweep import Sweep
from graphflow.runtime.loops.wavefront import Wavefront, plan_wavefront
from graphflow.runtime.phases import Phases
from graphflow.runtime.superstep import gathers_first

log = logging.getLogger("graphflow")
OPTIMISATIONS = ("wavefronts", "swaps")
#: A loop with less data than this runs from cache as it is.
LEAST_BYTES = 16 << 20
#: A block touches about this much in a step, unless one tile touches more.
BLOCK_BYTES = 1 << 15
#: What a loop is planned for if only the run can tell its count.
_UNKNOWN_ROUNDS = 16


class Steps(Protocol):
    """What a batch needs of the executor."""

    def work(self, index: int, addresses: Ints) -> list[Instruction]: ...

    def exchanges(self, index: int) -> tuple[list[Instruction], list[Instruction], Intervals]:
        """What passes between ranks before and after a step, and the addresses that it uses."""

    def on_host(self, task: Callable[[], None], when: int = 0) -> list[Instruction]: ...

    def counters(self, index: int) -> list[tuple[int, int]]:
        """The words that a run of the step adds to, and how much."""


def enabled() -> set[str]:
    disabled = set(os.environ.get("GRAPHFLOW_DISABLE", "").lower().replace(",", " ").split())
    if unknown := disabled - set(OPTIMISATIONS):
        raise GraphError(f"GRAPHFLOW_DISABLE may list {' and '.join(OPTIMISATIONS)}, not {min(unknown)!r}.")
    return set(OPTIMISATIONS) - disabled


class _Level(NamedTuple):
    step: int
    addresses: Ints
    #: How many of the steps that the batch stands for come before it.
    done: int


class Batches:
    def __init__(self, schedule: Schedule, addresses: Ints, phases: Phases, steps: Steps) -> None:
        self._schedule, self._addresses, self._phases, self._steps = schedule, addresses, phases, steps
        self._enabled = enabled()
        self.sweeps: list[Sweep] = []

    def plan(self, loop: int, visits: Callable[[int, int], int]) -> Batch | None:
        """`visits` gives the address at which a node counts its entries into a child."""
        schedule, node = self._schedule, self._schedule.control.nodes[loop]
        assert isinstance(node, Loop)
        rounds = _UNKNOWN_ROUNDS if node.count is None else node.count
        if rounds < 2 or not self._enabled or (body := straight_body(schedule, loop)) is None:
            return None
        # Messages between ranks have fixed addresses.
        may_swap = "swaps" in self._enabled and rounds >= 4 and schedule.ranks.size == 1
        pairs = swaps(schedule, body.steps, self._addresses) if may_swap else []
        period = self._period(body, pairs)
        spare, rounds_a_period = (1, 2) if pairs else (0, 1)
        front = (
            self._wavefront(period, (rounds - 2 * spare) // rounds_a_period) if "wavefronts" in self._enabled else None
        )
        if not front and not pairs:
            return None

        rounds = rounds_a_period * (len(front[0].due) // len(period) if front else 1)
        log.debug(
            "loop at %s: batches of %d rounds, %d swaps, wavefront: %s", node.source, rounds, len(pairs), bool(front)
        )
        counters = self._counters(body, visits, rounds)
        if front:
            self.sweeps.append(Sweep(*front, self._phases))
            code = self._swept(self.sweeps[-1], period, len(body.steps) * rounds_a_period, counters)
        else:
            code = [instruction for level in period for instruction in self._steps.work(level.step, level.addresses)]
        words, which = np.unique(counters[:, 1], return_inverse=True)
        sums = np.column_stack([words, totals(which, counters[:, 2], len(words))])
        return Batch([*code, (op.ADD, self._phases.keep(sums), len(sums))], rounds, spare)

    def _period(self, body: Body, pairs: list[tuple[int, int]]) -> list[_Level]:
        """One round; or with swaps, two that have no copies, the second with the buffers the other way round."""
        swapped, steps = self._addresses.copy(), body.steps[: len(body.steps) - len(pairs)]
        for pair in pairs:
            swapped[list(pair)] = swapped[list(pair[::-1])]
        turns = enumerate([self._addresses, swapped][: 1 + bool(pairs)])
        return [
            _Level(s, addresses, turn * len(body.steps) + n) for turn, addresses in turns for n, s in enumerate(steps)
        ]

    def _counters(self, body: Body, visits: Callable[[int, int], int], rounds: int) -> Ints:
        """A row for each addition: how many steps have ended by then, the word, and the amount."""
        rows = [(done, visits(node, child), 1) for node, child, done in body.visits]
        rows += [(done, *each) for done, step in enumerate(body.steps, 1) for each in self._steps.counters(step)]
        return np.concatenate([ints(rows) + ints([turn * len(body.steps), 0, 0]) for turn in range(rounds)])

    def _wavefront(self, period: list[_Level], periods: int) -> tuple[Wavefront, list[tasks.Work]] | None:
        schedule = self._schedule
        used = variables_used([schedule.steps[level.step] for level in period])
        nbytes = sum(schedule.variables[index].nbytes for index in used) // schedule.ranks.size
        if nbytes < LEAST_BYTES or any(gathers_first(schedule, level.step, level.addresses) for level in period):
            return None
        weight = np.sum([tasks.tile_weights(schedule, level.step) for level in period], axis=0)
        if (nbytes := min(nbytes, int(weight.sum()))) < max(LEAST_BYTES, 1):
            return None
        _, block_of = np.unique(starts_of(weight)[:-1] // (BLOCK_BYTES * len(period)), return_inverse=True)
        blocks = int(block_of[-1]) + 1
        works = [tasks.Work(schedule, level.step, level.addresses, block_of) for level in period]
        touched = Intervals.concatenate([each for work in works for each in work.used]).union()
        written = Intervals.concatenate([each for work in works for each in work.written]).union()
        messages = (
            Intervals.concatenate([self._steps.exchanges(level.step)[2] for level in period]).unlabelled().union()
        )
        held_back = np.bincount(touched.label[touched.touch(messages)], minlength=blocks) > 0
        share = np.ceil(totals(block_of, weight, blocks) * (nbytes / weight.sum())).astype(np.int64)
        reach = Reach.of(touched, written, blocks)
        front = plan_wavefront(reach, share, held_back, len(period), periods, self._phases.threads, schedule.ranks.size)
        return front and (front, works)

    def _swept(self, sweep: Sweep, period: list[_Level], steps_a_period: int, counters: Ints) -> list[Instruction]:
        code = [(op.PHASE, phase, 0) for phase in sweep.segments]
        for level, phases in zip(cycle(period), sweep.wedges):
            fetch, send, _ = self._steps.exchanges(level.step)
            code += [*fetch, *((op.PHASE, phase, 0) for phase in phases), *send]

        def fail() -> None:
            """The steps before the one that failed are counted, as they would have been."""
            level, failures = sweep.failures()
            turn, position = divmod(level, len(period))
            for _, word, amount in counters[counters[:, 0] <= turn * steps_a_period + period[position].done].tolist():
                ctypes.c_int64.from_address(word).value += amount
            raise first_error(self._schedule.steps[period[position].step], failures)

        return code + self._steps.on_host(fail, when=sweep.failed)
