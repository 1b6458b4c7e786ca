"""Sparse mat-vec against SciPy."""

import math
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import graphflow as gf
from graphflow import host
from graphflow.apps.files import read_matrix

PARTITIONS = ["auto", "rows", "grid", "metis"]


def multiply(matrix, x, partition="auto", dtype=np.float32, mode="fast", reducer="tuned", slack=0.1, **target):
    graph, program = gf.Graph(gf.Target.mk2(**target), slack), gf.Sequence()
    a = host.SparseMatrix(graph, matrix, partition, dtype)
    vector = a.add_vector("x")
    y = host.spmv(graph, program, a, vector, reducer=reducer)
    with gf.Engine(graph, program, mode) as engine:
        engine.write(vector, x)
        engine.run()
        return engine.read(y), engine.profile(), a


def test_products_of_one_matrix_keep_their_own_vectors():
    rng, graph, program = np.random.default_rng(0), gf.Graph(gf.Target.mk2(tiles_per_chip=16)), gf.Sequence()
    matrix, values = sp.csr_array(rng.random((150, 150)) < 0.2, dtype=np.float32), rng.integers(9, size=(150, 3))
    a, x = host.SparseMatrix(graph, matrix, "grid"), graph.add_variable(np.float32, values.shape)
    graph.map_linearly(x)
    ys = [host.spmv(graph, program, a, x[:, j]) for j in range(3)]
    with gf.Engine(graph, program) as engine:
        engine.write(x, values)
        engine.run()
        np.testing.assert_array_equal(np.transpose([engine.read(y) for y in ys]), matrix @ values)


def structured(rng, height, width):
    """Small whole numbers, so that every sum is exact, in diagonals, blocks, long rows and scattered entries."""
    mask = rng.random((height, width)) < rng.choice([0, 0.02, 0.2])
    for _ in range(rng.integers(4)):
        mask |= np.eye(height, width, rng.integers(-5, 6), bool) & (rng.random((height, width)) < 0.9)
    for _ in range(rng.integers(4) if mask.size else 0):
        top, left = rng.integers(height), rng.integers(width)
        mask[top : top + rng.choice([1, 6, 20]), left : left + rng.choice([1, 6, 200])] = True
    mask[rng.random(height) < rng.choice([0, 0.3])] = False
    rows, columns = mask.nonzero()
    return sp.csr_array((rng.integers(-3, 4, len(rows)).astype(float), (rows, columns)), (height, width))


@given(st.integers(0, 2**32), st.sampled_from(PARTITIONS), st.sampled_from([1, 3, 16, 1472]), st.booleans())
@settings(max_examples=settings().max_examples * 2)
def test_any_structure_matches_scipy(seed, partition, tiles, wild):
    rng = np.random.default_rng(seed)
    height, width = rng.choice([0, 1, 5, 8, 37, 150, 150], 2)
    matrix = structured(rng, height, height if rng.random() < 0.6 else width)
    x = rng.integers(-9, 10, matrix.shape[1]).astype(float)
    if wild:
        x = np.where(rng.random(len(x)) < 0.05, rng.choice([np.inf, -np.inf, np.nan], len(x)), x)
    dtype = np.float64 if seed % 3 == 0 else np.float32
    y = multiply(matrix, x, partition, dtype, slack=rng.choice([0, math.inf]), tiles_per_chip=tiles)[0]
    np.testing.assert_array_equal(y, matrix @ x)


@pytest.mark.parametrize(("partition", "reducer"), [("rows", "tuned"), ("grid", "tuned"), ("grid", "plain")])
def test_the_codelets_pass_checked_and_python_mode(partition, reducer):
    rng = np.random.default_rng(5)
    matrix = sum(structured(rng, 61, 61) for _ in range(3)) * 0.1
    x = rng.standard_normal(61)
    x[3] = np.inf
    fast, checked, python = (
        multiply(matrix, x, partition, mode=mode, reducer=reducer, tiles_per_chip=6)[0]
        for mode in ("fast", "checked", "python")
    )
    assert fast.tobytes() == checked.tobytes()
    np.testing.assert_allclose(fast, matrix @ x, atol=1e-5)
    np.testing.assert_allclose(python, fast, atol=1e-5)


@pytest.mark.parametrize("mode", ["fast", "checked", "python"])
def test_a_lone_row_reads_its_stored_zeros_and_not_its_gaps(mode):
    columns = np.delete(np.arange(30), [3, 12])
    values = np.ones((3, 28))
    values[1, 5] = 0
    matrix = sp.csr_array((values.ravel(), np.concatenate([columns, columns + 30, columns + 60]), [0, 28, 56, 84]))
    x = np.ones(90)
    x[[3, 36, 72]] = np.inf
    np.testing.assert_array_equal(multiply(matrix, x, mode=mode, slack=0)[0], [28, np.nan, 28])


def cycles_of(matrix, partition, slack, target=None):
    graph, program = gf.Graph(target, host_slack=slack), gf.Sequence()
    a = host.SparseMatrix(graph, matrix, partition)
    host.spmv(graph, program, a, a.add_vector())
    return gf.estimate(graph, program).cycles.total


