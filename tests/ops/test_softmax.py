"""softmax against SciPy."""

import numpy as np
import pytest
import scipy.special
from support.placing import MAPPINGS, normal, placed, setting
from support.small import run

import graphflow as gf
from graphflow import host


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
        pytest.param(21, "f8", "checked", 1e-13, marks=pytest.mark.slow),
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


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, p, x: host.softmax(g, p, x.view(np.int32)), "floats"),
        (lambda g, p, x: host.softmax(g, p, x, (0, 1)), "one axis"),
    ],
)
def test_bad_arguments(call, message):
    graph, program = setting()
    with pytest.raises(gf.GraphError, match=message):
        call(graph, program, placed(graph, normal((3, 4))))
