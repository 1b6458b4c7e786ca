"""Joins the cost of one execution of each step to how often it ran."""

from __future__ import annotations

import linecache
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from graphflow.compiler import control as tree
from graphflow.compiler import schedule as compiled
from graphflow.compiler.schedule import Access, ComputeStep, Group, Schedule
from graphflow.model.cycles import StepCost
from graphflow.model.memory import Memory
from graphflow.model.prices import transfer_cycles
from graphflow.model.tile_values import TileTotals, TileValues
from graphflow.model.vertices import busy_cycles
from graphflow.regions.arrays import Ints
from graphflow.report.data import Exchange, PlannedExchange, ProfileData, StepTiles
from graphflow.report.records import (
    Allocation,
    CodeletRecord,
    Cycles,
    FieldRecord,
    HostIO,
    HostTime,
    ProgramNode,
    StepRecord,
    WorkRecord,
)
from graphflow.report.shares import hidden_by_step, shares
from graphflow.report.work import StepWork, listings_of
from graphflow.source import SourceLine

_KINDS: dict[type, Any] = {
    compiled.ComputeStep: "compute",
    compiled.CopyStep: "copy",
    compiled.TransferStep: "transfer",
    compiled.TestStep: "test",
    compiled.PrintStep: "print",
    compiled.AbortStep: "abort",
    tree.Run: "step",
    tree.Block: "sequence",
    tree.Loop: "repeat",
    tree.While: "while",
    tree.Branch: "branch",
    tree.Parallel: "overlap",
}


class Usage(NamedTuple):
    """What ran, or is expected to."""

    #: By step.
    runs: Sequence[int]
    #: By program; and by node, for each child.
    roots: Mapping[str, int]
    visits: Sequence[Sequence[int]]
    #: Host-link cycles that an Overlap hid.
    hidden: int
    #: For a step whose codelets returned cycles: what those added to its compute; and, in the order of its
    #: `VertexCycles`, each vertex's total worker cycles, and each tile's total at its last vertex;
    #: and the counters of its metered groups.
    returned: Mapping[int, tuple[int, Ints, Ints, Ints]] = {}
    assumptions: tuple[str, ...] = ()
    measured: HostTime | None = None


class _Field(NamedTuple):
    group: Group | None
    access: Access
    source: SourceLine
    variables: tuple[int, ...]
    exchanged: int
    copied: int
    #: The most that one tile exchanges and copies for it, which is what takes time.
    most_exchanged: int
    most_copied: int


class _Wiring(NamedTuple):
    """What is the same in every profile of a step."""

    fields: list[_Field]
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    exchanges: list[Exchange | None]


