"""GRAPHFLOW_PROFILE."""

import gc
import shutil
import subprocess
import sys
import weakref

import numpy as np
import pytest
from support.small import bump, ints, step

import graphflow as gf


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHFLOW_PROFILE", str(tmp_path / "new" / "profiles"))
    monkeypatch.setattr("sys.argv", ["somewhere/train.v2.py"])
    return tmp_path / "new" / "profiles"


def engine_after(runs):
    graph = gf.Graph(gf.Target.mk2(tiles_per_chip=2))
    x = ints(graph, [0])
    program = gf.Sequence(step(graph, bump, x=x), gf.Copy(x, graph.add_output_stream("out", np.int32, 1)))
    engine = gf.Engine(graph, program, "python")
    engine.connect_stream("out", lambda values: None)
    for _ in range(runs):
        engine.run()
    return engine


def saved(folder):
    return {path.stem: gf.Profile.load(path).steps[0].runs for path in folder.glob("*.json")}


def test_each_engine_saves_once_when_it_is_closed(folder):
    first, second = engine_after(1), engine_after(2)
    assert saved(folder) == {}
    second.close()
    second.close()
    with pytest.raises(ZeroDivisionError), first:
        raise ZeroDivisionError
    del first, second
    assert saved(folder) == {"train.v2-1": 2, "train.v2-2": 1}
    assert sorted(path.suffix for path in folder.iterdir()) == [".html", ".html", ".json", ".json"]


@pytest.mark.parametrize("end", ["closed", "dropped", "dropped in a cycle"])
def test_it_does_not_keep_an_engines_memory(folder, end):
    engine = engine_after(3)
    storage = weakref.ref(engine._runtime.storage)
    if end == "closed":
        engine.close()
    else:
        if end == "dropped in a cycle":
            engine.connect_stream("out", lambda values, engine=engine: None)
        del engine
        gc.collect()
    assert saved(folder) == {"train.v2-1": 3} and storage() is None


def test_a_script_that_fails_without_closing(folder, tmp_path):
    script = "import graphflow as gf\nengine = gf.Engine(gf.Graph(), gf.Abort('stop'))\nengine.run()\n"
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "__main__.py").write_text(script)
    done = subprocess.run([sys.executable, "-m", "package"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "Aborted" in done.stderr.splitlines()[-1]
    assert saved(folder) == {"package-1": 0}


def test_a_program_that_does_not_fit_is_saved_and_an_estimate_is_not(folder):
    graph = gf.Graph(gf.Target.mk2(tiles_per_chip=2))
    gf.estimate(graph, gf.Sequence())
    graph.set_tile_mapping(graph.add_variable(np.int8, 10**6), 1)
    with pytest.raises(gf.TileMemoryError):
        gf.Engine(graph, gf.Sequence())
    assert [gf.Profile.load(path).fits for path in folder.glob("*.json")] == [False]


def test_a_bad_folder_fails_before_the_work_and_only_warns_after_it(folder):
    engine = engine_after(1)
    shutil.rmtree(folder)
    with pytest.warns(UserWarning, match="not saved"):
        engine.close()
    folder.touch()
    with pytest.raises(gf.ProfileError, match="GRAPHFLOW_PROFILE"):
        engine_after(0)
