"""Layer norm and its gradient against NumPy."""

import numpy as np
import pytest
from support.placing import MAPPINGS, normal, placed, setting
from support.small import run

import graphflow as gf
from graphflow import host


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


@pytest.mark.slow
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
