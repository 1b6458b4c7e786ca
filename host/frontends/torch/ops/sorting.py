"""Sorts, selections and searches. A NaN counts as the greatest value."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphflow.codelets.dtypes import is_float, loaded
from graphflow.host.frontends.numpy.traced import Traced
from graphflow.host.frontends.torch.ops.elementwise import compared
from graphflow.host.frontends.torch.ops.lookups import Lookup, counting, taken_along
from graphflow.host.frontends.torch.ops.registry import Site, aten, axis_of, translates

#: `topk` narrows a row down first if that leaves at most this share of it to be sorted.
_WORTH_NARROWING = 1 / 4


def _last(x: Any, dim: int) -> Any:
    return np.moveaxis(np.atleast_1d(x), axis_of(x, dim), -1)


def _picked(at: Site, x: Any, indices: Any) -> Any:
    return taken_along(at, x, x.ndim - 1, indices)


def _keys(at: Site, x: Any, descending: bool) -> Any:
    """Integers that ascend in the order wanted."""
    if is_float(x.dtype):
        x = x.astype(loaded(x.dtype))
        top = np.iinfo(dtype := np.dtype(f"i{x.dtype.itemsize}")).max
        bits: Any = at.array(at.builder.apply("bitcast", at.node(x), dtype=dtype))
        x = np.where(x != x, top, np.where(bits < 0, -(bits & top), bits))
    return ~x if descending else x


@translates(aten.sort.default, aten.sort.stable)
def _sort(at: Site, x: Any, dim: int, descending: bool, stable: bool | None = None) -> tuple[Any, Any]:
    values = np.sort(x := np.atleast_1d(x), dim)
    order = np.argsort(_keys(at, x, True) if descending else x, dim, stable=True)
    return np.flip(values, dim) if descending else values, order


def _least(at: Site, keys: Any, k: int) -> Any:
    """Where each row's k least keys are, in order. They are all in the k blocks whose own least keys are least."""
    *batch, n = keys.shape
    if k == 1:
        return np.argmax(~keys, -1, keepdims=True)
    # A tile has no quick division, so a block's width is a power of two.
    width = 1 << (bits := (n // k).bit_length() // 2)
    if n // width + k * width > _WORTH_NARROWING * n:
        return np.argsort(keys, -1, stable=True)[..., :k]
    whole = n // width * width
    blocks = keys[..., :whole].reshape(*batch, -1, width)
    chosen = np.argsort(blocks.min(-1), -1, stable=True)[..., :k].astype(np.int32)
    kept = taken_along(at, blocks, len(batch), np.broadcast_to(chosen[..., None], (*chosen.shape, width)))
    candidates = np.concatenate([kept.reshape(*batch, -1), keys[..., whole:]], -1)
    found = np.argsort(candidates, -1, stable=True)[..., :k].astype(np.int32)
    starts = np.concatenate([chosen * width, np.full_like(chosen[..., :1], whole)], -1)
    return _picked(at, starts, found >> bits) + (found & (width - 1))


@translates(aten.topk)
def _topk(at: Site, x: Any, k: int, dim: int, largest: bool, ordered: bool) -> list[Any]:
    rows = _last(x, dim)
    indices = _least(at, _keys(at, rows, largest), k)
    return [np.moveaxis(each, -1, axis_of(x, dim)) for each in (_picked(at, rows, indices), indices)]


@translates(aten.kthvalue)
def _kthvalue(at: Site, x: Any, k: int, dim: int, keepdim: bool) -> tuple[Any, Any]:
    rows = _last(x, dim)
    indices = _least(at, _keys(at, rows, False), k)[..., -1:]
    return _picked(at, rows, indices), indices


@translates(aten.median.default, aten.median.dim, aten.nanmedian.default, aten.nanmedian.dim)
def _median(at: Site, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of two. It is a NaN if there is any, except that `nanmedian` leaves those out."""
    if not x.size:
        return np.nan if is_float(at.dtype) else 0
    rows = x.reshape(-1) if dim is None else _last(x, dim)
    numbers = (rows == rows).sum(-1, np.int32, keepdims=True)
    middle = np.maximum(numbers - 1, 0) // 2
    middle = np.where(numbers < rows.shape[-1], numbers, middle) if at.name == "median" else middle
    indices = _picked(at, np.argsort(rows, -1, stable=True), middle)
    return [_picked(at, rows, indices), indices][: len(at.results)]


@translates(aten.mode.default)
def _mode(at: Site, x: Any, dim: int, keepdim: bool) -> tuple[Any, Any]:
    """The least of the commonest values, and where it is last."""
    rows = _last(x, dim)
    values, places = np.sort(rows, -1), counting(rows.shape, -1)
    starts = np.maximum.accumulate(np.where(values != np.roll(values, 1, -1), places, 0), -1)
    end = np.argmax(places - starts, -1, keepdims=True)
    return _picked(at, values, end), _picked(at, np.argsort(rows, -1, stable=True), end)


@translates(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def _searchsorted(at: Site, table: Any, values: Any, *, right: bool, side: Any, sorter: Any = None, **_: Any) -> Any:
    if not table.shape[-1]:
        return 0
    right = right or side == "right"
    table, values = compared(at, table if sorter is None else _picked(at, table, sorter), values)
    if table.ndim == 1:
        return np.searchsorted(table, values, "right" if right else "left")
    # Each row has a table of its own. It is halved once a step.
    size, found = table.shape[-1], np.zeros_like(values, np.int32)
    for step in (2**n for n in reversed(range(size.bit_length()))):
        entry = _picked(at, table, np.minimum(found + step, size) - 1)
        beyond = ~(entry > values if right else entry >= values)
        found = np.where(beyond & (found + step <= size), found + step, found)
    return found


@translates(aten.bucketize.Tensor, aten.bucketize.Scalar)
def _bucketize(at: Site, values: Any, table: Traced, *, right: bool, out_int32: bool) -> Any:
    return _searchsorted(at, table, values, right=right, side=None)


@translates(aten.histc)
def _histc(at: Site, x: Any, bins: int, least: Any, most: Any) -> Any:
    if not x.size:
        return 0
    x = x.astype(at.wide if is_float(at.dtype) else np.float64).reshape(-1)
    if least == most:
        least, most = x.min(), x.max()
        least, most = np.where(least == most, least - 1, least), np.where(least == most, most + 1, most)
    inside = (x >= least) & (x <= most)
    places = np.minimum(np.where(inside, (x - least) * bins / (most - least), 0).astype(np.int32), bins - 1)
    return Lookup(at, [bins], {0: places}).write(np.zeros_like(places, shape=bins), inside, adds=True)
