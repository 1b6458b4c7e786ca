"""`GRAPHFLOW_PROFILE=DIR`: every engine of a script leaves its profile in a folder."""

from __future__ import annotations

import os
import sys
import warnings
import weakref
from collections.abc import Callable
from itertools import count
from pathlib import Path

from graphflow.errors import ProfileError
from graphflow.report.output import check_output, transient
from graphflow.report.profile import Profile


class Recorder:
    """Of one engine."""

    def __init__(self, folder: Path) -> None:
        path = Path(sys.argv[0] if sys.argv else "")
        script = path.parent.name if path.stem == "__main__" else path.stem
        self._folder = folder.absolute()
        self._path: Path | None = None
        self._stem = "python" if script in ("", "-", "-c") else script
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            check_output(self._folder / self._stem)
        except OSError as error:
            raise ProfileError(
                f"GRAPHFLOW_PROFILE names {folder}, which cannot be written to: {error.strerror}. Name a folder."
            ) from None

    @staticmethod
    def from_environment() -> Recorder | None:
        folder = os.environ.get("GRAPHFLOW_PROFILE")
        return Recorder(Path(os.path.expanduser(folder))) if folder else None  # noqa: PTH111 (Path's raises for ~nobody)

    def save_at_end(self, engine: object, profile: Callable[[], Profile]) -> Callable[[], None]:
        """Saves once: when the result is called, when the engine is collected, or when Python exits."""
        pending = _Pending(lambda: self.save(profile()))
        # Only the engine may hold it. `profile` leads to the stream callbacks, and those often lead to the engine.
        alive = weakref.ref(pending)
        weakref.finalize(engine, lambda: (still := alive()) and still())
        return pending

    def save(self, profile: Profile) -> None:
        """Writes SCRIPT-N.json and SCRIPT-N.html, with the first N that was free. A failure is only a warning."""
        try:
            path = self._path = self._path or self._free_path()
            with transient(path.with_suffix(".lock")):
                profile.save(path)
                profile.save(path.with_suffix(".html"))
        except OSError as error:
            warnings.warn(f"The profile was not saved in {self._folder}: {error.strerror}.", stacklevel=1)

    def _free_path(self) -> Path:
        paths = (self._folder / f"{self._stem}-{number}.json" for number in count(1))
        return next(path for path in paths if not path.exists() and _claim(path.with_suffix(".lock")))


class _Pending:
    """Work that is done once, at the latest when this is collected, and never by a forked child."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._process = [work], os.getpid()

    def __call__(self) -> None:
        if self._work and self._process == os.getpid():
            self._work.pop()()

    __del__ = __call__


def _claim(lock: Path) -> bool:
    """Keeps two processes from choosing one name."""
    try:
        lock.touch(exist_ok=False)
    except FileExistsError:
        return False
    if taken := lock.with_suffix(".json").exists():
        lock.unlink()
    return not taken