@pytest.mark.parametrize("partition", PARTITIONS)
def test_every_partition_obeys_the_slack(partition):
    matrix = sp.random_array((400, 400), density=0.2, rng=0)
    best, near, hosts = (cycles_of(matrix, partition, slack) for slack in (0, 0.1, math.inf))
    assert best <= near <= 1.1 * best < hosts


def test_one_long_row_does_not_hold_up_the_rest():
    matrix = sp.vstack([sp.random_array((1, 5000), density=0.2, rng=0), sp.eye_array(4999, 5000)])
    on_one_tile = cycles_of(matrix.tocsr()[:1], "rows", 0, gf.Target.mk2(tiles_per_chip=1))
    assert cycles_of(matrix, "rows", 0.1) < on_one_tile


def test_a_small_matrix_uses_the_whole_chip(shared):
    assert cycles_of(read_matrix(shared / "matrices" / "bcsstk13.mtx.gz"), "auto", 0.1) < 1300


@pytest.mark.parametrize("partition", PARTITIONS)
@pytest.mark.parametrize("shape", [(3, 40_000), (20_000, 20_000)])
def test_a_row_too_long_for_one_tile(partition, shape):
    matrix = sp.vstack([np.ones((1, shape[1])), sp.eye_array(shape[0] - 1, shape[1])])
    x = np.arange(shape[1]) % 7.0
    np.testing.assert_array_equal(multiply(matrix, x, partition, bytes_per_tile=16_384)[0], matrix @ x)


def test_columns_far_apart_on_one_tile():
    matrix = sp.csr_array(([1.0, 2.0, 3.0], ([0, 0, 1], [0, 99_999, 70_000])), (2, 100_000))
    assert multiply(matrix, np.arange(100_000.0))[0].tolist() == [199_998, 210_000]


@pytest.mark.parametrize(
    "make", [np.array, list, sp.coo_matrix, sp.csc_array, sp.dok_array, sp.dia_array, sp.lil_matrix]
)
def test_any_kind_of_matrix(make):
    assert multiply(make([[1, 2], [0, 3]]), [1, 10])[0].tolist() == [21, 30]


def test_duplicates_add_up_and_the_matrix_is_left_alone():
    matrix = sp.csr_array((np.float32([1, 2, 4]), [1, 0, 1], [0, 3]), (1, 2))
    assert multiply(matrix, [1, 10])[0].tolist() == [52]
    assert matrix.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("partition", PARTITIONS)
def test_vectors_may_have_any_mapping_and_overlap(partition):
    rng = np.random.default_rng(2)
    matrix = structured(rng, 90, 90) + sp.eye_array(90)
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=9)), gf.Sequence()
    a = host.SparseMatrix(graph, matrix, partition)
    x = graph.add_variable(np.float32, 180)[::-2]
    tiles = rng.integers(9, size=90)
    graph.set_tile_mapping(x, tiles)
    host.spmv(graph, program, a, 2, out=x)
    assert host.spmv(graph, program, a, x, out=x) is x
    engine = gf.Engine(graph, program)
    engine.run()
    np.testing.assert_array_equal(engine.read(x), matrix @ (matrix @ np.full(90, 2)))
    np.testing.assert_array_equal(graph.get_tile_mapping(x), tiles)


def test_the_exchange_is_exactly_the_remote_columns():
    matrix = read_matrix("poisson2d:40").tocoo()
    _, profile, a = multiply(matrix, 1, "rows")
    tile = a._graph.get_tile_mapping(a.add_vector())
    remote = {(tile[i], j) for i, j in zip(matrix.row, matrix.col, strict=True) if tile[i] != tile[j]}
    assert profile.exchanged_bytes == 4 * len(remote)
    assert profile.cycles.copy == 0


def test_auto_and_metis_recover_a_shuffled_mesh():
    order = np.random.default_rng(0).permutation(100 * 100)
    matrix = read_matrix("poisson2d:100")[order][:, order]
    results = {name: multiply(matrix, 1, name, tiles_per_chip=16) for name in ("rows", "auto", "metis")}
    assert results["auto"][2].partition == "rcm"
    for name in ("auto", "metis"):
        assert results[name][1].exchanged_bytes < results["rows"][1].exchanged_bytes / 5
        assert results[name][1].cycles.copy == 0
        np.testing.assert_array_equal(results[name][0], results["rows"][0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.eye(2) * 1j,), "real 2-d"),
        ((np.ones(3),), "real 2-d"),
        ((np.eye(2) * 1e300,), "too large for float32"),
        ((np.eye(2), "columns"), "auto, rows, grid, metis"),
        ((np.eye(2), "rows", np.int32), "float32 or float64"),
        ((np.eye(20), "metis"), "pip install pymetis"),
    ],
)
def test_a_bad_matrix_says_why(arguments, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    with pytest.raises(gf.GraphError, match=message):
        host.SparseMatrix(gf.Graph(), *arguments)


@pytest.mark.slow
def test_the_shared_matrices(shared):
    for path in sorted((shared / "matrices").glob("*.mtx.gz")):
        matrix = read_matrix(path).real
        x = np.random.default_rng(0).standard_normal(matrix.shape[1])
        error = abs(multiply(matrix, x)[0] - matrix @ x)
        assert (error <= 1e-5 * (abs(matrix) @ abs(x))).all(), path.name
