"""Reading, writing and casting vectors."""

import os
import stat
import subprocess
import sys

import numpy as np
import pytest

from graphflow.apps.files import InputError, InputWarning, cast_values, check_writable, read_vector, write_vector

pytestmark = pytest.mark.filterwarnings("error")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "x.txt").write_bytes(text.encode())
        return read_vector(tmp_path / "x.txt")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1\n-2.5\n30\n",
        "\ufeff1\r\n\r\n-2.5\r\n3e1",
        "# x\n% y\n+1 # first\n  -2.5\t\n3D1\n",
        "1 -2.5\t30",
        "1,-2.5,30\n",
        "1, -2.5, 30,\n",
        "1;-2.5; 30",
        "1,\n-2.5,\n,\n30\n",
        ";1;\n;-2.5;\n;30;\n",
        '"1"\n"\N{MINUS SIGN}2.5"\n"30"\n',
        '"1","-2.5","30"\n',
        "[1, -2.5, 30]\n",
        "[\n 1,\n -2.5,\n 30\n]\n",
        "%%MatrixMarket vector array real general\n3\n1\n-2.5\n30\n",
        "%%MatrixMarket vector coordinate real general\n3 3\n3 30\n1 1\n2 -2.5\n",
        "%%MatrixMarket matrix array real general\n3 1\n1\n-2.5\n30\n",
        "%%MatrixMarket matrix coordinate real general\n1 3 3\n1 1 1\n1 2 -2.5\n1 3 30\n",
    ],
)
def test_spellings_of_one_vector(read, text):
    vector = read(text)
    assert (vector.tolist(), vector.dtype) == ([1, -2.5, 30], np.float64)


def test_special_and_complex_values(read):
    np.testing.assert_array_equal(read("inf\n-Infinity\nNaN\n"), [np.inf, -np.inf, np.nan])
    assert read("1+2j\n (1e-3-4e+2j)\n5\n-6i\n").tolist() == [1 + 2j, 0.001 - 400j, 5, -6j]


@pytest.mark.parametrize(("text", "warning"), [("x\n1\n5\n", "line 1: 'x' .*heading"), ("1,5", "two values")])
def test_guesses_come_with_a_warning(read, text, warning):
    with pytest.warns(InputWarning, match=warning):
        assert read(text).tolist() == [1, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n2,5\n", "line 2: .*'2,5'.*decimal comma"),
        ("1,5;2,5", "line 1: .*decimal comma"),
        ("1,5 2,5", "line 1: .*decimal comma"),
        ("1,5, 2,5", "line 1: .*decimal comma"),
        ('"1,5","2,5"', "line 1: .*decimal comma"),
        ("1,234.5\n2\n", "line 1: .*1,234.5.*thousands separator"),
        ("\n0 1.5\n1 2.5\n", "line 2: '0 1.5' .*several columns"),
        ("1,\n,2\n", "line 2: .*several columns"),
        ("1 2; 3 4", "line 1: .*mixes separators"),
        ("1,,3", "line 1: value 2 .*empty"),
        ("1\n#N/A\n3\n", "line 2: '#N/A'"),
        ("1\n#DIV/0!\n3\n", "line 2: '#DIV/0!'"),
        ('1\n""\n3\n', "line 2"),
        ("NA\n2\n3\n", "line 1: 'NA'"),
        ("1\n50%\n", "line 2: '50%'"),
        ("1\n50 %\n", "line 2: '50 %'"),
        ("1\n(5)\n", "line 2"),
        ("1\n1_000\n", "line 2"),
        ("1\n1e999\n", "line 2: .*too large"),
        ("1\n1+1e999j\n", "line 2: .*too large"),
        ("[0. 1. ... 9.]", r"line 1: '\.\.\.'"),
        ("# nothing\n", "no values"),
        ("% title\n%%MatrixMarket vector array real general\n1\n5\n", "line 1: .*banner"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 0\n", "2 x 2"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=r"x\.txt.*" + message):
        read(text)


@pytest.mark.parametrize("shape", [(3,), (3, 1), (1, 3)])
def test_npy_shapes(tmp_path, shape):
    np.save(tmp_path / "x.npy", np.int16([4, 5, 6]).reshape(shape))
    vector = read_vector(tmp_path / "x.npy")
    assert (vector.tolist(), vector.dtype, vector.flags.writeable) == ([4, 5, 6], np.float64, True)


@pytest.mark.parametrize("name", ["y.txt", "y.NPY"])
@pytest.mark.parametrize(
    "values",
    [
        np.float32([0.1, 3.4028235e38, 1e-45, -0.0, np.inf, np.nan]),
        np.array([1 / 3, 5e-324, -1.7976931348623157e308]),
        np.array([complex(0.1, -0.0), complex(np.inf, np.nan), complex(-1e-300, 1e300)]),
        np.complex64([0.1 + 0.2j]),
        np.int32([-1, 0, 2**31 - 1]),
        np.array([True, False]),
    ],
)
def test_round_trip_is_exact(tmp_path, name, values):
    write_vector(tmp_path / name, values)
    back = read_vector(tmp_path / name)
    assert back.tobytes() == values.astype(back.dtype).tobytes()
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_text_of_integers_and_rows(tmp_path):
    write_vector(tmp_path / "y", np.array([[2**62 + 1, -1], [3, 4]]))
    assert (tmp_path / "y").read_text() == "4611686018427387905 -1\n3 4\n"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "y").write_text("old")
    with pytest.raises(ValueError, match="2-D"):
        write_vector(tmp_path / "y", np.zeros((1, 1, 1)))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("y", "old")]