class ProfileBuilder:
    def __init__(
        self, schedule: Schedule, costs: Sequence[StepCost], memory: Memory, fetched: Mapping[int, Exchange | None]
    ) -> None:
        """`fetched` is for any steps that the schedule knows only in part."""
        self._schedule, self._costs, self._memory, self._fetched = schedule, costs, memory, fetched

    def build(self, usage: Usage) -> ProfileData:
        usage = usage._replace(returned={step: own for step, own in usage.returned.items() if usage.runs[step]})
        tiles = tuple(self._tiles(index, usage) for index in range(len(self._costs)))
        hidden = self._hidden(usage)
        steps = tuple(self._step(index, usage, by_tile, hidden[index]) for index, by_tile in enumerate(tiles))
        program, memory = self._program(usage), self._memory
        named: list[Any] = [*steps, *program, *self._allocations, *(r for s in steps for r in (*s.codelets, *s.fields))]
        remarks = [(index, remark) for index, own in self._work.items() for remark in own.remarks]
        work = list(self._work_records(steps, usage))
        named += [*(remark for _, remark in remarks), *(each for record in work for each in record.operations)]
        sources = sorted({record.source for record in named if record.source})
        return ProfileData(
            target=self._schedule.target,
            measured=usage.measured,
            assumptions=usage.assumptions,
            steps=steps,
            program=program,
            allocations=self._allocations,
            step_tiles=tiles,
            allocation_tiles=tuple(holding.bytes for holding in memory.holdings),
            peak_bytes=TileValues.of(memory.per_tile),
            peak_step=TileValues.of(memory.peak_step),
            lines=tuple((file, line, linecache.getline(file, line).strip()) for file, line in sources),
            work=tuple(work),
            listings=self._listings,
            slack_taken=tuple(dict(sorted(self._schedule.slack_taken)).items()),
            remarks=tuple(remarks),
            host_io=self._host_io(sum(usage.roots.values())),
            step_links=tuple((index, cost.links) for index, cost in enumerate(self._costs) if cost.links),
            step_dram=tuple((index, cost.dram_tiles) for index, cost in enumerate(self._costs) if cost.dram_tiles),
            own_caveats=self._schedule.caveats,
        )

    def _work_records(self, steps: Sequence[StepRecord], usage: Usage) -> Iterator[WorkRecord]:
        known: dict[tuple[StepWork, int], list[WorkRecord]] = {}
        for index, own in self._work.items():
            if index in usage.returned:
                yield from own.records(steps[index], usage.returned[index][-1])
                continue
            if (alike := (own, usage.runs[index])) not in known:
                known[alike] = list(own.records(steps[index], None))
            yield from (replace(record, step=index) for record in known[alike])

    def _host_io(self, runs: int) -> HostIO:
        target = self._schedule.target

        def moved(inward: bool) -> tuple[int, float]:
            sizes = [(nbytes, on_tile) for way, nbytes, on_tile in self._schedule.host_io if way == inward]
            cycles = sum(float(transfer_cycles(target, *size)) for size in sizes)
            return runs * sum(nbytes for nbytes, _ in sizes), runs * cycles / target.clock_hz

        return HostIO(*moved(True), *moved(False))

    @cached_property
    def _allocations(self) -> tuple[Allocation, ...]:
        return tuple(
            Allocation(index, kind, name, source, held.total, live)  # type: ignore[arg-type]
            for index, (kind, name, source, held, live) in enumerate(self._memory.holdings)
        )

    @cached_property
    def _work(self) -> dict[int, StepWork]:
        work: dict[int, StepWork] = {}
        for index, (step, original) in enumerate(zip(self._schedule.steps, self._schedule.originals, strict=True)):
            if isinstance(step, ComputeStep):
                work[index] = work.get(original.step) or StepWork(step, self._costs[index], self._schedule.target)
        return work

    @cached_property
    def _listings(self) -> tuple[tuple[str, int, str], ...]:
        return listings_of(self._schedule.steps)

    @cached_property
    def _wiring(self) -> list[_Wiring]:
        schedule, allocation = self._schedule, self._memory.of_variable

        @cache
        def staged(index: int) -> list[tuple[int, tuple[int, int, int, int]]]:
            return _staged(schedule.steps[index], schedule.planned[index])

        @cache
        def exchanges(index: int, shift: int) -> list[Exchange | None]:
            traffic, variables = schedule.planned[index], schedule.steps[index].variables
            fetched, written_back = (
                PlannedExchange(moved, schedule.placement.homes, variables, shift) if len(moved) else None
                for moved in (traffic.fetched, traffic.written_back)
            )
            return [self._fetched.get(index, fetched), written_back]

        def variables(*accesses: Access) -> tuple[int, ...]:
            found = {index for access in accesses for index in access.variables}
            return tuple(allocation[index] for index in sorted(found) if index in allocation)

        def wire(step: compiled.Step, original: compiled.Original) -> _Wiring:
            fields = []
            for place, amounts in staged(original.step):
                access, group = step.accesses[place], step.group_of(place) if isinstance(step, ComputeStep) else None
                fields.append(_Field(group, access, step.connected_at(place), variables(access), *amounts))
            reads = variables(*(access for access in step.accesses if access.reads))
            writes = variables(*(access for access in step.accesses if access.writes))
            return _Wiring(fields, reads, writes, exchanges(*original))

        return list(map(wire, schedule.steps, schedule.originals))

    def _hidden(self, usage: Usage) -> list[int]:
        busy = [
            (runs * cost.on_tiles + usage.returned.get(step, (0,))[0], runs * cost.host_in, runs * cost.host_out)
            for step, (runs, cost) in enumerate(zip(usage.runs, self._costs, strict=True))
        ]
        return hidden_by_step(usage.hidden, self._schedule.control, usage.visits, busy)

    def _tiles(self, index: int, usage: Usage) -> StepTiles | None:
        step, cost, runs = self._schedule.steps[index], self._costs[index], usage.runs[index]
        if cost.tiles is None:
            return None
        compute, copy, exchange, sent, received = (TileTotals(values, runs) for values in cost.tiles[:-1])
        busy = [TileTotals(values, runs) for values in cost.tiles.busy]
        if index in usage.returned:
            assert cost.vertices is not None and isinstance(step, ComputeStep)
            _, by_vertex, by_tile, _ = usage.returned[index]
            target, ends = self._schedule.target, np.flatnonzero(by_tile)
            compute = TileTotals(TileValues.at(cost.vertices.tile[ends], by_tile[ends], target.num_tiles), 1)
            spent = busy_cycles(step, cost.vertices._replace(cycles=by_vertex), target)
            busy = [TileTotals(TileValues.of(cycles), 1) for cycles in spent]
        return StepTiles(compute, copy, exchange, sent, received, tuple(busy), *self._wiring[index].exchanges)

    def _step(self, index: int, usage: Usage, tiles: StepTiles | None, hidden: int) -> StepRecord:
        step, cost, runs = self._schedule.steps[index], self._costs[index], usage.runs[index]
        wiring = self._wiring[index]
        compute = runs * cost.compute
        if index in usage.returned:
            added, _, by_tile, _ = usage.returned[index]
            # Ctrl-C can come after an execution's cycles are added up and before it is counted.
            compute = max(compute + added, int(by_tile.max()) + runs * self._schedule.target.launch_cycles)
        on_link = runs * (cost.host_in + cost.host_out) - hidden
        cycles = Cycles(compute, runs * cost.copy, runs * cost.exchange, runs * cost.sync, on_link)
        fields = _fields(wiring.fields, runs, cycles, runs * cost.exchanged_bytes)
        codelets: tuple[CodeletRecord, ...] = ()
        if isinstance(step, ComputeStep) and tiles:
            codelets = _codelets(step.groups, tiles, cycles, list(zip(wiring.fields, fields, strict=True)))
        return StepRecord(
            index=index,
            kind=_KINDS[type(step)],
            name=step.name,
            scope=step.scope,
            source=step.source,
            runs=runs,
            cycles=cycles,
            overhead_cycles=runs * cost.overhead,
            hidden_cycles=hidden,
            exchanged_bytes=runs * cost.exchanged_bytes,
            host_bytes=runs * cost.host_bytes,
            crossing_bytes=runs * cost.crossing_bytes,
            crossing_cycles=runs * cost.crossing_cycles,
            codelets=codelets,
            fields=fields,
            reads=wiring.reads,
            writes=wiring.writes,
            dram_bytes=runs * cost.dram_bytes,
            contention_cycles=runs * cost.contention_cycles,
        )

    def _program(self, usage: Usage) -> tuple[ProgramNode, ...]:
        control = self._schedule.control
        nodes = [
            ProgramNode(_KINDS[type(node)], node.children, tuple(visits), getattr(node, "step", None), "", node.source)
            for node, visits in zip(control.nodes, usage.visits, strict=True)
        ]
        return (
            *nodes,
            *(ProgramNode("program", (root,), (usage.roots[n],), name=n) for n, root in control.roots.items()),
        )


