"""Chooses layouts for a group of linked values at a time, when the first of them is needed.

By then the ops that lay out their own results, such as products, have done so for all that come before. Each
candidate starts from one value and is carried along the links in both directions, and the model prices them all.
"""

from __future__ import annotations

import functools
import logging
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

import graphflow as gf
from graphflow.host.ir import nodes
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.placement import carry
from graphflow.host.ir.placement.candidates import candidates, linear
from graphflow.host.ir.placement.claims import claims_in
from graphflow.host.ir.placement.prices import Flow, Load, Price, Prices
from graphflow.host.ir.placement.stages import FULLEST, staged
from graphflow.host.ir.rules import Link, Work
from graphflow.host.ops.chips import Stage
from graphflow.host.ops.layout import Layout

#: A value may follow another if its fullest tile then has this many times an even share, and this much of a tile more;
#: or if it is no more uneven than the first.
_UNEVEN, _SMALL = 1.25, 1 / 128
#: Inputs may be piled on the same tiles until those have lost this much of their spare bytes, or gained this much of
#: their even share.
_PILED, _PILED_SHARE = 1 / 24, 1 / 4
#: Where tiles are nearly full, a candidate may fill them this many times as much as the emptiest does.
_AS_FULL = 1.05
#: Prices that are this close are a tie, which goes to the candidate that exchanges less.
_AS_QUICK = 0.03
#: Work that needs no exchange stays beside its input, unless a tile would have this many times an even share.
_FEW_TILES = 1.5
#: An input of which less than this is read is laid out after the work on it.
_FEW_ROWS = 1 / 4
#: The layouts of this many neighbours are tried, the largest first.
_NEIGHBOURS = 3
#: What a loop of unknown length counts for, and the most that any does.
_USUAL_ROUNDS, _MOST_ROUNDS = 16, 1000

_log = logging.getLogger("graphflow")
Layouts = dict[Node, Layout]


class _Step(NamedTuple):
    """A node's part in a price."""

    work: Work | None
    links: list[Link]
    rounds: int


