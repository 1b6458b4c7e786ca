"""The real matrices and the public format tests that lie beside the checkout."""

import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from graphflow.apps.files import InputError, InputWarning, read_matrix, read_vector


def test_real_matrices_agree_with_scipy(shared):
    paths = sorted((shared / "matrices").glob("*.mtx.gz"))
    assert paths
    for path in paths:
        matrix, expected = read_matrix(path), scipy.sparse.csr_array(scipy.io.mmread(path))
        assert (matrix.shape, matrix.nnz) == (expected.shape, expected.nnz), path
        assert (matrix != expected).nnz == 0, path


def test_format_files(shared):
    folder = shared / "mtx-format"
    refused = [*folder.glob("invalid/*.mtx"), *folder.glob("overflow/*64.mtx")]
    assert refused
    for path in folder.rglob("*.mtx*"):
        if path in refused:
            with pytest.raises(InputError, match=re.escape(path.name) + r", line \d+: "):
                read_matrix(path)
            continue
        matrix = read_matrix(path).toarray()
        if (twin := path.with_name(f"{path.stem}_general.mtx")).exists():
            np.testing.assert_array_equal(matrix, read_matrix(twin).toarray())
        if "eye3" in path.name:
            np.testing.assert_array_equal(matrix, np.eye(3))
        if "nist_ex1" in path.name:
            np.testing.assert_array_equal(matrix, scipy.io.mmread(folder / "nist_ex1.mtx").toarray())
    assert read_vector(folder / "vector_array.mtx").tolist() == read_vector(folder / "vector_coordinate.mtx").tolist()


@pytest.mark.parametrize(
    ("name", "diagonal"),
    [
        *[(f"{name}.mtx", [3, 4]) for name in ("crlf", "bom", "comment-after-size", "no-final-newline")],
        ("tabs-and-capitals.mtx", [3, 4]),
        ("tiny.tar.gz", [3, 4]),
        ("field-float.mtx", [1.5, 4]),
        ("leading-plus.mtx", [3, -4]),
        ("duplicates.mtx", [7, 1]),
        ("fortran-exponent.mtx", [250, 0.004]),
    ],
)
def test_odd_diagonal_files(shared, name, diagonal):
    np.testing.assert_array_equal(read_matrix(shared / "mtx-odd" / name).toarray(), np.diag(diagonal))


def test_other_odd_files(shared):
    folder = shared / "mtx-odd"
    assert read_matrix(folder / "one-percent-banner.mtx").toarray().tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    assert read_matrix(folder / "zero-weight-edge.mtx").nnz == 8
    with pytest.warns(InputWarning):
        assert read_matrix(folder / "floats-in-integer-file.mtx").data.tolist() == [2.75, 0.5]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("symmetric-both-triangles", "one triangle"),
        ("pattern-with-values", "has no values"),
        ("decimal-comma", "decimal comma"),
        ("zero-based", "zero-based file"),
        ("no-size-line", "size line seems to be missing"),
        ("no-banner", "no Matrix Market banner"),
        ("wrong-count", "5 entries, but the file has 2"),
    ],
)
def test_odd_files_that_are_refused(shared, name, cause):
    with pytest.raises(InputError, match=rf"{name}\.mtx, line \d+: .*{cause}"):
        read_matrix(shared / "mtx-odd" / f"{name}.mtx")
