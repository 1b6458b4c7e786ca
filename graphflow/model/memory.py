"""What each tile holds, at the step where it holds most."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphflow.compiler.schedule import ByTile, ComputeStep, Schedule
from graphflow.regions.arrays import Ints, distinct_rows, run_starts, totals
from graphflow.source import SourceLine

#: Vertex state is a code pointer, the state values, a pointer and a size for each array, and the same for each list.
VERTEX_BYTES, ARRAY_BYTES = 4, 8


class Holding(NamedTuple):
    kind: str
    #: A variable's name; or what a buffer is for.
    name: str
    source: SourceLine | None
    bytes: ByTile

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip()


@dataclass(frozen=True, eq=False)
class Memory:
    per_tile: Ints
    always: tuple[Holding, ...]
    #: What each step adds while it runs, and the step at which each tile peaks.
    during: tuple[tuple[Holding, ...], ...]
    peak_step: Ints

    def at_peak(self, tile: int) -> list[tuple[int, Holding]]:
        """What a tile holds at its peak, largest first."""
        holdings = self.always + (self.during[self.peak_step[tile]] if self.during else ())
        sized = [(holding.bytes.on(tile), holding) for holding in holdings]
        return sorted((pair for pair in sized if pair[0]), key=lambda pair: -pair[0])


def tile_memory(schedule: Schedule) -> Memory:
    tiles = schedule.target.num_tiles
    variables = dict(_variables(schedule))
    always = (
        Holding("code and stacks", "", None, ByTile.of(np.full(tiles, schedule.target.reserved_bytes))),
        Holding("vertex state", "", None, ByTile.of(_vertex_state(schedule))),
        *(holding for index, holding in variables.items() if index not in schedule.temporaries),
    )
    during = tuple(
        (*(variables[index] for index in sorted(live) if index in variables), *_buffers(schedule, step))
        for step, live in enumerate(schedule.live_temporaries)
    )
    peak, peak_step = np.zeros(tiles, np.int64), np.zeros(tiles, np.int64)
    for step, holdings in enumerate(during):
        held = _total(holdings, tiles)
        peak_step[held > peak] = step
        np.maximum(peak, held, out=peak)
    return Memory(_total(always, tiles) + peak, always, during, peak_step)


def _total(holdings: tuple[Holding, ...], tiles: int) -> Ints:
    total = np.zeros(tiles, np.int64)
    for holding in holdings:
        total[holding.bytes.tile] += holding.bytes.amount
    return total


def _variables(schedule: Schedule) -> Iterator[tuple[int, Holding]]:
    held = schedule.placement.owners.held
    index = schedule.placement.keys.variable(held.start)
    first, kind = distinct_rows(index, held.label)
    index, tile, amount = index[first], held.label[first], totals(kind, held.size, len(first))
    starts = run_starts(index).tolist()
    for start, stop in zip(starts, [*starts[1:], len(index)], strict=False):
        variable = schedule.variables[index[start]]
        kind_name = (
            "constant" if variable.constant else "temporary" if variable.index in schedule.temporaries else "variable"
        )
        yield (
            variable.index,
            Holding(kind_name, repr(variable.name), variable.source, ByTile(tile[start:stop], amount[start:stop])),
        )


def _vertex_state(schedule: Schedule) -> Ints:
    state = np.zeros(schedule.target.num_tiles, np.int64)
    for step in schedule.steps:
        for group in step.groups if isinstance(step, ComputeStep) else ():
            headers = len(group.scratch) + sum(field.jagged for field in group.codelet._tensors)
            fixed = VERTEX_BYTES + ARRAY_BYTES * headers + sum(values.itemsize for values in group.state.values())
            np.add.at(state, group.tile, fixed)
            for access in group.fields.values():
                np.add.at(state, group.tile[access.vertex], ARRAY_BYTES)
    return state


def _buffers(schedule: Schedule, index: int) -> Iterator[Holding]:
    step = schedule.steps[index]
    for staging in schedule.traffic[index].staging:
        purpose = f"for {staging.access.name} of {step.name!r}"
        yield Holding("exchange buffer", purpose, staging.source, staging.exchange_buffer)
        yield Holding("copy buffer", purpose, staging.source, staging.copy_buffer)
    for group in step.groups if isinstance(step, ComputeStep) else ():
        for field in group.codelet._connected:
            if field.name in group.scratch:
                nbytes = group.scratch[field.name].prod(axis=1) * field.required_dtype.itemsize
                by_tile = ByTile.of(totals(group.tile, nbytes, schedule.target.num_tiles))
                yield Holding("scratch", f"for field {field.name!r} of {step.name!r}", group.source(0), by_tile)
