"""Random numbers, from the library's generator. A call draws one seed from PyTorch's, and each op has a stream."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from graphflow.host.frontends.numpy.traced import Traced
from graphflow.host.frontends.torch.ops.elementwise import converted
from graphflow.host.frontends.torch.ops.registry import Site, aten, decomposes, substitutes, translates
from graphflow.host.ops.random import random_bernoulli, random_integers, random_normal, random_uniform


def _drawn(at: Site, op: Callable[..., Any], **options: Any) -> Any:
    return op(at.shape, at.translator.seed(), stream=next(at.translator.trace.calls), **options)


@substitutes(aten.dropout.default)
def _dropout(x: torch.Tensor, p: float, train: bool) -> Any:
    """On most devices PyTorch would keep a mask of floats for the backward pass."""
    return torch.native_dropout(x, p, True)[0] if train and p else x


@translates(aten.native_dropout)
def _native_dropout(at: Site, x: Traced, p: float, train: bool | None) -> tuple[Any, Any]:
    if train is False:
        return x, True
    kept = _drawn(at, random_bernoulli, p=1 - p)
    x, scale = converted(at.dtype, x, 1 / (1 - p) if p < 1 else 0)
    return x * kept * scale, kept


@translates(aten.bernoulli)
def _bernoulli(at: Site, x: Traced, p: Any = None) -> Any:
    if p is None or isinstance(p, Traced):
        return _drawn(at, random_uniform) < (x if p is None else p)
    return _drawn(at, random_bernoulli, p=p)


@translates(aten.rand, aten.rand_like)
def _rand(at: Site, *shape: Any, **options: Any) -> Any:
    return _drawn(at, random_uniform, dtype=at.dtype)


@translates(aten.uniform)
def _uniform(at: Site, x: Traced, low: float, high: float) -> Any:
    return _drawn(at, random_uniform, low=low, high=high, dtype=at.dtype) if low < high else low


@translates(aten.randn, aten.randn_like)
def _randn(at: Site, *shape: Any, **options: Any) -> Any:
    return _drawn(at, random_normal, dtype=at.dtype)


@translates(aten.normal_functional)
def _normal_like(at: Site, x: Traced, mean: float, std: float) -> Any:
    return _normal(at, mean, std)


@translates(aten.normal)
def _normal(at: Site, mean: Any, std: Any, *shape: Any, **options: Any) -> Any:
    return _drawn(at, random_normal, dtype=at.wide) * std + mean


@translates(aten.randint.default, aten.randint.low)
def _randint(at: Site, *arguments: Any, **options: Any) -> Any:
    low, high = (0, *arguments[:-1])[-2:]
    return _drawn(at, random_integers, low=low, high=high, dtype=np.int64)


@translates(aten.randint_like.default, aten.randint_like.low_dtype)
def _randint_like(at: Site, x: Traced, *ends: int, **options: Any) -> Any:
    return _randint(at, *ends, None)


@translates(aten.randperm)
def _randperm(at: Site, n: int, **options: Any) -> Any:
    return np.argsort(_drawn(at, random_integers, low=0, high=2**62, dtype=np.int64))


@translates(aten.multinomial)
def _multinomial(at: Site, x: Any, count: int, replacement: bool) -> Any:
    failed = ~(x >= 0) | np.isinf(x) | (x == 0).all(-1, keepdims=True)
    at.builder.check(at.node(failed), "multinomial takes finite weights from 0, and not all 0.")
    return NotImplemented


@decomposes(aten.multinomial)
def _first_arrivals(x: torch.Tensor, count: int, replacement: bool = False, **options: Any) -> torch.Tensor:
    """Each class arrives after an exponential wait, at a rate that is its weight."""
    rates = x.unsqueeze(-2).expand(*x.shape[:-1], count, -1) if replacement else x
    speeds = rates / -torch.rand(rates.shape, device=x.device).clamp_min(2**-25).log()
    return speeds.argmax(-1) if replacement else speeds.topk(count)[1]
