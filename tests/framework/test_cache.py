"""Compiled code is reused, and never stale."""

import importlib
import os
import shutil
import subprocess
import sys
import types

import numpy as np
import pytest
from support.small import on_tile

import graphflow as gf
from graphflow import Output
from graphflow.native import cache, compilation

SCRIPT = """
import numpy as np, graphflow as gf, helpers
@gf.codelet
def fill(y: gf.Output[np.int64]):
    y[:] = helpers.value() + len(np.empty(2))
graph = gf.Graph()
y = graph.add_variable(np.int64, 1)
graph.map_linearly(y)
step = graph.add_compute_set()
graph.add_vertex(step, fill, 0, y=y)
engine = gf.Engine(graph, gf.Execute(step))
engine.run()
print(engine.read(y)[0])
"""
SIDE_BY_SIDE = """
import functools, logging, graphflow as gf
from graphflow.native.forks import compile_together
logging.basicConfig(format="%(process)d %(message)s")
logging.getLogger("graphflow").setLevel("DEBUG")
def times(factor):
    return gf.planner(lambda x: factor * x)
jobs = [functools.partial(times(factor), 2) for factor in range(4)]
compile_together(jobs, 2)
print([job() for job in jobs], flush=True)
"""
GARBAGE = """
import gc, multiprocessing, os
from graphflow.native import compilation, forks
class Cycle:
    def __del__(self):
        os.write(1, b"finalised ")
def job():
    if not multiprocessing.parent_process():
        raise compilation.Deferred(True)
    [[] for _ in range(1_000_000)]
cycle = Cycle()
cycle.itself = cycle
gc.collect()
del cycle
forks.compile_ahead([job], 2)
for child in multiprocessing.active_children():
    child.join()
"""
THEN_A_FORK = """
import os, threading
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join()
if child := os.fork():
    assert os.wait() == (child, 0)
"""
OVERLOADING = """
import operator, graphflow as gf, numba.extending
print(gf.planner(lambda x: -x)(3))
numba.extending.overload(operator.neg)(lambda x: None)
print(gf.planner(lambda x: 2 * -x)(3))
"""
SCALE = 1


def run_script(text, folder, cache="cache"):
    (script := folder / "script.py").write_text(text)
    environment = os.environ | {"GRAPHFLOW_CACHE_DIR": str(folder / cache), "GRAPHFLOW_DISABLE": ""}
    return subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, check=True)


def value_of(codelet):
    return on_tile(codelet, y=np.zeros(1, np.int64))["y"][0]


def constant(number):
    @gf.codelet
    def fill(y: Output):
        y[0] = number

    return fill


def test_closures_of_one_function_stay_apart():
    assert [value_of(constant(number)) for number in (3, 4, 3)] == [3, 4, 3]


def test_changes_to_globals_arrays_helpers_and_modules_are_seen(monkeypatch):
    table, settings = np.array([10]), types.ModuleType("settings")
    settings.offset, settings.helper = 100, lambda: 1000

    @gf.codelet
    def fill(y: Output):
        y[0] = SCALE + table[0] + settings.offset + settings.helper()

    seen = [value_of(fill)]
    monkeypatch.setitem(globals(), "SCALE", 2)
    seen.append(value_of(fill))
    table[0] = 20
    seen.append(value_of(fill))
    settings.offset = 200
    seen.append(value_of(fill))
    settings.helper = lambda: 2000
    assert [*seen, value_of(fill)] == [1111, 1112, 1122, 1222, 2222]


def test_a_codelet_with_no_source_file():
    scope = {"gf": gf}
    for number in (5, 6):
        exec(f"@gf.codelet\ndef fill(y: gf.Output):\n    y[0] = {number}", scope)
        assert value_of(scope["fill"]) == number


def test_a_codelet_whose_module_cannot_be_imported_loads_from_the_cache(monkeypatch, caplog):
    scope = {"gf": gf, "__name__": "loaded_by_path"}
    exec("def seven():\n    return 7\n@gf.codelet\ndef fill(y: gf.Output):\n    y[0] = seven()", scope)
    value_of(scope["fill"])
    monkeypatch.setattr(compilation, "_loaded", {})
    caplog.clear()
    with caplog.at_level("DEBUG", "graphflow"):
        assert value_of(scope["fill"]) == 7
    assert "loaded fill" in caplog.text


