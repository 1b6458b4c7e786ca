import csv
import io
import itertools
import json
import os
import signal
import time
from dataclasses import asdict

import numpy as np
import pytest

import graphflow as gf
from graphflow import host
from graphflow.host import sizing
from graphflow.sweeps import progress, workers

SMALL = gf.Target.mk2(tiles_per_chip=4)


def mirror(graph, size=4096):
    x, y = (graph.add_variable(np.float32, (graph.target.num_tiles, size), name) for name in "xy")
    for variable in x, y:
        graph.set_tile_mapping(variable, np.arange(len(x))[:, None])
    return gf.Copy(x[::-1], y)


def test_rows_are_the_estimates_in_the_order_of_the_combinations():
    vary = {"target": ["mk1", gf.Target.wormhole()], "chips": np.array([2, 1]), "clock_hz": ["1 GHz", 2e9]}
    rows = gf.sweep(lambda graph: mirror(graph, 100), vary, fixed={"tiles_per_chip": 6, "chips": 3}, processes=3)
    combinations = itertools.product(["mk1", "wormhole"], [2, 1], [1e9, 2e9])
    assert rows.complete and rows.fields == tuple(vary)
    for row, (name, chips, clock) in zip(rows, combinations, strict=True):
        graph = gf.Graph(getattr(gf.Target, name)(tiles_per_chip=6, chips=chips, clock_hz=clock))
        profile = gf.estimate(graph, mirror(graph, 100))
        assert row == asdict(profile.cycles) | {
            **{"target": name, "chips": chips, "clock_hz": clock, "tiles": 6 * chips},
            **{"fits": True, "status": "fits", "reason": "", "caveats": list(profile.caveats)},
            **{"cycles": profile.cycles.total, "seconds": profile.seconds},
            "max_tile_bytes": profile.memory_per_tile.max(),
        }
    assert json.loads(rows.json())["rows"] == rows.rows


def test_a_profile_may_be_returned_and_no_remedy_is_sought(monkeypatch):
    monkeypatch.setattr(sizing, "advice", None)
    x = np.zeros(4096, np.float32)
    vary = {"bytes_per_tile": ["6 KiB", "1 MiB"], "op_cycles.sin": ["10", 40]}
    rows = gf.sweep(lambda graph: host.jit(np.sin, target=graph.target).estimate(x), vary, target=SMALL, processes=1)
    assert [row["fits"] for row in rows] == [False, False, True, True]
    assert rows[0]["max_tile_bytes"] > 6144 and rows[0]["seconds"] is rows[0]["cycles"] is rows[0]["sync"] is None
    assert rows[3]["compute"] - rows[2]["compute"] == pytest.approx(30 * 1024, rel=0.02)


def test_a_profile_of_another_target_is_noticed():
    with pytest.warns(UserWarning, match="another target") as caught:
        gf.sweep(lambda _: gf.estimate(graph := gf.Graph(SMALL), mirror(graph)), {"sync_cycles": [1, 2]})
    assert len(caught) == 1


def test_too_little_dram_does_not_fit():
    def build(graph):
        a, b = host.add_streamed_inputs(graph, np.float32, (64, 64), (64, 64), "c")
        host.streamed_matmul(graph, program := gf.Sequence(), a, b)
        return program

    (row,) = gf.sweep(build, {"dram_bytes": ["4 KiB"]}, target=gf.Target.wormhole(tiles_per_chip=2))
    assert row["fits"] is False and "DRAM" in row["reason"] and row["seconds"] is None


def test_an_impossible_design_is_named():
    with pytest.warns(UserWarning, match="target=wormhole tiles_per_chip=100 is impossible"):
        rows = gf.sweep(mirror, {"target": ["wormhole", "mk2"], "tiles_per_chip": ["4", "100"]})
    assert [row["status"] for row in rows] == ["fits", "impossible", "fits", "fits"]
    assert rows[1]["tiles_per_chip"] == 100 and rows[1]["fits"] is None and rows[1]["reason"]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"clok_hz": [1e9]}, "Did you mean clock_hz"),
        ({"op_cycles.sine": [1]}, r"Did you mean op_cycles\.sin"),
        ({"op_cycles": [1]}, "one of its rows"),
        ({"chips": [1, 2], "clock_hz": ["1 GHz", "2 GB"]}, "clock_hz=2 GB is impossible.*cannot be in 'GB'"),
        ({"chips": [1, 0]}, "chips=0 is impossible"),
        ({"chips": 2}, "a list of values"),
        ({"target": "mk2"}, "a list of values"),
        ({"target": ["mk3"]}, "The presets are"),
        ({"target": [3]}, "A target is"),
        ({"chips": []}, "no values"),
        ({}, "a dict of fields"),
        ({"chips": range(1, 102), "sync_cycles": range(100)}, "10,000 combinations, and this has 10,100"),
        ({"chips": itertools.count(1)}, "10,000 combinations"),
    ],
)
def test_mistakes_are_refused_before_any_work(vary, message, monkeypatch):
    monkeypatch.delattr(os, "fork")
    with pytest.raises(gf.GraphError, match=message):
        gf.sweep(mirror, vary)


