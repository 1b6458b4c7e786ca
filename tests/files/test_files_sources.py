"""Compression, archives, NumPy's formats, and files that are missing or damaged."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile

import numpy as np
import pytest
import scipy.sparse

from graphflow.apps.files import InputError, read_matrix, read_vector

pytestmark = pytest.mark.filterwarnings("error")

MTX = b"%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 7\n2 1 9\n"
OTHER = b"%%MatrixMarket matrix array real general\n1 1\n5\n"
DENSE = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 0, 4], [0, 0, 5, 0], [6, 0, 0, 0], [0, 0, 0, 7]])


def tar_gz(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), mtime=0)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npy_header(shape):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return buffer.getvalue()


def npz(**changes):
    parts = {"format": "csr", "shape": [2, 2], "data": [7.0, 9.0], "indices": [1, 0], "indptr": [0, 1, 2]} | changes
    return zipped({f"{key}.npy": npy(value) for key, value in parts.items() if value is not None})


PACKED = {
    "A.MTX.GZ": gzip.compress(MTX, mtime=0),
    "a.mtx.bz2": bz2.compress(MTX),
    "a.mtx.xz": lzma.compress(MTX),
    "renamed.tar.gz": tar_gz({"a/a_b.mtx": OTHER, "a/._a.mtx": b"\0", "a/a.mtx": MTX, "a/notes.txt": b"hi"}),
    "a.zip": zipped({"readme.html": b"hi", "b.mtx": MTX}),
    "a.npz": npz(),
    "dense.npz": zipped({"arr_0.npy": npy([[0, 7], [9, 0]])}),
    "a.npy.gz": gzip.compress(npy([[0, 7], [9, 0]]), mtime=0),
}


@pytest.fixture
def saved(tmp_path):
    def saved(name, content):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return saved


@pytest.mark.parametrize("name", PACKED)
def test_packed_files(saved, name):
    assert read_matrix(saved(name, PACKED[name])).toarray().tolist() == [[0, 7], [9, 0]]


def test_a_download_unpacked_without_renaming(saved):
    assert read_matrix(saved("a.mtx.gz", MTX)).data.tolist() == [7, 9]


@pytest.mark.parametrize("name", PACKED)
def test_damage_anywhere_is_refused_or_harmless(saved, name):
    whole = PACKED[name]
    for at in range(0, len(whole), 1 + len(whole) // 120):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            try:
                matrix = read_matrix(saved(name, content))
            except InputError as error:
                assert name in str(error)
            else:
                assert matrix.toarray().tolist() == [[0, 7], [9, 0]]


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")  # noqa: PTH112
def test_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, gzip.compress(MTX))
    os.close(writer)
    try:
        assert read_matrix(f"/dev/fd/{reader}").data.tolist() == [7, 9]
    finally:
        os.close(reader)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize(
    ("dtype", "expected"), [("i1", "f8"), ("f4", "f4"), ("f8", "f8"), ("c8", "c16"), ("bool", "f8")]
)
def test_every_sparse_format(tmp_path, layout, dtype, expected):
    dense = DENSE.astype(dtype)
    sparse = scipy.sparse.csr_array(dense)
    scipy.sparse.save_npz(tmp_path / "a.npz", sparse.tobsr((3, 2)) if layout == "bsr" else sparse.asformat(layout))
    matrix = read_matrix(tmp_path / "a.npz")
    np.testing.assert_array_equal(matrix.toarray(), dense)
    assert (matrix.format, matrix.dtype, matrix.indices.dtype) == ("csr", expected, np.int32)
    assert matrix.has_canonical_format


def test_npz_is_sorted_and_summed_without_wrapping_and_keeps_zeros(saved):
    content = npz(data=np.int8([100, 0, 100]), indices=[1, 0, 1], indptr=[0, 3, 3])
    matrix = read_matrix(saved("a.npz", content))
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([0, 1], [0, 200])


@pytest.mark.parametrize("dense", [DENSE, DENSE.astype(">f4"), np.asfortranarray(DENSE), DENSE * 1j, DENSE > 2])
def test_dense_npy(saved, dense):
    matrix = read_matrix(saved("a.npy", npy(dense)))
    np.testing.assert_array_equal(matrix.toarray(), dense)
    assert matrix.nnz == np.count_nonzero(dense)


BROKEN = [
    ("a.mtx", b"", "is empty"),
    ("a.mtx.gz", gzip.compress(b""), "is empty"),
    ("a.mtx.gz", gzip.compress(MTX)[:-9], "damaged or cut short"),
    ("a.mtx", bytes(range(256)), "not UTF-8 text"),
    ("a.mtx", MTX.decode().encode("utf-16"), "not UTF-16"),
    ("a.tar.gz", tar_gz({"a/a.rb": b"1"}), "no .mtx file"),
    ("a.tar.gz", tar_gz({"x.mtx": MTX, "y.mtx": MTX}), "2 matrices"),
    ("a.tar.gz", tar_gz({"a/a.mtx": MTX + b"oops"}), r"a/a\.mtx.*line 5"),
    ("a.npy", b"1 2 3", "nor a NumPy"),
    ("a.npy", npy(np.zeros((2, 2, 2))), "2.*2.*2"),
    ("a.npy", npy(np.array([{}])), "pickled"),
    ("a.npy", npy(["a"]), "type <U1"),
    ("a.npy", npy(DENSE) * 2, "more data"),
    ("a.npy", npy_header((10**6, 10**6)), "over the limit"),
    ("a.npy", npy_header((0, 10**30)), "over the limit"),
    ("a.npy", npy_header((-1, 2)), "impossible"),
    ("a.npy", npy_header((30_000, 30_000)), "7,200,000,000 bytes of data, but it has 0"),
    ("a.npz", npz(format=None), "no SciPy sparse matrix"),
    ("a.npz", npz(format="lil"), "'lil'"),
    ("a.npz", npz(indptr=None), "no 'indptr'"),
    ("a.npz", npz(data=np.array([{}, {}])), "pickled"),
    ("a.npz", npz(shape=[10**10, 2]), "over the limit"),
    ("a.npz", npz(indices=[2, 0]), "'indices' has values outside"),
    ("a.npz", npz(indices=[-1, 0]), "'indices' has values outside"),
    ("a.npz", npz(indices=[2**32, 0]), "'indices' has values outside"),
    ("a.npz", npz(indices=[0.5, 0]), "integers"),
    ("a.npz", npz(indices=[0]), "1 values where 2"),
    ("a.npz", npz(indptr=[0, 99, 2]), "'indptr'"),
    ("a.npz", npz(shape=[3, 2], indptr=np.uint8([0, 2, 1, 2])), "does not rise"),
    ("a.npz", npz(format="coo", row=[0, 5], col=[0, 0]), "'row' has values outside"),
    ("a.npz", npz(format="bsr", data=np.ones((2, 3, 1))), "do not tile"),
    ("a.npz", npz(format="dia", offsets=[0]), "a row for each offset"),
]


@pytest.mark.parametrize("read", [read_matrix, read_vector])
@pytest.mark.parametrize(("name", "content", "message"), BROKEN, ids=[f"{case[0]}-{case[2]}" for case in BROKEN])
def test_refusals(saved, read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(saved(name, content))


@pytest.mark.parametrize("read", [read_matrix, read_vector])
def test_paths_that_are_not_files(tmp_path, read):
    cases = {tmp_path / "no.mtx": "no such file", tmp_path: "is a folder", "": "not a file name", "x" * 5000: "cannot"}
    for path, message in cases.items():
        with pytest.raises(InputError, match=message):
            read(path)
