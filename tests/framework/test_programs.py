"""Control flow, streams, and what the compiler refuses."""

import numpy as np
import pytest
from support.small import add_one, bump, ints, run, step, temporary, variable

import graphflow as gf


@pytest.mark.parametrize(
    ("value", "dtype", "truth"),
    [
        *((0, dtype, False) for dtype in (bool, np.int8, np.float16, np.float64)),
        *((-0.0, dtype, False) for dtype in (np.float16, "bfloat16", np.float32, np.float64)),
        (True, bool, True),
        (256, np.int16, True),
        (2**63, np.uint64, True),
        (np.nan, np.float32, True),
        (-1e-300, np.float64, True),
    ],
)
def test_any_nonzero_predicate_is_true(value, dtype, truth):
    graph = gf.Graph()
    predicate, x = graph.add_constant([value, value], dtype=dtype), ints(graph, [0])
    graph.map_linearly(predicate)
    assert run(graph, gf.If(predicate[0], step(graph, bump, x=x)), x)[0] == truth


@pytest.mark.parametrize(("value", "dtype", "added"), [(-3, np.int8, 1), (200, np.uint8, 2), (7, np.int64, 0)])
def test_switch_compares_whole_values(value, dtype, added):
    graph = gf.Graph()
    x, cases = ints(graph, [0]), {-3: 1} if dtype is np.int8 else {200: 2}
    program = gf.Switch(
        variable(graph, value, dtype=dtype), {k: step(graph, bump, x=x, by=v) for k, v in cases.items()}
    )
    assert run(graph, program, x)[0] == added


@pytest.mark.parametrize(("count", "result"), [(3, 6), (-2, -2)])
def test_a_tensor_count_is_read_once(count, result):
    graph = gf.Graph()
    x = ints(graph, [count])
    assert run(graph, gf.Repeat(x, step(graph, bump, x=x)), x)[0] == result


def test_programs_nest_deeply_and_are_shared():
    graph = gf.Graph()
    x = ints(graph, [0])
    deep = doubled = step(graph, bump, x=x)
    for _ in range(5000):
        deep = gf.Sequence(gf.Repeat(1, deep))
    for _ in range(50):
        doubled = gf.Sequence(doubled, doubled)
    assert gf.estimate(graph, doubled).cycles.sync == 117 * 2**50
    engine = gf.Engine(graph, {"deep": deep, "doubled": doubled})
    engine.run("deep")
    assert engine.read(x)[0] == 1
    with pytest.raises(gf.GraphError, match="'deep', 'doubled'"):
        engine.run()


def test_print_and_abort(capsys):
    graph = gf.Graph()
    x = ints(graph, [[-2, 5]])
    loop = gf.Sequence(gf.PrintTensor("x {%s}", x[0, ::-1]), step(graph, bump, x=x[0, 0]), gf.Abort("no", x[0, 0]))
    engine = gf.Engine(graph, gf.Repeat(2, loop))
    with pytest.raises(gf.Aborted, match=r"no \(Abort at test_programs.py:\d+\)"):
        engine.run()
    assert capsys.readouterr().out == "x {%s}: [ 5 -2]\n"
    with pytest.raises(gf.Aborted):
        engine.run()
    assert engine.read(x)[0, 0] == 1


def streaming(rounds):
    graph = gf.Graph()
    x = ints(graph, [0, 0])
    inward, outward = graph.add_input_stream("in", np.int32, 2), graph.add_output_stream("out", np.int32, 2)
    return gf.Engine(
        graph, gf.Repeat(rounds, gf.Sequence(gf.Copy(inward, x), step(graph, bump, x=x), gf.Copy(x, outward)))
    )


@pytest.mark.parametrize("make", [np.int32, np.int64, lambda values: np.asfortranarray(values, np.int32)])
def test_stream_arrays_wrap_around_across_runs(make):
    engine, source, sink = streaming(2), make([[1, 2], [3, 4], [5, 6]]), make([[0, 0]] * 4)
    engine.connect_stream("in", source)
    engine.connect_stream("out", sink)
    engine.run()
    source[0] = 10
    engine.run()
    assert sink.tolist() == [[2, 3], [4, 5], [6, 7], [11, 11]]


def test_a_callbacks_exception_reaches_the_caller():
    engine, values, seen = streaming(2), [[1, 2]], []
    engine.connect_stream("in", values.pop)
    engine.connect_stream("out", seen.append)
    with pytest.raises(IndexError, match="pop"):
        engine.run()
    values += [[5, 6], [3, 4]]
    engine.run()
    assert np.array(seen).tolist() == [[2, 3], [4, 5], [6, 7]]


@pytest.mark.parametrize(
    ("source", "sink", "message"),
    [
        (np.zeros(3, np.int32), print, "whole number"),
        (np.zeros(2), print, "takes int32"),
        (lambda: [1, 2, 3], print, r"returned shape \(3,\)"),
        (lambda: None, print, "takes int32"),
        ([1, 2], [0, 0], "writable NumPy array"),
        ([1, 2], np.zeros(2, np.int8), "cannot hold"),
    ],
)
def test_a_bad_stream_peer_says_why(source, sink, message):
    engine = streaming(1)
    with pytest.raises(gf.GraphError, match=message):
        engine.connect_stream("in", source)
        engine.connect_stream("out", sink)
        engine.run()


