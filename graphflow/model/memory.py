"""What each tile holds at each step, and at its peak."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphflow.compiler.schedule import ByTile, ComputeStep, Schedule
from graphflow.model.tile_values import TileValues
from graphflow.regions.arrays import Ints, distinct_rows, run_starts, totals
from graphflow.source import SourceLine

#: Vertex state is a code pointer, the state values, a pointer and a size for each array, and the same for each list.
VERTEX_BYTES, ARRAY_BYTES = 4, 8

Live = tuple[tuple[int, int], ...] | None


class Holding(NamedTuple):
    kind: str
    #: A variable's name; or what a buffer is for.
    name: str
    source: SourceLine | None
    bytes: TileValues
    #: The half-open ranges of steps during which it is held, or None for always.
    live: Live = None


@dataclass(frozen=True, eq=False)
class Memory:
    holdings: tuple[Holding, ...]
    #: The position among those of each variable that has a tile.
    of_variable: dict[int, int]
    #: By tile: the most that it holds, and the first step at which it does.
    per_tile: Ints
    peak_step: Ints


def tile_memory(schedule: Schedule) -> Memory:
    tiles = schedule.target.num_tiles
    variables = dict(_variables(schedule))
    holdings = (
        *variables.values(),
        Holding("code and stacks", "", None, TileValues.of(np.full(tiles, schedule.target.reserved_bytes))),
        Holding("vertex state", "", None, TileValues.of(_vertex_state(schedule))),
        *(holding for step in range(len(schedule.steps)) for holding in _buffers(schedule, step)),
    )
    peak, peak_step = np.zeros(tiles, np.int64), np.zeros(tiles, np.int64)
    for step, held in enumerate(occupancy([(h.bytes, h.live) for h in holdings], max(1, len(schedule.steps)))):
        peak_step[held > peak] = step
        np.maximum(peak, held, out=peak)
    return Memory(holdings, {variable: place for place, variable in enumerate(variables)}, peak, peak_step)


def occupancy(holdings: Sequence[tuple[TileValues, Live]], steps: int) -> Iterator[Ints]:
    """Each tile's bytes during each step in turn, in an array that is reused."""
    changes: dict[int, list[tuple[int, TileValues]]] = defaultdict(list)
    for values, during in holdings:
        for first, stop in [(0, steps)] if during is None else during:
            changes[first].append((1, values))
            changes[stop].append((-1, values))
    held = holdings[0][0].dense() * 0
    for step in range(steps):
        for sign, values in changes.pop(step, ()):
            held += sign * values.dense()
        yield held


def _stretches(steps: Sequence[int]) -> Live:
    """Ascending steps as half-open ranges."""
    found: list[tuple[int, int]] = []
    for step in steps:
        found.append((found.pop()[0] if found and found[-1][1] == step else step, step + 1))
    return tuple(found)


def _variables(schedule: Schedule) -> Iterator[tuple[int, Holding]]:
    live: dict[int, list[int]] = {index: [] for index in schedule.temporaries}
    for step, temporaries in enumerate(schedule.live_temporaries):
        for temporary in temporaries:
            live[temporary].append(step)
    held = schedule.placement.owners.held
    index = schedule.placement.keys.variable(held.start)
    first, kind = distinct_rows(index, held.label)
    index, tile, amount = index[first], held.label[first], totals(kind, held.size, len(first))
    starts = run_starts(index).tolist()
    for start, stop in zip(starts, [*starts[1:], len(index)], strict=False):
        variable = schedule.variables[index[start]]
        steps = _stretches(live[variable.index]) if variable.index in live else None
        kind_name = "constant" if variable.constant else "variable" if steps is None else "temporary"
        values = TileValues.at(tile[start:stop], amount[start:stop], schedule.target.num_tiles)
        yield variable.index, Holding(kind_name, variable.name, variable.source, values, steps)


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
    step, tiles = schedule.steps[index], schedule.target.num_tiles
    buffers = [
        (kind, staging.access.name, staging.source, by_tile)
        for staging in schedule.traffic[index].staging
        for kind, by_tile in (("exchange buffer", staging.exchange_buffer), ("copy buffer", staging.copy_buffer))
    ]
    for group in step.groups if isinstance(step, ComputeStep) else ():
        for field in group.codelet._connected:
            if field.name in group.scratch:
                nbytes = group.scratch[field.name].prod(axis=1) * field.required_dtype.itemsize
                by_tile = ByTile.of(totals(group.tile, nbytes, tiles))
                buffers.append(("scratch", f"field {field.name!r}", group.source(0), by_tile))
    for kind, purpose, source, by_tile in buffers:
        if len(by_tile.tile):
            yield Holding(
                kind, f"{purpose} of {step.name!r}", source, TileValues.at(*by_tile, tiles), ((index, index + 1),)
            )
