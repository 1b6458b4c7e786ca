"""Everything that a profile holds. `json_format` writes these fields. A new one needs a default, for the files that
lack it, and any other change needs a new version."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from graphflow.model.flows import Flows, flows_of
from graphflow.model.tile_values import TileTotals, TileValues
from graphflow.regions.intervals import Intervals
from graphflow.regions.rectangles import Rectangles, as_intervals
from graphflow.regions.tile_maps import Homes
from graphflow.report.records import Allocation, HostIO, HostTime, ProgramNode, StepRecord, WorkRecord
from graphflow.source import Remark
from graphflow.target import Target


class Exchange:
    """The `Flows` of one execution of one exchange, compressed."""

    def __init__(self, packed: tuple[int, int, bytes]) -> None:
        #: The numbers of pieces and of users, and the five columns end to end, each as its differences.
        self.packed = packed

    @staticmethod
    def of(flows: Flows) -> Exchange:
        differences = np.concatenate([np.diff(column, prepend=0) for column in flows]).astype("<i8")
        return Exchange((len(flows.owner), len(flows.user), zlib.compress(differences.tobytes(), 3)))

    def flows(self) -> Flows:
        pieces, users, compressed = self.packed
        lengths = np.array([pieces] * 2 + [users] * 3)
        inflater = zlib.decompressobj()
        unpacked = inflater.decompress(compressed, 8 * int(lengths.sum()) + 1)
        if len(unpacked) != 8 * lengths.sum() or not inflater.eof:
            raise ValueError("its data has the wrong length")
        differences = np.frombuffer(unpacked, "<i8")
        return Flows(*map(np.cumsum, np.split(differences, np.cumsum(lengths)[:-1])))


class PlannedExchange(Exchange):
    """One that is worked out only if somebody asks, because most profiles are read for their totals."""

    def __init__(self, moved: Intervals | Rectangles, homes: Homes, variables: tuple[int, ...], shift: int = 0) -> None:
        self._moved, self._homes, self._variables, self._shift = moved, homes, variables, shift

    @cached_property
    def packed(self) -> tuple[int, int, bytes]:  # type: ignore[override]
        flows = flows_of(as_intervals(self._moved), self._homes.owners_of(self._variables))
        return Exchange.of(flows._replace(owner=flows.owner + self._shift, user=flows.user + self._shift)).packed


class PooledExchange(Exchange):
    """One whose parts are what the tiles of each MPI rank receive."""

    def __init__(self, parts: list[Exchange]) -> None:
        self._parts = parts

    @cached_property
    def packed(self) -> tuple[int, int, bytes]:  # type: ignore[override]
        parts, before = [], 0
        for flows in (part.flows() for part in self._parts):
            parts.append(flows._replace(first=flows.first + before))
            before += len(flows.owner)
        return Exchange.of(Flows(*map(np.concatenate, zip(*parts, strict=True)))).packed


@dataclass(frozen=True)
class StepTiles:
    """A superstep, tile by tile. `compute` leaves out the launch, which every tile pays."""

    compute: TileTotals
    copy: TileTotals
    exchange: TileTotals
    sent: TileTotals
    received: TileTotals
    #: For each of its codelets.
    busy: tuple[TileTotals, ...]
    #: From the owners before it computes, and back to them afterwards.
    fetched: Exchange | None
    written_back: Exchange | None

    @property
    def exchanges(self) -> list[tuple[Exchange, bool]]:
        """Those that it has, each with whether it goes back to the owners."""
        return [(way, back) for way, back in ((self.fetched, False), (self.written_back, True)) if way]


@dataclass(frozen=True)
class ProfileData:
    target: Target
    #: None for an estimate.
    measured: HostTime | None
    assumptions: tuple[str, ...]
    steps: tuple[StepRecord, ...]
    program: tuple[ProgramNode, ...]
    allocations: tuple[Allocation, ...]
    #: By step, and by allocation.
    step_tiles: tuple[StepTiles | None, ...]
    allocation_tiles: tuple[TileValues, ...]
    #: By tile: its most bytes, and the first step at which it holds them.
    peak_bytes: TileValues
    peak_step: TileValues
    #: (file, line, text) for the lines that the records name, so that a report needs no source file.
    lines: tuple[tuple[str, int, str], ...]
    #: For each codelet of each step.
    work: tuple[WorkRecord, ...] = ()
    #: (file, first line, text) for each counted codelet and its helpers.
    listings: tuple[tuple[str, int, str], ...] = ()
    #: For each op whose plan is slower than the best known, the largest fraction by which it is.
    slack_taken: tuple[tuple[str, float], ...] = ()
    #: The findings that came with a step, each after that step's position.
    remarks: tuple[tuple[int, Remark], ...] = ()
    host_io: HostIO = field(default_factory=HostIO)
    #: Those that the graph was given.
    own_caveats: tuple[str, ...] = ()
    #: For each step that uses a mesh: its position, and the bytes that one execution puts on each link.
    step_links: tuple[tuple[int, TileValues], ...] = ()
    #: For each transfer to or from DRAM: its position, and the bytes that each tile moves in one execution.
    step_dram: tuple[tuple[int, TileValues], ...] = ()
