"""Programs and commands under mpiexec."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from support.command import invoke, launch

from graphflow.apps.cli import main

HERE = Path(__file__).parent
MPIEXEC = Path(sys.executable).with_name("mpiexec")
COMMAND = ["-c", "from graphflow.apps.cli import main; main()"]


def on_ranks(ranks, *arguments, cwd=None):
    path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    return launch(MPIEXEC, "-n", ranks, sys.executable, "-P", *arguments, cwd=cwd, PYTHONPATH=path)


@pytest.mark.parametrize(
    ("ranks", "names"),
    [
        (2, "random_graphs random_loops applications reads_writes_and_errors"),
        pytest.param(3, "random_graphs blocks_in_bands sparse_matrices different_graphs", marks=pytest.mark.slow),
        (2, "messages_in_pieces freed_communicators mpi_failures counts_that_depend_on_data"),
        pytest.param(2, "messages_over_2_gib", marks=pytest.mark.slow),
    ],
)
def test_ranks_give_what_one_process_does(ranks, names):
    done = on_ranks(ranks, HERE / "on_ranks.py", *names.split())
    assert (done.code, done.out) == (0, "done\n"), done.err[-4000:]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("uncaught_error", "CodeletError: "),
        ("exited", "rank 1 has exited"),
        ("own_error", "KeyError: 'missing'"),
        ("killed", "BAD TERMINATION"),
    ],
)
def test_one_rank_ends_them_all_with_one_message(name, message):
    done = on_ranks(2, "-m", "support.chain", name)
    assert done.code != 0
    assert (done.out + done.err).count(message) == 1, done.err


@pytest.mark.parametrize(
    "job",
    ["spmv random:500:4 -r 3 --output y.npy", "bfs poisson2d:9 --output y.npy", "gemm 24 40 16 --verify"],
)
def test_commands_report_once_and_the_same(job, tmp_path, monkeypatch, capsys):
    arguments = [*job.split(), "--tiles", "4", "--json"]
    shared = on_ranks(2, *COMMAND, *arguments, "--mpi", "--profile", "p.json", cwd=tmp_path)
    assert (shared.code, shared.err) == (0, "")
    assert (tmp_path / "p.json").exists()
    outputs = [np.load(path).tobytes() for path in tmp_path.glob("y.npy")]
    monkeypatch.chdir(tmp_path)
    assert json.loads(shared.out)["model"] == invoke(main, arguments, monkeypatch, capsys).json["model"]
    assert outputs == [np.load(path).tobytes() for path in tmp_path.glob("y.npy")]


@pytest.mark.parametrize(
    ("job", "status", "message"),
    [
        ("spmv bad.mtx --output y.npy", 1, "Error: bad.mtx"),
        ("spmv poisson2d:200 --tiles 2 --bytes-per-tile 400000 --output y.npy", 1, "chips would hold it"),
        ("spmv poisson2d:3 --rounds many", 2, "Invalid value"),
    ],
)
def test_a_failing_command_says_why_once(job, status, message, tmp_path):
    (tmp_path / "bad.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 1\n3 1 1\n")
    done = on_ranks(2, *COMMAND, *job.split(), "--mpi", cwd=tmp_path)
    assert (done.code, done.out, done.err.count(message)) == (status, "", 1), done.err
    assert "Traceback" not in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["bad.mtx"]


def test_the_flag_without_the_extra_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    code, _, err = invoke(main, ["spmv", "poisson2d:3", "--mpi"], monkeypatch, capsys)
    assert (code, "pip install mpi4py" in err) == (1, True)


def test_a_launcher_without_the_flag_gets_a_warning(monkeypatch, capsys):
    monkeypatch.setenv("PMI_SIZE", "4")
    code, _, err = invoke(main, ["gemm", "4", "4", "4", "--estimate"], monkeypatch, capsys)
    assert (code, "Each of 4 copies" in err, "--mpi" in err) == (0, True, True)
