"""The context in which nodes are lowered: it walks a function, and keeps track of the variable of each value."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import graphflow as gf
from graphflow.host.ir import nodes
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.placement.groups import grouped
from graphflow.host.ir.placement.search import Placement
from graphflow.host.ir.promotions import Promotions, works_in_float64
from graphflow.host.ir.remote import Prefetcher, RemoteWeights
from graphflow.host.ir.rules import Link, Spot
from graphflow.host.ir.values import Part, Value, assign
from graphflow.host.ops.layout import Layout
from graphflow.host.ops.reduce.levels import Levels

#: Each level can cut a view into more pieces for the compiler to follow, so a deeper one is copied.
_MOST_NESTED_VIEWS = 6
#: Bringing a group of reductions together may keep this much of the machine in use for longer.
_FOR_A_GROUP = 1 / 128


@dataclass
class Job:
    """What a function shares with its regions."""

    placement: Placement
    name: str
    promotions: Promotions
    streams: dict[str, Any] = field(default_factory=dict)
    remote: RemoteWeights = field(default_factory=RemoteWeights)


class Lowering:
    """What an op's `lower` works with. `graph` sees the tiles of the op's stage.

    An op gets a variable for its result from `allocate`, or makes its own and reports it by `owned` or `laid_out`.
    Any other tensor that it returns is taken to be a view of its inputs.
    """

    def __init__(
        self, job: Job, graph: gf.Graph, program: gf.Sequence, function: Function, writable: Collection[Node] = ()
    ) -> None:
        self.graph, self.program, self.placement, self.streams = graph, program, job.placement, job.streams
        self._job, self._writable, self.remote = job, writable, job.remote
        self._prefetcher = Prefetcher(program)
        budget = int(_FOR_A_GROUP * graph.target.usable_bytes * graph.target.num_tiles)
        groups = grouped(function, writable, budget, self._sharing)
        self._function = function = replace(function, nodes=tuple(node for group in groups for node in group))
        self._levels: dict[Node, Levels] = {}
        self._groups = {group[0]: group for group in groups}
        self._last_use, self._position = function.last_uses(), -1
        self._values: dict[Node, Value] = {}
        self._brought: dict[tuple[Node, object], gf.Tensor] = {}
        self._in_parts: set[Node] = set()
        #: Where results are wanted in the end. A parameter stands for its variable, which may not be laid out yet.
        self._places: dict[Node, Value | Node | None] = {}
        #: The scopes of the node that is being lowered.
        self._path: tuple[str, ...] = ()

    def run(self, places: Sequence[Value | Node | None] = (), within: tuple[str, ...] = ()) -> list[Value]:
        """Lowers every node. The results may already be in their `places`. A region is `within` its node's scopes."""
        function, whole = self._function, self.program
        self._places = {node: at for node, at in reversed(list(zip(function.results, places, strict=False))) if at}
        for position, node in reversed(list(enumerate(function.nodes))):
            # What is only to be changed in place may as well start there.
            if node in self._places and node.overwrites and self._last_use[node.overwrites] == position:
                self._places.setdefault(node.overwrites, self._places[node])
        for self._position, node in enumerate(function.nodes):
            self._path = (self._job.name, *node.path)
            shared = sum(self._path[: depth + 1] == within[: depth + 1] for depth in range(len(within)))
            opened = self._path[shared:]
            if group := self._groups.get(node):
                self._start(group)
            if not isinstance(node, nodes.Fetch):
                self._lower(node, "/".join(filter(None, opened)))
        self._position, self.program = self._position + 1, whole
        return [self.value(node) for node in function.results]

    def _start(self, group: list[Node]) -> None:
        self.program = self._prefetcher.program_for(group)
        if len(group) > 1:
            name = ",".join(dict.fromkeys(node.label for node in group))
            self._levels |= dict.fromkeys(group, Levels(self.program, name))

    def _fetch(self, node: nodes.Fetch, scope: str) -> None:
        """Like an input, it is laid out when it is first needed. Its copy goes back to where its batch started."""
        user = self.placement.claims[node][0] if node in self.placement.claims else None
        use = (
            (type(user), user.shape, *(x.shape for x in user.inputs), user.inputs.index(node))
            if user and node in user.inputs
            else node
        )
        graph = self.placement.stage(node).graph
        with graph.scope(scope, temporary=True, source=node.source):
            copy, value = self.remote.fetch(graph, node, use, lambda name: self.new(node, name, None))
        if user:
            self.placement.made(node, value.tensor)
        self._prefetcher.transfers[node].add(copy)
        self.bind(node, value)

    def _lower(self, node: Node, scope: str) -> None:
        for operand in node.inputs:
            if isinstance(operand, nodes.Fetch) and operand not in self._values:
                self._fetch(operand, scope)
        inputs = [self.value(operand) for operand in node.inputs]
        if isinstance(place := self._places.get(node), Node):
            self._places[node] = self.value(place)
        if update := self._update_after(node):
            # An input must not be added in the node's scope, which would make it a temporary.
            self.value(update.inputs[0])
        self.graph = graph = self.placement.stage(node).graph
        with graph.scope(scope, temporary=node.has_temporaries, source=node.source):
            accidents = self._job.promotions.get(node.source, ())
            before = len(graph.compute_sets) if accidents and works_in_float64(node) else None
            tensor = node.lower(self, *(value.tensor for value in inputs)) if node.size else self.allocate(node)
            for step in () if before is None else graph.compute_sets[before:]:
                for accident in accidents:
                    accident.report(graph, step)
            if node in self._values and self._values[node].tensor is tensor:
                return
            view = Value.seeing(tensor, inputs, deeper=not isinstance(node, nodes.View))
            if view.depth > _MOST_NESTED_VIEWS and isinstance(tensor, gf.Tensor):
                self.program.add(gf.Copy(tensor, self.allocate(node)))
                return
            self.bind(node, view)
            if isinstance(tensor, gf.Tensor) and not self.placement.lays_out(node):
                self.placement.made(node, tensor)

    def _sharing(self, node: Node) -> object:
        """Reductions share steps within a stage, unless a finding is to blame their steps for using float64."""
        blamed = self._job.promotions.get(node.source) and works_in_float64(node)
        return None if blamed else id(self.placement.stage(node))

    def levels(self, node: Node, borrowed: int) -> gf.Sequence | Levels:
        """Where a reduction that borrows that many bytes on a tile puts its steps, which others may share."""
        levels = self._levels.get(node)
        return levels.rewind(node.label, borrowed, self.placement.room(node)) if levels else self.program

    def value(self, node: Node) -> Value:
        """An input is laid out when it is first needed."""
        if node not in self._values:
            assert isinstance(node, nodes.Parameter)
            with self.graph.scope("", source=node.source):
                self.bind(node, self.new(node, node.name, self if node in self._writable else None))
        return self._values[node]

    def bind(self, node: Node, value: Value) -> Any:
        """Says where the node's value is, which keeps those variables until it is last used."""
        self._values[node] = value
        for variable in value.variables:
            if variable.owner is self:
                variable.until = max(variable.until, self._last_use.get(node, self._position))
        return value.tensor

    def result(self, node: Node, row_major: bool) -> gf.Tensor:
        """The node's value in a variable that serves no other result."""
        value = self.value(node)
        if value.fills and value.variable.owner is self and (value.variable.row_major or not row_major):
            value.variable.owner = None
            return value.tensor
        with self.graph.scope(self._job.name, source=node.source):
            copy = self.placement.layout(node).add(self.placement.stage(node).graph, node.dtype, "move")
            self.program.add(gf.Copy(value.tensor, copy))
        return copy

    # Variables

    def new(self, node: Node, name: str, owner: Lowering | None) -> Value:
        """A variable for a value, laid out as the pass chose, or by the op that claims it."""
        if isinstance(node, nodes.Parameter) and node.beside:
            tensor, like = (other := self.value(node.beside)).tensor, other.variable
            self.placement.kept_in(node, node.beside)
            return Value.filling(
                (like.stage or self).graph.clone(tensor, node.dtype, name),
                owner,
                row_major=like.row_major,
                stage=like.stage,
                layout=like.layout,
            )
        if not isinstance(node, nodes.Stored) or node not in self.placement.claims:
            return self.beside(node, name, owner)
        stage, (user, claim) = self.placement.stage(node), self.placement.claims[node]
        tensor, tiles = claim.add(stage.graph, name, Spot(stage.next_tile, self.placement.room(user)))
        self.placement.take(stage, tiles, node.nbytes)
        self.placement.made(node, tensor)
        return Value.filling(tensor, owner, row_major=False, stage=stage, claimant=user)

    def beside(self, node: Node, name: str, owner: Lowering | None) -> Value:
        """A row-major variable with the layout that the pass gives the node."""
        stage, layout = self.placement.stage(node), self.placement.layout(node) if node.size else None
        tensor = (
            layout.add(stage.graph, node.dtype, name)
            if layout
            else stage.graph.add_variable(node.dtype, node.shape, name)
        )
        return Value.filling(tensor, owner, row_major=True, stage=stage, layout=layout)

    def allocate(self, node: Node, neighbours: Sequence[Node] = ()) -> gf.Tensor:
        """A variable for the node's value. If it lies with a neighbour of its shape, it is stored in the same order."""
        stage = self.placement.stage(node)
        for other in neighbours if node.size else ():
            value, chosen = self.value(other), self.placement.layout(node)
            if not value.fills or value.variable.row_major or value.variable.stage is not stage:
                continue
            # Without a layout it is scattered, and only a clone can lie with it.
            if (layout := self.placement.found(other)) in (None, chosen):
                self.placement.kept_in(node, other)
                tensor = self.graph.clone(value.tensor, node.dtype, node.label)
                return self.bind(node, Value.filling(tensor, self, row_major=False, stage=stage, layout=layout))
        return self.bind(node, self.beside(node, node.label, self))

    def brought(self, node: Node, operand: Node) -> gf.Tensor:
        """An input that the node's steps each fetch from. If it is on other chips, it crosses the links only once."""
        value, stage = self.value(operand), self.placement.stage(node)
        away = value.variables and all(each.stage not in (None, stage) for each in value.variables)
        if not away or stage.graph.target.chips > 1 or value.tensor.is_broadcast:
            return value.tensor
        if (operand, stage) not in self._brought:
            self._brought[operand, stage] = copy = stage.graph.add_variable(operand.dtype, operand.shape, "received")
            stage.graph.map_linearly(copy)
            self.program.add(gf.Copy(value.tensor, copy))
        return self._brought[operand, stage]

    def changeable(self, node: Node, apart_from: Sequence[Node] = ()) -> gf.Tensor:
        """For a node that changes its first input: that input's variable if it is spare, and otherwise a copy."""
        value = self.value(node.inputs[0])
        if self.is_spare(value) and not any(value.variable in self.value(x).variables for x in apart_from):
            return self.take_over(node, value)
        self.program.add(gf.Copy(value.tensor, copy := self.allocate(node, node.inputs[:1])))
        return copy

    def owned(self, node: Node, tensor: gf.Tensor, layout: Layout | None = None) -> gf.Tensor:
        """The node's value is a new row-major variable."""
        self.placement.made(node, tensor, layout)
        return self.bind(
            node, Value.filling(tensor, self, row_major=True, stage=self.placement.stage(node), layout=layout)
        )

    def laid_out(self, node: Node, tensor: gf.Tensor) -> gf.Tensor:
        """The node's value is a new variable in some other order."""
        self.placement.made(node, tensor)
        return self.bind(node, Value.filling(tensor, self, row_major=False, stage=self.placement.stage(node)))

    def alias(self, node: Node, other: Node, tensor: gf.Tensor) -> gf.Tensor:
        """The node's value is that of another, in the same order."""
        value = self.value(other)
        return self.bind(node, value._replace(tensor=tensor)) if value.fills else tensor

    def is_spare(self, value: Value) -> bool:
        """Whether it fills a variable that nothing needs after the node that is being lowered."""
        return value.fills and value.variable.owner is self and value.variable.until <= self._position

    def place_of(self, node: Node) -> Value | None:
        """Where the node's value is wanted in the end, if it can be written there now."""
        place = self._places.get(node)
        if not isinstance(place, Value) or not self.is_spare(place):
            return None
        return place if place.variable.stage is self.placement.stage(node) else None

    def _update_after(self, node: Node) -> nodes.Update | None:
        """The next node, if it is this one's only user and puts it in a part of another value."""
        position = self._position + 1
        if not self._last_use.get(node) == position < len(self._function.nodes):
            return None
        update = self._function.nodes[position]
        if any(isinstance(x, nodes.Fetch) for x in update.inputs):
            return None
        return update if isinstance(update, nodes.Update) and update.inputs[1] is node is not update.inputs[0] else None

    def part_for(self, node: nodes.Generic) -> Part | None:
        """If the node's only user is the next, which puts it in part of a spare value: that part, if it is local."""
        if (update := self._update_after(node)) is None:
            return None
        x, whole = update.inputs[0], self.value(update.inputs[0])
        if not whole.fills or whole.variable.owner is not self or whole.variable.until > self._position + 1:
            return None
        reads = [
            (operand, index) for operand, index in node.operands if whole.variable in self.value(operand).variables
        ]
        # Rows that are cut short go through a buffer, and would do so both ways, unless they are blocks of a grid.
        in_place = update.map.sizes[1:] == x.shape[1:] or (whole.layout is not None and whole.layout.runs is None)
        if reads and (reads != [(x, update.map)] or not in_place):
            return None
        lies_there = self.placement.is_local(Link(node, update.map, x))
        return Part(whole, update.map, update.map.view(whole.tensor)) if lies_there else None

    def write_part(self, node: Node, part: Part) -> gf.Tensor:
        self._in_parts.add(node)
        return self.bind(node, Value.seeing(part.tensor, [part.whole], deeper=False))

    def is_in_its_part(self, node: Node) -> bool:
        return node in self._in_parts

    def take_over(self, node: Node, value: Value) -> gf.Tensor:
        """The node's value is to be written over a spare one."""
        value.variable.overwritten = True
        self.placement.made(
            node, value.tensor, value.layout if value.variable.stage is self.placement.stage(node) else None
        )
        return self.bind(node, value)

    def is_at_hand(self, points: Node, index: IndexMap, x: Node) -> bool:
        """Whether a tile can use its block of `x` where it lies."""
        return self.value(x).fills and index.is_identity(x.shape) and self.placement.is_local(Link(points, index, x))

    # Regions

    def state(self, node: Node, parameters: Sequence[Node], first: Sequence[Node] = ()) -> list[Value]:
        """Variables for what a loop passes on, set to the `first` values. Each takes over its own if that is spare."""
        taken = {variable for outer in nodes.captured_by(node) for variable in self.value(outer).variables}
        state, copies = {}, []
        # The others can then follow those that an op lays out.
        for number, parameter in sorted(enumerate(parameters), key=lambda each: each[1] not in self.placement.claims):
            start = self.value(first[number]) if first else None
            if start and self.is_spare(start) and start.variable not in taken and self._suits(first[number], parameter):
                start.variable.overwritten = True
                taken.add(start.variable)
                state[number] = start
                self.placement.kept_in(parameter, first[number])
                continue
            state[number] = self.new(parameter, "state", self)
            copies += [gf.Copy(start.tensor, state[number].tensor)] if start and parameter.size else []
        self.program.add(*copies)
        return [state[number] for number in range(len(parameters))]

    def _suits(self, first: Node, parameter: Node) -> bool:
        if not first.size or self.value(first).variable.stage is not self.placement.stage(parameter):
            return False
        if parameter in self.placement.claims:
            return self.value(first).variable.claimant is self.placement.claims[parameter][0]
        return self.placement.layout(parameter) == self.placement.found(first)

    def region(
        self, node: Node, function: Function, state: Sequence[Value], places: Sequence[Value | None]
    ) -> tuple[gf.Sequence, list[Value]]:
        """The steps of one of the node's regions, which leave its results in those `places` that are not None."""
        inner = Lowering(self._job, self.graph, gf.Sequence(), function, function.parameters[: len(state)])
        own = {value.variable: value.lent_to(inner) for value in (*state, *places) if value}
        for parameter, value in zip(function.parameters, state, strict=False):
            inner.bind(parameter, own[value.variable])
        for parameter, outer in nodes.captures(node, function).items():
            inner.bind(parameter, self.value(outer))
        wanted = [place and own[place.variable] for place in places]
        results = inner.run(wanted, self._path)
        pairs = [(result, place) for result, place in zip(results, wanted, strict=True) if place]
        assign(inner.program, [result for result, _ in pairs], [place for _, place in pairs])
        return inner.program, results
