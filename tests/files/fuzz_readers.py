"""Feeds the readers mutated files, under caps on memory and time. For a longer search: python fuzz_readers.py 100000"""

import contextlib
import gzip
import io
import random
import re
import resource
import signal
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

import graphflow as gf
from graphflow.apps.files import read_matrix, read_vector

MEMORY_BYTES, CPU_SECONDS = 3 << 30, 10
WORDS = [
    b"0",
    b"-1",
    b"1e999",
    b"nan",
    b"1.5",
    b"19999999",
    b"2147483648",
    b"9" * 30,
    b"9" * 5000,
    b"",
    b"1,5",
    b"1_0",
    b"\xff",
    b"\0",
]
WORDS += [
    b"array",
    b"pattern",
    b"complex",
    b"hermitian",
    b"skew-symmetric",
    b"%",
    b"\n",
    b"\r",
    b"[[[[",
    b"null",
    b"O",
    b"True",
]


def saved(write, value):
    write(buffer := io.BytesIO(), value)
    return buffer.getvalue()


def originals():
    dense = np.array([[1.5, 0, 2], [0, 0, -3], [2, -3, 4]])
    sparse = scipy.sparse.coo_array(dense)
    found = [
        (read_matrix, ".mtx", saved(scipy.io.mmwrite, m))
        for m in (dense, sparse, sparse * 1j, sparse.tocsr()[:2].astype(int))
    ]
    found += [
        (read_matrix, ".npz", saved(scipy.sparse.save_npz, sparse.asformat(f))) for f in ("csr", "coo", "dia", "bsr")
    ]
    found += [(read_matrix, ".npy", saved(np.save, dense)), (read_vector, ".npy", saved(np.save, dense[0]))]
    found += [(read_vector, ".txt", text) for text in (b"1\n2.5\n-3e2\n", b"# x\n1, 2, 3\n", b"[1 2+1j 3]")]
    return [*found, (read_profile, ".json", (Path(__file__).parents[1] / "report" / "version1.json").read_bytes())]


def read_profile(path):
    profile = gf.Profile.load(path)
    return profile.summary(), profile.findings, profile.exchange_matrix()


def mutated(data, rng):
    for _ in range(rng.randint(1, 3)):
        at, words = rng.randrange(len(data) + 1), list(re.finditer(rb"[\w.-]+", data))
        if words and rng.random() < 0.6:
            word = rng.choice(words)
            data = data[: word.start()] + rng.choice([*WORDS, rng.choice(words)[0]]) + data[word.end() :]
        else:
            data = (
                data[:at]
                + rng.choice([b"", rng.randbytes(1), rng.choice(WORDS)])
                + data[at + rng.choice([0, 1, 1, 9]) :]
            )
    return data


def with_a_mutated_member(data, rng):
    """Damage from outside would only break a checksum."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        chosen = rng.choice(old.namelist())
        for name in old.namelist():
            new.writestr(name, mutated(old.read(name), rng) if name == chosen else old.read(name))
    return buffer.getvalue()


def check(reader, path):
    """Whether it was read. What is read must be well formed, and what NumPy reads from it if that can."""
    try:
        result = reader(path)
    except gf.GraphflowError:
        return False
    expected = None
    if reader is read_matrix:
        result.check_format(full_check=True)
        result = result.toarray() if max(result.shape) < 100 else None
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        expected = {".npy": np.load, ".txt": np.loadtxt, ".npz": lambda p: scipy.sparse.load_npz(p).toarray()}[
            path.suffix
        ](path)
    if expected is not None and result is not None:
        np.testing.assert_array_equal(result.ravel(), expected.ravel())
    return True


def main(cases):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    warnings.simplefilter("ignore")
    files, read = originals(), 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(cases):
            rng = random.Random(seed)
            reader, suffix, data = rng.choice(files)
            data = (with_a_mutated_member if suffix == ".npz" and seed % 4 else mutated)(data, rng)
            path = Path(folder, f"case{suffix}")
            path.write_bytes(gzip.compress(data) if suffix == ".mtx" and seed % 5 == 0 else data)
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            try:
                read += check(reader, path)
            except BaseException as error:
                error.add_note(f"seed {seed}, {suffix}: {data[:300]!r}")
                raise
    print(read, cases - read)


if __name__ == "__main__":
    main(int(sys.argv[1]))
