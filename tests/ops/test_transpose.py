"""transpose against NumPy."""

import itertools

import numpy as np
import pytest
from support.small import run, variable

import graphflow as gf
from graphflow import host


@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (1, 7), (3, 500), (67, 131), (9, 1, 20, 11), (2, 3, 4, 5)])
def test_every_order_of_axes(shape):
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=6, chips=2)), gf.Sequence()
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    x = variable(graph, values, np.arange(values.size).reshape(shape) // 13 % 12)
    orders = [None, *itertools.permutations(range(-1, len(shape) - 1))]
    results = [host.transpose(graph.on_tiles(range(2, 9)), program, x, axes) for axes in orders]
    for axes, got in zip(orders, run(graph, program, *results, mode="checked"), strict=True):
        np.testing.assert_array_equal(got, values.transpose(axes), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.bool_])
@pytest.mark.parametrize("tiles", [1, 30])
def test_in_place(tiles, dtype):
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=tiles)), gf.Sequence()
    side = {np.float16: 250, np.float64: 150, np.bool_: 400}[dtype]
    values = np.random.default_rng(0).standard_normal((side, side)).clip(0).astype(dtype)
    x = variable(graph, values)
    assert host.transpose(graph, program, x, out=x) is x
    np.testing.assert_array_equal(run(graph, program, x), values.T)


def test_a_large_matrix_fits_and_pays_for_the_move():
    graph, program = gf.Graph(), gf.Sequence()
    x = graph.add_variable(np.float32, (4096, 4096))
    graph.map_linearly(x)
    host.transpose(graph, program, x)
    assert gf.estimate(graph, program).exchanged_bytes > 0.99 * 4 * x.size


def test_bad_arguments():
    graph = gf.Graph()
    x = variable(graph, np.ones((2, 3)))
    with pytest.raises(gf.GraphError, match="each of the 2 axes"):
        host.transpose(graph, gf.Sequence(), x, (0, 0))
    with pytest.raises(gf.GraphError, match=r"shape \(3, 2\)"):
        host.transpose(graph, gf.Sequence(), x, out=x)
