"""Array programs through `host.jit` and through MLIR, against eager PyTorch and NumPy.

The data is already in the engine. Arguments pick the kinds of work by name, as in `bench_arrays.py softmax sum`.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import harness
import linalg_programs as linalg
import numpy as np
import torch

import graphflow as gf
from graphflow import host
from graphflow.apps import mlir
from graphflow.apps.jobs.job import Settings

Shape = tuple[int, ...]
#: A short case is called often enough to take this long, and a contender is timed for about that long in all.
_BATCH_SECONDS, _CONTENDER_SECONDS = 0.02, 0.5
_FUSION = ("fuse_loops", "fuse_inputs")


class Work(NamedTuple):
    name: str
    shapes: list[Shape]
    numpy: Callable[[Any], Any]
    torch: Callable[[torch.Tensor], torch.Tensor]
    mlir: Callable[[Shape, str], str]
    fused: bool = False


def softmax(x: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


_LARGEST, _SUMMED, _FUSED = (512, 640, 20, 15), [(32, 16, 512, 512)], [(4096, 2048)]
WORK = [
    Work(
        "ReLU", [(1, 160, 160, 120), (50, 640, 20, 15), _LARGEST], lambda x: np.maximum(x, 0), torch.relu, linalg.relu
    ),
    Work(
        "SiLU",
        [(1, 1024, 40, 30), (50, 20, 3072), _LARGEST],
        lambda x: x / (1 + np.exp(-x)),
        torch.nn.functional.silu,
        linalg.silu,
    ),
    Work(
        "Softmax", [(n, 2000) for n in (1, 16, 64, 256, 1024)], softmax, lambda x: torch.softmax(x, -1), linalg.softmax
    ),
    Work(
        "Transpose",
        [(128, 136), (1024, 1024), (16, 96, 96), (96, 7, 96)],
        lambda x: x.mT.copy(),
        lambda x: x.mT.contiguous(),
        linalg.transpose,
    ),
    Work("Sum, last axis", _SUMMED, lambda x: x.sum(-1), lambda x: x.sum(-1), linalg.sum_last),
    Work("Sum, first axis", _SUMMED, lambda x: x.sum(0), lambda x: x.sum(0), linalg.sum_first),
    Work(
        "Fusion, six ops",
        _FUSED,
        lambda x: np.maximum((x * 1.5 + 0.25) * x - 2, -1) * x,
        lambda x: torch.clamp_min((x * 1.5 + 0.25) * x - 2, -1) * x,
        linalg.chain,
        fused=True,
    ),
    Work("Fusion, row sum", _FUSED, lambda x: (x * x).sum(-1), lambda x: (x * x).sum(-1), linalg.squares, fused=True),
]


def on_enough_chips(make: Callable[[gf.Target], Any]) -> tuple[Any, int]:
    chips = 1
    while True:
        try:
            return make(gf.Target.mk2(chips=chips)), chips
        except gf.TileMemoryError:
            chips *= 2


def check(result: np.ndarray, expected: torch.Tensor) -> None:
    """Against PyTorch in float32, to within a few roundings of the largest value."""
    error = float(torch.from_numpy(result).float().sub_(expected).abs_().max())
    allowed = 8 * float(np.finfo(result.dtype).eps) * max(float(expected.max()), -float(expected.min()))
    assert result.shape == expected.shape and error <= allowed, f"The result is out by {error:g}."


def best_seconds(contenders: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """For one call of each. Those that take longer than their share of time are called twice."""
    first = {}
    for name, run in contenders.items():
        started = time.perf_counter()
        run()
        first[name] = time.perf_counter() - started
    seconds, calls = dict(first), {}
    for name, run in contenders.items():
        if first[name] < 2 * _CONTENDER_SECONDS:
            started, calls[name] = time.perf_counter(), 0
            while time.perf_counter() - started < _BATCH_SECONDS:
                run()
                calls[name] += 1

    def batch(name: str) -> None:
        run = contenders[name]
        for _ in range(calls[name]):
            run()

    repeats = int(np.clip(_CONTENDER_SECONDS / max(first[name] for name in calls), 3, 9))
    best = harness.interleaved({name: lambda name=name: batch(name) for name in calls}, repeats)
    return seconds | {name: best[name] / calls[name] for name in calls}


def compare(work: Work, x: np.ndarray) -> dict[str, float]:
    """Prints a row, and returns the seconds of each contender."""
    theirs, threads = torch.from_numpy(x), harness.THREADS
    traced, chips = on_enough_chips(lambda target: host.jit(work.numpy, target=target, threads=threads).engine(x))
    program = mlir.parse(work.mlir(x.shape, f"f{8 * x.itemsize}"), [x])
    parsed, _, outputs = program.engine(Settings(target=gf.Target.mk2(chips=chips), threads=threads))
    with traced, parsed:
        expected = work.torch(theirs.float())
        for engine, (output,) in ((traced, traced.outputs), (parsed, outputs)):
            engine.run()
            check(engine.read(output), expected)
        del expected
        cycles = traced.profile().cycles.total
        seconds = best_seconds(
            {
                "jit": traced.run,
                "MLIR": parsed.run,
                "PyTorch": lambda: work.torch(theirs),
                "NumPy": lambda: work.numpy(x),
            }
        )
    harness.row(
        work.name,
        "×".join(map(str, x.shape)),
        *(f"{1e6 * each:,.1f}" for each in seconds.values()),
        *(f"{seconds[peer] / seconds[ours]:.2f}" for peer in ("PyTorch", "NumPy") for ours in ("jit", "MLIR")),
        f"{cycles:,}" + f" on {chips} chips" * (chips > 1),
    )
    return seconds


def summarise(results: Mapping[np.dtype, list[tuple[Work, dict[str, float]]]]) -> None:
    print()
    harness.table("Speed ratio", "Mean, PyTorch", "Mean, NumPy", "Lowest, PyTorch", "Lowest fused, PyTorch")
    for dtype, cases in results.items():
        for ours in ("jit", "MLIR"):
            torch_ratios, numpy_ratios = ([s[peer] / s[ours] for _, s in cases] for peer in ("PyTorch", "NumPy"))
            fused = [ratio for ratio, (work, _) in zip(torch_ratios, cases, strict=True) if work.fused]
            figures = *map(harness.geometric_mean, (torch_ratios, numpy_ratios)), min(torch_ratios)
            harness.row(f"{dtype}, {ours}", *(f"{f:.2f}" for f in figures), f"{min(fused):.2f}" if fused else "")


def show_fusion(chosen: list[Work]) -> None:
    print()
    harness.table("Modelled, float32", "Supersteps", "Unfused", "Bytes on the fullest tile", "Unfused")
    for work in (work for work in chosen if work.fused):
        x = np.broadcast_to(np.float32(0), work.shapes[0])
        profiles = [host.jit(work.numpy, skip=skip).estimate(x) for skip in ((), _FUSION)]
        harness.row(work.name, *(len(p.steps) for p in profiles), *(f"{p.memory_per_tile.max():,}" for p in profiles))


def main() -> None:
    harness.recycle_allocations()
    torch.set_num_threads(harness.THREADS)
    chosen = [work for work in WORK if work.name.lower().startswith(tuple(sys.argv[1:]) or "")]
    most = max(np.prod(shape) for work in chosen for shape in work.shapes)
    values = torch.randn(most, generator=torch.Generator().manual_seed(0))
    results = {}
    for pool in (values.numpy(), values.half().numpy()):
        harness.heading(f"Array programs in {pool.dtype}")
        times = (f"{name}, µs" for name in ("jit", "MLIR", "PyTorch", "NumPy"))
        ratios = (f"{ours} × {peer}" for peer in ("PyTorch", "NumPy") for ours in ("jit", "MLIR"))
        harness.table("Work", "Shape", *times, *ratios, "Modelled cycles")
        results[pool.dtype] = [
            (work, compare(work, pool[: np.prod(shape)].reshape(shape))) for work in chosen for shape in work.shapes
        ]
    summarise(results)
    show_fusion(chosen)


if __name__ == "__main__":
    main()