def test_an_importable_exception_class_is_cached_and_stays_itself(monkeypatch, caplog, tmp_path):
    (tmp_path / "faults.py").write_text("class Fault(Exception): pass")
    monkeypatch.syspath_prepend(tmp_path)
    faults = importlib.import_module("faults")

    @gf.codelet
    def fill(y: Output):
        raise faults.Fault("from a codelet")

    for change in (dict.clear, dict.clear, lambda _: importlib.reload(faults)):
        monkeypatch.setattr(compilation, "_loaded", dict(compilation._loaded))
        change(compilation._loaded)
        with caplog.at_level("DEBUG", "graphflow"), pytest.raises(gf.CodeletError) as raised:
            value_of(fill)
        assert type(raised.value.__cause__) is faults.Fault
    assert "loaded fill" in caplog.text


def factorial(n):
    if n < 2:
        return 1
    return n * factorial(n - 1)


def test_recursion_that_changes_its_argument_type_runs_and_is_not_cached(monkeypatch, tmp_path):
    @gf.codelet(analyse=False)
    def fill(y: Output):
        y[0] = factorial(np.int32(5))

    value_of(constant(0))
    monkeypatch.setenv("GRAPHFLOW_CACHE_DIR", str(tmp_path))
    assert value_of(fill) == 120
    assert not list(tmp_path.glob("[!.]*"))


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:2000] + b"\0" * 99 + b[2099:]]
)
def test_a_damaged_entry_is_replaced(damage, tmp_path, monkeypatch):
    value_of(constant(0))
    monkeypatch.setenv("GRAPHFLOW_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compilation, "_loaded", {})
    value_of(constant(8))
    runner, sliced = tmp_path.glob("[!.]*")
    for entry in (runner, sliced):
        entry.write_bytes(damage(entry.read_bytes()))
        assert cache.read_cached(entry.name) is None
    monkeypatch.setattr(compilation, "_loaded", {})
    assert value_of(constant(8)) == 8
    assert cache.read_cached(entry.name)


def test_old_entries_are_dropped_and_other_files_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHFLOW_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_ENTRIES", 4)
    (tmp_path / "notes").touch()
    for number in range(5):
        cache.write_cached(f"{number:032x}", b"code")
        os.utime(tmp_path / f"{number:032x}", (number, number))
    assert sorted(path.name[-1] for path in tmp_path.iterdir()) == ["2", "3", "4", "s"]


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GRAPHFLOW_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert value_of(constant(9)) == 9


def test_processes_share_the_cache_and_see_edits(tmp_path):
    value_of(constant(0))
    # A copy of the warm cache spares each process from compiling the interpreter.
    shutil.copytree(cache.folder(), tmp_path / "cache", ignore=shutil.ignore_patterns("*.part"))
    environment = os.environ | {"GRAPHFLOW_CACHE_DIR": str(tmp_path / "cache"), "GRAPHFLOW_LOG": "debug"}

    def start():
        command = [sys.executable, "-B", "-c", SCRIPT]
        return subprocess.Popen(
            command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    (tmp_path / "helpers.py").write_text("def value():\n    return 1\n")
    assert [process.communicate()[0] for process in [start(), start()]] == ["3\n", "3\n"]
    output, log = start().communicate()
    assert (output, "loaded fill" in log, "compiled" in log) == ("3\n", True, False)
    (tmp_path / "helpers.py").write_text("def value():\n    return 2\n")
    assert start().communicate()[0] == "4\n"


def test_children_compile_side_by_side_and_nothing_twice(tmp_path):
    done = run_script(SIDE_BY_SIDE + THEN_A_FORK, tmp_path)
    assert (done.stdout, done.stderr.count("Traceback")) == ("[0, 2, 4, 6]\n", 0)
    compilers = [line.split()[0] for line in done.stderr.splitlines() if " compiled " in line]
    assert (len(compilers), len(set(compilers))) == (4, 2)


def test_a_claim_that_is_never_given_up_costs_only_time(monkeypatch, tmp_path):
    monkeypatch.setenv("GRAPHFLOW_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_lock", lambda *_: False)
    monkeypatch.setattr(cache, "_PATIENCE_SECONDS", 0.05)
    assert value_of(constant(271828)) == 271828


def test_an_operator_may_gain_an_overload_between_compilations(tmp_path):
    assert run_script(OVERLOADING, tmp_path).stdout == "-3\n-6\n"


def test_a_child_leaves_the_parents_garbage_alone(tmp_path):
    assert run_script(GARBAGE, tmp_path).stdout == "finalised "


def test_no_child_compiles_what_cannot_be_cached(tmp_path):
    assert run_script(SIDE_BY_SIDE, tmp_path, "script.py/cache").stderr.count(" compiled <lambda>") == 4
