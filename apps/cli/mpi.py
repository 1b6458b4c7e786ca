"""The MPI ranks that share a command. The first alone prints and writes files."""

from __future__ import annotations

import io
import sys
import warnings

import click

import graphflow as gf
from graphflow.apps import extras
from graphflow.apps.cli import terminal

FLAG = "--mpi"


def join() -> gf.Ranks:
    """Those that a launcher has started."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise click.ClickException(
            f"{FLAG} needs graphflow's mpi extra and an MPI library. {extras.how_to_install('mpi')} mpich\n"
            "On a cluster, load the site's own MPI, and pip install mpi4py alone."
        ) from None
    if MPI.COMM_WORLD.size == 1 and gf.Ranks.launched() > 1:
        raise click.ClickException("The ranks cannot see each other. Use the launcher of the MPI that mpi4py loads.")
    joined = gf.Ranks.of(MPI.COMM_WORLD)
    if joined.rank:
        sys.stdout = io.StringIO()
        warnings.simplefilter("ignore")
    return joined


def ranks() -> gf.Ranks:
    """Those that share the command in hand, which without the flag is this process alone."""
    return gf.Ranks.of(click.get_current_context().obj)


def warn_of_copies() -> None:
    context = click.get_current_context()
    if context.obj is None and (copies := gf.Ranks.launched()) > 1:
        can_share = any(FLAG in option.opts for option in context.command.params)
        remedy = f"Add {FLAG} to share it." if can_share else "This command cannot be shared between ranks."
        terminal.warn(f"Each of {copies:,} copies is doing the whole job. {remedy}")
