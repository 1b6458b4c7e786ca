"""Writing a file, so that it is either complete or as it was before."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def open_output(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A stream that replaces the file only if the `with` block ends well. A device or a pipe is written directly."""
    name = os.fspath(path)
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


def check_output(path: str | os.PathLike[str]) -> None:
    """Raises now the OSError that `open_output` would raise after the work. Nothing is changed."""
    if target := _file_to_replace(os.fspath(path)):
        probe = _temporary_beside(target)
        probe.touch(exist_ok=False)
        probe.unlink()


def _file_to_replace(name: str) -> Path | None:
    """The regular file that `name` leads to, existing or not, or None if it is a device, pipe or open descriptor."""
    path = Path(name)
    if name.endswith(("/", os.sep)) or path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    if _standard_stream(name) is not None:
        return None
    with suppress(FileNotFoundError):
        mode = path.stat().st_mode
        # Replacing needs only the folder's permission, and would defeat a file's write protection.
        if not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
        if not stat.S_ISREG(mode) or path.parent.resolve() == Path("/dev/fd").resolve():
            return None
    if not (target := path.resolve()).parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "Its folder does not exist", name)
    return target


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
