"""Fields, state, compile errors and exceptions."""

import re

import ml_dtypes
import numba
import numpy as np
import pytest
from support.small import add_one, ints, on_tile, run, step, variable

import graphflow as gf
from graphflow import InOut, Input, Output, Scratch

MODES = ["fast", "checked", "python"]


@gf.codelet
def keep_state(out: Output[np.float64], a: int, b: float, c: bool, d: np.uint8, e: np.float32, *, f: np.float16):
    out[0], out[1], out[2], out[3], out[4], out[5] = a, b, c, d, e, f


@pytest.mark.parametrize("mode", MODES)
def test_state_arrives_with_its_type(mode):
    out = on_tile(keep_state, mode, out=np.zeros(6), a=-(2**40), b=0.1, c=True, d=200, e=0.1, f=0.1)["out"]
    assert out.tolist() == [-(2**40), 0.1, 1, 200, float(np.float32(0.1)), float(np.float16(0.1))]


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float64, np.float16, ml_dtypes.bfloat16])
def test_a_field_without_a_dtype_takes_any(dtype):
    x = np.arange(5).astype(dtype)
    np.testing.assert_array_equal(on_tile(add_one, x=x, y=x)["y"], np.arange(1, 6).astype(dtype))


@gf.codelet
def measure(x: Input, out: Output[np.int64]):
    out[0], out[1], out[2] = x.ndim, x.shape[0], x.size


def test_fields_of_add_vertices_may_differ_in_shape_and_rank():
    graph = gf.Graph()
    x, out = ints(graph, np.zeros((4, 6))), variable(graph, np.zeros((4, 3), np.int64))
    compute_set = graph.add_compute_set()
    graph.add_vertices(compute_set, measure, range(4), x=[x[0, 0], x.T, x[1, :0], x[2]], out=out)
    assert run(graph, gf.Execute(compute_set), out).tolist() == [[1, 1, 1], [2, 6, 24], [1, 0, 0], [1, 6, 6]]


@gf.codelet
def affine(x: Input[np.int32], w: Input[np.int32], b: Input[np.int32], y: Output[np.int32], k: int, j: int):
    y[0] = x.sum() * w.sum() + b[0] + k * j


def test_add_vertices_takes_each_kind_of_field():
    graph = gf.Graph()
    x, w, b, y = ints(graph, range(6)), ints(graph, [2, 3]), ints(graph, 100), ints(graph, [0, 0, 0])
    compute_set = graph.add_compute_set()
    graph.add_vertices(compute_set, affine, [0, 5, 9], x=x.split([1, 3]), w=gf.shared(w), b=b, y=y, k=np.arange(3), j=7)
    assert run(graph, gf.Execute(compute_set), y).tolist() == [100, 122, 174]


@gf.codelet
def log_workers(order: InOut[np.int32], worker: gf.Worker):
    order[0] = order[0] * 10 + worker.id + 1
    order[1] = worker.count


def test_workers_run_in_order():
    graph = gf.Graph(gf.Target.mk2(workers=4))
    order = ints(graph, [0, 0])
    assert run(graph, step(graph, log_workers, order=order), order).tolist() == [1234, 4]


def test_a_codelet_can_be_called_directly():
    order, y = np.zeros(2, np.int32), np.zeros(3, np.float16)
    log_workers(order)
    add_one(np.array([1, 2, 2048], np.float16), y=y)
    assert order.tolist() == [123456, 6]
    assert y.tolist() == [2, 3, 2048]
    with pytest.raises(gf.CodeletError, match="float64 array"):
        log_workers(np.zeros(2))


@gf.codelet
def row_maxima(rows: list[Input[np.float32]], out: Output[np.float32], work: Scratch[np.float32]):
    for i, row in enumerate(rows):
        work[0, 1] = row.max()
        out[i] = work[0, 1] + rows[-1][0] + work.shape[1]


