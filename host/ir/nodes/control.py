"""Loops and branches. Each gives several values, which `Result` picks from.

A region's parameters are its own, and then the values that the node captures, which are the node's last inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import graphflow as gf
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.nodes.data import splat_of
from graphflow.host.ir.rules import Link

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering
    from graphflow.host.ir.values import Value


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(Node):
    index: int

    @property
    def state(self) -> Node:
        """The value inside the regions whose variable it is in."""
        (node,) = self.inputs
        return (node.regions[0].results if isinstance(node, If) else node.regions[-1].parameters)[self.index]

    @property
    def overwrites(self) -> Node | None:
        return self.inputs[0].inputs[1 + self.index] if isinstance(self.inputs[0], Loop) else None

    def links(self) -> list[Link]:
        return [link._replace(moves=False) for link in _alike([self], [self.state])]

    def lower(self, into: Lowering, results: Sequence[Value], /) -> gf.Tensor:
        return into.take_over(self, results[self.index])


@dataclass(frozen=True, eq=False, kw_only=True)
class Loop(Node):
    """Inputs `(count, *state, *captured)`. Its region takes the state to the next."""

    def links(self) -> list[Link]:
        (region,) = self.regions
        state = region.parameters[: len(region.results)]
        return _alike(state, self.inputs[1:]) + _alike(state, region.results)

    def lower(self, into: Lowering, count: gf.Tensor, /, *inputs: gf.Tensor) -> list[Value]:
        (region,), known = self.regions, known_rounds(self)
        state = into.state(self, region.parameters[: len(region.results)], self.inputs[1:])
        body, _ = into.region(self, region, state, state)
        into.program.add(gf.Repeat(count if known is None else known, body))
        return state


@dataclass(frozen=True, eq=False, kw_only=True)
class While(Node):
    """Inputs `(*state, *captured)`. The first region takes the state to a condition and the node's values. While that
    holds, the second takes those to the next state."""

    def links(self) -> list[Link]:
        first, second = self.regions
        state = first.parameters[: len(second.results)]
        return _alike(state, self.inputs) + _alike(state, second.results) + _alike(first.results[1:], second.parameters)

    def lower(self, into: Lowering, /, *inputs: gf.Tensor) -> list[Value]:
        first, second = self.regions
        state = into.state(self, first.parameters[: len(second.results)], self.inputs)
        # A value that the test only passes on stays in the state's variable.
        passed = dict(zip(first.parameters, state, strict=False))
        values = []
        for result, parameter in zip(first.results[1:], second.parameters, strict=False):
            if result in passed:
                into.placement.kept_in(parameter, result)
            values.append(passed.pop(result) if result in passed else into.new(parameter, "state", into))
        test, (condition, *_) = into.region(self, first, state, [None, *values])
        body, _ = into.region(self, second, values, state)
        into.program.add(gf.RepeatWhileTrue(condition.tensor, body, before=test))
        return values


@dataclass(frozen=True, eq=False, kw_only=True)
class If(Node):
    """Inputs `(condition, *captured)`, and a region for true and for false."""

    def links(self) -> list[Link]:
        return _alike(*(region.results for region in self.regions))

    def lower(self, into: Lowering, condition: gf.Tensor, /, *captured: gf.Tensor) -> list[Value]:
        values = [into.beside(result, "state", into) for result in self.regions[0].results]
        then, otherwise = (into.region(self, region, [], values)[0] for region in self.regions)
        into.program.add(gf.If(condition, then, otherwise))
        return values


def captured_by(node: Node) -> tuple[Node, ...]:
    """The values from outside that its regions use."""
    if not node.regions:
        return ()
    state = 0 if isinstance(node, If) else len(node.regions[-1].results)
    return node.inputs[state + (not isinstance(node, While)) :]


def captures(node: Node, region: Function) -> dict[Node, Node]:
    """For each of the region's parameters that is not its own, the value outside that it stands for."""
    captured = captured_by(node)
    return dict(zip(region.parameters[len(region.parameters) - len(captured) :], captured, strict=True))


def known_rounds(node: Node) -> int | None:
    """Of a `Loop` whose count is a constant."""
    count = splat_of(node.inputs[0]) if isinstance(node, Loop) else None
    return None if count is None else max(0, int(count))


def passed_in(node: Node) -> list[tuple[Node, Node]]:
    """Each of its inputs that a region takes, with the parameter that it becomes."""
    if not node.regions:
        return []
    first = node.regions[0].parameters
    pairs = list(zip(node.inputs[len(node.inputs) - len(first) :], first, strict=True))
    return pairs + [(outer, inner) for region in node.regions[1:] for inner, outer in captures(node, region).items()]


def passed_through(node: Node) -> list[tuple[Node, Node]]:
    """For a `While`: each part of the state that its test only passes on, with the body's parameter that it becomes."""
    if not isinstance(node, While):
        return []
    first, second = node.regions
    pairs = reversed(list(zip(first.results[1:], second.parameters, strict=False)))
    return [pair for pair in dict(pairs).items() if pair[0] in first.parameters[: len(second.results)]]


def _alike(near: Sequence[Node], far: Sequence[Node]) -> list[Link]:
    return [Link.between(a, b) for a, b in zip(near, far, strict=False) if a is not b]
