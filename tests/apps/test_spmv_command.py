"""`graphflow spmv`."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from support.command import invoke

import graphflow as gf
from graphflow.apps import cli
from graphflow.apps.files import read_matrix


@pytest.fixture
def spmv(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(matrix, *options):
        if not isinstance(matrix, str):
            np.save("a.npy", matrix)
            matrix = "a.npy"
        return invoke(cli.main, ["spmv", matrix, *options], monkeypatch, capsys)

    return run


@pytest.mark.parametrize("rounds", [0, 1, 2, 5])
def test_rounds_and_the_json(spmv, rounds):
    start = np.arange(36.0) % 5
    np.savetxt("x.txt", start)
    report = spmv("poisson2d:6", "-r", rounds, "--vector", "x.txt", "--output", "y.npy", "--verify", "--json").json
    np.testing.assert_array_equal(
        np.load("y.npy"), np.linalg.matrix_power(read_matrix("poisson2d:6").toarray(), rounds) @ start
    )
    assert (report["matrix"], report["rounds"]) == ({"rows": 36, "cols": 36, "nnz": 156}, rounds)
    assert set(report["seconds"]) == {"read", "build", "compile", "run"}
    assert report["model"]["seconds"] == report["model"]["cycles"] / 1.325e9
    assert report["model"]["exchanged_bytes"] == rounds * spmv("poisson2d:6", "--json").json["model"]["exchanged_bytes"]


def test_the_target_options(spmv):
    model = spmv("random:500:4", "--target", "MK1", "--tiles", 3, "--chips", 2, "--threads", 1, "--json").json["model"]
    assert (model["tiles"], model["seconds"]) == (6, model["cycles"] / 1.6e9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("eigenvalue", [3, -3, 1 + 3j])
def test_power_iteration_finds_the_eigenvalue(spmv, eigenvalue, dtype):
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((20, 20)))[0]
    matrix = basis @ np.diag([eigenvalue, *np.linspace(-1, 2, 19)]) @ basis.T
    options = ["--normalize", "-r", 80, "--dtype", dtype, "--output", "x.npy", "--verify", "--json"]
    result = spmv(matrix, *options).json["result"]
    assert result["settled"]
    assert complex(result["eigenvalue"], result.get("eigenvalue_imag", 0)) == pytest.approx(eigenvalue, rel=1e-5)
    assert abs(np.load("x.npy") @ basis[:, 0]) == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("matrix", [[[0, 1], [4, 0]], [[0, 1], [0, 0]]])
def test_power_iteration_says_when_it_fails(spmv, matrix):
    result = spmv(matrix, "--normalize", "-r", 50, "--verify")
    assert (result.code, "did not converge" in result.out) == (0, True)


def test_complex_and_rectangular_matrices(spmv):
    matrix, start = np.array([[1 + 2j, 0, 3], [0, -1j, 1]]), np.array([1, 1j, 2 - 1j])
    np.save("x.npy", start)
    for a in (matrix, matrix.real):
        assert spmv(a, "--vector", "x.npy", "--output", "y.npy", "--verify").code == 0
        np.testing.assert_array_equal(np.load("y.npy"), a @ start)


def test_overflow_names_the_remedy(spmv):
    result = spmv([[1e20, 0], [0, 1]], "-r", 2, "--json", "--verify")
    assert result.json["rounds"] == 2
    assert "--normalize or --dtype float64" in result.err
    assert spmv([[1e20, 0], [0, 1]], "-r", 2, "--dtype", "float64").err == ""


@pytest.mark.parametrize("options", [[], ["--normalize"]])
def test_verify_catches_a_wrong_result(spmv, monkeypatch, options, tmp_path):
    read = gf.Engine.read
    monkeypatch.setattr(gf.Engine, "read", lambda engine, t: read(engine, t) * np.float32(1.001))
    result = spmv("random:100:5", "-r", 3, "--verify", "--output", "y.txt", *options)
    assert (result.code, "does not match SciPy: in round 1" in result.err) == (1, True)
    assert not (tmp_path / "y.txt").exists()


def test_the_number_of_chips_named_is_enough(spmv):
    options = ["poisson2d:60", "--tiles", 4, "--bytes-per-tile", 12_000]
    chips = int(re.search(r"(\d+) chips would hold it", spmv(*options).err)[1])
    assert [spmv(*options, "--chips", n).code for n in (chips - 1, chips)] == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["absent.mtx"], 1, "absent.mtx"),
        (["poisson2d:3", "--vector", "short.npy"], 1, "has 2 values, and the matrix has 9 columns"),
        (["wide.npz", "-r", 2], 1, "square"),
        (["huge.npz"], 1, "--dtype float64"),
        (["poisson2d:3", "--output", "absent/y.txt"], 1, "absent"),
        (["poisson2d:3", "--bytes-per-tile", 100], 1, "No number of chips"),
        (["poisson2d:3", "--bytes-per-tile", 5130], 1, "Raise --bytes-per-tile"),
        (["poisson2d:3", "--chips", 10**9], 1, "at most"),
        (["poisson2d:3", "-r", -1], 2, "--rounds"),
        (["poisson2d:3", "--partition", "best"], 2, "--partition"),
    ],
)
def test_bad_input_gets_one_message(spmv, arguments, code, message):
    np.save("short.npy", [1, 2])
    sp.save_npz("wide.npz", sp.eye_array(2, 3))
    sp.save_npz("huge.npz", sp.eye_array(2) * 1e100)
    result = spmv(*arguments, "--json")
    assert (result.code, result.out, result.err.count("Error")) == (code, "", 1)
    assert message in result.err
