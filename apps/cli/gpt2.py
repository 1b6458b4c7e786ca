"""`graphflow gpt2`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from graphflow.apps import extras
from graphflow.apps.cli import options, terminal
from graphflow.apps.cli.generation import show_tokens
from graphflow.apps.cli.options import POSITIVE
from graphflow.apps.cli.paths import reading
from graphflow.apps.cli.runs import PlainCosts, Run, running

if TYPE_CHECKING:
    from graphflow.apps.gpt2.loaded import LoadedModel
    from graphflow.apps.gpt2.trainer import Trainer
    from graphflow.apps.jobs.job import Settings

Model = TypeVar("Model", bound="LoadedModel")
#: The largest text that `train` reads.
_MOST_CHARACTERS = 1 << 28
_COUNT, _RATE = click.IntRange(min=0), click.FloatRange(min=0)


@click.group()
def gpt2() -> None:
    """Generate text with GPT-2 on the tiles, or fine-tune it."""


# There is no --mpi: tokens and losses reach the host through streams, which only the first rank would hear.
_model_job = options.together(
    click.option(
        "--model",
        default="openai-community/gpt2",
        show_default=True,
        metavar="NAME",
        help="A name on the Hugging Face hub, or a folder.",
    ),
    options.dtype("float16", of="Of the weights."),
    options.job,
)


@gpt2.command()
@click.option("--prompt", required=True, metavar="TEXT", help="The text to go on from.")
@click.option("--tokens", type=_COUNT, default=64, show_default=True, metavar="N", help="How many to add.")
@click.option("--temperature", type=_RATE, default=1.0, show_default=True, metavar="T", help="0 is greedy.")
@click.option("--top-k", type=_COUNT, default=0, metavar="K", help="Draw from the K likeliest tokens.  [default: all]")
@click.option("--seed", type=int, metavar="S", help="Makes the draws repeatable.")
@_model_job
def generate(
    prompt: str,
    tokens: int,
    temperature: float,
    top_k: int,
    seed: int | None,
    model: str,
    **job: Any,
) -> None:
    """Go on from a prompt, and print the text as it comes."""
    extras.require("gpt2")
    from graphflow.apps.files.errors import counted
    from graphflow.apps.gpt2 import Checkpoint, Generator
    from graphflow.apps.jobs.demands import of_generation

    with running(job, prompt=prompt, dtype=job["dtype"]) as run:
        with run.stage.quietly("read"):
            checkpoint = run.once(Checkpoint, model)
            given = checkpoint.encode(prompt)
        run.admit(of_generation(checkpoint.config, job["dtype"], len(given), tokens), add_chips=job["chips"] is None)
        build = partial(Generator, checkpoint, len(given), tokens, temperature=temperature, top_k=top_k or None)
        with _load(build, run, job) as generator:
            drawn = show_tokens(run, prompt, generator.generate(given, tokens, seed), tokens, checkpoint.decode)
        made = counted(len(drawn), "new token")
        if len(drawn) < tokens:
            terminal.warn(f"The model's context of {checkpoint.config.n_positions:,} was full after {made}.")
        run.write(generator.engine.profile())
        result = {"text": checkpoint.decode(drawn), "tokens": drawn}
        _report(generator, run, job, result, f"{made} after a prompt of {len(given):,}")


@gpt2.command()
@click.argument("source", metavar="FILE")
@click.option("--steps", type=_COUNT, default=10, show_default=True, metavar="N", help="Updates, one a batch.")
@click.option("--batch", type=POSITIVE, default=4, show_default=True, metavar="B", help="Sequences in a step.")
@click.option("--length", type=POSITIVE, default=64, show_default=True, metavar="T", help="Tokens in a sequence.")
@click.option("--lr", type=_RATE, default=1e-4, show_default=True, metavar="RATE", help="The learning rate.")
@click.option("--save", metavar="DIR", help="Write the model there at the end, or on Ctrl-C.")
@_model_job
def train(
    source: str,
    steps: int,
    batch: int,
    length: int,
    lr: float,
    save: str | None,
    model: str,
    **job: Any,
) -> None:
    """Fine-tune on a UTF-8 text file, with AdamW."""
    extras.require("gpt2")
    from graphflow.apps.files.errors import counted
    from graphflow.apps.gpt2 import Checkpoint, Trainer, batches
    from graphflow.apps.gpt2.checkpoint import check_folder
    from graphflow.apps.jobs.demands import of_training

    if save is not None:
        check_folder(save)
    with running(job, batch=batch, length=length, dtype=job["dtype"]) as run:
        settings = run.settings
        with run.stage.quietly("read"):
            text, checkpoint = run.once(_read_text, source), run.once(Checkpoint, model)
            run.admit(of_training(checkpoint.config, batch * length, steps), add_chips=job["chips"] is None)
            data = batches(checkpoint.encode(text, most=max(1, steps) * batch * length + 1), batch, length)
        with _load(partial(Trainer, checkpoint, batch, length, lr, steps=steps), run, job) as trainer:
            with nullcontext() if save is None else _saving_on_interrupt(trainer, save, settings):
                for step in range(steps):
                    last = f", loss {trainer.losses[-1]:.4f}" if step else ""
                    settings.progress(f"step {step + 1:,} of {steps:,}{last}", step / steps)
                    loss = trainer.step(next(data))
                    if not run.as_json:
                        settings.progress("", None)
                        terminal.show(f"Step {step + 1:,}: loss {loss:.4f}")
            settings.progress("save", None)
            run.write(trainer.engine.profile(), {save: trainer.save})
            line = f"{counted(steps, 'step')} of {batch:,} x {length:,} tokens"
            _report(trainer, run, job, {"losses": trainer.losses}, line if save is None else f"{line}, saved in {save}")


@contextmanager
def _saving_on_interrupt(trainer: Trainer, folder: str, settings: Settings) -> Iterator[None]:
    """An untrained model must not replace what the folder holds."""
    try:
        yield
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
        with reading(source), Path(source).open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
    except UnicodeDecodeError:
        text = None
    # UTF-16 with no byte-order mark can pass for UTF-8 that is full of NULs.
    if text is None or "\0" in text:
        raise InputError(f"{source} is not UTF-8 text, or has NUL bytes. Save it as plain UTF-8.")
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"{source} is over the limit of {_MOST_CHARACTERS:,} characters. Train on a part of it.")
    return text


def _load(build: Callable[..., Model], run: Run, job: dict[str, Any]) -> Model:
    from graphflow.apps.jobs.job import Estimated

    try:
        model = build(dtype=job["dtype"], chips=job["chips"], settings=run.settings)
    except Estimated as estimated:
        run.heading.append(f"target: {_chips(estimated.profile.target.chips, job)}")
        raise
    if not run.as_json:
        run.settings.progress("", None)
        terminal.note(f"Running on {_chips(model.chips, job)}.")
    return model


def _report(model: LoadedModel, run: Run, job: dict[str, Any], result: dict[str, Any], line: str) -> None:
    # The weights are read as they are written to the tiles.
    seconds = model.seconds | {"read": model.seconds["read"] + model.seconds["write"]}
    costs = PlainCosts(model.engine.profile(), seconds, model.engine.threads)
    run.settings.progress("", None)
    run.report(costs, result | {"result": result}, ["", f"{line}, on {_chips(model.chips, job)}"])


def _chips(count: int, job: dict[str, Any]) -> str:
    from graphflow.apps.files.errors import counted

    return counted(count, "chip") + ", the fewest that hold the model" * (job["chips"] is None)