@pytest.mark.parametrize("mode", MODES)
def test_jagged_fields_and_scratch(mode):
    graph = gf.Graph()
    x, out = variable(graph, np.arange(8, dtype=np.float32)), variable(graph, np.zeros(3, np.float32))
    compute_set = graph.add_compute_set()
    rows = [x.split([2]), [], [x[::-2]]]
    graph.add_vertices(compute_set, row_maxima, [0, 1, 2], rows=rows, out=out.split([2, 2]), work=(1, 2))
    assert run(graph, gf.Execute(compute_set), out, mode=mode).tolist() == [5, 11, 16]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (lambda g, x: {"x": x}, "needs its field 'y'"),
        (lambda g, x: {"x": x, "y": x, "z": x}, "has no field 'z'"),
        (lambda g, x: {"x": np.zeros(2), "y": x}, "add_constant"),
        (lambda g, x: {"x": x, "y": g.add_constant([1, 2], "c")}, "cannot be constant 'c'"),
        (lambda g, x: {"x": x, "y": x.only([0])}, "cannot have a footprint"),
        (lambda g, x: {"x": ints(gf.Graph(), [1]), "y": x}, "another graph"),
    ],
)
def test_bad_wiring_says_why(fields, message):
    graph = gf.Graph()
    with pytest.raises(gf.GraphError, match=message):
        step(graph, add_one, **fields(graph, ints(graph, [1, 2])))


@pytest.mark.parametrize(("change", "message"), [({"a": 1.5}, "int64"), ({"d": 256}, "255"), ({"b": "x"}, "float64")])
def test_state_is_never_truncated(change, message):
    with pytest.raises(gf.GraphError, match=message):
        on_tile(keep_state, out=np.zeros(6), **{"a": 1, "b": 1, "c": True, "d": 1, "e": 1, "f": 1} | change)


def test_bad_definitions_say_why():
    with pytest.raises(gf.CodeletError, match=r"'x' .* has no annotation"):
        gf.codelet(lambda x: None)
    with pytest.raises(gf.CodeletError, match="asks for 'n'"):
        gf.codelet(cycles=lambda n: n)(add_one.__wrapped__)
    with pytest.raises(gf.GraphError, match="not a codelet"):
        on_tile(add_one.__wrapped__)


def write_item(x: Input[np.float32]):
    x[0] = 1


def write_slice(x: Input[np.float32]):
    x.reshape(2, -1).T[1:][:] = 1


def write_fill(x: Input[np.float32]):
    x.fill(1)


def write_in_place(x: Input[np.float32]):
    x += np.float32(1)


def write_flat(x: Input[np.float32]):
    x.flat[0] = 1


def write_out(x: Input[np.float32]):
    np.negative(x, x)


def write_view(x: Input[np.float32]):
    x.view(np.int32)[0] = 1


def write_ravel(x: Input[np.float32]):
    x.ravel()[0] = 1


def write_asarray(x: Input[np.float32]):
    np.ascontiguousarray(x)[0] = 1


def write_sort(x: Input[np.float32]):
    x.sort()


def write_vector(x: Input[np.float32]):
    gf.simd.store(x, 0, gf.simd.zeros(x, 4))


def write_by_helper(x: Input[np.float32]):
    write_item(x)


@pytest.mark.parametrize("function", [f for name, f in list(globals().items()) if name.startswith("write_")])
def test_writing_an_input_fails_to_compile(function):
    with pytest.raises(gf.CodeletError, match="Input") as caught:
        on_tile(gf.codelet(function), x=np.zeros(4, np.float32))
    line = (write_item if function is write_by_helper else function).__code__.co_firstlineno + 1
    assert f"test_codelets.py:{line}" in str(caught.value)
    assert re.search("read-only|be written", str(caught.value))


def unknown_name(x: InOut):
    x[0] = missing  # noqa: F821


def unknown_method(x: InOut):
    x[0] = x.median()


def unsupported_call(x: InOut):
    x[0] = np.sqrt("four")


def unsupported_syntax(x: InOut):
    import math

    x[0] = math.pi


