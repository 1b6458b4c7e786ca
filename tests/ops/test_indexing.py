"""gather, scatter, scatter_add, dynamic_slice and dynamic_update against NumPy."""

import tracemalloc

import numpy as np
import pytest
from support.placing import placed
from support.small import ints, run, variable

import graphflow as gf
from graphflow import host

#: Tiles so small that modest tables take several passes.
CRAMPED = gf.Target.mk2(tiles_per_chip=8, chips=2, bytes_per_tile=48_000)
LAYOUTS = ["table", "linear", "scattered", "outside"]


def laid_out(layout, values, axis=0):
    """The graph to build on, and a tensor of the values."""
    graph = gf.Graph(gf.Target.mk2(tiles_per_chip=20) if layout == "outside" else CRAMPED)
    if layout == "table":
        x = host.add_table(graph, values.dtype, values.shape, axis)
        graph.set_initial_value(x, values)
    elif layout == "scattered":
        x = variable(graph, values, np.arange(values.size).reshape(values.shape) // 7 % 16)
    else:
        x = placed(graph, values)
    return graph.on_tiles(range(3, 20, 2)) if layout == "outside" else graph, x


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [
        ((1,), 0, ()),
        ((5, 0), 0, (2,)),
        ((5, 3), 1, (0,)),
        ((7, 13, 15), 1, (2, 3)),
        ((40, 50), -1, (70,)),
        ((600, 47), 0, (3,)),
        ((2000, 12), 0, (900,)),
        ((30_000,), 0, (3000,)),
        ((9000,), 0, (6000,)),
    ],
)
def test_gather_and_scatter_add(shape, axis, count, layout):
    rng = np.random.default_rng(0)
    values, picks = rng.standard_normal(shape, np.float32), rng.integers(shape[axis], size=count, dtype=np.int32)
    taken = np.take(values, picks, axis)
    changes = rng.standard_normal(taken.shape, np.float32)
    graph, x = laid_out(layout, values, axis)
    program, indices = gf.Sequence(), placed(graph, picks)
    rows = host.gather(graph, program, x, indices, axis)
    assert host.scatter_add(graph, program, x, indices, placed(graph, changes), axis, out=x) is x
    np.add.at(values, (slice(None),) * (axis % len(shape)) + (picks,), changes)
    got = run(graph, program, rows, x, mode="checked" if layout == "linear" else "fast")
    np.testing.assert_array_equal(got[0], taken, strict=True)
    np.testing.assert_array_equal(got[1], values)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("axis", "start", "size"), [(1, 39, 1), (0, 1, 2), (-1, 0, 9), (1, 40, 0)])
@pytest.mark.parametrize("fixed", [False, True])
def test_slices(fixed, axis, start, size, layout):
    values = np.random.default_rng(0).standard_normal((3, 40, 9), np.float32)
    graph, x = laid_out(layout, values, axis)
    program, at = gf.Sequence(), start if fixed else ints(graph, [start])
    part = host.dynamic_slice(graph, program, x, at, size, axis)
    where = (slice(None),) * (axis % 3) + (slice(start, start + size),)
    updated = host.dynamic_update(graph, program, x, variable(graph, -values[where]), at, axis)
    expected = values.copy()
    expected[where] *= -1
    results = run(graph, program, part, updated, x, mode="checked" if layout == "table" else "fast")
    for got, wanted in zip(results, (values[where], expected, values), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("mode", ["fast", "python"])
def test_float16_is_summed_in_float32(mode):
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=1)), gf.Sequence()
    x = variable(graph, np.full((2, 9), 2048, np.float16))
    total = host.scatter_add(graph, program, x, ints(graph, [1] * 10), 1)
    np.testing.assert_array_equal(run(graph, program, host.gather(graph, program, total, 1), mode=mode), [2058] * 9)


