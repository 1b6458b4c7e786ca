"""Skips vertices that would only repeat themselves, for codelets that say which fields to watch.

A vertex that leaves its watched fields as it found them falls *asleep*, and the cycles that it last returned stand.
Before each step, those fields are compared with a copy, and a word that differs wakes every vertex that has it.
Where that wakes many, watching costs more than it saves, and *pauses* for some steps.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphflow.compiler.schedule import Access, Group, Schedule
from graphflow.native.pointers import (
    EXCEPTION,
    STATUS,
    WORD,
    call_kernel,
    copy_bytes,
    lines_differ,
    peek,
    poke,
    rethrow,
)
from graphflow.regions.arrays import Ints, distinct_rows, enumerate_counts, ints
from graphflow.regions.buffers import CACHE_LINE, aligned_zeros
from graphflow.runtime.kernels import kernel_address
from graphflow.runtime.phases import Call, Chunks, Phases

# The addresses that both kernels need. Each of the two lists is its starts, and then its items. An item is a vertex
# or a line, above a bit for each word of the line that the vertex has.
_WORDS = CACHE_LINE // WORD
_RUNNER, _ROWS, _AWAKE, _LINES, _COPIES, _WATCHERS, _WRITTEN = 0, 1, 2, 3, 4, 5, 7
# Then the number of vertices, the steps that are left of a pause, and the length of the next.
_VERTICES, _PAUSED, _NEXT_PAUSE = 9, 10, 11
#: Watching pauses if a step wakes over one vertex in this many. Pauses in a row double, up to the longest.
_FEW, _LONGEST_PAUSE = 8, 64


def watched(schedule: Schedule, group: Group, call: Call, variables: Ints, phases: Phases) -> tuple[Chunks, Call]:
    """What wakes the group's vertices, and `call` for only those that are awake."""
    parts = [_words_of(schedule, group.fields[name], variables) for name in group.codelet._watches]
    vertex, word, writes = np.concatenate(parts, axis=1)
    lines, line = np.unique(word // _WORDS, return_inverse=True)
    bit, own = 1 << word % _WORDS, writes > 0
    watchers, written = _lists(line, vertex, bit, len(lines)), _lists(vertex[own], line[own], bit[own], len(group))
    arrays = call.table, np.ones(len(group), np.int64), lines * CACHE_LINE, aligned_zeros(CACHE_LINE * len(lines))
    table = ints([call.kernel, *map(phases.keep, (*arrays, *watchers, *written)), len(group), 0, 1])
    waking = Chunks([Call(kernel_address(_wake), table, ints([0, len(lines)]))], ints([1]), ints([0]))
    return waking, Call(kernel_address(_run_awake), table, call.cuts)


def _words_of(schedule: Schedule, access: Access, variables: Ints) -> Ints:
    """Three rows: a vertex, a word that it touches (its address, in words), and whether it may write there."""
    boxes = access.touched.where(~schedule.placement.has_data[access.touched.space])
    runs = replace(boxes, offset=boxes.offset + variables[boxes.space]).intervals()
    runs = runs.sorted_by_label().select(access.region)
    first = runs.start // WORD
    run, further = enumerate_counts((runs.stop - 1) // WORD + 1 - first)
    return ints([access.vertex[runs.label[run]], first[run] + further, np.full(len(run), access.writes)])


def _lists(owner: Ints, item: Ints, bit: Ints, owners: int) -> tuple[Ints, Ints]:
    rows, kind = distinct_rows(owner, item)
    items = item[rows] << _WORDS
    np.bitwise_or.at(items, kind, bit)
    return np.searchsorted(owner[rows], np.arange(owners + 1)), items


def _wake(watch: int, begin: int, end: int, frame: int) -> None:
    paused, pause = peek(watch, _PAUSED), peek(watch, _NEXT_PAUSE)
    poke(watch, _PAUSED, max(0, paused - 1))
    if paused > 1:
        return
    many = _wake_watchers(watch, end) * _FEW > peek(watch, _VERTICES)
    if paused:
        for vertex in range(peek(watch, _VERTICES)):
            poke(peek(watch, _AWAKE), vertex, 1)
    else:
        poke(watch, _PAUSED, pause * many)
        poke(watch, _NEXT_PAUSE, min(2 * pause, _LONGEST_PAUSE) if many else 1)


def _wake_watchers(watch: int, count: int) -> int:
    """Brings the copies of that many lines up to date. Returns how often a change was a vertex's."""
    lines, copies, awake = peek(watch, _LINES), peek(watch, _COPIES), peek(watch, _AWAKE)
    starts, vertices, woken = peek(watch, _WATCHERS), peek(watch, _WATCHERS + 1), 0
    for line in range(count):
        changed = lines_differ(peek(lines, line), copies + line * CACHE_LINE)
        if changed:
            copy_bytes(copies + line * CACHE_LINE, peek(lines, line), CACHE_LINE)
            for at in range(peek(starts, line), peek(starts, line + 1)):
                if peek(vertices, at) & changed:
                    poke(awake, peek(vertices, at) >> _WORDS, 1)
                    woken += 1
    return woken


def _run(watch: int, begin: int, end: int, frame: int) -> None:
    if call_kernel(peek(watch, _RUNNER), peek(watch, _ROWS), begin, end, frame):
        rethrow(peek(frame, STATUS), peek(frame, EXCEPTION))


def _run_awake(watch: int, begin: int, end: int, frame: int) -> None:
    if peek(watch, _PAUSED):
        _run(watch, begin, end, frame)
        return
    awake, anyone = peek(watch, _AWAKE), 0
    for vertex in range(begin, end):
        anyone |= peek(awake, vertex)
    for vertex in range(begin, end if anyone else begin):
        if peek(awake, vertex):
            _run(watch, vertex, vertex + 1, frame)
            # Another step may undo a change before the next comparison could see it.
            poke(awake, vertex, _has_written(watch, vertex))


def _has_written(watch: int, vertex: int) -> bool:
    starts, written = peek(watch, _WRITTEN), peek(watch, _WRITTEN + 1)
    for at in range(peek(starts, vertex), peek(starts, vertex + 1)):
        line = peek(written, at) >> _WORDS
        if lines_differ(peek(peek(watch, _LINES), line), peek(watch, _COPIES) + line * CACHE_LINE) & peek(written, at):
            return True
    return False
