"""dot, norm and normalize against NumPy."""

import numpy as np
import pytest
from support.small import run, variable

import graphflow as gf
from graphflow import host


@pytest.mark.parametrize(("size", "run_length"), [(0, 1), (1, 1), (1003, 11), (1003, 1)])
def test_any_mapping(size, run_length):
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=100)), gf.Sequence()
    a, b = np.random.default_rng(0).standard_normal((2, size), np.float32)
    x, y = variable(graph, a, np.arange(size) // run_length % 100), variable(graph, b, 3)
    results = host.dot(graph, program, x, y), host.norm(graph, program, x), host.normalize(graph, program, x)
    dot, norm, unit = run(graph, program, *results, mode="checked")
    a = a.astype(np.float64)
    np.testing.assert_allclose([dot, norm], [a @ b, np.linalg.norm(a)], rtol=1e-12)
    np.testing.assert_allclose(unit, a / np.linalg.norm(a), rtol=1e-6)


@pytest.mark.parametrize("scale", [1e300, 1e-300, 2.0**-1070, 0])
def test_squares_that_leave_the_range(scale):
    graph, program = gf.Graph(), gf.Sequence()
    x = variable(graph, np.array([3.0, 0, -4]) * scale, [0, 1, 2])
    host.normalize(graph, program, x, out=x)
    np.testing.assert_allclose(run(graph, program, x), np.array([0.6, 0, -0.8]) * bool(scale))
