"""Rolls an unrolled loop back up, so that its body is compiled once.

What differs between rounds is looked up by the round's number: a number, a constant, or the one index at which an array
is read or written, as in `energy[t] = ...`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from graphflow.codelets.scalar import rules
from graphflow.codelets.scalar.bodies import BodyBuilder
from graphflow.host.ir import nodes
from graphflow.host.ir.builder import Builder
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.passes.repeats import Repeat, repeats_in
from graphflow.host.ir.passes.rewrite import pruned

#: A value may be needed this many rounds after its own, as in a leapfrog scheme.
_MOST_LAG = 4
#: A lookup takes supersteps that unrolled code does not, so it needs this many rounds. A table has at most these bytes.
_LEAST_ROUNDS_WITH_LOOKUPS, _LARGEST_TABLE = 64, 1 << 22
#: Makes a node inside the loop, from a builder, the round's number and the node's inputs.
Maker = Callable[[Builder, Node, tuple[Node, ...]], Node]


def roll_loops(function: Function) -> Function:
    """Inner loops first, where there are any: the rounds of an outer one are then alike too."""
    function = pruned(function)
    while (rolled := _rolled_once(function)) is not None:
        function = rolled
    if not any(node.regions for node in function.nodes):
        return function
    new: dict[Node, Node] = {}
    for node in function.nodes:
        inputs = tuple(new.get(x, x) for x in node.inputs)
        new[node] = replace(node, inputs=inputs, regions=tuple(map(roll_loops, node.regions)))
    return Function(function.parameters, tuple(new.values()), tuple(new.get(x, x) for x in function.results))


def _rolled_once(function: Function) -> Function | None:
    last = function.last_uses()
    loops: dict[int, _Loop] = {}
    taken = np.zeros(len(function.nodes), bool)
    for found in repeats_in(function):
        if not taken[found.start : found.stop].any() and (loop := _Loop.of(function, found, last)):
            loops[loop.repeat.start], taken[found.start : found.stop] = loop, True
    if not loops:
        return None
    builder, new, at = Builder(), dict[Node, Node](), 0
    while at < len(function.nodes):
        if at in loops:
            loops[at].add(builder, new)
            at = loops[at].repeat.stop
        else:
            node, at = function.nodes[at], at + 1
            new[node] = builder.add(replace(node, inputs=tuple(new.get(x, x) for x in node.inputs)))
    return pruned(builder.function(function.parameters, [new.get(x, x) for x in function.results]))


class _Loop:
    """A value that crosses from one round to a later one is state: `carried` has its place before the first round."""

    def __init__(self, function: Function, repeat: Repeat, carried: list[int], makers: list[Maker | None]) -> None:
        self.repeat, self._nodes, self._carried, self._makers = repeat, function.nodes, carried, makers

    @staticmethod
    def of(function: Function, found: Repeat, last: dict[Node, int]) -> _Loop | None:
        every, period = function.nodes, found.period
        # Whole rounds at either end are left as they are: those may use, or be used by, what the others are not.
        middle = found.start + found.rounds // 2 * period
        lives = np.array([last[every[k]] - k for k in range(middle, middle + period)])
        if lives.max() > _MOST_LAG * period:
            return None
        lag = int(lives.max()) // period + 1
        start = found.start + lag * period + _best_cut(every[middle : middle + period], lives)
        repeat = Repeat(start, period, (found.stop - start) // period)

        def life(k: int) -> int:
            return int(lives[(k - middle) % period])

        def escapes(first: int, stop: int) -> bool:
            """Whether one of those nodes is needed after a loop that ends at `stop`, and is not then in its state."""
            return any(last[every[k]] >= stop > k + life(k) for k in range(first, stop))

        while escapes(repeat.stop - period * (lag + 1), repeat.stop):
            if found.stop - repeat.stop > _MOST_LAG * period or repeat.rounds <= lag + 2:
                return None
            repeat = repeat._replace(rounds=repeat.rounds - 1)
        if repeat.rounds <= lag + 1 or escapes(start, repeat.stop):
            return None
        makers: list[Maker | None] = []
        for slot in range(start, start + period):
            rounds = every[slot : repeat.stop : period]
            if all(_is_same(node, rounds[0]) for node in rounds):
                makers.append(None)
            elif repeat.rounds >= _LEAST_ROUNDS_WITH_LOOKUPS and (maker := _varying(rounds)):
                makers.append(maker)
            else:
                return None
        return _Loop(function, repeat, [k for k in range(start - lag * period, start) if k + life(k) >= start], makers)

    def add(self, builder: Builder, new: dict[Node, Node]) -> None:
        """`new` has the value of each earlier node, and gets those that are needed later."""
        (start, period, rounds), every = self.repeat, self._nodes
        counts, first = any(self._makers), every[start]

        def body(*state: Node) -> list[Node]:
            inside = {every[k]: value for k, value in zip(self._carried, state, strict=False)}
            for slot, maker in enumerate(self._makers, start):
                node, later = every[slot], every[slot + period]
                # An input that is the same in every round is no state, even if it was made just before the first.
                inputs = tuple(
                    new.get(x, x) if x is y else inside[x] for x, y in zip(node.inputs, later.inputs, strict=True)
                )
                builder.source, builder.scope = node.source, node.scope
                inside[node] = maker(builder, state[-1], inputs) if maker else builder.add(replace(node, inputs=inputs))
            results = [inside[every[k + period]] for k in self._carried]
            return [*results, builder.apply("add", state[-1], 1)] if counts else results

        builder.source, builder.scope = first.source, first.scope
        state = [*(new[every[k]] for k in self._carried), *[builder.constant(0, np.int32)] * counts]
        results = builder.loop(builder.constant(rounds), state, body)
        new |= {every[k + rounds * period]: value for k, value in zip(self._carried, results, strict=False)}
        builder.source = builder.scope = None


def _best_cut(one_round: Sequence[Node], lives: np.ndarray) -> int:
    """Where in a round the fewest bytes are needed later. A view would have to be stored, and a region cannot be."""
    period = len(one_round)
    changes = np.zeros((_MOST_LAG + 2) * period + 1)
    for k, (node, life) in enumerate(zip(one_round, lives.tolist(), strict=True)):
        weight = 2.0**50 if node.regions else (node.nbytes + 64) * (4 if node.is_view else 1)
        changes[k + 1] += weight
        changes[k + life + 1] -= weight
    return int(np.cumsum(changes)[:-1].reshape(-1, period).sum(axis=0).argmin())


def _is_same(a: Node, b: Node) -> bool:
    if isinstance(a, nodes.Constant) and isinstance(b, nodes.Constant) and a.values is b.values:
        return True
    if isinstance(a, nodes.Generic) and isinstance(b, nodes.Generic):
        # The rest of them is the same in any repeat.
        return a.body == b.body
    if isinstance(a, nodes.View) and isinstance(b, nodes.View):
        return a.map == b.map
    return a.attributes() == b.attributes()


def _varying(rounds: Sequence[Node]) -> Maker | None:
    first = rounds[0]
    if isinstance(first, nodes.Constant):
        values = [node.values for node in rounds if isinstance(node, nodes.Constant)]
        shape = first.shape if any(each.ndim for each in values) else ()
        if len(values) * first.dtype.itemsize * np.prod(shape) > _LARGEST_TABLE:
            return None
        table = np.stack([np.broadcast_to(each, shape) for each in values])
        return lambda builder, number, _: builder.broadcast(builder.take(builder.constant(table), number), first.shape)
    if isinstance(first, nodes.Generic):
        return _with_numbers([node for node in rounds if isinstance(node, nodes.Generic)])
    return _with_index([node for node in rounds if isinstance(node, nodes.View | nodes.Update)])


def _with_numbers(rounds: Sequence[nodes.Generic]) -> Maker | None:
    first, tables = rounds[0], {}
    for k, number in enumerate(first.body):
        if all(node.body[k] == number for node in rounds):
            continue
        (user, *others) = (each for each in first.body if k in each.arguments) if k < len(first.body) - 1 else [None]
        # A constant power is worked out in another way, which rounds differently.
        if user is None or others or user.op == "power":
            return None
        given = (first.body[j] for j in user.arguments)
        dtype = rules.promoted(*(each.detail.value if each.op == "number" else each.dtype for each in given))
        values = [node.body[k].detail.value for node in rounds]
        if dtype.kind in "iu" and not np.iinfo(dtype).min <= min(values) <= max(values) <= np.iinfo(dtype).max:
            return None
        with np.errstate(over="ignore"):
            tables[number] = np.array(values).astype(dtype)

    def make(builder: Builder, number: Node, inputs: tuple[Node, ...]) -> Node:
        code, single = BodyBuilder(), IndexMap.picking(first.sizes, [])
        looked_up = {each: builder.take(builder.constant(table), number) for each, table in tables.items()}
        result = code.splice(
            first.body,
            lambda k: code.input(inputs[k], first.maps[k]),
            lambda each: code.input(looked_up[each], single) if each in looked_up else code.add(each),
        )
        return builder.add(first.rebuilt(code, result))

    return make


def _with_index(rounds: Sequence[nodes.View | nodes.Update]) -> Maker | None:
    first, origins = rounds[0], np.array([node.map.origin for node in rounds])
    axis, *others = np.flatnonzero(np.ptp(origins, axis=0)).tolist()
    if others or any(first.map.matrix[axis]) or (isinstance(first, nodes.Update) and axis):
        return None
    rest = IndexMap.of(first.map.sizes, np.delete(first.map.array, axis, 0), np.delete(origins[0], axis).tolist())
    begin, step = int(origins[0, axis]), np.unique(np.diff(origins[:, axis]))

    def make(builder: Builder, number: Node, inputs: tuple[Node, ...]) -> Node:
        if len(step) == 1:
            index = builder.apply("add", builder.apply("multiply", number, int(step[0])), begin)
        else:
            index = builder.take(builder.constant(origins[:, axis], np.int32), number)
        row = builder.take(inputs[0], index, axis)
        if isinstance(first, nodes.View):
            return builder.view(row, rest)
        return builder.put(inputs[0], index, builder.update(row, rest, inputs[1]))

    return make
