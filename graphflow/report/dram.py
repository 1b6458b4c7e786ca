"""Time on DRAM. The records keep it in `cycles.host`, and every rendering shows it apart."""

from __future__ import annotations

from collections.abc import Sequence

from graphflow.report.records import Cycles, ProgramNode, StepRecord
from graphflow.target import Target


def phases(steps: Sequence[StepRecord]) -> dict[str, int]:
    """The parts of the steps' cycles, in which "host" is only the host link, and "DRAM" is the rest."""
    cycles = sum((step.cycles for step in steps), Cycles())
    dram = sum(step.cycles.host for step in steps if step.dram_bytes)
    return vars(cycles) | {"host": cycles.host - dram, "DRAM": dram}


def busy_cycles(steps: Sequence[StepRecord]) -> int:
    """For how long a transfer is under way, hidden or not. No change to the tiles' work can beat this."""
    return sum(step.cycles.host + step.hidden_cycles for step in steps if step.dram_bytes)


def peak_bytes_per_second(target: Target) -> float:
    """Of all the channels of all the chips."""
    return target.chips * target.dram_channels * target.dram_bytes_per_second


def utilisation(target: Target, nbytes: int, cycles: int) -> float:
    """The share of that peak which moving those bytes in those cycles uses."""
    return nbytes / cycles * target.clock_hz / peak_bytes_per_second(target) if nbytes and cycles else 0.0


def outside_overlaps(program: Sequence[ProgramNode], steps: int) -> list[float]:
    """For each step, the share of its executions that no Overlap holds, such as the fetch of a loop's first block."""
    entered, outside = [0] * len(program), [0.0] * len(program)
    runs, bare = [0] * steps, [0] * steps
    for index, node in reversed(list(enumerate(program))):
        share = 1 if node.kind == "program" else outside[index] / max(1, entered[index]) * (node.kind != "overlap")
        for child, visits in zip(node.children, node.visits, strict=True):
            entered[child] += visits
            outside[child] += visits * share
        if node.step is not None:
            runs[node.step] += entered[index]
            bare[node.step] += round(outside[index])
    return [own / max(1, count) for own, count in zip(bare, runs, strict=True)]


def wait_in_overlaps(step: StepRecord, outside: float) -> int:
    """The cycles by which a transfer outlasts what hides it, given that share."""
    return max(0, round(step.cycles.host - outside * (step.cycles.host + step.hidden_cycles)))
