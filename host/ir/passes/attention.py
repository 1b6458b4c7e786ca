"""Finds causal attention, which as separate ops stores every score, and in a loop over heads does one at a time."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from graphflow.codelets.scalar.bodies import Instruction
from graphflow.host.ir import nodes
from graphflow.host.ir.builder import Builder
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.passes.reads import Read, applied
from graphflow.host.ir.passes.rewrite import rewrite
from graphflow.host.ir.passes.views import fold_views

#: A mask of this or less stands for minus infinity.
_MASKED = -1e9
#: How many nodes deep a mask may be computed.
_DEEPEST = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class _Packed(Node):
    """Causal attention while its heads are being joined. Its inputs and its result are [..., T, heads × width]."""

    heads: int
    scale: float


def recognise_attention(function: Function) -> Function:
    """Replaces `softmax(masked(q @ k.T * scale)) @ v`, and then joins the heads that are slices of the same arrays.

    Only in float32: the op would not round 16-bit scores as NumPy does.
    """
    if not any(isinstance(node, nodes.Softmax) for node in function.walk()):
        return function
    return fold_views(rewrite(_with_heads_joined(fold_views(rewrite(function, _recognise))), _unpacked))


def _unpacked(builder: Builder, node: Node, own: Collection[Node]) -> Node | None:
    if not isinstance(node, _Packed):
        return None
    shape = (*node.shape[:-1], node.heads, node.shape[-1] // node.heads)
    inputs = tuple(_swapped(builder, builder.reshape(x, shape), -3) for x in node.inputs)
    y = nodes.Attention(inputs=inputs, shape=shape, dtype=node.dtype, causal=True, scale=node.scale)
    return builder.reshape(builder.add(y), node.shape)


def _recognise(builder: Builder, node: Node, own: Collection[Node]) -> Node | None:
    if not _is_product(node) or not isinstance(weights := _matrices(node.inputs[0]), nodes.Softmax):
        return None
    *batch, length, width = node.shape
    if weights.axis != len(weights.shape) - 1 or weights.shape[-2:] != (length, length) or length < 2:
        return None
    try:
        product, scale = _Scores(length).of(_matrices(weights.inputs[0]))
    except _Other:
        return None
    if product.inputs[0].shape[-1] != width or not product.size == weights.size == math.prod(batch) * length**2:
        return None

    def for_each(x: Node, owner: Node) -> Node:
        return builder.reshape(builder.broadcast(x, (*owner.shape[:-2], length, width)), node.shape)

    (q, of_q), (k, of_k) = (_unscaled(builder, x) for x in product.inputs)
    inputs = for_each(q, product), for_each(_swapped(builder, k, -2), product), for_each(node.inputs[1], node)
    scale *= of_q * of_k
    return builder.add(_Packed(inputs=inputs, shape=node.shape, dtype=node.dtype, heads=1, scale=scale))


def _is_product(node: Node) -> bool:
    if not isinstance(node, nodes.Matmul) or len(node.inputs) != 2 or not node.size:
        return False
    return all(x.dtype == np.float32 and len(x.shape) >= 2 for x in (node, *node.inputs))


def _swapped(builder: Builder, x: Node, axis: int) -> Node:
    """That axis, from the end, with the next."""
    order = list(range(len(x.shape)))
    order[axis], order[axis + 1] = order[axis + 1], order[axis]
    return builder.transpose(x, order)


def _keeps_matrices(index: IndexMap, x: Node) -> bool:
    """Whether it only adds or drops axes of length 1, ahead of the last two."""
    long = [[axis for axis, size in enumerate(shape) if size > 1] for shape in (index.sizes, x.shape)]
    return index.sizes[-2:] == x.shape[-2:] and index.on_loops(long[0]) == IndexMap.identity(x.shape).on_loops(long[1])


def _matrices(node: Node) -> Node:
    """What has the same matrices in the same order, however the batch is shaped."""
    while (isinstance(node, nodes.Reshape) and node.shape[-2:] == node.inputs[0].shape[-2:]) or (
        isinstance(node, nodes.View) and _keeps_matrices(node.map, node.inputs[0])
    ):
        node = node.inputs[0]
    return node


def _unscaled(builder: Builder, x: Node) -> tuple[Node, float]:
    match applied(Read.of(x)):
        case ("multiply", Read() as read, float(n)) | ("multiply", float(n), Read() as read) if 0 < n <= 1:
            return builder.view(*read), n
        case ("divide", Read() as read, float(n)) if 1 <= n < math.inf:
            return builder.view(*read), 1 / n
    return x, 1.0


class _Other(Exception):
    """It is something else."""


class _Linear(NamedTuple):
    """`slope * product + offset`, with a number or a matrix for each."""

    slope: Any
    offset: Any


class _Scores:
    """Works out what some elementwise code makes of a product and of constants, however it spells its mask."""

    def __init__(self, length: int) -> None:
        self._seen = np.tri(length, dtype=bool)
        self._products: set[Node] = set()

    def of(self, node: Node) -> tuple[Node, float]:
        """The product and its scale, if every later key is masked and nothing else is done."""
        with np.errstate(all="ignore"):
            value = self._value(Read.of(node), _DEEPEST)
        if not isinstance(value, _Linear) or len(self._products) != 1:
            raise _Other
        slope, offset = (np.broadcast_to(part, self._seen.shape) for part in value)
        scale, later = float(slope[0, 0]), ~self._seen
        is_masked = (offset[later] <= _MASKED).all() and np.isin(slope[later], (0, scale)).all()
        if not (0 < scale < math.inf and (slope[self._seen] == scale).all() and is_masked):
            raise _Other
        return self._products.pop(), scale

    def _value(self, read: Read, depth: int) -> Any:
        node, index = read
        rank = len(index.sizes)
        if _is_product(_matrices(node)) and _keeps_matrices(index, node):
            self._products.add(_matrices(node))
            return _Linear(1.0, 0.0)
        if isinstance(node, nodes.Constant) and index.loops <= {rank - 2, rank - 1}:
            return index.on_loops([rank - 2, rank - 1]).read(np.broadcast_to(node.values, node.shape))
        if not isinstance(node, nodes.Generic) or node.combiner or not depth:
            raise _Other
        values: list[Any] = []
        for each in node.body:
            if each.op == "input":
                value = self._value(Read.of(node.inputs[each.detail], index.then(node.maps[each.detail])), depth - 1)
            else:
                value = (
                    each.detail.value if each.op == "number" else _applied(each, [values[k] for k in each.arguments])
                )
            # An offset that is added and taken away again would have rounded the scores.
            if isinstance(value, _Linear) and (each.dtype != np.float32 or ((value.offset != 0) & self._seen).any()):
                raise _Other
            values.append(value)
        return values[-1]


def _applied(instruction: Instruction, given: list[Any]) -> Any:
    op, varies = instruction.op, [isinstance(x, _Linear) for x in given]
    if not any(varies) and (op in ("cast", "where") or isinstance(getattr(np, op, None), np.ufunc)):
        return np.asarray(given[0] if op == "cast" else getattr(np, op)(*given)).astype(instruction.dtype)
    slopes, offsets = zip(*(x if isinstance(x, _Linear) else (0.0, x) for x in given), strict=True)
    if op in ("add", "subtract") and not all(varies):
        return _Linear(getattr(np, op)(*slopes), getattr(np, op)(*offsets))
    if op == "where" and not varies[0]:
        return _Linear(np.where(given[0], *slopes[1:]), np.where(given[0], *offsets[1:]))
    if (op == "multiply" and not all(varies)) or (op == "divide" and not varies[1]):
        x, factor = given if varies[0] else given[::-1]
        return _Linear(*(getattr(np, op)(part, factor, dtype=np.float64) for part in x))
    raise _Other


def _with_heads_joined(function: Function) -> Function:
    groups: dict[Hashable, list[_Packed]] = defaultdict(list)
    found = [node for node in function.walk() if isinstance(node, _Packed)]

    def key(node: _Packed) -> Hashable:
        return node.shape, node.heads, node.scale, *(Read.of(x).node for x in node.inputs)

    for node in found:
        groups[key(node)].append(node)
    # The rule meets them in this order, but with new inputs.
    waiting, joined = iter(found), dict[Hashable, Node]()

    def rule(builder: Builder, node: Node, own: Collection[Node]) -> Node | None:
        if isinstance(node, nodes.Concat):
            return _as_one_view(builder, [Read.of(x) for x in node.inputs], node.axis)
        if not isinstance(node, _Packed):
            return None
        if len(group := groups[key(old := next(waiting))]) == 1:
            return _by_token(builder, node) if len(node.shape) > 2 and node.heads == 1 else None
        last = len(node.shape) - 1
        if key(old) not in joined:
            side_by_side = functools.partial(_side_by_side, builder, group, last)
            inputs = tuple(side_by_side(k, Read.of(x).node) for k, x in enumerate(node.inputs))
            whole = replace(node, inputs=inputs, shape=inputs[0].shape, heads=node.heads * len(group))
            joined[key(old)] = builder.add(whole)
        return builder.view(joined[key(old)], IndexMap.sliced(node.shape, last, group.index(old) * node.shape[last]))

    return rewrite(function, rule) if found else function


def _by_token(builder: Builder, node: _Packed) -> Node:
    """With the last axis of the batch as the heads, the result is stored as the next product wants it."""
    *batch, heads, length, width = node.shape
    shape = (*batch, length, heads * width)
    inputs = tuple(builder.reshape(_swapped(builder, x, -3), shape) for x in node.inputs)
    y = builder.add(replace(node, inputs=inputs, shape=shape, heads=heads))
    return _swapped(builder, builder.reshape(y, (*batch, length, heads, width)), -3)


def _side_by_side(builder: Builder, group: Sequence[Node], axis: int, position: int, x: Node) -> Node:
    """The inputs at that position, which are all views of `x`."""
    reads = [Read(x, Read.of(each.inputs[position]).map) for each in group]
    return _as_one_view(builder, reads, axis) or builder.concat([builder.view(*read) for read in reads], axis)


def _as_one_view(builder: Builder, reads: Sequence[Read], axis: int) -> Node | None:
    """Their concatenation, if each goes on where the one before it stops."""
    (x, first), done = reads[0], 0
    for read in reads:
        origin = tuple((first.origin + done * first.array[:, axis]).tolist())
        if read.node is not x or read.map.matrix != first.matrix or read.map.origin != origin:
            return None
        done += read.map.sizes[axis]
    return builder.view(x, IndexMap.of((*first.sizes[:axis], done, *first.sizes[axis + 1 :]), *first[1:]))
