"""What the executor gains by seeing a whole program: each optimisation on and off, beside a peer."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numba
import numpy as np
import torch
from bench_spmv import stochastic
from harness import THREADS, heading, interleaved, row, table, variable_of
from mkl_peer import MklMatrix

import graphflow as gf
from graphflow import host

HEAT = runpy.run_path(str(next((Path(__file__).parents[1] / "examples").glob("*heat*.py"))))
relaxed = numba.njit(HEAT["relaxed"], inline="always")


def compare(name: str, built: tuple, start: np.ndarray, rounds: int, peer: Callable[[], np.ndarray], off: str) -> None:
    graph, program, state = built
    engines = {}
    for label, disabled in ("on", ""), ("off", off):
        with mock.patch.dict(os.environ, GRAPHFLOW_DISABLE=disabled):
            engines[label] = gf.Engine(graph, program, threads=THREADS)
        engines[label].write(state, start)
        engines[label].run()
    np.testing.assert_array_equal(engines["on"].read(state), engines["off"].read(state))
    np.testing.assert_allclose(engines["on"].read(state), peer(), rtol=1e-3)
    seconds = interleaved({label: engine.run for label, engine in engines.items()} | {"peer": peer}, 5)
    times = (f"{1e3 * total / rounds:.3f}" for total in seconds.values())
    row(name, off, *times, *(f"{seconds[other] / seconds['on']:.2f}×" for other in ("off", "peer")))


def mat_vec(name: str, rounds: int = 100, *, copying: bool = False) -> None:
    matrix, graph, body = stochastic(name), gf.Graph(), gf.Sequence()
    start = np.random.default_rng(1).uniform(1, 2, matrix.shape[0]).astype(np.float32)
    a = host.SparseMatrix(graph, matrix)
    x = a.add_vector("x")
    y = host.spmv(graph, body, a, x)
    body.add(gf.Copy(y, x)) if copying else host.spmv(graph, body, a, y, out=x)
    built = graph, gf.Repeat(rounds if copying else rounds // 2, body), x
    peer, off = partial(MklMatrix(matrix, THREADS).power, start, rounds), "swaps" if copying else "wavefronts"
    compare(f"Mat-vec{' and Copy' * copying}, {name}", built, start, rounds, peer, off)


@numba.njit(parallel=True)
def _heat_steps(old: np.ndarray, new: np.ndarray, steps: int) -> np.ndarray:
    for _ in range(steps):
        for i in numba.prange(1, len(old) - 1):
            up, here, down, out = old[i - 1], old[i], old[i + 1], new[i]
            for j in range(len(here) - 2):
                out[j + 1] = relaxed(here[j + 1], up[j + 1], down[j + 1], here[j], here[j + 2])
        old, new = new, old
    return old[1:-1, 1:-1]


def heat(side: int = 4096, steps: int = 200) -> None:
    start = np.random.default_rng(2).uniform(1, 2, (side, side)).astype(np.float32)
    peer = partial(_heat_steps, np.pad(start, 1), np.pad(start, 1), steps)
    compare(f"Heat, {side}²", HEAT["build"](side, steps), start, steps, peer, "wavefronts")


def chain(size: int = 4_000_000, rounds: int = 10) -> None:
    """Four elementwise ops, which no front end has fused."""
    start, graph, program = np.random.default_rng(3).uniform(1, 2, size).astype(np.float32), gf.Graph(), gf.Sequence()
    x = y = variable_of(graph, start)
    with graph.scope("between", temporary=True):
        for op in (host.add, host.multiply, host.subtract):
            y = op(graph, program, y, x)
    host.minimum(graph, program, y, x, out=x)
    theirs, between = torch.tensor(start), torch.empty(size)

    def peer() -> np.ndarray:
        for _ in range(rounds):
            torch.sub(torch.mul(torch.add(theirs, theirs, out=between), theirs, out=between), theirs, out=between)
            torch.minimum(between, theirs, out=theirs)
        return theirs.numpy()

    # The test keeps the rounds from being one wavefront.
    loop = gf.Repeat(rounds, gf.If(variable_of(graph, np.array(True)), program))
    compare(f"Four ops, {size:,} elements", (graph, loop, x), start, rounds, peer, "chains")


CASES = {
    "2d": partial(mat_vec, "poisson2d:2000"),
    "3d": partial(mat_vec, "poisson3d:128"),
    "heat": heat,
    "copy": partial(mat_vec, "poisson2d:2000", copying=True),
    "small": partial(mat_vec, "poisson2d:300", 2000, copying=True),
    "chain": chain,
}

if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    heading("Whole programs, float32, ms a round")
    table("Work", "Optimisation", "On", "Off", "Peer", "Gain", "Against the peer")
    for case in sys.argv[1:] or CASES:
        CASES[case]()
