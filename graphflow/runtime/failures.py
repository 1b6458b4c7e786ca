"""The wording of an error in a running vertex."""

from __future__ import annotations

import linecache
import traceback
from typing import Any

from graphflow.codelet.capture import Digest
from graphflow.compiler.schedule import Group, Step
from graphflow.errors import CodeletError
from graphflow.source import SourceLine


def vertex_error(
    step: Step, group: Group, vertex: int, fault: str, line: SourceLine | None = None, remedy: str = ""
) -> CodeletError:
    codelet = group.codelet
    lines = [
        f"Codelet {codelet.name!r} {fault}",
        f"  vertex {group.number[vertex]} of {step}, on tile {group.tile[vertex]}, added at {group.source(vertex)}",
    ]
    code = linecache.getline(*line).strip() if line else ""
    lines.append(f"  at {line}{': ' * bool(code)}{code}" if line else f"  defined at {codelet._source}")
    error = CodeletError("\n".join([*lines, remedy]).rstrip())
    # Ranks that fail in one step agree on the lowest vertex.
    error.__dict__["_vertex"] = int(group.number[vertex])
    return error


def first_error(step: Step, failures: list[tuple[Any, int, BaseException]]) -> CodeletError:
    """Of groups' vertices that failed in one step, the lowest."""
    return raised_error(step, *min(failures, key=lambda failure: failure[0].number[failure[1]]))


def raised_error(
    step: Step, group: Group, vertex: int, error: BaseException, line: SourceLine | None = None
) -> CodeletError:
    """For an exception that a codelet raised, which becomes the cause."""
    fault = f"raised {type(error).__name__}{': ' * bool(str(error))}{error}"
    failure = vertex_error(step, group, vertex, fault, codelet_line(group, error) or line)
    failure.__cause__ = error
    return failure


def codelet_line(group: Group, error: BaseException) -> SourceLine | None:
    """The innermost line of the codelet or its helpers that an exception passed through."""
    files = {function.__code__.co_filename for function in Digest(group.codelet._function).functions}
    lines = [SourceLine(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((line for line in reversed(lines) if line.file in files), None)
