"""Affine indexing maps, from the indices of a loop nest or a view to those of an operand."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import graphflow as gf
from graphflow.host.ir.function import Shape


class IndexMap(NamedTuple):
    """Point i of a domain of `sizes` is element `origin + matrix · i`. Make one with `of`, so that equal maps compare
    equal: a loop of one round counts for nothing."""

    sizes: Shape
    matrix: tuple[tuple[int, ...], ...]
    origin: tuple[int, ...]

    @staticmethod
    def of(sizes: Sequence[int], matrix: ArrayLike, origin: Sequence[int]) -> IndexMap:
        rows = np.array(matrix, np.int64).reshape(len(origin), len(sizes)) * (np.array(sizes) > 1)
        return IndexMap(tuple(map(int, sizes)), tuple(map(tuple, rows.tolist())), tuple(map(int, origin)))

    @staticmethod
    def picking(sizes: Sequence[int], loops: Sequence[int | None]) -> IndexMap:
        """Each axis of the operand follows one loop, or stays at 0."""
        return IndexMap.of(sizes, [[loop == each for each in range(len(sizes))] for loop in loops], [0] * len(loops))

    @staticmethod
    def identity(shape: Sequence[int]) -> IndexMap:
        return _identity(tuple(shape))

    @staticmethod
    def sliced(sizes: Sequence[int], axis: int, start: int) -> IndexMap:
        """Of a slice of those sizes, from `start` along one axis and from 0 along the others."""
        return IndexMap.of(sizes, np.eye(len(sizes)), [start * (each == axis) for each in range(len(sizes))])

    @staticmethod
    def broadcasting(shape: Sequence[int], sizes: Sequence[int]) -> IndexMap:
        if tuple(shape) == tuple(sizes):
            return IndexMap.identity(shape)
        added = len(sizes) - len(shape)
        return IndexMap.picking(sizes, [None if n == 1 else added + axis for axis, n in enumerate(shape)])

    @property
    def array(self) -> np.ndarray:
        return np.array(self.matrix, np.int64).reshape(len(self.origin), len(self.sizes))

    @property
    def loops(self) -> set[int]:
        """Those that move through the operand."""
        return {loop for row in self.matrix for loop, step in enumerate(row) if step}

    @property
    def repeats(self) -> bool:
        """Whether it may reach one element more than once."""
        idle = len(self.loops) < sum(size > 1 for size in self.sizes)
        return idle or any(sum(map(bool, row)) > 1 for row in self.matrix)

    def is_identity(self, shape: Shape) -> bool:
        return self == IndexMap.identity(shape)

    def then(self, inner: IndexMap) -> IndexMap:
        """For an operand that is itself a view through `inner`."""
        if self.is_identity(inner.sizes):
            return inner
        return IndexMap.of(
            self.sizes, inner.array @ self.array, inner.array @ np.array(self.origin, np.int64) + inner.origin
        )

    def on_loops(self, loops: Sequence[int]) -> IndexMap:
        """With the loops in that order. Any that is left out stays at 0."""
        return IndexMap.of([self.sizes[loop] for loop in loops], self.array[:, list(loops)], self.origin)

    def unrepeated(self) -> IndexMap:
        """With one round for each loop that does not move through the operand."""
        loops = self.loops
        return self._replace(sizes=tuple(size if loop in loops else 1 for loop, size in enumerate(self.sizes)))

    def reach(self) -> list[tuple[int, int]]:
        """The least and the greatest index along each axis of the operand, if the domain is not empty."""
        spans = [[step * (size - 1) for step, size in zip(row, self.sizes, strict=True)] for row in self.matrix]
        return [
            (start + sum(min(0, s) for s in span), start + sum(max(0, s) for s in span))
            for start, span in zip(self.origin, spans, strict=True)
        ]

    def storage_order(self, shape: Shape) -> list[int]:
        """The loops from the widest stride in a row-major operand to the narrowest. Idle ones keep their places."""
        strides = abs(np.cumprod([1, *shape[:0:-1]])[::-1][: len(shape)] @ self.array)
        moving = iter(sorted(np.flatnonzero(strides).tolist(), key=lambda loop: -strides[loop]))
        return [next(moving) if stride else loop for loop, stride in enumerate(strides)]

    def view(self, t: gf.Tensor) -> gf.Tensor:
        """The tensor over the domain."""
        return t if self.is_identity(t.shape) else t.reindex(self.sizes, self.array, self.origin)

    def read(self, values: np.ndarray) -> np.ndarray:
        """An array's elements over the `unrepeated` domain, which broadcast to the whole of it."""
        index = self.unrepeated()
        if index.is_identity(values.shape):
            return values
        loops = np.indices(index.sizes, sparse=True)
        at = (
            start + sum(step * i for step, i in zip(row, loops, strict=True) if step)
            for row, start in zip(self.matrix, self.origin, strict=True)
        )
        return np.reshape(values[tuple(at)], index.sizes)

    def __str__(self) -> str:
        def index(row: tuple[int, ...], start: int) -> str:
            terms = [f"{'' if step == 1 else f'{step}*'}i{loop}" for loop, step in enumerate(row) if step]
            return " + ".join([*terms, *[str(start)] * bool(start or not terms)]).replace("+ -", "- ")

        return f"[{', '.join(map(index, self.matrix, self.origin))}]"


@lru_cache(maxsize=1024)
def _identity(shape: Shape) -> IndexMap:
    return IndexMap.picking(shape, range(len(shape)))
