"""Programs and commands under mpiexec."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.command import invoke

from graphflow.apps.cli import main

HERE = Path(__file__).parent
MPIEXEC = Path(sys.executable).with_name("mpiexec")
COMMAND = ["-c", "from graphflow.apps.cli import main; main()"]


def launch(ranks, *arguments, cwd=None):
    if not MPIEXEC.exists():
        pytest.skip("the mpich package is not installed")
    path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    command = [MPIEXEC, "-n", str(ranks), sys.executable, "-P", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": path}
    # The limit only turns a hang into a failure.
    return subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd, timeout=400)


@pytest.mark.parametrize(
    ("ranks", "names"),
    [
        (2, "random_graphs random_loops applications reads_writes_and_errors"),
        (3, "random_graphs sparse_matrices different_graphs"),
    ],
)
def test_ranks_give_what_one_process_does(ranks, names):
    done = launch(ranks, HERE / "on_ranks.py", *names.split())
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr[-4000:]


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
    done = launch(2, "-m", "support.chain", name)
    assert done.returncode != 0
    assert (done.stdout + done.stderr).count(message) == 1, done.stderr


@pytest.mark.parametrize(
    "job",
    ["spmv random:500:4 -r 3 --output y.npy", "bfs poisson2d:9 --output y.npy", "gemm 24 40 16 --verify"],
)
def test_commands_report_once_and_the_same(job, tmp_path, monkeypatch, capsys):
    arguments = [*job.split(), "--tiles", "4", "--json"]
    shared = launch(2, *COMMAND, *arguments, "--mpi", "--profile", "p.json", cwd=tmp_path)
    assert (shared.returncode, shared.stderr) == (0, "")
    assert (tmp_path / "p.json").exists()
    outputs = [np.load(path).tobytes() for path in tmp_path.glob("y.npy")]
    monkeypatch.chdir(tmp_path)
    assert json.loads(shared.stdout)["model"] == invoke(main, arguments, monkeypatch, capsys).json["model"]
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
    done = launch(2, *COMMAND, *job.split(), "--mpi", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count(message)) == (status, "", 1), done.stderr
    assert "Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["bad.mtx"]


def test_the_flag_without_the_extra_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    code, _, err = invoke(main, ["spmv", "poisson2d:3", "--mpi"], monkeypatch, capsys)
    assert (code, "pip install mpi4py" in err) == (1, True)


def test_a_launcher_without_the_flag_gets_a_warning(monkeypatch, capsys):
    monkeypatch.setenv("PMI_SIZE", "4")
    code, _, err = invoke(main, ["gemm", "4", "4", "4", "--estimate"], monkeypatch, capsys)
    assert (code, "Each of 4 copies" in err, "--mpi" in err) == (0, True, True)
