"""The cycles of one exchange: those of its busiest tile or link."""

from __future__ import annotations

import math
from typing import NamedTuple

from graphflow.regions.arrays import totals
from graphflow.regions.intervals import Intervals
from graphflow.regions.owners import Owners
from graphflow.target import Target

WORD_BYTES = 4


class ExchangeCost(NamedTuple):
    sync: int
    cycles: int


def exchange_cost(moved: Intervals, owners: Owners, target: Target) -> ExchangeCost:
    """`moved` passes between the tiles that label it and its owners. A tile sends and receives at once and at one
    rate, so the direction does not matter; an owner handles a byte once, however many tiles take it."""
    if not len(moved):
        return ExchangeCost(target.sync_cycles, 0)
    far_words = totals(moved.label, owners.words(moved, WORD_BYTES), target.num_tiles)
    pieces, owner = owners.split(moved.unlabelled().union())
    owner_words = totals(owner, -(-pieces.size // WORD_BYTES), target.num_tiles)
    on_chip = math.ceil(WORD_BYTES * int(max(far_words.max(), owner_words.max())) / target.exchange_bytes_per_cycle)

    link_bytes = _busiest_link_bytes(moved, owners, target) if target.chips > 1 else 0
    if not link_bytes:
        return ExchangeCost(target.sync_cycles, target.exchange_latency_cycles + on_chip)
    on_link = math.ceil(link_bytes / target.chip_link_bytes_per_second * target.clock_hz)
    latency = target.exchange_latency_cycles + math.ceil(target.chip_link_latency_seconds * target.clock_hz)
    return ExchangeCost(target.chip_sync_cycles, latency + max(on_chip, on_link))


def _busiest_link_bytes(moved: Intervals, owners: Owners, target: Target) -> int:
    """A byte crosses once for each other chip that takes it."""
    pieces, owner = owners.split(moved.labelled(moved.label // target.tiles_per_chip).union())
    owner_chip = owner // target.tiles_per_chip
    crossing = pieces.size * (owner_chip != pieces.label)
    return int(max(totals(chip, crossing, target.chips).max() for chip in (pieces.label, owner_chip)))
