"""Unrolls a loop that hands its arrays on to each other, as `old, new = new, step(old, new)` does.

Each array of a loop's state has a variable, so handing one on is a copy. After a few rounds every array is back in its
own variable, and a body of that many rounds copies nothing.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from graphflow.host.ir import nodes
from graphflow.host.ir.builder import Builder
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.passes.rewrite import rewrite

#: A smaller array is quickly copied, and a longer body takes too long to compile again.
_LEAST_BYTES, _MOST_NODES = 1 << 14, 1000
_MOST_ROUNDS = 4


def unroll_rotations(function: Function) -> Function:
    if not any(node.regions for node in function.nodes):
        return function
    finals: dict[Node, Sequence[Node]] = {}

    def rule(builder: Builder, node: Node, own: Collection[Node]) -> Node | None:
        if isinstance(node, nodes.Result) and node.inputs[0] in finals:
            return finals[node.inputs[0]][node.index]
        if (count := nodes.known_rounds(node)) is None:
            return None
        # Rounds would share the regions inside them, and each would send to the host by a stream of its own.
        if any(inner.regions or isinstance(inner, nodes.Emit) for inner in node.regions[0].nodes):
            return None
        (body,), captured = node.regions, nodes.captured_by(node)
        period = _period(body)
        if not 1 < period <= min(_MOST_ROUNDS, count // 2) or len(body.nodes) > _MOST_NODES:
            return None

        def rounds(state: Sequence[Node], times: int) -> Sequence[Node]:
            for _ in range(times):
                new = dict(zip(body.parameters, (*state, *captured), strict=True))
                for inner in body.nodes:
                    new[inner] = builder.add(replace(inner, inputs=tuple(new[x] for x in inner.inputs)))
                state = [new[result] for result in body.results]
            return state

        whole, rest = divmod(count, period)
        state = builder.loop(
            builder.constant(whole), node.inputs[1:][: len(body.results)], lambda *s: rounds(s, period)
        )
        finals[loop := state[0].inputs[0]] = rounds(state, rest)
        return loop

    return rewrite(function, rule)


def _period(body: Function) -> int:
    """After how many rounds every large array that is handed on is at the end of its line, or back at its start."""
    place = {parameter: k for k, parameter in enumerate(body.parameters[: len(body.results)])}
    source = {k: place[x] for k, x in enumerate(body.results) if x in place and x.nbytes >= _LEAST_BYTES}
    lengths = []
    for first in source:
        line = [first]
        while line[-1] in source and source[line[-1]] not in line:
            line.append(source[line[-1]])
        if first not in source.values() or source.get(line[-1]) == first:
            lengths.append(len(line))
    return math.lcm(*lengths)
