"""Keeps vectors in the order of a renumbered sparse matrix, wherever nothing depends on their order.

A layout is blocks, and cannot hold a permutation. But elementwise work, a sum and a loop's state are the same in any
order. So a vector is permuted once on its way into such work, and once on its way out.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

import graphflow as gf
from graphflow.host.ir import nodes
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.passes.rewrite import pruned

#: An input of a node, or a result of a region.
_Use = tuple[Node | Function, int]


@dataclass(eq=False)
class _Site:
    """If the rows of all that it `takes` are permuted alike, then so are those of the values that it `gives`."""

    takes: list[_Use]
    gives: list[Node]
    #: How many loops it is in.
    depth: int
    node: Node


def renumbered(function: Function, graph: gf.Graph) -> Function:
    """The same function. Where products that share vectors disagree, the one in the innermost loop has its way."""
    products = [node for node in function.walk() if isinstance(node, nodes.SparseProduct) and node.size]
    orders: dict[Node, np.ndarray | None] = {node: node.order(graph) for node in products}
    if all(order is None for order in orders.values()):
        return function
    sites = list(_sites(function, 0))
    maker = {value: site for site in sites for value in site.gives}
    neighbours: dict[_Site, list[_Site]] = defaultdict(list)
    for site in sites:
        for other in filter(None, (maker.get(_value_of(use)) for use in site.takes)):
            neighbours[site].append(other)
            neighbours[other].append(site)

    settled: set[_Site] = set()
    rows: dict[Node | _Use, np.ndarray] = {}
    for first in sorted((site for site in sites if site.node in orders), key=lambda site: -site.depth):
        if first in settled:
            continue
        order, group = orders[first.node], [first]
        settled.add(first)
        for site in group:
            for other in neighbours[site]:
                if other not in settled and _alike(orders.get(other.node, order), order):
                    settled.add(other)
                    group.append(other)
        # Products alone already take and leave their vectors in the matrix's order.
        if order is not None and any(isinstance(site.node, nodes.Generic) for site in group):
            rows.update((use, order) for site in group for use in site.takes)
            rows.update((value, order) for site in group for value in site.gives)
    return _rebuilt(function, rows) if rows else function


def _value_of(use: _Use) -> Node:
    user, position = use
    return user.results[position] if isinstance(user, Function) else user.inputs[position]


def _alike(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    return a is b or (a is not None and b is not None and np.array_equal(a, b))


def _sites(function: Function, depth: int) -> Iterator[_Site]:
    results: dict[tuple[Node, int], list[Node]] = defaultdict(list)
    for node in function.nodes:
        if isinstance(node, nodes.Result):
            results[node.inputs[0], node.index].append(node)
    for node in function.nodes:
        if isinstance(node, nodes.SparseProduct) and node.size:
            yield _Site([(node, 0)], [node], depth, node)
        elif isinstance(node, nodes.Generic) and (along := _along_rows(node)):
            yield _Site([(node, k) for k in along], [node] * (0 not in node.reduced), depth, node)
        elif node.regions:
            yield from (_Site(takes, gives, depth, node) for takes, gives in _passed_on(node, results))
            for region in node.regions:
                yield from _sites(region, depth + (not isinstance(node, nodes.If)))


def _along_rows(node: nodes.Generic) -> list[int]:
    """The operands whose rows its first loop runs along, if that loop does nothing else and may run in any order."""
    along = [k for k, index in enumerate(node.maps) if 0 in index.loops]
    for x, index in (node.operands[k] for k in along):
        steps = index.array
        only_rows = steps[0, 0] == 1 and not steps[0, 1:].any() and not steps[1:, 0].any()
        if not only_rows or x.shape[0] != node.sizes[0]:
            return []
    return [] if node.combiner == "argmax" and 0 in node.reduced else along


def _passed_on(node: Node, results: dict[tuple[Node, int], list[Node]]) -> Iterator[tuple[list[_Use], list[Node]]]:
    """What each variable of a loop or a branch is set from, and the values that it holds."""
    first, last = node.regions[0], node.regions[-1]
    for back in range(1, len(nodes.captured_by(node)) + 1):
        yield [(node, len(node.inputs) - back)], [region.parameters[-back] for region in node.regions]
    for k in range(len(last.results)):
        if isinstance(node, nodes.If):
            yield [(first, k), (last, k)], results[node, k]
        elif isinstance(node, nodes.Loop):
            yield [(node, 1 + k), (last, k)], [first.parameters[k], *results[node, k]]
        else:
            yield [(node, k), (last, k)], [first.parameters[k]]
    for k in range(len(first.results) - 1 if isinstance(node, nodes.While) else 0):
        yield [(first, 1 + k)], [last.parameters[k], *results[node, k]]


def _rebuilt(function: Function, rows: dict[Node | _Use, np.ndarray]) -> Function:
    """`rows` has the order that each value is in, and that each use wants, unless it is their own."""
    new: dict[Node, Node] = {parameter: parameter for parameter in function.parameters}
    moved: dict[tuple[Node, int], Node] = {}
    made: list[Node] = []

    def used(use: _Use, beside: Node) -> Node:
        old, wanted = _value_of(use), rows.get(use)
        x, found = new[old], rows.get(old)
        if _alike(found, wanted) or nodes.splat_of(x) is not None:
            return x
        if (x, id(wanted)) not in moved:
            order = np.arange(x.shape[0]) if found is None else np.argsort(found)
            made.append(_permuted(x, order if wanted is None else order[wanted], beside))
            moved[x, id(wanted)] = made[-1]
        return moved[x, id(wanted)]

    for old in function.nodes:
        inputs = tuple(used((old, k), old) for k in range(len(old.inputs)))
        node = replace(old, inputs=inputs, regions=tuple(_rebuilt(region, rows) for region in old.regions))
        new[old] = replace(node, numbering=rows.get(old)) if isinstance(node, nodes.SparseProduct) else node
        made.append(new[old])
    results = tuple(used((function, k), result) for k, result in enumerate(function.results))
    return pruned(Function(function.parameters, tuple(made), results))


def _permuted(x: Node, order: np.ndarray, beside: Node) -> Node:
    if isinstance(x, nodes.Constant):
        return replace(x, values=x.values[order])
    return nodes.Renumber(
        inputs=(x,), shape=x.shape, dtype=x.dtype, order=order, source=beside.source, scope=beside.scope
    )
