"""The search for a target that holds a job."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import graphflow as gf
from graphflow.host.cuts import ceil_div

#: The search gives up beyond this.
MOST_TILES = 1 << 21


def chips_needed(
    build: Callable[[gf.Graph], Mapping[str, gf.Program]], profile: gf.Profile, comm: Any
) -> tuple[int | None, str]:
    """How many chips would hold the job, and that as advice. The number is checked by building it for them."""
    target = profile.target
    room = target.usable_bytes
    if room <= 0:
        return (
            None,
            f"No number of chips would hold it: code and stacks take {target.reserved_bytes:,} bytes of each tile.",
        )

    def fullest(chips: int) -> int:
        graph = gf.Graph(replace(target, chips=chips))
        try:
            return int(gf.estimate(graph, build(graph), comm=comm).memory_per_tile.max())
        except gf.TileMemoryError as error:
            return int(error.profile.memory_per_tile.max())

    total = int((profile.memory_per_tile - target.reserved_bytes).sum())
    too_few, enough = target.chips, max(target.chips + 1, ceil_div(total, room * target.tiles_per_chip))
    most = MOST_TILES // target.tiles_per_chip
    least = at_first = int(profile.memory_per_tile.max())
    stalls = 0
    while enough <= most and stalls < 3 and (needed := fullest(enough)) > target.bytes_per_tile:
        least, stalls = min(least, needed), stalls + 1 if needed >= least else 0
        too_few, enough = enough, 2 * enough
    if enough > most or stalls == 3:
        return None, f"More chips would not hold it, with tiles this small. Raise --bytes-per-tile to {at_first}."
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if fullest(middle) <= target.bytes_per_tile else (middle, enough)
    return enough, f"It does not fit. {enough:,} chips would hold it: use --chips {enough}."
