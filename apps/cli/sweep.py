"""`graphflow sweep`."""

from __future__ import annotations

import io
import json
import shlex
import warnings
from collections.abc import Hashable, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import Any

import click

import graphflow as gf
from graphflow.apps.cli import mpi, options, terminal
from graphflow.apps.cli.paths import check_paths, text_writer, write_all
from graphflow.apps.cli.runs import target_changes
from graphflow.apps.cli.trials import Trial

#: A command's options that a sweep has no use for.
_NEED_A_RUN, _NEED_ONE_DESIGN = ("verify", "output", "save"), ("profile", "print_ir")


def _varied(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, list[Any]]:
    vary: dict[str, list[Any]] = {}
    for text in given:
        name, _, listed = (part.strip() for part in text.partition("="))
        if name in vary:
            raise click.BadParameter(f"{terminal.plain(name)} is varied twice. Give all its values at once.")
        vary[name] = [each.strip() for each in listed.split(",")]
        if not name or not all(vary[name]):
            raise click.BadParameter(f"give a field and its values, as in chips=1,2,4; not {text!r}.")
        if listed.startswith("[") and name not in ("target", "name"):
            try:
                vary[name] = json.loads(f"[{listed}]")
            except (ValueError, RecursionError):
                raise click.BadParameter(f"give lists as in tile_rows=[1,2],[1,2,3]; not {text!r}.") from None
    return vary


@click.command(context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@click.option(
    "--vary",
    metavar="FIELD=A,B,C",
    multiple=True,
    required=True,
    callback=_varied,
    help="A field of the target, or target itself, and its values. Give it again for another field.",
)
@click.option("--csv", metavar="FILE", help="Write the rows as CSV.")
@click.option("--html", metavar="FILE", help="Write a page that plots them.")
@click.option("--processes", type=options.POSITIVE, metavar="N", help="Designs at a time.  [default: every core]")
@options.as_json
@click.argument("command", metavar="COMMAND ...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_context
def sweep(
    context: click.Context,
    vary: dict[str, list[Any]],
    csv: str | None,
    html: str | None,
    processes: int | None,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Estimate a command on every combination of some changes to its target.

    There may be 10,000 combinations. After Ctrl-C, the rows that are finished are still reported.

    \b
    graphflow sweep --vary target=mk2,wormhole --vary chips=1,2 -- gemm 99 99 99
    """
    inner = _parsed(context, command)
    job, inputs = inner.params, dict[Hashable, Any]()
    check_paths(job | {"csv": csv, "html": html, "target": [job["target"], *vary.get("target", ())]})
    mpi.warn_of_copies()

    def changes(target: gf.Target) -> dict[str, Any]:
        # A command picks the fewest chips only if it is given none.
        return {"estimate": True, "chips": target.chips if "chips" in vary else job["chips"]}

    result = gf.sweep(
        lambda graph: _estimate(Trial([graph.target], inputs), inner, changes(graph.target)),
        vary,
        target=job["target"],
        fixed=target_changes(job),
        processes=processes or job["threads"],
        prepare=lambda targets: _read(Trial(targets, inputs), inner, changes(targets[0])),
    )
    if not result.complete and all(row["status"] == "impossible" for row in result):
        # An empty sweep must not replace the files of an earlier one.
        raise KeyboardInterrupt
    try:
        write_all({csv: text_writer(result.csv), html: text_writer(lambda: result.html(shlex.join(command)))})
    finally:
        (click.echo if as_json else terminal.show)(result.json() if as_json else str(result))
    if not result.complete:
        raise KeyboardInterrupt
    if failed := sum(row["status"] == "failed" for row in result):
        raise click.ClickException(f"{failed:,} of {len(result):,} designs failed.")


def _parsed(context: click.Context, words: Sequence[str]) -> click.Context:
    inner, rest = context.find_root(), list(words)
    command = inner.command
    while isinstance(group := command, click.Group):
        if not rest:
            raise click.UsageError(f"Name one of the commands of {group.name}: {', '.join(group.commands)}.", context)
        name, found, rest = group.resolve_command(inner, rest)
        command = found or group
        if isinstance(command, click.Group):
            inner = click.Context(command, inner, name)
    if not any(option.name == "estimate" for option in command.params):
        raise click.UsageError(f"{command.name} runs no job, so it cannot be swept.", context)
    inner = command.make_context(name, list(rest), parent=inner)
    if given := [name for name in _NEED_A_RUN if inner.params.get(name)] + ["mpi"] * (mpi.FLAG in rest):
        raise click.UsageError(f"A sweep runs nothing, so it cannot be used with --{given[0]}.", context)
    if given := [name.replace("_", "-") for name in _NEED_ONE_DESIGN if inner.params.get(name)]:
        raise click.UsageError(f"--{given[0]} is for one design. Use it without sweep, and with --estimate.", context)
    if inner.params["as_json"] and not context.params["as_json"]:
        raise click.UsageError("Put the sweep's --json before the command.", context)
    return inner


class _InputRead(BaseException):
    """Nothing in a command catches it."""


def _read(trial: Trial, context: click.Context, changes: dict[str, Any]) -> None:
    """Takes the command as far as its build. The workers then inherit its input and its imports."""
    with terminal.progress_bar(shown=True) as show, suppress(_InputRead, gf.CapacityError):

        def progress(stage: str, fraction: float | None) -> None:
            if stage == "build":
                raise _InputRead
            show(stage, fraction)

        trial.progress = progress
        trial.call(context, **changes)


def _estimate(trial: Trial, context: click.Context, changes: dict[str, Any]) -> gf.Profile:
    from graphflow.apps.jobs.job import Estimated

    said = io.StringIO()
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(said):
            trial.call(context, **changes)
    except Estimated as estimated:
        return estimated.profile
    finally:
        # The sweep gives each warning once, however many designs have it.
        for line in said.getvalue().splitlines():
            if line.startswith(terminal.WARNING):
                warnings.warn(line.removeprefix(terminal.WARNING), stacklevel=1)
    raise click.ClickException(f"{context.command.name} gave no estimate.")
