"""A view of a new variable that is stored in the same order as another view."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphflow.graph.storage import Join, Storage, Variable
from graphflow.graph.strided import Shape, View
from graphflow.graph.views import Views, view_pattern
from graphflow.regions.arrays import Ints, starts_of
from graphflow.regions.digests import Memo, digest


def stored_like(view: View, add_variable: Callable[[Shape], Variable], memo: Memo) -> View:
    """A view of all of a new variable, with the shape and storage order of `view`."""
    if joins := _joins_of_a_permutation(view, memo):
        return _rebuilt(view, joins, add_variable(view.base.variables[0].shape))
    axes = storage_axes(view)
    variable = add_variable(view.permuted(axes).shape)
    ascending = tuple(slice(None, None, -1 if view.strides[axis] < 0 else 1) for axis in axes)
    new = View.packed(variable, variable.shape, variable.dtype)
    if isinstance(view.base, Join) and variable.nbytes:
        new = _in_address_order(view.permuted(axes).indexed(ascending), variable, memo)
    return new.indexed(ascending).permuted(np.argsort(axes).tolist())


def as_stored(views: list[View], memo: Memo) -> list[View]:
    """Views that each rearrange a whole variable, and all in the same way, as those variables; and others unchanged.

    Elementwise work can then ignore a block layout, which would otherwise cost a region for each row of each block.
    """
    if not all(view.base is not view.base.variables[0] and _fills_a_variable(view) for view in views):
        return views

    def layout(view: View) -> bytes:
        def answer() -> bytes:
            boxes, size = replace(Views.of([view]), dtype=np.dtype(np.uint8)).boxes(), view.dtype.itemsize
            return digest(boxes.shape, boxes.position, boxes.steps, boxes.offset / size, boxes.strides / size)

        return memo.get(("layout", view_pattern(view)), answer)

    others = [view for view in views[1:] if view_pattern(view) != view_pattern(views[0])]
    if not _joins_of_a_permutation(views[0], memo) or any(layout(view) != layout(views[0]) for view in others):
        return views
    return [View.packed(view.base.variables[0], (math.prod(view.shape),), view.dtype) for view in views]


def permuted_variable(view: View, memo: Memo) -> View | None:
    """If the view has each element of one variable once: that variable, flat."""
    if not _fills_a_variable(view):
        return None
    variable, size = view.base.variables[0], math.prod(view.shape)
    if isinstance(view.base, Join):
        whole = bool(_joins_of_a_permutation(view, memo))
    else:
        whole = _covered(view) == variable.nbytes
    return View.packed(variable, (size,), view.dtype) if whole else None


def _fills_a_variable(view: View) -> bool:
    """By its size alone."""
    variable, *others = view.base.variables
    itemsize = view.dtype.itemsize
    return (
        not others and variable.dtype.itemsize == itemsize and math.prod(view.shape) * itemsize == variable.nbytes > 0
    )


def _joins_of_a_permutation(view: View, memo: Memo) -> list[Join]:
    """If the view rearranges the whole elements of one variable, as a block layout does: its joins, children first."""
    variable, itemsize = view.base.variables[0], view.dtype.itemsize
    if not _fills_a_variable(view):
        return []
    joins: dict[Join, None] = {}
    stack = [view.base] if isinstance(view.base, Join) else []
    while stack:
        waiting = [child for child in stack[-1].children if isinstance(child, Join) and child not in joins]
        if waiting:
            stack += waiting
        else:
            joins[stack.pop()] = None
    if not joins or any(n % itemsize for n in (view.offset, *view.strides)):
        return []
    if any(
        j.shape[-1] != itemsize or (j.offset % itemsize).any() or (j.strides[:, :-1] % itemsize).any() for j in joins
    ):
        return []
    covered = memo.get(("covered", view_pattern(view)), lambda: _covered(view), lambda _: 1)
    return list(joins) if covered == variable.nbytes else []


def _covered(view: View) -> int:
    """How many different bytes it has."""
    return int(Views.of([view]).boxes().intervals().union().size.sum())


def _rebuilt(view: View, joins: list[Join], variable: Variable) -> View:
    """The same joins over another variable. This keeps a block layout as cheap to resolve as the original."""
    old, new = view.dtype.itemsize, variable.dtype.itemsize
    copies: dict[Storage, Storage] = {view.base.variables[0]: variable}
    for join in joins:
        children = [copies[child] for child in join.children]
        offset, strides = join.offset // old * new, join.strides[:, :-1] // old * new
        copies[join] = Join.of((*join.shape[1:-1], new), np.diff(join.cuts), children, join.child, offset, strides)
    scaled = tuple(stride // old * new for stride in view.strides)
    return View(copies[view.base], view.offset // old * new, view.shape, scaled, variable.dtype)


def storage_axes(view: View) -> list[int]:
    """The view's axes from the widest stride to the narrowest. Axes that do not move keep their places."""
    moving = [axis for axis, stride in enumerate(view.strides) if stride and view.shape[axis] > 1]
    ordered = iter(sorted(moving, key=lambda axis: -abs(view.strides[axis])))
    return [next(ordered) if axis in moving else axis for axis in range(len(view.shape))]


def _in_address_order(view: View, variable: Variable, memo: Memo) -> View:
    places = np.argsort([each.index for each in view.base.variables]).tolist()
    offset, length = memo.get(("runs", view_pattern(view), *places), lambda: _packed_runs(view), lambda r: len(r[0]))
    whole = View.packed(variable, view.shape, variable.dtype)
    return whole.boxes(offset, length[:, None], np.ones_like(length)[:, None]).reshaped(view.shape)


def _packed_runs(view: View) -> tuple[Ints, Ints]:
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
    return offset[order], length[order]
