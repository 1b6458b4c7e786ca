"""The argument and options that the matrix commands share, and the work that goes with them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os.path import realpath
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

import click

import graphflow as gf
from graphflow.apps.cli.terminal import MPI_FLAG, print_estimate, progress_bar, ranks, sizes
from graphflow.apps.running import Estimated, Settings

F = TypeVar("F", bound=Callable[..., Any])
_NEED_A_RUN = "verify", "output", "save"
_FILES = "source", "vector", "output", "save"
POSITIVE = click.IntRange(min=1)

MATRIX_HELP = """
MATRIX is a Matrix Market file (.mtx, also .gz, .bz2 or SuiteSparse's .tar.gz), a SciPy .npz or a dense .npy, or is
generated: poisson2d:N, poisson3d:N or random:N:PER_ROW.
"""


def choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


def _profile_file(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    if name is not None:
        from graphflow.apps.files import check_writable

        if PurePath(name).suffix.lower() not in gf.Profile.SUFFIXES:
            raise click.BadParameter("the file's name must end in .json, .html or .txt.")
        ranks().from_first(lambda: check_writable(name))
    return name


profile_option = click.option(
    "--profile", metavar="FILE", callback=_profile_file, help="Write the profile: .json, .html or .txt."
)
estimate_option = click.option(
    "--estimate", is_flag=True, help="Work out the profile without allocating or running anything."
)
mpi_option = click.option(
    MPI_FLAG, is_flag=True, expose_value=False, help="Share the tiles between the ranks that mpiexec or srun started."
)


def target_options(command: F) -> F:
    """Adds `as_json`, and the options that `running` takes."""
    decorators = [
        click.option("--target", type=choice("mk1", "mk2", "bow"), default="mk2", show_default=True, help="The chip."),
        click.option("--tiles", type=POSITIVE, metavar="N", help="Tiles on each chip."),
        click.option(
            "--chips", type=POSITIVE, metavar="N", help="Chips.  [default: 1; for gpt2, the fewest that hold it]"
        ),
        click.option("--bytes-per-tile", type=POSITIVE, metavar="N", help="Memory of each tile."),
        click.option("--threads", type=POSITIVE, metavar="N", help="Host threads.  [default: every core]"),
        profile_option,
        estimate_option,
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def matrix_options(command: F) -> F:
    """Adds `source` and `output` to the target's options. `loaded` takes them."""
    output = click.option("--output", metavar="FILE", help="Write the result: .npy, or otherwise text.")
    return click.argument("source", metavar="MATRIX")(output(mpi_option(target_options(command))))


@contextmanager
def running(
    target: str = "mk2",
    tiles: int | None = None,
    chips: int | None = None,
    bytes_per_tile: int | None = None,
    threads: int | None = None,
    profile: str | None = None,
    estimate: bool = False,
) -> Iterator[Settings]:
    """The settings that the options ask for. Progress is shown inside the `with` block, and an estimate ends there.

    So does every MPI rank but the first, which alone reports and writes files.
    """
    given = click.get_current_context().params
    if estimate and (needless := [name for name in _NEED_A_RUN if given.get(name)]):
        raise click.UsageError(f"--estimate runs nothing, so it cannot be used with --{needless[0]}.")
    if profile and realpath(profile) in [realpath(given[name]) for name in _FILES if isinstance(given.get(name), str)]:
        raise click.UsageError("--profile needs a file of its own, and would overwrite another that is named here.")
    overrides = {"tiles_per_chip": tiles, "chips": chips, "bytes_per_tile": bytes_per_tile}
    machine = getattr(gf.Target, target)(**{name: value for name, value in overrides.items() if value is not None})
    try:
        with progress_bar() as progress:
            yield Settings(machine, threads, progress=progress, profile=profile, estimate=estimate, comm=ranks())
    except Estimated as estimated:
        print_estimate(estimated, given.get("as_json", True))
        click.get_current_context().exit()
    if ranks().rank:
        click.get_current_context().exit()


class Loaded(NamedTuple):
    matrix: Any
    read_seconds: float
    settings: Settings


@contextmanager
def loaded(source: str, output: str | None = None, *, by_rows: bool = False, **machine: Any) -> Iterator[Loaded]:
    """`running`, with the matrix read by rank 0. The options are checked first, before any long work.

    With `by_rows`, a generated matrix stays a row source, and the other ranks get None for a file's.
    """
    from graphflow.apps.files import check_writable, read_matrix
    from graphflow.apps.files.reading import generator_named

    if output is not None:
        ranks().from_first(lambda: check_writable(output))
    with running(**machine) as settings:
        settings.progress("read", None)
        started = time.perf_counter()
        matrix: Any = ranks().from_first(lambda: generator_named(source) if by_rows else read_matrix(source))
        with ranks().together():
            if matrix is None and ranks().rank == 0:
                matrix = read_matrix(source)
        read_seconds = time.perf_counter() - started
        try:
            yield Loaded(matrix, read_seconds, settings)
        except Estimated as estimated:
            if matrix is not None:
                estimated.seconds["read"], estimated.facts["matrix"] = read_seconds, sizes(matrix)
            raise
