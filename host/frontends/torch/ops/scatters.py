"""Writing at indices that are data. It is done in place wherever the old values are not needed again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import graphflow as gf
from graphflow.host.frontends.numpy.traced import Traced
from graphflow.host.frontends.torch.ops.elementwise import converted
from graphflow.host.frontends.torch.ops.indexing import subscripted
from graphflow.host.frontends.torch.ops.lookups import (
    Lookup,
    along,
    by_element,
    in_whole_rows,
    reached,
    suits_whole_rows,
    unexpanded,
)
from graphflow.host.frontends.torch.ops.registry import Site, aten, axis_of, substitutes, translates

_COMBINERS = {"prod": np.multiply, "multiply": np.multiply, "amax": np.maximum, "amin": np.minimum}


def reduced_into(lookup: Lookup, x: Any, updates: Any, reduce: str | None, include_self: bool = True) -> Any:
    """`x` with the updates of each place combined by `reduce`. With none, the last update stays."""
    if reduce is None or not math.prod(lookup.shape):
        return lookup.write(x, updates)
    if reduce in _COMBINERS:
        return _combined_into(lookup, x, updates, _COMBINERS[reduce], include_self)
    totals = lookup.write(x if include_self else lookup.write(x, 0), updates, adds=True)
    if reduce != "mean":
        return totals
    counts = np.maximum(lookup.write(np.full_like(x, include_self, np.int32), 1, adds=True), 1)
    return totals // counts if x.dtype.kind in "iu" else totals / counts.astype(lookup.at.wide)


def _combined_into(lookup: Lookup, x: Any, updates: Any, combine: np.ufunc, include_self: bool) -> Any:
    """The updates are sorted by place and scanned, so that the last of each place stands for them all."""
    at, axis, places = lookup.at, lookup.axis, lookup.at.array(lookup.positions).reshape(-1)
    shape = *lookup.shape[:axis], places.size, *lookup.shape[axis + len(lookup.positions.shape) :]
    order = np.argsort(places, stable=True)
    rows = at.builder.reshape(at.builder.broadcast(at.node(updates), lookup.shape), shape)
    values: Any = Lookup(at, shape, {axis: order}).read(rows)
    lookup, places = lookup.at_positions(places := np.sort(places)), places.reshape(-1, *[1] * (len(shape) - axis - 1))
    for step in (2**n for n in range((places.size - 1).bit_length())):
        earlier, later = values[along(axis, np.s_[:-step])], values[along(axis, np.s_[step:])]
        later = np.where(places[step:] == places[:-step], combine(earlier, later), later)
        values = np.concatenate([values[along(axis, np.s_[:step])], later], axis)
    return lookup.write(x, combine(lookup.read(x), values) if include_self else values)


@translates(aten.scatter, aten.scatter_add, aten.scatter_reduce)
def _scatter(at: Site, x: Any, dim: int, indices: Any, values: Any, reduce: Any = None, **options: Any) -> Any:
    if not indices.size:
        return x
    x, axis, indices = np.atleast_1d(x), axis_of(x, dim), np.atleast_1d(indices)
    part, reduce = reached(x, axis, indices), "sum" if at.name == "scatter_add" or reduce == "add" else reduce
    if isinstance(values, Traced):
        values = np.atleast_1d(values)[tuple(map(slice, indices.shape))]
    else:
        values = np.full_like(x, at.number(values), shape=indices.shape)
    if reduce in (None, "sum") and options.get("include_self", True) and suits_whole_rows(at, x[part], axis, indices):
        dtype = at.wide if reduce else at.dtype
        x[part] = in_whole_rows(at, x[part].astype(dtype), axis, indices, values.astype(dtype), adds=bool(reduce))
    else:
        lookup = by_element(at, x[part], axis, indices)
        x[part] = reduced_into(lookup, x[part], values.transpose(lookup.order), reduce, **options)
    return x


def _rows(at: Site, x: Any, dim: int, indices: Traced, values: Any, *reduction: Any) -> Any:
    x = np.atleast_1d(x)
    lookup = Lookup(at, x.shape, {axis_of(x, dim): indices.reshape(-1)}, wraps=at.name == "index_fill")
    return reduced_into(lookup, x, values, *reduction)


@translates(aten.index_copy, aten.index_fill)
def _index_copy(at: Site, x: Traced, dim: int, indices: Traced, values: Any) -> Any:
    return _rows(at, x, dim, indices, values if isinstance(values, Traced) else at.number(values), None)


@substitutes(aten.index_fill.int_Tensor)
def _index_fill(x: torch.Tensor, dim: int, index: torch.Tensor, value: torch.Tensor) -> Any:
    """PyTorch's own gradient for the value takes the unique indices, of which the number depends on data."""
    if not value.requires_grad:
        return NotImplemented
    shape = [size if axis == axis_of(x, dim) else 1 for axis, size in enumerate(x.shape)]
    return torch.where(x.new_zeros(shape, dtype=torch.bool).index_fill(dim, index, True), value.to(x.dtype), x)


