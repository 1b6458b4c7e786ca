"""`graphflow bfs`."""

from __future__ import annotations

from typing import Any

import click

from graphflow.apps.cli import terminal
from graphflow.apps.cli.options import MATRIX_HELP, loaded, matrix_options


@click.command(epilog=MATRIX_HELP)
@click.option("--source", "start", type=int, default=0, show_default=True, metavar="NODE", help="The first node.")
@matrix_options
def bfs(source: str, start: int, output: str | None, as_json: bool, **machine: Any) -> None:
    """Find every node's distance by breadth-first search.

    Entry (i, j) is the edge i → j, and nodes count from 0. The output has each distance, or -1 if there is no path.
    """
    from graphflow.apps.bfs import breadth_first_search
    from graphflow.apps.files import write_vector

    with loaded(source, output, **machine) as (matrix, read_seconds, settings):
        result = breadth_first_search(matrix, start, settings=settings)
    if output is not None:
        write_vector(output, result.distances)

    report = terminal.figures(matrix, read_seconds, result.seconds, result.profile)
    report |= {"source": start, "threads": result.threads, "result": {"reached": result.reached, "depth": result.depth}}
    if as_json:
        terminal.print_json(report)
    else:
        line = f"Node {start:,} reaches {result.reached:,} of {len(result.nodes):,} nodes, to depth {result.depth:,}"
        terminal.print_summary(source, report, [line], result.profile, result.threads)
