"""A view of a new variable that is stored in the same order as another view."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphflow.graph.storage import Join, Variable
from graphflow.graph.strided import View
from graphflow.graph.views import Views
from graphflow.regions.arrays import starts_of


def storage_axes(view: View) -> list[int]:
    """The view's axes from the widest stride to the narrowest. Axes that do not move keep their places."""
    moving = [axis for axis, stride in enumerate(view.strides) if stride and view.shape[axis] > 1]
    ordered = iter(sorted(moving, key=lambda axis: -abs(view.strides[axis])))
    return [next(ordered) if axis in moving else axis for axis in range(len(view.shape))]


def stored_like(view: View, variable: Variable) -> View:
    """A view of all of `variable`, whose shape is that of `view` under `storage_axes`."""
    axes = storage_axes(view)
    ascending = tuple(slice(None, None, -1 if view.strides[axis] < 0 else 1) for axis in axes)
    new = View.packed(variable, variable.shape, variable.dtype)
    if isinstance(view.base, Join) and variable.nbytes:
        new = _in_address_order(view.permuted(axes).indexed(ascending), variable)
    return new.indexed(ascending).permuted(np.argsort(axes).tolist())


def _in_address_order(view: View, variable: Variable) -> View:
    # Runs of elements that are consecutive in the view and evenly spaced in memory are packed in order of address.
    first_bytes = replace(Views.of([view]), dtype=np.dtype(np.uint8)).boxes().swapped().simplified()
    contiguous = (first_bytes.strides[:, -1] == 1) & (first_bytes.steps[:, -1] == view.dtype.itemsize)
    parts = [first_bytes.where(contiguous).unrolled(1), first_bytes.where(~contiguous).unrolled(0)]
    start, buffer, address, length = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("offset", "item", "position", "size")
    )
    stored = np.lexsort((start, address, buffer))
    offset = np.empty_like(start)
    offset[stored] = starts_of(length[stored])[:-1]
    order = np.argsort(start)
    whole = View.packed(variable, view.shape, variable.dtype)
    return whole.runs(offset[order], length[order], np.ones_like(order)).reshaped(view.shape)
