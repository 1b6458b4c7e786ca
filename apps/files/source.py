"""From a path to the bytes that matter: through compression and archives, with every failure an InputError.

Formats are told by their first bytes, because browsers unpack downloads without renaming them and pipes have no name.
"""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Literal, cast

from graphflow.apps.files.errors import InputError, quote

_HEAD_BYTES = 1024
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Source:
    """Uncompressed, seekable content, and the name by which messages call it."""

    name: str
    kind: Literal["npy", "npz", "text"]
    stream: IO[bytes]

    def text(self) -> io.TextIOWrapper:
        """The content as text, to be used in a `with` block."""
        # A comment in another encoding is harmless, and a replaced byte in a number is refused with its line.
        return io.TextIOWrapper(self.stream, encoding="utf-8-sig", errors="replace")


@contextmanager
def open_source(name: str) -> Iterator[Source]:
    """Open a file. Failures of reading it inside the `with` block are translated too."""
    if not name or "\0" in name:
        raise InputError(f"{name!r} is not a file name. Give the path of a file.")
    if _is_folder(name):
        raise InputError(f"{name} is a folder. Name a file inside it.")
    try:
        with ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(Path(name).open("rb"))
            if not stream.seekable():
                stream = io.BytesIO(stream.read())
            yield _unwrap(name, stream, stack)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{name}: there is no such file. Check the path.") from None
    except _DAMAGE as error:
        raise damaged(name, error) from error
    except OSError as error:
        # gzip and bz2 report bad data as an OSError with no number.
        if error.errno is None:
            raise damaged(name, error) from error
        raise InputError(f"{name} cannot be read: {error.strerror}. Check the file and its permissions.") from error


def damaged(name: str, cause: object) -> InputError:
    return InputError(f"{name} is damaged or cut short ({cause}). Download or save it again.")


def open_zip(name: str, stream: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(stream)
    except (NotImplementedError, ValueError) as error:
        raise damaged(name, error) from error


def open_zip_member(name: str, archive: zipfile.ZipFile, member: str) -> IO[bytes]:
    try:
        return archive.open(member)
    except (RuntimeError, ValueError, OverflowError) as error:  # A password, an unknown method or a wild offset.
        raise InputError(f"{name}: {quote(member)} cannot be unpacked ({error}). Unpack or save it again.") from error


def _is_folder(name: str) -> bool:
    try:
        return Path(name).is_dir()
    except OSError:
        return False  # Opening it will give the reason.


def _head(stream: IO[bytes]) -> bytes:
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    return head


def _unwrap(name: str, stream: IO[bytes], stack: ExitStack) -> Source:
    head = _head(stream)
    for magic, module in ((b"\x1f\x8b", gzip), (b"BZh", bz2), (b"\xfd7zXZ\0", lzma)):
        if head.startswith(magic):
            stream = stack.enter_context(module.open(stream))
            head = _head(stream)
            break

    if head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head:
        name, stream = _from_tar(name, stream, stack)
        head = _head(stream)
    elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        archive = stack.enter_context(open_zip(name, stream))
        if all(member.endswith(".npy") for member in archive.namelist()):
            return Source(name, "npz", stream)
        member = _choose_member(name, archive.namelist())
        name, stream = f"{name} ({quote(member)})", stack.enter_context(open_zip_member(name, archive, member))
        head = _head(stream)

    if head.startswith(b"\x93NUMPY"):
        return Source(name, "npy", stream)
    if not head:
        raise InputError(f"{name} is empty. Download or save it again.")
    if b"\0" in head or name.lower().endswith((".npy", ".npz")):
        raise InputError(
            f"{name} is not UTF-8 text, nor a NumPy .npy or SciPy .npz file. "
            "Save it as one of these (text as UTF-8, not UTF-16)."
        )
    return Source(name, "text", stream)


def _from_tar(name: str, stream: IO[bytes], stack: ExitStack) -> tuple[str, IO[bytes]]:
    try:
        archive = stack.enter_context(tarfile.TarFile(fileobj=stream))
        members = {member.name: member for member in archive if member.isfile()}
    except (ValueError, OverflowError) as error:
        raise damaged(name, error) from error
    # The checksum of a compressed stream is at its very end, which tarfile never reaches.
    while stream.read(1 << 20):
        pass
    member = _choose_member(name, list(members))
    return f"{name} ({quote(member)})", stack.enter_context(cast("IO[bytes]", archive.extractfile(members[member])))


def _choose_member(name: str, members: list[str]) -> str:
    """SuiteSparse's NAME/NAME.mtx, or else the only .mtx file."""
    paths = {member: PurePosixPath(member) for member in members}
    # macOS adds a hidden twin of every file to an archive.
    found = [member for member, path in paths.items() if path.suffix.lower() == ".mtx" and path.name[0] != "."]
    chosen = [member for member in found if paths[member].stem == paths[member].parent.name] or found
    if not chosen:
        raise InputError(
            f"{name} is an archive with no .mtx file in it. Use the Matrix Market download, or save the values as text."
        )
    if len(chosen) > 1:
        listing = ", ".join(map(quote, chosen[:4])) + (", ..." if len(chosen) > 4 else "")
        raise InputError(f"{name} holds {len(chosen)} matrices ({listing}). Unpack it and name one.")
    return chosen[0]