def _staged(step: compiled.Step, traffic: compiled.Traffic) -> list[tuple[int, tuple[int, int, int, int]]]:
    """The accesses that have a `_Field`, and its amounts."""
    found = []
    for staging in traffic.staging:
        if isinstance(step, ComputeStep) and not len(staging.exchange_buffer.tile) + len(staging.copy_buffer.tile):
            continue
        access = step.accesses[staging.access]
        exchanged = staging.exchange_buffer.amount * (access.reads + access.writes)
        copied = staging.copied_in.amount, staging.copied_out.amount
        sums = int(exchanged.sum()), sum(int(part.sum()) for part in copied)
        most = int(exchanged.max(initial=0)), sum(int(part.max(initial=0)) for part in copied)
        found.append((staging.access, (*sums, *most)))
    return found


def _fields(fields: list[_Field], runs: int, cycles: Cycles, exchanged_bytes: int) -> tuple[FieldRecord, ...]:
    """Bytes that two fields both want travel once, so the step's are shared out too."""
    return tuple(
        FieldRecord(
            name=next(n for n, a in field.group.fields.items() if a is field.access) if field.group else "source",
            codelet=field.group.codelet.name if field.group else "",
            source=field.source,
            variables=field.variables,
            exchanged_bytes=nbytes,
            copied_bytes=runs * field.copied,
            exchange_cycles=exchange,
            copy_cycles=copy,
        )
        for field, nbytes, exchange, copy in zip(
            fields,
            shares(exchanged_bytes, [field.exchanged for field in fields]),
            shares(cycles.exchange, [field.most_exchanged for field in fields]),
            shares(cycles.copy, [field.most_copied for field in fields]),
            strict=True,
        )
    )


def _codelets(
    groups: Sequence[Group], tiles: StepTiles, cycles: Cycles, fields: list[tuple[_Field, FieldRecord]]
) -> tuple[CodeletRecord, ...]:
    """Compute and sync are shared as the codelets share the busiest tile. Copies and exchange go with the fields."""
    busiest = int(tiles.compute.values.dense().argmax()) if len(groups) > 1 else 0
    weights = [busy.values.on(busiest) for busy in tiles.busy]
    records = []
    for group, busy, compute, sync in zip(
        groups, tiles.busy, shares(cycles.compute, weights), shares(cycles.sync, weights), strict=True
    ):
        codelet, own = group.codelet, [record for field, record in fields if field.group is group]
        share = Cycles(compute, sum(f.copy_cycles for f in own), sum(f.exchange_cycles for f in own), sync)
        has_estimate = not codelet._counted or group.count is not None
        records.append(CodeletRecord(codelet.name, codelet._source, len(group), has_estimate, busy.total, share))
    return tuple(records)
