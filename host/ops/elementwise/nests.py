"""The vertices that apply a formula at each point of a nest of loops, a block of points to a vertex."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import graphflow as gf
from graphflow.codelets.dtypes import loaded
from graphflow.codelets.elementwise import Access, elementwise, fused_reduction
from graphflow.codelets.scalar.formulas import Formula
from graphflow.host.ops.layout import Layout
from graphflow.host.ops.placement import pieces, strips
from graphflow.host.ops.reduce.axes import reduce_axes
from graphflow.host.ops.reduce.levels import Steps, next_step

#: The numbers of serial steps that are tried.
_STEPS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64)


class Base(NamedTuple):
    """The tensor that a window is a view of. A vertex then takes just the block of it that its points reach."""

    tensor: gf.Tensor
    #: For each of its axes: where the window starts, and how far each loop moves along it, which is never back.
    corner: tuple[int, ...]
    steps: tuple[tuple[int, ...], ...]
    #: Whether it is a row-major variable, so that a tile can read its own part where it lies, through a footprint.
    in_place: bool


class Window(NamedTuple):
    """An operand: point i of the loops takes `tensor[offset + i]`, or index 0 along an axis of length 1.

    Where the tensor is longer than the loops, the rest is a halo. Operands with the one tensor share its blocks.
    """

    tensor: gf.Tensor
    offset: tuple[int, ...] = ()
    #: The share of a block that needs a buffer on its tile.
    buffered: float = 1.0
    base: Base | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.tensor.dtype


def add_elementwise(
    graph: gf.Graph, step: gf.ComputeSet, formula: Formula, operands: Sequence[Any], out: gf.Tensor
) -> None:
    """Tensors, which broadcast, and numbers. The work is done where `out` lies, however it is mapped."""
    order = out.storage_order
    stored = out.transpose(order)

    def window(t: gf.Tensor) -> Window:
        return Window(stored if t is out else t.reshape((1,) * (out.ndim - t.ndim) + t.shape).transpose(order))

    nest = Nest(formula, tuple(window(x) if isinstance(x, gf.Tensor) else x for x in operands), stored.shape)
    nest.store(graph, step, stored, None if nest.is_pointwise else Layout.of(graph, stored))


@dataclass(frozen=True)
class Nest:
    """`operands` are windows and numbers. The loops in `reduced` are combined, and the others are the result's axes."""

    formula: Formula
    operands: tuple[Any, ...]
    sizes: tuple[int, ...]
    reduced: tuple[int, ...] = ()

    @property
    def is_pointwise(self) -> bool:
        """Whether each operand has just one element for each point, or one for them all."""
        return all(x.tensor.size == 1 or (x.tensor.shape == self.sizes and not x.base) for x in self._windows)

    def store(self, graph: gf.Graph, step: gf.ComputeSet, out: gf.Tensor, layout: Layout | None) -> None:
        """Sets `out` on the layout's blocks. With none it follows the mapping of `out`, and expands broadcasts."""
        if layout is not None:
            nest, layout, out = self._coalesced(layout, out)
            nest._add(graph, step, layout, out)
            return
        whole = [t for t in self._tensors if t.size != 1 and t is not out]
        if self.is_pointwise and (layout := strips(graph, out, *whole)) and (layout := layout.reshaped(out.shape)):
            nest, layout, out = self._coalesced(layout, out)
            nest._add(graph, step, layout, out, packed=True)
            return
        tiles, (outs, *parts) = pieces(graph, out, *(t.broadcast_to(out.shape) for t in whole))
        accesses, fields = self._fields(out, dict(zip(map(id, whole), parts, strict=True)), flat=True)
        graph.add_vertices(step, elementwise(self.formula, accesses, 1), tiles, out=outs, **fields)

    def store_in_steps(
        self, graph: gf.Graph, program: gf.Sequence, out: gf.Tensor, layout: Layout, room: int, name: str
    ) -> None:
        """As `store`, in as many steps as keep each one's buffers within `room`. `out` overlaps no operand."""
        nest, layout, out = self._coalesced(layout, out)
        for slab, step in _steps(graph, program, nest._slabs(layout, room), name):
            nest._add(graph, step, slab, out)

    def reduce(
        self,
        graph: gf.Graph,
        program: Steps,
        op: str,
        out: gf.Tensor,
        layout: Layout,
        room: int,
        name: str,
        *,
        mapped: bool = False,
    ) -> Layout | None:
        """Sets `out`, which it maps unless that is `mapped`, and gives its layout if that is known.

        The layout has `parts_along` the reduced loops.
        """
        nest, coarse, result = self._coalesced(layout, out)
        if coarse.parts_along(nest.reduced) is None:
            nest, coarse, result = self._coalesced(layout, out, merge=False)
        slabs, kept = nest._slabs(coarse, room), [k for k in range(len(nest.sizes)) if k not in nest.reduced]
        every = Layout.joined(slabs)
        part = every.parts_along(nest.reduced)
        assert part is not None, "a block's share of the reduced loops is one of a few that tile them"
        count, blocks = int(part.max()) + 1, every.on_axes(kept)
        sums = result[None]
        if count > 1:
            sums = graph.add_variable(loaded(out.dtype), (count, *result.shape), f"{name}/partials", temporary=True)
        places = Layout(
            sums.shape, np.column_stack([part, blocks.start]), np.column_stack([part + 1, blocks.stop]), every.tile
        )
        if count > 1 or not mapped:
            places.apply(graph, sums)
        first, own_op = 0, "sum" if op == "mean" and count > 1 else op
        for slab, step in _steps(graph, program, slabs, name):
            own, first = places[np.arange(first, first + len(slab))], first + len(slab)
            nest._add_reduction(graph, step, own_op, slab, sums, own)
        if count == 1:
            return None if mapped else blocks.merged().reshaped(out.shape)
        reduce_axes(
            graph, program, sums, op, (0,), result, mapped, f"{name}/combine", math.prod(self.sizes) // out.size
        )
        return None

    def borrowed(self, layout: Layout) -> int:
        """The most bytes of buffers on a tile."""
        sides, nbytes = layout.stop - layout.start, np.zeros(len(layout))
        for t, _, buffered, base in self._windows:
            extents = np.where(np.equal(t.shape, 1), 1, sides + np.subtract(t.shape, self.sizes))
            extents = (extents - 1) @ np.transpose(base.steps) + 1 if base else extents
            nbytes += extents.prod(axis=1) * t.dtype.itemsize * buffered
        return int(np.bincount(layout.tile, nbytes).max(initial=0))

    @property
    def _windows(self) -> list[Window]:
        """One for each field."""
        return list({id(x.tensor): x for x in self.operands if isinstance(x, Window)}.values())

    @property
    def _tensors(self) -> list[gf.Tensor]:
        return [window.tensor for window in self._windows]

    def _slabs(self, layout: Layout, room: int) -> list[Layout]:
        """The blocks of each serial step: the fewest that fit the room, along the outermost axis that serves."""
        best, least = [layout], self.borrowed(layout)
        for count in _STEPS:
            for axis in range(len(self.sizes)):
                if least <= room:
                    return best
                slabs = [slab for part in range(count) if len(slab := layout.slab(axis, part, count))]
                if (most := max(map(self.borrowed, slabs))) <= max(room, 0.8 * least):
                    best, least = slabs, most
        return best

    def _coalesced(self, layout: Layout, out: gf.Tensor, merge: bool = True) -> tuple[Nest, Layout, gf.Tensor]:
        """With no loops of one round, and with neighbours as one wherever the operands and the blocks allow."""
        tensors, sizes = self._tensors, self.sizes
        groups = [[loop] for loop, size in enumerate(sizes) if size > 1]

        def reshaped(groups: list[list[int]]) -> Layout | None:
            new = layout.reshaped([math.prod(sizes[loop] for loop in group) for group in groups] or [1])
            return new if new and len(new) <= len(layout) else None

        def alike(a: int, b: int) -> bool:
            if any(row[a] or row[b] for x in self._windows if x.base for row in x.base.steps):
                return False
            lengths = ((sizes[a], sizes[b]), (1, 1))
            return (a in self.reduced) == (b in self.reduced) and all(
                (t.shape[a], t.shape[b]) in lengths for t in tensors
            )

        joints = [k for k in reversed(range(1, len(groups))) if merge and alike(groups[k - 1][0], groups[k][0])]
        for tried in [joints] if reshaped(_joined(groups, joints)) else [[k] for k in joints]:
            groups = _joined(groups, tried) if reshaped(_joined(groups, tried)) else groups
        groups = groups or [[]]

        def shape(of: Sequence[int]) -> tuple[int, ...]:
            return tuple(math.prod(of[loop] for loop in group) for group in groups)

        new, reduced = shape(sizes), tuple(k for k, group in enumerate(groups) if group and group[0] in self.reduced)
        result = out.reshape([size for k, size in enumerate(new) if k not in reduced])
        views = {id(t): result if t is out else t.reshape(shape(t.shape)) for t in tensors}

        def by_group(values: Sequence[int]) -> tuple[int, ...]:
            return tuple(values[group[0]] if group else 0 for group in groups)

        def window(x: Window) -> Window:
            offset = by_group(x.offset) if x.offset else ()
            base = x.base and x.base._replace(steps=tuple(map(by_group, x.base.steps)))
            return Window(views[id(x.tensor)], offset, x.buffered, base)

        operands = tuple(window(x) if isinstance(x, Window) else x for x in self.operands)
        coarse = reshaped(groups)
        assert coarse is not None
        return replace(self, operands=operands, sizes=new, reduced=reduced), coarse, result

    def _add(self, graph: gf.Graph, step: gf.ComputeSet, layout: Layout, out: gf.Tensor, packed: bool = False) -> None:
        accesses, fields = self._fields(out, self._blocks(layout, out))
        sides, rank = layout.stop - layout.start, len(self.sizes)
        if pitched := rank > 1 and (layout.rows > len(layout) or any(x.base for x in self._windows)):
            fields |= {"top": 0} | {f"n{loop}": sides[:, loop] for loop in range(rank)}
        codelet = elementwise(self.formula, accesses, rank, pitched, packed)
        graph.add_vertices(step, codelet, layout.tile, out=layout.blocks_of(out), **fields)

    def _add_reduction(
        self, graph: gf.Graph, step: gf.ComputeSet, op: str, layout: Layout, sums: gf.Tensor, places: Layout
    ) -> None:
        accesses, fields = self._fields(None, self._blocks(layout, None))
        sides, last = layout.stop - layout.start, len(self.sizes) - 1
        fields |= {f"n{loop}": sides[:, loop] for loop in self.reduced if loop < last}
        fields |= {"length": sides[:, list(self.reduced)].prod(axis=1), "columns": sides[:, last]}
        reduced = tuple(loop in self.reduced for loop in range(last + 1))
        codelet = fused_reduction(self.formula, accesses, reduced, op, loaded(sums.dtype))
        graph.add_vertices(step, codelet, layout.tile, out=places.blocks_of(sums), **fields)

    def _blocks(self, layout: Layout, out: gf.Tensor | None) -> dict[int, Any]:
        """Each vertex's share of each field. For one with a base: that, and where in it the vertex starts."""
        blocks: dict[int, Any] = {}
        for t, _, _, base in self._windows:
            if t.size == 1 or t is out:
                continue
            moves, halo = np.greater(t.shape, 1), np.subtract(t.shape, self.sizes)
            start, stop = np.where(moves, layout.start, 0).T, np.where(moves, layout.stop + halo, 1).T
            if base is None:
                blocks[id(t)] = t.slices(start, stop, tuple(range(t.ndim)))
                continue
            steps, corner, axes = np.array(base.steps), np.array(base.corner)[:, None], tuple(range(base.tensor.ndim))
            first, last = corner + steps @ start, corner + steps @ (stop - 1) + 1
            if base.in_place:
                at = np.ravel_multi_index(tuple(first), base.tensor.shape)
                blocks[id(t)] = base.tensor.only_slices(first, last, axes), at
            else:
                blocks[id(t)] = base.tensor.slices(first, last, axes), 0
        return blocks

    def _fields(
        self, out: gf.Tensor | None, blocks: dict[int, Any], *, flat: bool = False
    ) -> tuple[tuple[Access, ...], dict[str, Any]]:
        accesses, fields, names = [], {}, {id(out): "out"}
        rank = 1 if flat else len(self.sizes)
        for k, x in enumerate(self.operands):
            if not isinstance(x, Window):
                fields[f"x{k}"] = x
                accesses.append(Access(f"x{k}"))
                continue
            t, name = x.tensor, names.setdefault(id(x.tensor), f"x{k}")
            offsets: list[int | None] = list(x.offset if x.offset and not flat else (0,) * rank)
            if t is not out:
                fields[name] = blocks[id(t)] if t.size != 1 else t.reshape(())
                moves = [t.size != 1] if flat else [size > 1 for size in t.shape]
                offsets = [at if move else None for at, move in zip(offsets, moves, strict=True)]
            if x.base:
                fields[name], fields[f"{name}_at"] = fields[name]
            accesses.append(Access(name, tuple(offsets), x.base and x.base.steps, bool(x.base and x.base.in_place)))
        return tuple(accesses), fields


def _joined(groups: list[list[int]], joints: list[int]) -> list[list[int]]:
    """With each group at one of those positions, which descend, joined to the one before."""
    groups = list(groups)
    for k in joints:
        groups[k - 1 : k + 1] = [groups[k - 1] + groups[k]]
    return groups


def _steps(graph: gf.Graph, program: Steps, slabs: list[Layout], name: str) -> list[tuple[Layout, gf.ComputeSet]]:
    names = [f"{name}/step{k}" if len(slabs) > 1 else name for k in range(len(slabs))]
    return [(slab, next_step(graph, program, own)) for slab, own in zip(slabs, names, strict=True)]
