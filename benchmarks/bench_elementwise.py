"""Scalar multiply and the elementwise ops on the default target, beside NumPy, PyTorch and a plain copy."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from harness import THREADS, heading, interleaved, row, table, variable_of

import graphflow as gf
from graphflow import host

try:
    import torch
except ImportError:
    torch = None

RNG = np.random.default_rng(0)
POOL = ThreadPoolExecutor(THREADS)


def engine_for(op: Callable[..., gf.Tensor], *arrays: np.ndarray) -> tuple[gf.Engine, np.ndarray]:
    graph, program = gf.Graph(), gf.Sequence()
    tensors = [variable_of(graph, array) for array in arrays]
    result = op(graph, program, *tensors)
    engine = gf.Engine(graph, program, threads=THREADS)
    engine.run()
    return engine, engine.read(result)


def threaded(function: Callable[..., Any], *arrays: np.ndarray) -> Callable[[], object]:
    """NumPy uses one thread, so each of ours is given a part of the arrays."""
    parts = [np.array_split(array, THREADS) for array in arrays]
    return lambda: list(POOL.map(function, *parts))


def scalar_multiply(path: str, tolerance: float, factor: np.floating) -> None:
    x = RNG.standard_normal(16_000_000, np.float32).astype(np.float16)
    out = np.empty_like(x)
    engine, got = engine_for(lambda graph, program, x: host.scalar_multiply(graph, program, x, 0.1, tolerance), x)
    numpy = threaded(lambda x, out: np.multiply(x, factor, out=out), x, out)
    numpy()
    np.testing.assert_array_equal(got.view(np.uint16), out.view(np.uint16))
    seconds = interleaved({"graphflow": engine.run, "NumPy": numpy, "copy": threaded(np.copyto, out, x)})
    ours = seconds["graphflow"]
    row(path, f"{1e3 * ours:.2f} ms", f"{seconds['NumPy'] / ours:.1f}×", f"{seconds['copy'] / ours:.2f}×")


def elementwise(title: str, op: Any, arrays: list[np.ndarray], in_numpy: Any, in_torch: Any) -> None:
    engine, got = engine_for(op, *arrays)
    x, out, others = arrays[0], np.empty_like(got), arrays[1:]
    contenders = {"graphflow": engine.run, "NumPy": threaded(lambda x, out: in_numpy(x, *others, out=out), x, out)}
    if torch:
        tensors, result = [torch.from_numpy(array) for array in arrays], torch.from_numpy(out)
        contenders["PyTorch"] = lambda: in_torch(torch)(*tensors, out=result)
    for peer in list(contenders)[1:]:
        out[:] = 0
        contenders[peer]()
        np.testing.assert_allclose(got, out, rtol=1e-5, atol=1e-6)
    seconds = interleaved(contenders)
    ours = seconds["graphflow"]
    ratios = (f"{seconds[peer] / ours:.2f}×" if peer in seconds else "not installed" for peer in ("NumPy", "PyTorch"))
    row(title, f"{1e3 * ours:.2f} ms", *ratios)


def numpy_gelu(x: np.ndarray, out: np.ndarray) -> None:
    np.multiply(x, x, out=out)
    out *= 0.044715
    out += 1
    out *= x
    out *= (2 / np.pi) ** 0.5
    np.tanh(out, out=out)
    out += 1
    out *= x
    out *= 0.5


def torch_gelu(torch: Any) -> Any:
    return lambda x, out: torch.ops.aten.gelu.out(x, approximate="tanh", out=out)


if __name__ == "__main__":
    if torch:
        torch.set_num_threads(THREADS)
    heading("Scalar multiply of 16 million float16 values")
    table("Path", "graphflow", "Speed against NumPy", "Against a copy")
    scalar_multiply("Fast", 1e-3, np.float16(0.1))
    scalar_multiply("Slow", 0, np.float32(0.1))

    heading("Elementwise ops on 4096 × 768 float32 values")
    table("Op", "graphflow", "Speed against NumPy", "Against PyTorch")
    values, bias = RNG.standard_normal((4096, 768), np.float32), RNG.standard_normal(768, np.float32)
    elementwise("exp", host.exp, [values], np.exp, lambda torch: torch.exp)
    elementwise("log", host.log, [abs(values)], np.log, lambda torch: torch.log)
    elementwise("tanh", host.tanh, [values], np.tanh, lambda torch: torch.tanh)
    elementwise("gelu", host.gelu, [values], numpy_gelu, torch_gelu)
    elementwise("add a row", host.add, [values, bias], np.add, lambda torch: torch.add)
