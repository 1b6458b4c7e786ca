"""Writing results, so that a file is either complete or as it was before."""

from __future__ import annotations

import errno
import io
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from graphflow.apps.files.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_BLOCK_ROWS = 1 << 16


def write_vector(path: str | os.PathLike[str], array: ArrayLike) -> None:
    """Write a .npy file if the name ends so, or else text with one value a line (one row a line, for a 2-D array)."""
    name, values = os.fspath(path), np.atleast_1d(array)
    with _reporting(name), _open_output(name) as stream:
        if name.lower().endswith(".npy"):
            # numpy.save needs to seek in a real file, which a pipe cannot.
            buffer = io.BytesIO()
            np.save(buffer, values, allow_pickle=False)
            stream.write(buffer.getbuffer())
        else:
            _write_text(stream, values)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now the InputError that write_vector would raise after the work. Nothing is changed."""
    name = os.fspath(path)
    with _reporting(name):
        target = _file_to_replace(name)
        if target is not None:
            probe = _temporary_beside(target)
            probe.touch(exist_ok=False)
            probe.unlink()


def _write_text(stream: IO[bytes], values: np.ndarray) -> None:
    if values.ndim > 2:
        raise ValueError(f"text holds a 1-D or 2-D array, not one of shape {values.shape}")
    if values.dtype == bool:
        values = values.astype(np.uint8)
    # float32 is printed as the float64 of the same value, so it reads back equal in either precision.
    spell = "{0.real}{0.imag:+}j".format if np.iscomplexobj(values) else str
    for start in range(0, len(values), _BLOCK_ROWS):
        block = values[start : start + _BLOCK_ROWS].tolist()
        lines = map(spell, block) if values.ndim == 1 else (" ".join(map(spell, row)) for row in block)
        stream.write(("\n".join(lines) + "\n").encode())


@contextmanager
def _open_output(name: str) -> Iterator[IO[bytes]]:
    target = _file_to_replace(name)
    if target is None:
        descriptor = _standard_stream(name)
        # Sharing the descriptor shares its position. Opening it anew would overwrite output redirected to a file.
        if descriptor is not None:
            sys.stdout.flush()
            sys.stderr.flush()
        with Path(name).open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as stream:
            yield stream
        return

    temporary = _temporary_beside(target)
    try:
        with temporary.open("xb") as stream:
            with suppress(OSError):  # There is no earlier file, or the file system has no permissions.
                shutil.copymode(target, temporary)
            yield stream
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _file_to_replace(name: str) -> Path | None:
    """The regular file that `name` leads to, existing or not, or None if it is a device, pipe or open descriptor."""
    if not name or "\0" in name:
        raise InputError(f"{name!r} is not a file name. Give the path of the file to write.")
    path = Path(name)
    if name.endswith(("/", os.sep)) or path.is_dir():
        raise InputError(f"{name} is a folder. Give the name of a file to write.")
    if _standard_stream(name) is not None:
        return None
    with suppress(FileNotFoundError):
        mode = path.stat().st_mode
        # Replacing needs only the folder's permission, and would defeat a file's write protection.
        if not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if not stat.S_ISREG(mode) or path.parent.resolve() == Path("/dev/fd").resolve():
            return None
    return path.resolve()


def _standard_stream(name: str) -> int | None:
    """The descriptor of standard output or standard error, if `name` is the same file."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(Path(name).stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _temporary_beside(target: Path) -> Path:
    # tempfile would make it readable by its owner only, whatever the umask.
    return target.with_name(f".graphflow-{os.urandom(8).hex()}.tmp")


@contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{name} cannot be written: its folder does not exist. Create it, or choose another."
        ) from None
    except BrokenPipeError:
        # The reader has had enough, as `head` does. The command line ends quietly on this.
        raise
    except OSError as error:
        raise InputError(f"{name} cannot be written: {error.strerror}. Choose another place.") from error
