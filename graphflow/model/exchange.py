"""The cycles of one exchange: those of its busiest tile, bus or link."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphflow.regions.arrays import Ints, totals
from graphflow.regions.intervals import Intervals
from graphflow.regions.owners import Owners
from graphflow.target import Target

WORD_BYTES = 4


class ExchangeCost(NamedTuple):
    sync: int
    cycles: int
    #: By tile.
    busy: Ints
    sent: Ints
    received: Ints
    #: The bytes that pass between chips, and the cycles that they add.
    crossing_bytes: int = 0
    crossing_cycles: int = 0


def exchange_cost(moved: Intervals, owners: Owners, target: Target, *, from_owners: bool) -> ExchangeCost:
    """`moved` passes between the tiles that label it and its owners. A tile sends and receives at once, and an owner
    handles a byte once, however many tiles take it."""
    tiles, on_bus = target.num_tiles, target.tiles_per_bus
    if not len(moved):
        nothing = np.zeros(tiles, np.int64)
        return ExchangeCost(target.sync_cycles, 0, nothing, nothing, nothing)
    pieces, owner = owners.split(moved.unlabelled().union())
    owned = pieces.labelled(owner)
    sent, received = (owned, moved) if from_owners else (moved, owned)

    def words(keys: Intervals, width: int = 1) -> Ints:
        return totals(keys.label, owners.words(keys, width * WORD_BYTES), tiles)

    # A bus carries a word a cycle for each of its tiles. One tile may take all those words if they are consecutive,
    # and its neighbours may take the same ones.
    receiving = words(received, on_bus)
    if on_bus > 1:
        on_each_bus = words(received.labelled(received.label // on_bus).union())
        receiving = np.maximum(receiving, -(-on_each_bus[np.arange(tiles) // on_bus] // on_bus) * (receiving > 0))
    moving = np.ceil(WORD_BYTES * np.maximum(words(sent), receiving) / target.exchange_bytes_per_cycle)
    busy = (moving + target.exchange_latency_cycles * (moving > 0)).astype(np.int64)
    cost = ExchangeCost(
        target.sync_cycles, int(busy.max()), busy, sent.sizes_by_label(tiles), received.sizes_by_label(tiles)
    )
    return _across_chips(cost, moved, owners, target) if target.chips > 1 else cost


def _across_chips(on_chip: ExchangeCost, moved: Intervals, owners: Owners, target: Target) -> ExchangeCost:
    """A byte crosses once for each other chip that takes it."""
    pieces, owner = owners.split(moved.labelled(moved.label // target.tiles_per_chip).union())
    owner_chip = owner // target.tiles_per_chip
    crossing = pieces.size * (owner_chip != pieces.label)
    if not crossing.any():
        return on_chip
    busiest = max(int(totals(chip, crossing, target.chips).max()) for chip in (pieces.label, owner_chip))
    on_link = target.exchange_latency_cycles + math.ceil(busiest / target.chip_link_bytes_per_second * target.clock_hz)
    cycles = math.ceil(target.chip_link_latency_seconds * target.clock_hz) + max(on_chip.cycles, on_link)
    return on_chip._replace(
        sync=target.chip_sync_cycles,
        cycles=cycles,
        crossing_bytes=int(crossing.sum()),
        crossing_cycles=max(0, target.chip_sync_cycles + cycles - on_chip.sync - on_chip.cycles),
    )
