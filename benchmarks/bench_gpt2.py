"""GPT-2 beside PyTorch: agreement first, then speed. It downloads the model. Give it another name to use that one."""

from __future__ import annotations

import copy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from harness import THREADS, heading, interleaved, row, table
from transformers import DynamicCache, GPT2LMHeadModel

from graphflow.apps.gpt2 import Checkpoint, Generator, Trainer, batches

PROMPTS = ["The meaning of life is", "In a shocking finding, scientists discovered", "def fibonacci(n):", "1, 2, 3,"]
TOKENS, BATCH, LENGTH, STEPS, LR = 64, 4, 64, 10, 1e-4
TEXT = Path(__file__).resolve().parents[1] / "docs" / "programming-model.md"


@torch.inference_mode()
def greedy(model: GPT2LMHeadModel, prompt: list[int]) -> tuple[list[int], np.ndarray]:
    """A bare loop, which is quicker than `model.generate`."""
    tokens, logits, cache, given = [], [], DynamicCache(config=model.config), prompt
    for _ in range(TOKENS):
        result = model(torch.tensor([given]), cache, use_cache=True, logits_to_keep=1)
        logits.append(result.logits[0, -1].numpy())
        given = [int(logits[-1].argmax())]
        tokens += given
    return tokens, np.array(logits)


def generating(checkpoint: Checkpoint, model: GPT2LMHeadModel) -> None:
    prompts = [checkpoint.encode(prompt) for prompt in PROMPTS]
    with Generator(checkpoint, max(map(len, prompts)), TOKENS, temperature=0) as generator:
        same, errors, exact = 0, [], copy.deepcopy(model).double()
        for prompt in prompts:
            tokens, logits = zip(*((t, generator.logits()) for t in generator.generate(prompt, TOKENS)), strict=True)
            expected_tokens, expected_logits = greedy(model, prompt)
            same += list(tokens) == expected_tokens
            with torch.inference_mode():
                truth = exact(torch.tensor([[*prompt, *tokens[:-1]]])).logits[0, len(prompt) - 1 :].numpy()
            errors.append(
                [abs(a - b).max(1) for a, b in ((expected_logits, truth), (logits, truth), (logits, expected_logits))]
            )
        row(f"Greedy text, {TOKENS} tokens", "", f"the same for {same} of {len(prompts)} prompts", "")
        peer_error, our_error, apart = (f"{np.median(e):.0e}, {e.max():.1e}" for e in np.concatenate(errors, axis=1))
        row("A token's worst logit against PyTorch's: median, worst", "", apart, "")
        row("The same against PyTorch in float64", peer_error, our_error, "")
        peer, ours = interleaved(
            {"peer": lambda: greedy(model, prompts[0]), "ours": lambda: list(generator.generate(prompts[0], TOKENS))}, 4
        ).values()
    row("Generation, tokens a second", f"{TOKENS / peer:.1f}", f"{TOKENS / ours:.1f}", f"{peer / ours:.2f}×")


def training(checkpoint: Checkpoint, model: GPT2LMHeadModel) -> None:
    optimiser = torch.optim.AdamW(model.parameters(), LR, weight_decay=0.0, fused=True)

    def peer_step(batch: np.ndarray) -> float:
        tokens = torch.tensor(batch)
        logits = model(tokens[:-1].view(BATCH, LENGTH), use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[1:])
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        return loss.item()

    data = batches(checkpoint.encode(TEXT.read_text(encoding="utf-8")), BATCH, LENGTH)
    with Trainer(checkpoint, BATCH, LENGTH, LR) as trainer:
        worst = max(abs(trainer.step(batch) - peer_step(batch)) for batch, _ in zip(data, range(STEPS), strict=False))
        row(f"{STEPS} training steps", "", f"losses within {worst:.1e}", "")
        batch = next(data)
        peer, ours = interleaved({"peer": lambda: peer_step(batch), "ours": lambda: trainer.step(batch)}, 5).values()
        row(f"A training step, {BATCH} × {LENGTH}", f"{peer:.2f} s", f"{ours:.2f} s", f"{peer / ours:.2f}×")
        row(
            "Building and compiling that step", "", f"{trainer.seconds['build'] + trainer.seconds['compile']:.1f} s", ""
        )


def first_token(name: str) -> None:
    command = [sys.executable, "-m", "graphflow", "gpt2", "generate", "--prompt", PROMPTS[0], "--model", name]
    for _ in range(2):
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout and process.stdout.read(1)
            seconds = time.perf_counter() - started
            process.kill()
    row("From the command to the first token, warm", "", f"{seconds:.1f} s", "")


if __name__ == "__main__":
    name = sys.argv[1] if sys.argv[1:] else "openai-community/gpt2"
    torch.set_num_threads(THREADS)
    # In evaluation mode there is no dropout.
    reference = GPT2LMHeadModel.from_pretrained(name).eval()
    heading(f"{name}, float32")
    table("Work", "PyTorch", "graphflow", "Ratio")
    generating(Checkpoint(name), reference)
    training(Checkpoint(name), copy.deepcopy(reference))
    first_token(name)
