"""Pass: which temporaries hold something during each step.

It is backward dataflow on bytes, so a temporary that several steps fill a piece at a time is live only from the first.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from graphflow.compiler.placement import Uses
from graphflow.compiler.schedule import Branch, Control, Loop, Node, Parallel, Placement, Run, While
from graphflow.regions.intervals import Intervals


class _Effect(NamedTuple):
    """Keys that a program may read before it writes them, and keys that it is sure to write."""

    exposed: Intervals
    written: Intervals

    def live_before(self, live_after: Intervals) -> Intervals:
        return _union(self.exposed, live_after.minus(self.written))

    def then(self, after: _Effect) -> _Effect:
        return _Effect(self.live_before(after.exposed), _union(self.written, after.written))


_NOTHING = _Effect(Intervals.empty(), Intervals.empty())


def find_liveness(
    control: Control, uses: Sequence[Uses], placement: Placement, temporaries: frozenset[int]
) -> tuple[frozenset[int], ...]:
    live: list[frozenset[int]] = [frozenset()] * len(uses)
    if not temporaries:
        return tuple(live)
    is_temporary = np.isin(np.arange(len(placement.variables)), list(temporaries))

    def of_temporaries(keys: Intervals) -> Intervals:
        return keys[is_temporary[placement.keys.variable(keys.start)]]

    effects: list[_Effect] = []
    for node in control.nodes:
        if isinstance(node, Run):
            effects.append(_Effect(of_temporaries(uses[node.step].read), of_temporaries(uses[node.step].written)))
        else:
            effects.append(_effect(node, [effects[child] for child in node.children]))

    live_after = [Intervals.empty()] * len(control.nodes)
    for index in reversed(range(len(control.nodes))):
        node = control.nodes[index]
        if isinstance(node, Run):
            keys = Intervals.concatenate([live_after[index], *effects[index]])
            live[node.step] = frozenset(placement.keys.variable(keys.start).tolist())
            continue
        children = [effects[child] for child in node.children]
        for child, keys in zip(node.children, _live_after_each(node, children, live_after[index]), strict=True):
            live_after[child] = _union(live_after[child], keys)

    for node in control.nodes:
        if isinstance(node, Parallel):
            steps = [step for part in node.children for step in control.steps_under(part)]
            together = frozenset().union(*(live[step] for step in steps))
            for step in steps:
                live[step] = together
    return tuple(live)


def _effect(node: Node, children: list[_Effect]) -> _Effect:
    if isinstance(node, Branch):
        test, *cases = children
        in_all = reduce(Intervals.intersection, (case.written for case in cases))
        return test.then(_Effect(_union(*(case.exposed for case in cases)), in_all))
    if isinstance(node, While) or (isinstance(node, Loop) and not node.count):
        head, body = children
        return head.then(_Effect(body.exposed, Intervals.empty()))
    return reduce(_Effect.then, children, _NOTHING)


def _live_after_each(node: Node, children: list[_Effect], after: Intervals) -> Iterable[Intervals]:
    if isinstance(node, Branch):
        cases = children[1:]
        return [_union(*(case.live_before(after) for case in cases)), *[after] * len(cases)]
    if isinstance(node, While):
        head, body = children
        after_head = _union(after, body.live_before(head.live_before(after)))
        return after_head, head.live_before(after_head)
    if isinstance(node, Loop):
        body = children[1]
        after_body = _union(after, body.exposed)
        return (body.live_before(after) if node.count else after_body), after_body
    lives = []
    for child in reversed(children):
        lives.append(after)
        after = child.live_before(after)
    return reversed(lives)


def _union(*sets: Intervals) -> Intervals:
    filled = [keys for keys in sets if len(keys)]
    return filled[0] if len(filled) == 1 else Intervals.concatenate(filled).union()
