"""The modelled time of a stencil, a solver and a language model on every preset."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from harness import row, table
from matplotlib.figure import Figure
from phase_bars import phase_bars

import graphflow as gf
from graphflow import host
from graphflow.apps import Settings
from graphflow.apps.files import read_matrix
from graphflow.apps.model import Generator
from graphflow.apps.solve.methods import cg

PRESETS = ["mk1", "mk2", "bow", "wormhole", "blackhole"]
ROUNDS = 100


def stencil(target: gf.Target) -> gf.Profile:
    """100 sweeps of a five-point stencil over 2048² float32 values"""

    def sweep(u: Any) -> Any:
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return u

    plate = np.zeros((2048, 2048), np.float32)
    return host.jit(lambda u: host.repeat(ROUNDS, sweep, u.copy()), target=target).estimate(plate)


def solver(target: gf.Target) -> gf.Profile:
    """100 iterations of conjugate gradients on poisson3d:64, float32"""
    a = read_matrix("poisson3d:64").astype(np.float32)
    solve = host.jit(lambda b: cg(a, b, 0.0, ROUNDS).x, target=target)
    # The loop tests its residual, so only a run knows how often it goes round.
    solve(np.ones(a.shape[0], np.float32))
    return solve.profile()


def one_token(target: gf.Target) -> gf.Profile:
    """SmolLM2-135M on one token, float32"""
    return smollm(target, 1, torch.float32)


def many_tokens(target: gf.Target) -> gf.Profile:
    """SmolLM2-135M on 128 tokens, in the target's 16-bit type"""
    return smollm(target, 128, torch.bfloat16 if target.dram_channels else torch.float16)


def generating(target: gf.Target) -> gf.Profile:
    """SmolLM2-135M generating one token, with a cache of 64, float32"""
    with Generator(weightless(torch.float32), 65, settings=Settings(target, estimate=True)) as generator:
        return generator.estimate()


def weightless(dtype: torch.dtype) -> Any:
    config = transformers.AutoConfig.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def smollm(target: gf.Target, length: int, dtype: torch.dtype) -> gf.Profile:
    """On the fewest chips that hold it."""
    ids = torch.zeros(1, length, dtype=torch.long)
    try:
        return host.from_torch(weightless(dtype), target=target).estimate(ids, use_cache=False)
    except gf.TileMemoryError:
        return smollm(target.replace(chips=target.chips + 1), length, dtype)


def compare(program: Callable[[gf.Target], gf.Profile], presets: Sequence[str] = PRESETS) -> dict[str, gf.Profile]:
    print(f"\n## {program.__doc__}\n")
    table("Preset", "Chips", "Modelled, ms", "Compute", "Copy", "Exchange", "Sync", "DRAM wait", "DRAM busy")
    profiles = {}
    for name in presets:
        profile = profiles[name] = program(gf.Target.load(name))
        cycles, target = profile.cycles, profile.target
        shares = (f"{part / cycles.total:.0%}" for part in vars(cycles).values())
        busy = sum(step.cycles.host + step.hidden_cycles for step in profile.steps if step.dram_bytes) / cycles.total
        row(name, target.chips, f"{1e3 * profile.seconds:.2f}", *shares, f"{busy:.0%}")
    return profiles


def draw(results: dict[str, dict[str, gf.Profile]], path: Path) -> None:
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    for axes, (title, profiles) in zip(figure.subplots(2, 2).flat, results.items(), strict=True):
        bars = {name + f" × {p.target.chips}" * (p.target.chips > 1): p.steps for name, p in profiles.items()}
        times = [1e3 * profile.seconds for profile in profiles.values()]
        phase_bars(axes, bars, times, host="DRAM wait")
        axes.bar_label(axes.containers[-1], [f"{time:.2f}" for time in times], padding=3)
        axes.set(title=title, xlabel="Modelled time, ms")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw each time, divided among its phases")
    arguments = parser.parse_args()
    programs = {"Stencil": stencil, "Solver": solver, "SmolLM2, 1 token": one_token, "SmolLM2, 128 tokens": many_tokens}
    results = {title: compare(program) for title, program in programs.items()}
    compare(generating, ["wormhole"])
    if arguments.plot:
        draw(results, arguments.plot)


if __name__ == "__main__":
    main()
