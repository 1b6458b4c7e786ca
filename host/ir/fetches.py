"""Rewrites a function so that each op fetches the part of a remote weight that it reads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping

import numpy as np

import graphflow as gf
from graphflow.host.ir import nodes
from graphflow.host.ir.builder import Builder
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.nodes.remote import Part
from graphflow.host.ir.placement.pieces import in_slices

#: A lookup of more rows than this is a loop, so that the program stays short.
_ROWS_AT_ONCE = 256
#: A slice that is still larger than a batch is worth cutting again if it needs at most this much of the whole.
_SHRINKS = 0.7


def with_fetches(function: Function, target: gf.Target, batch: int, weights: Collection[Node]) -> Function:
    """Without those parameters and constants. An op is cut into slices if it would fetch more than `batch` bytes."""
    return _Rewriter(target, batch, {node: Part(node) for node in weights}).of(function)


class _Rewriter:
    """Of one function or region. A value that is only a part of a remote weight has no node until an op needs it."""

    def __init__(self, target: gf.Target, batch: int, parts: Mapping[Node, Part]) -> None:
        self._target, self._batch, self._parts = target, batch, dict(parts)
        self._builder, self._new = Builder(), dict[Node, Node]()
        #: Each part's last fetch, and how many bytes had been fetched before it.
        self._last: dict[Part, tuple[Node, int]] = {}
        self._fetched = 0

    def of(self, function: Function) -> Function:
        parameters = [node for node in function.parameters if node not in self._parts]
        self._new |= {node: node for node in parameters}
        for node in function.nodes:
            self._builder.source, self._builder.scope = node.source, node.scope
            self._add(node)
        results = [self._value(node) for node in function.results]
        # A region's result outlives the batch that it came in.
        results = [self._moved(node) if isinstance(node, nodes.Fetch) else node for node in results]
        return self._builder.function(parameters, results)

    def _moved(self, node: Node) -> Node:
        return self._builder.add(nodes.Move(inputs=(node,), shape=node.shape, dtype=node.dtype))

    def _add(self, node: Node) -> None:
        part = self._parts.get(node.inputs[0]) if node.inputs and node.size else None
        if node in self._parts:
            return
        if part and (view := _view_of(node)) is not None:
            self._parts[node] = part.then(view)
        elif part and isinstance(node, nodes.Take) and self._is_by_rows(node):
            self._new[node] = self._looked_up(node, part)
        elif node.regions:
            self._new[node] = self._builder.add(self._control(node))
        elif not self._add_in_slices(node):
            self._new[node] = self._builder.add(self._on_fetches(node))

    def _value(self, node: Node) -> Node:
        return self._fetch(self._parts[node], node.shape) if node in self._parts else self._new[node]

    def _fetch(self, part: Part, shape: tuple[int, ...]) -> Node:
        """A part that was fetched a moment ago is kept for this use too."""
        if part not in self._last or self._fetched - self._last[part][1] > self._batch:
            node = self._builder.add(nodes.Fetch(shape=shape, dtype=part.weight.dtype, part=part))
            self._last[part], self._fetched = (node, self._fetched), self._fetched + node.nbytes
        return self._last[part][0]

    def _on_fetches(self, node: Node) -> Node:
        if not isinstance(node, nodes.Generic) or not math.prod(node.sizes):
            return node.replaced(inputs=tuple(map(self._value, node.inputs)))
        inputs, maps = zip(*itertools.starmap(self._operand, node.operands), strict=True) if node.inputs else ((), ())
        return node.replaced(inputs=inputs, maps=maps)

    def _operand(self, x: Node, index: IndexMap) -> tuple[Node, IndexMap]:
        """A loop nest fetches only the box that it reads."""
        if x not in self._parts or (box := _box(index)).sizes == x.shape:
            return self._value(x), index
        inside = index._replace(origin=tuple(np.subtract(index.origin, box.origin).tolist()))
        return self._fetch(self._parts[x].then(box), box.sizes), inside

    def _control(self, node: Node) -> Node:
        """Its regions fetch for themselves whatever they captured."""
        captured, regions = nodes.captured_by(node), []
        for region in node.regions:
            inner = nodes.captures(node, region).items()
            parts = self._parts | {parameter: self._parts[outer] for parameter, outer in inner if outer in self._parts}
            regions.append(_Rewriter(self._target, self._batch, parts).of(region))
        inputs = [*node.inputs[: len(node.inputs) - len(captured)], *(x for x in captured if x not in self._parts)]
        return node.replaced(inputs=tuple(map(self._value, inputs)), regions=tuple(regions))

    # Weights that are larger than a batch

    def _add_in_slices(self, node: Node) -> bool:
        if node.is_view or not node.size or (needed := self._needs(node)) <= self._batch:
            return False
        scratch = Builder()
        scratch.source, scratch.scope = node.source, node.scope
        wanted = math.ceil(needed / self._batch)
        joined = in_slices(
            scratch, node, (), wanted, lambda piece: self._needs(piece) <= max(self._batch, _SHRINKS * needed)
        )
        if joined is None:
            return False
        for each in scratch.function((), ()).nodes:
            self._add(each)
        self._new[node] = self._new[joined]
        return True

    def _needs(self, node: Node) -> int:
        """The bytes that it would fetch."""
        if isinstance(node, nodes.Generic):
            boxes = {(x, _box(index)) for x, index in node.operands if x in self._parts}
            return sum(math.prod(box.sizes) * x.dtype.itemsize for x, box in boxes)
        sliced = (x for x in node.inputs if x not in self._new and isinstance(x, nodes.View))
        remote = {*(x for x in node.inputs if x in self._parts), *(x for x in sliced if x.inputs[0] in self._parts)}
        return sum(x.nbytes for x in remote)

    # Lookups

    def _is_by_rows(self, node: nodes.Take) -> bool:
        """Unless the whole table fits a batch, and comes sooner than its rows would."""
        (table, indices), target = node.inputs, self._target
        row = node.nbytes / indices.size
        by_rows = indices.size * gf.model.transfer_cycles(target, row, row, remote=True)
        return table.nbytes > self._batch or bool(by_rows < gf.model.transfer_cycles(target, table.nbytes, remote=True))

    def _looked_up(self, node: nodes.Take, part: Part) -> Node:
        (table, indices), builder, axis = node.inputs, self._builder, node.axis
        others = [each for each in range(len(table.shape)) if each != axis]
        part = part.then(IndexMap.identity(table.shape).on_loops([axis, *others])) if axis else part
        row = tuple(table.shape[each] for each in others)

        def rows(at: Node) -> Node:
            shape = (*at.shape, *row)
            return builder.add(
                nodes.FetchRows(inputs=(at,), shape=shape, dtype=node.dtype, table=part, rows=table.shape[axis])
            )

        at = self._value(indices)
        found = (
            rows(at)
            if at.size < 2 * _ROWS_AT_ONCE
            else builder.reshape(_in_rounds(builder, at, rows, row, node.dtype), (*at.shape, *row))
        )
        rank = len(at.shape)
        order = [*range(rank, rank + axis), *range(rank), *range(rank + axis, len(found.shape))]
        return builder.transpose(found, order) if axis else found


def _in_rounds(
    builder: Builder, indices: Node, rows: Callable[[Node], Node], row: tuple[int, ...], dtype: np.dtype
) -> Node:
    count, left = divmod(indices.size, _ROWS_AT_ONCE)
    flat, done = builder.reshape(indices, (indices.size,)), indices.size - left
    batches = builder.view(flat, IndexMap.of((count, _ROWS_AT_ONCE), [_ROWS_AT_ONCE, 1], [0]))

    def body(number: Node, found: Node) -> list[Node]:
        return [builder.apply("add", number, 1), builder.put(found, number, rows(builder.take(batches, number)))]

    start = [builder.constant(np.int32(0)), builder.constant(0, dtype, (count, _ROWS_AT_ONCE, *row))]
    found = builder.reshape(builder.loop(builder.constant(np.int32(count)), start, body)[1], (done, *row))
    return builder.concat([found, rows(builder.view(flat, IndexMap.of((left,), [1], [done])))], 0) if left else found


def _view_of(node: Node) -> IndexMap | tuple[int, ...] | nodes.Take | None:
    """If it picks elements of its first input, and no more of them than that has."""
    if not node.is_view or node.size > node.inputs[0].size:
        return None
    if isinstance(node, nodes.View):
        return None if node.map.repeats else node.map
    return node.shape if isinstance(node, nodes.Reshape) else node if isinstance(node, nodes.Take) else None


def _box(index: IndexMap) -> IndexMap:
    reach = index.reach()
    return IndexMap.of([high - low + 1 for low, high in reach], np.eye(len(reach)), [low for low, _ in reach])
