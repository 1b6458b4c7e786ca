"""`graphflow gpt2`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from graphflow.apps.cli import terminal
from graphflow.apps.cli.options import POSITIVE, F, choice, running, target_options
from graphflow.apps.running import Settings, save_profile

if TYPE_CHECKING:
    from graphflow.apps.gpt2.loaded import LoadedModel

#: The largest text that `train` reads.
_MOST_BYTES = 1 << 28
_COUNT, _RATE = click.IntRange(min=0), click.FloatRange(min=0)


@click.group()
def gpt2() -> None:
    """Generate text with GPT-2 on the tiles, or fine-tune it."""


def _model_options(command: F) -> F:
    model = click.option(
        "--model",
        default="openai-community/gpt2",
        show_default=True,
        metavar="NAME",
        help="A name on the Hugging Face hub, or a folder.",
    )
    dtype = click.option(
        "--dtype", type=choice("float32", "float16"), default="float32", show_default=True, help="Of the weights."
    )
    return model(dtype(target_options(command)))


@gpt2.command()
@click.option("--prompt", required=True, metavar="TEXT", help="The text to go on from.")
@click.option("--tokens", type=_COUNT, default=64, show_default=True, metavar="N", help="How many to add.")
@click.option("--temperature", type=_RATE, default=1.0, show_default=True, metavar="T", help="0 is greedy.")
@click.option("--top-k", type=_COUNT, default=0, metavar="K", help="Draw from the K likeliest tokens.  [default: all]")
@click.option("--seed", type=int, metavar="S", help="Makes the draws repeatable.")
@_model_options
def generate(
    prompt: str,
    tokens: int,
    temperature: float,
    top_k: int,
    seed: int | None,
    model: str,
    dtype: str,
    as_json: bool,
    **machine: Any,
) -> None:
    """Go on from a prompt, and print the text as it comes."""
    from graphflow.apps.gpt2 import Checkpoint, Generator

    with running(**machine) as settings:
        started = time.perf_counter()
        checkpoint = Checkpoint(model)
        given = checkpoint.encode(prompt)
        read_seconds = time.perf_counter() - started
        options: dict[str, Any] = {"temperature": temperature, "top_k": top_k or None, "dtype": dtype}
        with Generator(
            checkpoint, len(given), tokens, **options, chips=machine["chips"], settings=settings
        ) as generator:
            drawn: list[int] = []
            shown = ""
            for token in generator.generate(given, tokens, seed):
                drawn.append(token)
                if not as_json:
                    settings.progress("", None)
                    # A character may take several tokens, and until its last the text ends in a replacement mark.
                    text = prompt + checkpoint.decode(drawn).rstrip("\ufffd")
                    terminal.show_text(text[len(shown) :])
                    shown = text
        if not as_json:
            terminal.show_text((prompt + checkpoint.decode(drawn))[len(shown) :] + "\n")
        if len(drawn) < tokens:
            terminal.warn(
                f"The model's context of {checkpoint.config.n_positions:,} was full after {len(drawn):,} new tokens."
            )
        report = {"prompt": prompt, "text": checkpoint.decode(drawn), "tokens": drawn, "dtype": dtype}
        line = f"{len(drawn):,} tokens after a prompt of {len(given):,}"
        _finish(generator, settings, report, line, read_seconds, machine["chips"], as_json)


@gpt2.command()
@click.argument("source", metavar="FILE")
@click.option("--steps", type=_COUNT, default=10, show_default=True, metavar="N")
@click.option("--batch", type=POSITIVE, default=4, show_default=True, metavar="B", help="Sequences in a step.")
@click.option("--length", type=POSITIVE, default=64, show_default=True, metavar="T", help="Tokens in a sequence.")
@click.option("--lr", type=_RATE, default=1e-4, show_default=True, metavar="RATE", help="The learning rate.")
@click.option("--save", metavar="DIR", help="Write the model there at the end, or on Ctrl-C.")
@_model_options
def train(
    source: str,
    steps: int,
    batch: int,
    length: int,
    lr: float,
    save: str | None,
    model: str,
    dtype: str,
    as_json: bool,
    **machine: Any,
) -> None:
    """Fine-tune on a UTF-8 text file, with AdamW."""
    from graphflow.apps.gpt2 import Checkpoint, Trainer
    from graphflow.apps.gpt2.checkpoint import check_folder
    from graphflow.apps.gpt2.training import batches

    if save is not None:
        check_folder(save)
    with running(**machine) as settings:
        started = time.perf_counter()
        text, checkpoint = _read_text(source), Checkpoint(model)
        data = batches(checkpoint.encode(text), batch, length)
        read_seconds = time.perf_counter() - started
        with Trainer(
            checkpoint, batch, length, lr, steps=steps, dtype=dtype, chips=machine["chips"], settings=settings
        ) as trainer:
            try:
                for step in range(steps):
                    last = f", loss {trainer.losses[-1]:.4f}" if step else ""
                    settings.progress(f"step {step + 1:,} of {steps:,}{last}", step / steps)
                    loss = trainer.step(next(data))
                    if not as_json:
                        settings.progress("", None)
                        terminal.show(f"Step {step + 1:,}: loss {loss:.4f}")
            except KeyboardInterrupt:
                if save is not None and trainer.losses:
                    trainer.save(save)
                    click.echo(
                        terminal.plain(f"Saved the model after step {len(trainer.losses):,} in {save}."), err=True
                    )
                raise
            if save is not None:
                settings.progress("save", None)
                trainer.save(save)
        report = {"losses": trainer.losses, "batch": batch, "length": length, "dtype": dtype}
        line = f"{steps:,} steps of {batch:,} x {length:,} tokens" + f", saved in {save}" * (save is not None)
        _finish(trainer, settings, report, line, read_seconds, machine["chips"], as_json)


def _read_text(source: str) -> str:
    from graphflow.apps.files import InputError

    try:
        with Path(source).open(encoding="utf-8-sig") as file:
            text = "".join(
                block for block, _ in zip(iter(lambda: file.read(_MOST_BYTES >> 8), ""), range(257), strict=False)
            )
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.")
    if len(text) > _MOST_BYTES:
        raise InputError(f"{source} is over the limit of {_MOST_BYTES:,} characters. Train on a part of it.")
    return text


def _finish(
    loaded: LoadedModel,
    settings: Settings,
    report: dict[str, Any],
    line: str,
    read_seconds: float,
    chips: int | None,
    as_json: bool,
) -> None:
    profile, seconds = loaded.engine.profile(), loaded.seconds
    save_profile(profile, settings)
    settings.progress("", None)
    report |= terminal.costs(read_seconds + seconds["read"] + seconds["write"], seconds, profile)
    report["threads"] = loaded.engine.threads
    if as_json:
        terminal.print_json(report)
        return
    count = profile.target.chips
    lines = ["", f"{line}, on {count} chip{'s' * (count > 1)}" + ", the fewest that hold the model" * (chips is None)]
    terminal.print_report(lines, report, profile, loaded.engine.threads)