@translates(aten.index_add)
def _index_add(at: Site, x: Traced, dim: int, indices: Traced, values: Any, *, alpha: Any) -> Any:
    values = values if alpha == 1 else np.multiply(*converted(at.dtype, values, alpha))
    return _rows(at, x, dim, indices, values, "sum")


@translates(aten.index_reduce)
def _index_reduce(at: Site, x: Traced, dim: int, indices: Traced, values: Any, how: str, *, include_self: bool) -> Any:
    return _rows(at, x, dim, indices, values, how, include_self)


@translates(aten.index_put.default, aten._unsafe_index_put, aten._index_put_impl)
def _index_put(at: Site, x: Any, indices: Sequence[Any], values: Any, adds: bool, *rest: Any) -> Any:
    values = values.astype(x.dtype)
    if any(each is not None and each.dtype in (bool, np.uint8) for each in indices):
        return _through_mask(at, x, indices, values, adds)
    lookup, order = subscripted(at, x, indices)
    shape = [lookup.shape[axis] for axis in order]
    values = np.broadcast_to(values.reshape(values.shape[max(0, values.ndim - len(shape)) :]), shape)
    return lookup.write(x, values.transpose(np.argsort(order).tolist()), adds=adds)


@translates(aten.put)
def _put(at: Site, x: Traced, indices: Traced, values: Traced, adds: bool) -> Any:
    return _index_put(at, x.reshape(-1), [indices], values.reshape(indices.shape), adds)


def _through_mask(at: Site, x: Any, indices: Sequence[Any], values: Any, adds: bool) -> Any:
    (axis, mask), *others = ((axis, each) for axis, each in enumerate(indices) if each is not None)
    if others:
        raise gf.GraphError("A mask must be the only tensor in its index. Use torch.where.")
    mask, after = mask.astype(bool), x.ndim - axis - mask.ndim
    values = values.reshape(((1,) * (axis + 1 + after) + values.shape)[-(axis + 1 + after) :])
    if (count := values.shape[axis]) != 1:
        message = f"A mask must pick as many places as it is given values for, which is {count:,}."
        at.builder.check(at.node(mask.sum(dtype=np.int32) != count), message)
    if count > 1:
        values = Lookup(at, values.shape, {axis: np.where(mask, _ranks(mask), 0)}).read(values)
    elif count:
        values = values.reshape(*values.shape[:axis], *[1] * mask.ndim, *values.shape[axis + 1 :])
    return np.where(mask.reshape(mask.shape + (1,) * after), x + values if adds else values, x) if count else x


def _ranks(mask: Any) -> Any:
    """How many elements are true before each one that is."""
    return np.cumsum(mask, dtype=np.int32).reshape(mask.shape) - 1


def _picked_rows(at: Site, mask: Any, shape: tuple[int, ...]) -> tuple[Any, int]:
    """The mask without the last axes along which it only repeats, and how many elements each of its own stands for."""
    thin = unexpanded(at, mask := np.broadcast_to(mask, shape))
    axes = max((axis + 1 for axis, size in enumerate(thin.shape) if size > 1), default=0)
    return mask[(..., *[0] * (len(shape) - axes))].reshape(-1), math.prod(shape[axes:])


@translates(aten.masked_scatter)
def _masked_scatter(at: Site, x: Traced, mask: Traced, source: Traced) -> Any:
    picked, width = _picked_rows(at, mask, at.shape)
    rows = source.reshape(-1)[: source.size // width * width].reshape(source.size // width, width)
    if not rows.size:
        at.builder.check(at.node(picked), "masked_scatter has fewer values than its mask picks.")
        return x
    found = Lookup(at, rows.shape, {0: np.where(picked, _ranks(picked), 0)}).read(rows)
    return np.where(mask, found.reshape(at.shape), x)


@translates(aten.masked_scatter_backward)
def _masked_scatter_backward(at: Site, grad: Traced, mask: Traced, shape: Sequence[int]) -> Any:
    if not grad.size:
        return 0
    picked, width = _picked_rows(at, mask, grad.shape)
    # What is not picked goes to a spare row.
    size, spare = math.prod(shape), math.prod(shape) // width
    lookup = Lookup(at, (spare + 1, width), {0: np.where(picked, _ranks(picked), spare)})
    rows = np.where(picked[:, None], grad.reshape(-1, width), grad.dtype.type(0))
    return lookup.write(np.zeros_like(grad, shape=(spare + 1, width)), rows).reshape(-1)[:size]