@posix
def test_permissions_and_links_are_as_for_a_plain_write(tmp_path):
    plain, target, link = tmp_path / "plain", tmp_path / "target", tmp_path / "link"
    plain.touch()
    link.symlink_to(target)
    write_vector(link, [1])
    assert target.stat().st_mode == plain.stat().st_mode
    target.chmod(0o640)
    write_vector(link, [2])
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (True, "2\n", 0o640)


@posix
def test_a_pipe_is_written_through(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    check_writable(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_vector(tmp_path / "pipe", [1, 2])
        assert reader.read() == b"1\n2\n"


@posix
def test_redirected_standard_output_keeps_its_order(tmp_path):
    code = "from graphflow.apps.files import *; print('a'); write_vector('/dev/stdout', [1]); print('b')"
    with (tmp_path / "out").open("w") as out:
        subprocess.run([sys.executable, "-c", code], stdout=out, check=True, cwd=tmp_path)
    assert (tmp_path / "out").read_text() == "a\n1\nb\n"


@pytest.mark.parametrize("write", [check_writable, lambda path: write_vector(path, [1])])
def test_unwritable_places(tmp_path, write):
    cases = {
        tmp_path: "is a folder",
        f"{tmp_path}/new/": "is a folder",
        tmp_path / "no" / "y": "folder does not exist",
        tmp_path / ("y" * 5000): "cannot be written",
        "": "not a file name",
    }
    for path, message in cases.items():
        with pytest.raises(InputError, match=message):
            write(path)


def test_check_writable_changes_nothing(tmp_path):
    (tmp_path / "old").write_text("old")
    check_writable(tmp_path / "old")
    check_writable(tmp_path / "new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old", "old")]


def test_cast_keeps_kind_and_special_values():
    result = cast_values(np.array([0.5, np.inf, np.nan, 3.4028235e38]), np.float32, "x")
    np.testing.assert_array_equal(result, np.float32([0.5, np.inf, np.nan, 3.4028235e38]), strict=True)
    assert cast_values(np.array([1j]), "float32", "x").dtype == np.complex64
    assert cast_values(np.complex64([1j]), np.float64, "x").dtype == np.complex128
    assert cast_values(result, np.float32, "x") is result


@pytest.mark.parametrize("value", [-1e39, complex(np.inf, 1e39)])
def test_cast_refuses_overflow(value):
    with pytest.raises(InputError, match=r"the matrix: .*1e\+39.*--dtype float64"):
        cast_values(np.array([1, value]), np.float32, "the matrix")


def test_cast_warns_of_values_that_become_zero():
    with pytest.warns(InputWarning, match=r"x: 2 nonzero values .*1e-60"):
        assert cast_values(np.array([0, 1e-60, 1, -1e-70]), np.float32, "x").tolist() == [0, 0, 1, 0]
