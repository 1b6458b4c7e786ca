"""Brings together reductions of which none needs another, so that they can share the supersteps of one.

A reduction joins an earlier group by moving up to it, and taking along whatever it needs from in between. That keeps
some values for longer, so each group has a budget of bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass

from graphflow.host.ir import nodes
from graphflow.host.ir.function import Function, Node

#: How many nodes and groups a reduction may pass, which bounds the time that the search takes.
_REACH = 64


@dataclass
class _Group:
    """Reductions of one kind, or any other node alone."""

    members: list[Node]
    kind: Hashable = None
    #: The bytes that gathering them has added to what is live, at most.
    spent: int = 0


def grouped(
    function: Function, writable: Collection[Node], budget: int, kind_of: Callable[[Node], Hashable]
) -> list[list[Node]]:
    """All its nodes, in an order in which they can run. Reductions may share a list if their kinds are equal and not
    None. Only the parameters in `writable` free their memory after their last use."""
    order, lives = list[_Group](), _Lives(function, writable)
    for position, node in enumerate(function.nodes):
        kind = kind_of(node) if isinstance(node, nodes.Generic) and node.combiner and node.size else None
        if kind is None or not _join(order, node, kind, lives, position, budget):
            order.append(_Group([node], kind))
    return [group.members for group in order]


def _join(order: list[_Group], node: Node, kind: Hashable, lives: _Lives, position: int, budget: int) -> bool:
    """Adds it to the earliest group that it can join, which leaves the most for those that need it."""
    for ahead, passed in reversed(list(_moves(order, node, kind))):
        early, late = ([member for each in part for member in each.members] for part in (ahead, passed))
        group, cost = passed[0], lives.added(early, late, position) + node.nbytes
        if group.spent + cost <= budget:
            group.members.append(node)
            group.spent += int(cost)
            order[len(order) - len(ahead) - len(passed) :] = ahead + passed
            return True
    return False


def _moves(order: list[_Group], node: Node, kind: Hashable) -> Iterator[tuple[list[_Group], list[_Group]]]:
    """For each group of its kind that it could join, from the last: what it would take along, and what it would pass,
    which starts with that group."""
    needed, ahead, passed = set(node.inputs), list[_Group](), list[_Group]()
    for group in reversed(order[-_REACH:]):
        first = group.members[0]
        if not needed.intersection(group.members):
            passed = [group, *passed]
            if group.kind == kind:
                yield ahead, passed
        elif group.kind is None and not first.regions and not first.has_effects:
            needed.update(first.inputs)
            ahead = [group, *ahead]
        else:
            return
        # An op such as a lookup may count on an earlier check.
        if first.has_effects and not all(_cannot_fail(each.members[0]) for each in ahead):
            return


def _cannot_fail(node: Node) -> bool:
    return node.is_view or isinstance(node, nodes.Generic | nodes.Stored)


class _Lives:
    def __init__(self, function: Function, writable: Collection[Node]) -> None:
        self._until, self._results = function.last_uses(through_views=True), set(function.results)
        self._lasting = set(function.parameters).difference(writable)

    def added(self, early: list[Node], late: list[Node], position: int) -> float:
        """A bound on the bytes that it adds to the peak if `early` nodes run before `late` ones, all of which were
        before that position. It is infinite if one of the first could then no longer work in place."""
        read, waiting = set[Node](), [operand for node in late for operand in node.inputs]
        while waiting:
            if (node := waiting.pop()) not in read:
                read.add(node)
                waiting += node.inputs if node.is_view else ()
        kept = [node for node in read if self._bytes(node) and self._until[node] < position]
        in_place = {(node.size, node.dtype) for node in early if node.overwrites or node in self._results}
        if any((node.size, node.dtype) in in_place for node in kept):
            return float("inf")
        return min(sum(map(self._bytes, early)), sum(map(self._bytes, {*kept, *late})))

    def _bytes(self, node: Node) -> int:
        return 0 if node.is_view or node in self._lasting or isinstance(node, nodes.Constant) else node.nbytes