def bad_lanes(x: InOut):
    gf.simd.load(x, 0, x.size)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (unknown_name, "missing"),
        (unknown_method, "median"),
        (unsupported_call, "sqrt"),
        (unsupported_syntax, "IMPORT_NAME"),
        (bad_lanes, "lanes must be a constant"),
    ],
)
def test_a_compile_error_is_short_and_at_the_line(function, reason):
    with pytest.raises(gf.CodeletError, match=reason) as caught:
        on_tile(gf.codelet(function), x=np.zeros(4, np.float32))
    assert f"test_codelets.py:{function.__code__.co_firstlineno + 1}:" in str(caught.value)
    assert len(str(caught.value).splitlines()) <= 4
    assert type(caught.value.__cause__).__module__.startswith("numba")


def test_a_codelet_may_return_only_cycles():
    @gf.codelet
    def total(x: Input):
        return x.sum()

    for mode in ("fast", "python"):
        with pytest.raises(gf.CodeletError, match="may return only an integer"):
            on_tile(total, mode, x=np.zeros(2))


@gf.codelet
def refuse_negatives(x: InOut[np.int32]):
    if x[0] < 0:
        raise ValueError("negative", x[0])
    x[0] += 1


@pytest.mark.parametrize(("mode", "threads"), [("fast", 1), ("fast", 2), ("checked", 1), ("python", 1)])
def test_an_exception_names_the_lowest_vertex_and_the_engine_survives(mode, threads):
    graph = gf.Graph()
    x = ints(graph, np.zeros(100))
    compute_set = graph.add_compute_set("guard")
    graph.add_vertices(compute_set, refuse_negatives, np.arange(100)[::-1], x=x)
    engine = gf.Engine(graph, gf.Repeat(2, gf.Execute(compute_set)), mode, threads)
    engine.write(x[[17, 18, 90]], [-5, -6, -7])
    with pytest.raises(
        gf.CodeletError, match=r"(?s)refuse_negatives.*ValueError.*vertex 17 .*'guard'.*tile 82"
    ) as caught:
        engine.run()
    assert caught.value.__cause__.args == ("negative", -5)
    assert "raise ValueError" in str(caught.value)
    engine.write(x, 0)
    engine.run()
    assert (engine.read(x) == 2).all()


@numba.njit(fastmath=True)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def is_even(n):
    if n == 0:
        return True
    return is_odd(n - 1)


def is_odd(n):
    if n == 0:
        return False
    return is_even(n - 1)


def doubled(value, factor=2):
    return value * factor


@pytest.mark.parametrize("mode", MODES)
def test_helpers_may_be_plain_jitted_or_recursive(mode):
    @gf.codelet
    def uses_helpers(x: InOut):
        x[:] = doubled(fibonacci(x[0])) * is_even(x[0]) + np.arange(x.size)

    assert on_tile(uses_helpers, mode, x=np.array([10, 0]))["x"].tolist() == [110, 111]


@pytest.mark.parametrize("mode", MODES)
def test_narrow_integers_widen_on_load_and_wrap_on_store(mode):
    @gf.codelet
    def add_up(x: InOut[np.uint8], out: Output[np.int64]):
        out[0] = sum(x)
        x[0] += x[1]

    result = on_tile(add_up, mode, x=np.uint8([200, 200]), out=np.int64([0]))
    assert (result["out"][0], result["x"][0]) == (400, 144)


def test_postponed_annotations_may_name_a_local():
    def make(dtype):
        @gf.codelet
        def clear(x: "Output[dtype]"):
            x[:] = 0

        return clear

    with pytest.raises(gf.GraphError, match="takes int16"):
        on_tile(make(np.int16), x=np.zeros(1, np.int8))


@pytest.mark.parametrize("mode", ["python", "fast"])
def test_print_works(mode, capfd):
    @gf.codelet
    def talk(x: Input[np.int32]):
        print("saw", x[0])

    on_tile(talk, mode, x=np.array([7], np.int32))
    assert capfd.readouterr().out == "saw 7\n"


def test_python_mode_reaches_a_breakpoint(monkeypatch):
    import sys

    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(sys._getframe(1).f_locals["x"].tolist()))

    @gf.codelet
    def pause(x: Input):
        breakpoint()

    on_tile(pause, "python", x=np.array([1, 2]))
    assert seen == [[1, 2]]
