"""Chooses how to run each loop and each sequence, and turns a batch of their steps into instructions."""

from __future__ import annotations

import ctypes
import logging
from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Protocol, cast

import numpy as np

from graphflow.compiler.control import Loop, Run
from graphflow.compiler.failures import first_error
from graphflow.compiler.schedule import ComputeStep, Schedule
from graphflow.regions.arrays import Ints, ints, totals
from graphflow.regions.intervals import Intervals
from graphflow.runtime import interpreter as op
from graphflow.runtime.bytecode import Batch, Chain, Instruction
from graphflow.runtime.loops.blocks import Blocks, Level
from graphflow.runtime.loops.body import Body, straight_body, swaps
from graphflow.runtime.loops.chains import local_stretches
from graphflow.runtime.loops.sweep import Sweep
from graphflow.runtime.loops.wavefront import Wavefront, back_to_back, plan_wavefront
from graphflow.runtime.phases import Phases
from graphflow.runtime.superstep import runner_for
from graphflow.runtime.tally import Tally
from graphflow.switches import enabled

log = logging.getLogger("graphflow")
#: With less data than these, a loop runs from the last-level cache as it is, and a sequence from the cores' own.
LEAST_BYTES, LEAST_CHAINED_BYTES = 16 << 20, 2 << 20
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


