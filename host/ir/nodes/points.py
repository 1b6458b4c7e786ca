"""Where an op does its work, and the rules that ops share if they work where their input lies."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from graphflow.host.ir.function import Node
from graphflow.host.ir.rules import Link


@dataclass(frozen=True, eq=False, kw_only=True)
class Points(Node):
    """The points of an op's loops. It is in no function: it only gives the layout pass something to lay out."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AtEachValue(Node):
    """An op that works where its first input lies, and leaves its result there."""

    @cached_property
    def points(self) -> Node:
        return Points(shape=self.inputs[0].shape, dtype=self.inputs[0].dtype)

    def links(self) -> list[Link]:
        return [Link.between(self.points, x) for x in (self.inputs[0], self)]


@dataclass(frozen=True, eq=False, kw_only=True)
class AlongAxis(AtEachValue):
    """One that treats each line along an axis by itself."""

    axis: int

    def along(self, axis: int) -> tuple[int] | None:
        return None if axis == self.axis else (axis,)
