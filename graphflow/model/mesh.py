"""An exchange on a mesh or a torus lasts as long as its busiest link or tile, after its longest route's latency."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphflow.model.flows import flows_by_piece
from graphflow.model.multicast import Messages, messages_to_users, places
from graphflow.model.routes import Leg, in_rectangles, routed
from graphflow.regions.arrays import Array, Ints, ceil_div, distinct_rows, ints, run_starts, starts_of, totals
from graphflow.regions.intervals import Intervals
from graphflow.regions.owners import Owners
from graphflow.target import Target

#: Without multicast, this many pairs of tiles are in memory at a time.
_SLAB = 1 << 21


class MeshLoad(NamedTuple):
    #: By tile and on one network: the bytes and the packets that it sends, those that it receives, and the answers that
    #: it awaits to its multicasts.
    on_tiles: Ints
    #: The bytes on each link, as `routes.link_shape` has them.
    links: Ints
    hops: int

    def plus(self, other: MeshLoad) -> MeshLoad:
        return MeshLoad(self.on_tiles + other.on_tiles, self.links + other.links, max(self.hops, other.hops))

    def tile_cycles(self, target: Target) -> Array:
        """A tile sends and receives at once."""
        sent, packets_out, received, packets_in, answers = self.on_tiles
        sending = port_cycles(target, sent, packets_out) + answers * target.multicast_receiver_cycles
        return np.ceil(np.maximum(sending, port_cycles(target, received, packets_in)))

    def link_cycles(self, target: Target) -> int:
        return int(np.ceil(self.links.max() / target.link_bytes_per_cycle))

    def latency(self, target: Target) -> int:
        return target.exchange_latency_cycles + int(np.ceil(self.hops * target.hop_cycles))


def port_cycles(target: Target, nbytes: Array, packets: Array) -> Array:
    """For a tile to send or to receive those on one network."""
    return np.maximum(nbytes / target.exchange_bytes_per_cycle, packets * target.message_cycles)


def mesh_load(moved: Intervals, owners: Owners, starts: Ints, target: Target, from_owners: bool) -> MeshLoad:
    """`moved` passes between its owners and the tiles that label it. `starts` has each variable's first key."""
    if not from_owners:
        pieces, owner = owners.split(moved)
        kept, pair = distinct_rows(pieces.label, owner, np.searchsorted(starts, pieces.start, "right"))
        sizes = totals(pair, pieces.size, len(kept))
        return _load(Messages.between(pieces.label[kept], owner[kept], sizes, target), target)
    flows, keys = flows_by_piece(moved, owners)
    messages = messages_to_users(flows, np.searchsorted(starts, keys, "right"), target)
    if target.multicast:
        return _load(messages, target)
    cuts = run_starts(starts_of(messages.area)[:-1] // _SLAB).tolist()
    first, *others = (slice(*ends) for ends in zip(cuts, [*cuts[1:], None], strict=True))
    load = _load(messages.where(first).one_by_one(target), target)
    for slab in others:
        load = load.plus(_load(messages.where(slab).one_by_one(target), target))
    return load


def _load(messages: Messages, target: Target) -> MeshLoad:
    """A message from another chip starts at the router that its source has on its own."""
    assert target.grid
    grid, tiles, (source, chip, left, right, top, bottom, size) = target.grid, target.num_tiles, messages
    nbytes = ceil_div(size, target.networks)
    packets, itself = ceil_div(nbytes, target.packet_bytes), messages.includes_source(target)
    receivers = messages.area - itself

    def received(amounts: Ints) -> Ints:
        shape = target.chips, grid.height, grid.width
        cells = in_rectangles(shape, chip, (top, bottom + 1), (left, right + 1), amounts).reshape(target.chips, -1)
        return cells[:, : target.tiles_per_chip].ravel() - totals(source, amounts * itself, tiles)

    sent = (totals(source, amounts, tiles) for amounts in (nbytes, packets))
    answers = totals(source, packets * receivers * (receivers > 1), tiles)
    (_, row, column), columns, rows = places(source, target), ints(grid.tile_columns), ints(grid.tile_rows)
    legs = Leg(columns[column], columns, left, right), Leg(rows[row], rows, top, bottom)
    return MeshLoad(
        np.stack([*sent, received(nbytes), received(packets), answers]), *routed(target, chip, *legs, nbytes)
    )
