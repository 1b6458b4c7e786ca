"""`graphflow gemm`."""

import numpy as np
import pytest
from support.command import invoke

import graphflow as gf
from graphflow.apps import cli


@pytest.fixture
def gemm(monkeypatch, capsys):
    return lambda *arguments: invoke(cli.main, ["gemm", *arguments], monkeypatch, capsys)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [("float16", []), ("float32", ["--stream", "--block", "16,10,8"]), ("float32", ["--stream", "--no-overlap"])],
)
def test_the_json(gemm, dtype, options):
    report = gemm(50, 70, 33, "--dtype", dtype, "--tiles", 8, "--verify", "--json", *options).json
    assert report["verified"]
    assert set(report["seconds"]) == {"read", "build", "compile", "run"}
    assert report["flops_per_second"]["model"] == 2 * 50 * 70 * 33 / report["model"]["seconds"]
    assert ("streamed" in report["plan"]) == bool(options)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--stream"]])
def test_partial_sums_in_float16_verify_and_are_quicker(gemm, options):
    job = 48, 1500, 40, "--dtype", "float16", "--tiles", 8, "--verify", "--json", *options
    wide, narrow = (gemm(*job, "--partials", each).json for each in ("float32", "float16"))
    assert narrow["verified"] and "float16 partial sums" in narrow["plan"] and "partial" not in wide["plan"]
    assert narrow["model"]["cycles"] < wide["model"]["cycles"]


def test_the_summary(gemm):
    output = gemm(40, 40, 40).out
    assert "Plan: float32 matmul" in output
    assert "TFLOP/s modelled" in output


def test_verify_catches_a_wrong_product(gemm, monkeypatch):
    read = gf.Engine.read
    monkeypatch.setattr(gf.Engine, "read", lambda engine, t: read(engine, t) + np.float32(0.01))
    result = gemm(40, 40, 40, "--verify")
    assert (result.code, "does not match NumPy" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([0, 1, 1], 2, "'M'"),
        ([9, 9, 9, "--partials", "float16"], 2, "needs --dtype float16"),
        ([9, 9, 9, "--block", "4,4,4"], 2, "need --stream"),
        ([9, 9, 9, "--stream", "--block", "4,4"], 2, "three sizes"),
        ([10**6] * 3, 1, "elements in all"),
        ([99, 99, 99, "--tiles", 2, "--bytes-per-tile", 16384], 1, "chips would hold it"),
        ([99, 99, 99, "--tiles", 2, "--bytes-per-tile", 16384, "--stream", "--block", "99,99,99"], 1, "would fit"),
    ],
)
def test_bad_input_gets_one_message(gemm, arguments, code, message):
    result = gemm(*arguments)
    assert (result.code, result.out, message in result.err) == (code, "", True)
