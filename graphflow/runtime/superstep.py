"""A compute set as phases on the host, with only the copies that somebody could observe.

Each field is passed in one of three ways:
- in place, if it is contiguous (or a block, for a pitched codelet) and nothing in the step overwrites what it reads;
- from a shared buffer, filled in a phase before any vertex runs, if it is overwritten or several vertices read it;
- from the thread's scratch, gathered just before its vertex runs and scattered just after, while it is in cache.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphflow.compiler.layout import contiguous_views, pitched_views
from graphflow.compiler.schedule import Access, ComputeStep, Group, Schedule
from graphflow.compiler.vertex_table import vertex_table
from graphflow.native.compilation import Native
from graphflow.regions.arrays import Ints, Mask, round_up, run_starts, starts_of, totals
from graphflow.regions.boxes import Boxes
from graphflow.regions.buffers import CACHE_LINE
from graphflow.runtime.copying import CopyTable, moved
from graphflow.runtime.joins import joined
from graphflow.runtime.phases import Call, Chunks, Phases
from graphflow.runtime.watches import watched
from graphflow.switches import enabled

#: A chunk's share of the thread's scratch, unless one vertex needs more. It is meant to stay in the core's own cache.
_SCRATCH_BYTES = 1 << 15
#: About what calling a vertex costs, in bytes touched.
_VERTEX_WEIGHT = 128
#: A cut parts vertices that could be joined, so they get chunks this many times as large.
_JOINED_CHUNKS = 4


def plan_superstep(schedule: Schedule, index: int, variables: Ints, results: int, phases: Phases) -> list[int]:
    """`variables` and `results` are the addresses of the variables, and of the cycles that the vertices return."""

    def cut(group: Group, weight: Ints, total: int) -> Ints:
        return phases.cuts(weight, total * (_JOINED_CHUNKS if group.codelet._joins else 1))

    gathers, chunks = superstep_chunks(schedule, index, variables, results, phases, cut)
    waking: list[Chunks] = []
    for n, part in enumerate(chunks):
        # A result in the scratch would be scattered even if its vertex had not run.
        if (
            part.group
            and is_watched(part.group)
            and (call := part.calls[-1]).kernel == runner_for(schedule, part.group, phases).address
        ):
            more, call = watched(schedule, part.group, call, variables, phases)
            chunks[n], waking = part._replace(calls=[*part.calls[:-1], call]), [*waking, more]
    return phases.add(waking) + phases.copies(gathers) + phases.add(chunks)


def is_watched(group: Group) -> bool:
    """A meter adds to its totals each time that it runs."""
    return bool(group.codelet._watches) and not group.metered and "watches" in enabled()


def runner_for(schedule: Schedule, group: Group, phases: Phases) -> Native:
    return phases.runner(group.codelet, group.signature, schedule.target.workers, group.metered)


def gathers_first(schedule: Schedule, index: int, variables: Ints) -> bool:
    """Whether a compute set or a copy needs a shared buffer."""
    step = schedule.steps[index]
    if isinstance(step, ComputeStep):
        return any(field.shared.any() for field in fields_of(schedule, index, variables).values())
    return bool(schedule.traffic[index].overwritten[step.accesses[0]].any())


def superstep_chunks(
    schedule: Schedule,
    index: int,
    variables: Ints,
    results: int,
    phases: Phases,
    cut: Callable[[Group, Ints, int], Ints],
) -> tuple[list[CopyTable], list[Chunks]]:
    """The copies that fill the shared buffer, and the vertices. `cut` is given their weights and the step's total."""
    step = schedule.steps[index]
    assert isinstance(step, ComputeStep)
    fields = fields_of(schedule, index, variables)
    address = phases.staging(sum(int(field.shared_bytes.sum()) for field in fields.values()))
    gathers = []
    for access, field in fields.items():
        if field.shared.any():
            # In the order that the vertices meet them, so that a prefetch past the end of one is of use.
            views = access.view[np.sort(np.unique(access.view, return_index=True)[1])]
            views = views[field.shared[views]]
            starts = address + starts_of(field.shared_bytes[views])
            field.address[views], address = starts[:-1], int(starts[-1])
            boxes = access.boxes.where(field.shared[access.boxes.item])
            gathers.append(CopyTable.of(boxes, variables, field.address, gather=True))

    weights = [vertex_weights(group) for group in step.groups]
    total = sum(int(weight.sum()) for weight in weights)
    chunks = []
    for group, weight in zip(step.groups, weights, strict=True):
        own = {name: fields[access] for name, access in group.fields.items()}
        cuts, addresses, scratch = _lay_out_scratch(group, own, cut(group, weight, total), phases)
        shapes = {name: field.shape for name, field in own.items()}
        runner, called, rows = runner_for(schedule, group, phases), group, np.arange(len(group))
        # An error, like returned cycles, belongs to one vertex.
        if group.codelet._joins and not (group.returns_cycles or runner.may_raise):
            called, rows = joined(group, addresses, shapes, cuts)
        table = vertex_table(called, addresses, results, phases.keep, shapes)
        table = table if called is group else table[rows]
        calls = [
            *_private_copies(own, scratch, cuts, variables, gather=True),
            Call(runner.address, table, np.searchsorted(rows, cuts)),
            *_private_copies(own, scratch, cuts, variables, gather=False),
        ]
        place = np.add.reduceat(group.tile, cuts[:-1]) / np.diff(cuts)
        chunks.append(Chunks(calls, np.add.reduceat(weight, cuts[:-1]), place, group, first=cuts[:-1]))
    return gathers, chunks


