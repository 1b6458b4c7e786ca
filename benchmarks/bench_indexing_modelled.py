"""The modelled cost of indices known at run time, as docs/ops.md quotes it. Nothing is timed on the host."""

from __future__ import annotations

import numpy as np
from harness import row, table, variable_of

import graphflow as gf
from graphflow import host


def scatter_add(rows: int, updates: int) -> gf.Profile:
    graph, program = gf.Graph(), gf.Sequence()
    x = host.add_table(graph, np.float32, (rows,))
    indices, values = (variable_of(graph, np.zeros(updates, dtype)) for dtype in (np.int32, np.float32))
    host.scatter_add(graph, program, x, indices, values, out=x)
    return gf.estimate(graph, program)


def gather(rows: int, count: int) -> gf.Profile:
    graph, program = gf.Graph(), gf.Sequence()
    x = host.add_table(graph, np.float32, (rows,))
    host.gather(graph, program, x, variable_of(graph, np.zeros(count, np.int32)))
    return gf.estimate(graph, program)


def dynamic_slice(rows: int, size: int) -> gf.Profile:
    graph, program = gf.Graph(), gf.Sequence()
    x, start = variable_of(graph, np.zeros(rows, np.float32)), variable_of(graph, np.zeros(1, np.int32))
    host.dynamic_slice(graph, program, x, start, size)
    return gf.estimate(graph, program)


CASES = [(scatter_add, 256, 2**20), (scatter_add, 2**24, 2**14), (gather, 2**24, 2**14), (dynamic_slice, 2**20, 2**18)]

if __name__ == "__main__":
    print("\n## Indices known at run time\nModelled: float32 on one Mk2.\n")
    table("Op", "Values in the table", "Values moved", "Cycles", "Cycles a value", "Time")
    for op, rows, count in CASES:
        profile = op(rows, count)
        cycles = f"{profile.cycles.total:,}", f"{profile.cycles.total / count:.3f}"
        row(f"`{op.__name__}`", f"{rows:,}", f"{count:,}", *cycles, f"{1e6 * profile.seconds:.0f} µs")
