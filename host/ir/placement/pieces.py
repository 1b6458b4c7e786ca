"""Works in serial pieces where a temporary would not fit, as the scores of attention or the pairs of an N-body sum.

A node that makes something small out of something large is computed a slice at a time, each from just the slices of
the large values that it needs. A large value with several such users is computed again for each.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

import graphflow as gf
from graphflow.codelets.dtypes import is_half
from graphflow.codelets.reductions import OPERATIONS
from graphflow.host.ir import nodes
from graphflow.host.ir.builder import Builder
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.passes.rewrite import rewrite
from graphflow.host.ir.placement.liveness import live_bytes, stored_bytes
from graphflow.host.ops.cuts import even_cuts

#: A function is left alone unless its values would fill more than this much of the machine.
_CROWDED = 0.7
#: A temporary is large if it takes this much of what is spare, and this many times what is made of it.
_LARGE, _SHRINKS = 1 / 8, 4
_MOST_PIECES = 256


def in_pieces(function: Function, target: gf.Target, donated: Collection[Node]) -> Function:
    live, capacity = live_bytes(function, donated).values(), target.usable_bytes * target.num_tiles
    if max(live, default=0) <= _CROWDED * capacity:
        return function
    spare = capacity - stored_bytes(function) - sum(node.nbytes for node in function.results)
    if spare <= 0:
        return function
    cut = rewrite(function, lambda builder, node, own: _sliced_sink(builder, node, spare))
    return cut if max(live_bytes(cut, donated).values(), default=0) < max(live) else function


class _Whole(Exception):
    """A large value would be needed all at once."""


def _sliced_sink(builder: Builder, node: Node, spare: int) -> Node | None:
    if node.is_view or node.regions or not node.size:
        return None
    large = _large_behind(node, max(_LARGE * spare, _SHRINKS * node.nbytes))
    sizes = sorted(each.nbytes for each in large if not each.is_view)
    if not sizes:
        return None
    # A chain of ops holds about three values at once.
    wanted = min(_MOST_PIECES, math.ceil(sum(sizes[-3:]) / (_CROWDED * spare / 2)))
    return in_slices(builder, node, large, wanted)


def in_slices(
    builder: Builder,
    node: Node,
    large: Collection[Node],
    wanted: int,
    helps: Callable[[Node], bool] = lambda piece: True,
) -> Node | None:
    """The node from about that many slices of itself, if it has a loop along which the first of them `helps`."""
    lengths, reduced = (node.sizes, node.reduced) if isinstance(node, nodes.Generic) else (node.shape, ())
    loops = [loop for loop in range(len(lengths)) if loop not in reduced]
    kept = len(loops)
    if isinstance(node, nodes.Generic) and node.combiner in OPERATIONS and not is_half(node.dtype):
        loops += reduced
    for axis, loop in sorted(enumerate(loops), key=lambda each: -min(wanted, lengths[each[1]])):
        cuts = even_cuts(lengths[loop], wanted).tolist()
        try:
            if not helps(_Slicer(Builder(), large).computed(node, loop, 0, cuts[1])):
                continue
        except _Whole:
            continue
        parts = [_Slicer(builder, large).computed(node, loop, *ends) for ends in itertools.pairwise(cuts)]
        if axis < kept:
            return builder.concat(parts, axis)
        assert isinstance(node, nodes.Generic) and node.combiner
        return functools.reduce(functools.partial(builder.apply, OPERATIONS[node.combiner]), parts)
    return None


def _large_behind(node: Node, least: float) -> set[Node]:
    """The large temporaries that it is computed from directly or through each other, and the views between them."""
    large: set[Node] = set()
    waiting = list(node.inputs)
    while waiting:
        each = waiting.pop()
        can_slice = isinstance(each, nodes.Generic | nodes.View) or any(map(each.along, range(len(each.shape))))
        if each not in large and each.nbytes > least and can_slice:
            large.add(each)
            waiting += each.inputs
    return large


class _Slicer:
    def __init__(self, builder: Builder, large: Collection[Node]) -> None:
        self._builder, self._large = builder, large
        self._slice = functools.cache(self._slice_of)

    def computed(self, node: Node, loop: int, start: int, stop: int) -> Node:
        """The node with one of its loops cut down. Those of any but a loop nest are its result's axes."""
        if isinstance(node, nodes.Generic):
            inputs, maps = zip(*(self._operand(x, index, loop, start, stop) for x, index in node.operands), strict=True)
            sizes = _with(node.sizes, loop, stop - start)
            shape = tuple(sizes[each] for each in node.kept)
            return self._builder.add(replace(node, inputs=inputs, maps=maps, sizes=sizes, shape=shape))
        if isinstance(node, nodes.View):
            return self._builder.view(*self._operand(node.inputs[0], node.map, loop, start, stop))
        if not (axes := node.along(loop)):
            raise _Whole
        inputs = tuple(self._slice(x, axis, start, stop) for x, axis in zip(node.inputs, axes, strict=True))
        return self._builder.add(replace(node, inputs=inputs, shape=_with(node.shape, loop, stop - start)))

    def _operand(self, x: Node, index: IndexMap, loop: int, start: int, stop: int) -> tuple[Node, IndexMap]:
        steps = index.array[:, loop]
        part = IndexMap.of(_with(index.sizes, loop, stop - start), index.array, index.origin + start * steps)
        if x not in self._large:
            return x, part
        if not steps.any():
            raise _Whole
        axis = int(np.flatnonzero(steps)[0])
        low, high = part.reach()[axis]
        return self._slice(x, axis, low, high + 1), part._replace(
            origin=_with(part.origin, axis, part.origin[axis] - low)
        )

    def _slice_of(self, x: Node, axis: int | None, start: int, stop: int) -> Node:
        if axis is None and x in self._large and not x.is_view:
            raise _Whole
        if axis is None:
            return x
        if x in self._large:
            return self.computed(x, x.kept[axis] if isinstance(x, nodes.Generic) else axis, start, stop)
        return self._builder.view(x, IndexMap.sliced(_with(x.shape, axis, stop - start), axis, start))


def _with(values: tuple[int, ...], position: int, value: int) -> tuple[int, ...]:
    return (*values[:position], value, *values[position + 1 :])
