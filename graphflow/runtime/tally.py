"""Adds the cycles that codelets return to a step's cost, natively, each time it runs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphflow.native.pointers import WORD, add, peek, poke
from graphflow.regions.arrays import Ints, Mask, ints
from graphflow.regions.buffers import address_of
from graphflow.runtime.interpreter import RETURNED, TILES
from graphflow.runtime.kernels import kernel_address
from graphflow.runtime.phases import Call, Chunks, Phases

_VERTICES, _COUNT, _RESULTS, _WORKERS, _FREE_AT, _MULTI_CYCLES, _FIXED, _LEDGER, _MACHINE, _LOG = range(10)
# Whether each tile has one vertex, and they are numbered in the order of their tiles.
_LONE, _WORDS = 10, 11
# A log is its room, how many executions it holds, whether that is all it can, and then each one's busiest tile.
_ROOM, _LOGGED, FULL, _ENTRIES = range(4)
# Each of these is a row with a word for each vertex. A tile's total is kept with its last vertex.
_NUMBER, _CYCLES, _MULTI, _ENDS_TILE, _VERTEX_TOTAL, _TILE_TOTAL = range(6)


class FixedCycles(NamedTuple):
    """What the model knows of a step before it runs. Vertices are by tile and then in the order added."""

    number: Ints
    tile: Ints
    worker_cycles: Ints
    multi: Mask
    #: Tile cycles: to start a multi-vertex, and of the busiest tile as the model has already charged it.
    multi_cycles: int
    busiest: int
    #: As `ComputeStep.meters`.
    meters: list[tuple[int, int, int]]
    #: If these are one rank's vertices: how many the step has in all, and how many executions to log. The busiest
    #: tile of each goes in the log, and not in the ledger, because another rank may have a busier one.
    everyone: int = 0
    log_length: int = 0

    def some(self, kept: Mask, log_length: int) -> FixedCycles:
        columns = (column[kept] for column in (self.number, self.tile, self.worker_cycles, self.multi))
        return FixedCycles(*columns, self.multi_cycles, self.busiest, self.meters, len(kept), log_length)  # type: ignore[arg-type,call-arg]


class Tally:
    def __init__(self, fixed: FixedCycles, workers: int, ledger: int, machine: int) -> None:
        #: By vertex number, what it last returned; and then the meters' totals, of which few pages are ever touched.
        ends = [first + rows * columns for first, rows, columns in fixed.meters]
        self.results = np.zeros(max([fixed.everyone or len(fixed.number), *ends]), np.int64)
        self._meters = [self.results[first:][: rows * n].reshape(rows, n) for first, rows, n in fixed.meters]
        ends_tile, zeros = np.diff(fixed.tile, append=-1) != 0, np.zeros_like(fixed.number)
        self._vertices = np.stack([fixed.number, fixed.worker_cycles, fixed.multi, ends_tile, zeros, zeros])
        self._free_at, self.log = np.zeros(workers, np.int64), np.zeros(_ENTRIES + fixed.log_length, np.int64)
        self.log[_ROOM] = fixed.log_length
        vertices, results, free_at, log = map(address_of, (self._vertices, self.results, self._free_at, self.log))
        lone = ends_tile.all() and not np.any(np.diff(fixed.number) - 1)
        prices = fixed.multi_cycles, fixed.busiest
        self.table = ints([[vertices, len(zeros), results, workers, free_at, *prices, ledger, machine, log, lone]])

    def deferred(self) -> tuple[int, Ints, Ints]:
        """For an execution that is added up later: how far to shift its results, its row of a table, and where they
        then are, which must be kept alive."""
        results, row = np.zeros(self._vertices.shape[1], np.int64), self.table[0].copy()
        row[_RESULTS] = address_of(results)
        return address_of(results) - address_of(self.results), row, results

    def take_log(self) -> Ints:
        entries = self.log[_ENTRIES:][: self.log[_LOGGED]].copy()
        self.log[[_LOGGED, FULL]] = 0
        return entries

    def reset(self) -> None:
        self._vertices[_VERTEX_TOTAL:] = 0
        for meter in self._meters:
            meter[meter.any(axis=1)] = 0

    def counts(self) -> Ints:
        """So far: the counters of each metered group, end to end."""
        return np.concatenate([np.zeros(0, np.int64), *(meter.sum(axis=0) for meter in self._meters)])

    def totals(self) -> tuple[Ints, Ints]:
        """So far: each vertex's worker cycles, and each tile's cycles at its last vertex."""
        return self._vertices[_VERTEX_TOTAL].copy(), self._vertices[_TILE_TOTAL].copy()


def adding_up(table: Ints, phases: Phases) -> list[int]:
    """The phase that adds up each execution in a table."""
    if not len(table):
        return []
    return phases.add([Chunks([Call(kernel_address(tally), table, ints([0, len(table)]))], ints([1]), ints([0]))])


def tally(table: int, begin: int, end: int, frame: int) -> None:
    for row in range(begin, end):
        _add_up(table + row * _WORDS * WORD)


def _add_lone_vertices(table: int) -> int:
    """`_add_vertices` where no worker is shared, in a loop that the host can vectorise."""
    count, workers, multi_cycles = peek(table, _COUNT), peek(table, _WORKERS), peek(table, _MULTI_CYCLES)
    vertices, busiest = peek(table, _VERTICES), 0
    results = peek(table, _RESULTS) + WORD * peek(vertices, _NUMBER * count) if count else 0
    for index in range(count):
        cycles = peek(vertices, _CYCLES * count + index) + peek(results, index)
        tile = workers * cycles + (multi_cycles if peek(vertices, _MULTI * count + index) else 0)
        add(vertices, _VERTEX_TOTAL * count + index, cycles)
        add(vertices, _TILE_TOTAL * count + index, tile)
        busiest = max(busiest, tile)
    return busiest


def _add_vertices(table: int) -> int:
    """Adds to the totals of each vertex and tile, and returns the cycles of the busiest tile."""
    count, workers, free_at = peek(table, _COUNT), peek(table, _WORKERS), peek(table, _FREE_AT)
    vertices, results, multi_cycles = peek(table, _VERTICES), peek(table, _RESULTS), peek(table, _MULTI_CYCLES)
    busiest, alone, shared, started = 0, 0, 0, 0
    for index in range(count):
        vertex = vertices + index * WORD
        cycles = peek(vertex, _CYCLES * count) + peek(results, peek(vertex, _NUMBER * count))
        add(vertex, _VERTEX_TOTAL * count, cycles)
        if peek(vertex, _MULTI * count):
            alone += workers * cycles + multi_cycles
        else:
            worker = started
            if started < workers:
                started += 1
            else:
                worker = 0
                for other in range(1, workers):
                    worker = other if peek(free_at, other) < peek(free_at, worker) else worker
                cycles += peek(free_at, worker)
            poke(free_at, worker, cycles)
            shared = max(shared, cycles)
        if peek(vertex, _ENDS_TILE * count):
            add(vertex, _TILE_TOTAL * count, alone + workers * shared)
            busiest = max(busiest, alone + workers * shared)
            alone, shared, started = 0, 0, 0
    return busiest


def _add_up(table: int) -> None:
    busiest = _add_lone_vertices(table) if peek(table, _LONE) else _add_vertices(table)
    log = peek(table, _LOG)
    if peek(log, _ROOM):
        poke(log, _ENTRIES + peek(log, _LOGGED), busiest)
        add(log, _LOGGED, 1)
        poke(log, FULL, peek(log, _LOGGED) == peek(log, _ROOM))
    else:
        add(peek(table, _LEDGER), RETURNED, busiest - peek(table, _FIXED))
        add(peek(table, _MACHINE), TILES, busiest - peek(table, _FIXED))
