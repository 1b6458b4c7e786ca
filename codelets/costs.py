"""Worker cycles from which the graph codelets' costs are made. They are estimates: none was measured on hardware."""

from typing import Any

import graphflow as gf

#: A tuned vertex takes about this long to start.
START = 29
#: A plain loop issues one instruction a cycle: a load, a store, or an operation on 32 bits.
WORD = 1
#: A load, a comparison and a branch.
TEST = 3
#: The same on 64 bits, which a tile handles as two words.
WIDE_TEST = 5
#: A quotient and remainder by a number that is fixed for the vertex, as multiplications and shifts.
DIVIDE = 6


def shared_loop(cycles: int, target: gf.Target) -> int:
    """The fixed cost of a supervisor, whose workers take equal shares of a loop of that many cycles."""
    return START + share(cycles, target.workers)


def share(cycles: Any, workers: Any) -> Any:
    return (cycles + workers - 1) // workers
