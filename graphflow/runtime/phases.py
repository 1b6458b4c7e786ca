"""Work cut into chunks for the team. The chunks of one phase may run in any order, or at once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from graphflow.compiler.schedule import Group
from graphflow.regions.arrays import Array, Ints, ceil_div, ints, run_starts, starts_of
from graphflow.regions.buffers import address_of, aligned_zeros
from graphflow.runtime import team
from graphflow.runtime.copying import CopyTable
from graphflow.runtime.kernels import runner_of

#: More chunks balance the threads better, and each costs a few nanoseconds.
CHUNKS_PER_THREAD = 16
#: A copy of fewer bytes than this is one chunk.
_LEAST_COPY_CHUNK = 1 << 13


class Call(NamedTuple):
    """Chunk i runs a kernel on rows `cuts[i]` to `cuts[i + 1]` of a table."""

    kernel: int
    table: Array
    cuts: Ints


class Chunks(NamedTuple):
    calls: Sequence[Call]
    weight: Ints
    #: Chunks are dealt to threads in this order, so that a thread meets the same tiles in every step.
    place: Array
    #: The vertices that the runner among the calls is for.
    group: Group | None = None
    base_at: int = 0
    #: The first of the group's vertices in each chunk.
    first: Ints | None = None


class Phases:
    """Collects an executor's phases, and keeps alive all that their addresses point to."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.scratch_bytes = 0
        #: By chunk.
        self.groups: list[Group | None] = []
        self._rows: list[Ints] = [np.zeros((0, team.CHUNK_WORDS), np.int64)]
        self._kept: list[object] = []
        self._staging = aligned_zeros(0)
        #: Finding a runner takes a digest of the codelet, and layers of a model ask for the same ones.
        self.runner = cache(partial(runner_of, checked=False))

    def keep(self, array: Array) -> int:
        self._kept.append(array)
        return address_of(array)

    def staging(self, nbytes: int) -> int:
        """The address of a buffer that a step may use until it ends."""
        if nbytes > len(self._staging):
            self._staging = aligned_zeros(max(nbytes, 2 * len(self._staging)))
            self.keep(self._staging)
        return address_of(self._staging)

    def cuts(self, weight: Ints, total: int, least: int = 1) -> Ints:
        """Where to cut rows of these weights, out of a phase's `total`, into chunks."""
        each = max(least, ceil_div(total, CHUNKS_PER_THREAD * self.threads) if self.threads > 1 else total)
        return np.append(run_starts(starts_of(weight)[:-1] // each), len(weight))

    def copies(self, tables: Sequence[CopyTable], base_at: int = 0) -> list[int]:
        total, parts = sum(int(table.weight.sum()) for table in tables), []
        for table in tables:
            if len(table.rows):
                cuts = self.cuts(table.weight, total, _LEAST_COPY_CHUNK)
                weight = np.diff(starts_of(table.weight)[cuts])
                parts.append(
                    Chunks([Call(table.kernel, table.rows, cuts)], weight, cuts[:-1] / cuts[-1], None, base_at)
                )
        return self.add(parts)

    def add(self, parts: Sequence[Chunks]) -> list[int]:
        """The address of a new phase, in a list that is empty if there is nothing to do."""
        if not parts:
            return []
        order = np.argsort(np.concatenate([part.place for part in parts]), kind="stable")
        self._rows.append(np.concatenate([self._chunk_rows(part) for part in parts])[order])
        weight = np.concatenate([part.weight for part in parts])[order]
        middle = np.cumsum(weight) - weight / 2
        cuts = np.searchsorted(middle, np.arange(self.threads) * weight.sum() / self.threads)
        cuts = len(self.groups) + np.append(cuts, len(order))
        groups = [part.group for part in parts for _ in part.weight]
        self.groups += [groups[chunk] for chunk in order]
        # Until it has been timed, a phase is taken to be worth sharing.
        return [self.keep(ints([team.worth_sharing(self.threads), *[0] * (team.CUTS - 1), *cuts]))]

    def apart(self, part: Chunks) -> Ints:
        """The addresses of chunks that belong to no phase, for a kernel to run."""
        rows = self._chunk_rows(part)
        return self.keep(rows) + rows.strides[0] * np.arange(len(rows))

    def table(self) -> Ints:
        return np.concatenate(self._rows)

    def _chunk_rows(self, part: Chunks) -> Ints:
        rows = np.zeros((len(part.weight), team.CHUNK_WORDS), np.int64)
        rows[:, team.BASE_AT] = part.base_at
        for slot, (kernel, table, cuts) in enumerate(part.calls):
            rows[:, 4 * slot], rows[:, 4 * slot + 1] = kernel * (cuts[1:] > cuts[:-1]), self.keep(table)
            rows[:, 4 * slot + 2], rows[:, 4 * slot + 3] = cuts[:-1], cuts[1:]
        return rows
