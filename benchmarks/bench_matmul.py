"""Dense products beside NumPy's OpenBLAS, and the time to plan and compile a large one."""

from __future__ import annotations

import os
import time

# These hold OpenBLAS to an older kernel on some machines, and make its idle threads spin into the next timing.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "24"

import numpy as np  # noqa: E402
from harness import THREADS, heading, interleaved, row, table  # noqa: E402

import graphflow as gf  # noqa: E402
from graphflow import host  # noqa: E402

ROUNDS = 4


def inputs(graph: gf.Graph, dtype: type, shapes: list[tuple[int, ...]], laid_out: bool) -> list[gf.Tensor]:
    if laid_out:
        return list(host.add_matmul_inputs(graph, dtype, *shapes))
    tensors = [graph.add_variable(dtype, shape) for shape in shapes]
    for tensor in tensors:
        graph.map_linearly(tensor)
    return tensors


def compare(*shapes: tuple[int, ...]) -> None:
    x, y = (np.random.default_rng(seed).standard_normal(shape, np.float32) for seed, shape in enumerate(shapes))
    expected = x @ y
    contenders = {"OpenBLAS": lambda: [np.matmul(x, y, out=expected) for _ in range(ROUNDS)]}
    for laid_out in (True, False):
        graph, program = gf.Graph(), gf.Sequence()
        a, b = inputs(graph, np.float32, list(shapes), laid_out)
        c = host.matmul(graph, program, a, b)
        engine = gf.Engine(graph, gf.Repeat(ROUNDS, program), threads=THREADS)
        engine.write(a, x)
        engine.write(b, y)
        engine.run()
        np.testing.assert_allclose(engine.read(c), expected, atol=2e-3)
        contenders[str(laid_out)] = engine.run
    peer, *ours = interleaved(contenders).values()
    cells = (f"{1e3 * seconds / ROUNDS:.2f} ms, {peer / seconds:.2f}×" for seconds in ours)
    row(" × ".join(map(str, shapes[0] + shapes[1][1:])), f"{1e3 * peer / ROUNDS:.2f} ms", *cells)


def compile_seconds(size: int, laid_out: bool) -> float:
    started = time.perf_counter()
    graph, program = gf.Graph(), gf.Sequence()
    host.matmul(graph, program, *inputs(graph, np.float16, [(size, size)] * 2, laid_out))
    gf.Engine(graph, program).close()
    return time.perf_counter() - started


if __name__ == "__main__":
    heading("Matrix products, float32")
    table("M × K × N", "OpenBLAS", "Inputs from the allocator", "Inputs mapped linearly")
    compare((1024, 1024), (1024, 1024))
    compare((256, 768), (768, 3072))
    compare((4096, 4096), (4096,))
    # Nearby sizes fill the cache of native code, and leave the plan to be found afresh.
    compile_seconds(4000, laid_out=True), compile_seconds(4000, laid_out=False)
    cells = (f"{compile_seconds(4096, laid_out):.2f} s" for laid_out in (True, False))
    row("Planning, building and compiling 4096³ in float16", "", *cells)
