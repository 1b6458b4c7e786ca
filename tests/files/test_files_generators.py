"""Generated matrices, against their definitions."""

import functools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from graphflow.apps.files import InputError, generators, read_matrix


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("side", [1, 2, 5])
def test_poisson_is_the_kronecker_sum_of_second_differences(side, dimensions):
    line = scipy.sparse.csr_array(2 * np.eye(side) - np.eye(side, k=1) - np.eye(side, k=-1))
    expected = functools.reduce(scipy.sparse.kronsum, [line] * dimensions).toarray()
    matrix = read_matrix(f"poisson{dimensions}d:{side}")
    np.testing.assert_array_equal(matrix.toarray(), expected)
    assert matrix.nnz == np.count_nonzero(expected) == generators.Poisson(side, dimensions).nnz
    assert (matrix.dtype, matrix.indices.dtype, matrix.indptr.dtype) == (np.float32, np.int32, np.int32)


@pytest.mark.parametrize(("size", "per_row"), [(1, 1), (9, 9), (300, 1), (300, 7)])
def test_random_has_distinct_columns_and_bounded_powers(size, per_row):
    matrix = read_matrix(f"random:{size}:{per_row}")
    assert (matrix.toarray() > 0).sum(axis=1).tolist() == [per_row] * size
    assert (matrix != read_matrix(f"random:{size}:{per_row}")).nnz == 0
    x = np.ones(size, dtype=np.float32)
    for _ in range(500):
        x = matrix @ x
    assert 0.49 < x.min() <= x.max() < 2.01
    assert size == 1 or np.ptp(x) > 0.1


@pytest.mark.parametrize("spec", ["poisson2d:8", "poisson3d:4", "random:64:5"])
def test_a_range_of_rows_is_that_slice_of_the_matrix(spec, monkeypatch):
    monkeypatch.setattr(generators, "_BLOCK_ENTRIES", 50)
    whole = read_matrix(spec).toarray()
    for start, stop in [(0, 1), (3, 41), (10, 20), (13, 13), (63, 64), (64, 64)]:
        np.testing.assert_array_equal(generators.parse_generator(spec).rows(start, stop).toarray(), whole[start:stop])


def test_generation_needs_little_more_memory_than_the_result():
    tracemalloc.start()
    try:
        matrix = read_matrix("poisson3d:64")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * (matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        *[(f"poisson2d{rest}", "form poisson2d:N") for rest in ("", ":", ":0", ":-3", ":2.5", ":x", ":3:3", ":²")],
        ("random:10", "form random:N:PER_ROW"),
        ("random:3:4", "at most N"),
        ("poisson4d:3", "neither a file nor a generated matrix"),
        ("poisson3d:100000", "over the limit"),
        ("random:1000000:100000", "over the limit"),
        pytest.param("poisson3d:" + "9" * 5000, "over every limit", id="digits"),
    ],
)
def test_bad_specs(spec, message):
    with pytest.raises(InputError, match=message):
        read_matrix(spec)


def test_a_file_wins_over_a_spec_of_the_same_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "random").write_text("%%MatrixMarket matrix array real general\n1 1\n5\n")
    assert read_matrix("random").data.tolist() == [5]
