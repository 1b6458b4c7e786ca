"""The finding for a link of a mesh that a step waits for."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from graphflow.model.tile_values import TileValues
from graphflow.report.dram import wait_in_overlaps
from graphflow.report.links import Link, busiest, moving_cycles
from graphflow.report.profile import Profile
from graphflow.report.records import Finding
from graphflow.target import Target

#: A link is hot if it adds this share of the time that a step spends moving data.
_HOT = 0.2
FEWER_BYTES = "Move fewer bytes: narrow the dtype, or do more with each fetch, by a larger batch or larger blocks"


def hot_links(profile: Profile) -> Iterator[Finding]:
    if not profile.target.grid:
        return
    target, dram = profile.target, dict(profile._data.step_dram)
    hottest = cache(lambda loads: busiest(*loads.runs)[0])
    for index, loads in profile._data.step_links:
        step = profile.steps[index]
        # What an Overlap hides is not at stake.
        bare = profile._outside_overlaps[index] if index in dram else 1
        at_stake = round(bare * step.contention_cycles)
        at_stake += min(step.contention_cycles - at_stake, wait_in_overlaps(step, bare))
        if not at_stake or step.contention_cycles < _HOT * moving_cycles(step):
            continue
        position, nbytes = hottest(loads)
        yield Finding(
            "hot link",
            f"In {'each run of ' * (step.runs > 1)}{step.name!r}, the link {Link.at(target, position).name(target)} "
            f"carries {nbytes:,} bytes. That takes {step.contention_cycles / step.runs:,.0f} cycles longer than "
            f"{'DRAM and the tiles need' if index in dram else 'the busiest tile needs'}.",
            transfer_remedy(dram[index]) if index in dram else _exchange_remedy(target),
            step.source,
            at_stake,
            0,
            0.0,
            (index,),
        )


def transfer_remedy(by_tile: TileValues) -> str:
    lengths, nbytes = by_tile.runs
    on_most = 2 * lengths[nbytes > 0].sum() > lengths.sum()
    first = FEWER_BYTES if on_most else "Spread the tensor over tiles in more rows and columns"
    return f"{first}. Or use a target with its dram_routers in more rows and columns, or more link_bytes_per_cycle."


def _exchange_remedy(target: Target) -> str:
    assert target.grid
    if target.network == "mesh":
        advice = "Put tiles that exchange next to each other, so that fewer routes share a link."
    elif target.networks == 1:
        advice = "Send to the next tile along a row or down a column, since the links go only that way."
    else:
        advice = (
            "The two networks go opposite ways round each row and column, so even neighbours load the whole ring. "
            "Exchange fewer bytes, or spread the tiles that exchange over more rows and columns."
        )
    width = target.grid.width
    return (
        f"{advice} A chip's tile t is in row t // {width} and column t % {width}. "
        "Or use a target with more link_bytes_per_cycle."
    )
