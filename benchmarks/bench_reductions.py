"""Layer norm, softmax and sums against PyTorch, on the default target with linearly mapped inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import harness
import numpy as np
import torch

import graphflow as gf
from graphflow import host

CALLS = 5


def compare(label: str, op: Callable[..., Any], peer: Callable[..., Any], arrays: Sequence[Any]) -> None:
    graph, program = gf.Graph(), gf.Sequence()
    inputs = [harness.variable_of(graph, array) for array in arrays]
    results = op(graph, program, *inputs)
    theirs = [torch.from_numpy(array) for array in arrays]
    with gf.Engine(graph, program, threads=harness.THREADS) as engine:
        engine.run()
        cycles = engine.profile().cycles.total
        for ours, expected in zip(results, peer(*theirs), strict=True):
            scale = float(expected.abs().max())
            np.testing.assert_allclose(engine.read(ours).ravel(), expected.ravel(), rtol=0, atol=1e-5 * scale)
        seconds = harness.interleaved(
            {
                "ours": lambda: [engine.run() for _ in range(CALLS)],
                "peer": lambda: [peer(*theirs) for _ in range(CALLS)],
            }
        )
    times = (f"{seconds[name] / CALLS * 1e3:.2f}" for name in ("ours", "peer"))
    harness.row(label, *times, f"{seconds['peer'] / seconds['ours']:.2f}", f"{cycles:,}")


def main() -> None:
    harness.recycle_allocations()
    torch.set_num_threads(harness.THREADS)
    rng = np.random.default_rng(0)
    x, dy = rng.standard_normal((2, 4096, 768), np.float32)
    weight, bias = rng.standard_normal((2, 768), np.float32)
    logits = rng.standard_normal((1024, 2000), np.float32)
    mean, rstd = x.mean(1), 1 / np.sqrt(x.var(1) + np.float32(1e-5))
    probabilities, sums = torch.empty(logits.shape), (torch.empty(768), torch.empty(4096))

    harness.heading("Layer norm, softmax and sums")
    harness.table("float32", "graphflow, ms", "PyTorch, ms", "Speed ratio", "Modelled cycles")
    # PyTorch's `out=` forms of layer norm allocate and then copy, so the plain ones are its fastest.
    compare(
        "Layer norm, 4096 × 768",
        host.layer_norm,
        lambda x, w, b: torch.native_layer_norm(x, (768,), w, b, 1e-5),
        (x, weight, bias),
    )
    for rows in (None, 8):
        compare(
            "Its gradient" + f", rows_per_tile={rows}" * bool(rows),
            functools.partial(host.layer_norm_grad, rows_per_tile=rows),
            lambda dy, x, w, m, r: torch.ops.aten.native_layer_norm_backward(dy, x, (768,), m, r, w, w, (True,) * 3),
            (dy, x, weight, mean, rstd),
        )
    compare(
        "Softmax, 1024 × 2000",
        lambda *args: [host.softmax(*args)],
        lambda x: [torch.ops.aten._softmax.out(x, 1, False, out=probabilities)],
        (logits,),
    )
    for axis in (0, 1):
        compare(
            f"Sum over axis {axis}, 4096 × 768",
            lambda *args, axis=axis: [host.reduce(*args, "sum", axis)],
            lambda x, axis=axis: [torch.sum(x, axis, out=sums[axis])],
            (x,),
        )


if __name__ == "__main__":
    main()
