"""The library's convolutions and poolings in a traced function. They are nodes, so what follows them can be fused."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.host.frontends.numpy.registry import traces
from graphflow.host.frontends.numpy.traced import Trace, Traced
from graphflow.host.ir.function import Node, Shape
from graphflow.host.ir.nodes import Conv, Pooling
from graphflow.host.ops.conv.convolution import conv, conv_grad, form_of
from graphflow.host.ops.conv.pooling import avg_pool, avg_pool_grad, avg_pool_of, max_pool, max_pool_grad, max_pool_of
from graphflow.host.ops.matmul.epilogue import Epilogue

_DEFAULTS = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "transposed": False, "output_padding": 0}


@traces(conv)
def _conv(
    trace: Trace, x: Any, weight: Any, bias: Any = None, residual: Any = None, activation: Any = None, **options: Any
) -> Traced:
    node, builder = _convolution(trace, "conv", x, weight, options), trace.builder
    Epilogue.of("conv", None, activation, node.dtype, node.dtype)
    if isinstance(bias, numbers.Real):
        bias = np.full(node.shape[1], bias, node.dtype)
    terms = [
        _like(trace, f"conv's {what}", term, shape, node.dtype)
        for what, term, shape in (("bias", bias, node.shape[1:2]), ("residual", residual, node.shape))
        if term is not None
    ]
    return trace.packed(
        builder.add(node.replaced(inputs=(*node.inputs, *terms), biased=bias is not None, activation=activation))
    )


@traces(conv_grad)
def _conv_grad(trace: Trace, dy: Any, x: Any, weight: Any, bias: bool = True, **options: Any) -> tuple[Traced, ...]:
    forward, builder = _convolution(trace, "conv_grad", x, weight, options), trace.builder
    dy = _like(trace, "conv_grad's dy", dy, forward.shape, forward.dtype)
    results: list[Node] = [builder.add(forward.gradient(position, dy)) for position in (0, 1)]
    results += [builder.reduce(dy, "sum", (0, *range(2, len(dy.shape))))] if bias else []
    return tuple(trace.packed(node) for node in results)


@traces(max_pool)
def _max_pool(trace: Trace, x: Any, return_indices: bool = False, name: str = "", **options: Any) -> Any:
    x = trace.node(x)
    pool = max_pool_of("max_pool", x.shape, x.dtype, **options)
    y, indices = (trace.packed(trace.builder.add(Pooling.of(pool._replace(indexed=k), x))) for k in (False, True))
    return (y, indices) if return_indices else y


@traces(max_pool_grad)
def _max_pool_grad(trace: Trace, dy: Any, x: Any, indices: Any, name: str = "", **options: Any) -> Traced:
    x = trace.node(x)
    pool = max_pool_of("max_pool_grad", x.shape, x.dtype, **options)
    dy = _like(trace, "max_pool_grad's dy", dy, (*x.shape[:2], *pool.sizes), x.dtype)
    indices = _like(trace, "max_pool_grad's indices", indices, dy.shape, np.dtype(np.int32))
    return trace.packed(trace.builder.add(Pooling.of(pool.gradient(), dy, indices)))


@traces(avg_pool)
def _avg_pool(trace: Trace, x: Any, name: str = "", **options: Any) -> Traced:
    x = trace.node(x)
    return trace.packed(trace.builder.add(Pooling.of(avg_pool_of("avg_pool", x.shape, x.dtype, **options), x)))


@traces(avg_pool_grad)
def _avg_pool_grad(trace: Trace, dy: Any, x: Any, name: str = "", **options: Any) -> Traced:
    x = trace.node(x)
    pool = avg_pool_of("avg_pool_grad", x.shape, x.dtype, **options)
    dy = _like(trace, "avg_pool_grad's dy", dy, (*x.shape[:2], *pool.sizes), x.dtype)
    return trace.packed(trace.builder.add(Pooling.of(pool.gradient(), dy)))


def _convolution(trace: Trace, op: str, x: Any, weight: Any, options: dict[str, Any]) -> Conv:
    """It is not yet in the function."""
    x, weight = trace.node(x), trace.node(weight)
    if x.dtype != weight.dtype:
        raise gf.GraphError(f"{op} takes two arrays of one dtype, not {x.dtype} and {weight.dtype}. Cast one.")
    given = (options.get(name, default) for name, default in _DEFAULTS.items())
    return Conv.of(form_of(op, x.shape, weight.shape, x.dtype, *given), x, weight)


def _like(trace: Trace, what: str, value: Any, shape: Shape, dtype: np.dtype) -> Node:
    node = trace.node(value)
    if (node.shape, node.dtype) != (shape, dtype):
        raise gf.GraphError(f"{what} must be a {dtype} array of shape {shape}, not {node.dtype} of {node.shape}.")
    return node
