"""What the modelled chip spent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

from graphflow.model.memory import Memory
from graphflow.regions.arrays import Ints
from graphflow.source import SourceLine
from graphflow.target import Target


@dataclass(frozen=True)
class Cycles:
    """Modelled cycles by what the chip was doing. `host` is time on the host link that no `Overlap` hid."""

    compute: int = 0
    copy: int = 0
    exchange: int = 0
    sync: int = 0
    host: int = 0

    @property
    def total(self) -> int:
        return self.compute + self.copy + self.exchange + self.sync + self.host


class StepRecord(NamedTuple):
    """All the executions of one step. Its host cycles include any that were hidden."""

    name: str
    source: SourceLine
    runs: int
    cycles: Cycles
    exchanged_bytes: int
    host_bytes: int
    #: Its codelets that have no `cycles=`.
    unestimated: tuple[str, ...]


class Profile:
    """The modelled cost of everything that an engine has run, or that `estimate` expects it would."""

    def __init__(
        self, target: Target, steps: Sequence[StepRecord], hidden: int, memory: Memory, assumptions: tuple[str, ...]
    ) -> None:
        self._hidden = hidden
        self._target, self._steps, self._memory, self._assumptions = target, tuple(steps), memory, assumptions
        compute, copy, exchange, sync, host = map(
            sum, zip(astuple(Cycles()), *(astuple(s.cycles) for s in steps), strict=True)
        )
        self._cycles = Cycles(compute, copy, exchange, sync, host - hidden)

    @property
    def target(self) -> Target:
        return self._target

    @property
    def cycles(self) -> Cycles:
        return self._cycles

    @property
    def seconds(self) -> float:
        """Modelled time on the target, not time on the host."""
        return self._cycles.total / self._target.clock_hz

    @property
    def exchanged_bytes(self) -> int:
        """The bytes that tiles received from other tiles."""
        return sum(step.exchanged_bytes for step in self._steps)

    @property
    def host_bytes(self) -> int:
        """The bytes that streams and remote buffers moved over the host link."""
        return sum(step.host_bytes for step in self._steps)

    @property
    def memory_per_tile(self) -> Ints:
        """The most bytes that each tile holds at any step."""
        return self._memory.per_tile.copy()

    def summary(self) -> str:
        """The figures and the costliest steps, as a screen of text."""
        from graphflow.report.text import summary

        return summary(self)

    def __repr__(self) -> str:
        return f"<Profile: {self._cycles.total:,} modelled cycles, {self.exchanged_bytes:,} bytes exchanged>"
