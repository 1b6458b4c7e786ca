"""A split's blocks in a graph: where its tensors are stored, and the compute sets that convolve and add them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import graphflow as gf
from graphflow.codelets.conv import LISTED_PIXELS, convolver
from graphflow.codelets.dtypes import loaded
from graphflow.codelets.lanes import LANES
from graphflow.codelets.matmul import adder
from graphflow.host.ops.conv.images import AXES, add_image, chunked, from_chunks, grid, in_chunks, lanes_of, shares
from graphflow.host.ops.conv.splits import CHANNELS, PIXELS, TERMS, Split, placed
from graphflow.host.ops.cuts import Ints, cuts_every, cuts_of, spans
from graphflow.host.ops.matmul.storage import Stored, unpacked
from graphflow.host.ops.placement import superstep

#: Of the ten loops: those of a result, and those of the weights in the codelet's order.
_RESULT, _WEIGHTS = [0, 1, 6, 7, 8, 9], [0, 3, 4, 5, 2, 1]


class Operands(NamedTuple):
    """x[batch, groups, inputs, ...], w[groups, outputs, inputs, ...] and bias[groups, outputs], in any shapes that have
    those elements in that order. The result is `activation(x ⋆ w + bias + residual)`."""

    x: gf.Tensor
    w: gf.Tensor
    bias: gf.Tensor | None = None
    residual: gf.Tensor | None = None
    activation: str | None = None


class Blocks:
    """The split on the tiles from `first_tile`.

    A block of the weights or of the result is spread evenly over the tiles that work on it.
    """

    def __init__(self, graph: gf.Graph, split: Split, first_tile: int = 0) -> None:
        self.graph, self.split, self.problem = graph, split, split.problem
        self._tiles = placed(split.numbers(), graph.target, first_tile)
        self._grids = [grid(self.problem.sizes[loops], split.block[loops]) for loops in (CHANNELS, TERMS, PIXELS)]

    def add_weights(self, name: str) -> gf.Tensor:
        """As [groups, outputs, inputs, ...], stored block by block in the order that the vertices meet them."""
        shape, block = ([sizes[loop] for loop in _WEIGHTS] for sizes in (self.problem.sizes, self.split.block))
        flat = self.graph.add_variable(self.problem.dtype, math.prod(shape), name)
        tensor = unpacked(flat, tuple(shape), block, (0, 5, 4, 1, 2, 3))
        sizes = np.outer(*((stop - start).prod(axis=0) for start, stop in self._grids[:2]))
        users = self._tile(*np.indices((*sizes.shape, self.split.tiles[2]), sparse=True))
        Stored(tensor, flat, block, cuts_of(sizes)[:-1].reshape(sizes.shape), sizes).spread(self.graph, users)
        return self._turned(tensor.transpose(0, 5, 4, 1, 2, 3), 0)

    def add_bias(self, name: str) -> gf.Tensor:
        """As [groups, outputs], on the first tiles that use it."""
        (start, stop), shape = self._grids[0], self.problem.sizes[CHANNELS]
        bias = self.graph.add_variable(self.problem.dtype, shape, name)
        self.graph.set_tile_mapping(bias.slices(start, stop, (0, 1)), self._tile(np.arange(start.shape[1]), 0, 0))
        return self._turned(bias, 0)

    def add_input(self, name: str) -> gf.Tensor:
        """Each block of pixels has the like part of the input on its tiles, so that only halos have far to go."""
        problem, (start, stop) = self.problem, self._grids[2]
        channels = (problem.inputs, problem.groups) if problem.by_groups else (problem.groups, problem.inputs)
        inputs, outputs = np.array([(problem.batch,) * 2, *((a.inputs, a.outputs) for a in problem.axes)]).T[..., None]
        x = add_image(self.graph, problem.dtype, (*channels, *inputs.ravel()), name)
        every = np.outer(channels, np.ones_like(start[0]))
        ends = np.vstack([0 * every, start * inputs // outputs]), np.vstack([every, stop * inputs // outputs])
        on_channels, on_terms, _ = self.split.tiles
        pixels, place, first, last = shares(*chunked(*ends, channels[1]), on_channels * on_terms)
        terms, channel = np.divmod(place * (on_channels * on_terms // (place.max() + 1)), on_channels)
        self.graph.set_tile_mapping(x.slices(first, last, AXES), self._tile(channel, terms, pixels))
        return self._logical(x)

    def run(self, program: gf.Sequence, operands: Operands, name: str) -> gf.Tensor:
        """Adds every step of every pass. The result is [batch, three axes of channels, depth, height, width]."""
        problem, counts, tiles = self.problem, self.split.counts, self.split.tiles
        x, w, bias, residual, activation = operands
        y = add_image(self.graph, problem.dtype, [problem.sizes[loop] for loop in _RESULT], name)
        x = self._image(x, problem.inputs, [axis.inputs for axis in problem.axes])
        w = self._turned(w.reshape(problem.groups, problem.outputs, *problem.sizes[TERMS]), 0).transpose(_WEIGHTS)
        bias = None if bias is None else self._turned(bias.reshape(problem.groups, problem.outputs), 0)
        residual = None if residual is None else self._image(residual, problem.outputs, problem.sizes[PIXELS][1:])
        passes = list(itertools.product(*(spans(cuts_every(counts[kind], tiles[kind])) for kind in (0, 2))))
        for number, (channels, pixels) in enumerate(passes):
            label = f"{name}/pass{number}" if len(passes) > 1 else name
            self._pass(program, Operands(x, w, bias, residual, activation), y, channels, pixels, label)
        return self._logical(y)

    def _pass(
        self, program: gf.Sequence, operands: Operands, y: gf.Tensor, channels: slice, pixels: slice, name: str
    ) -> None:
        graph, parts, on_terms = self.graph, self.split.counts[1], self.split.tiles[1]
        at = np.mgrid[channels, :parts, pixels]
        if parts == 1:
            outs = y.slices(*(boxes := self._results(at.reshape(3, -1))), AXES)
            graph.set_tile_mapping(outs, self._tile(*at).ravel())
            program.add(self._convolve(operands, at.reshape(3, -1), outs, _cut(operands.residual, y, *boxes), name))
            return
        start, stop = self._results(whole := at[:, :, 0].reshape(3, -1))
        sizes = (stop - start).prod(axis=0).reshape(at.shape[1], 1, -1).repeat(parts, axis=1)
        ends = np.cumsum(sizes).reshape(sizes.shape)
        sums = graph.add_variable(loaded(y.dtype), int(ends.max()), f"{name}/partials", temporary=True)
        graph.set_tile_mapping(sums.slices((ends - sizes).ravel(), ends.ravel()), self._tile(*at).ravel())
        for step, own in enumerate(spans(cuts_every(parts, on_terms))):
            # With the rank of an image, they need no codelet of their own.
            outs = sums.reshape(-1, *[1] * (y.ndim - 1)).slices((ends - sizes)[:, own].ravel(), ends[:, own].ravel())
            label, plain = f"{name}/step{step}" if parts > on_terms else name, operands._replace(activation=None)
            program.add(self._convolve(plain, at[:, :, own].reshape(3, -1), outs, _cut(None, y, start, stop), label))

        # Each of a block's tiles adds up its own share.
        block, place, first, last = shares(start, stop, on_terms)
        within = 0
        for corner, side in zip(first - start[:, block], (stop - start)[:, block], strict=True):
            within = within * side + corner
        starts = (ends - sizes).swapaxes(1, 2).reshape(-1, parts)[block] + np.reshape(within, (-1, 1))
        terms = sums.slices(starts.ravel(), (starts + (last - first).prod(axis=0)[:, None]).ravel())
        outs, tiles = y.slices(first, last, AXES), self._tile(whole[0, block], place, whole[2, block])
        graph.set_tile_mapping(outs, tiles)
        # The adder takes the residual as a bias that is as long as its result.
        fields = {"parts": gf.jagged(terms, parts), "bias": _cut(operands.residual, y, first, last), "column": 0}
        program.add(superstep(graph, f"{name}/reduce", adder(operands.activation, y.dtype), tiles, out=outs, **fields))

    def _convolve(
        self, operands: Operands, at: Ints, outs: Sequence[gf.Tensor], residual: Any, name: str
    ) -> gf.Program:
        """A vertex for each column of `at`, which numbers its block's channels, terms and pixels."""
        problem, (x, w, bias, _, activation), (start, stop) = self.problem, operands, self._ends(at)
        loops = [2, 1, 6] if problem.by_groups else [0, 2, 6]
        first, last, extents, pads = [*start[loops]], [*stop[loops]], [], np.zeros(at.shape[1], bool)
        fields: dict[str, Any] = {"transposed": problem.axes[0].transposed}
        for letter, axis, tap, output in zip("dhw", problem.axes, (3, 4, 5), (7, 8, 9), strict=True):
            low, high = axis.reach((start[output], stop[output]), (start[tap], stop[tap]))
            near, far = np.clip(low, 0, axis.inputs), np.clip(high, 0, axis.inputs)
            first.append(near)
            last.append(far)
            extents.append(int((high - low).max()))
            pads |= far - near < high - low
            origin = axis.origin(start[output], start[tap]) - np.where(near < far, near, low) * axis.phases
            state = {"size": stop[output] - start[output], "origin": origin}
            state |= {"stride": axis.stride, "dilation": axis.dilation}
            fields |= {f"{field}_{letter}": value for field, value in state.items()}
        low, high = chunked(np.array(first), np.array(last), problem.sizes[loops[1]])
        outer, chunks, batch, *_, lane = (high - low).max(axis=1).tolist()
        runs = math.prod(self.split.block[TERMS][1:]) * (outer if problem.by_groups else chunks)
        # Only the first tile along the terms takes the bias.
        biases = None if bias is None else bias.slices(start[CHANNELS], stop[CHANNELS] * (at[1] == 0), (0, 1))
        return superstep(
            self.graph,
            name,
            convolver(problem.by_groups, activation, problem.dtype),
            self._tile(*at),
            x=x.slices(low, high, AXES),
            w=w.slices(start[_WEIGHTS], stop[_WEIGHTS], AXES[:6]),
            bias=gf.shared(w[:0, 0, 0, 0, 0]) if biases is None else biases,
            residual=residual,
            out=outs,
            padded=(outer * chunks * batch * bool(pads.any()), *extents, lane, 1, 1),
            lists=(LISTED_PIXELS + runs, 2),
            chunked=lanes_of(problem.sizes[1]) == LANES,
            pads=pads,
            **fields,
        )

    def _ends(self, at: Ints) -> tuple[Ints, Ints]:
        """Where those blocks start and stop along the ten loops."""
        start, stop = (np.vstack([ends[end][:, k] for ends, k in zip(self._grids, at, strict=True)]) for end in (0, 1))
        return start, stop

    def _results(self, at: Ints) -> tuple[Ints, Ints]:
        start, stop = self._ends(at)
        return chunked(start[_RESULT], stop[_RESULT], self.problem.sizes[1])

    def _tile(self, *blocks: Any) -> Ints:
        return self._tiles[tuple(block % count for block, count in zip(blocks, self.split.tiles, strict=True))]

    def _turned(self, t: gf.Tensor, axis: int) -> gf.Tensor:
        """Between groups and their channels from that axis, and the codelet's order for the two."""
        order = [*range(axis), axis + 1, axis, *range(axis + 2, t.ndim)]
        return t.transpose(order) if self.problem.by_groups else t

    def _image(self, t: gf.Tensor, channels: int, sizes: Sequence[int]) -> gf.Tensor:
        return in_chunks(self._turned(t.reshape(self.problem.batch, self.problem.groups, channels, *sizes), 1))

    def _logical(self, image: gf.Tensor) -> gf.Tensor:
        t = from_chunks(image)
        return t.transpose(0, 2, 3, 1, 4, 5, 6) if self.problem.by_groups else t


def _cut(residual: gf.Tensor | None, y: gf.Tensor, start: Ints, stop: Ints) -> Any:
    return gf.shared(y[:0]) if residual is None else residual.slices(start, stop, AXES)
