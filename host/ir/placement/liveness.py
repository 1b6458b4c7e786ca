"""When each value is last needed, and how many bytes a function holds at each of its nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from graphflow.host.ir import nodes
from graphflow.host.ir.function import Function, Node


def live_bytes(
    function: Function, donated: Collection[Node] = (), counts: Callable[[Node], bool] = lambda node: True
) -> dict[Node, int]:
    """For each node, those of regions too. Only the values for which `counts` holds are added up."""
    live: dict[Node, int] = {}
    _count(function, set(donated), stored_bytes(function, counts), counts, live, top=True)
    return live


def stored_bytes(function: Function, counts: Callable[[Node], bool] = lambda node: True) -> int:
    """Of its inputs and constants."""
    values = (node for node in (*function.parameters, *function.walk()) if _lasts(node))
    return sum(node.nbytes for node in values if nodes.splat_of(node) is None and counts(node))


def _lasts(node: Node) -> bool:
    return isinstance(node, nodes.Stored) and not isinstance(node, nodes.Fetch)


def _count(
    function: Function,
    writable: set[Node],
    outside: int,
    counts: Callable[[Node], bool],
    live: dict[Node, int],
    top: bool,
) -> None:
    end, until = len(function.nodes), function.last_uses(through_views=True)
    position = {node: number for number, node in enumerate(function.nodes)}
    #: The value whose variable each one is in, and when that is first and last needed.
    home = {node: node for node in writable}
    spans: dict[Node, list[int]] = {}
    for node, at in position.items():
        if node.is_view or node.regions or _lasts(node):
            continue
        maker = node.inputs[0] if isinstance(node, nodes.Result) else node
        old, first = node.overwrites, position[maker]
        reuses = old is not None and old in home and until[old] == first
        home[node] = home[old] if old is not None and reuses else node
        if home[node] not in writable:
            spans.setdefault(home[node], [first, at])[1] = max(at, until[node])
    # A result has its variable to itself, unless it goes straight to a loop's state.
    changes = np.zeros(end + 2, np.int64)
    for node, (first, last) in spans.items():
        changes[[0 if top and last == end else first, last + 1]] += np.array([1, -1]) * node.nbytes * counts(node)
    outside += top * sum(node.nbytes for node in function.results if node not in home and counts(node))
    for node, held in zip(function.nodes, (outside + np.cumsum(changes)).tolist(), strict=False):
        live[node] = held
        for region in node.regions:
            own = set(region.parameters).difference(nodes.captures(node, region))
            _count(region, own, held, counts, live, top=False)