@pytest.mark.parametrize(("shape", "count"), [((2000, 16), 300), ((3000, 4), 2500)])
def test_a_new_table_is_laid_out_like_the_old(shape, count):
    rng = np.random.default_rng(0)
    values, picks = rng.standard_normal(shape, np.float32), rng.integers(shape[0], size=count, dtype=np.int32)
    graph, x = laid_out("table", values)
    program, indices = gf.Sequence(), placed(graph, picks)
    total = host.scatter_add(graph, program, x, indices, 0.5)
    np.testing.assert_array_equal(graph.get_tile_mapping(total), graph.get_tile_mapping(x))
    np.add.at(values, picks, np.float32(0.5))
    np.testing.assert_array_equal(run(graph, program, host.gather(graph, program, total, indices)), values[picks])


def test_outputs_may_overlap_inputs():
    rng = np.random.default_rng(0)
    values = rng.integers(6000, size=6000, dtype=np.int32)
    graph, x = laid_out("linear", values)
    program = gf.Sequence()
    host.gather(graph, program, x, x, out=x)
    host.scatter_add(graph, program, x, x, x[::-1], out=x)
    host.dynamic_update(graph, program, x, x[:10], ints(graph, 5), out=x[::-1])
    values = values[values]
    np.add.at(values, values.copy(), values[::-1].copy())
    values[5:15] = values[:10].copy()
    np.testing.assert_array_equal(run(graph, program, x), values[::-1])


@pytest.mark.parametrize("mode", ["fast", "checked", "python"])
@pytest.mark.parametrize("bad", [-1, 50])
@pytest.mark.parametrize("op", ["gather", "scatter_add", "dynamic_slice", "dynamic_update"])
def test_a_bad_index_is_an_error_that_changes_nothing(op, bad, mode):
    graph, x = laid_out("linear", np.ones((50, 4), np.float32))
    program, indices = gf.Sequence(), ints(graph, [3, bad])
    arguments = {
        "gather": (indices,),
        "scatter_add": (indices, 1.0, 0, x),
        "dynamic_slice": (indices[1], 1),
        "dynamic_update": (5.0, indices[1], 0, x),
    }
    getattr(host, op)(graph, program, x, *arguments[op])
    with gf.Engine(graph, program, mode) as engine:
        with pytest.raises(gf.CodeletError, match=f"{op}: .*index {bad} is out of range for an axis of size 50"):
            engine.run()
        assert (engine.read(x) == 1).all()


@pytest.mark.parametrize("dtype", [np.float32, bool])
def test_the_last_update_of_a_repeated_index_stays(dtype):
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=3)), gf.Sequence()
    values, indices, updates = np.ones((2, 5), dtype), [3, 0, 3], np.array([[1, 0, 0], [0, 2, 3]], dtype)
    x = variable(graph, values, np.arange(5) // 2)
    result = host.scatter(graph, program, x, variable(graph, indices), variable(graph, updates), axis=1)
    values[:, indices] = updates
    np.testing.assert_array_equal(run(graph, program, result, mode="python"), values, strict=True)


def test_wide_indices_do_not_wrap():
    graph, program = gf.Graph(), gf.Sequence()
    host.gather(graph, program, ints(graph, [1, 2]), variable(graph, [2**64 - 2**32], dtype=np.uint64))
    with pytest.raises(gf.CodeletError, match=f"index {2**64 - 2**32} "):
        run(graph, program)


def test_bad_arguments():
    graph, x = laid_out("linear", np.ones((5, 4), np.float32))
    for op, arguments, message in [
        (host.gather, (x,), "tensor of integers"),
        (host.gather, (5,), "index 5 is out of range"),
        (host.gather, (0, 2), "axis must be from -2 to 1"),
        (host.scatter_add, (0, ints(graph, 1)), "float32 tensor"),
        (host.dynamic_slice, (4, 2), "slice of 2 from index 4"),
        (host.dynamic_slice, (0, 6), "0 to 5 rows"),
        (host.dynamic_update, (x[0], 0), r"shape \(1, 4\)"),
        (host.dynamic_update, (x, 0.5), "start must be"),
    ]:
        with pytest.raises(gf.GraphError, match=message):
            op(graph, gf.Sequence(), x, *arguments)


@pytest.mark.parametrize("allocated", [True, False])
def test_an_embedding_and_its_gradient_fit_real_tiles(allocated):
    graph, program = gf.Graph(), gf.Sequence()
    if allocated:
        x = host.add_table(graph, np.float32, (50257, 768))
    else:
        x = graph.add_variable(np.float32, (50257, 768))
        graph.map_linearly(x)
    indices = ints(graph, np.zeros(256))
    gradient = gf.Sequence()
    host.scatter_add(graph, gradient, x, indices, host.gather(graph, program, x, indices), out=x)
    for steps in (program, gradient):
        assert gf.estimate(graph, steps).cycles.total < (50_000 if allocated else 1_000_000)


def test_a_few_rows_of_a_products_weight_are_read_where_they_lie():
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=8)), gf.Sequence()
    table = host.add_matmul_inputs(graph, np.float32, (1, 50), (50, 3001))[1].T
    assert not table[:2, :2].is_contiguous and table[:2, 0].is_contiguous
    graph.set_initial_value(table, values := np.random.default_rng(0).standard_normal(table.shape, np.float32))
    rows = host.gather(graph, program, table, placed(graph, picks := np.array([3000, 7], np.int32)))
    with gf.Engine(graph, program, mode="python") as engine:
        engine.run()
        assert (engine.read(rows) == values[picks]).all()
        assert engine.profile().cycles.copy < gf.model.copy_cycles(graph.target, values.nbytes / 8) / 10


