"""The files that a command names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os.path import realpath
from pathlib import PurePath
from typing import Any

import click

import graphflow as gf
from graphflow.apps.cli import mpi, terminal

# The parameters that name files. A result may take the place of the values that it came from.
_KEPT, _REPLACEABLE = ("source", "compare", "target"), ("vector", "rhs", "inputs")
_WRITTEN = "output", "save", "profile", "csv", "html", "trace"


def check_paths(given: Mapping[str, Any] | None = None) -> None:
    """Fails before any long work if a file cannot be written, or would overwrite another that the command names.

    `given` are the command's parameters.
    """
    from graphflow.apps.files import check_writable

    given = given or click.get_current_context().params
    taken, replaceable = ({realpath(name) for _, name in _named(given, kind)} for kind in (_KEPT, _REPLACEABLE))
    for option, name in _named(given, _WRITTEN):
        if realpath(name) in (taken if option == "output" else taken | replaceable):
            raise click.UsageError(
                f"{terminal.plain(name)} is named twice, and would be overwritten. Give --{option} a file of its own."
            )
        taken.add(realpath(name))
    # --save is a folder, which gpt2 checks.
    for _, name in _named(given, ("target",)) if given.get("save") else ():
        if (path := PurePath(realpath(name))).parent == PurePath(realpath(given["save"])) and path.suffix != ".toml":
            raise click.UsageError(f"--save might overwrite {terminal.plain(name)}. Give it a name that ends in .toml.")
    files = [name for option, name in _named(given, _WRITTEN) if option != "save"]
    mpi.ranks().from_first(lambda: list(map(check_writable, files)))


def write_all(files: Mapping[str | None, Callable[[str], object]]) -> None:
    """Calls each function with its file's name, if that was given. One full disk does not cost the other files."""
    from graphflow.apps.files import InputError
    from graphflow.apps.files.writing import writing

    failures, written = [], []
    for name, write in files.items():
        try:
            if name is not None:
                with writing(name):
                    write(name)
                written.append(f"{name} was written.")
        except InputError as error:
            failures.append(str(error))
    if failures:
        raise InputError(" ".join(failures + written))


def text_writer(text: Callable[[], str]) -> Callable[[str], None]:
    """For `write_all`. The text is made only if its file is wanted."""

    def write(name: str) -> None:
        with gf.open_output(name) as stream:
            stream.write(text().encode(errors="backslashreplace"))

    return write


@contextmanager
def reading(name: str) -> Iterator[None]:
    """For a file that the readers of `apps.files` do not open."""
    from graphflow.apps.files import InputError

    try:
        yield
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from None


def _named(given: Mapping[str, Any], parameters: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for parameter in parameters:
        names = given.get(parameter)
        for name in [names] if isinstance(names, str) else names or ():
            if parameter != "target" or name.lower() not in gf.Target.PRESETS:
                yield parameter, name
