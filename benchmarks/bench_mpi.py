"""Two MPI ranks of one thread against one process of two, and the messages that more ranks would send."""

from __future__ import annotations

import json
import logging
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import graphflow as gf
from graphflow import apps
from graphflow.apps.files.generators import parse_generator

#: After many more rounds, a vector of ones overflows, and mat-vec takes its slow path for NaN.
SIDE, ROUNDS, TURNS = 160, 30, 5
#: The bytes a second that a projection assumes for each rank.
NETWORK = 10e9
MPIEXEC = Path(sys.executable).with_name("mpiexec")


def child(side: int, chips: int, tiles: int, rounds: int) -> None:
    """Runs in each process, and prints the figures of them all."""
    comm, sent = None, []
    if gf.Ranks.launched() > 1:
        from mpi4py import MPI

        comm = MPI.COMM_WORLD
    listener, log = logging.Handler(), logging.getLogger("graphflow")
    listener.emit = lambda record: sent.append(record.args[2:]) if "sends" in record.msg else None
    log.addHandler(listener)
    log.setLevel(logging.DEBUG)
    settings = apps.Settings(gf.Target.mk2(chips=chips, tiles_per_chip=tiles), threads=1 if comm else 2, comm=comm)
    start = None if rounds <= ROUNDS else np.zeros(side**3)
    result = apps.repeated_spmv(parse_generator(f"poisson3d:{side}"), start, rounds, settings=settings)
    own = [resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, *max(sent, default=(0, 0))]
    megabytes, messages, size = np.max(settings.ranks.all_gather(own), axis=0).tolist()
    if settings.ranks.rank == 0:
        print(json.dumps(result.seconds | {"peak": megabytes, "messages": messages, "bytes": size}))


def launched(ranks: int, *arguments: int) -> dict[str, float]:
    launcher, started = [MPIEXEC, "-n", str(ranks)] * (ranks > 1), time.perf_counter()
    done = subprocess.run(
        [*launcher, sys.executable, __file__, *map(str, arguments)], stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout) | {"whole": time.perf_counter() - started}


def main() -> None:
    from harness import heading, row, table

    heading(f"poisson3d:{SIDE} on two chips, {ROUNDS} rounds")
    turns = [[launched(ranks, SIDE, 2, 1472, ROUNDS) for ranks in (1, 2)] for _ in range(TURNS)]
    alone, shared = ({key: min(turn[key] for turn in side) for key in side[0]} for side in zip(*turns, strict=True))
    table("", "One process, two threads", "Two ranks, one thread each", "Ratio")
    for name, key in ("The rounds", "run"), ("The whole job", "whole"):
        row(name, f"{alone[key]:.3g} s", f"{shared[key]:.3g} s", f"{alone[key] / shared[key]:.2f}× the speed")
    row("Peak memory", f"{alone['peak']:.0f} MB", f"{shared['peak']:.0f} MB", f"{shared['peak'] / alone['peak']:.0%}")

    heading("What the busiest rank sends in a round")
    table("Matrix", "Ranks", "Messages", "Bytes")
    row(f"poisson3d:{SIDE}", 2, int(shared["messages"]), f"{shared['bytes']:,.0f}")
    for side, ranks in (32, 4), (64, 4), (64, 8):
        figures = launched(ranks, side, ranks, 64, 2)
        row(f"poisson3d:{side}", ranks, int(figures["messages"]), f"{figures['bytes']:,.0f}")

    heading("One exchange between two ranks, with almost no work")
    rounds = 200_000
    latency = min(launched(2, 4, 2, 1, rounds)["run"] for _ in range(3)) / rounds
    print(f"{1e6 * latency:.1f} µs a round")

    one_round = shared["run"] / ROUNDS
    print(f"\n## Projected from a round of {1e3 * one_round:.1f} ms, and a network of {NETWORK / 1e9:.0f} GB/s\n")
    table("Ranks", "Matrix", "Messages from a rank", "Bytes from a rank", "Exchange", "Share of a round")
    for ranks, side in (64, 500), (1024, 1280):
        size = 2 * shared["bytes"] * (side / SIDE) ** 2
        seconds = latency + size / NETWORK
        cost = f"{size / 1e6:.1f} MB", f"{1e3 * seconds:.1f} ms", f"{seconds / (seconds + one_round):.0%}"
        row(f"{ranks:,}", f"`poisson3d:{side}`", 2, *cost)


if __name__ == "__main__":
    child(*map(int, sys.argv[1:])) if sys.argv[1:] else main()
