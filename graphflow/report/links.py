"""The links of a mesh or a torus, by name."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphflow.model.routes import DIRECTIONS, link_shape
from graphflow.regions.arrays import Array, Ints, starts_of
from graphflow.report.records import StepRecord
from graphflow.target import Target


class Link(NamedTuple):
    """It goes one way between two routers, each a (column, row)."""

    chip: int
    network: int
    start: tuple[int, int]
    end: tuple[int, int]

    @staticmethod
    def at(target: Target, position: int) -> Link:
        """`position` counts through an array of `link_shape`."""
        shape = link_shape(target)
        chip, network, direction, row, column = map(int, np.unravel_index(position, shape))
        across, down = DIRECTIONS[direction]
        return Link(chip, network, (column, row), ((column + across) % shape[-1], (row + down) % shape[-2]))

    def name(self, target: Target) -> str:
        network, chip = f" on network {self.network}", f" of chip {self.chip:,}"
        return f"from router {self.start} to {self.end}{network * (target.networks > 1)}{chip * (target.chips > 1)}"


def moving_cycles(step: StepRecord) -> int:
    """For how long its data is under way, hidden or not."""
    return step.cycles.exchange + step.cycles.host + step.hidden_cycles


def busiest(lengths: Ints, values: Array, count: int = 1) -> list[tuple[int, int]]:
    """The position and the bytes of the busiest links, from runs of links with equal loads. Of equals, the first."""
    starts, least = starts_of(lengths), np.partition(values, -min(count, len(values)))[-min(count, len(values))]
    runs = np.flatnonzero((values >= least) & (values > 0))
    runs = runs[np.argsort(-values[runs], kind="stable")[:count]]
    return [(link, int(values[run])) for run in runs for link in range(starts[run], starts[run + 1])[:count]][:count]
