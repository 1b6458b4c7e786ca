"""Adds a whole function to a graph, after fitting it to the target. `context` then lowers each node."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import graphflow as gf
from graphflow.host.ir import nodes
from graphflow.host.ir.context import Job, Lowering
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.placement.claims import claims_in
from graphflow.host.ir.placement.numbering import renumbered
from graphflow.host.ir.placement.pieces import in_pieces
from graphflow.host.ir.placement.search import Placement
from graphflow.host.ir.placement.stages import staged
from graphflow.host.ir.promotions import Promotions
from graphflow.host.ir.remote import RemoteWeight
from graphflow.host.ir.serial import report_serial
from graphflow.host.ir.streaming import FILLS, fetched_ahead, streamed, streams
from graphflow.host.ir.values import Value, assign

#: A function whose values fill less than this of the tiles has nothing to gain from streaming.
_ROOMY = 1 / 4


class Lowered(NamedTuple):
    #: One that is streamed is a `RemoteWeight`.
    inputs: list[Any]
    #: Each is a row-major variable of its own.
    outputs: list[gf.Tensor]
    #: The tag of each `Emit`, by the name of its stream.
    streams: dict[str, Any]
    #: The positions of the donated inputs that a run overwrites.
    consumed: tuple[int, ...] = ()
    #: The constants that are streamed, with the values to write to each engine.
    constants: Mapping[RemoteWeight, np.ndarray] = {}

    def sent(self, count: int | None = None) -> list[gf.Tensor | gf.RemoteBuffer]:
        """Where the first of the inputs go, for `record_host_io`."""
        places = ([kept.buffer for kept in x.kept] if isinstance(x, RemoteWeight) else [x] for x in self.inputs[:count])
        return [place for own in places for place in own]


def lower(
    graph: gf.Graph,
    program: gf.Sequence,
    function: Function,
    inputs: Sequence[gf.Tensor | None] = (),
    name: str = "",
    *,
    row_major: bool = True,
    out: gf.Tensor | None = None,
    donated: Collection[int] = (),
    updated: Sequence[int] = (),
    search: bool = True,
    promotions: Promotions | None = None,
    fill: float | None = None,
) -> Lowered:
    """It adds a variable for each parameter that is not among `inputs`. Those at `donated` may be overwritten.
    The function's last results are new values for the parameters at `updated`, and end in their variables.

    Without `row_major`, a result stays in whatever variable it is computed in. `out` takes the only result. Without
    `search`, values are spread linearly. `promotions` become findings. With `fill`, one of `fills_to_try`, the weights
    beyond that share of the tiles are streamed.
    """
    spare = [function.parameters[position] for position in (*donated, *updated)]
    state, count = spare[len(donated) :], len(function.results) - len(updated)
    given = {parameter: t for parameter, t in zip(function.parameters, inputs, strict=False) if t is not None}
    parameters, function = function.parameters, function if out is not None else _with_stored_results(function, count)
    function, batch = streamed(function, graph.target, fill, spare, state) if fill else (function, 0)
    spare = [parameter for parameter in spare if parameter in function.parameters]
    function = in_pieces(function, graph.target, spare)
    function = renumbered(function, graph) if search else function
    function = fetched_ahead(function, batch) if fill else function
    # A new value for a parameter takes no memory of its own for long.
    returning = replace(function, results=function.results[:count])
    earlier = len(graph.compute_sets)
    job = Job(Placement(graph, returning, given, spare, search), name, promotions or {})
    into, stage = Lowering(job, graph, program, function, writable=spare), job.placement.only_stage
    for parameter, tensor in given.items():
        into.bind(parameter, Value.filling(tensor, into if parameter in spare else None, row_major=False, stage=stage))
    if out is None:
        new_values = into.run([*[None] * count, *state])[count:]
        places = [into.value(parameter) for parameter in state]
        for place in places:
            place.variable.owner = None
        outputs = [graph.keep(into.result(node, row_major)) for node in function.results[:count]]
        with graph.scope(name, source=function.results[-1].source if state else None):
            assign(program, new_values, places)
    else:
        # It may overlap any input, so only the last node can write to it.
        place = Value.filling(out, into, row_major=False, stage=stage, until=len(function.nodes) - 1)
        with graph.scope("", source=function.results[0].source):
            assign(program, into.run([place]), [place], apart=False)
        outputs = [out]
    report_serial(graph, function, graph.compute_sets[earlier:])
    values = {parameter: into.value(parameter) for parameter in function.parameters}
    consumed = tuple(n for n in donated if parameters[n] in values and values[parameters[n]].variable.overwritten)
    tensors = [
        values[parameter].tensor if parameter in values else job.remote.of(parameter) for parameter in parameters
    ]
    return Lowered(tensors, outputs, job.streams, consumed, job.remote.constants())


def fills_to_try(
    graph: gf.Graph,
    function: Function,
    stream_weights: bool | None,
    donated: Collection[int] = (),
    updated: Sequence[int] = (),
) -> list[float | None]:
    """The values of `lower`'s `fill` with which it may fit, the quickest first. None streams nothing."""
    room = graph.target.usable_bytes
    if not streams(graph.target, stream_weights) or room <= 0:
        return [None]
    whole = least_streamed_bytes(graph, function, None, donated, updated)
    if whole <= _ROOMY * room:
        return [None]
    helpful = {least_streamed_bytes(graph, function, fill, donated, updated): fill for fill in FILLS}
    fills: list[float | None] = [fill for held, fill in helpful.items() if held < whole]
    return [None, *fills] if whole <= room or not fills else fills


def least_streamed_bytes(
    graph: gf.Graph, function: Function, fill: float | None, donated: Collection[int], updated: Sequence[int]
) -> float:
    """`least_bytes`, for those arguments of `lower`."""
    spare, count = [function.parameters[n] for n in (*donated, *updated)], len(function.results) - len(updated)
    if fill:
        function, batch = streamed(
            _with_stored_results(function, count), graph.target, fill, spare, spare[len(donated) :]
        )
        function = fetched_ahead(function, batch)
    return least_bytes(graph, replace(function, results=function.results[:count]), spare)


def least_bytes(graph: gf.Graph, function: Function, spare: Collection[Node]) -> float:
    """About the least that `lower` would put on the fullest tile. It leaves out the buffers of steps."""
    function = in_pieces(function, graph.target, spare)
    return staged(graph, function, claims_in(function), (), spare).fullest


def _with_stored_results(function: Function, count: int) -> Function:
    """Any of the first `count` results that is only a view, or is not the function's own, is moved to a variable."""
    moves: list[Node] = []
    results, seen = [], set()
    for node in function.results[:count]:
        whole = node.inputs[0] if isinstance(node, nodes.Reshape) else node
        if whole.is_view or isinstance(whole, nodes.Stored) or whole in seen:
            node = nodes.Move(inputs=(node,), shape=node.shape, dtype=node.dtype, source=node.source, scope=node.scope)
            moves.append(node)
        seen.add(whole)
        results.append(node)
    return Function(function.parameters, (*function.nodes, *moves), (*results, *function.results[count:]))
