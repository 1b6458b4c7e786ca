"""Supersteps that independent reductions share: one has the first level of each, the next the second, and so on."""

from __future__ import annotations

import graphflow as gf


class Levels:
    """Stands in for `program` in reductions of which none reads another's result. Each calls `rewind` first.

    A step has the name that its first reduction gives it, in which `name` replaces that reduction's own.
    """

    def __init__(self, program: gf.Sequence, name: str = "") -> None:
        self._program, self._name, self._own_name = program, name, ""
        self._steps: list[gf.ComputeSet] = []
        self._next = self._borrowed = 0
        #: The number of the reduction that is being added, from 0.
        self.turn = -1

    def rewind(self, name: str, borrowed: int, room: float) -> Levels:
        """For a reduction that borrows that many bytes on a tile. If the room is used up, it gets new steps."""
        self._borrowed, self.turn = self._borrowed + borrowed, self.turn + 1
        if self._borrowed > room:
            self._steps, self._borrowed = [], borrowed
        self._next, self._own_name = 0, name
        return self

    def step(self, graph: gf.Graph, name: str) -> gf.ComputeSet:
        if self._next == len(self._steps):
            shared = self._name + name.removeprefix(self._own_name) if self._name else name
            self._steps.append(next_step(graph, self._program, shared))
        self._next += 1
        return self._steps[self._next - 1]


Steps = gf.Sequence | Levels


def next_step(graph: gf.Graph, program: Steps, name: str) -> gf.ComputeSet:
    """A compute set that runs after those that this reduction has had so far."""
    if isinstance(program, Levels):
        return program.step(graph, name)
    program.add(gf.Execute(step := graph.add_compute_set(name)))
    return step