def test_pointwise_ops_take_a_tables_strips_at_the_price_of_runs():
    values, grads = np.random.default_rng(0).random((2, 1100, 64), np.float32)

    def outcome(allocate):
        graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=32)), gf.Sequence()
        x, grad = allocate(graph), allocate(graph)
        graph.set_initial_value(x, values)
        graph.set_initial_value(grad, grads)
        host.multiply(graph, program, grad, x, out=grad)
        host.adamw(graph, program, [x], [grad])
        return run(graph, program, x), gf.estimate(graph, program).cycles.total

    def in_runs(graph):
        graph.map_linearly(x := graph.add_variable(np.float32, values.shape))
        return x

    found, cycles = outcome(lambda graph: host.add_table(graph, np.float32, values.shape))
    expected, plain = outcome(in_runs)
    np.testing.assert_array_equal(found, expected)
    assert cycles == pytest.approx(plain, rel=0.01)


@pytest.mark.parametrize("dtype", [np.uint8, bool, np.int16])
def test_one_column_of_updates_fills_whole_rows(dtype):
    graph, program, column = gf.Graph(CRAMPED), gf.Sequence(), (np.arange(8) % 3).astype(dtype)[:, None]
    x = host.add_table(graph, dtype, (8, 5))
    host.scatter(graph, program, x, variable(graph, np.arange(8)), variable(graph, column), out=x)
    np.testing.assert_array_equal(run(graph, program, x), column.repeat(5, 1))


@pytest.mark.parametrize("shape", [(1, 600, 16), (2, 600, 8)])
def test_many_updates_are_put_into_strips_first(shape, monkeypatch):
    monkeypatch.setattr("graphflow.host.ops.index.updates._MOST_PIECES", 100)
    values, program = np.arange(np.prod(shape), dtype=np.float32).reshape(shape), gf.Sequence()
    graph, x = laid_out("table", values, 1)
    host.dynamic_update(graph, program, x, x[:, :500], variable(graph, [70]), 1, out=x)
    values[:, 70:570] = values[:, :500]
    np.testing.assert_array_equal(run(graph, program, x), values)


def test_many_updates_compile_in_little_memory():
    graph, program = gf.Graph(), gf.Sequence()
    x, rows = host.add_table(graph, np.float16, (50_257, 768)), graph.add_variable(np.float16, (8192, 768))
    graph.map_linearly(rows)
    host.dynamic_update(graph, program, x, rows, variable(graph, [70]), out=x)
    tracemalloc.start()
    try:
        assert gf.estimate(graph, program).fits
        assert tracemalloc.get_traced_memory()[1] < 300e6
    finally:
        tracemalloc.stop()
