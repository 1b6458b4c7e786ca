"""A convolution, and how it is split over the tiles. `prices` takes arrays of splits, and `blocks` builds one."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

import graphflow as gf
from graphflow.host.ops.conv.geometry import RANK, Axis
from graphflow.host.ops.cuts import Ints, ceil_div, round_up

#: With no more output channels in a group than this, the host's vectors are better filled with groups.
_FEW_OUTPUTS = 4
#: A convolution's ten loops, in three kinds. The channels of the result are its outer axis and its columns, as the
#: codelet has them. The terms of a sum are an input channel and three taps. The pixels are a batch and three axes.
CHANNELS, TERMS, PIXELS = slice(0, 2), slice(2, 6), slice(6, 10)


class Problem(NamedTuple):
    """y[batch, groups, outputs, ...] from x[batch, groups, inputs, ...] and w[groups, outputs, inputs, ...]."""

    batch: int
    groups: int
    inputs: int
    outputs: int
    axes: tuple[Axis, ...]
    dtype: np.dtype
    #: Whether the batch is really channels, as for the gradient of weights, and so is stored in chunks.
    chunked_batch: bool = False

    def simplified(self) -> Problem:
        """With three axes. Neighbours along which no window moves are one, which can be cut more evenly."""
        axes: list[Axis] = []
        for axis in self.axes:
            if axis.is_pointwise:
                size = axis.inputs * (axes.pop().inputs if axes and axes[-1].is_pointwise else 1)
                axis = Axis(size, size, transposed=axis.transposed)
            axes.append(axis)
        return self._replace(axes=(*[Axis(transposed=axes[0].transposed)] * (RANK - len(axes)), *axes))

    @property
    def by_groups(self) -> bool:
        return self.outputs <= _FEW_OUTPUTS and self.outputs < self.groups

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of the ten loops."""
        channels = (self.outputs, self.groups) if self.by_groups else (self.groups, self.outputs)
        return *channels, self.inputs, *(a.taps for a in self.axes), self.batch, *(a.outputs for a in self.axes)

    @property
    def pads(self) -> bool:
        """Whether any window reaches outside the input."""
        reaches = ((axis, *axis.reach((0, axis.outputs), (0, axis.taps))) for axis in self.axes)
        return any(low < 0 or high > axis.inputs for axis, low, high in reaches)


class Split(NamedTuple):
    """Each tile works on a `block` of the ten loops at a time. `tiles` are those along the channels, the terms and the
    pixels. Where there are more blocks, they are dealt round: in *steps* along the terms, or else in *passes*.

    With `pixels_apart`, tiles are numbered by pixels first, so that chips divide those and neighbours share a patch.
    Otherwise chips divide the channels, and neighbours share their weights.
    """

    problem: Problem
    block: tuple[Any, ...]
    tiles: tuple[Any, ...]
    pixels_apart: bool = True

    @property
    def counts(self) -> tuple[Any, ...]:
        """Of the blocks along the channels, the terms and the pixels."""
        return counts_of(self.problem, self.block)

    def numbers(self) -> Ints:
        """The number of each tile, by channels, terms and pixels."""
        numbers = np.arange(math.prod(self.tiles))
        return numbers.reshape(self.tiles[::-1]).T if self.pixels_apart else numbers.reshape(self.tiles)


def on_each_chip(tiles: Any, target: gf.Target) -> Any:
    """The fewest chips share those tiles equally, in whole buses, so that layers divide an image at the same places."""
    share = ceil_div(tiles, ceil_div(tiles, target.tiles_per_chip))
    return np.minimum(round_up(share, target.tiles_per_bus), target.tiles_per_chip)


def placed(numbers: Ints, target: gf.Target, first_tile: int = 0) -> Ints:
    """The tile for each of those numbers from 0 up. On each chip they start as far along as the first, and wrap."""
    (chip, place), per_chip = np.divmod(numbers, on_each_chip(numbers.size, target)), target.tiles_per_chip
    return (first_tile // per_chip + chip) % target.chips * per_chip + (first_tile + place) % per_chip


def counts_of(problem: Problem, block: tuple[Any, ...]) -> tuple[Any, ...]:
    counts = [ceil_div(size, side) for size, side in zip(problem.sizes, block, strict=True)]
    return tuple(math.prod(counts[loops]) for loops in (CHANNELS, TERMS, PIXELS))
