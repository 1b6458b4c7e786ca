"""Compiled code on disk. A cache that is missing, damaged, shared or read-only costs only time."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import platformdirs

log = logging.getLogger("graphflow")
MOST_ENTRIES = 4000
_CHECKSUM_BYTES = hashlib.sha256().digest_size
#: A process waits this long for another to compile the same thing. That one may have been stopped.
_PATIENCE_SECONDS = 20


def folder() -> Path:
    return Path(os.environ.get("GRAPHFLOW_CACHE_DIR") or platformdirs.user_cache_dir("graphflow"))


def is_writable() -> bool:
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return os.access(folder(), os.W_OK | os.X_OK)


def read_cached(key: str) -> bytes | None:
    try:
        stored = (folder() / key).read_bytes()
    except OSError:
        return None
    checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return payload if checksum == _checksum(key, payload) else None


def write_cached(key: str, payload: bytes) -> None:
    temporary = None
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder(), suffix=".part", delete=False) as file:
            temporary = Path(file.name)
            file.write(_checksum(key, payload) + payload)
        temporary.replace(folder() / key)
        _evict()
    except OSError as error:
        log.debug("compiled code was not cached: %s", error)
        if temporary is not None:
            with contextlib.suppress(OSError):
                temporary.unlink()


@contextlib.contextmanager
def claim(key: str, *, wait: bool) -> Iterator[bool]:
    """Tells other processes that this one is making an entry. Gives False if another still is."""
    with contextlib.ExitStack() as stack:
        free = True
        with contextlib.suppress(OSError):
            folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            # Each key locks one byte of an empty file, until that is closed or the process ends.
            file = stack.enter_context((folder() / ".claims").open("ab"))
            deadline = time.monotonic() + _PATIENCE_SECONDS * wait
            while not (free := _lock(file.fileno(), int(key[:12], 16))) and time.monotonic() < deadline:
                time.sleep(0.01)
        yield free


def _lock(file: int, byte: int) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _evict() -> None:
    """Drops the oldest entries when there are too many. One that is still in use is simply compiled again."""
    entries = list(folder().glob("[0-9a-f]" * 32))
    if len(entries) > MOST_ENTRIES:
        for entry in sorted(entries, key=lambda path: path.stat().st_mtime)[: -MOST_ENTRIES * 3 // 4]:
            entry.unlink(missing_ok=True)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()
