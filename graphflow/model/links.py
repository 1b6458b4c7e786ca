"""The links between chips, and what an exchange puts on them.

Chips sit on cards, and each is linked to the chips in its place on the next card and the one before. With two chips a
card that is a ladder, whose rails run from card to card. A byte for another card first crosses its own card's rung, if
it must change sides, and then follows the rail through every chip on the way. A byte for the same card has links of
its own. The layout and the routes are those of PopLibs's model of the chips.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphflow.regions.arrays import Ints, ceil_div, totals
from graphflow.target import Target


class LinkLoad(NamedTuple):
    """The bytes on the busiest single link, in one direction, and the hops of the longest route."""

    nbytes: ArrayLike
    hops: ArrayLike


def route(target: Target, source: Ints, destination: Ints, nbytes: Ints) -> Ints:
    """Sends those bytes between those chips. The results of several calls add up, and `busiest` reads the sum.

    Six rows have each chip's bytes: out and in for its card, out and in for its rung, and up and down its rail. The
    last counts the routes of each number of hops.
    """
    width = min(target.chips_per_card, target.chips)
    places = ceil_div(target.chips, width) * width
    near = source // width == destination // width
    turn = source - source % width + destination % width
    on_card, on_rung = nbytes * near, nbytes * (~near & (turn != source))

    def on_rail(amounts: Ints) -> Ints:
        low, high = np.minimum(turn, destination), np.maximum(turn, destination)
        changes = totals(low, amounts, places) - totals(high, amounts, places)
        return changes.reshape(-1, width).cumsum(axis=0).ravel()

    ends = (source, on_card), (destination, on_card), (source, on_rung), (turn, on_rung)
    hops = abs(destination - turn) // width + (turn != source)
    rails = on_rail(nbytes * (destination > turn)), on_rail(nbytes * (destination < turn))
    return np.stack(
        [*(totals(chip, amounts, places) for chip, amounts in ends), *rails, np.bincount(hops, minlength=places)]
    )


def busiest(target: Target, routed: Ints) -> LinkLoad:
    card, rung, rail = routed[:6].reshape(3, -1).max(axis=1)
    return LinkLoad(_on_one_link(target, card, rung, rail), int(np.flatnonzero(routed[6])[-1]))


def among(target: Target, nbytes: ArrayLike, chips: ArrayLike) -> LinkLoad:
    """What `route` comes to when each of some consecutive `chips` takes `nbytes`, in equal parts from the others.

    Two chips stand for neighbours anywhere in the target, which take half from either side.
    """
    width, group = min(target.chips_per_card, target.chips), np.clip(np.ceil(chips), 2, target.chips)
    pair, cards = np.divide(nbytes, group - 1), np.ceil(group / width)
    # The busiest rail is the first side's, in the middle.
    below = np.floor(cards / 2)
    on_card = pair * (np.minimum(group, width) - 1)
    on_rung = pair * (width - 1) * (cards - 1)
    on_rail = pair * below * width * (cards - below)
    straddles = (group == 2) & (target.chips > max(2, width))
    beside = np.divide(nbytes, 2)
    apart = _on_one_link(target, beside, beside * (width > 1), beside)
    together = _on_one_link(target, on_card, on_rung, on_rail)
    return LinkLoad(np.where(straddles, apart, together), np.where(straddles, 1, cards - 1) + (width > 1))


def link_bytes_per_cycle(target: Target) -> float:
    """Of data, on one link in one direction."""
    links = target.card_links + target.rung_links + 2 * target.rail_links
    return target.chip_link_bytes_per_second / links * target.chip_link_efficiency / target.clock_hz


def sync_hops(target: Target) -> int:
    """A sync meets at the middle card: the hops there and back, beyond those within one card."""
    return 2 * (ceil_div(target.chips, target.chips_per_card) // 2)


def _on_one_link(target: Target, card: ArrayLike, rung: ArrayLike, rail: ArrayLike) -> NDArray[np.float64]:
    on_card = np.maximum(np.divide(card, target.card_links), np.divide(rung, target.rung_links))
    return np.maximum(on_card, np.divide(rail, target.rail_links))
