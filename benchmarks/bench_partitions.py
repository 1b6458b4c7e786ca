"""What the partition does to one round on the modelled chip. Nothing here is timed on the host."""

from __future__ import annotations

import math

from harness import row, shared_matrix, table

import graphflow as gf
from graphflow import host
from graphflow.apps.files import read_matrix

if __name__ == "__main__":
    print("\n## Partitions\nModelled on one Mk2, float32, one round.\n")
    table("Matrix", "Partition", "Tiles used", "Exchanged bytes", "Exchange cycles", "Compute cycles", "Time")
    for name in ("usroads", "ca-AstroPh", "bcsstk13"):
        matrix = read_matrix(shared_matrix(name))
        for partition, slack in [*((each, 0.1) for each in ("rows", "grid", "metis", "auto")), ("auto", math.inf)]:
            graph, program = gf.Graph(host_slack=slack), gf.Sequence()
            a = host.SparseMatrix(graph, matrix, partition)
            host.spmv(graph, program, a, a.add_vector("x"))
            profile = gf.estimate(graph, program)
            used = (profile.memory_per_tile > graph.target.reserved_bytes).sum()
            figures = used, profile.exchanged_bytes, profile.cycles.exchange, profile.cycles.compute
            label = f"auto ({a.partition})" if partition == "auto" else partition
            label += ", infinite slack" * math.isinf(slack)
            row(name, label, *(f"{figure:,}" for figure in figures), f"{1e6 * profile.seconds:.2f} µs")