class Placement:
    """Without `search`, no op's claim is heeded and no layout is carried."""

    def __init__(
        self,
        graph: gf.Graph,
        function: Function,
        given: Mapping[Node, gf.Tensor],
        donated: Collection[Node],
        search: bool = True,
    ) -> None:
        self.claims = {node: won for node, won in claims_in(function).items() if node not in given and search}
        self._stage, self._live = staged(graph, function, self.claims, given, donated)
        self._search, self._host_slack = search, graph.host_slack
        self._prices = functools.cache(Prices)
        self._to_near, self._to_far = functools.cache(carry.to_near), functools.cache(carry.to_far)
        #: A value that a region captures is one with the region's parameter, and so is one that a test passes on.
        self._same: dict[Node, Node] = {}
        self._links: dict[Node, list[Link]] = defaultdict(list)
        self._steps: dict[Node, list[_Step]] = defaultdict(list)
        self._work: dict[Node, Work] = {}
        #: The values that this lays out. Any other is laid out by its op, or by a claim.
        self._free: set[Node] = set(function.parameters)
        self._chosen: dict[Node, Layout | None] = {}
        self._made = dict(given)
        self._fullest: dict[Stage, int] = defaultdict(int)
        self._enter(function, 1)
        self._free -= {node for node in self.claims if isinstance(node, nodes.Stored)}

    def stage(self, node: Node) -> Stage:
        return self._stage[node]

    @property
    def only_stage(self) -> Stage | None:
        """The one that has all the graph's tiles, unless layers share them out."""
        stages = set(self._stage.values())
        return stages.pop() if len(stages) == 1 else None

    def lays_out(self, node: Node) -> bool:
        return node in self._free

    def room(self, node: Node) -> int:
        """The bytes of a tile that the node's steps may borrow."""
        target = self._stage[node].graph.target
        spare = target.usable_bytes - _UNEVEN * self._live[node] / target.num_tiles
        return max(64, target.usable_bytes // 16, int(FULLEST * spare))

    def take(self, stage: Stage, tiles: int, nbytes: int) -> None:
        """Those bytes are to stay on that many of the stage's next tiles."""
        target = stage.graph.target
        share = self._fullest[stage] / target.num_tiles
        stage.take(tiles, nbytes, min(_PILED * max(0, target.usable_bytes - share), _PILED_SHARE * share))

    def layout(self, node: Node) -> Layout:
        """Of a value that is about to be stored, or of the points of an op's work."""
        node = self._same.get(node, node)
        self.found(node)
        self._free.add(node)
        while node not in self._chosen:
            self._decide(node)
        return self._chosen[node] or self._linear(node)

    def found(self, node: Node) -> Layout | None:
        """The layout that a value has, or is to have, if that is settled."""
        node = self._same.get(node, node)
        if node in self._made:
            self._chosen[node] = Layout.of(self._stage[node].graph, self._made.pop(node))
        return self._chosen.get(node)

    def made(self, node: Node, tensor: gf.Tensor, layout: Layout | None = None) -> None:
        """An op has laid out this value. Unless it says how, the graph is asked if anything wants to know."""
        self._free.discard(node)
        self._chosen[node] = layout
        if layout is None:
            self._made[node] = tensor

    def kept_in(self, node: Node, other: Node) -> None:
        """The value is in the variable of another."""
        self._chosen[node] = self.found(other) if self._stage[node] is self._stage[other] else None

    def remote_share(self, link: Link) -> float:
        """The most that a tile's points fetch, as a share of the most that they meet. It is 1 if that is not known."""
        near, far = self.found(link.near), self.found(link.far)
        if not near or not far or self._stage[link.near] is not self._stage[link.far]:
            return 1
        local, remote, _ = self._prices(self._stage[link.near].graph.target).fetched(near, link.map, far)
        return float(remote.max() / (local + remote).max())

    def is_local(self, link: Link) -> bool:
        return not self.remote_share(link)

    def _enter(self, function: Function, rounds: int) -> None:
        for node in function.nodes:
            stage = self._stage[node]
            self._same |= {parameter: state for state, parameter in nodes.passed_through(node)}
            for region in node.regions:
                captures = nodes.captures(node, region)
                self._free.update(each for each in region.parameters if each not in captures)
                self._same |= {inner: self._same.get(outer, outer) for inner, outer in captures.items()}
                self._enter(region, min(_MOST_ROUNDS, rounds * _rounds_of(node)))
            self._fullest[stage] = max(self._fullest[stage], self._live[node])
            work = node.work(stage.graph.target) if node.size else None
            if node.size and (fixed := node.layout(stage.graph)):
                self._chosen[node] = fixed
            if work:
                self._stage[work.points], self._work[work.points] = stage, work
                self._free.add(work.points)
            own_links = node.links() if node.size else []
            links = [
                link._replace(near=self._same.get(link.near, link.near), far=self._same.get(link.far, link.far))
                for link in own_links
                if self._search
                if link.near.size and link.far.size and nodes.splat_of(link.near) is None
            ]
            links = [link for link in links if self._stage[link.near] is self._stage[link.far]]
            if isinstance(node, nodes.Stored) or any(node in (link.near, link.far) for link in own_links):
                self._free.add(node)
            step = _Step(work, [link for link in links if link.moves], rounds * _rounds_of(node))
            for site in {end for link in links for end in (link.near, link.far)} | ({work.points} if work else set()):
                self._steps[site].append(step)
            for link in links:
                if link.carries and nodes.splat_of(link.far) is None:
                    self._links[link.near].append(link)
                    self._links[link.far].append(link)

    def _is_settled(self, node: Node) -> bool:
        return node in self._chosen or node in self._made

    def _linear(self, node: Node) -> Layout:
        return linear(self._stage[node].graph.target, node.shape, node.dtype.itemsize)

    def _decide(self, first: Node) -> None:
        """Lays out the largest value of the group, and all that can follow it."""
        group, settled = self._group(first)
        anchor, stage = max(group, key=self._size_in_use), self._stage[first]
        tried = list(self._candidates(anchor, group, settled))
        layouts = self._best(tried, group, stage) if len(tried) > 1 else tried[0]
        if any(isinstance(node, nodes.Stored) for node in layouts) and not self._is_tied(layouts):
            # Nothing ties it to these tiles, and the first ones would otherwise get every small input.
            count, start = stage.graph.target.num_tiles, stage.next_tile
            used = 1 + max(int(layout.tile.max()) for layout in set(layouts.values()))
            if 2 * used <= count:
                rotated = {layout: layout.rotated(start, count) for layout in set(layouts.values())}
                layouts = {node: rotated[layout] for node, layout in layouts.items()}
                self.take(stage, used, sum(node.nbytes for node in layouts if isinstance(node, nodes.Stored)))
        self._chosen.update(layouts)

    def _size_in_use(self, node: Node) -> int:
        """A few rows of a large input would drag all the work on them to a few tiles, so that input does not lead."""
        used = sum(link.near.size if link.far is node else node.size for link in self._links[node])
        return 0 if isinstance(node, nodes.Stored) and used < _FEW_ROWS * node.size else node.size

    def _best(self, tried: list[Layouts], group: list[Node], stage: Stage) -> Layouts:
        """Of those that fit best. The host's slack holds for the bytes exchanged too, which a profile also reports."""
        steps = list({id(step): step for node in group for step in self._steps[node]}.values())
        cycles, host, exchanged = np.transpose([self._price(steps, layouts, stage) for layouts in tried])
        fullest = np.array([self._fullest_tile(group, layouts, stage) for layouts in tried])
        usable = fullest <= _AS_FULL * fullest.min()
        leanest = gf.model.choose(cycles, exchanged, min(_AS_QUICK, self._host_slack), usable).position
        usable &= exchanged <= (1 + self._host_slack) * (exchanged[leanest] + 1)
        choice = gf.model.choose(cycles, host, self._host_slack, usable)
        stage.graph.record_slack("layout", choice.cycles, choice.best)
        for number, layouts in enumerate(tried if _log.isEnabledFor(logging.DEBUG) else ()):
            mark, largest = "*" if number == choice.position else " ", max(layouts, key=lambda node: node.size)
            _log.debug(
                "layout %s %s: %d cycles, %d bytes exchanged", mark, layouts[largest], cycles[number], exchanged[number]
            )
        return tried[choice.position]

    def _is_tied(self, layouts: Layouts) -> bool:
        """Whether any of those values is to lie with one that is settled. A broadcast lies with nothing."""
        links = (link for node in layouts for link in self._links[node] if not (link.map and link.map.repeats))
        return any(self._is_settled(end) for link in links for end in (link.near, link.far))

    def _group(self, first: Node) -> tuple[list[Node], list[Node]]:
        """The open values that are linked to one, and their neighbours that are settled."""
        group, settled = {first: None}, dict[Node, None]()
        waiting = deque(group)
        while waiting:
            for link in self._links[waiting.popleft()]:
                for end in (link.near, link.far):
                    if end in group:
                        continue
                    if self._is_settled(end):
                        settled[end] = None
                    elif end in self._free:
                        group[end] = None
                        waiting.append(end)
        return list(group), sorted(settled, key=lambda node: -node.size)

    def _candidates(self, anchor: Node, group: list[Node], settled: list[Node]) -> Iterator[Layouts]:
        target, members = self._stage[anchor].graph.target, set(group)
        seen = set()
        for node in settled[:_NEIGHBOURS]:
            if (layout := self.found(node)) and (layouts := self._carried(node, layout, members)).get(anchor):
                del layouts[node]
                if layouts[anchor] not in seen:
                    seen.add(layouts[anchor])
                    yield layouts
        steps = (step for node in group for step in self._steps[node] if step.work)
        # Where every point meets only its own elements, nothing beats an even share.
        plain = all(_is_pointwise(link) for node in group for link in self._links[node])
        plain = plain and not any(step.work and step.work.points in members and step.work.reduced for step in steps)
        if plain and any(layout.share <= _FEW_TILES * self._linear(anchor).share for layout in seen):
            return
        plain = plain or not (self._search or isinstance(anchor, nodes.Points))
        for layout in [self._linear(anchor)] if plain else candidates(target, anchor.shape, anchor.dtype.itemsize):
            if layout not in seen and self._can_work(anchor, layout):
                seen.add(layout)
                yield self._carried(anchor, layout, members)
        if not seen:
            yield {anchor: self._linear(anchor)}

    def _carried(self, seed: Node, layout: Layout, group: Collection[Node]) -> Layouts:
        layouts, waiting, target = {seed: layout}, deque([seed]), self._stage[seed].graph.target
        crowding = layout.share / seed.size
        while waiting:
            node = waiting.popleft()
            for link in self._links[node]:
                other, across = (link.far, self._to_far) if link.near is node else (link.near, self._to_near)
                if other in layouts or other not in group:
                    continue
                new = across(layouts[node], link.map, other.shape)
                even = _UNEVEN * other.size / target.num_tiles + _SMALL * target.usable_bytes / other.dtype.itemsize
                most = max(even, _UNEVEN * crowding * min(other.size, seed.size))
                if new and new.share <= most and self._can_work(other, new):
                    layouts[other] = new
                    waiting.append(other)
        return layouts

    def _can_work(self, node: Node, layout: Layout) -> bool:
        work = self._work.get(node)
        if work is None or not work.reduced or work.follows == "runs":
            return True
        return (work.follows == "either" and layout.runs is not None) or layout.parts_along(work.reduced) is not None

    def _price(self, steps: list[_Step], layouts: Layouts, stage: Stage) -> Price:
        prices, total = self._prices(stage.graph.target), np.zeros(len(Price._fields))

        def layout(node: Node) -> Layout | None:
            return layouts.get(node) or self.found(node)

        for work, links, rounds in steps:
            sources = list(dict.fromkeys(link.far for link in links))
            flows = tuple(
                Flow(layout(near), index, layout(far), min(near.size, far.size), far.dtype.itemsize, sources.index(far))
                for near, index, far, _, _ in links
            )
            load = work and Load(
                layout(work.points),
                work.points.size,
                work.points.dtype.itemsize,
                work.cycles,
                work.reduced,
                work.follows == "runs",
                work.merging,
            )
            total += np.multiply(rounds, prices.of(load, flows))
        return Price(*total)

    def _fullest_tile(self, group: list[Node], layouts: Layouts, stage: Stage) -> float:
        """A guess at the fullest tile's bytes, or the most that values may take if it is under that."""
        target = stage.graph.target
        stored = [node for node in group if not node.is_view and not isinstance(node, nodes.Points)] or group
        even = sum(node.nbytes for node in stored) / target.num_tiles
        uneven = sum(layouts[n].share * n.dtype.itemsize - n.nbytes / target.num_tiles for n in stored if n in layouts)
        held = self._fullest[stage] / target.num_tiles
        return max(held + uneven * min(1, held / even), FULLEST * target.usable_bytes / _UNEVEN, 1)


def _is_pointwise(link: Link) -> bool:
    return link.map is None or not link.map.loops or link.map.is_identity(link.far.shape)


def _rounds_of(node: Node) -> int:
    if not node.regions or isinstance(node, nodes.If):
        return 1
    count = nodes.known_rounds(node)
    return _USUAL_ROUNDS if count is None else min(_MOST_ROUNDS, max(1, count))
