"""reduce, softmax and layer norm against NumPy and SciPy."""

import itertools
import warnings

import numpy as np
import pytest
import scipy.special
from support.small import run, variable

import graphflow as gf
from graphflow import host

OPS = ["sum", "prod", "mean", "max", "min", "any", "all", "argmax"]
MAPPINGS = ["linear", "one tile", "scattered", "transposed"]


def setting(tiles=200, **overrides):
    return gf.Graph(gf.Target.mk2(tiles_per_chip=tiles, **overrides)), gf.Sequence()


def normal(shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def placed(graph, values, mapping="linear"):
    if mapping == "transposed":
        return placed(graph, values.T).T
    tiles = np.random.default_rng(1).integers(graph.target.num_tiles, size=values.shape)
    tensor = variable(graph, values, tiles if mapping == "scattered" else graph.target.num_tiles - 1)
    if mapping == "linear":
        graph.map_linearly(tensor)
    return tensor


def check_reductions(graph, program, values, cases, mapping="linear", mode="fast", rtol=1e-5, atol=1e-4):
    x = placed(graph, values, mapping)
    results = [host.reduce(graph, program, x, *case) for case in cases]
    for (op, axis, *keepdims), found in zip(cases, run(graph, program, *results, x, mode=mode), strict=False):
        with warnings.catch_warnings(action="ignore"):
            expected = getattr(np, op)(values, axis=axis, keepdims=any(keepdims))
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), (op, axis)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol, atol, err_msg=f"{op} {axis}")
        else:
            np.testing.assert_array_equal(found, expected, err_msg=f"{op} {axis}")


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("shape", [(), (1,), (9001,), (301, 37), (3, 2500), (2500, 3), (5, 1, 7, 41)])
def test_reduce_over_every_set_of_axes(shape, mapping):
    every = [axes for n in range(len(shape) + 1) for axes in itertools.combinations(range(len(shape)), n)]
    cases = [("mean", axes, len(axes) % 2 == 0) for axes in every] + [("sum", None)]
    cases += [("argmax", axis) for axis in (None, *range(-len(shape), 0))]
    check_reductions(*setting(), np.asarray(normal(shape).round()), cases, mapping)


def test_reduce_with_nans_infinities_and_ties_in_checked_mode():
    values = normal((70, 53)).round()
    values[3], values[:, 5], values[9, 40], values[60, [7, 40]] = -np.inf, -np.inf, np.nan, np.nan
    cases = [(op, axis) for op in ("sum", "argmax") for axis in (None, 0, 1)]
    check_reductions(*setting(12), values, cases, mode="checked")
    check_reductions(*setting(12), values, [(op, axis) for op in ("max", "min") for axis in (0, 1)], mode="python")


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "u8", "f2", "f4", "f8"])
def test_reduce_has_numpys_dtypes(dtype):
    values = np.random.default_rng(2).choice([0, 1, 1, 1, 1, 1, 1, 2, -1], (5, 37)).astype(dtype)
    cases = [(op, axis) for op in OPS for axis in (None, 0, 1)]
    check_reductions(*setting(3), values, cases, mode="python", rtol=1e-3)


@pytest.mark.parametrize(
    ("op", "dtype", "axis"), [("prod", "i1", 1), ("min", "u8", 0), ("max", "f2", 0), ("all", "f2", 1), ("any", "?", 1)]
)
@pytest.mark.slow
def test_the_other_ops_and_dtypes_in_checked_mode(op, dtype, axis):
    values = np.random.default_rng(3).choice([0, 3, -1], (6, 37), p=[0.02, 0.5, 0.48]).astype(dtype)
    check_reductions(*setting(), values, [(op, axis)], "one tile", mode="checked")


def test_halves_are_summed_in_float32():
    graph, program = setting()
    mean = host.reduce(graph, program, placed(graph, np.full(10_000, 1000, np.float16)), "mean")
    assert run(graph, program, mean, mode="checked") == 1000


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_reduce_of_nothing(dtype):
    cases = [(op, axis) for op in ("sum", "prod", "mean", "any", "all") for axis in (None, 0, 1)]
    check_reductions(*setting(), np.zeros((0, 3), dtype), [*cases, ("max", 1), ("argmax", 1)])


