"""Compiles programs and prices them on the model: all of `estimate`, and the first half of making an `Engine`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphflow.compiler import compile_schedule
from graphflow.compiler.schedule import ComputeStep
from graphflow.errors import GraphError, TileMemoryError
from graphflow.graph.graph import Graph
from graphflow.graph.programs import Program
from graphflow.model.cycles import step_costs
from graphflow.model.memory import tile_memory
from graphflow.model.projection import ASSUMED_CYCLES, project
from graphflow.report.profile import Cycles, Profile, StepRecord
from graphflow.report.text import out_of_memory

Programs = Program | Mapping[str, Program]


def estimate(graph: Graph, program: Programs) -> Profile:
    """The profile of one run of `program` (of each, if there are several), without allocating or running anything.

    Where the course of the run depends on data, the summary says what was assumed.
    """
    return Costing(graph, program).estimate()


class Costing:
    def __init__(self, graph: Graph, program: Programs) -> None:
        if not isinstance(graph, Graph):
            raise GraphError(f"The first argument must be a Graph, not {graph!r}.")
        programs = dict(program) if isinstance(program, Mapping) else {"main": program}
        if not programs or not all(isinstance(name, str) and isinstance(p, Program) for name, p in programs.items()):
            raise GraphError(
                f"Expected a program, such as gf.Execute(cs), or a dict from names to programs, not {program!r}."
            )
        self.schedule = compile_schedule(graph._contents, programs)
        self.costs = step_costs(self.schedule)
        self.memory = tile_memory(self.schedule)
        if self.memory.per_tile.max() > self.schedule.target.bytes_per_tile:
            profile = self.estimate()
            raise TileMemoryError(out_of_memory(profile), profile)

    def estimate(self) -> Profile:
        control = self.schedule.control
        counts, hidden, assumptions = project(control, self.costs, control.roots.values())
        if any(count and cost.vertices for count, cost in zip(counts, self.costs, strict=True)):
            assumptions += (ASSUMED_CYCLES,)
        return self.profile(counts, [0] * len(counts), hidden, assumptions)

    def profile(
        self, counts: Sequence[int], returned: Sequence[int], hidden: int, assumptions: tuple[str, ...] = ()
    ) -> Profile:
        """`returned` is what the codelets' return values added to each step's compute cycles."""
        records = []
        for step, cost, runs, extra in zip(self.schedule.steps, self.costs, counts, returned, strict=True):
            host = cost.host_in + cost.host_out
            cycles = Cycles(
                runs * cost.compute + extra, runs * cost.copy, runs * cost.exchange, runs * cost.sync, runs * host
            )
            codelets = [group.codelet for group in step.groups] if isinstance(step, ComputeStep) else []
            unestimated = tuple(c.name for c in codelets if c._cycles is None and not c._returns_cycles)
            moved = runs * cost.exchanged_bytes, runs * cost.host_bytes
            records.append(StepRecord(step.name, step.source, runs, cycles, *moved, unestimated))
        return Profile(self.schedule.target, records, hidden, self.memory, assumptions)
