"""How a loop nest reaches an operand through an affine map."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from xdsl.ir.affine import AffineExpr

from graphflow.host.frontends.mlir import affine
from graphflow.host.frontends.mlir.errors import MlirError
from graphflow.host.frontends.mlir.translator import Translator
from graphflow.host.frontends.mlir.values import Value, row_major
from graphflow.host.ir.complex_formulas import partwise
from graphflow.host.ir.function import Node, Shape
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.nodes import splat_of
from graphflow.host.ir.passes.reads import Read

#: A map that is not a strided view needs a table of indices, with at most this many.
_MOST_INDICES = 1 << 26
_ZERO = AffineExpr.constant(0)


class Access:
    """A linear map is a view. One with floordiv, ceildiv or mod picks by a table, along only the axes that need it."""

    def __init__(self, exprs: Sequence[AffineExpr], sizes: Shape, shape: Shape) -> None:
        self.exprs, self.sizes, self.shape = exprs, sizes, shape
        #: The loops that move through the operand.
        self.loops = sorted(loop for loop in set().union(*map(affine.dims_of, exprs)) if sizes[loop] > 1)
        self.index: IndexMap | None = None
        if all(map(affine.is_linear, exprs)):
            self.index = self._linear(exprs)
            self.loops, reach = sorted(self.index.loops), self.index.reach()
        else:
            tables = [self._table(expr, sorted(affine.dims_of(expr))) for expr in exprs]
            reach = [(table.min(), table.max()) for table in tables]
        for axis, ((low, high), size) in enumerate(zip(reach, shape, strict=True)):
            if low < 0 or high >= size:
                raise MlirError(
                    f"The indexing map reaches index {low if low < 0 else high:,} on axis {axis} of an operand of "
                    f"shape {shape}, which is out of range."
                )

    def _linear(self, exprs: Sequence[AffineExpr]) -> IndexMap:
        count = len(self.sizes)
        # The origin, and then one step along each loop.
        points = np.eye(count, count + 1, 1, dtype=np.int64)
        rows = np.array([np.broadcast_to(affine.evaluate(e, list(points)), count + 1) for e in exprs], np.int64)
        rows = rows.reshape(len(exprs), count + 1)
        return IndexMap.of(self.sizes, rows[:, 1:] - rows[:, :1], rows[:, 0].tolist())

    def _table(self, expr: AffineExpr, loops: Sequence[int]) -> np.ndarray:
        shape = [self.sizes[loop] for loop in loops]
        if math.prod(shape) > _MOST_INDICES:
            raise MlirError(f"This indexing map needs a table of over {_MOST_INDICES:,} indices. Use a linear map.")
        grid = dict(zip(loops, np.indices(shape, sparse=True), strict=True))
        return np.broadcast_to(affine.evaluate(expr, [grid.get(loop, 0) for loop in range(len(self.sizes))]), shape)

    def positions(self, loops: Sequence[int]) -> np.ndarray:
        """The row-major place in the operand of each point of those loops."""
        strides = zip(self.exprs, row_major(self.shape), strict=True)
        return sum((self._table(expr, loops) * stride for expr, stride in strides), self._table(_ZERO, loops))

    def is_one_to_one(self, loops: Sequence[int]) -> bool:
        """Whether those loops never reach an element twice while the others stand still."""
        if any(self.sizes[loop] > 1 and loop not in self.loops for loop in loops):
            return False
        if self.index is not None and not self.index.on_loops(loops).repeats:
            return True
        others = [] if self.index is not None else [loop for loop in self.loops if loop not in loops]
        rows = self.positions([*others, *loops]).reshape(-1, math.prod(self.sizes[loop] for loop in loops))
        return bool(np.diff(np.sort(rows)).all())

    def read(self, t: Translator, x: Value, loops: Sequence[int]) -> Value:
        """The operand at each point of those loops, which must include all of its own."""
        return partwise(lambda part: self._read(t, part, loops), x)

    def read_once(self, t: Translator, x: Value, loops: Sequence[int]) -> Value:
        """As `read`, but with length 1 along any loop that would only repeat it, and 0-d if all would."""
        return partwise(lambda part: _unrepeated(t, self._read(t, part, loops)), x)

    def _read(self, t: Translator, x: Node, loops: Sequence[int]) -> Node:
        b, sizes = t.builder, [self.sizes[loop] for loop in loops]
        if (number := splat_of(x)) is not None:
            return b.constant(number, shape=sizes)
        index = self.index
        if index is None:
            exprs: list[AffineExpr] = []
            for expr in self.exprs:
                if affine.is_linear(expr):
                    exprs.append(expr)
                else:
                    used = sorted(affine.dims_of(expr))
                    x = b.take(x, b.constant(self._table(expr, used)), len(exprs))
                    exprs += map(AffineExpr.dimension, used)
            index = self._linear(exprs)
        return b.seen(x, index.on_loops(loops))

    def write(self, t: Translator, x: Value, values: Value, loops: Sequence[int]) -> Value:
        """The operand after those loops, which are one to one, have stored `values`."""
        return partwise(lambda old, new: self._write(t, old, new, loops), x, values)

    def _write(self, t: Translator, x: Node, values: Node, loops: Sequence[int]) -> Node:
        b = t.builder
        values = t.spread(values, [self.sizes[loop] for loop in loops])
        if self.index is None:
            return b.reshape(b.put(b.reshape(x, [x.size]), b.constant(self.positions(loops)), values), x.shape)
        index = self.index.on_loops(loops)
        if values.size < x.size or index.repeats or (index.array < 0).any():
            return b.update(x, index, values)
        if (number := splat_of(values)) is not None:
            return b.constant(number, shape=x.shape)
        return b.seen(values, IndexMap.of(x.shape, index.array.T, [0] * len(loops)))


def _unrepeated(t: Translator, x: Node) -> Node:
    if (number := splat_of(x)) is not None:
        return t.builder.constant(number)
    x, index = Read.of(x)
    return t.builder.seen(x, index.unrepeated() if index.loops else index.on_loops([]))
