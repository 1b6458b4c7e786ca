"""Where in the user's code something was made."""

from __future__ import annotations

import sys
from pathlib import PurePath
from typing import NamedTuple


class SourceLine(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{PurePath(self.file).name}:{self.line}"


def caller() -> SourceLine:
    """The innermost line on the stack that is not graphflow's own. Its applications count as users."""
    frame = sys._getframe(1)
    while frame.f_back is not None:
        module = frame.f_globals.get("__name__") or ""
        if not module.startswith("graphflow.") or module.startswith("graphflow.apps."):
            break
        frame = frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)
