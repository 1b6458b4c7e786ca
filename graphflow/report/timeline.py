"""The steps laid out in modelled time.

A profile keeps totals and no history, so this is rebuilt from the control tree: every execution of a step takes its
mean time, and a branch shows each case in proportion. The first rounds of a loop stand singly, and the rest are folded
into one round that is as long as all of them.
"""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from graphflow.report.profile import Profile
from graphflow.report.records import ProgramNode

#: How many rounds of each loop stand singly: the most of these that keeps within the limit.
_UNROLLING = (1000, 100, 20, 5, 2, 1, 0)


class Span(NamedTuple):
    step: int
    #: In modelled cycles.
    start: float
    duration: float
    #: The executions that it stands for.
    runs: float


def timeline(profile: Profile, limit: int = 20_000) -> list[Span]:
    """At most `limit` spans, or one for each step. Steps on the tiles never overlap, and end at the profile's total.

    A transfer that an `Overlap` hid in part ends where its unhidden cycles do, and so begins under earlier spans.
    """
    nodes, steps = profile.program, profile.steps
    entered = [0] * len(nodes)
    for node in nodes:
        for child, visits in zip(node.children, node.visits, strict=True):
            entered[child] += visits
    # Roots have no parent, and are entered once.
    entered = [1 if node.kind == "program" else count for node, count in zip(nodes, entered, strict=True)]

    # In an Overlap the transfers go last, so that their hidden cycles reach back under the compute that hid them.
    hidden: list[bool] = []
    for node in nodes:
        own = node.step is not None and steps[node.step].hidden_cycles > 0
        hidden.append(own or any(hidden[child] for child in node.children))

    order = [(step.index, float(step.runs)) for step in steps if step.runs]
    for unrolled in _UNROLLING:
        parts = [_parts(node, count, unrolled) for node, count in zip(nodes, entered, strict=True)]
        sizes: list[int] = []
        for node, children in zip(nodes, parts, strict=True):
            sizes.append(min(1 + sum(rounds * sizes[child] for child, _, rounds in children), 4 * limit))
            if node.kind == "overlap":
                children.sort(key=lambda part: hidden[part[0]])
        roots = [index for index, node in enumerate(nodes) if node.kind == "program"]
        if sum(sizes[root] for root in roots) < 4 * limit:
            walked = _walk(nodes, parts, roots)
            if len(walked) <= limit:
                order = walked
                break

    # The counts of a run that was cut short do not follow from its tree, so each step's spans are scaled to its total.
    shown = [0.0] * len(steps)
    for step, runs in order:
        shown[step] += runs
    spans, now = [], 0.0
    for step, runs in [*order, *((step.index, 1.0) for step in steps if not shown[step.index])]:
        record, share = steps[step], runs / (shown[step] or 1.0)
        if record.runs and share:
            end = now + record.cycles.total * share
            start = max(0.0, now - record.hidden_cycles * share)
            spans.append(Span(step, start, end - start, record.runs * share))
            now = end
    return spans


def _parts(node: ProgramNode, entered: int, unrolled: int) -> list[tuple[int, float, int]]:
    """(child, the executions that it stands for, rounds). Neighbours with several rounds take turns."""
    means = [
        (child, visits / entered)
        for child, visits in zip(node.children, node.visits, strict=True)
        if visits and entered
    ]
    if node.kind not in ("program", "repeat", "while") or not node.visits[-1] or not entered:
        return [(child, mean, 1) for child, mean in means]
    rounds = means[-1][1]
    singly = min(unrolled, int(rounds))
    once, each = (means[:-1], means[-1:]) if node.kind != "while" else ([], means)
    parts = [(child, mean, 1) for child, mean in once] + [(child, 1.0, singly) for child, _ in each if singly]
    return parts + [(child, mean - singly, 1) for child, mean in each if mean > singly]


def _walk(
    nodes: tuple[ProgramNode, ...], parts: list[list[tuple[int, float, int]]], roots: list[int]
) -> list[tuple[int, float]]:
    order, stack = [], [(root, 1.0) for root in reversed(roots)]
    while stack:
        index, runs = stack.pop()
        step = nodes[index].step
        if step is not None:
            order.append((step, runs))
        children = []
        for rounds, run in groupby(parts[index], lambda part: part[2]):
            children += [(child, runs * mean) for child, mean, _ in run] * rounds
        stack += reversed(children)
    return order
