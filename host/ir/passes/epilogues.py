"""Moves the bias and the activation that follow a product or a convolution into its last step."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from graphflow.codelets.matmul import ACTIVATIONS
from graphflow.codelets.scalar.bodies import Body, Instruction
from graphflow.host.ir import nodes
from graphflow.host.ir.builder import Builder
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.passes.rewrite import rewrite
from graphflow.host.ir.passes.views import fold_views


def fuse_epilogues(function: Function) -> Function:
    """Replaces a loop nest that is only `activation(product + bias)`, or either half of it. One that does more would
    still be a step, and keeps them."""
    #: The reshapes of a product that nothing else uses.
    reshaped: set[Node] = set()

    def rule(builder: Builder, node: Node, own: Collection[Node]) -> Node | None:
        if isinstance(node, nodes.Reshape) and node.inputs[0] in own and isinstance(node.inputs[0], nodes.Matmul):
            reshaped.add(node := builder.add(node))
            return node
        if not isinstance(node, nodes.Generic) or node.combiner:
            return None
        if any(each.dtype != node.dtype for each in node.body if each.op != "number"):
            return None
        if fused := _fused_conv(builder, node, [x for x in own if isinstance(x, nodes.Conv)]):
            return fused
        return _fused(builder, node, [x for x in own if isinstance(x, nodes.Matmul) or x in reshaped])

    has_products = any(isinstance(node, nodes.Matmul | nodes.Conv) or node.regions for node in function.nodes)
    return fold_views(rewrite(function, rule)) if has_products else function


def _fused(builder: Builder, node: nodes.Generic, products: Collection[Node]) -> Node | None:
    body = node.body
    if not products:
        return None
    activation, value = _activation(body)
    terms = _arguments(body, value) if value.op == "add" else [value]
    if any(term.op != "input" for term in terms):
        return None
    (x, index), *others = sorted((node.operands[term.detail] for term in terms), key=lambda x: x[0] not in products)
    product = x.inputs[0] if isinstance(x, nodes.Reshape) else x
    if x not in products or not isinstance(product, nodes.Matmul) or index.repeats or x.size != node.size:
        return None
    if product.activation or (others and product.bias):
        return None
    inputs = product.inputs
    if others:
        (bias, along), b = others[0], inputs[1]
        columns = b.shape[-1] if len(b.shape) > 1 else 1
        # It may move only with the loop that goes forward through the product's columns.
        loops = [loop for loop, step in enumerate(index.matrix[-1]) if step == 1] if x.shape[-1:] == (columns,) else []
        if bias is x or not along.loops <= set(loops):
            return None
        steps = along.array[:, loops] if loops else np.zeros(len(bias.shape))
        inputs += (builder.view(bias, IndexMap.of((columns,), steps, along.origin)),)
    fused = builder.add(replace(product, inputs=inputs, activation=activation))
    return builder.view(builder.reshape(fused, x.shape), index)


def _fused_conv(builder: Builder, node: nodes.Generic, convolutions: Collection[nodes.Conv]) -> Node | None:
    """A convolution takes a residual too, which is added after its bias."""
    body = node.body
    if not convolutions:
        return None
    activation, value = _activation(body)
    added: list[Instruction] = []
    while value.op == "add":
        term, value = sorted(_arguments(body, value), key=lambda each: _leads_to(node, each, convolutions))
        added.insert(0, term)
    if any(term.op != "input" for term in (value, *added)):
        return None
    conv, index = node.operands[value.detail]
    if not isinstance(conv, nodes.Conv) or conv not in convolutions or not index.is_identity(conv.shape):
        return None
    if conv.activation or (added and conv.form.over_batch):
        return None
    fused = conv
    for x, index in (node.operands[term.detail] for term in added):
        if x is conv or fused.residual:
            return None
        if index.loops <= {1} and not fused.biased:
            fused = replace(fused, inputs=(*fused.inputs, builder.seen(x, index.on_loops([1]))), biased=True)
        elif not index.repeats:
            fused = replace(fused, inputs=(*fused.inputs, builder.seen(x, index)))
        else:
            return None
    return builder.add(replace(fused, activation=activation))


def _leads_to(node: nodes.Generic, term: Instruction, convolutions: Collection[nodes.Conv]) -> int:
    """Greatest for the term of a sum that the others should be added to."""
    x = node.inputs[term.detail] if term.op == "input" else None
    return 2 * (term.op == "add") + any(x is conv and not conv.activation for conv in convolutions)


def _activation(body: Body) -> tuple[str | None, Instruction]:
    """The one that a body ends with, if any, and what it is applied to."""
    last = _unrounded(body, body[-1])
    if last.op in ACTIVATIONS:
        return last.op, _arguments(body, last)[0]
    if last.op in ("maximum", "ordered_maximum"):
        x, other = sorted(_arguments(body, last), key=lambda each: each.op == "number")
        if other.op == "number" and other.detail.value == 0 and not np.signbit(float(other.detail.value)):
            return "relu", x
    return None, last


def _arguments(body: Body, instruction: Instruction) -> list[Instruction]:
    return [_unrounded(body, body[argument]) for argument in instruction.arguments]


def _unrounded(body: Body, instruction: Instruction) -> Instruction:
    """A product rounds after each of its ops, as a body does."""
    return body[instruction.arguments[0]] if instruction.op == "cast" else instruction
