"""What splits of a convolution take: bytes on a tile, modelled cycles, and the host's time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets.conv import LISTED_PIXELS
from graphflow.codelets.conv_costs import conv_cycles, padding_cycles
from graphflow.codelets.dtypes import loaded
from graphflow.codelets.lanes import LANES
from graphflow.codelets.matmul_costs import sum_cycles
from graphflow.codelets.matmul_kernels import host_rows
from graphflow.host.ops.conv.images import lanes_of, share_of
from graphflow.host.ops.conv.splits import CHANNELS, PIXELS, TERMS, Split, on_each_chip
from graphflow.host.ops.cuts import ceil_div, round_up
from graphflow.host.ops.matmul.traffic import Crossing, among_sharers, bus_sharers

#: Bytes of state for a vertex that convolves, for one that adds up, and for each part that it adds.
_CONVOLVER_BYTES, _ADDER_BYTES, _PART_BYTES = 112, 32, 8


class Priced:
    """Figures have the shape of the split's sizes. The `resident` bytes stay, and the `working` are borrowed.

    The input is taken to be spread evenly over other tiles, and the weights to be stored for the split. In case they
    are not, there is room for a block of them.
    """

    def __init__(self, split: Split, target: gf.Target) -> None:
        self.split, self._target, problem = split, target, split.problem
        (outer, columns), (inputs, *taps), (batch, *sides) = (split.block[each] for each in (CHANNELS, TERMS, PIXELS))
        self._groups, self._outputs = (columns, outer) if problem.by_groups else (outer, columns)
        self._counts = counts = split.counts
        self._phases = math.prod(axis.phases for axis in problem.axes)
        by_channels, self._steps, by_pixels = (ceil_div(*pair) for pair in zip(counts, split.tiles, strict=True))
        self._passes, self._summed, item = by_channels * by_pixels, counts[1] > 1, problem.dtype.itemsize

        extents = [axis.extent(*pair) for axis, *pair in zip(problem.axes, sides, taps, strict=True)]
        inside = [np.minimum(extent, axis.inputs) for axis, extent in zip(problem.axes, extents, strict=True)]
        images = self._groups * inputs * batch * item
        self._patch, self._padded = images * math.prod(inside), images * math.prod(extents) * problem.pads
        self._weights = outer * columns * inputs * math.prod(taps) * item
        self._own = ceil_div(self._weights, split.tiles[2] * LANES * item) * LANES * item
        self._fetched = np.maximum(self._weights - self._own, 0)

        lanes = np.minimum(columns, lanes_of(problem.sizes[1]))
        self._piece = math.prod(share_of((outer, columns // lanes, batch, *sides, lanes), split.tiles[1]))
        self._sums = outer * columns * batch * math.prod(sides) * loaded(problem.dtype).itemsize * self._summed
        self._parts = self._piece * (counts[1] - self._steps) * loaded(problem.dtype).itemsize

        self.weights, self.result = by_channels * self._steps * self._own, self._passes * self._piece * item
        adding = self._summed * (_ADDER_BYTES + _PART_BYTES * counts[1])
        self.state = self._passes * (self._steps * _CONVOLVER_BYTES + adding)
        self.resident = self.weights + self.result + self.state
        self._runs = math.prod(taps) * (inputs if problem.by_groups else ceil_div(inputs, lanes_of(problem.inputs)))
        buffers = self._patch + self._padded + self._weights + 8 * (LISTED_PIXELS + self._runs)
        self.working = self._steps * self._sums + np.maximum(buffers, self._parts)

    def cycles(self) -> Any:
        """Two rows: for each split with `pixels_apart`, and without."""
        target, problem, (inputs, *taps) = self._target, self.split.problem, self.split.block[TERMS]
        phases, pixels = self._phases, self.split.block[PIXELS]
        work = conv_cycles(self._groups, inputs, self._outputs, taps, pixels, phases, problem.dtype, target)
        work = work + padding_cycles(self._padded, target)
        each = [self._steps * self._convolving(work, apart) + self._summed * self._adding(apart) for apart in (1, 0)]
        if target.chips > 1:
            # Chips divide most images by pixels. A result that they divide by channels has to cross them again.
            tiles = math.prod(self.split.tiles)
            chips, nbytes = ceil_div(tiles, target.tiles_per_chip), self._piece * problem.dtype.itemsize
            crossing = nbytes * tiles / chips * (1 - 1 / chips)
            each[1] += (chips > 1) * gf.model.exchange_cycles(target, nbytes, crossing=crossing, chips=chips)
        return self._passes * np.stack(each)

    def _convolving(self, work: Any, pixels_apart: int) -> Any:
        target, problem, (on_channels, on_terms, on_pixels) = self._target, self.split.problem, self.split.tiles
        # The tiles along the columns of one group take the same patch.
        sharers = 1 if problem.by_groups else np.minimum(ceil_div(problem.outputs, self._outputs), on_channels)
        pool, crossing = target.tiles_per_bus, Crossing()
        one_patch = bus_sharers(sharers, target) > 1 if pixels_apart else False
        one_weight = bus_sharers(on_pixels, target) > 1 if not pixels_apart else False
        if target.chips > 1:
            between = (1, on_channels * on_terms) if pixels_apart else (on_terms * on_pixels, 1)
            crossing = self._among(between[0], sharers, self._patch / sharers).plus(
                self._among(between[1], on_pixels, self._weights / on_pixels)
            )
        return gf.model.superstep_cycles(
            target,
            work,
            multi=True,
            received=self._patch + self._fetched,
            sent=self._own * (on_pixels > 1),
            on_bus=self._patch * np.where(one_patch, 1, pool)
            + np.where(one_weight, self._weights, pool * self._fetched),
            copied=self._own * (self._fetched > 0),
            **crossing._asdict(),
        )

    def _adding(self, pixels_apart: int) -> Any:
        target, (on_channels, on_terms, on_pixels) = self._target, self.split.tiles
        sums, crossing = loaded(self.split.problem.dtype), Crossing()
        if target.chips > 1:
            between = on_channels if pixels_apart else on_pixels
            crossing = self._among(between, on_terms, self._piece * sums.itemsize, summed=True)
        work = sum_cycles(self._counts[1], self._piece, sums, target)
        return gf.model.superstep_cycles(
            target, work, multi=True, received=self._parts, sent=self._steps * self._sums, **crossing._asdict()
        )

    def _among(self, between: Any, sharers: Any, piece: Any, *, summed: bool = False) -> Crossing:
        target, tiles = self._target, math.prod(self.split.tiles)
        return among_sharers(target, tiles, between, sharers, piece, summed=summed, on_chip=on_each_chip(tiles, target))

    def host_cycles(self) -> Any:
        """Roughly. In a cycle, a host core does a vector of multiply-adds of a register block, or moves 8 bytes."""
        (outer, columns), (inputs, *taps), pixels = (self.split.block[each] for each in (CHANNELS, TERMS, PIXELS))
        vectors = outer * round_up(columns, LANES) / LANES * host_rows(math.prod(pixels) / self._phases)
        multiplying = vectors * (inputs * math.prod(taps) + self._runs + 10 * self._phases)
        moving = (self._patch / 2 + self._padded + 2 * self._sums) / 8 + self._summed * 30 * self._counts[1]
        return math.prod(self._counts) * (300 + multiplying + moving)
