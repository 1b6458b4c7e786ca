"""Compiles programs and prices them on the model: all of `estimate`, and the first half of making an `Engine`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from numbers import Integral

from graphflow.compiler import compile_schedule
from graphflow.compiler.schedule import ComputeStep
from graphflow.engine.collectives import merge_ranks
from graphflow.errors import CapacityError, GraphError, TileMemoryError
from graphflow.graph.contents import Contents
from graphflow.graph.graph import Graph
from graphflow.graph.programs import Program
from graphflow.graph.streams import RemoteBuffer
from graphflow.model.cycles import step_costs
from graphflow.model.memory import tile_memory
from graphflow.model.projection import ASSUMED_CYCLES, project
from graphflow.mpi.ranks import Ranks
from graphflow.report.builder import ProfileBuilder, Usage
from graphflow.report.profile import Profile
from graphflow.report.text import out_of_memory

Programs = Program | Mapping[str, Program]


def estimate(graph: Graph, program: Programs, *, runs: Mapping[str, int] | None = None, comm: object = None) -> Profile:
    """The profile of one run of `program` (of each, if there are several), without allocating or running anything.

    `runs` says instead how often each named program runs. Where the course of a run depends on data, the profile's
    `assumptions` say what was assumed. With an MPI `comm` it is collective, and each rank asks only for its own
    tiles' footprints.
    """
    with Ranks.of(comm).together():
        return Costing(graph, program, runs, comm).estimate()


class Costing:
    def __init__(
        self, graph: Graph, program: Programs, runs: Mapping[str, int] | None = None, comm: object = None
    ) -> None:
        if not isinstance(graph, Graph):
            raise GraphError(f"The first argument must be a Graph, not {graph!r}.")
        programs = dict(program) if isinstance(program, Mapping) else {"main": program}
        if not programs or not all(isinstance(name, str) and isinstance(p, Program) for name, p in programs.items()):
            raise GraphError(
                f"Expected a program, such as gf.Execute(cs), or a dict from names to programs, not {program!r}."
            )
        self._runs = _counts(dict.fromkeys(programs, 1) if runs is None else runs, programs)
        self.ranks, contents = Ranks.of(comm), graph._contents
        _check_dram(contents)
        own = compile_schedule(contents, programs, self.ranks.tiles(contents.target), self.ranks.size)
        self.schedule, loads, fetched = merge_ranks(own, self.ranks)
        self.costs = step_costs(self.schedule, loads)
        memory = tile_memory(self.schedule)
        self._builder = ProfileBuilder(self.schedule, self.costs, memory, fetched)
        if memory.per_tile.max() > self.schedule.target.bytes_per_tile:
            profile = self.estimate()
            raise TileMemoryError(out_of_memory(profile), profile)

    def estimate(self, runs: Mapping[str, int] | None = None) -> Profile:
        control, runs = self.schedule.control, self._runs if runs is None else _counts(runs, self._runs)
        counts, visits, hidden, assumptions = project(control, self.costs, runs)
        steps = [step for step, count in zip(self.schedule.steps, counts, strict=True) if count]
        groups = [group for step in steps if isinstance(step, ComputeStep) for group in step.groups]
        assumptions += (ASSUMED_CYCLES,) * any(group.codelet._returns_cycles for group in groups)
        inside = {
            text for group in groups if group.count and group.metered for text in group.count.analysis.assumptions
        }
        assumptions += tuple(sorted(inside))
        return self.profile(Usage(counts, runs, visits, hidden, assumptions=assumptions))

    def profile(self, usage: Usage) -> Profile:
        return Profile(self._builder.build(usage))


def _counts(runs: object, names: Collection[str]) -> dict[str, int]:
    if not isinstance(runs, Mapping) or not all(
        name in names and isinstance(count, Integral) and int(count) >= 0 for name, count in runs.items()
    ):
        raise GraphError(f"runs takes a count for some of the programs {list(names)}, not {runs!r}.")
    return {name: int(runs.get(name, 0)) for name in names}


def _check_dram(contents: Contents) -> None:
    target, buffers = contents.target, [each for each in contents.channels.values() if isinstance(each, RemoteBuffer)]
    sizes = {each: each.rows * each.size * each.dtype.itemsize for each in buffers}
    if target.dram_channels and (total := sum(sizes.values())) > target.chips * target.dram_bytes:
        largest = max(sizes, key=sizes.__getitem__)
        raise CapacityError(
            f"The remote buffers need {total:,} bytes, and the target has {target.chips * target.dram_bytes:,} of "
            f"DRAM. The largest is {largest}, with {sizes[largest]:,}. Use at least "
            f"{-(-total // target.dram_bytes):,} chips, or raise dram_bytes."
        )
