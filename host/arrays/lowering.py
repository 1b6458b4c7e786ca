"""Adds a function to a graph, a node at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import graphflow as gf
from graphflow.host.arrays.ir import Function, Node
from graphflow.host.arrays.layouts import Layout
from graphflow.host.arrays.ops import Move, Parameter


class Lowered(NamedTuple):
    inputs: list[gf.Tensor]
    #: Each is a row-major variable of its own.
    outputs: list[gf.Tensor]
    #: The tag of each `Emit`, by the name of its stream.
    streams: dict[str, Any]


def lower(
    graph: gf.Graph, program: gf.Sequence, function: Function, inputs: Sequence[gf.Tensor] | None = None, name: str = ""
) -> Lowered:
    """Without `inputs`, it adds a variable for each parameter, laid out as the passes chose."""
    into = Lowering(graph, program, {})
    for number, parameter in enumerate(function.parameters):
        assert isinstance(parameter, Parameter)
        layout = parameter.layout or Layout()
        with graph.scope("", source=parameter.source):
            into.values[parameter] = layout.add(graph, parameter, parameter.name) if inputs is None else inputs[number]
        into.stored[parameter] = inputs is None and layout.row_major
    with graph.scope(name, temporary=True):
        into.run(function.nodes)
        outputs = []
        for result in function.results:
            # Each variable serves one result.
            if into.owners.pop(into.aliases.get(result, result), None) is None:
                into.run(
                    [result := Move(inputs=(result,), shape=result.shape, dtype=result.dtype, source=result.source)]
                )
            outputs.append(graph.keep(into.values[result]))
    return Lowered([into.values[parameter] for parameter in function.parameters], outputs, into.streams)


class Lowering:
    """What an op's `lower` works with. It reports what kind of tensor it made by `owned`, `laid_out` or `alias`."""

    def __init__(self, graph: gf.Graph, program: gf.Sequence, streams: dict[str, Any]) -> None:
        self.graph, self.program, self.streams = graph, program, streams
        self.values: dict[Node, Any] = {}
        #: The nodes that fill a variable, and whether in row-major order.
        self.stored: dict[Node, bool] = {}
        #: Those whose row-major variable was made here, and could be a result.
        self.owners: dict[Node, bool] = {}
        self.aliases: dict[Node, Node] = {}

    def run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            with self.graph.scope("", source=node.source):
                inputs = [self.values[operand] for operand in node.inputs]
                self.values[node] = node.lower(self, *inputs) if node.size else self.allocate(node)

    def owned(self, node: Node, tensor: gf.Tensor) -> gf.Tensor:
        """The node's value is a new row-major variable."""
        self.stored[node] = self.owners[node] = True
        return tensor

    def laid_out(self, node: Node, tensor: gf.Tensor) -> gf.Tensor:
        """The node's value is a new variable in some other order."""
        self.stored[node] = False
        return tensor

    def alias(self, node: Node, other: Node) -> None:
        """The node's value is that of another, in the same order."""
        self.aliases[node] = self.aliases.get(other, other)
        if other in self.stored:
            self.stored[node] = self.stored[other]

    def allocate(self, node: Node, neighbours: Sequence[Node] = ()) -> gf.Tensor:
        """A variable for the node's value. It lies with one of the neighbours, which have its shape, if it can."""
        near = sorted((other for other in neighbours if other in self.stored), key=lambda other: not self.stored[other])
        if not near or not node.size:
            return self.owned(node, Layout().add(self.graph, node, node.label))
        tensor = self.graph.clone(self.values[near[0]], node.dtype, node.label)
        return self.owned(node, tensor) if self.stored[near[0]] else self.laid_out(node, tensor)

    def state(self, like: Sequence[Node], first: Sequence[gf.Tensor] = ()) -> list[gf.Tensor]:
        """Row-major variables for what a loop or a branch passes on, set to the `first` values if there are any."""
        tensors = [Layout().add(self.graph, node, "state") for node in like]
        self.program.add(*(gf.Copy(value, t) for value, t in zip(first, tensors, strict=False) if t.size))
        return tensors

    def region(
        self, function: Function, state: Sequence[gf.Tensor], captured: Sequence[gf.Tensor]
    ) -> tuple[gf.Sequence, list[gf.Tensor]]:
        """The steps of a region, and its results."""
        inner = Lowering(self.graph, gf.Sequence(), self.streams)
        inner.values = dict(zip(function.parameters, [*state, *captured], strict=True))
        inner.stored = dict.fromkeys(function.parameters[: len(state)], True)
        inner.run(function.nodes)
        return inner.program, [inner.values[result] for result in function.results]