class _Field:
    """How each view of an access is passed."""

    def __init__(self, access: Access, overwritten: Mask, variables: Ints, *, pitched: bool) -> None:
        self.access = access
        contiguous, variable, offset = contiguous_views(access)
        self.variable = variable
        self.address = (variables[variable] if len(variables) else variable) + offset
        blocks, pitches = pitched_views(access) if pitched else (contiguous, access.shape)
        staged = ~(contiguous | blocks) | overwritten | (self.address % access.dtype.itemsize != 0)
        #: By view: the shape that the codelet sees.
        self.shape = np.where((staged | contiguous)[:, None], access.shape, pitches)
        self.shared = staged & (overwritten | (np.bincount(access.view, minlength=len(staged)) > 1))
        self.shared_bytes = _padded(access.view_bytes) * self.shared
        #: By row: whether it is in the thread's scratch, and how far into its vertex's share.
        self.private = (staged & ~self.shared)[access.view]
        self.offset = np.zeros(len(access.view), np.int64)


def fields_of(schedule: Schedule, index: int, variables: Ints) -> dict[Access, _Field]:
    step, overwritten = schedule.steps[index], schedule.traffic[index].overwritten
    assert isinstance(step, ComputeStep)
    return {
        access: _Field(access, overwritten[access], variables, pitched=group.is_pitched(access))
        for group in step.groups
        for access in group.fields.values()
    }


def _padded(nbytes: Ints) -> Ints:
    return np.where(nbytes < CACHE_LINE, round_up(nbytes, 8), round_up(nbytes, CACHE_LINE))


def vertex_weights(group: Group) -> Ints:
    weight = np.full(len(group), _VERTEX_WEIGHT)
    for access in group.fields.values():
        weight += totals(access.vertex, access.touched_bytes, len(group))
    return weight


def _lay_out_scratch(
    group: Group, fields: dict[str, _Field], cuts: Ints, phases: Phases
) -> tuple[Ints, dict[str, Ints], Ints]:
    """The chunks, cut further to fit the scratch; every field's addresses; and where each vertex's scratch starts."""
    everyone = np.arange(len(group))
    wants = {
        name: (f.access.vertex, _padded(f.access.view_bytes)[f.access.view] * f.private) for name, f in fields.items()
    }
    for field in group.codelet._connected:
        if field.name in group.scratch:
            wants[field.name] = (
                everyone,
                _padded(group.scratch[field.name].prod(axis=1) * field.required_dtype.itemsize),
            )

    used = np.zeros(len(group), np.int64)
    offsets = {}
    for name, (vertex, nbytes) in wants.items():
        own = totals(vertex, nbytes, len(group))
        offsets[name] = used[vertex] + starts_of(nbytes)[:-1] - starts_of(own)[vertex]
        used += own
    before = starts_of(used)
    cuts = np.union1d(cuts, run_starts(before[:-1] // _SCRATCH_BYTES))
    phases.scratch_bytes = max(phases.scratch_bytes, int(np.diff(before[cuts]).max()))
    start = ~(before[:-1] - np.repeat(before[cuts[:-1]], np.diff(cuts)))

    addresses = {name: moved(start[vertex], offsets[name]) for name, (vertex, _) in wants.items()}
    for name, planned in fields.items():
        planned.offset = offsets[name]
        addresses[name] = np.where(planned.private, addresses[name], planned.address[planned.access.view])
    return cuts, addresses, start


def _private_copies(
    fields: dict[str, _Field], scratch: Ints, cuts: Ints, variables: Ints, *, gather: bool
) -> list[Call]:
    parts = []
    for field in fields.values():
        access = field.access
        if (access.reads if gather else access.writes) and field.private.any():
            row_of_view = np.full(len(access.shape), -1)
            row_of_view[access.view[field.private]] = np.flatnonzero(field.private)
            boxes = access.boxes.where(row_of_view[access.boxes.item] >= 0)
            row = row_of_view[boxes.item]
            parts.append(replace(boxes, item=access.vertex[row], position=boxes.position + field.offset[row]))
    if not parts:
        return []
    table = CopyTable.of(Boxes.concatenate(parts), variables, scratch, gather=gather)
    return [Call(table.kernel, table.rows, np.searchsorted(table.item, cuts))]
