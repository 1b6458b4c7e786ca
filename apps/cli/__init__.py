"""The `graphflow` command. Each subcommand imports its application only when it runs, so that `--help` is quick."""

from __future__ import annotations

import click

import graphflow as gf
from graphflow.apps.cli.bfs import bfs
from graphflow.apps.cli.gemm import gemm
from graphflow.apps.cli.gpt2 import gpt2
from graphflow.apps.cli.mlir import mlir
from graphflow.apps.cli.mst import mst
from graphflow.apps.cli.report import report
from graphflow.apps.cli.spmv import spmv
from graphflow.apps.cli.terminal import run_command


@click.group(
    commands=[gemm, spmv, bfs, mst, gpt2, mlir, report], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(gf.__version__, prog_name="graphflow")
def graphflow() -> None:
    """Run a job on a modelled tiled processor, and see what the chip would have spent."""


def main() -> None:
    run_command(graphflow, "graphflow")
