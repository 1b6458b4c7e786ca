"""Finds the stretches of a function that do the same again and again, as an unrolled loop does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from graphflow.host.ir import nodes
from graphflow.host.ir.function import Function, Node
from graphflow.host.ops.cuts import Ints

#: With fewer rounds, or fewer nodes in all, a loop would save little time and would keep rounds from fusing.
LEAST_ROUNDS, _LEAST_NODES = 16, 128
#: A round is looked for around nodes that come up to this many times in it.
_MOST_OCCURRENCES = 4


class Repeat(NamedTuple):
    """From `start`, each `period` nodes are like the last. Each takes the same values, or those one period on."""

    start: int
    period: int
    rounds: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.rounds


def repeats_in(function: Function) -> Iterator[Repeat]:
    """The longest first. They may overlap. Numbers, constants and where a view starts may differ between rounds."""
    if len(function.nodes) < _LEAST_NODES:
        return
    ids: dict[Hashable, int] = {}
    kinds = np.array([ids.setdefault(_kind(node), len(ids)) for node in function.nodes])
    position = {node: k for k, node in enumerate(function.nodes)}
    # A parameter is too far back to be one period from anything.
    position |= {node: -(k + 2) * len(kinds) for k, node in enumerate(function.parameters)}
    user, operand = (
        np.array([(k, position[x]) for k, node in enumerate(function.nodes) for x in node.inputs]).reshape(-1, 2).T
    )
    first_input = np.searchsorted(user, np.arange(len(kinds)))
    found = [repeat for period in _periods(kinds) for repeat in _with_period(period, kinds, user, operand, first_input)]
    yield from sorted(found, key=lambda repeat: (-repeat.period * (repeat.rounds + 1) // _LEAST_NODES, repeat.period))


def _kind(node: Node) -> tuple[object, ...]:
    if isinstance(node, nodes.Generic):
        body = [each if each.op != "number" else (each.dtype, each.detail.key[0]) for each in node.body]
        own: Hashable = node.sizes, node.maps, node.reduced, node.combiner, *body
    elif isinstance(node, nodes.View | nodes.Update):
        own = node.map.sizes, node.map.matrix
    elif isinstance(node, nodes.Constant):
        own = ()
    else:
        own = *node.attributes().values(), *(region.fingerprint(scopes=False) for region in node.regions)
    return type(node), node.shape, node.dtype, node.source, len(node.inputs), own


def _periods(kinds: Ints) -> set[int]:
    """The distances at which some kind of node comes back many times running."""
    places: dict[int, list[int]] = defaultdict(list)
    for position, kind in enumerate(kinds.tolist()):
        places[kind].append(position)
    periods = set()
    for found in (np.array(each) for each in places.values() if len(each) >= LEAST_ROUNDS):
        for skip in range(1, _MOST_OCCURRENCES + 1):
            gaps = found[skip:] - found[:-skip]
            periods |= {
                int(gaps[first]) for first, stop in _runs(gaps[1:] == gaps[:-1]) if stop - first >= LEAST_ROUNDS - 2
            }
    return periods


def _with_period(period: int, kinds: Ints, user: Ints, operand: Ints, first_input: Ints) -> Iterator[Repeat]:
    alike = np.append(kinds[:-period] == kinds[period:], np.zeros(period, bool))
    # For each input of a node that has a like one a period on: that node's input, and how far on it is.
    edges = np.flatnonzero(alike[user])
    later = first_input[user[edges] + period] + edges - first_input[user[edges]]
    shift = np.full(len(user), -1)
    shift[edges] = operand[later] - operand[edges]
    wrong = ~np.isin(shift[edges], (0, period)) | (alike[user[later]] & (shift[later] != shift[edges]))
    alike[user[edges[wrong]]] = False
    for first, stop in _runs(alike):
        rounds = (stop - first) // period + 1
        if rounds >= LEAST_ROUNDS and rounds * period >= _LEAST_NODES:
            yield Repeat(first, period, rounds)


def _runs(mask: np.ndarray) -> Iterator[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)
