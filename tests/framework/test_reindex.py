"""`Tensor.reindex`, against NumPy's index arrays."""

import numpy as np
import pytest
from support.small import run, variable

import graphflow as gf

VALUES = np.arange(60, dtype=np.int32).reshape(6, 10)
VIEWS = {
    "plain": lambda t, join: t,
    "strided": lambda t, join: t[::-1, 1::2].T,
    "joined": lambda t, join: join([t[:, 7:], t[::-1, :4]], 1),
    "reshaped": lambda t, join: t.T.reshape(6, 10),
    "looked up": lambda t, join: t[np.array([5, 0, 0, 3, 2, 2])],
}


@pytest.mark.parametrize("name", VIEWS)
def test_random_maps(name):
    rng, graph = np.random.default_rng(0), gf.Graph()
    t, values = VIEWS[name](variable(graph, VALUES), gf.concat), VIEWS[name](VALUES, np.concatenate)
    views, expected = [], []
    for _ in range(150):
        shape = tuple(rng.integers(0, 4, rng.integers(0, 4)).tolist())
        matrix, origin = rng.integers(-2, 3, (2, len(shape))), rng.integers(0, 6, 2)
        indices = np.moveaxis(np.moveaxis(np.indices(shape), 0, -1) @ matrix.T + origin, -1, 0)
        if all(((i >= 0) & (i < size)).all() for i, size in zip(indices, values.shape, strict=True)):
            views.append(t.reindex(shape, matrix, origin))
            expected.append(values[tuple(indices)])
        else:
            with pytest.raises(gf.GraphError, match="outside"):
                t.reindex(shape, matrix, origin)
    for got, wanted in zip(run(graph, gf.Sequence(), *views, mode="python"), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(("matrix", "origin"), [([[1, 0]], [0, 0]), ([[1], [1]], [0]), ([[0.5], [1]], [0, 0])])
def test_a_map_that_does_not_fit_is_refused(matrix, origin):
    with pytest.raises(gf.GraphError, match="reindex"):
        variable(gf.Graph(), VALUES).reindex((2,), matrix, origin)
