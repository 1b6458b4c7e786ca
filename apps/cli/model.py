"""`graphflow model`."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import click

import graphflow as gf
from graphflow.apps import extras
from graphflow.apps.cli import options, terminal
from graphflow.apps.cli.generation import show_tokens
from graphflow.apps.cli.options import POSITIVE
from graphflow.apps.cli.runs import PlainCosts, Run, running

if TYPE_CHECKING:
    from graphflow.apps.model import Checkpoint
    from graphflow.apps.model.fitting import Admit, FittedModel

_TOKENS = 64
_SIZE = click.IntRange(1, 2**31 - 1)
#: Without a tokenizer, an estimate takes a token to be this many characters.
_CHARACTERS = 4


class _Job(NamedTuple):
    run: Run
    checkpoint: Checkpoint
    dtype: str
    chips: int | None
    verify: bool
    admit: Admit
    streaming: bool


# There is no --mpi: the weights are loaded, and the results read, by one process.
@click.command()
@click.argument("name", metavar="NAME_OR_FOLDER")
@click.option("--batch", type=_SIZE, metavar="B", help="Examples in the input.  [default: 1, or one a micro-batch]")
@click.option(
    "--length",
    type=_SIZE,
    metavar="T",
    help="Tokens in an example; for a model that takes none, samples of sound or an image's side.  "
    "[default: 128 tokens, 16,000 samples, or the config's image size]",
)
@click.option("--micro-batches", type=POSITIVE, metavar="N", help="Send the batch through the chips in N parts.")
@click.option("--prompt", metavar="TEXT", help="Go on from this text, greedily, with a causal language model.")
@click.option("--tokens", type=_SIZE, metavar="N", help=f"How many to add to the prompt.  [default: {_TOKENS}]")
@options.dtype("float16", "bfloat16", of="Of the weights and activations.")
@options.verify("the results against PyTorch's")
@options.stream_weights
@options.job
def model(
    name: str,
    batch: int | None,
    length: int | None,
    micro_batches: int | None,
    prompt: str | None,
    tokens: int | None,
    dtype: str,
    verify: bool,
    stream_weights: bool | None,
    **shared: Any,
) -> None:
    """See whether a Hugging Face model fits, how fast it is, and which modules cost most.

    It takes a text, vision or audio model, by its name on the hub or from a folder, and makes up an input. --estimate
    needs only config.json. Only safetensors are read, and a model's own code is never run.
    """
    if prompt is None and tokens:
        raise click.UsageError("--tokens are added to a prompt. Give --prompt too.")
    if prompt is not None and (batch or length or micro_batches):
        raise click.UsageError("--prompt is the input, so it cannot be used with --batch, --length or --micro-batches.")
    if stream_weights and micro_batches:
        raise click.UsageError("--micro-batches keeps the weights on the tiles. Leave out --stream-weights.")
    batch = batch or micro_batches or 1
    if batch % (micro_batches or 1):
        raise click.UsageError(f"--batch {batch} cannot be split into {micro_batches} equal micro-batches.")
    extras.require("torch")
    from graphflow.apps.files.pretrained import ModelFiles
    from graphflow.apps.jobs.demands import of_config
    from graphflow.host.ir.streaming import streams

    with running(shared, name=name, dtype=dtype) as run:
        streaming = streams(run.settings.target, stream_weights) and not micro_batches
        admit = partial(run.admit, add_chips=shared["chips"] is None)
        # A download has a progress bar of its own.
        with run.stage.quietly("read"):
            files = run.once(ModelFiles, name)
            demand = of_config(files.settings, 4 if dtype == "float32" else 2)
            admit(demand._replace(on_tiles=0) if streaming else demand)
        run.settings.progress("import PyTorch", None)
        from graphflow.apps.model import Checkpoint

        run.settings.progress("", None)
        job = _Job(run, run.once(Checkpoint, files), dtype, shared["chips"], verify, admit, streaming)
        if prompt is None:
            _forward(job, batch, length, micro_batches)
        else:
            _generate(job, prompt, tokens or _TOKENS)


def _forward(job: _Job, batch: int, length: int | None, micro_batches: int | None) -> None:
    from graphflow.apps.model.checks import output_mismatch, results_in
    from graphflow.apps.model.fitting import FittedModel
    from graphflow.apps.model.inputs import described, example_inputs

    run, bare = job.run, _load(job, weights=False)
    inputs = example_inputs(bare, batch, length)
    run.facts["inputs"] = shapes = described(inputs)
    _admit(job, bare, sum(inputs[name].nbytes for name in shapes), micro_batches or 1)
    run.heading.append("Input       " + ", ".join(f"{name} {shape}" for name, shape in shapes.items()))
    if not run.settings.estimate:
        inputs = example_inputs(module := _load(job, weights=True), batch, length)
    how: dict[str, Any] = {"admit": job.admit, "micro_batches": micro_batches, "stream_weights": job.streaming}
    with FittedModel(bare if run.settings.estimate else module, inputs, job.chips, run.settings, **how) as fitted:
        if run.settings.estimate:
            _estimated(job, fitted, fitted.estimate(), fitted.model.pipeline(**inputs) if micro_batches else None)
        threads = fitted.engine.threads
        with fitted.stage("run"):
            output = fitted.model(**inputs)
        profile, pipeline = fitted.model.profile(), fitted.model.pipeline() if micro_batches else None
    results = results_in(output)
    if odd := [name for name, t in results.items() if t.isnan().any()]:
        run.settings.progress("", None)
        terminal.warn(f"{odd[0]} has NaNs{', perhaps because float16 overflows' * (job.dtype == 'float16')}.")
    if job.verify:
        run.settings.progress("verify", None)
        run.check_verified(profile, output_mismatch(module, inputs, output), "PyTorch's")
    outputs = described(results)
    line = "Output      " + ", ".join(f"{name} {shape}" for name, shape in outputs.items())
    _report(job, PlainCosts(profile, fitted.stage.seconds, threads), {"outputs": outputs}, line, pipeline)


def _generate(job: _Job, prompt: str, tokens: int) -> None:
    from graphflow.apps.files.errors import counted
    from graphflow.apps.model import Generator
    from graphflow.apps.model.checks import token_mismatch
    from graphflow.apps.model.generator import check_prompt

    run, checkpoint, module = job.run, job.checkpoint, _load(job, weights=False, generating=True)
    with run.stage.quietly("read"):
        if run.settings.estimate and checkpoint.tokenizer is None:
            given = [0] * math.ceil(len(prompt) / _CHARACTERS)
            terminal.warn(f"There is no tokenizer, so the prompt is taken to be {counted(len(given), 'token')}.")
        else:
            given = checkpoint.encode(prompt)
    check_prompt(module, given)
    run.facts |= {"prompt": prompt, "prompt_tokens": len(given)}
    _admit(job, module, 0, 1)
    module = module if run.settings.estimate else _load(job, weights=True, generating=True)
    how: dict[str, Any] = {"chips": job.chips, "admit": job.admit, "stream_weights": job.streaming}
    with Generator(module, len(given) + tokens, settings=run.settings, **how) as generator:
        if run.settings.estimate:
            steps = generator.steps(len(given), tokens)
            run.heading.append(f"Text        {counted(steps + 1 - len(given), 'new token')} after {len(given):,}")
            _estimated(job, generator, generator.estimate(steps), steps=steps)
        decode = partial(checkpoint.continuation, given)
        drawn = show_tokens(run, prompt, generator.generate(given, tokens), tokens, decode)
        costs = PlainCosts(generator.profile(), generator.stage.seconds, generator.engine.threads)
    text, made = decode(drawn), counted(len(drawn), "new token")
    if not run.as_json:
        terminal.show_text("\n")
    if len(drawn) < tokens and drawn[-1] not in generator.ends:
        terminal.warn(f"The model's context of {generator.length - 1:,} was full after {made}.")
    if job.verify:
        run.check_verified(costs.profile, token_mismatch(module, generator, given, tokens, drawn), "that of generate")
    line = f"Text        {made} after {len(given):,}"
    _report(job, costs, {"text": text, "tokens": drawn}, line, steps=len(given) + len(drawn) - 1)


def _load(job: _Job, **how: bool) -> Any:
    import torch

    with job.run.stage.quietly("read"):
        return job.checkpoint.load(getattr(torch, job.dtype), **how)


def _admit(job: _Job, bare: Any, input_bytes: int, parts: int) -> None:
    """Before any weight is read. Of a model that has several towers, a call may use only one."""
    from graphflow.apps.jobs.demands import Demand

    weights = list(bare.parameters())
    matrices = 0 if bare.config.sub_configs else sum(each.nbytes for each in weights if each.ndim > 1)
    held = 0 if job.streaming else matrices + input_bytes // parts
    job.admit(Demand(held, 0, sum(each.nbytes for each in weights) + input_bytes, False))
    job.run.facts |= {"class": type(bare).__name__, "parameters": (count := sum(each.numel() for each in weights))}
    job.run.heading.append(f"{job.checkpoint.name}: {type(bare).__name__}, {count:,} parameters in {job.dtype}")


def _estimated(
    job: _Job, fitted: FittedModel, profile: gf.Profile, pipeline: Any = None, steps: int | None = None
) -> None:
    from graphflow.apps.jobs.job import Estimated
    from graphflow.apps.model.answers import answers

    keys, lines = answers(profile, job.chips is None, pipeline, steps)
    job.run.heading += [*lines, ""]
    if not job.run.as_json:
        # The heading has these, and each would get a line of its own.
        job.run.facts.clear()
    raise Estimated(profile, fitted.stage.seconds, keys)


def _report(
    job: _Job, costs: PlainCosts, result: dict[str, Any], line: str, pipeline: Any = None, steps: int | None = None
) -> None:
    from graphflow.apps.model.answers import answers

    keys, lines = answers(costs.profile, job.chips is None, pipeline, steps)
    job.run.settings.progress("", None)
    job.run.write(costs.profile)
    keys |= {"result": result} | ({"verified": True} if job.verify else {})
    job.run.report(costs, keys, [line + ", verified against PyTorch" * job.verify, *lines, ""])
