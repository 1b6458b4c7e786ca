"""The matrices of the whole run and of the costliest exchanges, each as fine as its share of a budget allows."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array

from graphflow.regions.arrays import Ints, ceil_div, enumerate_counts
from graphflow.report.page.arrays import MOST_INFLATION, Runs
from graphflow.report.profile import Profile
from graphflow.report.records import StepRecord

#: How many distinct exchanges get a matrix of their own.
MOST_MATRICES = 40
#: A broadcast has a pair for every two tiles. To bound the time, this many are listed for one matrix, and for all.
_MOST_PAIRS, _MOST_PAIRS_IN_ALL = 12_000_000, 60_000_000
#: A matrix with more is summed into this many rows: the first figure for the whole run and the first few exchanges.
_FINE_ROWS, _FINE_MATRICES, _COARSE_ROWS = 3000, 6, 368
#: How many of a matrix's largest sizes are named, and how many of the pairs that tie for each.
_HEAVIEST, _TIES = 5, 20


def matrices(profile: Profile, budget: int) -> tuple[dict[str, Any], bytes]:
    """Each one's record, and which steps use which; and their cells, which compress to about `budget` bytes at most.
    The first is the whole run's, and the rest are for one execution of a step."""
    alike: dict[object, list[StepRecord]] = defaultdict(list)
    for step, tiles in zip(profile.steps, profile._data.step_tiles, strict=True):
        if tiles and step.exchanged_bytes:
            alike[tuple(way and way.packed for way in (tiles.fetched, tiles.written_back))].append(step)
    groups = sorted(alike.values(), key=lambda steps: -sum(step.cycles.exchange for step in steps))

    records, packed = [], []
    shown = groups[:MOST_MATRICES]
    for place, (matrix, grain) in enumerate(_finest(profile, groups)):
        record = _figures(matrix, grain, profile.target.tiles_per_chip)
        allowance = budget // (len(shown) + 1 - place if place else 2)
        while True:
            cells = _runs(matrix).exact()
            size = max(len(zlib.compress(cells)), len(cells) // MOST_INFLATION)
            if size <= allowance or matrix.shape[0] == 1:
                break
            matrix, grain = _halved(matrix), 2 * grain
        budget -= size
        records.append(record | {"grain": grain, "rows": matrix.shape[0]})
        packed.append(cells)
    of_step = {step.index: place for place, steps in enumerate(shown, 1) for step in steps}
    return {"matrices": records, "matrixOfStep": of_step}, b"".join(packed)


def _finest(profile: Profile, groups: list[list[StepRecord]]) -> Iterator[tuple[csr_array, int]]:
    """The matrix and its grain: for the whole run, and then for one execution of each of the first groups."""
    tiles, left = profile.target.num_tiles, _MOST_PAIRS_IN_ALL
    whole = [(steps[0], sum(step.runs for step in steps)) for steps in groups]
    wanted = [whole, *([(steps[0], 1)] for steps in groups[:MOST_MATRICES])] if groups else []
    for place, executions in enumerate(wanted):
        if pairs := _pairs(profile, executions, min(left, _MOST_PAIRS)):
            sizes, senders, receivers = pairs
            left -= len(sizes)
            yield coo_array((sizes, (senders, receivers)), (tiles, tiles)).tocsr(), 1
        else:
            step = executions[0][0] if place else None
            grain = ceil_div(tiles, _FINE_ROWS if place <= _FINE_MATRICES else _COARSE_ROWS)
            yield csr_array(profile.exchange_matrix(step, grain) / float(step.runs if step else 1)), grain


def _pairs(profile: Profile, executions: list[tuple[StepRecord, int]], most: int) -> tuple[Ints, ...] | None:
    """The bytes, sender and receiver of each piece that these executions move, unless there are more than `most`."""
    moved = []
    for step, runs in executions:
        tiles = profile._data.step_tiles[step.index]
        for exchange, back in tiles.exchanges if tiles else ():
            moved.append((flows := exchange.flows(), back, runs))
            most -= int(flows.length.sum())
        if most < 0:
            return None
    parts = []
    for flows, back, runs in moved:
        use, rank = enumerate_counts(flows.length)
        piece = flows.first[use] + rank
        ends = flows.owner.astype(np.int32)[piece], flows.user.astype(np.int32)[use]
        parts.append((flows.size[piece] * float(runs), *(ends[::-1] if back else ends)))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _figures(matrix: csr_array, grain: int, tiles_per_chip: int) -> dict[str, Any]:
    """What the page says of a matrix. It is taken before the matrix is binned to fit."""
    cells = matrix.tocoo()
    heaviest = []
    for size in np.unique(cells.data)[::-1][:_HEAVIEST]:
        ties = np.flatnonzero(cells.data == size)
        pairs = np.column_stack([cells.row[ties[:_TIES]], cells.col[ties[:_TIES]]]) * grain
        heaviest.append({"size": float(size), "ties": len(ties), "pairs": pairs.tolist()})
    across = cells.row * grain // tiles_per_chip != cells.col * grain // tiles_per_chip
    return {
        "heaviest": heaviest,
        "pairGrain": grain,
        "fromOtherChips": None if tiles_per_chip % grain else float(cells.data[across].sum()),
    }


def _runs(matrix: csr_array) -> Runs:
    """Of its cells, row by row."""
    cells, rows = matrix.tocoo(), matrix.shape[0]
    filled = cells.row.astype(np.int64) * rows + cells.col
    # A stretch of zeros, which may be empty, stands before each filled cell and after the last.
    lengths, values = np.ones(2 * len(filled) + 1, np.int64), np.zeros(2 * len(filled) + 1)
    lengths[::2], values[1::2] = np.diff(filled, prepend=-1, append=rows * rows) - 1, cells.data
    lengths, values = lengths[lengths > 0], values[lengths > 0]
    merged = Runs.of(values)
    return Runs(np.add.reduceat(lengths, np.cumsum(merged.lengths) - merged.lengths), merged.values)


def _halved(matrix: csr_array) -> csr_array:
    cells, rows = matrix.tocoo(), ceil_div(matrix.shape[0], 2)
    return coo_array((cells.data, (cells.row // 2, cells.col // 2)), (rows, rows)).tocsr()
