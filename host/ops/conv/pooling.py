"""`max_pool`, `avg_pool` and their gradients."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets.dtypes import is_float
from graphflow.host.ops.arguments import Outs, as_tensor, atomic, check_op, checked, delivered
from graphflow.host.ops.conv.geometry import Axis, PerAxis, Shape, per_axis, spatial_rank
from graphflow.host.ops.conv.pools import Pool, Windows, add_pool
from graphflow.host.ops.cuts import ceil_div


@atomic
def max_pool(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    kernel_size: PerAxis | None = None,
    out: Outs = None,
    name: str = "max_pool",
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    output_size: PerAxis | None = None,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window of x[batch, channels] with one to three more axes, as in PyTorch.

    With an `output_size` in place of a `kernel_size`, the windows are adaptive. With `return_indices` it gives a pair,
    of which the second has each element's flat int32 index among the pixels of its channel.
    """
    x = _image("max_pool", graph, program, x)
    pool = max_pool_of("max_pool", x.shape, x.dtype, kernel_size, stride, padding, dilation, ceil_mode, output_size)
    results = _pooled("max_pool", graph, program, pool._replace(indexed=bool(return_indices)), x, None, out, name)
    return results if return_indices else results[0]


@atomic
def max_pool_grad(
    graph: gf.Graph,
    program: gf.Sequence,
    dy: gf.Tensor,
    x: gf.Tensor,
    indices: gf.Tensor,
    kernel_size: PerAxis | None = None,
    out: gf.Tensor | None = None,
    name: str = "max_pool_grad",
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    output_size: PerAxis | None = None,
) -> gf.Tensor:
    """The gradient of `x`, from that of `max_pool`'s result and the indices that it gave. `x` is not read."""
    op, x = "max_pool_grad", _image("max_pool_grad", graph, program, x)
    pool = max_pool_of(op, x.shape, x.dtype, kernel_size, stride, padding, dilation, ceil_mode, output_size)
    checked(f"{op}'s dy", dy, (*x.shape[:2], *pool.sizes), x.dtype)
    checked(f"{op}'s indices", indices, dy.shape, np.dtype(np.int32))
    return _pooled(op, graph, program, pool.gradient(), dy, indices, out, name)[0]


@atomic
def avg_pool(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    kernel_size: PerAxis | None = None,
    out: gf.Tensor | None = None,
    name: str = "avg_pool",
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    output_size: PerAxis | None = None,
) -> gf.Tensor:
    """The mean of each window of x[batch, channels] with one to three more axes, as in PyTorch.

    With an `output_size` in place of a `kernel_size`, the windows are adaptive.
    """
    x, options = _image("avg_pool", graph, program, x), (ceil_mode, count_include_pad, divisor_override, output_size)
    pool = avg_pool_of("avg_pool", x.shape, x.dtype, kernel_size, stride, padding, *options)
    return _pooled("avg_pool", graph, program, pool, x, None, out, name)[0]


@atomic
def avg_pool_grad(
    graph: gf.Graph,
    program: gf.Sequence,
    dy: gf.Tensor,
    x: gf.Tensor,
    kernel_size: PerAxis | None = None,
    out: gf.Tensor | None = None,
    name: str = "avg_pool_grad",
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    output_size: PerAxis | None = None,
) -> gf.Tensor:
    """The gradient of `x`, from that of `avg_pool`'s result. `x` is not read."""
    op, x = "avg_pool_grad", _image("avg_pool_grad", graph, program, x)
    options = ceil_mode, count_include_pad, divisor_override, output_size
    pool = avg_pool_of(op, x.shape, x.dtype, kernel_size, stride, padding, *options)
    checked(f"{op}'s dy", dy, (*x.shape[:2], *pool.sizes), x.dtype)
    return _pooled(op, graph, program, pool.gradient(), dy, None, out, name)[0]


def max_pool_of(
    op: str,
    shape: Shape,
    dtype: np.dtype,
    kernel_size: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    output_size: PerAxis | None = None,
) -> Pool:
    """Checks the arguments of `max_pool`."""
    axes = _axes(op, shape, dtype, kernel_size, stride, padding, dilation, ceil_mode, output_size)
    return Pool(tuple(Windows(axis, 1) for axis in axes), largest=True)


def avg_pool_of(
    op: str,
    shape: Shape,
    dtype: np.dtype,
    kernel_size: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    output_size: PerAxis | None = None,
) -> Pool:
    """Checks the arguments of `avg_pool`."""
    axes = _axes(op, shape, dtype, kernel_size, stride, padding, 1, ceil_mode, output_size)
    if divisor_override is None:
        return Pool(tuple(Windows(axis, "padded" if count_include_pad else None) for axis in axes), largest=False)
    if not isinstance(divisor_override, int | np.integer) or not 0 < abs(divisor_override) < 2**31:
        raise gf.GraphError(f"{op}'s divisor_override must be an int32 other than 0, not {divisor_override!r}.")
    return Pool(tuple(Windows(axis, 1 if k else int(divisor_override)) for k, axis in enumerate(axes)), largest=False)


def _axes(
    op: str,
    shape: Shape,
    dtype: np.dtype,
    kernel_size: PerAxis | None,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
    output_size: PerAxis | None,
) -> list[Axis]:
    rank = spatial_rank(op, shape)
    if not is_float(dtype):
        raise gf.GraphError(f"{op} takes floats, not {dtype}. Cast the images first.")
    if math.prod(shape[2:]) >= 2**31:
        raise gf.GraphError(f"{op} counts the pixels of an image in int32, and {shape[2:]} has too many. Cut it up.")
    paddings, dilations = per_axis(op, "padding", padding, rank, 0), per_axis(op, "dilation", dilation, rank, 1)
    moves = kernel_size is not None or stride is not None or ceil_mode or max(paddings) > 0 or max(dilations) > 1
    if (kernel_size is None) if output_size is None else moves:
        raise gf.GraphError(f"{op} takes a kernel_size and its options, or else an output_size for adaptive windows.")
    if output_size is not None:
        return [
            Axis(*pair, 0) for pair in zip(shape[2:], per_axis(op, "output_size", output_size, rank, 1), strict=True)
        ]
    kernel = per_axis(op, "kernel_size", kernel_size, rank, 1)
    strides, axes = kernel if stride is None else per_axis(op, "stride", stride, rank, 1), []
    for size, taps, step, apart, pad in zip(shape[2:], kernel, strides, dilations, paddings, strict=True):
        room = size + 2 * pad - apart * (taps - 1) - 1
        # No window may start in the padding at the far end.
        outputs = min(ceil_div(room, step) + 1, ceil_div(size + pad, step)) if ceil_mode else room // step + 1
        if 2 * pad > taps or outputs < 1:
            raise gf.GraphError(
                f"{op} cannot pool images of {shape[2:]} with a kernel of {kernel} and padding {paddings}. The padding "
                "may be half the kernel at most, and the padded image must hold a window."
            )
        axes.append(Axis(size, outputs, taps, step, apart, pad))
    return axes


def _image(op: str, graph: gf.Graph, program: gf.Sequence, x: object) -> gf.Tensor:
    check_op(op, graph, program)
    return as_tensor(graph, f"{op}'s x", x)


def _pooled(
    op: str, graph: gf.Graph, program: gf.Sequence, pool: Pool, x: gf.Tensor, indices: Any, out: Outs, name: str
) -> tuple[gf.Tensor, ...]:
    return delivered(op, program, out, *add_pool(graph, program, pool, x, indices, name))
