"""Worker cycles from which every codelet's cost is made. They are estimates: none was measured on hardware.

These are the shapes of loops. What an operation costs comes from the target, and a figure that only one family of
codelets uses is in that family's module.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.codelets.dtypes import is_emulated, loaded, on_float_unit

#: Marks a codelet that stands for tuned tile code. Its Python is written for the host, so there is nothing to count.
tuned: Callable[..., Callable[[Callable[..., Any]], gf.Codelet]] = partial(gf.codelet, analyse=False)

#: A tuned loop, such as an add or a multiply, has this many loads and stores for each vector.
PASS = 3
#: The rest count the instructions of plain loops, which issue one a cycle. A load, a store, or an operation on 32 bits:
WORD = 1
#: A load, a comparison and a branch.
TEST = 3
#: The same on 64 bits, which a tile handles as two words.
WIDE_TEST = 5
#: A quotient and remainder by a number that is fixed for the vertex, as multiplications and shifts.
DIVIDE = 6
#: Kahan's step. It is what a tile does where a codelet, for the host's sake, adds float32 terms to a float64 sum.
COMPENSATED_ADD = "add subtract subtract subtract"


class Matrix:
    """Stands in for a field, so that a planner can ask a codelet's cost. Its sides may be arrays of candidates."""

    def __init__(self, rows: Any, columns: Any, dtype: np.dtype) -> None:
        self.shape, self.size, self.dtype, self.itemsize = (rows, columns), rows * columns, dtype, dtype.itemsize

    def __len__(self) -> int:
        return int(self.shape[0])


def move_cycles(target: gf.Target) -> float:
    """For one of a tuned loop's loads and stores."""
    return (2 * target.op_cycles.load + target.op_cycles.store) / PASS


def tuned_vector(target: gf.Target) -> float:
    """For a tuned loop to take one vector."""
    return PASS * move_cycles(target)


def product_vector(target: gf.Target) -> float:
    """For a product's loop to take one vector: a load, a multiply-add and a branch. Its sums stay in registers."""
    return target.op_cycles.load + 2 * WORD


def op_cycles(operations: str, dtype: DTypeLike, target: gf.Target) -> float:
    """For one element of vectorised code, from the target's table. `operations` are NumPy's names, as in "exp add"."""
    return sum(target.cycles_of(name, dtype, vectorised=True) for name in operations.split())


def scalar_cycles(operations: str, dtype: DTypeLike, target: gf.Target) -> float:
    """The same for code that is not vectorised."""
    return sum(target.cycles_of(name, dtype) for name in operations.split())


def emulation(operations: str, dtype: np.dtype, target: gf.Target) -> float:
    """As `op_cycles` for a 64-bit dtype, and otherwise 0: what to add to a figure that already covers 32 bits."""
    return op_cycles(operations, dtype, target) if is_emulated(dtype) else 0


def loop_cycles(x: Any, operations: str, dtype: np.dtype, target: gf.Target) -> float:
    """For a tuned loop over the field `x`, which does `operations` in `dtype` for each element.

    Only the float unit works at the same time as the loads and stores.
    """
    moving = tuned_vector(target) * share(x.nbytes, target.vector_bytes)
    working = x.size * op_cycles(operations, dtype, target)
    return max(moving, working) if on_float_unit(dtype) else moving + working


def shared_loop(cycles: Any, target: gf.Target) -> Any:
    """The fixed cost of a supervisor, whose workers take equal shares of a loop of that many cycles."""
    return target.tuned_start_cycles - (-cycles // target.workers)


def row_cycles(
    pair: int, row: int, *, arithmetic: int = 0, each_element: str = "", each_row: str = ""
) -> Callable[..., int]:
    """The cost of a supervisor over the rows of its field `x`: `pair` moves for a vector, and `row` for each row.

    `arithmetic` is how many of the pair's instructions would be emulated in float64. `each_element` and `each_row` are
    further operations, such as "exp". 16-bit floats are computed in float32, and so cost the same.
    """

    def cycles(x: Any, target: gf.Target) -> int:
        dtype, pairs = loaded(x.dtype), share(x.size * max(4, x.itemsize), target.vector_bytes)
        element = op_cycles(each_element, dtype, target) + arithmetic * emulation("add", dtype, target)
        rows = (row + op_cycles(each_row, dtype, target)) * (x.size // x.shape[-1])
        return shared_loop(pair * move_cycles(target) * pairs + element * x.size + rows, target)

    return cycles


def share(cycles: Any, workers: Any) -> Any:
    return (cycles + workers - 1) // workers
