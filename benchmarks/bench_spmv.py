"""Host time for a round of x = A·x, beside MKL and SciPy. Arguments replace the default matrices."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
from harness import THREADS, geometric_mean, heading, interleaved, row, shared_matrix, table
from mkl_peer import MklMatrix

import graphflow as gf
from graphflow import host
from graphflow.apps.files import read_matrix

#: The shared matrices of over 40,000 entries. A smaller product is over in a few microseconds.
REAL = ["pkustk02", "ca-AstroPh", "usroads", "OPF_6000", "finance256", "bcsstk28", "memplus", "bcsstk13", "rajat01"]
GRAPHS = {
    "Barabási-Albert 5,000, 8": partial(nx.barabasi_albert_graph, 5000, 8, seed=0),
    "Barabási-Albert 50,000, 4": partial(nx.barabasi_albert_graph, 50_000, 4, seed=0),
    "Holme-Kim 10,000, 12": partial(nx.powerlaw_cluster_graph, 10_000, 12, 0.5, seed=0),
}
PARTITIONS = "rows", "grid", "metis"


def stochastic(name: str) -> Any:
    """The matrix's structure with random rows that sum to one, so that values stay finite and normal for ever."""
    if name in GRAPHS:
        matrix = nx.to_scipy_sparse_array(GRAPHS[name]())
        matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    else:
        matrix = read_matrix(name if ":" in name else shared_matrix(name))
    values = np.random.default_rng(0).uniform(0.5, 1.5, matrix.nnz)
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    matrix.data = (values / np.bincount(rows, values)[rows]).astype(np.float32)
    return matrix


def on_tiles(matrix: Any, start: Any, rounds: int, partition: str, **slack: float) -> tuple[str, Callable[..., Any]]:
    """The partition that was used, and a function that runs two rounds, or all."""
    graph, there_and_back = gf.Graph(**slack), gf.Sequence()
    a = host.SparseMatrix(graph, matrix, partition)
    x = a.add_vector("x")
    host.spmv(graph, there_and_back, a, host.spmv(graph, there_and_back, a, x), out=x)
    programs = {"2": there_and_back, str(rounds): gf.Repeat(rounds // 2, there_and_back)}
    engine = gf.Engine(graph, programs, threads=THREADS)

    def run(count: int) -> Any:
        engine.write(x, start)
        engine.run(str(count))
        return engine.read(x)

    return a.partition, run


def microseconds(matrix: Any, ways: dict[str, dict[str, Any]]) -> tuple[dict[str, float], dict[str, str]]:
    """The time of a round for each way and each peer, and the partition that each way used."""
    start = np.random.default_rng(1).uniform(1, 2, matrix.shape[0]).astype(np.float32)
    rounds = 2 * max(5, 20_000_000 // matrix.nnz)

    def scipy(count: int) -> Any:
        vector = start
        for _ in range(count):
            vector = matrix @ vector
        return vector

    used, runs = {}, {"MKL": partial(MklMatrix(matrix, THREADS).power, start), "SciPy": scipy}
    for way, options in ways.items():
        used[way], runs[way] = on_tiles(matrix, start, rounds, **options)
    for count in (2, rounds):
        expected = scipy(count)
        for run in runs.values():
            np.testing.assert_allclose(run(count), expected, rtol=1e-3)
    seconds = interleaved({name: partial(run, rounds) for name, run in runs.items()})
    return {name: 1e6 * total / rounds for name, total in seconds.items()}, used


def compare(name: str) -> tuple[float, ...]:
    matrix = stochastic(name)
    ways = {"ours": {"partition": "auto"}, "loose": {"partition": "auto", "host_slack": math.inf}}
    times, used = microseconds(matrix, ways)
    ratios = times["MKL"] / times["ours"], times["SciPy"] / times["ours"], times["MKL"] / times["loose"]
    cells = f"{times['ours']:,.1f}", f"{times['MKL']:,.1f}", *(f"{ratio:.2f}×" for ratio in ratios)
    row(name, f"{matrix.nnz:,}", used["ours"], *cells)
    return ratios


def compare_partitions(names: list[str]) -> None:
    results = [microseconds(stochastic(name), {each: {"partition": each} for each in PARTITIONS})[0] for name in names]
    table("Speed against MKL", *names)
    for partition in PARTITIONS:
        row(partition, *(f"{times['MKL'] / times[partition]:.2f}×" for times in results))


if __name__ == "__main__":
    heading("Sparse mat-vec, float32, µs a round")
    table("Matrix", "Entries", "Partition", "graphflow", "MKL", "× MKL", "× SciPy", "× MKL, with infinite slack")
    results = [compare(name) for name in sys.argv[1:] or [*REAL, *GRAPHS]]
    row("Geometric mean", *[""] * 4, *(f"{geometric_mean(ratios):.2f}×" for ratios in zip(*results, strict=True)))
    print()
    compare_partitions(sys.argv[1:] or ["usroads", "ca-AstroPh", "bcsstk13", next(iter(GRAPHS))])
