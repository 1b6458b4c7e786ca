"""Every example runs. Each checks its own result."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import graphflow as gf

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("[0-9]*.py")), ids=lambda script: script.stem)
def test_example_runs(script, capsys):
    names = runpy.run_path(str(script), run_name="__main__")
    assert names["__doc__"]
    assert capsys.readouterr().out


@pytest.mark.parametrize(("side", "steps"), [(2, 1), (7, 2), (12, 0), (24, 3)])
def test_the_stencil_can_be_imported_and_built_at_other_sizes(side, steps):
    heat = runpy.run_path(str(EXAMPLES / "07_heat_stencil.py"))
    graph, program, plate = heat["build"](side, steps, gf.Target.mk2(tiles_per_chip=9))
    start = np.random.default_rng(0).random((side, side), np.float32)
    with gf.Engine(graph, program, mode="checked") as engine:
        engine.write(plate, start)
        engine.run()
        np.testing.assert_array_equal(engine.read(plate), heat["with_numpy"](start, steps))
