import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from support.graph_cases import matrix_of, random_matrix

from graphflow import apps
from graphflow.apps.cli.experiments import matrix_ipu_calc, shuffled

DEFAULTS = {"debug": False, "verbose": False, "seed": 0, "permutate": False, "own_reducer": False, "model": False}


def calc(*arguments):
    result = CliRunner().invoke(matrix_ipu_calc, ["--matrix", "poisson2d:5", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def as_a_process(*arguments):
    script = "from graphflow.apps.cli.matrix_ipu_calc import main; main()"
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("experiment", ["spmv", "bfs", "prims"])
def test_the_report(experiment):
    report = calc("-e", experiment, "-r", "3")
    timings = report.pop("timings")
    assert report == {"matrix": "poisson2d:5", "rounds": 3, "experiment": experiment, "config": DEFAULTS}
    assert 0 < timings.pop("ipu_report") < 1
    assert timings.keys() == {"copy", "execution", "copy_back", "graph_compilation"}
    assert all(type(value) is int for value in timings.values())


def test_the_options_reach_the_experiment(monkeypatch):
    calls, search = [], apps.breadth_first_search

    def spy(*arguments, **options):
        calls.append((arguments, options))
        return search(*arguments, **options)

    monkeypatch.setitem(vars(apps), "breadth_first_search", spy)
    report = calc("-e", "bfs", "--seed", "-7", "--permutate", "--own-reducer", "--model", "-d")
    assert report["config"] == dict.fromkeys(DEFAULTS, True) | {"seed": -7, "verbose": False}
    (((_, source), options),) = calls
    assert (options["reducer"], options["settings"].mode) == ("plain", "checked")
    assert source == shuffled(matrix_of(25, [], []), -7)[1]


def test_shuffling_renames_the_nodes_and_keeps_stored_zeros():
    matrix = random_matrix(1, 50)
    matrix.setdiag(np.arange(1, 51))
    result, first = shuffled(matrix, 3)
    order = result.diagonal().astype(int) - 1
    assert order[first] == 0 and order.tolist() != sorted(order)
    assert (result.toarray() == matrix.toarray()[order][:, order]).all()
    assert result.nnz == matrix.nnz > matrix.count_nonzero()
    assert (shuffled(matrix, 3)[0] != result).nnz == 0 < (shuffled(matrix, 4)[0] != result).nnz
    assert shuffled(matrix[:20], 3)[0].shape == (20, 50)


def test_verbose_logs_only_to_standard_error():
    done = as_a_process("--matrix", "poisson2d:5", "-e", "bfs", "-v")
    assert json.loads(done.stdout)["config"]["verbose"]
    assert "Stage: compile" in done.stderr
