"""The link loads of the whole run and of the steps, each as fine as a budget allows, and each chip's DRAM bytes."""

from __future__ import annotations

import math
import zlib
from collections import defaultdict
from typing import Any

import numpy as np

from graphflow.model.routes import link_shape
from graphflow.model.tile_values import TileValues
from graphflow.regions.arrays import Array, starts_of
from graphflow.report.links import busiest, moving_cycles
from graphflow.report.page.arrays import MOST_INFLATION, Runs
from graphflow.report.profile import Profile
from graphflow.report.records import StepRecord

#: How many of the busiest links are named. They are found before any binning.
_BUSIEST = 8
#: To bound the time, this many links are drawn over all the steps.
_MOST_LINKS_IN_ALL = 60_000_000
#: The whole run may take this part of the budget, and a step this part of what is left.
_WHOLE_SHARE, _STEP_SHARE = 1 / 2, 1 / 12


def link_loads(profile: Profile, budget: int) -> tuple[dict[str, Any], bytes]:
    """Each distinct load's record, and which steps have which; and the loads, which compress to about `budget` bytes
    at most. The first is the whole run's, and the rest are for one execution of a step."""
    if not profile.target.grid:
        return {}, b""
    alike: dict[TileValues, list[StepRecord]] = defaultdict(list)
    for index, loads in profile._data.step_links:
        if profile.steps[index].runs:
            alike[loads].append(profile.steps[index])
    leading = {finding.steps[0] for finding in profile.findings if finding.steps}

    def importance(loads: TileValues) -> tuple[bool, int]:
        return any(step.index in leading for step in alike[loads]), sum(map(moving_cycles, alike[loads]))

    order, shape = sorted(alike, key=importance, reverse=True), link_shape(profile.target)
    records: list[dict[str, Any]] = []
    packed: list[bytes] = []
    for place, runs in enumerate([Runs.of(profile.link_bytes().ravel()), *(Runs(*loads.runs) for loads in order)]):
        records.append({"busiest": busiest(*runs, _BUSIEST)})
        if place * math.prod(shape) > _MOST_LINKS_IN_ALL:
            continue
        if fitted := _fitted(runs, shape, budget * (_STEP_SHARE if place else _WHOLE_SHARE)):
            cells, size, grain = fitted
            records[-1] |= {"cells": len(packed), "grain": grain}
            packed.append(cells)
            budget -= size
    of_step = {step.index: place for place, loads in enumerate(order, 1) for step in alike[loads]}
    return {"loads": records, "loadsOfStep": of_step}, b"".join(packed)


def _fitted(runs: Runs, shape: tuple[int, ...], allowance: float) -> tuple[bytes, int, int] | None:
    """Packed, with the size that it compresses to, and the side of the squares of routers that share a value."""
    loads, grain = np.repeat(runs.values, runs.lengths).reshape(shape), 1
    while True:
        cells = Runs.of(loads.ravel()).exact()
        size = max(len(zlib.compress(cells, 3)), len(cells) // MOST_INFLATION)
        if size <= allowance:
            return cells, size, grain
        if loads.shape[-2:] == (1, 1):
            return None
        side = max(2, int(math.sqrt(size / max(allowance, 1))))
        loads, grain = _binned(loads, side), side * grain


def _binned(loads: Array, side: int) -> Array:
    """The most in each square, because an exchange waits for its busiest link."""
    for axis in (-2, -1):
        loads = np.maximum.reduceat(loads, np.arange(0, loads.shape[axis], side), axis)
    return loads


def dram_by_chip(profile: Profile) -> dict[str, Any]:
    """Each chip's bytes in one execution, as the first chip and the bytes of each run of equals."""
    places: dict[TileValues, int] = {}
    of_step = {index: places.setdefault(by_tile, len(places)) for index, by_tile in profile._data.step_dram}
    runs = (Runs.of(by_tile.dense().reshape(profile.target.chips, -1).sum(axis=1)) for by_tile in places)
    chips = [(starts_of(lengths)[:-1].tolist(), values.tolist()) for lengths, values in runs]
    return {"dramByChip": chips, "dramOfStep": of_step}
