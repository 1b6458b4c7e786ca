"""Composes views with each other and with the indexing maps of loop nests."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from weakref import WeakSet

import numpy as np

from graphflow.codelets.scalar.bodies import BodyBuilder
from graphflow.host.ir import nodes
from graphflow.host.ir.builder import Builder
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.passes.reads import Read
from graphflow.host.ir.passes.rewrite import until_settled

#: Many passes end by folding views, and most of them have changed nothing.
_FOLDED: WeakSet[Function] = WeakSet()


def fold_views(function: Function) -> Function:
    """Afterwards a loop nest reads what its views were views of, and no broadcast is ever stored."""
    if function not in _FOLDED:
        _FOLDED.add(function := until_settled(function, _compose))
    return function


def seen_through_views(node: nodes.Generic) -> nodes.Generic:
    if not any(isinstance(x, nodes.View) for x in node.inputs) and len(set(node.operands)) == len(node.inputs):
        return node
    code = BodyBuilder()
    return node.rebuilt(code, code.splice(node.body, lambda k: code.input(*Read.of(*node.operands[k]))))


def _compose(builder: Builder, node: Node, own: Collection[Node]) -> Node | None:
    if not node.size or (isinstance(node, nodes.Generic) and not math.prod(node.sizes)):
        return None
    if isinstance(node, nodes.View):
        (x,) = node.inputs
        return _view(builder, x, node.map) if isinstance(x, nodes.View) or node.map.is_identity(x.shape) else None
    if isinstance(node, nodes.Reshape):
        new = reshaped(builder, node.inputs[0], node.shape, node.inputs[0] in own)
        return None if isinstance(new, nodes.Reshape) and new.inputs == node.inputs else new
    if isinstance(node, nodes.Update):
        x, values = node.inputs
        if isinstance(values, nodes.View) and (values.inputs[0], values.map) == (x, node.map):
            return x
        return values if node.map.is_identity(x.shape) else None
    if isinstance(node, nodes.Generic):
        node = seen_through_views(node)
        if node.is_plain and node.combiner != "argmax" and node.size == math.prod(node.sizes):
            return _view(builder, node.inputs[0], node.maps[0].on_loops(node.kept))
        return builder.add(node)
    return None


def _view(builder: Builder, x: Node, index: IndexMap) -> Node:
    if isinstance(x, nodes.View):
        index, x = index.then(x.map), x.inputs[0]
    return builder.seen(x, index)


def reshaped(builder: Builder, x: Node, shape: tuple[int, ...], only_user: bool) -> Node:
    if isinstance(x, nodes.Reshape):
        x, only_user = x.inputs[0], False
    if [size for size in x.shape if size > 1] == [size for size in shape if size > 1]:
        long = (axis for axis, size in enumerate(shape) if size > 1)
        return _view(builder, x, IndexMap.picking(shape, [next(long) if size > 1 else None for size in x.shape]))
    if not (only_user and isinstance(x, nodes.Generic) and x.combiner is None):
        return builder.reshape(x, shape)
    if not all(index.is_identity(operand.shape) or not index.loops for operand, index in x.operands):
        return builder.reshape(x, shape)

    # The reshape moves ahead of the elementwise work, which can then fuse with what follows.
    code = BodyBuilder()

    def operand(k: int) -> int:
        before, index = x.operands[k]
        if index.loops:
            return code.input(reshaped(builder, before, shape, False), IndexMap.identity(shape))
        return code.input(before, IndexMap.of(shape, np.zeros((len(before.shape), len(shape))), index.origin))

    return builder.add(
        replace(nodes.Generic.of(code, code.splice(x.body, operand), shape), source=x.source, scope=x.scope)
    )
