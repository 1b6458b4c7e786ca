"""`matrix-ipu-calc`: the options and output of the Poplar program of that name, for the scripts that call it."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

import click
import numpy as np

from graphflow.apps.cli import terminal
from graphflow.apps.cli.options import choice, estimate_option, loaded, profile_option

_TIMINGS = {
    "copy": ["write"],
    "execution": ["run"],
    "copy_back": ["read_back"],
    "graph_compilation": ["build", "compile"],
}
_CONFIG = "debug", "verbose", "seed", "permutate", "own_reducer", "model"
_log = logging.getLogger("graphflow")


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--matrix", "source", required=True, metavar="FILE", help="Any matrix that graphflow reads.")
@click.option("-e", "--experiment", type=choice("spmv", "bfs", "prims"), default="spmv", show_default=True)
@click.option(
    "-r", "--rounds", type=click.IntRange(0, 2**62), default=1, show_default=True, metavar="N", help="Rounds of spmv."
)
@click.option("--seed", type=int, default=0, show_default=True, metavar="N", help="The seed of --permutate.")
@click.option("--permutate", is_flag=True, help="Shuffle the rows and columns first.")
@click.option("--own-reducer", is_flag=True, help="Use a plain reduction codelet in place of the tuned one.")
@click.option("--model", is_flag=True, help="Run on the model. That is always so.")
@click.option("-d", "--debug", is_flag=True, help="Run in checked mode.")
@click.option("-v", "--verbose", is_flag=True, help="Log each stage to standard error.")
@profile_option
@estimate_option
def matrix_ipu_calc(
    source: str, experiment: str, rounds: int, profile: str | None, estimate: bool, **config: Any
) -> None:
    """Run an experiment on a matrix, and print its timings as one JSON object.

    The timings are microseconds on the host, except ipu_report, which is modelled seconds.
    """
    from graphflow import apps

    if config["verbose"]:
        logging.basicConfig(format="%(message)s")
        _log.setLevel(logging.DEBUG)
    with loaded(source, profile=profile, estimate=estimate) as (matrix, _, settings):
        settings = replace(settings, mode="checked" if config["debug"] else "fast")
        if config["verbose"]:
            settings = replace(settings, progress=lambda stage, _: _log.info("Stage: %s", stage))
        matrix, first_node = shuffled(matrix, config["seed"]) if config["permutate"] else (matrix, 0)
        options = {"reducer": "plain" if config["own_reducer"] else "tuned", "settings": settings}
        if experiment == "spmv":
            result = apps.repeated_spmv(matrix, None, rounds, partition="grid", **options)
        elif experiment == "bfs":
            result = apps.breadth_first_search(matrix, first_node, **options)
        else:
            result = apps.minimum_spanning_forest(matrix, "prim", **options)

    timings = {name: round(1e6 * sum(result.seconds[stage] for stage in stages)) for name, stages in _TIMINGS.items()}
    terminal.print_json(
        {
            "matrix": source,
            "rounds": rounds,
            "experiment": experiment,
            "config": {name: config[name] for name in _CONFIG},
            "timings": timings | {"ipu_report": result.profile.seconds},
        }
    )


def shuffled(matrix: Any, seed: int) -> tuple[Any, int]:
    """The matrix shuffled, and where its first row went. A square one stays the same graph, with its nodes renamed."""
    # NumPy takes no negative seed.
    random, (height, width) = np.random.default_rng(seed % 2**64), matrix.shape
    rows = random.permutation(height)
    columns = rows if height == width else random.permutation(width)
    return matrix[rows][:, columns].sorted_indices(), int(rows.argmin()) if height else 0


def main() -> None:
    terminal.run_command(matrix_ipu_calc, "matrix-ipu-calc")