def test_argmax_counts_several_axes_in_row_major_order():
    graph, program = setting()
    values = normal((6, 5, 40)).round()
    found = run(graph, program, host.reduce(graph, program, placed(graph, values), "argmax", (2, 0)))
    np.testing.assert_array_equal(found, values.transpose(1, 0, 2).reshape(5, -1).argmax(1))


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_reduce_into_its_input_across_chips_from_a_view(mapping):
    graph, program = setting(8, chips=2)
    values = normal((40, 40))
    x = placed(graph, values, mapping)
    before = graph.get_tile_mapping(x)
    host.reduce(graph.on_tiles(range(5, 12)), program, x, "sum", 0, out=x[:, 3])
    np.testing.assert_allclose(run(graph, program, x[:, 3]), values.sum(0), atol=1e-5)
    np.testing.assert_array_equal(graph.get_tile_mapping(x), before)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_broadcast_larger_than_its_tiles_is_spread(axis):
    graph, program = gf.Graph(), gf.Sequence()
    host.reduce(graph, program, placed(graph, normal(1000)).broadcast_to((10_000, 1000)), "sum", axis)
    assert gf.estimate(graph, program).memory_per_tile.max() < graph.target.bytes_per_tile / 2


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(("axis", "fraction"), [(None, 1e-4), (1, 1e-3), (0, 0.02)])
def test_a_huge_linear_tensor_fits_and_barely_moves(axis, fraction, turned):
    graph, program = gf.Graph(), gf.Sequence()
    x = graph.add_variable(np.float32, (100_000, 1000))
    graph.map_linearly(x)
    host.reduce(graph, program, x.T if turned else x, "sum", 1 - axis if turned and axis is not None else axis)
    assert gf.estimate(graph, program).exchanged_bytes < fraction * 4 * x.size


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize(
    ("shape", "axis"), [((), -1), ((0, 4), 1), ((4, 0), 1), ((90, 37), 1), ((2, 9001), -1), ((3, 20, 5), 1)]
)
def test_softmax(shape, axis, mapping):
    graph, program = setting()
    values = np.asarray(normal(shape) * 5 + 1000)
    found = run(graph, program, host.softmax(graph, program, placed(graph, values, mapping), axis))
    expected = scipy.special.softmax(values.astype(np.float64), axis if shape else None) if values.size else values
    np.testing.assert_allclose(found, expected, rtol=2e-6, strict=False)
    assert found.shape == shape


@pytest.mark.parametrize(
    ("n", "dtype", "mode", "rtol"),
    [
        (21, "f4", "checked", 2e-6),
        (1101, "f4", "checked", 2e-6),
        (21, "f2", "fast", 1e-3),
        (1101, "f2", "python", 1e-3),
        (21, "f8", "checked", 1e-13),
        (1101, "f8", "python", 1e-13),
    ],
)
def test_softmax_of_masked_rows_in_place(n, dtype, mode, rtol):
    graph, program = setting(40)
    values = normal((5, n), dtype)
    values[0, : n - 3], values[1], values[2, 4], values[3, -1], values[4, ::2] = (
        -np.inf,
        -np.inf,
        np.nan,
        np.inf,
        -np.inf,
    )
    x = placed(graph, values)
    assert host.softmax(graph, program, x, out=x) is x
    with np.errstate(all="ignore"):
        expected = scipy.special.softmax(values.astype(np.float64), 1)
    np.testing.assert_allclose(run(graph, program, x, mode=mode), expected, rtol, atol=1e-7 * (dtype == "f2"))


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 2e-6), ("f2", 2e-3)])
def test_softmax_down_columns_in_place(dtype, rtol):
    graph, program = setting(6)
    values = normal((70, 19), dtype)
    values[:20, 0], values[:, 1], values[7, 2] = -np.inf, -np.inf, np.nan
    x = placed(graph, values)
    assert host.softmax(graph, program, x, 0, out=x) is x
    with np.errstate(all="ignore"):
        expected = scipy.special.softmax(values.astype(np.float64), 0)
    np.testing.assert_allclose(run(graph, program, x, mode="python"), expected, rtol)


def layer_norm_reference(x, weight, bias, dy):
    x, weight, bias, dy = (np.asarray(a, np.float64) for a in (x, weight, bias, dy))
    mean, rstd = x.mean(-1, keepdims=True), 1 / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    unit, g, rows = (x - mean) * rstd, dy * weight, tuple(range(x.ndim - 1))
    dx = (g - g.mean(-1, keepdims=True) - unit * (g * unit).mean(-1, keepdims=True)) * rstd
    return unit * weight + bias, mean[..., 0], rstd[..., 0], dx, (dy * unit).sum(rows), dy.sum(rows)


def check_layer_norm(graph, program, shape, mapping="linear", dtype="f4", centre=1e4, mode="fast", tolerance=2e-6):
    n = shape[-1]
    arrays = normal(shape, dtype) + centre, normal(n, dtype, 1), normal(n, dtype, 2), normal(shape, dtype, 3)
    x, weight, bias, dy = (placed(graph, a, mapping) for a in arrays)
    y, mean, rstd = host.layer_norm(graph, program, x, weight, bias)
    results = y, mean, rstd, *host.layer_norm_grad(graph, program, dy, x, weight, mean, rstd)
    for found, expected in zip(run(graph, program, *results, mode=mode), layer_norm_reference(*arrays), strict=True):
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, 0, tolerance * np.abs(expected).max(initial=10))
    assert y.dtype == x.dtype and mean.dtype == np.result_type(dtype, np.float32)


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("shape", [(7,), (0, 5), (3, 30, 50), (300, 3)])
def test_layer_norm_with_a_mean_of_10000_spreads(shape, mapping):
    check_layer_norm(*setting(), shape, mapping)


