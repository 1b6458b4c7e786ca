"""Two things that the IR needs of the op library, used directly."""

import numpy as np
import pytest
from support.small import run, variable

import graphflow as gf
from graphflow import host
from graphflow.host import expressions


@pytest.mark.parametrize("dtype", [np.float32, bool])
def test_the_last_update_of_a_repeated_index_stays(dtype):
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=3)), gf.Sequence()
    values, indices, updates = np.ones((2, 5), dtype), [3, 0, 3], np.array([[1, 0, 0], [0, 2, 3]], dtype)
    x = variable(graph, values, np.arange(5) // 2)
    result = host.scatter(graph, program, x, variable(graph, indices), variable(graph, updates), axis=1)
    values[:, indices] = updates
    np.testing.assert_array_equal(run(graph, program, result, mode="python"), values, strict=True)


def test_bitcast_keeps_the_bits():
    graph, program, values = gf.Graph(), gf.Sequence(), np.array([1.5, -0.0, np.inf], np.float32)
    bits = host.map(graph, program, lambda v: expressions.bitcast(v, np.int32), x := variable(graph, values))
    np.testing.assert_array_equal(run(graph, program, bits, mode="python"), values.view(np.int32), strict=True)
    with pytest.raises(gf.GraphError, match="bits of float32"):
        host.map(graph, program, lambda v: expressions.bitcast(v, np.int64), x)
