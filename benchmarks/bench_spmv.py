"""Host time for a round of x = A·x, beside MKL and SciPy. Arguments replace the default matrices."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from harness import THREADS, geometric_mean, heading, interleaved, row, shared_matrix, table
from mkl_peer import MklMatrix

import graphflow as gf
from graphflow import host
from graphflow.apps.files import read_matrix

LARGEST = ["pkustk02", "ca-AstroPh", "usroads", "OPF_6000", "finance256", "bcsstk28", "memplus", "bcsstk13"]


def stochastic(name: str) -> Any:
    """The matrix's structure with random rows that sum to one, so that values stay finite and normal for ever."""
    matrix = read_matrix(name if ":" in name else shared_matrix(name))
    values = np.random.default_rng(0).uniform(0.5, 1.5, matrix.nnz)
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    matrix.data = (values / np.bincount(rows, values)[rows]).astype(np.float32)
    return matrix


def compare(name: str) -> tuple[float, float]:
    matrix = stochastic(name)
    start = np.random.default_rng(1).uniform(1, 2, matrix.shape[0]).astype(np.float32)
    rounds = 2 * max(5, 40_000_000 // matrix.nnz)

    graph, there_and_back = gf.Graph(), gf.Sequence()
    a = host.SparseMatrix(graph, matrix)
    x = a.add_vector("x")
    host.spmv(graph, there_and_back, a, host.spmv(graph, there_and_back, a, x), out=x)
    engine = gf.Engine(
        graph, {"2": there_and_back, str(rounds): gf.Repeat(rounds // 2, there_and_back)}, threads=THREADS
    )
    mkl = MklMatrix(matrix, THREADS)

    def ours(count: int = rounds) -> Any:
        engine.write(x, start)
        engine.run(str(count))
        return engine.read(x)

    def scipy(count: int = rounds) -> Any:
        vector = start
        for _ in range(count):
            vector = matrix @ vector
        return vector

    for count in (2, rounds):
        np.testing.assert_allclose(ours(count), scipy(count), rtol=1e-3)
        np.testing.assert_allclose(mkl.power(start, count), scipy(count), rtol=1e-3)
    seconds = interleaved({"graphflow": ours, "MKL": lambda: mkl.power(start, rounds), "SciPy": scipy})
    ratios = seconds["MKL"] / seconds["graphflow"], seconds["SciPy"] / seconds["graphflow"]
    times = (f"{1e6 * total / rounds:,.1f}" for total in seconds.values())
    row(name, f"{matrix.nnz:,}", a.partition, *times, *(f"{ratio:.2f}×" for ratio in ratios))
    return ratios


if __name__ == "__main__":
    heading("Sparse mat-vec, float32, µs a round")
    table("Matrix", "Entries", "Partition", "graphflow", "MKL", "SciPy", "Against MKL", "Against SciPy")
    results = [compare(name) for name in sys.argv[1:] or LARGEST]
    row("Geometric mean", *[""] * 5, *(f"{geometric_mean(ratios):.2f}×" for ratios in zip(*results, strict=True)))
