"""Indices along any number of axes, as one lookup along one axis of a view."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.host.frontends.numpy.traced import Traced
from graphflow.host.frontends.torch.ops.registry import Site
from graphflow.host.ir import nodes
from graphflow.host.ir.function import Node
from graphflow.host.ir.passes.reads import Read
from graphflow.host.ops.placement import buffer_bytes


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The subscript that applies `item` to that axis."""
    return *[slice(None)] * axis, item, ...


def counting(shape: Sequence[int], axis: int) -> np.ndarray:
    """Each element's index along an axis, which broadcasts to the shape. A tile emulates int64."""
    return np.arange(shape[axis], dtype=np.int32).reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))


def known(node: Node) -> np.ndarray | None:
    """Its values, if it only picks from a constant."""
    if isinstance(node, nodes.Constant):
        return np.broadcast_to(node.values, node.shape)
    if not isinstance(node, nodes.View | nodes.Reshape) or (values := known(node.inputs[0])) is None:
        return None
    if isinstance(node, nodes.Reshape):
        return values.reshape(node.shape)
    return np.broadcast_to(node.map.read(values), node.shape)


def unexpanded(at: Site, x: Any) -> Traced:
    """With length 1 along each axis that only repeats its values."""
    loops = Read.of(at.node(x)).map.loops
    return x[(*(slice(None if loop in loops else 1) for loop in range(x.ndim)), ...)]


class Lookup:
    """The elements of arrays of `shape` at the `indices` for some axes, which broadcast together.

    In what is read or written, the indices' own axes are where the first of those axes was. An index that is negative
    counts from the end if it `wraps`. Any that is out of range stops the run.
    """

    def __init__(self, at: Site, shape: Sequence[int], indices: Mapping[int, Any], *, wraps: bool = False) -> None:
        self.at, self.axis, axes = at, min(indices), sorted(indices)
        rest, sizes = [n for n in range(self.axis, len(shape)) if n not in indices], [shape[n] for n in axes]
        #: The axes as the table has them, before those of the indices become one.
        self.order = [*range(self.axis), *axes, *rest]
        self.positions = _positions(at, [indices[axis] for axis in axes], sizes, wraps)
        self._shape, self._table = tuple(shape), (*shape[: self.axis], math.prod(sizes), *(shape[n] for n in rest))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of what is read."""
        return *self._table[: self.axis], *self.positions.shape, *self._table[self.axis + 1 :]

    def at_positions(self, positions: Any) -> Lookup:
        other = copy.copy(self)
        other.positions = self.at.node(positions)
        return other

    def read(self, x: Any) -> Traced:
        return self.at.array(self.at.builder.take(self._as_table(x), self.positions, self.axis))

    def write(self, x: Any, updates: Any, *, adds: bool = False) -> Traced:
        """Where an index repeats, the last update stays, unless it `adds` them all."""
        at, builder, table = self.at, self.at.builder, self._as_table(x)
        if adds and table.dtype == bool:
            return self.write(x.astype(np.int32), at.node(updates, np.dtype(np.int32)), adds=True) != 0
        if math.prod(self.shape):
            table = builder.put(table, self.positions, at.node(updates, table.dtype), self.axis, adds=adds)
        turned = builder.reshape(table, [self._shape[axis] for axis in self.order])
        return at.array(builder.transpose(turned, np.argsort(self.order).tolist()))

    def _as_table(self, x: Any) -> Node:
        return self.at.builder.reshape(self.at.builder.transpose(self.at.node(x), self.order), self._table)


def suits_whole_rows(at: Site, x: Any, axis: int, indices: Any) -> bool:
    """For indices along one axis, with the shape of `x` along the others. A `Lookup` would send them all to each tile,
    so a tile does better to take a whole line of `x`, if that is shorter and fits."""
    line, trace = x.shape[axis] + indices.shape[axis], at.translator.trace
    if x.dtype.kind in "bc" or not x.size or line > indices.size or known(at.node(indices)) is not None:
        return False
    by_rows = unexpanded(at, indices).shape[axis + 1 :] != indices.shape[axis + 1 :]
    return not by_rows and line * (x.itemsize + indices.itemsize) <= buffer_bytes(gf.Graph(trace.target))


def in_whole_rows(at: Site, x: Any, axis: int, indices: Any, *updates: Any, adds: bool = False) -> Any:
    """What is at the indices, or with updates `x` after those."""
    turned = [np.moveaxis(each, axis, -1) for each in (x, indices, *updates)]
    inputs = tuple(at.node(each.reshape(-1, each.shape[-1])) for each in turned)
    like = 0 if updates else 1
    kind = functools.partial(nodes.PutAlong, adds=adds) if updates else nodes.TakeAlong
    node = at.builder.add(kind(inputs=inputs, shape=inputs[like].shape, dtype=x.dtype))
    return np.moveaxis(at.array(node).reshape(turned[like].shape), -1, axis)


def reached(x: Any, axis: int, indices: Any) -> tuple[slice, ...]:
    """The part of `x` that `gather` or `scatter` can reach."""
    return tuple(slice(None if n == axis else size) for n, size in enumerate(indices.shape))


def taken_along(at: Site, x: Any, axis: int, indices: Any) -> Any:
    """As `np.take_along_axis`."""
    if suits_whole_rows(at, x, axis, indices):
        return in_whole_rows(at, x, axis, indices)
    lookup = by_element(at, x, axis, indices)
    return lookup.read(x).transpose(np.argsort(lookup.order).tolist())


def by_element(at: Site, x: Any, axis: int, indices: Any) -> Lookup:
    """Its axes are those of the indices, in its `order`. Along one that they were expanded to, it moves whole rows."""
    thin = unexpanded(at, indices)
    axes = [n for n, size in enumerate(thin.shape) if size > 1 or n == axis]
    own = [indices.shape[n] for n in axes]
    picks: dict[int, Any] = {n: counting(own, place) for place, n in enumerate(axes)}
    picks[axis] = np.broadcast_to(thin.reshape([thin.shape[n] for n in axes]), own)
    return Lookup(at, x.shape, picks)


def _positions(at: Site, indices: Sequence[Any], sizes: Sequence[int], wraps: bool) -> Node:
    """Row-major. Where any index is out of range it is -1, which the lookup's own check then finds."""
    dtype = np.dtype(np.int32 if math.prod(sizes) < 2**31 else np.int64)
    values = [known(at.node(each)) if isinstance(each, Traced) else each for each in indices]
    if len(indices) == 1 and values[0] is None:
        (only,) = indices
        return at.node(np.where(only < 0, only + dtype.type(sizes[0]), only) if wraps else only)
    terms, tests = [], []
    for axis, (given, fixed, size) in enumerate(zip(indices, values, sizes, strict=True)):
        index = given if fixed is None else fixed
        index = index.astype(np.int32) if index.dtype.itemsize < 4 else index
        inside, index = (index >= -size * wraps) & (index < size), index.astype(dtype)
        terms.append((np.where(index < 0, index + size, index) if wraps else index) * math.prod(sizes[axis + 1 :]))
        tests += [inside] if fixed is None or not inside.all() else []
    # With data first, the constants are added on the tiles, and none is stored at the size of them all.
    first, *others = sorted(terms, key=lambda term: not isinstance(term, Traced))
    positions = sum(others, first)
    for inside in tests:
        positions = np.where(inside, positions, -1)
    return at.node(positions, dtype)
