"""Inputs at the edges of what the ops take."""

import numpy as np
import pytest
from support.small import run, variable

import graphflow as gf
from graphflow import host


def apply(op, *inputs):
    graph, program = gf.Graph(), gf.Sequence()
    tensors = [variable(graph, x) if isinstance(x, np.ndarray) else x for x in inputs]
    return run(graph, program, op(graph, program, *tensors))


@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_the_lowest_integer_over_minus_one(name, dtype):
    x, y = np.meshgrid(np.array([np.iinfo(dtype).min, -7, 0, 7], dtype), np.array([-1, 0, 2, -2], dtype))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(apply(getattr(host, name), x, y), getattr(np, name)(x, y), strict=True)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: x if 5 < x < 6 else 0, np.float32([1, 5.5]), np.float32([0, 5.5])),
        (lambda x: x / 2 if x > 1000 else x, np.int32([1, 1001]), np.float64([1, 500.5])),
        (lambda x: 2 if x > 1000 else x < 5, np.float32([1, 1001]), np.int64([1, 2])),
    ],
)
def test_map_holds_what_a_rare_branch_returns(function, x, expected):
    np.testing.assert_array_equal(apply(host.map, function, x), expected, strict=True)


@pytest.mark.parametrize("bounds", [(0, None), (None, 1)])
def test_clip_with_one_bound(bounds):
    x = np.float32([-2, 0.5, 2])
    np.testing.assert_array_equal(apply(host.clip, x, *bounds), np.clip(x, *bounds), strict=True)


def test_numbers_as_inputs():
    assert (apply(host.scalar_multiply, 3.0, 2), apply(host.transpose, 2.5)) == (6, 2.5)


def test_a_float16_sum_into_float32():
    graph, program = gf.Graph(), gf.Sequence()
    x = variable(graph, np.full(1000, 1000, np.float16), np.arange(1000) // 100)
    assert run(graph, program, host.reduce(graph, program, x, out=variable(graph, np.float32(0)))) == 1e6


def test_an_unmapped_input_is_the_one_named():
    graph, program = gf.Graph(), gf.Sequence()
    host.relu(graph, program, graph.add_variable(np.float32, 3, "mine"))
    with pytest.raises(gf.MappingError, match="Map variable 'mine'"):
        gf.estimate(graph, program)
