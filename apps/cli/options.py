"""The argument and options that the matrix commands share, and the work that goes with them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import click

import graphflow as gf
from graphflow.apps.cli.terminal import progress_bar
from graphflow.apps.running import Settings

F = TypeVar("F", bound=Callable[..., Any])
_POSITIVE = click.IntRange(min=1)

MATRIX_HELP = """
MATRIX is a Matrix Market file (.mtx, also .gz, .bz2 or SuiteSparse's .tar.gz), a SciPy .npz or a dense .npy, or is
generated: poisson2d:N, poisson3d:N or random:N:PER_ROW.
"""


def choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


def matrix_options(command: F) -> F:
    """Adds `source`, `output`, `as_json`, and the target's options, which `loaded` takes."""
    decorators = [
        click.argument("source", metavar="MATRIX"),
        click.option("--output", metavar="FILE", help="Write the result: .npy, or otherwise text."),
        click.option("--target", type=choice("mk1", "mk2", "bow"), default="mk2", show_default=True, help="The chip."),
        click.option("--tiles", type=_POSITIVE, metavar="N", help="Tiles on each chip."),
        click.option("--chips", type=_POSITIVE, metavar="N", help="Chips.  [default: 1]"),
        click.option("--bytes-per-tile", type=_POSITIVE, metavar="N", help="Memory of each tile."),
        click.option("--threads", type=_POSITIVE, metavar="N", help="Host threads.  [default: every core]"),
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


class Loaded(NamedTuple):
    matrix: Any
    read_seconds: float
    settings: Settings


@contextmanager
def loaded(
    source: str,
    output: str | None = None,
    target: str = "mk2",
    tiles: int | None = None,
    chips: int | None = None,
    bytes_per_tile: int | None = None,
    threads: int | None = None,
) -> Iterator[Loaded]:
    """Checks the options before any long work, reads the matrix, and shows progress inside the `with` block."""
    from graphflow.apps.files import check_writable, read_matrix

    overrides = {"tiles_per_chip": tiles, "chips": chips, "bytes_per_tile": bytes_per_tile}
    machine = getattr(gf.Target, target)(**{name: value for name, value in overrides.items() if value is not None})
    if output is not None:
        check_writable(output)
    with progress_bar() as progress:
        progress("read", None)
        started = time.perf_counter()
        matrix = read_matrix(source)
        yield Loaded(matrix, time.perf_counter() - started, Settings(machine, threads, progress=progress))