@pytest.mark.parametrize("mapping", ["linear", "one tile", "scattered"])
@pytest.mark.parametrize("shape", [(9, 37), (2, 1101), (12_001,)])
@pytest.mark.slow
def test_layer_norm_of_whole_and_split_rows_in_checked_mode(shape, mapping):
    check_layer_norm(*setting(70), shape, mapping, mode="checked")


def test_more_rows_on_a_tile_cost_modelled_cycles_and_keep_the_gradient():
    arrays = normal((50, 40), seed=1), normal((50, 40)), normal(40)
    cycles, gradients = [], []
    for rows in (1, 7):
        graph, program = setting()
        dy, x, weight = (placed(graph, a) for a in arrays)
        _, mean, rstd = host.layer_norm(graph, program, x, weight, weight)
        results = host.layer_norm_grad(graph, program, dy, x, weight, mean, rstd, rows_per_tile=rows)
        gradients.append(np.vstack(run(graph, program, *results)))
        cycles.append(gf.estimate(graph, program).cycles.compute)
    np.testing.assert_allclose(*gradients, atol=1e-5)
    assert cycles[0] < cycles[1]


def test_a_lone_row_stays_in_parts_which_is_quicker_than_one_tile():
    def cycles(place):
        graph, program = gf.Graph(), gf.Sequence()
        place(graph, x := graph.add_variable(np.float32, 900))
        host.layer_norm(graph, program, x, graph.clone(x), graph.clone(x))
        return gf.estimate(graph, program).cycles.total

    assert cycles(gf.Graph.map_linearly) < 0.7 * cycles(lambda graph, x: graph.set_tile_mapping(x, 0))


def test_layer_norm_of_halves():
    check_layer_norm(*setting(), (9, 37), dtype="f2", centre=3, tolerance=1e-3)


@pytest.mark.parametrize("shape", [(3, 37), (2, 1101)])
def test_layer_norm_of_doubles(shape):
    check_layer_norm(*setting(16), shape, dtype="f8", mode="python", tolerance=1e-11)


def test_layer_norm_in_place_with_numbers_and_constant_rows():
    graph, program = setting()
    x = placed(graph, np.float32([[12345.678] * 50, [-1, 1] * 25]))
    y, _, rstd = host.layer_norm(graph, program, x, 2, 0.5, eps=3, out=x)
    assert y is x
    found, scale = run(graph, program, x, rstd)
    np.testing.assert_array_equal(found, [[0.5] * 50, [-0.5, 1.5] * 25])
    np.testing.assert_allclose(scale, [3**-0.5, 0.5], 1e-6)


@pytest.mark.parametrize("shape", [(4096, 768), (2, 4_000_000), (500, 9000)])
def test_rows_fit_real_tiles(shape):
    graph, program = gf.Graph(), gf.Sequence()
    x, weight = graph.add_variable(np.float32, shape), graph.add_variable(np.float32, shape[-1])
    graph.map_linearly(x)
    graph.map_linearly(weight)
    y, mean, rstd = host.layer_norm(graph, program, x, weight, weight)
    host.layer_norm_grad(graph, program, host.softmax(graph, program, y), x, weight, mean, rstd)
    assert gf.estimate(graph, program).memory_per_tile.max() < graph.target.bytes_per_tile / 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, p, x: host.reduce(g, p, x, "median"), "Use one of"),
        (lambda g, p, x: host.reduce(g, p, x, "sum", 2), "from -2 to 1"),
        (lambda g, p, x: host.reduce(g, p, x, "sum", (1, -1)), "repeat"),
        (lambda g, p, x: host.reduce(g, p, x[:0], "max", 0), "empty axis"),
        (lambda g, p, x: host.reduce(g, p, x, "argmax", 0, out=x[0]), "int64"),
        (lambda g, p, x: host.reduce(g, p, np.ones(3)), "add_constant"),
        (lambda g, p, x: host.softmax(g, p, x.view(np.int32)), "floats"),
        (lambda g, p, x: host.softmax(g, p, x, (0, 1)), "one axis"),
        (lambda g, p, x: host.layer_norm(g, p, x, x[:, 0], 0), "shape"),
        (lambda g, p, x: host.layer_norm(g, p, x, 1, 0, eps=-1), "eps"),
        (lambda g, p, x: host.layer_norm(g, p, x[:, :0], 1, 0), "last axis"),
        (lambda g, p, x: host.layer_norm(g, p, x, 1, 0, out=(x, x)), "y, mean, rstd"),
        (lambda g, p, x: host.layer_norm_grad(g, p, x, x, 1, 0, 1, rows_per_tile=0), "positive"),
        (lambda g, p, x: host.layer_norm_grad(g, p, x, x, 1, x[0], x[0]), "mean"),
    ],
)
def test_bad_arguments(call, message):
    graph, program = setting()
    with pytest.raises(gf.GraphError, match=message):
        call(graph, program, placed(graph, normal((3, 4))))
