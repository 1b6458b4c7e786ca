"""One tile's block of a convolution, from its patch of the input.

An image is [outer, chunk, batch, depth, height, width, lane]: its channels are cut into chunks, and a chunk's lie
together at each pixel. The weights are w[outer, depth, height, width, input, column]. Usually the outer axes are groups
and the columns are output channels. `by_groups`, the columns and the chunked axes are groups instead, and the outer
axis of an image counts the channels within one.

Along each of the three axes, output o and tap t meet the patch at `origin + o × stride + t × dilation`. If it is
`transposed`, that is `(origin + o - t × dilation) / stride`, where it divides. Whatever is outside the patch is zero.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import graphflow as gf
from graphflow import Input, Output, Scratch, simd
from graphflow.codelets.conv_costs import conv_cycles, padding_cycles
from graphflow.codelets.conv_kernels import over_groups, over_outputs
from graphflow.codelets.costs import loop_cycles, share, tuned
from graphflow.codelets.dtypes import loaded
from graphflow.codelets.lanes import LANES, put, take
from graphflow.codelets.matmul import activation_cycles, activator, add_bias

#: A vertex lists this many pixels at a time.
LISTED_PIXELS = 96


def _padded(x: Any, padded: Any, inset: Any) -> None:
    """Sets x among zeros, that far along each axis."""
    for i in range(0, padded.size, LANES):
        put(padded, i, padded.size - i, simd.zeros(padded, LANES))
    outer, chunks, batch, depth, height, width, lane = x.shape
    run, at = width * lane, 0
    for image in range(outer * chunks * batch):
        for d in range(depth):
            row = (image * padded.shape[1] + d + inset[0]) * padded.shape[2] + inset[1]
            for h in range(height):
                to = ((row + h) * padded.shape[3] + inset[2]) * lane
                for i in range(0, run, LANES):
                    put(padded, to + i, run - i, take(x, at + i, run - i, 0))
                at += run


def _inset(origin: int, taps: int, stride: int, dilation: int, transposed: bool) -> int:
    """How many zeros the windows meet before the patch."""
    return ((taps - 1) * dilation - origin) // stride if transposed else -origin


def _tap(origin: int, tap: int, stride: int, dilation: int, transposed: bool) -> int:
    """Where it meets the patch, or -1 if it falls between two elements."""
    if not transposed:
        return origin + tap * dilation
    place, rest = divmod(origin - tap * dilation, stride)
    return -1 if rest else place


def _list_taps(taps: Any, w: Any, origin: Any, axes: Any, pitch: Any, runs: int, apart: int, joined: int) -> int:
    """For each tap, its `runs` of input channels, which lie that far `apart`. Gives how many there are.

    A run goes on through that many `joined` taps of a row.
    """
    stride, dilation, transposed = axes
    count, tap_size = 0, w.shape[4] * w.shape[5]
    run_size = tap_size // runs
    for i in range(w.shape[1]):
        d = _tap(origin[0], i, stride[0], dilation[0], transposed)
        for j in range(w.shape[2] if d >= 0 else 0):
            h = _tap(origin[1], j, stride[1], dilation[1], transposed)
            for k in range(w.shape[3] - joined + 1 if h >= 0 else 0):
                place, run = _tap(origin[2], k, stride[2], dilation[2], transposed), 0
                while run < runs and place >= 0:
                    taps[count, 0] = d * pitch[1] + h * pitch[2] + place * pitch[3] + run * apart
                    taps[count, 1] = ((i * w.shape[2] + j) * w.shape[3] + k) * tap_size + run * run_size
                    count, run = count + 1, run + 1
    return count


def _list_pixels(pixels: Any, index: Any, size: Any, source: Any, result: Any) -> Any:
    """From that index of [batch, depth, height, width], with those steps in x and in out. Gives the next index."""
    (n, d, h, w), i = index, 0
    while i < len(pixels):
        window = n * source[0] + d * source[1] + h * source[2] + w * source[3]
        place = n * result[0] + d * result[1] + h * result[2] + w * result[3]
        count = min(size[2] - w, len(pixels) - i)
        for k in range(count):
            pixels[i + k, 0], pixels[i + k, 1] = window + k * source[3], place + k * result[3]
        i, w = i + count, w + count
        if w == size[2]:
            h, w = h + 1, 0
            if h == size[1]:
                d, h = d + 1, 0
                if d == size[0]:
                    n, d = n + 1, 0
    return n, d, h, w


def _pitches(depth: int, height: int, width: int, lane: int) -> Any:
    return depth * height * width * lane, height * width * lane, width * lane, lane


def convolver(by_groups: bool, activation: str | None, dtype: np.dtype) -> gf.Codelet:
    """For an x of that dtype. 16-bit floats accumulate in float32."""
    return _convolver(by_groups, activation, activator(activation, loaded(dtype)), dtype)


@functools.cache
def _convolver(by_groups: bool, activation: str | None, activate: Callable[[Any], None], dtype: np.dtype) -> gf.Codelet:
    kernel = over_groups if by_groups else over_outputs

    def phases(stride_d: int, stride_h: int, stride_w: int, transposed: bool) -> int:
        return stride_d * stride_h * stride_w if transposed else 1

    def cycles(
        x: Any, w: Any, residual: Any, padded: Any, out: Any, pads: bool, transposed: bool, target: gf.Target,
        size_d: int, size_h: int, size_w: int, stride_d: int, stride_h: int, stride_w: int,
    ) -> int:  # fmt: skip
        outer, *taps, inputs, columns = w.shape
        groups, outputs = (columns, outer) if by_groups else (outer, columns)
        pixels, sets = (x.shape[2], size_d, size_h, size_w), phases(stride_d, stride_h, stride_w, transposed)
        total = conv_cycles(groups, inputs, outputs, taps, pixels, sets, w.dtype, target)
        total += padding_cycles(padded.nbytes * pads, target)
        total += share(loop_cycles(residual, "add", out.dtype, target), target.workers)
        return int(total) + activation_cycles(activation, out, target)

    def flops(w: Any, out: Any, stride_d: int, stride_h: int, stride_w: int, transposed: bool) -> float:
        return 2 * out.size * w.size / (w.shape[0] * w.shape[5]) / phases(stride_d, stride_h, stride_w, transposed)

    @tuned(cycles=cycles, flops=flops, supervisor=True)
    def convolve(
        x: Input, w: Input, bias: Input, residual: Input, out: Output,
        padded: Scratch[dtype.type], lists: Scratch[np.int32],  # type: ignore[name-defined]
        size_d: np.int32, size_h: np.int32, size_w: np.int32,
        origin_d: np.int32, origin_h: np.int32, origin_w: np.int32,
        stride_d: np.int32, stride_h: np.int32, stride_w: np.int32,
        dilation_d: np.int32, dilation_h: np.int32, dilation_w: np.int32,
        chunked: bool, pads: bool, transposed: bool,
    ) -> None:  # fmt: skip
        """out = activation(x ⋆ w + bias[outer, column] + residual). The last two may be empty.

        out has the elements of an image of that size in any shape, with its columns in one chunk unless it is
        `chunked`. If any window `pads`, the patch is first set in padded[images, depth, height, width, lane, 1, 1].
        lists[:, 2] has a row for each run of input channels at each tap, after those for the pixels.
        """
        size, stride = (int(size_d), int(size_h), int(size_w)), (int(stride_d), int(stride_h), int(stride_w))
        dilation, batch, columns = (int(dilation_d), int(dilation_h), int(dilation_w)), x.shape[2], w.shape[5]
        # In a transposed convolution, outputs that are a stride apart meet the same taps, and make a phase.
        apart, step = (stride, (1, 1, 1)) if transposed else ((1, 1, 1), stride)
        inset = (
            _inset(int(origin_d), w.shape[1], stride[0], dilation[0], transposed),
            _inset(int(origin_h), w.shape[2], stride[1], dilation[1], transposed),
            _inset(int(origin_w), w.shape[3], stride[2], dilation[2], transposed),
        )
        origin = origin_d + inset[0] * apart[0], origin_h + inset[1] * apart[1], origin_w + inset[2] * apart[2]
        patch, pitch = x, _pitches(x.shape[3], x.shape[4], x.shape[5], x.shape[6])
        if pads:
            _padded(x, padded, inset)
            patch, pitch = padded, _pitches(padded.shape[1], padded.shape[2], padded.shape[3], x.shape[6])
        to = _pitches(size[0], size[1], size[2], LANES if chunked else columns)
        source = pitch[0], pitch[1] * step[0], pitch[2] * step[1], pitch[3] * step[2]
        result = to[0], to[1] * apart[0], to[2] * apart[1], to[3] * apart[2]
        chunk, pixels = batch * pitch[0], batch * size[0] * size[1] * size[2]
        runs, between = (x.shape[0], x.shape[1] * chunk) if by_groups else (x.shape[1], chunk)
        joined = 1 if by_groups or transposed or runs > 1 or dilation[2] > 1 else w.shape[3]
        axes = stride, dilation, transposed

        for d in range(min(apart[0], size[0])):
            for h in range(min(apart[1], size[1])):
                for k in range(min(apart[2], size[2])):
                    start, taps = (origin[0] + d, origin[1] + h, origin[2] + k), lists[LISTED_PIXELS:]
                    taps = taps[: _list_taps(taps, w, start, axes, pitch, runs, between, joined)]
                    own = size
                    if transposed:
                        own = -((d - size[0]) // apart[0]), -((h - size[1]) // apart[1]), -((k - size[2]) // apart[2])
                    left = batch * own[0] * own[1] * own[2]
                    index = (0, 0, 0, 0)
                    corner = d * to[1] + h * to[2] + k * to[3]
                    while left:
                        listed = lists[: min(left, LISTED_PIXELS)]
                        left, index = left - len(listed), _list_pixels(listed, index, own, source, result)
                        for outer in range(len(w)):
                            for j in range(0, columns, LANES):
                                at = (
                                    (j // LANES * chunk if chunked else j) if by_groups else outer * x.shape[1] * chunk,
                                    outer * (w.size // len(w)) + j,
                                    corner + outer * columns * pixels + (j * pixels if chunked else j),
                                )
                                first = take(bias, outer * columns + j, columns - j if bias.size else 0, 0)
                                kernel(patch, w, first, out, listed, taps, at, joined * x.shape[6], columns - j)
        add_bias(out, residual, 0)
        activate(out)

    return convolve
