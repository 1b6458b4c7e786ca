"""Shares a target's chips among a function's nodes: all chips for all, or consecutive layers on consecutive chips."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import graphflow as gf
from graphflow.host.ir import nodes
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.placement.liveness import live_bytes
from graphflow.host.ir.rules import WEIGHT, Claim
from graphflow.host.ops.chips import Stage, stages_for

#: Values may fill this much of a tile. The rest is for the buffers of a step.
FULLEST = 0.8
#: Layers in turn are kept if they take at most this many times the cycles, since they spread the weights evenly.
_AS_QUICK = 1.1
#: A layer takes only some of many chips' tiles, so each further chip fills a stage less evenly, by this and up to this.
_UNEVEN, _MOST_UNEVEN = 0.02, 1.25


class Staging(NamedTuple):
    stage: dict[Node, Stage]
    #: The bytes on the stage of each node while it runs.
    live: dict[Node, int]

    @property
    def fullest(self) -> float:
        """About the least that the fullest tile holds."""
        shares = ((held, self.stage[node].graph.target) for node, held in self.live.items())
        return max(
            (held / on.num_tiles * min(_MOST_UNEVEN, 1 + _UNEVEN * (on.chips - 1)) for held, on in shares), default=0
        )


def staged(
    graph: gf.Graph,
    function: Function,
    claims: Mapping[Node, tuple[Node, Claim]],
    given: Collection[Node],
    donated: Collection[Node],
) -> Staging:
    """`claims` tell where a layer starts. The `given` parameters have their tiles already."""
    order, whole = list(function.walk()), Stage(graph, range(graph.target.chips))
    layer_of, sizes = _layers(function, order, claims)
    together = Staging(dict.fromkeys(layer_of, whole), live_bytes(function, donated))
    # Weights that are streamed come through every chip's channels at once.
    if graph.target.chips == 1 or len(sizes) < 2 or given or any(isinstance(node, nodes.Fetch) for node in order):
        return together
    stages = stages_for(graph, sizes)
    apart = Staging({node: stages[layer] for node, layer in layer_of.items()}, {})
    for stage in set(stages):
        live = live_bytes(function, donated, lambda node, stage=stage: apart.stage[node] is stage)  # type: ignore[misc]
        apart.live.update({node: held for node, held in live.items() if apart.stage[node] is stage})

    def cost(way: Staging, allowance: float) -> tuple[float, float]:
        targets = [way.stage[node].graph.target for node in order]
        cycles = sum(node.cycles(target, graph.host_slack) for node, target in zip(order, targets, strict=True))
        cycles += sum(_on_links(node, way.stage, claims, graph.target) for node in order)
        return max(way.fullest, FULLEST * graph.target.usable_bytes), cycles * allowance

    return apart if cost(apart, 1) <= cost(together, _AS_QUICK) else together


def _on_links(
    node: Node, stage: Mapping[Node, Stage], claims: Mapping[Node, tuple[Node, Claim]], target: gf.Target
) -> float:
    """The cycles that an op's own price leaves out, since it takes its inputs to be where it wants them.

    They may be on another stage. On a stage of several chips, a layer's come to its weight's chips, and its result
    goes back to them all.
    """
    if node.is_view or node.regions:
        return 0
    own = stage[node].graph.target
    if own.chips > 1 and any(x in claims and claims[x][1].rank >= WEIGHT for x in node.inputs):
        sizes = node.nbytes, sum(x.nbytes for x in node.inputs if x not in claims)
        return sum(float(gf.model.exchange_cycles(own, size / own.tiles_per_chip, crossing=size)) for size in sizes)
    size = sum(x.nbytes for x in node.inputs if stage[x] is not stage[node] and nodes.splat_of(x) is None)
    return float(gf.model.exchange_cycles(target, size / own.num_tiles, crossing=size, chips=2)) if size else 0


def _layers(
    function: Function, order: list[Node], claims: Mapping[Node, tuple[Node, Claim]]
) -> tuple[dict[Node, int], list[int]]:
    """The layer of each value, and the bytes that stay on each layer's tiles.

    A layer starts at an op that claims a new weight. An op that meets a weight again goes back to its layer, as the
    backward pass does. Any other follows the op before it, and an input goes with the first op that takes it.
    """
    # What a value is only another way to see: the inputs of a view, and what a region is given for a parameter.
    behind: dict[Node, tuple[Node, ...]] = {node: node.inputs for node in order if node.is_view}
    behind |= {inner: (outer,) for node in order for outer, inner in nodes.passed_in(node)}
    weights = {node for node, (_, claim) in claims.items() if claim.rank >= WEIGHT and _is_stored(node, behind)}
    layer_of: dict[Node, int] = {}
    sizes, layer, has_weight = [0], 0, False

    def place(node: Node) -> None:
        waiting = [node]
        while waiting:
            if (each := waiting.pop()) not in layer_of:
                layer_of[each] = layer
                waiting += behind.get(each, ())
                sizes[layer] += each.nbytes * _stays(each, behind)

    for node in order:
        if node.is_view or isinstance(node, nodes.Stored):
            continue
        for operand in (x for x in node.inputs if x in weights and not node.regions):
            while operand not in layer_of and operand in behind:
                operand = behind[operand][0]
            if operand not in layer_of:
                sizes += [0] * has_weight
            layer, has_weight = layer_of.get(operand, len(sizes) - 1), True
        if isinstance(node, nodes.Result):
            layer = layer_of.get(node.state, layer)
        for value in (
            *node.inputs,
            node,
            *(x for region in node.regions for x in (*region.parameters, *region.results)),
        ):
            place(value)
    for value in (*function.parameters, *order):
        place(value)
    for result in set(function.results):
        sizes[layer_of[result]] += result.nbytes
    return layer_of, sizes


def _stays(node: Node, behind: Collection[Node]) -> bool:
    return isinstance(node, nodes.Stored) and node not in behind and nodes.splat_of(node) is None


def _is_stored(node: Node, behind: Mapping[Node, tuple[Node, ...]]) -> bool:
    while len(behind.get(node, ())) == 1:
        (node,) = behind[node]
    return _stays(node, behind)
