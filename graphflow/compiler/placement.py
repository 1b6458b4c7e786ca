"""Passes: choose keys for the variables' bytes, find each key's tile, and express every access in keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from graphflow.compiler.schedule import Access, Placement, Step
from graphflow.graph.mapping import Mapping
from graphflow.graph.storage import Variable
from graphflow.regions.intervals import Intervals
from graphflow.target import Target


@dataclass(frozen=True, eq=False)
class Uses:
    """The keys that a step touches."""

    #: Labelled by region, in ascending order.
    keys: dict[Access, Intervals]

    @cached_property
    def read(self) -> Intervals:
        return Intervals.concatenate([keys for a, keys in self.keys.items() if a.reads]).unlabelled().union()

    @cached_property
    def written(self) -> Intervals:
        return Intervals.concatenate([keys for a, keys in self.keys.items() if a.writes]).unlabelled().union()


def place_variables(
    steps: Sequence[Step], variables: Sequence[Variable], mapping: Mapping, target: Target
) -> Placement:
    keys, owners = mapping.place(variables, [access.touched for step in steps for access in step.accesses])
    return Placement(tuple(variables), keys, owners, target.num_tiles)


def index_accesses(steps: Sequence[Step], placement: Placement) -> tuple[Uses, ...]:
    return tuple(
        Uses({access: placement.keys.intervals(access.touched).sorted_by_label() for access in step.accesses})
        for step in steps
    )
