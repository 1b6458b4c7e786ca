"""Convolution and pooling, in one to three dimensions."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphflow.host.frontends.numpy.traced import Traced
from graphflow.host.frontends.torch.ops.registry import Site, aten, translates
from graphflow.host.ir import nodes
from graphflow.host.ir.function import Node
from graphflow.host.ops.conv.convolution import form_of
from graphflow.host.ops.conv.pooling import avg_pool_of, max_pool_of
from graphflow.host.ops.conv.pools import Pool


@translates(aten.convolution.default, aten._convolution.default)
def _convolution(at: Site, x: Traced, weight: Traced, bias: Traced | None, *options: Any) -> Node:
    return at.builder.add(_forward(at, x, weight, bias, *options[:6]))


@translates(aten.convolution_backward.default)
def _convolution_backward(at: Site, dy: Traced, x: Traced, weight: Traced, _: Any, *options: Any) -> list[Any]:
    *options, wanted = options  # type: ignore[assignment]
    forward, builder = _forward(at, x, weight, None, *options), at.builder
    gradient = at.node(dy, forward.dtype)
    results = [builder.add(forward.gradient(position, gradient)) for position in (0, 1)]
    found = (*results, builder.reduce(gradient, "sum", (0, *range(2, dy.ndim))))
    return [node if keep else None for node, keep in zip(found, wanted, strict=True)]


def _forward(at: Site, x: Traced, weight: Traced, bias: Traced | None, *options: Any) -> nodes.Conv:
    stride, padding, dilation, transposed, output_padding, groups = options
    own = stride, padding, dilation, groups, transposed, output_padding if transposed else 0
    form = form_of("A convolution", x.shape, weight.shape, at.node(x).dtype, *own)
    return nodes.Conv.of(form, *(at.node(each, x.dtype) for each in (x, weight, bias) if each is not None))


@translates(aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default)
def _max_pool(at: Site, x: Traced, kernel: Any, stride: Any, *options: Any) -> list[Node]:
    image = _images(at, x)
    return _with_indices(
        at, max_pool_of("A pooling", image.shape, image.dtype, kernel, stride or None, *options), image
    )


@translates(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(at: Site, x: Traced, sizes: Any) -> list[Node]:
    image = _images(at, x)
    return _with_indices(at, max_pool_of("A pooling", image.shape, image.dtype, output_size=sizes), image)


@translates(aten.max_pool2d_with_indices_backward.default, aten.max_pool3d_with_indices_backward.default)
def _max_pool_backward(at: Site, dy: Traced, x: Traced, kernel: Any, stride: Any, *options: Any) -> Node:
    pool = max_pool_of("A pooling", _images(at, x).shape, at.dtype, kernel, stride or None, *options[:-1])
    return _backward(at, pool, dy, options[-1])


@translates(aten.adaptive_max_pool2d_backward.default, aten.adaptive_max_pool3d_backward.default)
def _adaptive_max_pool_backward(at: Site, dy: Traced, x: Traced, indices: Traced) -> Node:
    pool = max_pool_of("A pooling", _images(at, x).shape, at.dtype, output_size=_images(at, dy).shape[2:])
    return _backward(at, pool, dy, indices)


@translates(aten.avg_pool2d.default, aten.avg_pool3d.default)
def _avg_pool(at: Site, x: Traced, kernel: Any, stride: Any, *options: Any) -> Node:
    image = _images(at, x)
    pool = avg_pool_of("A pooling", image.shape, image.dtype, kernel, stride or None, *options)
    return at.builder.add(nodes.Pooling.of(pool, image))


@translates(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def _adaptive_avg_pool(at: Site, x: Traced, sizes: Any) -> Node:
    image = _images(at, x)
    return at.builder.add(
        nodes.Pooling.of(avg_pool_of("A pooling", image.shape, image.dtype, output_size=sizes), image)
    )


@translates(aten.avg_pool2d_backward.default, aten.avg_pool3d_backward.default)
def _avg_pool_backward(at: Site, dy: Traced, x: Traced, kernel: Any, stride: Any, *options: Any) -> Node:
    return _backward(at, avg_pool_of("A pooling", _images(at, x).shape, at.dtype, kernel, stride or None, *options), dy)


@translates(aten._adaptive_avg_pool2d_backward.default, aten._adaptive_avg_pool3d_backward.default)
def _adaptive_avg_pool_backward(at: Site, dy: Traced, x: Traced) -> Node:
    pool = avg_pool_of("A pooling", _images(at, x).shape, at.dtype, output_size=_images(at, dy).shape[2:])
    return _backward(at, pool, dy)


def _images(at: Site, x: Traced | Node) -> Node:
    """With a batch axis, which PyTorch's poolings do not need."""
    node, rank = at.node(x), 3 if "3d" in at.op.name() else 2
    return node if len(node.shape) > rank + 1 else at.builder.reshape(node, (1, *node.shape))


def _with_indices(at: Site, pool: Pool, image: Node) -> list[Node]:
    """They are a node of their own, which goes if nothing uses them."""
    return [at.builder.add(nodes.Pooling.of(pool._replace(indexed=indexed), image)) for indexed in (False, True)]


def _backward(at: Site, pool: Pool, dy: Traced, *indices: Traced) -> Node:
    given = (at.node(dy, at.dtype), *(_narrowed(at, at.node(each)) for each in indices))
    return at.builder.add(nodes.Pooling.of(pool.gradient(), *(_images(at, node) for node in given)))


def _narrowed(at: Site, indices: Node) -> Node:
    """The tiles find int32 indices, and need not widen them for a backward pass."""
    if isinstance(indices, nodes.Generic) and indices.label == "cast" and indices.inputs[0].dtype == np.int32:
        return at.builder.seen(*indices.operands[0])
    return at.node(indices, np.dtype(np.int32))
