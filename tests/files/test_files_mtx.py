"""Matrix Market: what is read, and what each refusal says."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from graphflow.apps.files import InputError, InputWarning, mtx_body, read_matrix

pytestmark = pytest.mark.filterwarnings("error")

REAL = "%%MatrixMarket matrix coordinate real general\n"


def banner(words):
    return f"%%MatrixMarket matrix {words}\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "a.mtx"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_matrix(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        REAL + "2 2 2\n1 2 1.5\n2 1 -6\n",
        REAL + "2 2 2\n1 2 1.5\n2 1 -6 ",
        (REAL + "2 2 2\n1 2 1.5\n2 1 -6\n").replace("\n", "\r\n"),
        (REAL + "2 2 2\n1 2 1.5\n2 1 -6\n").replace("\n", "\r"),
        "\ufeff" + REAL + "2 2 2\n1 2 1.5\n2 1 -6\n",
        (REAL + "% Müller\n2 2 2\n1 2 1.5\n2 1 -6\n").encode("latin-1"),
        "\n  %MatrixMarket MATRIX Coordinate Float General\n\n 2\t2\t2\n\n1\t2\t1.5\n \n2 1 -6\n\n",
        REAL + "2 2 2 % size\n% upper\n1 2 1.5 % note\n# lower\n2 1 -6\n% end",
        REAL + "2 2 2\n1 2 +0.15D+01\n2 1 -60d-1\n",
        REAL + "2 2 2\n1.0e+00 2.0e+00 1.5\n2.0 1.0 \N{MINUS SIGN}6\n",
        REAL + "2 2 3\n2 1 -2\n1 2 1.5\n2 1 -4\n",
        banner("array real general") + "2 2\n0\n-6\n1.5\n0\n",
    ],
)
def test_spellings_of_one_matrix(read, text):
    matrix = read(text)
    assert isinstance(matrix, scipy.sparse.csr_array)
    assert (matrix.indptr.tolist(), matrix.indices.tolist(), matrix.data.tolist()) == ([0, 1, 2], [1, 0], [1.5, -6])
    assert (matrix.dtype, matrix.indices.dtype, matrix.indptr.dtype) == (np.float64, np.int32, np.int32)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (banner("coordinate real symmetric") + "2 2 2\n1 1 9\n2 1 8\n", [[9, 8], [8, 0]]),
        (banner("coordinate real symmetric") + "3 3 2\n2 1 8\n2 3 7\n", [[0, 8, 0], [8, 0, 7], [0, 7, 0]]),
        (banner("coordinate real skew-symmetric") + "2 2 1\n1 2 8\n", [[0, 8], [-8, 0]]),
        (banner("coordinate complex hermitian") + "2 2 2\n1 1 9 0\n2 1 8 1\n", [[9, 8 - 1j], [8 + 1j, 0]]),
        (banner("coordinate complex symmetric") + "2 2 1\n2 1 8 1\n", [[0, 8 + 1j], [8 + 1j, 0]]),
        (banner("coordinate pattern symmetric") + "2 2 1\n2 1\n", [[0, 1], [1, 0]]),
        (banner("coordinate integer general") + "1 1 1\n1 1 9223372036854775807\n", [[2.0**63]]),
        (banner("coordinate unsigned-integer general") + "1 1 1\n1 1 18446744073709551615\n", [[2.0**64]]),
        (banner("array integer general") + "2 3\n1\n2\n3\n4\n5\n6\n", [[1, 3, 5], [2, 4, 6]]),
        (banner("array real symmetric") + "3 3\n1\n2\n3\n4\n5\n6\n", [[1, 2, 3], [2, 4, 5], [3, 5, 6]]),
        (banner("array real skew-symmetric") + "3 3\n1\n2\n3\n", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
        (banner("array complex hermitian") + "2 2\n1 0\n2 3\n4 0\n", [[1, 2 - 3j], [2 + 3j, 4]]),
        ("%%MatrixMarket vector coordinate real general\n3 1\n2 5\n", [[0], [5], [0]]),
        (REAL + "1 2 0\n", [[0, 0]]),
        (REAL + "1 3 3\n1 1 inf\n1 2 -Infinity\n1 3 NaN\n", [[np.inf, -np.inf, np.nan]]),
    ],
)
def test_fields_formats_and_symmetries(read, text, expected):
    np.testing.assert_array_equal(read(text).toarray(), expected)


def test_stored_and_cancelled_zeros_stay(read):
    matrix = read(banner("coordinate real symmetric") + "2 2 3\n2 1 0\n2 2 5\n2 2 -5\n")
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([1, 0, 1], [0, 0, 0])


@pytest.mark.parametrize(
    ("text", "value", "warning"),
    [
        (banner("coordinate integer general") + "1 1 1\n1 1 0.25\n", 0.25, "line 3.*'0.25'"),
        (banner("coordinate complex hermitian") + "1 1 1\n1 1 2 1\n", 2 + 1j, "line 3.*diagonal"),
    ],
)
def test_values_that_contradict_the_banner_are_kept_with_a_warning(read, text, value, warning):
    with pytest.warns(InputWarning, match=warning):
        assert read(text).data.tolist() == [value]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 1 1\n1 1 5\n", "line 1: there is no Matrix Market banner"),
        (" \n", "line 1: .* is blank"),
        (banner("coordinate quaternion general"), "line 1: .*field is 'quaternion'"),
        (banner("coordinate real"), "line 1: .*before its symmetry"),
        (banner("coordinate real general 2 2 0"), "line 1: .*goes on"),
        (banner("array pattern general"), "line 1: 'array' needs values"),
        (REAL + "% only this\n", "line 2: .*no size line"),
        (REAL + "1 1 0.5\n", "line 2: the size line is missing"),
        (REAL + "1 1 8\n3 3 9\n", "line 3: .*size line seems to be missing"),
        (REAL + "2 -2 0\n", "line 2: .*negative.*columns"),
        (REAL + "0 0 0\n", "line 2: .*at least one row"),
        (banner("coordinate real symmetric") + "2 3 0\n", "line 2: .*square"),
        (REAL + "2 2 1\n1 0 5\n", "line 3: the column index '0' .*zero-based"),
        (REAL + "2 2 1\n3 1 5\n", "line 3: the row index '3' is out of range"),
        (REAL + "2 2 1\n4294967297 1 5\n", "line 3: .*out of range"),
        (REAL + "2 2 1\n1.5 1 5\n", "line 3: .*not a whole number"),
        (REAL + "2 2 1\nnan 1 5\n", "line 3: .*not a whole number"),
        (REAL + "2 2 3\n1 1 5\n", "line 2: .*3 entries, but the file has 1"),
        (REAL + "2 2 1\n1 1 5\n1 2 5\n2 2 5\n", "line 4: .*1 entry, but the file has 3"),
        (REAL + "2 2 2\n1 1 5\n\n% c\n2 2\n", "line 6: expected 3 numbers"),
        (REAL + "2 2 2\n1 1 5 6\n2 2 5 6\n", "line 3: expected 3 numbers"),
        (REAL + "2 2 1\n1 1 0,75\n", "line 3: '0,75' .*decimal comma"),
        (REAL + "2 2 1\n1 1 50%\n", "line 3: '50%' is not a number"),
        (REAL + "2 2 1\n1 1 1_0\n", "line 3: '1_0' is not a number"),
        (REAL + "2 2 2\n1 1 inf\n2 2 -1e400\n", "line 4: '-1e400' is too large for float64"),
        (banner("coordinate integer general") + "1 1 1\n1 1 9223372036854775808\n", "line 3: .*int64"),
        (banner("coordinate pattern general") + "2 2 1\n1 1 5\n", "line 3: .*'pattern' file has no values"),
        (banner("coordinate real symmetric") + "2 2 2\n2 1 5\n\n1 2 5\n", "line 5: .*on line 3.*one triangle"),
        (banner("coordinate real skew-symmetric") + "2 2 1\n2 2 5\n", "line 3: .*diagonal"),
        (REAL + "9000000000 2 1\n1 1 5\n", "line 2: .*limit of 250,000,000"),
        (REAL + "2 2 9000000000\n", "line 2: .*limit of 1,000,000,000"),
        (REAL + "200000000 2 1\n1 1 5\n", "line 2: .*nearly empty"),
        (banner("array real general") + "100000 100000\n", "line 2: .*limit of 1,000,000,000"),
        (REAL + "200000000 2 900000000\n1 1 5\n", "line 2: .*but the file has 1"),
    ],
)
def test_refusals_name_file_line_and_cause(read, text, message):
    with pytest.raises(InputError, match=r"a\.mtx, " + message):
        read(text)


def test_duplicates_that_overflow_are_refused(read):
    with pytest.raises(InputError, match="duplicate entries add up"):
        read(REAL + "1 1 2\n1 1 1e308\n1 1 1e308\n")


@pytest.mark.parametrize(("start", "line"), [("", 1), (REAL + "2 2 1\n", 3)])
def test_an_endless_line_is_refused(read, start, line):
    with pytest.raises(InputError, match=f"line {line}: the line has over"):
        read(start + "1" * 2_000_000)


@pytest.mark.parametrize("size", [1, 7, 40])
def test_blocks_change_neither_values_nor_line_numbers(read, monkeypatch, size):
    monkeypatch.setattr(mtx_body, "BLOCK_CHARACTERS", size)
    head = banner("coordinate real symmetric")
    body = "".join(f"{i} 1 {i}\n% note\n\n" for i in range(1, 21))
    assert read(head + "20 20 20\n" + body).toarray()[0].tolist() == list(range(1, 21))
    with pytest.raises(InputError, match="line 63: 'x'"):
        read(head + "20 20 21\n" + body + "1 1 x\n")
    with pytest.raises(InputError, match=r"line 63: .*on line 30,"):
        read(head + "20 20 21\n" + body + "1 10 1\n")


def test_reads_back_what_scipy_writes(tmp_path):
    expected = scipy.sparse.random_array((60, 45), density=0.2, random_state=np.random.default_rng(3))
    scipy.io.mmwrite(tmp_path / "a.mtx", expected)
    np.testing.assert_allclose(read_matrix(tmp_path / "a.mtx").toarray(), expected.toarray(), rtol=1e-15)