def test_an_unconnected_stream_fails_before_the_first_step():
    engine = streaming(1)
    engine.connect_stream("in", [1, 2])
    with pytest.raises(gf.GraphError, match="'out' is not connected"):
        engine.run()
    assert engine.profile().cycles.total == 0


@pytest.mark.parametrize("row", [3, -1])
def test_a_remote_row_out_of_range_is_an_error(row):
    graph = gf.Graph()
    remote, x, index = graph.add_remote_buffer("r", np.int32, 2, 3), ints(graph, [7, 8]), ints(graph, row)
    engine = gf.Engine(graph, gf.Copy(x, remote[index]))
    with pytest.raises(gf.GraphError, match=f"row {row} of remote buffer 'r'"):
        engine.run()
    engine.write(remote, 1)
    engine.write(index, 2)
    engine.run()
    assert engine.read(remote).tolist() == [[1, 1], [1, 1], [7, 8]]


def two_writers(graph, x):
    compute_set = graph.add_compute_set("both")
    graph.add_vertices(compute_set, bump, [4, 9], x=[x[:3], x[2:]])
    return gf.Execute(compute_set)


def contains_itself(graph, x):
    loop = gf.Sequence()
    loop.add(gf.Repeat(2, loop))
    return loop


def reads_one_stream_twice(graph, x):
    stream = graph.add_input_stream("s", np.int32, 2)
    return gf.Overlap(gf.Copy(stream, x[:2]), gf.Copy(stream, x[2:]))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (
            two_writers,
            gf.RaceError,
            r"(?s)'x'\[2\] is written twice in compute set 'both'.*tile 4.*test_programs.*tile 9",
        ),
        (lambda g, x: gf.Copy(x[:3], x[[0, 3, 0]]), gf.RaceError, r"'x'\[0\] is written twice"),
        (lambda g, x: step(g, bump, x=x[1].broadcast_to(2)), gf.RaceError, "cannot be a broadcast"),
        (lambda g, x: gf.Overlap(step(g, bump, x=x[1:]), gf.Copy(x[1], x[0])), gf.RaceError, r"changes 'x'\[1\]"),
        (reads_one_stream_twice, gf.RaceError, "input stream 's'"),
        (lambda g, x: gf.Copy(g.add_variable(np.int32, 4, "lost"), x), gf.MappingError, r"'lost'\[0\] has no tile"),
        (lambda g, x: step(g, add_one, x=g.add_constant([1], "c"), y=x[0]), gf.MappingError, "Map constant 'c'"),
        (lambda g, x: step(g, bump, 1472, x=x), gf.MappingError, "no tile 1,472"),
        (lambda g, x: g.set_tile_mapping(x, [0, 1, -1, 0]), gf.MappingError, "no tile -1"),
        (lambda g, x: g.set_tile_mapping(x, [0.5]), gf.GraphError, "A tile is an integer"),
        (lambda g, x: gf.Copy(x, g.add_constant(np.int32([1] * 4), "c")), gf.GraphError, "'c' cannot be written"),
        (lambda g, x: gf.Copy(x[:2], x), gf.GraphError, "equal sizes"),
        (lambda g, x: gf.Copy(x.view(np.float32), x), gf.GraphError, "does not convert"),
        (lambda g, x: gf.Copy(ints(gf.Graph(), [1] * 4), x), gf.GraphError, "another graph"),
        (lambda g, x: gf.If(x, gf.Sequence()), gf.GraphError, "one element"),
        (lambda g, x: gf.Repeat(-1, gf.Sequence()), gf.GraphError, "non-negative"),
        (lambda g, x: gf.Sequence(g.add_compute_set()), gf.GraphError, "Wrap it in gf.Execute"),
        (contains_itself, gf.GraphError, "contains itself"),
    ],
)
def test_a_bad_program_says_why(make, error, message):
    graph = gf.Graph()
    with pytest.raises(error, match=message):
        gf.estimate(graph, make(graph, ints(graph, range(4), name="x")))


def test_only_what_is_used_needs_a_tile():
    graph = gf.Graph()
    x = graph.add_variable(np.int32, 4)
    graph.set_tile_mapping(x[:2], 0)
    assert run(graph, step(graph, bump, x=x[:2]), x).tolist() == [1, 1, 0, 0]


def test_a_temporary_carried_round_a_loop_keeps_its_memory():
    graph = gf.Graph()
    x, started, carried, other = ints(graph, [1]), ints(graph, [0]), temporary(graph, 1), temporary(graph, 1)
    body = gf.Sequence(
        gf.If(started, step(graph, bump, x=carried), gf.Copy(x, carried)),
        gf.Copy(carried, x),
        step(graph, add_one, x=started, y=other),
        gf.Copy(other, started),
        step(graph, bump, x=other, by=100),
    )
    assert run(graph, gf.Repeat(4, body), x)[0] == 4
