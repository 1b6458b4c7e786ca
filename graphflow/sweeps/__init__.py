"""One program, estimated on many targets."""

from __future__ import annotations

import os
import pickle
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

from graphflow.engine.estimates import Programs, estimate
from graphflow.errors import DOES_NOT_FIT, CapacityError, GraphError, GraphflowError, TileMemoryError, in_a_sweep
from graphflow.graph.graph import Graph
from graphflow.report.profile import Profile
from graphflow.sweeps.designs import Design, designs_of
from graphflow.sweeps.table import Row, Sweep, figures_of, without_figures
from graphflow.target import Target

Build = Callable[[Graph], Programs | Profile]


class _Answer(NamedTuple):
    figures: Row
    warnings: list[str]
    #: If it failed: the exception, pickled if it can be, and its traceback.
    error: bytes = b""
    trace: str = ""


def sweep(
    build: Build,
    vary: Mapping[str, Iterable[Any]],
    *,
    target: Target | str | os.PathLike[str] = "mk2",
    fixed: Mapping[str, Any] | None = None,
    host_slack: float = 0.1,
    processes: int | None = None,
    progress: bool = True,
    prepare: Callable[[list[Target]], object] | None = None,
) -> Sweep:
    """Estimates a program on a target for each combination of the values in `vary`, such as `{"chips": [1, 2]}`.

    `build` gets an empty graph, and returns a program, a dict of them, or a `Profile` for `graph.target`. It runs in
    forked `processes`, by default one for each core. A field is one of `Target`'s, a row such as "op_cycles.sin", or
    "target", whose values stand in for `target`. The `fixed` fields are set on every target, unless they are varied.
    `prepare` is called here with the targets, once they are checked, to read what every `build` will need.

    After Ctrl-C it returns the finished rows, with a warning. If every design fails, it raises the first error.
    """
    from graphflow.runtime.cores import core_count
    from graphflow.sweeps.progress import Progress
    from graphflow.sweeps.workers import share

    if not callable(build):
        raise GraphError(f"A sweep takes a function that builds a program in a graph, not {build!r}.")
    if processes is not None and (not isinstance(processes, Integral) or processes < 1):
        raise GraphError(f"processes must be a positive integer, not {processes!r}.")
    designs = designs_of(vary, target, fixed or {})
    targets = {number: design.target for number, design in enumerate(designs) if design.target}
    if prepare:
        prepare(list(targets.values()))

    answers: dict[int, Any] = {}
    shown = Progress(len(targets), progress)
    try:
        share(
            lambda number: _estimated(build, targets[number], host_slack),
            targets,
            processes or core_count(),
            answers,
            lambda: shown.show(len(answers)),
        )
    except KeyboardInterrupt:
        pass
    finally:
        shown.clear()
    return _collected(designs, answers)


def _estimated(build: Build, target: Target, host_slack: float) -> _Answer:
    in_a_sweep.set(True)
    pickled, trace = b"", ""
    with warnings.catch_warnings(record=True) as caught:
        try:
            built = build(graph := Graph(target, host_slack))
            profile = built if isinstance(built, Profile) else estimate(graph, built)
            if replace(profile.target, chips=target.chips) != target:
                warnings.warn("The function returned a profile of another target than graph.target.", stacklevel=1)
            figures = figures_of(profile)
        except TileMemoryError as error:
            figures = figures_of(error.profile)
        except CapacityError as error:
            figures = without_figures("does not fit", str(error).removeprefix(DOES_NOT_FIT).strip(), target)
        except MemoryError:
            raise
        except Exception as error:
            reason = str(error) if isinstance(error, GraphflowError) else f"{type(error).__name__}: {error}"
            figures, trace = without_figures("failed", reason, target), traceback.format_exc()
            with suppress(Exception):
                pickled = pickle.dumps(error)
    return _Answer(figures, [str(each.message) for each in caught], pickled, trace)


def _collected(designs: list[Design], answers: dict[int, Any]) -> Sweep:
    finished, notes = [], list[str]()
    for number, design in enumerate(designs):
        if design.target is None:
            finished.append((design, without_figures("impossible", design.reason)))
        elif isinstance(answer := answers.get(number), _Answer):
            finished.append((design, answer.figures))
            notes += answer.warnings
        elif answer:
            finished.append((design, without_figures("failed", answer.how, design.target)))
    result = Sweep(designs, finished)
    if result.complete and all(isinstance(answer, _Answer) and answer.trace for answer in answers.values()):
        raise _error_of(answers[min(answers)])
    for status, words in ("impossible", "is impossible"), ("failed", "failed"):
        if odd := [(design, row) for design, row in finished if row["status"] == status]:
            more = f" The rows name {len(odd) - 1:,} more." * (len(odd) > 1)
            notes.append(f"{odd[0][0]} {words}. {odd[0][1]['reason']}{more}")
    if not result.complete:
        notes.append(f"The sweep was stopped, and has {len(result):,} of its {len(designs):,} rows.")
    for note in dict.fromkeys(notes):
        warnings.warn(note, stacklevel=3)
    return result


def _error_of(answer: _Answer) -> BaseException:
    error: BaseException = GraphError(answer.figures["reason"])
    with suppress(Exception):
        error = pickle.loads(answer.error)
    error.add_note(f"Every design of the sweep failed. This was the first:\n{answer.trace}")
    return error
