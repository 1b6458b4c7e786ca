"""Each fault is found, and named with its codelet, field, vertex, tile, compute set and line."""

import numpy as np
import pytest
from support.small import add_one, bump, ints, on_tile, run, step, temporary, variable

import graphflow as gf
from graphflow import InOut, Input, Output, Scratch


def past_the_end(x: Input, y: Output):
    for i in range(y.size):
        y[i] = x[i + 1]


def accumulates(x: Input, y: Output):
    for i in range(y.size):
        y[i] += x[i]


def accumulates_whole(x: Input, y: Output):
    x = x + 1
    y += x


def stops_short(x: Input, y: Output):
    for i in range(y.size - 1):
        y[i] = x[i]


def overflows(x: Input, y: Output):
    for i in range(y.size):
        y[i] = 1 / (x[i] - 2)


def failure(function, dtype=np.float32, connect=lambda x: x, **options):
    graph = gf.Graph()
    x, y = variable(graph, np.arange(4), dtype=dtype), variable(graph, np.zeros(8), dtype=dtype)
    compute_set = graph.add_compute_set("work")
    graph.add_vertex(compute_set, add_one, 0, x=x, y=y[:4])
    graph.add_vertex(compute_set, gf.codelet(function), 7, x=connect(x), y=y[4:])
    with pytest.raises(gf.CodeletError) as caught:
        run(graph, gf.Execute(compute_set), mode="checked", **options)
    message = str(caught.value)
    for part in (f"'{function.__name__}'", "vertex 1 ", "tile 7", "'work'", "added at test_checked_mode.py:"):
        assert part in message
    return message


def line_of(function):
    return f"at test_checked_mode.py:{function.__code__.co_firstlineno + 2}: y"


def test_indexing_out_of_bounds():
    message = failure(past_the_end)
    assert "field 'x', of shape (4,), out of bounds: index 4" in message
    assert line_of(past_the_end) in message


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.float16])
@pytest.mark.parametrize("function", [accumulates, accumulates_whole])
def test_reading_an_output_first(function, dtype):
    message = failure(function, dtype)
    assert "read Output 'y' before writing it" in message
    assert line_of(function) in message


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_an_output_left_unwritten(dtype):
    assert "left 1 of the 4 elements of Output 'y' unwritten, the first at [3]" in failure(stops_short, dtype)


@pytest.mark.parametrize("footprint", [[0, 1, 3], np.s_[1::-1]])
def test_a_read_outside_the_footprint(footprint):
    message = failure(add_one.__wrapped__, np.int32, lambda x: x.only(footprint))
    assert "read Input 'x' outside its footprint, at [2]" in message
    assert "y[i] = x[i] + 1" in message


def mismatched(x: Input, y: Output):
    part = x[1:]
    y[:] = part


def test_an_error_inside_numba_gets_its_line():
    assert line_of(mismatched) in failure(mismatched)


def test_the_first_infinity():
    message = failure(overflows, check_finite=True)
    assert "wrote inf to field 'y' at [2]" in message
    assert line_of(overflows) in message
    assert np.isinf(on_tile(gf.codelet(overflows), "checked", x=np.arange(4.0), y=np.zeros(4))["y"][2])


def test_results_that_look_like_poison_pass():
    x = np.array([-1, -2, 0x7F7F7F7E], np.int32)
    np.testing.assert_array_equal(on_tile(add_one, "checked", x=x, y=x)["y"], x + 1)


def test_reading_scratch_first():
    @gf.codelet
    def peeks(y: Output, work: Scratch[np.int32]):
        y[0] = work[1]

    with pytest.raises(gf.CodeletError, match=r"read Scratch 'work' before writing it, at \[1\]"):
        on_tile(peeks, "checked", y=np.zeros(1), work=2)


def test_a_jagged_field_names_its_item():
    @gf.codelet
    def second(rows: list[InOut[np.int32]]):
        for row in rows:
            row[1] = 0

    graph = gf.Graph()
    with pytest.raises(gf.CodeletError, match=r"field 'rows'\[1\], of shape \(1,\)"):
        run(graph, step(graph, second, rows=ints(graph, [1, 2, 3]).split([2])), mode="checked")


@pytest.mark.parametrize(
    "use",
    [
        lambda graph, t, out: step(graph, add_one, x=t, y=out),
        lambda graph, t, out: step(graph, bump, x=t),
        lambda graph, t, out: gf.Copy(t, out),
        lambda graph, t, out: gf.If(t[3], gf.Sequence()),
    ],
)
def test_an_undefined_temporary(use):
    graph = gf.Graph()
    t, out = temporary(graph, 4, name="t"), ints(graph, [1, 2, 3, 4])
    with pytest.raises(gf.CodeletError, match=r"undefined temporary.*'t'\[3\]"):
        run(graph, gf.Sequence(gf.Copy(out[:3], t[:3]), use(graph, t, out)), mode="checked")


def test_a_temporary_is_undefined_again_in_the_next_run():
    graph = gf.Graph()
    t, out = temporary(graph, 2), ints(graph, [1, 2])
    engine = gf.Engine(graph, {"fill": gf.Copy(out, t), "use": gf.Copy(t, out)}, "checked")
    engine.run("fill")
    with pytest.raises(gf.CodeletError, match="undefined temporary"):
        engine.run("use")


def test_an_undefined_element_that_is_not_read_is_no_fault():
    graph = gf.Graph()
    t, out = temporary(graph, 4), ints(graph, [1, 2, 3])
    program = gf.Sequence(gf.Copy(out, t[:3]), step(graph, gf.codelet(stops_short_in_place), x=t), gf.Copy(t[:3], out))
    assert run(graph, program, out, mode="checked").tolist() == [2, 4, 6]


def stops_short_in_place(x: InOut):
    x[:-1] *= 2
