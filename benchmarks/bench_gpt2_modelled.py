"""The modelled figures of docs/gpt2-profile.md, and the chips that each model takes. It downloads no weights."""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import row, table
from matplotlib.figure import Figure
from phase_bars import phase_bars

import graphflow as gf

TOKEN = ["generate", "--prompt", "Hello", "--tokens", "1", "--temperature", "0"]
#: A step belongs to the first kind of work whose pattern its name has.
WORK = {
    "The host link": "^Copy",
    "Logits": "logits",
    "Adding the products' partial sums": "/reduce",
    "Layer norms": "_norm",
    "GELU and residuals": "gelu|residual",
    "The layers' products": "qkv|attention_out|mlp_",
    "Attention": "attention",
    "Embedding": "embedding",
    "Choosing the token, and counting": "",
}


def estimate(*arguments: str) -> gf.Profile:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "profile.json")
        command = [sys.executable, "-m", "graphflow", "gpt2", *arguments, "--estimate", "--profile", path]
        subprocess.run(command, check=True, capture_output=True)
        return gf.Profile.load(path)


def total(steps: list[gf.StepRecord]) -> int:
    return sum(step.cycles.total for step in steps)


def by_work(profile: gf.Profile) -> dict[str, list[gf.StepRecord]]:
    """The costliest first."""
    steps: dict[str, list[gf.StepRecord]] = {work: [] for work in WORK}
    for step in (step for step in profile.steps if step.runs):
        steps[next(work for work, pattern in WORK.items() if re.search(pattern, step.name))].append(step)
    return dict(sorted(steps.items(), key=lambda item: -total(item[1])))


def one_token(profile: gf.Profile) -> None:
    print(f"\n## One token of GPT-2\n{profile.summary()}\n")
    table("Work", "Steps", "Cycles", "Share")
    for work, steps in by_work(profile).items():
        row(work, len(steps), f"{total(steps):,}", f"{total(steps) / profile.cycles.total:.1%}")
    print()
    table("A step of one layer", "Cycles", "Compute", "Overhead")
    for step in (step for step in profile.steps if step.name.startswith("layer1/")):
        row(step.name, *(f"{n:,}" for n in (step.cycles.total, step.cycles.compute, step.overhead_cycles)))


def draw(profile: gf.Profile, path: Path) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes, works = figure.subplots(), by_work(profile)
    cycles = [total(steps) for steps in works.values()]
    phase_bars(axes, works, cycles, host="host link")
    axes.bar_label(axes.containers[-1], [f"{each / profile.cycles.total:.0%}" for each in cycles], padding=3)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="Modelled cycles for one token")
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=100)


def other_options() -> None:
    print()
    table("Options", "Cycles a token", "Of which attention", "Bytes on the fullest tile")
    for options, tokens in ("--tokens 1024", 1024), ("--temperature 1 --top-k 40", 1), ("--dtype float16", 1):
        other = estimate(*TOKEN, *options.split())
        figures = other.cycles.total / tokens, total(by_work(other)["Attention"]) / tokens, other.memory_per_tile.max()
        row(f"`{options}`", *(f"{figure:,.0f}" for figure in figures))


def chips() -> None:
    train = ["train", str(Path(__file__).resolve().parents[1] / "README.md")]
    print()
    table("Mk2 chips, by default", "Generating", "Training, 4 × 64", "The same in float16")
    for model in "distilbert/distilgpt2", "openai-community/gpt2":
        jobs = TOKEN, train, [*train, "--dtype", "float16"]
        row(model, *(estimate(*job, "--model", model).target.chips for job in jobs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw where one token's cycles go")
    arguments = parser.parse_args()
    one_token(profile := estimate(*TOKEN))
    if arguments.plot:
        draw(profile, arguments.plot)
    other_options()
    chips()


if __name__ == "__main__":
    main()
