"""Adds the cycles that codelets return to a step's cost, natively, each time it runs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphflow.buffers import address_of
from graphflow.codelet.pointers import WORD, peek, poke
from graphflow.regions.arrays import Ints, Mask, ints
from graphflow.runtime.interpreter import RETURNED, TILES, add

_VERTICES, _COUNT, _RESULTS, _WORKERS, _FREE_AT, _MULTI_CYCLES, _FIXED, _LEDGER, _MACHINE = range(9)
# A vertex's words. A tile's total is kept with its last vertex.
_NUMBER, _CYCLES, _MULTI, _ENDS_TILE, _VERTEX_TOTAL, _TILE_TOTAL, _VERTEX_WORDS = range(7)


class FixedCycles(NamedTuple):
    """What the model knows of a step before it runs. Vertices are by tile and then in the order added."""

    number: Ints
    tile: Ints
    worker_cycles: Ints
    multi: Mask
    #: Tile cycles: to start a multi-vertex, and of the busiest tile if every codelet returns 0.
    multi_cycles: int
    busiest: int


class Tally:
    def __init__(self, fixed: FixedCycles, workers: int, ledger: int, machine: int) -> None:
        #: By vertex number: what it last returned.
        self.results = np.zeros(len(fixed.number), np.int64)
        ends_tile = np.append(fixed.tile[1:] != fixed.tile[:-1], True)
        self._vertices = np.column_stack(
            [fixed.number, fixed.worker_cycles, fixed.multi, ends_tile, *[self.results] * 2]
        )
        self._free_at = np.zeros(workers, np.int64)
        vertices, results, free_at = map(address_of, (self._vertices, self.results, self._free_at))
        count = len(self.results)
        self.table = ints(
            [[vertices, count, results, workers, free_at, fixed.multi_cycles, fixed.busiest, ledger, machine]]
        )

    def reset(self) -> None:
        self._vertices[:, _VERTEX_TOTAL:] = 0

    def totals(self) -> tuple[Ints, Ints]:
        """So far: each vertex's worker cycles, and each tile's cycles at its last vertex."""
        return self._vertices[:, _VERTEX_TOTAL].copy(), self._vertices[:, _TILE_TOTAL].copy()


def tally(table: int, begin: int, end: int, frame: int) -> None:
    workers, free_at = peek(table, _WORKERS), peek(table, _FREE_AT)
    busiest, alone, shared, started = 0, 0, 0, 0
    for index in range(peek(table, _COUNT)):
        vertex = peek(table, _VERTICES) + index * _VERTEX_WORDS * WORD
        cycles = peek(vertex, _CYCLES) + peek(peek(table, _RESULTS), peek(vertex, _NUMBER))
        add(vertex, _VERTEX_TOTAL, cycles)
        if peek(vertex, _MULTI):
            alone += workers * cycles + peek(table, _MULTI_CYCLES)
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
        if peek(vertex, _ENDS_TILE):
            add(vertex, _TILE_TOTAL, alone + workers * shared)
            busiest = max(busiest, alone + workers * shared)
            alone, shared, started = 0, 0, 0
    add(peek(table, _LEDGER), RETURNED, busiest - peek(table, _FIXED))
    add(peek(table, _MACHINE), TILES, busiest - peek(table, _FIXED))
