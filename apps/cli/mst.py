"""`graphflow mst`."""

from __future__ import annotations

from typing import Any

import click
import numpy as np

from graphflow.apps.cli import terminal
from graphflow.apps.cli.options import MATRIX_HELP, choice, loaded, matrix_options


@click.command(epilog=MATRIX_HELP)
@click.option("--algorithm", type=choice("boruvka", "prim"), default="boruvka", show_default=True)
@matrix_options
def mst(source: str, algorithm: str, output: str | None, as_json: bool, **machine: Any) -> None:
    """Find a minimum spanning forest.

    An edge exists if either direction is stored, at the smaller weight. The output has a row "i j weight" for each
    edge, and nodes count from 0.
    """
    from graphflow.apps.files import write_vector
    from graphflow.apps.files.errors import counted
    from graphflow.apps.mst import minimum_spanning_forest

    with loaded(source, output, **machine) as (matrix, read_seconds, settings):
        result = minimum_spanning_forest(matrix, algorithm, settings=settings)
    if output is not None:
        # As objects, the nodes are written as integers beside their weights. A .npy file has to be of one dtype.
        dtype = np.float64 if output.lower().endswith(".npy") else object
        write_vector(output, np.column_stack([result.edges.astype(dtype), result.weights]))

    edges, weight = len(result.edges), result.weight
    report = terminal.figures(matrix, read_seconds, result.seconds, result.profile)
    report |= {"algorithm": algorithm, "threads": result.threads}
    report["result"] = {"edges": edges, "weight": terminal.finite_or_null(weight), "trees": result.trees}
    if as_json:
        terminal.print_json(report)
    else:
        line = f"{counted(edges, 'edge')} in {counted(result.trees, 'tree')}, of weight {weight:.15g}, by {algorithm}"
        terminal.print_summary(source, report, [line], result.profile, result.threads)
