"""What the commands show: errors, warnings, progress and reports. Standard output carries only the report."""

from __future__ import annotations

import io
import json
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

import graphflow as gf
from graphflow.apps.running import Estimated

#: Work that takes less than this shows no progress bar.
_QUIET_SECONDS = 0.5
MPI_FLAG = "--mpi"


def run_command(command: click.Command, name: str) -> None:
    """Bad usage exits with 2, any other failure with 1, and Ctrl-C with 130."""
    warnings.showwarning = lambda message, *details, **more: warn(str(message))
    try:
        # The ranks join before the options are parsed, so that even a mistake in those is reported once.
        with (joined := _joined_ranks()).together():
            status = _status(command, name, joined)
    except (gf.GraphflowError, click.ClickException, OSError, MemoryError, KeyboardInterrupt) as error:
        status = 130 if isinstance(error, KeyboardInterrupt) else 1
        if gf.Ranks.reports(error):
            click.echo(plain(_message(error)), err=True)
    sys.exit(status)


def ranks() -> gf.Ranks:
    """Those that share the command in hand."""
    return gf.Ranks.of(click.get_current_context().obj)


def _joined_ranks() -> gf.Ranks:
    if MPI_FLAG not in sys.argv[1:]:
        if (copies := gf.Ranks.launched()) > 1:
            warn(f"Each of {copies:,} copies is doing the whole job. {MPI_FLAG} shares spmv, bfs, mst or gemm.")
        return gf.Ranks.of(None)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise click.ClickException(
            f"{MPI_FLAG} needs mpi4py and an MPI library. Install them with: pip install mpi4py mpich\n"
            "On a cluster, leave out mpich and load the site's own MPI."
        ) from None
    if MPI.COMM_WORLD.size == 1 and gf.Ranks.launched() > 1:
        raise click.ClickException("The ranks cannot see each other. Use the launcher of the MPI that mpi4py loads.")
    joined = gf.Ranks.of(MPI.COMM_WORLD)
    if joined.rank:
        sys.stdout = io.StringIO()
        warnings.simplefilter("ignore")
    return joined


def _status(command: click.Command, name: str, joined: gf.Ranks) -> int:
    try:
        return command.main(prog_name=name, standalone_mode=False, obj=joined) or 0
    except click.UsageError as error:
        if joined.rank == 0:
            error.show()
        return error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None


def _message(error: BaseException) -> str:
    match error:
        case KeyboardInterrupt():
            return "Interrupted."
        case OSError():
            return f"Error: {error.filename or 'Output'} cannot be used: {error.strerror or error}."
        case MemoryError() if not isinstance(error, gf.GraphflowError):
            return "Error: This machine ran out of memory. Try a smaller problem."
    return f"Error: {error}"


def warn(message: str) -> None:
    note(f"Warning: {message}")


def note(message: str) -> None:
    print(plain(message), file=sys.stderr)


def plain(text: str) -> str:
    """Text with its control characters escaped, so that a file's name cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float | None], None]]:
    """Gives a function that shows a stage and its fraction done, if there is a terminal and the work is long.

    An empty stage takes the bar away until the next, so that the command can print.
    """
    if not sys.stderr.isatty() or ranks().rank:
        yield lambda stage, fraction: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4)
    task, started = bar.add_task("", total=None), time.monotonic()

    def show(stage: str, fraction: float | None) -> None:
        bar.tasks[0].total = None if fraction is None else 1
        bar.update(task, description=stage, completed=fraction or 0)
        if not stage:
            if bar.live.is_started:
                bar.stop()
        elif time.monotonic() - started > _QUIET_SECONDS:
            bar.start()

    try:
        yield show
    finally:
        show("", None)


def figures(matrix: Any, read_seconds: float, seconds: Mapping[str, float], profile: gf.Profile) -> dict[str, Any]:
    """The JSON keys of the commands that take a matrix."""
    return {"matrix": sizes(matrix)} | costs(read_seconds, seconds, profile)


def sizes(matrix: Any) -> dict[str, int]:
    return {"rows": int(matrix.shape[0]), "cols": int(matrix.shape[1]), "nnz": int(matrix.nnz)}


def costs(read_seconds: float, seconds: Mapping[str, float], profile: gf.Profile) -> dict[str, Any]:
    """The JSON keys that every command has. `seconds` is measured on the host; `model` is modelled."""
    stages = {stage: seconds[stage] for stage in ("build", "compile", "run")}
    return {"seconds": {"read": read_seconds} | stages, "model": modelled(profile)}


def modelled(profile: gf.Profile) -> dict[str, Any]:
    return {
        "target": profile.target.name,
        "chips": profile.target.chips,
        "tiles": profile.target.num_tiles,
        "cycles": profile.cycles.total,
        "seconds": profile.seconds,
        "exchanged_bytes": profile.exchanged_bytes,
        "max_tile_bytes": int(profile.memory_per_tile.max()),
    }


def print_json(report: Mapping[str, Any]) -> None:
    click.echo(json.dumps(report, allow_nan=False))


def finite_or_null(number: float | None) -> float | None:
    """JSON has no infinity or NaN."""
    return number if number is not None and math.isfinite(number) else None


def print_summary(source: str, report: Mapping[str, Any], lines: list[str], profile: gf.Profile, threads: int) -> None:
    """`report` has the keys of `figures`, and `lines` are the command's own results."""
    matrix = report["matrix"]
    entries = "1 entry" if matrix["nnz"] == 1 else f"{matrix['nnz']:,} entries"
    heading = f"{source}: {matrix['rows']:,} x {matrix['cols']:,}, {entries}"
    print_report([heading, *lines], report, profile, threads)


def print_report(lines: list[str], report: Mapping[str, Any], profile: gf.Profile, threads: int) -> None:
    """`report` has the keys of `costs`."""
    times = ", ".join(f"{stage} {seconds:.3g} s" for stage, seconds in report["seconds"].items())
    measured = f"Measured on this host, with {threads} thread{'s' * (threads > 1)}: {times}"
    show("\n".join([*lines, measured, profile.summary()]))


def print_estimate(estimated: Estimated, as_json: bool) -> None:
    profile, seconds = estimated.profile, estimated.seconds
    if as_json:
        report = costs(seconds.get("read", 0.0), seconds, profile)
        print_json(estimated.facts | report | {"estimate": True, "assumptions": profile.assumptions})
    else:
        facts = [f"{key}: {value}" for key, value in estimated.facts.items() if isinstance(value, str)]
        show("\n".join([*facts, profile.summary()]))


def show(text: str) -> None:
    _write(plain(text) + "\n")


def show_text(text: str) -> None:
    """A model's own words, which a file or a pipe gets as they are."""
    _write("\t".join(map(plain, text.split("\t"))) if sys.stdout.isatty() else text)


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "replace").decode(encoding), nl=False, color=True)
