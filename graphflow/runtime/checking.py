"""Checked mode. Each vertex runs natively with bounds checks, on copies of its fields.

Bytes that a vertex must not read are *poisoned*: its outputs and scratch, undefined temporaries, and everything outside
a footprint. It runs under three poisons. If the results differ, it read one; an output element that equals the poison
every time was never written. Three are needed because NaN alone says nothing of integers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from graphflow.buffers import address_of, aligned_zeros
from graphflow.codelet.fields import Field, Kind
from graphflow.codelet.runner import runner_address
from graphflow.compiler.schedule import Access, ComputeStep, Group, Schedule
from graphflow.dtypes import is_float
from graphflow.errors import CodeletError
from graphflow.regions.arrays import Array, Ints, Mask, enumerate_counts, ints
from graphflow.runtime.failures import raised_error, vertex_error
from graphflow.runtime.kernels import run_kernel
from graphflow.runtime.replay import Traced, replay
from graphflow.runtime.stepping import Staged, Stepper, in_order
from graphflow.runtime.vertex_table import vertex_table
from graphflow.source import SourceLine

POISONS = (0x00, 0xFF, 0x7F)


class CheckedStepper(Stepper):
    watches = True

    def __init__(self, schedule: Schedule, variables: Ints, check_finite: bool) -> None:
        super().__init__(schedule, variables)
        self.check_finite = check_finite
        #: For each byte of each variable, whether it is undefined. Pages that are never written take no memory.
        self._undefined = [aligned_zeros(variable.nbytes) for variable in schedule.variables]
        shadows = ints([address_of(shadow) for shadow in self._undefined])
        temporary = np.isin(np.arange(len(shadows)), list(schedule.temporaries))
        accesses = [access for step in schedule.steps for access in step.accesses]
        self._shadows = {a: Staged(a, shadows) for a in accesses if temporary[a.boxes.space].any()}

    def begin(self) -> None:
        for index in self.schedule.temporaries:
            self._undefined[index][:] = 1

    def before(self, step: int) -> None:
        copy = self.schedule.steps[step]
        if isinstance(copy, ComputeStep):
            return
        for access in sorted(self._shadows.keys() & copy.accesses, key=lambda access: access.writes):
            undefined = self._shadows[access].gather()
            if access.reads and undefined.any():
                raise CodeletError(
                    f"The {access.name} of {copy} reads {self.element(access, 0, int(undefined.argmax()))}, a temporary "
                    "that is undefined: nothing has written it in this run.\nWrite it first, or make it an ordinary variable."
                )
            self._shadows[access].scatter(np.zeros_like(undefined))

    def prepare(self, step: ComputeStep, results: Ints) -> Callable[[], None]:
        workers = self.schedule.target.workers
        staged = {access: Staged(access, self.variables) for access in step.accesses}
        runners = {g: runner_address(g.codelet, g.signature, workers, checked=True) for g in step.groups}
        return partial(self._check, step, staged, runners, results)

    def element(self, access: Access, view: int, byte: int) -> str:
        """The element of a variable that holds one byte of a view."""
        boxes = access.boxes.where(access.boxes.item == view).unrolled(1)
        steps = np.where(boxes.steps[:, 0] == 0, 1, boxes.steps[:, 0])
        along, between = np.divmod(byte - boxes.position, steps)
        box = np.argmax((between == 0) & (along >= 0) & (along < boxes.shape[:, 0]))
        return self.schedule.variables[boxes.space[box]].element(int(boxes.offset[box] + along[box] * boxes.strides[box, 0]))

    def _check(self, step: ComputeStep, staged: dict[Access, Staged], runners: dict[Group, int], results: Ints) -> None:
        values = {access: copies.gather() for access, copies in staged.items()}
        undefined = {access: self._shadows[access].gather() for access in step.accesses if access in self._shadows}
        windows: dict[tuple[Access, int, int], list[Array]] = {}
        for group, vertex in in_order(step):
            arguments = []
            for field in group.codelet._connected:
                if field.kind is Kind.SCRATCH:
                    arguments.append(_Argument.scratch(field, tuple(group.scratch[field.name][vertex].tolist())))
                elif field.is_tensor:
                    a = group.fields[field.name]
                    for item, row in enumerate(staged[a].rows(vertex)):
                        arguments.append(_Argument.tensor(field, staged[a], item, row, values[a], undefined.get(a), windows))
            returned = _Vertex(self, step, group, vertex, runners[group], arguments).check()
            if group.codelet._returns_cycles:
                results[group.number[vertex]] = returned
        for access, copies in staged.items():
            copies.scatter(values[access])
            if access in undefined:
                self._shadows[access].scatter(undefined[access])


@dataclass(eq=False)
class _Argument:
    """One array of one vertex."""

    field: Field
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    #: Its bytes before the vertex runs, which afterwards receive the result.
    data: Array
    #: Which of them are undefined, if it is of a temporary.
    undefined: Array | None = None
    access: Access | None = None
    view: int = 0
    #: With a footprint: the bytes inside it, and for each poison a copy of the array that is all poison.
    inside: Ints | None = None
    windows: list[Array] | None = None

    @staticmethod
    def scratch(field: Field, shape: tuple[int, ...]) -> _Argument:
        dtype = field.required_dtype
        return _Argument(field, repr(field.name), shape, dtype, np.zeros(math.prod(shape) * dtype.itemsize, np.uint8))

    @staticmethod
    def tensor(
        field: Field,
        staged: Staged,
        item: int,
        row: int,
        values: Array,
        undefined: Array | None,
        windows: dict[tuple[Access, int, int], list[Array]],
    ) -> _Argument:
        access = staged.access
        name = f"{field.name!r}[{item}]" if field.jagged else repr(field.name)
        data, view = staged.bytes_of(values, row), int(access.view[row])
        mask = None if undefined is None else staged.bytes_of(undefined, row)
        argument = _Argument(field, name, staged.shape_of(row), access.dtype, data, mask, access, view)
        if access.region[row] != view:
            runs = access.footprint.select(ints([row]))
            run, byte = enumerate_counts(runs.size * access.dtype.itemsize)
            argument.inside = runs.start[run] * access.dtype.itemsize + byte
            if (access, item, len(data)) not in windows:
                windows[access, item, len(data)] = [np.full(len(data), poison, np.uint8) for poison in POISONS]
            argument.windows = windows[access, item, len(data)]
        return argument

    @property
    def is_poisoned(self) -> bool:
        return not self.field.reads or self.inside is not None or (self.undefined is not None and self.undefined.any())

    def poison_mask(self) -> Mask:
        mask = np.full(len(self.data), not self.field.reads or self.inside is not None)
        if self.inside is not None:
            mask[self.inside] = False
        return mask if self.undefined is None else mask | self.undefined.view(bool)

    def lay(self, poison: int) -> Array:
        """Its bytes as the vertex is to see them under one of the poisons."""
        if not self.field.reads:
            return np.full(len(self.data), POISONS[poison], np.uint8)
        where = slice(None) if self.inside is None else self.inside
        data = self.data[where]
        if self.undefined is not None:
            data = np.where(self.undefined[where], np.uint8(POISONS[poison]), data)
        if self.windows is None:
            return data.copy() if self.field.writes else data
        self.windows[poison][where] = data
        return self.windows[poison]

    def clear(self, poison: int) -> None:
        if self.windows is not None:
            self.windows[poison][self.inside] = POISONS[poison]

    def index(self, element: int) -> str:
        return f"[{', '.join(str(i) for i in np.unravel_index(element, self.shape))}]"


@dataclass(eq=False)
class _Outcome:
    """Of one run: the elements of each written argument, and what the vertex returned or raised."""

    written: dict[_Argument, Array]
    returned: int
    error: Exception | None


class _Vertex:
    def __init__(
        self, stepper: CheckedStepper, step: ComputeStep, group: Group, vertex: int, runner: int, arguments: list[_Argument]
    ) -> None:
        self.stepper, self.step, self.group, self.vertex = stepper, step, group, vertex
        self.runner, self.arguments = runner, arguments
        self.poisoned = [argument for argument in arguments if argument.is_poisoned]
        self.alone = _alone(group, vertex, arguments)

    def check(self) -> int:
        """Runs the vertex, stores its results, and returns its cycles."""
        outcomes = [self._run(self.poisoned, poison) for poison in range(len(POISONS) if self.poisoned else 1)]
        if not self._agree(outcomes, self.poisoned):
            raise self._poison_error(outcomes[0])
        if (error := outcomes[0].error) is not None:
            raise self._raised_error(error) from error
        for argument, elements in outcomes[0].written.items():
            untouched = self._untouched(argument, outcomes, self.poisoned)
            if argument.field.kind is Kind.OUTPUT and untouched.any():
                fault = (
                    f"left {int(untouched.sum()):,} of the {len(untouched):,} elements of Output {argument.name} "
                    f"unwritten, the first at {argument.index(int(untouched.argmax()))}"
                )
                raise self._error(fault, remedy="Write every element, or declare the field InOut to keep the old values.")
            if self.stepper.check_finite and is_float(argument.dtype):
                self._check_finite(argument, elements)
            argument.data[:] = elements.view(np.uint8)
            if argument.undefined is not None:
                argument.undefined[:] = np.repeat(untouched, argument.dtype.itemsize)
        return outcomes[0].returned

    def _run(self, varied: list[_Argument], poison: int) -> _Outcome:
        """Runs with `varied` under one poison, and the other arguments under the first."""
        chosen = {argument: poison if argument in varied else 0 for argument in self.arguments}
        arrays = {argument: argument.lay(which) for argument, which in chosen.items()}
        addresses: dict[str, list[int]] = {field.name: [] for field in self.group.codelet._connected}
        for argument, array in arrays.items():
            addresses[argument.field.name].append(address_of(array))
        kept, returned, error = [], np.zeros(1, np.int64), None

        def keep(array: Array) -> int:
            kept.append(array)
            return address_of(array)

        try:
            table = vertex_table(self.alone, {k: ints(v) for k, v in addresses.items()}, address_of(returned), keep)
            run_kernel(self.runner, table)
        except Exception as raised:
            error = raised
        for argument, which in chosen.items():
            argument.clear(which)
        written = {a: array.view(f"u{a.dtype.itemsize}") for a, array in arrays.items() if a.field.writes}
        return _Outcome(written, int(returned[0]), error)

    def _untouched(self, argument: _Argument, outcomes: list[_Outcome], varied: list[_Argument]) -> Mask:
        untouched = np.full(len(outcomes[0].written[argument]), argument in varied)
        for poison, outcome in zip(POISONS, outcomes, strict=False):
            untouched &= outcome.written[argument] == int.from_bytes([poison] * argument.dtype.itemsize)
        return untouched

    def _agree(self, outcomes: list[_Outcome], varied: list[_Argument]) -> bool:
        first = outcomes[0]
        if any((repr(other.error), other.returned) != (repr(first.error), first.returned) for other in outcomes):
            return False
        for argument, elements in first.written.items() if first.error is None else ():
            differs = np.logical_or.reduce([other.written[argument] != elements for other in outcomes])
            if differs.any() and (differs & ~self._untouched(argument, outcomes, varied)).any():
                return False
        return True

    def _poison_error(self, first: _Outcome) -> CodeletError:
        if not self._agree([first, self._run([], 0)], []):
            remedy = "A codelet's results may depend on its fields alone. Pass random numbers, or a seed, as a field."
            return self._error("gave different results from the same fields", remedy=remedy)
        blamed = [a for a in self.poisoned if not self._agree([first, self._run([a], 1), self._run([a], 2)], [a])]
        found = self._replay(blamed or self.poisoned)
        argument = found.culprit if found and found.element is not None else (blamed or self.poisoned)[0]
        element = found.element if found and found.culprit is argument else None
        line, at = (found.line, f", at {argument.index(element)}") if found and element is not None else (None, "")
        if not argument.field.reads:
            remedy = "Write it first" + ", or declare the field InOut" * argument.field.writes + "."
            return self._error(f"read {argument.field.kind.value} {argument.name} before writing it{at}", line, remedy)
        assert argument.access is not None
        undefined = np.zeros(len(argument.data), bool) if argument.undefined is None else argument.undefined.view(bool)
        if argument.inside is not None:
            undefined = undefined & np.isin(np.arange(len(undefined)), argument.inside)
        byte = int(undefined.argmax()) if element is None else element * argument.dtype.itemsize
        if not undefined[byte]:
            remedy = "Add that index to the footprint given to .only(), or connect the whole tensor."
            return self._error(f"read Input {argument.name} outside its footprint{at}", line, remedy)
        fault = (
            f"read an undefined temporary through field {argument.name}{at}: nothing has written "
            f"{self.stepper.element(argument.access, argument.view, byte)} in this run"
        )
        return self._error(fault, line, "Write it in an earlier step, or make it an ordinary variable.")

    def _raised_error(self, error: Exception) -> CodeletError:
        if isinstance(error, IndexError) and (found := self._replay([])):
            shape = found.culprit.shape
            return self._error(f"indexed field {found.culprit.name}, of shape {shape}, out of bounds: {found}", found.line)
        return raised_error(self.step, self.group, self.vertex, error)

    def _check_finite(self, argument: _Argument, elements: Array) -> None:
        values = elements.view(argument.dtype)
        bad = ~np.isfinite(values)
        if argument.field.reads:
            bad &= elements != argument.lay(0).view(elements.dtype)
        if not bad.any():
            return
        sources = [a.name for a in self.arguments if a.field.reads and is_float(a.dtype) and not np.isfinite(a.lay(0).view(a.dtype)).all()]
        cause = f"Field {sources[0]} already held one." if sources else "All that it read was finite."
        found = self._replay([], finite=argument)
        fault = f"wrote {values[bad.argmax()]} to field {argument.name} at {argument.index(int(bad.argmax()))}"
        raise self._error(fault, found.line if found else None, f"check_finite stops at the first NaN or infinity. {cause}")

    def _replay(self, watched: list[_Argument], finite: _Argument | None = None) -> Any:
        arrays: dict[str, list[Array]] = {name: [] for name in self.group.fields | self.group.scratch}
        for argument in self.arguments:
            mask = argument.poison_mask() if argument in watched else None
            traced = Traced.of(argument.lay(0).copy(), argument.dtype, argument.shape, argument, mask, argument is finite)
            arrays[argument.field.name].append(traced)
        return replay(self.group, self.vertex, arrays, self.stepper.schedule.target.workers)

    def _error(self, fault: str, line: SourceLine | None = None, remedy: str = "") -> CodeletError:
        return vertex_error(self.step, self.group, self.vertex, fault, line, remedy)


def _alone(group: Group, vertex: int, arguments: list[_Argument]) -> Group:
    """A group of just one vertex, as far as `vertex_table` looks."""
    fields = {}
    for name, access in group.fields.items():
        view = ints([argument.view for argument in arguments if argument.access is access])
        fields[name] = replace(access, view=view, vertex=view * 0)
    one = slice(vertex, vertex + 1)
    state, scratch = ({name: column[one] for name, column in table.items()} for table in (group.state, group.scratch))
    return replace(group, tile=group.tile[one], number=ints([0]), fields=fields, state=state, scratch=scratch)