class Batches:
    def __init__(
        self,
        schedule: Schedule,
        addresses: Ints,
        phases: Phases,
        steps: Steps,
        fixed: set[int],
        tallies: Mapping[int, Tally],
    ) -> None:
        """A batch may hold the `fixed` steps, which are compute sets and copies."""
        self._schedule, self._addresses, self._phases, self._steps = schedule, addresses, phases, steps
        self._enabled, self._fixed, self._tallies = enabled(), fixed, tallies
        self.sweeps: list[Sweep] = []

    def of_loop(self, loop: int, visits: Callable[[int, int], int]) -> Batch | None:
        schedule, node = self._schedule, self._schedule.control.nodes[loop]
        assert isinstance(node, Loop)
        rounds = _UNKNOWN_ROUNDS if node.count is None else node.count
        if rounds < 2 or not self._enabled or (body := straight_body(schedule, loop, self._fixed)) is None:
            return None
        # Messages between ranks have fixed addresses.
        may_swap = "swaps" in self._enabled and rounds >= 4 and schedule.ranks == 1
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
            code = self._swept(*front, period, len(body.steps) * rounds_a_period, counters)
        else:
            code = [instruction for level in period for instruction in self._steps.work(level.step, level.addresses)]
        return Batch([*code, self._adding(counters)], rounds, spare)

    def of_block(self, block: int, visits: Callable[[int, int], int]) -> dict[int, Chain]:
        """By the position of the first child that each stands for."""
        schedule, children, found = self._schedule, self._schedule.control.nodes[block].children, {}
        if "chains" not in self._enabled or len(children) < 2:
            return {}
        stretches = list(local_stretches(schedule, children, self._fixed, self._is_seen))
        while stretches:
            stretch = stretches.pop()
            steps = [cast(Run, schedule.control.nodes[children[position]]).step for position in stretch]
            levels = [Level(step, self._addresses, done) for done, step in enumerate(steps)]
            if any(self._steps.exchanges(step)[:2] != ([], []) for step in steps):
                continue
            if not (blocks := Blocks.of(schedule, levels, LEAST_CHAINED_BYTES)):
                continue
            if not (front := back_to_back(blocks.reach(), blocks.nbytes, len(levels), self._phases.threads)):
                # Temporaries share addresses, so tiles may depend on each other on the host alone.
                halves = stretch[: len(stretch) // 2], stretch[len(stretch) // 2 :]
                stretches += [half for half in halves if len(half) > 1]
                continue
            log.debug("chain of %d steps from %s", len(steps), schedule.steps[steps[0]])
            body = Body(steps, [(block, position, done) for done, position in enumerate(stretch)])
            counters = self._counters(body, visits, 1)
            code = self._swept(front, blocks, levels, len(steps), counters)
            found[stretch.start] = Chain([*code, self._adding(counters)], len(stretch))
        return found

    def _is_seen(self, index: int) -> bool:
        """Whether the user may see the variables as they are after a step, because it can fail."""
        step = self._schedule.steps[index]
        groups = step.groups if isinstance(step, ComputeStep) else ()
        return any(runner_for(self._schedule, group, self._phases).may_raise for group in groups)

    def _adding(self, counters: Ints) -> Instruction:
        words, which = np.unique(counters[:, 1], return_inverse=True)
        sums = np.column_stack([words, totals(which, counters[:, 2], len(words))])
        return op.ADD, self._phases.keep(sums), len(sums)

    def _period(self, body: Body, pairs: list[tuple[int, int]]) -> list[Level]:
        """One round; or with swaps, two that have no copies, the second with the buffers the other way round."""
        swapped, steps = self._addresses.copy(), body.steps[: len(body.steps) - len(pairs)]
        for pair in pairs:
            swapped[list(pair)] = swapped[list(pair[::-1])]
        turns = enumerate([self._addresses, swapped][: 1 + bool(pairs)])
        return [
            Level(s, addresses, turn * len(body.steps) + n) for turn, addresses in turns for n, s in enumerate(steps)
        ]

    def _counters(self, body: Body, visits: Callable[[int, int], int], rounds: int) -> Ints:
        """A row for each addition: how many steps have ended by then, the word, and the amount."""
        rows = [(done, visits(node, child), 1) for node, child, done in body.visits]
        rows += [(done, *each) for done, step in enumerate(body.steps, 1) for each in self._steps.counters(step)]
        return np.concatenate([ints(rows) + ints([turn * len(body.steps), 0, 0]) for turn in range(rounds)])

    def _wavefront(self, period: list[Level], periods: int) -> tuple[Wavefront, Blocks] | None:
        slabs = Blocks.of_slabs(self._schedule, period, LEAST_BYTES, self._phases)
        return self._through(slabs, period, periods) or self._through(
            Blocks.of(self._schedule, period, LEAST_BYTES), period, periods
        )

    def _through(self, blocks: Blocks | None, period: list[Level], periods: int) -> tuple[Wavefront, Blocks] | None:
        if not blocks or not blocks.nbytes.any():
            return None
        held_back = blocks.using(Intervals.concatenate([self._steps.exchanges(level.step)[2] for level in period]))
        team = self._phases.threads, self._schedule.ranks
        front = plan_wavefront(blocks.reach(), blocks.columns(), blocks.nbytes, held_back, len(period), periods, team)
        return front and (front, blocks)

    def _swept(
        self, front: Wavefront, blocks: Blocks, period: list[Level], steps_a_period: int, counters: Ints
    ) -> list[Instruction]:
        self.sweeps.append(sweep := Sweep(front, blocks.works, self._phases, self._tallies))
        code = [(op.PHASE, phase, 0) for phase in sweep.segments]
        for level, phases in zip(cycle(period), sweep.wedges):
            fetch, send, _ = self._steps.exchanges(level.step)
            code += [*fetch, *((op.PHASE, phase, 0) for phase in phases), *send]

        def fail() -> None:
            """The steps before the one that failed are counted, as they would have been."""
            level, failures = sweep.failures()
            sweep.tally_before(level)
            turn, position = divmod(level, len(period))
            for _, word, amount in counters[counters[:, 0] <= turn * steps_a_period + period[position].done].tolist():
                ctypes.c_int64.from_address(word).value += amount
            raise first_error(self._schedule.steps[period[position].step], failures)

        return [*code, *self._steps.on_host(fail, when=sweep.failed), *((op.PHASE, each, 0) for each in sweep.tallies)]
