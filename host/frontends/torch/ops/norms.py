"""Normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from graphflow.codelets.dtypes import loaded
from graphflow.host.frontends.numpy.traced import Traced
from graphflow.host.frontends.torch.ops import fused
from graphflow.host.frontends.torch.ops.registry import Site, aten, substitutes, translates
from graphflow.host.ir import nodes
from graphflow.host.ir.function import Node
from graphflow.host.ir.nodes.layers import called
from graphflow.host.ops.nn.channel_formulas import Arrays, Norm
from graphflow.host.ops.nn.layer_norm import layer_norm_grad, rms_norm_grad

#: As loop nests, batch norm and group norm fuse with their neighbours and follow their layouts.
_TRACED = Arrays(
    lambda name, function, *arrays: function(*arrays),
    lambda name, x, axes: x.astype(loaded(x.dtype)).sum(axes, keepdims=True),
)


def _vector(at: Site, given: Traced | None, default: float, size: int, dtype: np.dtype) -> Traced:
    """A gain or a bias, which for 16-bit floats may be float32."""
    if given is None:
        return at.array(at.builder.constant(default, dtype, (size,)))
    return given.reshape(size).astype(given.dtype if given.dtype == loaded(dtype) else dtype)


# Along the last axes


def _rows(at: Site, x: Traced, shape: Sequence[int]) -> Node:
    return at.node(x.reshape(*x.shape[: -len(shape)], math.prod(shape)))


def _normalised(at: Site, x: Traced, shape: Sequence[int], vectors: Sequence[Any], eps: float) -> Any:
    if not x.size:
        return NotImplemented
    rows = _rows(at, x, shape)
    given = (at.node(_vector(at, v, 1 - k, rows.shape[-1], x.dtype)) for k, v in enumerate(vectors))
    return nodes.LayerNorm(inputs=(rows, *given), shape=rows.shape, dtype=x.dtype, eps=eps).with_statistics(at.builder)


def _gradients(at: Site, dy: Traced, x: Traced, shape: Sequence[int], gain: Any, *statistics: Traced) -> Any:
    if not x.size:
        return NotImplemented
    rows, op = _rows(at, x, shape), layer_norm_grad if statistics[1:] else rms_norm_grad
    weight = at.node(_vector(at, gain, 1, rows.shape[-1], x.dtype))
    by_row = (at.node(each.reshape(rows.shape[:-1]), loaded(x.dtype)) for each in statistics)
    results = [(each.shape, each.dtype) for each in (rows, *[weight] * len(statistics))]
    return called(at.builder, op, (_rows(at, dy.astype(x.dtype), shape), rows, weight, *by_row), results, op.__name__)


@translates(aten.native_layer_norm)
def _layer_norm(at: Site, x: Traced, shape: Sequence[int], gain: Any, bias: Any, eps: float) -> Any:
    return _normalised(at, x, shape, (gain, bias), eps)


@translates(aten.native_layer_norm_backward)
def _layer_norm_grad(at: Site, dy: Any, x: Any, shape: Any, mean: Any, rstd: Any, gain: Any, *others: Any) -> Any:
    return _gradients(at, dy, x, shape, gain, mean, rstd)


@substitutes(aten.rms_norm)
def _kept_whole(x: torch.Tensor, shape: Sequence[int], gain: Any = None, eps: float | None = None) -> Any:
    if not x.is_floating_point() or not x.numel():
        return NotImplemented
    rows = x.flatten(-len(shape))
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    return fused.RmsNorm.apply(rows, x.new_ones(rows.shape[-1]) if gain is None else gain.flatten(), eps).view(x.shape)


@translates(fused.rms_norm)
def _rms_norm(at: Site, x: Traced, gain: Traced, eps: float) -> Any:
    return _normalised(at, x, gain.shape, (gain,), eps)


@translates(fused.rms_norm_grad)
def _rms_norm_grad(at: Site, dy: Traced, x: Traced, gain: Traced, rstd: Traced) -> Any:
    return _gradients(at, dy, x, gain.shape, gain, rstd)


# By channel


def _by_channel(at: Site, norm: Norm, x: Traced, gain: Any, bias: Any, moments: Any, eps: float) -> Any:
    gain, bias = (_vector(at, v, 1 - k, x.shape[1], x.dtype) for k, v in enumerate((gain, bias)))
    rstd = norm.rstd(moments[1], eps)
    return norm.normalised(x, gain, bias, moments[0], rstd), moments[0], rstd


def _channel_gradients(at: Site, norm: Norm, dy: Any, x: Any, gain: Any, mean: Any, rstd: Any, training: bool) -> Any:
    mean, rstd = (each.astype(loaded(x.dtype)) for each in (mean, rstd))
    return norm.gradients(dy, x, _vector(at, gain, 1, x.shape[1], x.dtype), mean, rstd, training)


@translates(aten.native_group_norm)
def _group_norm(at: Site, x: Traced, gain: Any, bias: Any, *sizes_and_eps: Any) -> Any:
    *_, groups, eps = sizes_and_eps
    norm = Norm(_TRACED, x.shape, groups)
    return _by_channel(at, norm, x, gain, bias, norm.moments(x), eps) if x.size else NotImplemented


@translates(aten.native_group_norm_backward)
def _group_norm_grad(at: Site, dy: Traced, x: Traced, mean: Traced, rstd: Traced, gain: Any, *others: Any) -> Any:
    norm = Norm(_TRACED, x.shape, mean.shape[1])
    return _channel_gradients(at, norm, dy, x, gain, mean, rstd, True) if x.size else NotImplemented


@translates(aten._native_batch_norm_legit_no_training)
def _batch_norm_given(at: Site, x: Traced, gain: Any, bias: Any, mean: Any, variance: Any, _: float, eps: float) -> Any:
    return _by_channel(at, Norm(_TRACED, x.shape), x, gain, bias, (mean, variance), eps)


@translates(aten._native_batch_norm_legit.no_stats)
def _batch_norm_own(at: Site, x: Traced, gain: Any, bias: Any, training: bool, momentum: float, eps: float) -> Any:
    norm = Norm(_TRACED, x.shape)
    return _by_channel(at, norm, x, gain, bias, norm.moments(x), eps) if x.size else NotImplemented


@translates(aten._native_batch_norm_legit_functional)
def _batch_norm_running(at: Site, x: Traced, gain: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Any:
    (training, momentum, eps), norm = options, Norm(_TRACED, x.shape)
    if not training or norm.population < 2:
        return NotImplemented
    moments = norm.moments(x)
    return *_by_channel(at, norm, x, gain, bias, moments, eps), *norm.running((mean, variance), moments, momentum)


@translates(aten.native_batch_norm_backward)
def _batch_norm_grad(at: Site, dy: Traced, x: Traced, gain: Any, *others: Any) -> Any:
    (running_mean, running_var, mean, rstd, training, eps, _), norm = others, Norm(_TRACED, x.shape)
    if not training:
        mean, rstd = running_mean, norm.rstd(running_var, eps)
    return _channel_gradients(at, norm, dy, x, gain, mean, rstd, training) if x.size else NotImplemented


@substitutes(aten.native_batch_norm.default)
def _declaring_its_writes(
    x: torch.Tensor, gain: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> Any:
    """PyTorch's usual op changes the running statistics without saying so, which functionalization would miss."""
    if mean is None:
        return aten._native_batch_norm_legit.no_stats(x, gain, bias, training, momentum, eps)
    if not training:
        return aten._native_batch_norm_legit_no_training(x, gain, bias, mean, variance, momentum, eps)
    return aten._native_batch_norm_legit(x, gain, bias, mean, variance, training, momentum, eps)


