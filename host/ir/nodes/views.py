"""Ops that pick or move elements, and compute nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

import graphflow as gf
from graphflow.host.ir.function import Node
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.rules import Claim, Link
from graphflow.host.ops.index.transpose import add_transpose_input, transpose
from graphflow.host.ops.layout import Layout

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering


@dataclass(frozen=True, eq=False, kw_only=True)
class View(Node):
    """A slice, transpose, broadcast or window."""

    map: IndexMap

    @property
    def is_view(self) -> bool:
        return True

    def describe(self) -> str:
        return str(self.map)

    def inverse(self) -> Callable[[gf.Tensor], gf.Tensor] | None:
        shape = self.inputs[0].shape
        axes = [int(column.argmax()) for column in self.map.array.T if column.any()]
        long = [size for size in self.shape if size > 1]
        picks = IndexMap.identity(shape).on_loops(axes)
        if self.size != math.prod(shape) or picks != self.map.on_loops([k for k, n in enumerate(self.shape) if n > 1]):
            return None
        return lambda t: t.reshape(long).transpose(np.argsort(axes).tolist()).reshape(shape)

    def links(self) -> list[Link]:
        return [Link(self, self.map, self.inputs[0])]

    def lower(self, into: Lowering, x: gf.Tensor, /) -> gf.Tensor:
        return self.map.view(x)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reshape(Node):
    @property
    def is_view(self) -> bool:
        return True

    def inverse(self) -> Callable[[gf.Tensor], gf.Tensor]:
        return lambda t: t.reshape(self.inputs[0].shape)

    def links(self) -> list[Link]:
        return [Link(self, None, self.inputs[0])]

    def along(self, axis: int) -> tuple[int] | None:
        shape = self.inputs[0].shape
        same = [
            k
            for k, size in enumerate(shape)
            if (math.prod(shape[:k]), size) == (math.prod(self.shape[:axis]), self.shape[axis])
        ]
        return (same[0],) if same else None

    def lower(self, into: Lowering, x: gf.Tensor, /) -> gf.Tensor:
        return into.alias(self, self.inputs[0], x.reshape(self.shape))


@dataclass(frozen=True, eq=False, kw_only=True)
class Concat(Node):
    axis: int

    @property
    def is_view(self) -> bool:
        return True

    def links(self) -> list[Link]:
        rolled, links = self._rolled(), []
        for part, first in zip(self.inputs, np.cumsum([0, *(x.shape[self.axis] for x in self.inputs)]), strict=False):
            links.append(Link(part, IndexMap.sliced(part.shape, self.axis, first), self, carries=not rolled))
        # A roll lies as what was rolled does, so that only the edges of each block move.
        return links + (
            [Link(self, rolled.map._replace(sizes=self.shape), rolled.inputs[0], moves=False)] if rolled else []
        )

    def _rolled(self) -> View | None:
        """If its parts are slices that put one view together again in another order, the slice that starts that."""
        parts = [part for part in self.inputs if part.size]
        views = [part for part in parts if isinstance(part, View) and part.inputs == parts[0].inputs]
        if len(views) < len(parts) or len(views) < 2:
            return None
        longest = max(views, key=lambda view: view.shape[self.axis])
        step = longest.map.array[:, self.axis]
        first = min(views, key=lambda view: step @ view.map.origin)
        offsets = [np.subtract(view.map.origin, first.map.origin) for view in views]
        if not step.any() or any((offset * (step == 0)).any() for offset in offsets):
            return None
        reach = max(
            step @ offset // (step @ step) + view.shape[self.axis] for offset, view in zip(offsets, views, strict=True)
        )
        if reach != self.shape[self.axis]:
            return None
        return View(inputs=first.inputs, map=longest.map._replace(origin=first.map.origin))

    def lower(self, into: Lowering, /, *parts: gf.Tensor) -> gf.Tensor:
        return gf.concat(parts, self.axis)


@dataclass(frozen=True, eq=False, kw_only=True)
class Move(Node):
    """The same values in a row-major variable of their own."""

    def _order(self) -> list[int] | None:
        """If its input runs across its storage, and so has to be turned: the axes in the order of that storage."""
        (x,), long = self.inputs, [axis for axis, size in enumerate(self.shape) if size > 1]
        order = x.map.storage_order(x.inputs[0].shape) if isinstance(x, View) and long else None
        return order if order and order[long[-1]] != long[-1] else None

    def links(self) -> list[Link]:
        return [] if self._order() else [Link.between(self, self.inputs[0])]

    def claim(self, position: int) -> Claim | None:
        if not (order := self._order()):
            return None
        shape, back = [self.shape[axis] for axis in order], np.argsort(order).tolist()
        return Claim(
            lambda graph, name, _: (add_transpose_input(graph, self.dtype, shape, back, name).transpose(back), 0)
        )

    def lower(self, into: Lowering, x: gf.Tensor, /) -> gf.Tensor:
        if order := self._order():
            back = np.argsort(order).tolist()
            return into.owned(self, transpose(into.graph, into.program, x.transpose(order), back, name=self.label))
        into.program.add(gf.Copy(x, result := into.allocate(self)))
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Pinned(Node):
    """The same values, with each axis cut into that many `parts`."""

    parts: tuple[int, ...]

    def layout(self, graph: gf.Graph) -> Layout:
        """One count may be -1, for as many as there are tiles for."""
        target = graph.target
        known = math.prod(min(count, size) for count, size in zip(self.parts, self.shape, strict=True) if count > 0)
        if known > target.num_tiles:
            where = f", at {self.source[0]}:{self.source[1]}" if self.source else ""
            raise gf.GraphError(
                f"host.layout cuts an array into {known:,} blocks{where}, and there are {target.num_tiles:,} tiles for "
                "them. Ask for fewer parts, or give -1 for one axis."
            )
        return Layout.grid(
            self.shape, [target.num_tiles // known if count < 0 else count for count in self.parts], target
        )

    def links(self) -> list[Link]:
        return [Link.between(self, self.inputs[0])]

    def lower(self, into: Lowering, x: gf.Tensor, /) -> gf.Tensor:
        if into.is_at_hand(self, IndexMap.identity(self.shape), self.inputs[0]):
            return into.alias(self, self.inputs[0], x)
        into.program.add(gf.Copy(x, result := into.allocate(self)))
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Update(Node):
    """The first input, with the second in place of its view through `map`, which repeats no element."""

    map: IndexMap

    @property
    def overwrites(self) -> Node:
        return self.inputs[0]

    def describe(self) -> str:
        return str(self.map)

    def links(self) -> list[Link]:
        x, update = self.inputs
        return [Link.between(self, x), Link(update, self.map, self)]

    def lower(self, into: Lowering, x: gf.Tensor, update: gf.Tensor, /) -> gf.Tensor:
        result = into.changeable(self)
        if not into.is_in_its_part(self.inputs[1]):
            into.program.add(gf.Copy(update, self.map.view(result)))
        return result
