"""`graphflow gpt2`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from graphflow.apps.cli import terminal
from graphflow.apps.cli.options import POSITIVE, F, choice, running, target_options
from graphflow.apps.running import Estimated, Settings, save_profile

if TYPE_CHECKING:
    from graphflow.apps.gpt2.loaded import LoadedModel
    from graphflow.apps.gpt2.training import Trainer

Model = TypeVar("Model", bound="LoadedModel")
#: The largest text that `train` reads.
_MOST_CHARACTERS = 1 << 28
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
        report = _Report(settings, dtype, machine["chips"], as_json)
        checkpoint = Checkpoint(model)
        given = checkpoint.encode(prompt)
        build = partial(Generator, checkpoint, len(given), tokens, temperature=temperature, top_k=top_k or None)
        with report.load(build) as generator:
            drawn: list[int] = []
            shown = ""
            for token in generator.generate(given, tokens, seed):
                drawn.append(token)
                if as_json:
                    settings.progress("generate", len(drawn) / tokens)
                else:
                    settings.progress("", None)
                    # A character may take several tokens, and until its last the text ends in a replacement mark.
                    text = prompt + checkpoint.decode(drawn).rstrip("\ufffd")
                    terminal.show_text(text[len(shown) :])
                    shown = text
        settings.progress("", None)
        if not as_json:
            terminal.show_text((prompt + checkpoint.decode(drawn))[len(shown) :] + "\n")
        made = _counted(len(drawn), "new token")
        if len(drawn) < tokens:
            terminal.warn(f"The model's context of {checkpoint.config.n_positions:,} was full after {made}.")
        results = {"prompt": prompt, "text": checkpoint.decode(drawn), "tokens": drawn}
        report.finish(generator, results, f"{made} after a prompt of {len(given):,}")


@gpt2.command()
@click.argument("source", metavar="FILE")
@click.option("--steps", type=_COUNT, default=10, show_default=True, metavar="N", help="Updates, one a batch.")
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
    from graphflow.apps.gpt2 import Checkpoint, Trainer, batches
    from graphflow.apps.gpt2.checkpoint import check_folder

    if save is not None:
        check_folder(save)
    with running(**machine) as settings:
        report = _Report(settings, dtype, machine["chips"], as_json)
        text, checkpoint = _read_text(source), Checkpoint(model)
        data = batches(checkpoint.encode(text, most=max(1, steps) * batch * length + 1), batch, length)
        with report.load(partial(Trainer, checkpoint, batch, length, lr, steps=steps)) as trainer:
            with nullcontext() if save is None else _saving(trainer, save, settings):
                for step in range(steps):
                    last = f", loss {trainer.losses[-1]:.4f}" if step else ""
                    settings.progress(f"step {step + 1:,} of {steps:,}{last}", step / steps)
                    loss = trainer.step(next(data))
                    if not as_json:
                        settings.progress("", None)
                        terminal.show(f"Step {step + 1:,}: loss {loss:.4f}")
            line = f"{_counted(steps, 'step')} of {batch:,} x {length:,} tokens"
            results = {"losses": trainer.losses, "batch": batch, "length": length}
            report.finish(trainer, results, line if save is None else f"{line}, saved in {save}")


@contextmanager
def _saving(trainer: Trainer, folder: str, settings: Settings) -> Iterator[None]:
    """Saves when the block ends, or on Ctrl-C. An untrained model must not then replace what the folder holds."""
    try:
        yield
        settings.progress("save", None)
        trainer.save(folder)
    except KeyboardInterrupt:
        settings.progress("", None)
        if trainer.losses:
            trainer.save(folder)
            terminal.note(f"Saved the model after step {len(trainer.losses):,} in {folder}.")
        else:
            terminal.note("No step had finished, so nothing was saved.")
        raise


def _read_text(source: str) -> str:
    from graphflow.apps.files import InputError

    try:
        with Path(source).open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
    except UnicodeDecodeError:
        text = None
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror}.") from None
    # UTF-16 with no byte-order mark can pass for UTF-8 that is full of NULs.
    if text is None or "\0" in text:
        raise InputError(f"{source} is not UTF-8 text, or has NUL bytes. Save it as plain UTF-8.")
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"{source} is over the limit of {_MOST_CHARACTERS:,} characters. Train on a part of it.")
    return text


class _Report:
    """What both commands say of the chips and the costs. The time until `load` counts as reading."""

    def __init__(self, settings: Settings, dtype: str, chips: int | None, as_json: bool) -> None:
        self._settings, self._dtype, self._chips, self._as_json = settings, dtype, chips, as_json
        self._started, self._read_seconds = time.perf_counter(), 0.0

    def load(self, build: Callable[..., Model]) -> Model:
        self._read_seconds = time.perf_counter() - self._started
        try:
            model = build(dtype=self._dtype, chips=self._chips, settings=self._settings)
        except Estimated as estimated:
            estimated.seconds["read"], estimated.facts["dtype"] = self._read_seconds, self._dtype
            if not self._as_json:
                estimated.facts["target"] = self._on(estimated.profile.target.chips)
            raise
        if not self._as_json:
            self._settings.progress("", None)
            terminal.note(f"Running on {self._on(model.chips)}.")
        return model

    def finish(self, model: LoadedModel, results: dict[str, Any], line: str) -> None:
        profile, seconds, threads = model.engine.profile(), model.seconds, model.engine.threads
        save_profile(profile, self._settings)
        self._settings.progress("", None)
        report = results | {"dtype": self._dtype, "threads": threads}
        report |= terminal.costs(self._read_seconds + seconds["read"] + seconds["write"], seconds, profile)
        if self._as_json:
            terminal.print_json(report)
        else:
            terminal.print_report(["", f"{line}, on {self._on(model.chips)}"], report, profile, threads)

    def _on(self, chips: int) -> str:
        return _counted(chips, "chip") + ", the fewest that hold the model" * (self._chips is None)


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
