"""Host access, graph structure, and engines among threads, signals and forks."""

import gc
import multiprocessing
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.small import add_one, bump, ints, run, step, temporary

import graphflow as gf


def counting(rounds, size=100_000):
    graph = gf.Graph(gf.Target.mk2(tiles_per_chip=4))
    x = ints(graph, np.zeros((4, size // 4)), np.arange(4)[:, None])
    compute_set = graph.add_compute_set()
    graph.add_vertices(compute_set, bump, range(4), x=x)
    return graph, gf.Repeat(rounds, gf.Execute(compute_set)), x


def test_write_broadcasts_and_casts_through_any_view():
    graph = gf.Graph()
    x, y = graph.add_variable(np.float32, (2, 3)), graph.add_variable(np.float32, 2)
    engine = gf.Engine(graph, gf.Sequence())
    engine.write(x.T, [1, 2])
    engine.write(gf.concat([x[0, [2, 0]], y]), np.arange(8.0)[::2])
    engine.read(x)[:] = 9
    assert engine.read(gf.concat([x, y[:, None]], axis=1)).tolist() == [[2, 1, 0, 4], [2, 2, 2, 6]]


def test_large_python_integers_are_written_exactly():
    graph = gf.Graph()
    x, y = graph.add_variable(np.uint64, 2), graph.add_variable(np.float64, ())
    engine = gf.Engine(graph, gf.Sequence())
    engine.write(x, [2**64 - 1, 1])
    engine.write(y, 10**30)
    assert (engine.read(x).tolist(), engine.read(y)) == ([2**64 - 1, 1], 1e30)
    assert engine.profile().summary().isascii()


def test_the_engine_takes_a_snapshot():
    graph, start = gf.Graph(), np.int32([1, 2])
    constant, x = graph.add_constant(start), ints(graph, start)
    graph.map_linearly(constant)
    program = gf.Sequence(step(graph, add_one, x=constant, y=x))
    start[:] = 0
    engine = gf.Engine(graph, program)
    program.add(step(graph, bump, x=x))
    assert engine.read(x).tolist() == [1, 2]
    engine.run()
    assert engine.read(x).tolist() == [2, 3]
    with pytest.raises(gf.GraphError, match="after the engine was made"):
        engine.read(ints(graph, [1]))


def test_bad_host_access_says_why():
    graph = gf.Graph()
    x, t, c = ints(graph, [1, 2]), temporary(graph, 2), graph.add_constant([1])
    engine = gf.Engine(graph, gf.Sequence())
    for call, message in [
        (lambda: engine.write(x, [0.5, 1]), "takes int32"),
        (lambda: engine.write(x, 2**31), "2,147,483,647"),
        (lambda: engine.write(x, [1, 2, 3]), "does not fit"),
        (lambda: engine.write(c, 1), "cannot be written"),
        (lambda: engine.read(t), "temporary"),
        (lambda: gf.Engine(graph, gf.Sequence(), "quick"), "'fast', 'checked' or 'python'"),
        (lambda: gf.Engine(graph, gf.Sequence(), threads=0), "positive"),
        (lambda: gf.Engine(graph, gf.Sequence(), check_finite=True), "mode='checked'"),
        (lambda: gf.Target.mk2(tiles=4), "tiles_per_chip"),
        (lambda: gf.Target.bow(chips=0), "positive integer"),
        (lambda: graph.add_variable(complex, 1), "not a tensor dtype"),
        (lambda: graph.add_variable(np.int8, (10**9, 10**9)), "limit"),
        (lambda: engine.close() or engine.run(), "closed"),
    ]:
        with pytest.raises(gf.GraphError, match=message):
            call()


def test_on_tiles_renumbers():
    graph = gf.Graph()
    inner = graph.on_tiles(range(10, 30, 2)).on_tiles(range(2, 6))
    x = inner.add_variable(np.int32, 1024)
    inner.map_linearly(x)
    assert inner.target.num_tiles == 4
    assert np.unique(graph.get_tile_mapping(x)).tolist() == [14, 16, 18, 20]
    assert np.unique(inner.get_tile_mapping(x)).tolist() == [0, 1, 2, 3]
    assert gf.estimate(graph, step(inner, bump, 3, x=x[768:])).exchanged_bytes == 0
    with pytest.raises(gf.MappingError):
        inner.set_tile_mapping(x, 4)


def test_scopes_name_things_and_the_dataflow_graph_shows_them():
    graph = gf.Graph()
    x = ints(graph, [1], name="x")
    with graph.scope("layer", temporary=True), graph.scope("mlp"):
        hidden, out = graph.clone(x, name="x"), graph.keep(graph.clone(x, name="x"))
        program = gf.Sequence(step(graph, add_one, name="up", x=x, y=hidden), gf.Copy(hidden, out))
    assert run(graph, program, out)[0] == 2
    flow = graph.to_networkx()
    kinds = {"x": "variable", "layer/mlp/x": "temporary", "layer/mlp/x#2": "variable", "layer/mlp/up": "compute set"}
    assert dict(flow.nodes(data="kind")) == kinds
    assert list(flow.edges(data="fields")) == [("x", "layer/mlp/up", ["x"]), ("layer/mlp/up", "layer/mlp/x", ["y"])]


@pytest.mark.parametrize("busy", [False, True])
def test_ctrl_c_stops_an_endless_loop(busy):
    graph, work, x = counting(1)
    going = ints(graph, 1)
    engine = gf.Engine(graph, gf.RepeatWhileTrue(going, work if busy else gf.Sequence()))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            engine.run()
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert len(np.unique(engine.read(x))) == 1
    engine.write(going, 0)
    engine.run()


def test_progress_is_reported():
    graph, program, _ = counting(10**9)
    fractions = []

    def note(fraction):
        fractions.append(fraction)
        if len(fractions) == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        gf.Engine(graph, program).run(progress=note)
    assert 0 <= fractions[0] < fractions[1] < 1


def test_engines_work_from_several_threads():
    graph, program, x = counting(200)
    common = gf.Engine(graph, program)

    def work(_):
        common.run()
        return run(graph, program, x)

    with ThreadPoolExecutor(4) as pool:
        assert all((result == 200).all() for result in pool.map(work, range(8)))
    assert (common.read(x) == 1600).all()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_engines_work_after_a_fork():
    graph, program, x = counting(100)
    engine = gf.Engine(graph, program)
    engine.run()

    def child():
        engine.run()
        right = (engine.read(x) == 200).all() and (run(graph, program, x) == 100).all()
        engine.close()
        os._exit(0 if right else 1)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0
    assert (engine.read(x) == 100).all()


def test_an_engine_that_is_dropped_takes_its_threads_with_it():
    graph, program, _ = counting(100)
    threads = set(threading.enumerate())
    gf.Engine(graph, program).run()
    gc.collect()
    assert set(threading.enumerate()) <= threads


def test_a_thousand_engines_leak_nothing():
    graph, program, x = counting(2, 4000)
    for _ in range(900):
        run(graph, program, x)
    threads = set(threading.enumerate())
    tracemalloc.start()
    for _ in range(100):
        run(graph, program, x)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert set(threading.enumerate()) <= threads
    assert held < 100 * 1000
