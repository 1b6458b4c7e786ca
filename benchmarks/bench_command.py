"""The whole `graphflow spmv` command: start-up with a cold and a warm cache, and growth with the problem."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from typing import Any

from harness import heading, interleaved, row, shared_matrix, table

REPEATS = 3


def spmv(cache: str, *arguments: object) -> dict[str, Any]:
    """The command's JSON, with its wall time and peak memory."""
    command = [sys.executable, "-m", "graphflow", "spmv", *map(str, arguments), "--json"]
    started = time.perf_counter()
    environment = os.environ | {"GRAPHFLOW_CACHE_DIR": cache}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return report | {"wall": time.perf_counter() - started, "bytes": 1024 * usage.ru_maxrss}


def growth(cache: str) -> None:
    # Twenty rounds keep the values finite.
    runs = {side: [f"poisson3d:{side}", "--chips", 2, "--rounds", 20] for side in (64, 138)}
    for arguments in runs.values():
        assert spmv(cache, *arguments, "--verify")["verified"]
    reports = [[spmv(cache, *arguments) for arguments in runs.values()] for _ in range(REPEATS)]
    small, large = zip(*reports, strict=True)
    table("`--chips 2 --rounds 20`", "poisson3d:64", "poisson3d:138", "Growth")
    for stage in ("build", "compile", "run"):
        before, after = (min(report["seconds"][stage] for report in side) for side in (small, large))
        row(stage, f"{before:.3f} s", f"{after:.3f} s", f"{after / before:.1f}×")
    before, after = (max(report["bytes"] for report in side) for side in (small, large))
    csr = 8 * large[0]["matrix"]["nnz"] + 4 * large[0]["matrix"]["rows"]
    row(
        "peak memory",
        f"{before / 1e6:.0f} MB",
        f"{after / 1e6:.0f} MB",
        f"{(after - before) / csr:.1f}× the larger CSR matrix",
    )


def start_up(path: object) -> None:
    cold, warm = [], []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(spmv(cache, path, "--rounds", 100)["wall"])
            warm.append(spmv(cache, path, "--rounds", 100)["wall"])
    ask = partial(
        subprocess.run, [sys.executable, "-m", "graphflow", "spmv", "--help"], check=True, capture_output=True
    )
    table("`graphflow spmv`", "Whole command")
    row("pkustk02, 100 rounds, cold cache", f"{min(cold):.1f} s")
    row("The same, warm cache", f"{min(warm):.1f} s")
    row("`--help`", f"{interleaved({'help': ask}, REPEATS)['help']:.2f} s")


if __name__ == "__main__":
    heading("The spmv command")
    with tempfile.TemporaryDirectory() as folder:
        growth(folder)
    print()
    start_up(shared_matrix("pkustk02"))
