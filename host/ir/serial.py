"""Finds a function that works one element at a time, as a Gauss-Seidel sweep by elements does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import graphflow as gf
from graphflow.host.ir import nodes
from graphflow.host.ir.function import Function, Node

#: It takes this many steps that give one value, and this many of them for each other step.
_LEAST_STEPS, _LEAST_RATIO = 100, 4
#: A reduction of more elements than this is shared among tiles.
_SHORT = 1024


def report_serial(graph: gf.Graph, function: Function, steps: Sequence[gf.ComputeSet]) -> None:
    """`steps` are those that the function was lowered to."""
    scalar, others = Counter[tuple[str, int] | None](), 0
    for node, runs in _arithmetic(function, 1):
        if isinstance(node, nodes.Generic) and node.size == 1 and node.points.size <= _SHORT:
            scalar[node.source] += runs
        else:
            others += runs
    if scalar.total() < max(_LEAST_STEPS, _LEAST_RATIO * others):
        return
    message = (
        f"The program computes {scalar.total():,} single values one after another, so it is serial: each takes a "
        "superstep of its own, in which the other tiles wait."
    )
    remedy = (
        "Work on whole slices, as a Jacobi or a red-black sweep does, or put the loop in a codelet and use host.call."
    )
    ((source, _),) = scalar.most_common(1)
    for step in steps:
        graph.add_finding(step, "serial steps", message, remedy, source)


def _arithmetic(function: Function, runs: int) -> Iterator[tuple[Node, int]]:
    """With how often each runs. A loop whose length is data counts once."""
    for node in function.nodes:
        rounds = nodes.known_rounds(node)
        for region in node.regions:
            yield from _arithmetic(region, runs * (1 if rounds is None else rounds))
        moves = isinstance(node, nodes.Update | nodes.Put | nodes.Take | nodes.Result | nodes.Returned)
        if node.inputs and not (moves or node.is_view or node.regions or node.acts):
            yield node, runs
