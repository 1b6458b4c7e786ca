"""Worker cycles of attention's codelets. The planner prices arrays of candidates with the same functions.

A tile takes a strip of as many queries as its matrix unit holds, and streams past them the keys that they can see.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

import graphflow as gf
from graphflow.codelets.costs import PASS, Matrix, op_cycles, row_cycles, shared_loop
from graphflow.codelets.dtypes import loaded
from graphflow.codelets.lanes import LANES
from graphflow.codelets.matmul_costs import product_cycles, sum_cycles

#: Worker cycles for each query: its reductions across lanes and workers, and its pointers.
_ROW = 12
#: A score is scaled and compared, then exponentiated and added. The gradient takes as many operations.
_SOFTMAX = row_cycles(2 * PASS, _ROW, arithmetic=4, each_element="exp")
_FINISH = row_cycles(PASS, 0, arithmetic=1, each_row="log divide")
_ONE_PASS = row_cycles(PASS, 0, arithmetic=1)
_SCORE_FLOPS = 4


class Task(NamedTuple):
    """What a vertex finds: y, or the gradients of the queries, of the keys and values, or of both."""

    dtype: np.dtype
    width: int
    value_width: int
    masked: bool
    dq: bool = False
    dkv: bool = False

    @property
    def backward(self) -> bool:
        return self.dq or self.dkv

    @property
    def depth(self) -> int:
        """The multiplications for each pair of a query and a key."""
        both = self.width + self.value_width
        return both + self.dq * self.width + self.dkv * both

    def strip_cycles(self, rows: Any, keys: Any, whole: Any, target: gf.Target) -> Any:
        """If the keys are the `whole` of them, it also divides by the rows' sums."""

        def product(m: Any, k: Any, n: Any) -> Any:
            return np.minimum(*(product_cycles(1, m, k, n, self.dtype, target, held) for held in (False, True)))

        scores = Matrix(rows, keys, self.dtype)
        cycles = (
            product(rows, self.width, keys)
            + _SOFTMAX(scores, target)
            + self.masked * _within(_ONE_PASS, scores, target)
        )
        if not self.backward:
            return cycles + whole * _within(_FINISH, scores, target) + product(rows, keys, self.value_width)
        cycles = cycles + product(rows, self.value_width, keys)
        if self.dq:
            cycles = cycles + product(rows, keys, self.width)
        if self.dkv:
            cycles = cycles + product(keys, rows, self.width) + product(keys, rows, self.value_width)
        return cycles

    def fixed_cycles(self, rows: Any, keys: Any, adding: Any, target: gf.Target) -> Any:
        """To rescale the y that it adds to, or to clear the sums for the keys."""
        if self.backward:
            sums = Matrix(keys, self.width + self.value_width, self.dtype)
            return np.where(adding, 0, self.dkv * _ONE_PASS(sums, target))
        return np.where(adding, _ONE_PASS(Matrix(rows, self.value_width, self.dtype), target), 0)


def _within(loop: Any, x: Any, target: gf.Target) -> Any:
    """For work that the workers of another loop take on, and that needs no start of its own."""
    return loop(x, target) - target.tuned_start_cycles


def _seen(rows: int, group: int, keys: int, ahead: int) -> Any:
    return np.clip(ahead + 1 + np.arange(rows) // group, 0, keys)


@functools.lru_cache(maxsize=4096)
def block_cycles(
    task: Task, rows: int, group: int, keys: int, ahead: int, adding: bool, whole: bool, target: gf.Target
) -> int:
    """Each strip pays for the keys that its last query sees. One that sees none only clears its result."""
    tops = np.arange(0, rows, LANES)
    heights = np.minimum(LANES, rows - tops)
    seen = _seen(rows, group, keys, ahead)[tops + heights - 1]
    clearing = _ONE_PASS(Matrix(heights, task.value_width, task.dtype), target)
    strips = np.where(seen, task.strip_cycles(heights, np.maximum(seen, 1), whole, target), clearing)
    return int(strips.sum() + task.fixed_cycles(rows, keys, adding, target))


def block_flops(task: Task, rows: int, group: int, keys: int, ahead: int) -> int:
    return int(_seen(rows, group, keys, ahead).sum()) * (2 * task.depth + _SCORE_FLOPS)


def merge_cycles(parts: Any, rows: Any, width: int, dtype: np.dtype, weighted: bool, target: gf.Target) -> Any:
    """To add up parts of some rows, which if `weighted` have each to be weighed by its share of the softmax."""
    wide = loaded(dtype)
    each = op_cycles("maximum subtract add exp add multiply", wide, target)
    weighing = rows * (parts * each + _ROW + op_cycles("log divide", wide, target))
    return sum_cycles(parts, rows * width, wide, target) + weighted * shared_loop(weighing, target)
