"""Runs vertices whose blocks lie side by side as one call, so that the host streams through whole rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graphflow.compiler.schedule import Group
from graphflow.regions.arrays import Ints


def joined(group: Group, addresses: Mapping[str, Ints], shapes: Mapping[str, Ints], cuts: Ints) -> tuple[Group, Ints]:
    """In each chunk, the first of a row of such vertices gets the width of them all. Also gives those that are left.

    `addresses` are by vertex, and negative in the scratch. `shapes` are by view.
    """
    assert group.codelet._joins
    name, moving = group.codelet._joins
    width = group.state[name]
    follows = np.ones(len(group) - 1, bool)
    follows[cuts[1:-1] - 1] = False
    for field, values in group.state.items():
        if field != name:
            follows &= np.diff(values.view(f"i{values.itemsize}")) == width[:-1] * (field in moving)
    for sizes in group.scratch.values():
        follows &= ~np.diff(sizes, axis=0).any(axis=1)
    for field, access in group.fields.items():
        address, step = addresses[field], access.dtype.itemsize * (field in moving)
        follows &= (np.diff(address) == width[:-1] * step) & (address[1:] >= 0) & (address[:-1] >= 0)
        follows &= ~np.diff(shapes[field][access.view], axis=0).any(axis=1)
    first, widths = np.flatnonzero(np.append(True, ~follows)), np.zeros_like(width)
    widths[first] = np.add.reduceat(width, first)
    return replace(group, state=group.state | {name: widths}), first
