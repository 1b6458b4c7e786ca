"""The modelled figures of docs/gpt2-profile.md, and the chips that each model takes. It downloads no weights."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import row, table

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


def by_work(profile: gf.Profile) -> dict[str, list[int]]:
    cycles: dict[str, list[int]] = {work: [] for work in WORK}
    for step in (step for step in profile.steps if step.runs):
        cycles[next(work for work, pattern in WORK.items() if re.search(pattern, step.name))].append(step.cycles.total)
    return cycles


def one_token() -> None:
    profile = estimate(*TOKEN)
    print(f"\n## One token of GPT-2\n{profile.summary()}\n")
    table("Work", "Steps", "Cycles", "Share")
    for work, cycles in sorted(by_work(profile).items(), key=lambda item: -sum(item[1])):
        row(work, len(cycles), f"{sum(cycles):,}", f"{sum(cycles) / profile.cycles.total:.1%}")
    print()
    table("Options", "Cycles a token", "Of which attention", "Bytes on the fullest tile")
    for options, tokens in ("--tokens 1024", 1024), ("--temperature 1 --top-k 40", 1), ("--dtype float16", 1):
        other = estimate(*TOKEN, *options.split())
        figures = other.cycles.total / tokens, sum(by_work(other)["Attention"]) / tokens, other.memory_per_tile.max()
        row(f"`{options}`", *(f"{figure:,.0f}" for figure in figures))


def chips() -> None:
    train = ["train", str(Path(__file__).resolve().parents[1] / "README.md")]
    print()
    table("Mk2 chips, by default", "Generating", "Training, 4 × 64", "The same in float16")
    for model in "distilbert/distilgpt2", "openai-community/gpt2":
        jobs = TOKEN, train, [*train, "--dtype", "float16"]
        row(model, *(estimate(*job, "--model", model).target.chips for job in jobs))


if __name__ == "__main__":
    one_token()
    chips()