@substitutes(aten.batch_norm)
def _batch_norm(*arguments: Any) -> torch.Tensor:
    return _declaring_its_writes(*arguments[:-1])[0]


@substitutes(aten.instance_norm)
def _instance_norm(
    x: torch.Tensor, gain: Any, bias: Any, mean: Any, variance: Any, own: bool, momentum: float, eps: float, _: bool
) -> torch.Tensor:
    if not own:
        return _batch_norm(x, gain, bias, mean, variance, False, momentum, eps, False)
    each: list[Any] = [t if t is None else t.repeat(len(x)) for t in (gain, bias, mean, variance)]
    y = _batch_norm(x.reshape(1, -1, *x.shape[2:]), *each, True, momentum, eps, False)
    for running, new in zip((mean, variance), each[2:], strict=True):
        if running is not None:
            running.copy_(new.view(len(x), -1).mean(0))
    return y.view(x.shape)


# Of weights


@translates(aten._weight_norm_interface_backward)
def _weight_norm_backward(at: Site, grad: Any, v: Any, gain: Any, length: Any, dim: int) -> tuple[Any, Any]:
    others = tuple(axis for axis in range(v.ndim) if axis != dim % v.ndim)
    of_gain = (grad.astype(at.wide) * v).sum(others, keepdims=True) / length
    return gain / length * (grad - v * (of_gain / length)), of_gain
