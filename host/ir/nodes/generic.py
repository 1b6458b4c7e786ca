"""The loop nest: scalar code over operands that are reached through indexing maps, and perhaps reduced."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import graphflow as gf
from graphflow.codelets.dtypes import loaded
from graphflow.codelets.scalar import prices
from graphflow.codelets.scalar.bodies import Body, BodyBuilder, text_of, without_rounding
from graphflow.codelets.scalar.formulas import Varies, formula_of
from graphflow.host.ir.function import Node
from graphflow.host.ir.halos import middle_of, runs_along_rows, windows_of
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.nodes.data import Constant
from graphflow.host.ir.nodes.points import Points
from graphflow.host.ir.rules import Claim, Link, Work
from graphflow.host.ir.values import Part, Value
from graphflow.host.ops.elementwise.nests import Base, Nest, Window
from graphflow.host.ops.layout import Layout
from graphflow.host.ops.reduce.axes import reduce_axes
from graphflow.host.ops.reduce.reductions import add_reduction
from graphflow.host.ops.reduce.strips import STRIP, add_strips, by_strips

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering


_NAMED_OPS = 3
_SMALL = 1 << 16
#: Columns are worth storing in strips if they are this many, and no longer than this.
_LEAST_WIDTH, _LONGEST_STRIP = 1 << 15, 512


@dataclass(frozen=True, eq=False, kw_only=True)
class Generic(Node):
    """For each point of `sizes`, `body` of the inputs' elements. The loops in `reduced` are combined by `combiner`,
    which is "sum", "prod", "max", "min", "any", "all" or, over one loop, "argmax". The others are the result's axes."""

    sizes: tuple[int, ...]
    maps: tuple[IndexMap, ...]
    body: Body
    reduced: tuple[int, ...] = ()
    combiner: str | None = None

    @staticmethod
    def of(
        code: BodyBuilder,
        result: int,
        sizes: tuple[int, ...],
        reduced: tuple[int, ...] = (),
        combiner: str | None = None,
    ) -> Generic:
        body, operands = code.finish(result)
        return Generic(
            inputs=tuple(node for node, _ in operands),
            shape=tuple(size for loop, size in enumerate(sizes) if loop not in reduced),
            dtype=np.dtype(np.int64) if combiner == "argmax" else body[-1].dtype,
            sizes=sizes,
            maps=tuple(index for _, index in operands),
            body=body,
            reduced=reduced,
            combiner=combiner,
        )

    def rebuilt(self, code: BodyBuilder, result: int) -> Generic:
        """The same loops round another body."""
        return Generic.of(code, result, self.sizes, self.reduced, self.combiner)

    @property
    def operands(self) -> list[tuple[Node, IndexMap]]:
        return list(zip(self.inputs, self.maps, strict=True))

    @property
    def kept(self) -> list[int]:
        """The loops that are the result's axes."""
        return [loop for loop in range(len(self.sizes)) if loop not in self.reduced]

    @property
    def is_plain(self) -> bool:
        """Whether the body only passes on an element."""
        return self.body[-1].op == "input"

    @property
    def label(self) -> str:
        ops = [each.op for each in without_rounding(self.body) if each.op not in ("input", "number")]
        shown = ops if len(ops) <= _NAMED_OPS else [ops[0], "...", ops[-1]]
        return "+".join([*shown, *filter(None, [self.combiner])]) or "copy"

    def describe(self) -> str:
        loops = ", ".join(f"i{loop} < {size}" for loop, size in enumerate(self.sizes))
        over = f", {self.combiner} over {', '.join(f'i{loop}' for loop in self.reduced)}" * bool(self.combiner)
        operands = [f"x{k}{index}" for k, index in enumerate(self.maps)]
        return f"for {loops or 'once'}{over}: {text_of(self.body, operands)}"

    @cached_property
    def points(self) -> Node:
        """What has an element for each point of the loops. Unless some are reduced, that is the result."""
        widest = max((x.dtype for x in (*self.inputs, self)), key=lambda dtype: dtype.itemsize)
        return self if self.combiner is None else Points(shape=self.sizes, dtype=widest)

    @property
    def reduces_in_place(self) -> bool:
        """Whether it only reduces a whole tensor, as the library's reductions do."""
        (x, index), *_ = self.operands
        return self.is_plain and index.is_identity(x.shape) and (not x.is_view or x.inverse() is not None)

    def work(self, target: gf.Target) -> Work:
        varies = tuple(Varies.EACH_ELEMENT if index.loops else Varies.NEVER for index in self.maps)
        cycles = _pace(self.body, tuple(x.dtype for x in self.inputs), varies, target)
        follows = "runs" if self.combiner == "argmax" else "either" if self.inputs and self.reduces_in_place else "grid"
        return Work(self.points, cycles, self.reduced, follows)  # type: ignore[arg-type]

    def links(self) -> list[Link]:
        links = [Link(self.points, index, x, carries=False) for x, index in self.operands]
        lone = [index for x, index in self.operands if self.inputs.count(x) == 1]
        for x in dict.fromkeys(self.inputs):
            maps = [index for operand, index in self.operands if operand is x]
            if (middle := middle_of(maps, x.shape, lone)).loops:
                links.append(Link(self.points, middle, x, moves=False))
        kept = IndexMap.picking(self.sizes, self.kept)
        return links + [Link(self.points, kept, self, carries=self.size > 1, moves=False)] * bool(self.combiner)

    def claim(self, position: int) -> Claim | None:
        """To reduce a few long rows, a tile holds all the rows of some columns, stored together."""
        if not self.reduced or not self.reduces_in_place or self.reduced[-1] - self.reduced[0] >= len(self.reduced):
            return None
        (x,), (length, width) = self.inputs, self._length_and_width()
        if width < _LEAST_WIDTH or width % STRIP or length > _LONGEST_STRIP:
            return None
        return Claim(lambda graph, name, _: (add_strips(graph, x.dtype, x.shape, length, width, name), 0))

    def lower(self, into: Lowering, /, *tensors: gf.Tensor) -> gf.Tensor:
        if self.combiner is not None:
            return self._reduce(into, tensors)
        graph, program, room = into.graph, into.program, into.placement.room(self)
        chosen = into.placement.layout(self)
        if part := into.part_for(self):
            nest = self._nest(self._windows(into, tensors, chosen, part))
            # At the edges a tile writes less than its block, through a buffer.
            if nest.borrowed(chosen) + chosen.share * self.dtype.itemsize <= room:
                return self._store(into, nest, into.write_part(self, part), chosen)
        if (place := into.place_of(self)) and self._may_overwrite(into, place):
            layout = place.layout or Layout.of(graph, place.tensor)
            nest = self._nest(
                self._windows(into, tensors, layout, Part(place, IndexMap.identity(self.shape), place.tensor))
            )
            if layout is None or nest.borrowed(layout) <= room:
                return self._store(into, nest, into.take_over(self, place), layout)
        out = into.allocate(
            self, [x for x, index in self.operands if index.is_identity(x.shape) and x.shape == self.shape]
        )
        nest = self._nest(self._windows(into, tensors, layout := into.value(self).layout))
        if layout is None or nest.borrowed(layout) <= room:
            return self._store(into, nest, out, layout)
        nest.store_in_steps(graph, program, out, layout, room, self.label)
        return out

    def _may_overwrite(self, into: Lowering, place: Value) -> bool:
        """A step that overwrites what it reads elsewhere takes a copy first. Only a small one gains a step by that."""
        shifted = (x for x, index in self.operands if not index.is_identity(x.shape) or not into.value(x).fills)
        return self.size <= _SMALL or not any(place.variable in into.value(x).variables for x in shifted)

    def _store(self, into: Lowering, nest: Nest, out: gf.Tensor, layout: Layout | None) -> gf.Tensor:
        # A tile's share of a variable that an op laid out is one run of its storage, whatever blocks it makes.
        as_stored = nest.is_pointwise and into.value(self).fills and not into.value(self).variable.row_major
        nest.store(into.graph, step := into.graph.add_compute_set(self.label), out, None if as_stored else layout)
        into.program.add(gf.Execute(step))
        return out

    def _reduce(self, into: Lowering, tensors: Sequence[gf.Tensor]) -> gf.Tensor:
        graph, placement, axes = into.graph, into.placement, self.reduced
        assert self.combiner is not None
        layout = placement.layout(self.points)
        nest = self._nest(self._windows(into, tensors, layout))
        # A partial result is held where it is made, and again where it is combined.
        partials = layout.on_axes(self.kept).share
        program = into.levels(self, nest.borrowed(layout) + 2 * partials * loaded(self.dtype).itemsize)
        has_parts = self.combiner != "argmax" and layout.parts_along(axes) is not None
        if has_parts and not self._suits_a_tree(into, layout):
            result = graph.add_variable(self.dtype, self.shape, self.label)
            found = nest.reduce(graph, program, self.combiner, result, layout, placement.room(self), self.label)
            return into.owned(self, result, found)
        assert self.is_plain, "only a layout with parts is chosen for a fused reduction"
        x = self.maps[0].view(tensors[0])
        if self._has_strips(into):
            x, axes = by_strips(x, *self._length_and_width()), (2,)
        if self.combiner == "argmax":
            result = add_reduction(graph, program, x, "argmax", axes, self.dtype, None, self.label)
            return into.laid_out(self, result.reshape(self.shape))
        result = graph.add_variable(self.dtype, self.shape, self.label)
        reduce_axes(graph, program, x, self.combiner, axes, result, False, self.label)
        return into.owned(self, result)

    def _suits_a_tree(self, into: Lowering, layout: Layout) -> bool:
        """Whether the library's reduction would find its input in runs, or else scattered as only it can follow."""
        if not self.inputs or not self.reduces_in_place or not into.value(x := self.inputs[0]).fills:
            return False
        if self._has_strips(into) or into.placement.found(x) is None:
            return True
        return layout.runs is not None and into.is_at_hand(self.points, self.maps[0], x)

    def _has_strips(self, into: Lowering) -> bool:
        value = into.value(self.inputs[0])
        return value.fills and value.variable.claimant is self

    def _length_and_width(self) -> tuple[int, int]:
        return math.prod(self.sizes[loop] for loop in self.reduced), math.prod(self.sizes[self.reduced[-1] + 1 :])

    def _windows(
        self, into: Lowering, tensors: Sequence[gf.Tensor], layout: Layout | None, out: Part | None = None
    ) -> list[Window]:
        """How the vertices reach each operand, when they work in that layout and write to `out`."""
        windows: dict[int, Window] = {}
        for x in dict.fromkeys(self.inputs):
            value, own = into.value(x), [k for k, operand in enumerate(self.inputs) if operand is x]
            t, overwritten = tensors[own[0]], out is not None and out.whole.variable in value.variables
            direct = layout is not None and value.layout is not None and value.variable.row_major and not overwritten
            for shifts in windows_of({k: self.maps[k] for k in own}, layout.largest if layout else None):
                index = shifts.map
                if out and t is out.whole.tensor and index == out.map and len(shifts.offsets) == 1:
                    window = Window(out.tensor, buffered=0)
                elif len(shifts.offsets) == 1 and into.is_at_hand(self.points, index, x):
                    window = Window(t, buffered=0)
                else:
                    window = Window(t.reindex(shifts.shape, index.array, index.origin))
                    remote = sum(
                        into.placement.remote_share(Link(self.points, self.maps[k], x)) for k in shifts.offsets
                    )
                    in_place = direct and remote < 1
                    # Windows that overlap would otherwise each be copied out.
                    if layout and (in_place or index.repeats) and runs_along_rows(index):
                        base = Base(t, index.origin, index.matrix, in_place)
                        window = window._replace(buffered=remote if in_place else 1, base=base)
                windows |= {k: window._replace(offset=offset) for k, offset in shifts.offsets.items()}
        return [windows[k] for k in range(len(self.inputs))]

    def _nest(self, windows: Sequence[Window]) -> Nest:
        formula, operands = formula_of(
            self.body, windows, loaded(self.dtype) if self.combiner else self.dtype, [_bounds(x) for x in self.inputs]
        )
        return Nest(formula, tuple(operands), self.sizes, self.reduced)


class _Typed(NamedTuple):
    dtype: np.dtype


@lru_cache(maxsize=1024)
def _pace(body: Body, dtypes: tuple[np.dtype, ...], varies: tuple[Varies, ...], target: gf.Target) -> float:
    given = [_Typed(dtype) for dtype in dtypes]
    formula, operands = formula_of(body, given, body[-1].dtype)
    known = {id(x): how for x, how in zip(given, varies, strict=True)}
    store = prices.Work(("store",), body[-1].dtype)
    return formula.cycles([known.get(id(x), Varies.NEVER) for x in operands], store, target).element


def _bounds(node: Node) -> tuple[int, int] | None:
    """Of indices, which are int64 only because NumPy's and MLIR's are."""
    if isinstance(node, Constant) and node.dtype.kind in "iu" and node.values.size:
        return int(node.values.min()), int(node.values.max())
    if isinstance(node, Generic) and node.combiner == "argmax":
        return 0, math.prod(node.sizes[loop] for loop in node.reduced)
    return None
