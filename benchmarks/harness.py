"""What the benchmarks share: interleaved timing, the shared matrices, and a heading that names the machine."""

from __future__ import annotations

import ctypes
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import cpuinfo
import numpy as np

import graphflow as gf

MATRICES = Path(__file__).resolve().parents[2] / "shared" / "matrices"
THREADS = len(os.sched_getaffinity(0))
#: Long enough for any contender's idle threads to stop spinning.
_SETTLE_SECONDS = 0.03


def heading(title: str) -> None:
    info = cpuinfo.get_cpu_info()
    vectors = "AVX-512" if "avx512f" in info["flags"] else "AVX2" if "avx2" in info["flags"] else info["arch"]
    print(f"\n## {title}\nMeasured on the host: {info['brand_raw']}, {vectors}, {THREADS} threads.\n")


def shared_matrix(name: str) -> Path:
    path = MATRICES / f"{name}.mtx.gz"
    if not path.exists():
        print(f"Skipped: this benchmark needs the SuiteSparse matrix {path}.")
        sys.exit(0)
    return path


def variable_of(graph: gf.Graph, values: np.ndarray) -> gf.Tensor:
    """A linearly mapped variable that starts with these values."""
    tensor = graph.add_variable(values.dtype, values.shape)
    graph.map_linearly(tensor)
    graph.set_initial_value(tensor, values)
    return tensor


def recycle_allocations() -> None:
    """Has glibc keep freed memory, so that a peer's outputs cost no page faults, as if they were preallocated."""
    trim_threshold, most_mmaps = -1, -4
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(trim_threshold, -1)
        mallopt(most_mmaps, 0)


def interleaved(contenders: Mapping[str, Callable[[], object]], repeats: int = 15) -> dict[str, float]:
    """The best seconds of each contender. They take turns, so that each gets the same chances of a quiet machine."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, run in contenders.items():
            time.sleep(_SETTLE_SECONDS)
            started = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - started)
    return {name: min(times) for name, times in seconds.items()}


def geometric_mean(values: Iterable[float]) -> float:
    return math.exp(statistics.mean(map(math.log, values)))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*headings: str) -> None:
    row(*headings)
    row(*["---"] * len(headings))
