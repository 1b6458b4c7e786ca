"""What an op tells the layout pass about itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

import graphflow as gf
from graphflow.host.ir.maps import IndexMap

if TYPE_CHECKING:
    from graphflow.host.ir.function import Node


class Link(NamedTuple):
    """Point i of `near` meets element `map(i)` of `far`. With no map, they meet in row-major order."""

    near: Node
    map: IndexMap | None
    far: Node
    #: Whether a layout is carried along it, in either direction.
    carries: bool = True
    #: Whether elements that meet on different tiles have to be exchanged.
    moves: bool = True

    @staticmethod
    def between(near: Node, far: Node) -> Link:
        """Of two values of one shape, whose elements meet one to one."""
        return Link(near, IndexMap.identity(near.shape), far)


class Work(NamedTuple):
    """An op computes where the `points` lie, at that many worker cycles each, and combines along `reduced` axes."""

    points: Node
    cycles: float
    reduced: tuple[int, ...] = ()
    #: The layouts that it can work in: runs in row-major order, a grid of blocks, or either.
    follows: Literal["runs", "grid", "either"] = "either"
    #: The cycles for one worker to merge a part of a row into the rest, if that is more than adding it.
    merging: float = 0


class Spot(NamedTuple):
    """Where an input should start so that the tiles fill evenly, and the bytes of a tile that its op may borrow."""

    first_tile: int
    room: int


class Claim(NamedTuple):
    """An op's own way to store an input: `add(graph, name, spot)` gives the variable, and the tiles it took."""

    add: Callable[[gf.Graph, str, Spot], tuple[gf.Tensor, int]]
    #: Between claims, the greater wins. One of 0 also gives way to any op that makes none.
    rank: int = 0

    def seen(self, view: Callable[[gf.Tensor], gf.Tensor]) -> Claim:
        """For the value that is that view of the input."""

        def add(graph: gf.Graph, name: str, spot: Spot) -> tuple[gf.Tensor, int]:
            tensor, tiles = self.add(graph, name, spot)
            return view(tensor), tiles

        return Claim(add, self.rank)


#: The ranks of a table's claim, and of a product's claim to its weight: the right operand, or a larger left one.
TABLE, WEIGHT = 1, 2
