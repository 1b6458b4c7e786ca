"""Findings about transfers that the tiles wait for: over the host link, and to or from DRAM."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from graphflow.report.contention import FEWER_BYTES, transfer_remedy
from graphflow.report.dram import busy_cycles, utilisation, wait_in_overlaps
from graphflow.report.profile import Profile
from graphflow.report.records import Finding, StepRecord

#: An Overlap is advised if there is compute to hide this share of the wait.
_HIDABLE = 0.25
#: A link or a tile is named as the limit of transfers if it adds this share of their time.
_LIMITING = 0.15
#: Fetching each thing from DRAM once is worth a finding from this share of the run, as with a model's weights.
_LONG_LOAD = 0.25
#: A traced function has no Overlap of its own to place, so the first advice is what any user can follow.
_KEEP = "Keep the data on the tiles: a narrower dtype or more chips make room. Or, in a graph built by hand,"
_OVERLAP = "move the next block during compute, with gf.Overlap."


def waits(profile: Profile) -> Iterator[Finding]:
    exposed = sorted((step for step in profile.steps if step.cycles.host), key=lambda step: -step.cycles.host)
    # The cycles on the tiles that hide no transfer yet.
    spare = profile.cycles.total - profile.cycles.host - sum(step.hidden_cycles for step in profile.steps)
    yield from _host_link([step for step in exposed if not step.dram_bytes], spare)
    yield from _dram(profile, [step for step in exposed if step.dram_bytes], spare)


def _finding(kind: str, steps: Sequence[StepRecord], at_stake: int, message: str, remedy: str) -> Finding:
    return Finding(kind, message, remedy, steps[0].source, at_stake, 0, 0.0, tuple(step.index for step in steps))


def _waiting(steps: Sequence[StepRecord]) -> int:
    return sum(step.cycles.host for step in steps)


def _once_each(steps: Sequence[StepRecord]) -> bool:
    return all(step.runs == 1 for step in steps) and len({(step.name, step.source) for step in steps}) == len(steps)


def _host_link(steps: Sequence[StepRecord], spare: int) -> Iterator[Finding]:
    # Loading the inputs once and fetching the results once is not a fault.
    if _once_each(steps):
        return
    waiting = _waiting(steps)
    if spare >= _HIDABLE * waiting:
        at_stake = min(waiting, spare)
        hide = "put more of the compute inside the Overlap." if steps[0].hidden_cycles else _OVERLAP
        remedy = f"{_KEEP} {hide}"
    else:
        at_stake = waiting
        remedy = "There is too little compute to hide them. Keep data on the tiles, or move less in fewer transfers."
    message = f"The tiles wait {waiting:,} cycles for transfers, led by {steps[0].name!r}."
    yield _finding("waiting for the host", steps, at_stake, message, remedy)


def _dram(profile: Profile, steps: Sequence[StepRecord], spare: int) -> Iterator[Finding]:
    """A transfer is bound by DRAM if it outlasts the compute of its Overlap, or if no Overlap could hide them all."""
    if not steps:
        return
    everything, outside = _waiting(steps) > spare, profile._outside_overlaps
    bound = [step for step in steps if everything or wait_in_overlaps(step, outside[step.index])]
    bare = [step for step in steps if not everything and outside[step.index] == 1]
    if bound:
        remedy = _dram_remedy(profile, bound)
        if spare >= _HIDABLE * _waiting(bound):
            remedy += f" {spare:,} cycles on the tiles hide no transfer yet, and could inside a gf.Overlap."
        busy = f"DRAM is busy for {busy_cycles(profile.steps) / profile.cycles.total:.0%} of the run. "
        yield _finding("bound by DRAM", bound, _waiting(bound), busy + _dram_message(profile, bound), remedy)
    if bare and (not _once_each(bare) or _waiting(bare) >= _LONG_LOAD * profile.cycles.total):
        hide = _OVERLAP if bare[0].writes else "store each result while the next is computed, with gf.Overlap."
        yield _finding("waiting for DRAM", bare, _waiting(bare), _dram_message(profile, bare), f"{_KEEP} {hide}")


def _dram_message(profile: Profile, steps: Sequence[StepRecord]) -> str:
    moved, busy = sum(step.dram_bytes for step in steps), busy_cycles(steps)
    where = f"{len(steps):,} steps, led by " * (len(steps) > 1) + repr(steps[0].name)
    return (
        f"The tiles wait {_waiting(steps):,} cycles for DRAM in {where}. {'They move' if steps[1:] else 'It moves'} "
        f"{moved:,} bytes, at {utilisation(profile.target, moved, busy):.0%} of DRAM's bandwidth."
    )


def _dram_remedy(profile: Profile, steps: Sequence[StepRecord]) -> str:
    """For whatever limits these transfers: latency, a link, a tile or the channels."""
    target, by_tile = profile.target, dict(profile._data.step_dram)[steps[0].index]
    moved, busy = sum(step.dram_bytes for step in steps), busy_cycles(steps)
    on_channels = busy * utilisation(target, moved, busy) / target.dram_efficiency
    on_links = sum(step.contention_cycles for step in steps)
    # The latency of the routes is not recorded, so it is taken as that of the longest.
    hops = (target.grid.columns + target.grid.rows) * (1 + (target.network == "mesh")) if target.grid else 0
    each = target.dram_latency_cycles + target.exchange_latency_cycles + hops * target.hop_cycles
    latency = min(each * sum(step.runs for step in steps), busy - on_channels - on_links)
    on_tiles = busy - on_channels - on_links - latency
    if 2 * latency >= busy:
        return "Most of that time is latency. Move the data in fewer, larger transfers."
    if max(on_links, on_tiles) < _LIMITING * busy:
        return f"{FEWER_BYTES}. Or use a target with more dram_channels."
    if on_links >= on_tiles:
        return f"A link on the way is the limit, and not the channels. {transfer_remedy(by_tile)}"
    if (used := np.count_nonzero(by_tile.dense())) < target.num_tiles:
        return f"Each tile moves its own part, and this data is on {used:,} of {target.num_tiles:,}. Spread it further."
    return f"The busiest tile or chip takes longer than the channels need. Spread the data evenly. {FEWER_BYTES}."