def test_a_failure_or_a_death_costs_only_its_row():
    def build(graph):
        if graph.target.chips == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return {1: mirror, 4: mirror, 5: lambda graph: os._exit(3)}[graph.target.chips](graph)

    with pytest.warns(UserWarning, match="chips=2 failed.*2 more"):
        rows = gf.sweep(build, {"chips": range(1, 6)}, target=SMALL, processes=2)
    assert [row["fits"] for row in rows] == [True, None, None, True, None]
    assert "killed" in rows[1]["reason"] and rows[2]["reason"] == "KeyError: 3" and "exit code 3" in rows[4]["reason"]


def test_a_function_that_always_fails_raises():
    with pytest.raises(ZeroDivisionError) as caught:
        gf.sweep(lambda graph: 1 / 0, {"chips": [1, 2]})
    assert "1 / 0" in caught.value.__notes__[0]


def test_a_design_that_runs_out_of_memory_beside_others_is_tried_again(tmp_path):
    def build(graph):
        if graph.target.chips == 2 and not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            raise MemoryError
        return mirror(graph)

    assert all(row["fits"] for row in gf.sweep(build, {"chips": [1, 2, 3]}, target=SMALL, processes=2))


def test_workers_share_the_tasks_and_give_way_when_memory_is_short(monkeypatch):
    workers.share(lambda task: os.getpid(), range(3), 3, ran := {}, lambda: None)
    assert len(set(ran.values()) - {os.getpid()}) == 3
    monkeypatch.setattr(workers, "_free_memory", lambda: 0.0)
    workers.share(lambda task: os.getpid(), range(30), 3, ran := {}, lambda: None)
    assert sorted(ran) == list(range(30)) and len({ran[task] for task in range(20, 30)}) == 1


def test_ctrl_c_keeps_the_finished_rows_and_leaves_no_process(tmp_path):
    def build(graph):
        if graph.target.chips == 3:
            (tmp_path / "worker").write_text(str(os.getpid()))
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(600)
        return mirror(graph)

    with pytest.warns(UserWarning, match="2 of its 4 rows"):
        rows = gf.sweep(build, {"chips": [1, 2, 3, 4]}, target=SMALL, processes=1)
    assert not rows.complete and [row["chips"] for row in rows] == [1, 2]
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "worker").read_text()), 0)


def test_progress_is_shown(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    gf.sweep(mirror, {"chips": [1, 2]}, target=SMALL, progress=False)
    assert capsys.readouterr().err == ""
    gf.sweep(mirror, {"chips": [1, 2]}, target=SMALL)
    assert "2 of 2 designs" in capsys.readouterr().err


def test_names_stay_text_in_the_csv(tmp_path):
    names = ["=1+1", " @SUM(A1)", "-2", "\t=1", 'a,"b"\nc', "\ud800"]
    rows = gf.sweep(mirror, {"name": names}, target=SMALL)
    rows.save(tmp_path / "rows.csv")
    read = list(csv.DictReader(io.StringIO((tmp_path / "rows.csv").read_text())))
    assert [row["name"] for row in read] == ["'=1+1", "' @SUM(A1)", "'-2", r"\t=1", r'a,"b"\nc', r"\ud800"]
    assert read[0]["fits"] == "true" and float(read[0]["seconds"]) == rows[0]["seconds"]
    with pytest.raises(gf.ProfileError, match="none of them"):
        rows.save(tmp_path / "rows.xlsx")


def test_the_table_shows_dram_apart_from_the_host_link():
    def fetch(graph):
        graph.map_linearly(x := graph.add_variable(np.float32, 4096, "x"))
        return gf.Copy(graph.add_remote_buffer("stored", np.float32, 4096, 1)[0], x)

    rows = gf.sweep(fetch, {"target": ["mk2", "wormhole"]}, fixed={"tiles_per_chip": 4}, processes=1)
    assert all(row["host"] == row["cycles"] for row in rows)
    heading, mk2, wormhole = (line.split() for line in str(rows).splitlines()[1:4])
    assert (heading[7:9], mk2[-4:-2], wormhole[-4:-2]) == (["host", "DRAM"], ["100%", "-"], ["-", "100%"])
