"""How a command ends: its exit code, and the one message of a failure."""

from __future__ import annotations

import sys
import warnings
from contextlib import nullcontext

import click

import graphflow as gf
from graphflow.apps.cli import mpi, terminal
from graphflow.apps.cli.interrupts import INTERRUPTED


def run_command(command: click.Command) -> None:
    """Bad usage exits with 2, any other failure with 1, and Ctrl-C with 130."""
    warnings.showwarning = lambda message, *details, **more: terminal.warn(str(message))
    ranks = None
    try:
        # The ranks join before the options are parsed, so that even a mistake in those is reported once.
        ranks = mpi.join() if mpi.FLAG in sys.argv[1:] else None
        with ranks.together() if ranks else nullcontext():
            status = _status(command, ranks)
    except (gf.GraphflowError, click.ClickException, OSError, MemoryError, KeyboardInterrupt) as error:
        status = INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
        if ranks is None or ranks.reports(error):
            terminal.note(_message(error))
    sys.exit(status)


def _status(command: click.Command, ranks: gf.Ranks | None) -> int:
    try:
        return command.main(prog_name=command.name, standalone_mode=False, obj=ranks) or 0
    except click.UsageError as error:
        if ranks is None or ranks.rank == 0:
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
