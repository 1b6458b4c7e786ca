"""The matrices of the whole run and of the costliest exchanges, each as fine as its share of a budget allows."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from graphflow.regions.arrays import Array, ceil_div
from graphflow.report.page.arrays import Runs
from graphflow.report.profile import Profile
from graphflow.report.records import StepRecord

#: How many distinct exchanges get a matrix of their own.
MOST_MATRICES = 40
#: The most rows for the whole run and the first few exchanges, and for the rest. These bound the time to build them.
_FINE_ROWS, _FINE_MATRICES, _COARSE_ROWS = 1472, 6, 368


def matrices(profile: Profile, budget: int) -> tuple[dict[str, Any], bytes]:
    """Each one's grain and rows, and which steps use which; and their cells. The first is the whole run's, and the rest
    are for one execution of a step."""
    alike: dict[object, list[StepRecord]] = defaultdict(list)
    for step, tiles in zip(profile.steps, profile._data.step_tiles, strict=True):
        if tiles and step.exchanged_bytes:
            alike[tuple(way and way.packed for way in (tiles.fetched, tiles.written_back))].append(step)
    groups = sorted(alike.values(), key=lambda steps: -sum(step.cycles.exchange for step in steps))[:MOST_MATRICES]

    shapes, packed = [], []
    of_step: dict[int, int] = {}
    for place, steps in enumerate([[], *groups] if groups else []):
        grain = ceil_div(profile.target.num_tiles, _FINE_ROWS if place <= _FINE_MATRICES else _COARSE_ROWS)
        matrix = profile.exchange_matrix(steps[0] if steps else None, grain)
        if steps:
            matrix //= matrix.dtype.type(steps[0].runs)
        allowance = budget // (len(groups) + 1 - place if steps else 2)
        while len(cells := Runs.of(matrix.ravel()).exact()) > allowance and len(matrix) > 1:
            matrix, grain = _halved(matrix), 2 * grain
        budget -= len(cells)
        shapes.append({"grain": grain, "rows": len(matrix)})
        packed.append(cells)
        of_step |= {step.index: place for step in steps}
    return {"matrices": shapes, "matrixOfStep": of_step}, b"".join(packed)


def _halved(matrix: Array) -> Array:
    even = np.pad(matrix, (0, len(matrix) % 2))
    rows = even[::2] + even[1::2]
    return rows[:, ::2] + rows[:, 1::2]
