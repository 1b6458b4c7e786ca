"""What the modelled chip spent."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePath

import numpy as np

from graphflow.errors import ProfileError
from graphflow.model.memory import occupancy
from graphflow.model.routes import link_shape
from graphflow.model.tile_values import TileTotals, TileValues
from graphflow.regions.arrays import Array, Ints, ceil_div
from graphflow.report.caveats import caveats_of
from graphflow.report.data import Exchange, ProfileData, StepTiles
from graphflow.report.dram import outside_overlaps, utilisation
from graphflow.report.output import open_output
from graphflow.report.records import (
    Allocation,
    Cycles,
    Finding,
    HostIO,
    HostTime,
    OperationRecord,
    ProgramNode,
    StepRecord,
    TileCycles,
    WorkRecord,
)
from graphflow.source import SourceLine
from graphflow.target import Target

#: By default `exchange_matrix` has at most this many rows.
_MOST_ROWS = 4096
#: A level of a module's path. A number stays with the name before it.
_LEVEL = re.compile(r"\d+(?![^.])|[^.]+(?:\.\d+(?![^.]))?")


class Profile:
    """The modelled cost of everything that an engine has run, or that `estimate` expects it would.

    A method that takes a `step` takes a record from `steps` or its index, and without one covers all the steps. Arrays
    are int64, or float64 if a total could overflow that.
    """

    #: What `save` can write.
    SUFFIXES = (".json", ".html", ".txt")

    def __init__(self, data: ProfileData, remedy: str | None = None) -> None:
        self._data, self._remedy = data, remedy

    # Totals

    @property
    def target(self) -> Target:
        return self._data.target

    @cached_property
    def cycles(self) -> Cycles:
        return sum((step.cycles for step in self.steps), Cycles())

    @property
    def seconds(self) -> float:
        """Modelled time on the target, not time on the host."""
        return self.cycles.total / self.target.clock_hz

    @cached_property
    def exchanged_bytes(self) -> int:
        """The bytes that tiles received from other tiles."""
        return sum(step.exchanged_bytes for step in self.steps)

    @cached_property
    def host_bytes(self) -> int:
        """The bytes that streams and remote buffers moved over the host link."""
        return sum(step.host_bytes for step in self.steps)

    @cached_property
    def dram_bytes(self) -> int:
        """The bytes that remote buffers moved to or from DRAM."""
        return sum(step.dram_bytes for step in self.steps)

    @property
    def dram_utilisation(self) -> float:
        """The share of DRAM's peak bandwidth that those use, over the whole of the modelled time."""
        return utilisation(self.target, self.dram_bytes, self.cycles.total)

    @property
    def host_io(self) -> HostIO:
        """Moving the arguments and results that `graph.record_host_io` named. It is beside `cycles`, not in them."""
        return self._data.host_io

    @property
    def fits(self) -> bool:
        return bool(self.memory_per_tile.max() <= self.target.bytes_per_tile)

    @property
    def measured(self) -> HostTime | None:
        """Time measured on the host, or None if this is an estimate."""
        return self._data.measured

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What an estimate had to assume about whatever depends on data."""
        return self._data.assumptions

    @cached_property
    def caveats(self) -> tuple[str, ...]:
        """What the figures rest on, and what to say beside them."""
        return tuple(caveats_of(self._data))

    @cached_property
    def flops(self) -> int:
        """Operations on floats. A multiply-add is two, and a comparison or a move none."""
        return sum(record.flops for record in self.work)

    @property
    def all_flops(self) -> bool:
        """False if some codelet's are unknown, so that `flops` is only a lower bound."""
        return all(record.all_flops or not self.steps[record.step].runs for record in self.work)

    @property
    def flops_per_second(self) -> float:
        """Over the whole of the modelled time."""
        return self.flops / self.seconds if self.seconds else 0.0

    @property
    def peak_flops_per_second(self) -> float:
        """The target's peak rate, for the dtype that most of `flops` are in."""
        return self.target.peak_flops(self._flops_dtype)

    @property
    def _flops_dtype(self) -> str:
        by_dtype = Counter(float32=0)
        for record in self.work:
            by_dtype[record.dtype] += record.flops
        return by_dtype.most_common(1)[0][0]

    # Records

    @property
    def steps(self) -> tuple[StepRecord, ...]:
        """Every step, in the order that the programs first name them. Their cycles add up to `cycles`."""
        return self._data.steps

    @property
    def work(self) -> tuple[WorkRecord, ...]:
        """For each codelet of each step, what its cycles rest on and what they went to."""
        return self._data.work

    @property
    def allocations(self) -> tuple[Allocation, ...]:
        return self._data.allocations

    @property
    def program(self) -> tuple[ProgramNode, ...]:
        """The control tree. Its roots are the nodes of kind "program"."""
        return self._data.program

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What to change, the weightiest first."""
        from graphflow.report.findings import find

        return find(self)

    def source_text(self, source: SourceLine | None) -> str:
        """The code on a line that a record names, as it was when the profile was made."""
        return self._lines.get(source, "") if source else ""

    # Cycles

    def cycles_by_scope(self, depth: int = 1) -> dict[str, Cycles]:
        """By the first `depth` parts of each step's scope. A compute set that has fewer goes on into its name."""
        scopes: dict[str, Cycles] = defaultdict(Cycles)
        for step in self.steps:
            scopes["/".join((step.name if step.kind == "compute" else step.scope).split("/")[:depth])] += step.cycles
        return dict(scopes)

    def cycles_by_module(self, depth: int | None = None) -> dict[str, Cycles]:
        """By the outermost scope of each step, which for a PyTorch model is its module's path; or by the first `depth`
        dotted levels of that. `encoder.layer.3` is two levels. Steps that have no scope are under ""."""
        if depth is not None and (not isinstance(depth, int | np.integer) or depth < 1):
            raise ProfileError(f"depth is a positive number of levels, or None for them all, not {depth!r}.")
        modules: dict[str, Cycles] = defaultdict(Cycles)
        for step in self.steps:
            modules[".".join(_LEVEL.findall(step.scope.partition("/")[0])[:depth])] += step.cycles
        return dict(modules)

    def cycles_by_codelet(self) -> dict[str, Cycles]:
        """By name. They add up to the cycles of the compute sets that have vertices."""
        codelets: dict[str, Cycles] = defaultdict(Cycles)
        for step in self.steps:
            for codelet in step.codelets:
                codelets[codelet.name] += codelet.cycles
        return dict(codelets)

    def cycles_by_line(self, codelet: str | None = None) -> dict[SourceLine, int]:
        """The compute cycles of the codelet of that name, or of all, by line of its code and its helpers'. Those of
        the launch, and those that were not counted, go to its first line."""
        lines: Counter[SourceLine] = Counter()
        for source, _, cycles in self._operations(codelet):
            lines[source] += cycles
        return dict(sorted(lines.items()))

    def cycles_by_operation(self, codelet: str | None = None) -> dict[str, int]:
        """The same cycles by kind of operation, the costliest first."""
        kinds: Counter[str] = Counter()
        for _, operation, cycles in self._operations(codelet):
            kinds[operation] += cycles
        return dict(kinds.most_common())

    def _operations(self, codelet: str | None) -> Iterator[OperationRecord]:
        names = [self.steps[record.step].codelets[record.codelet].name for record in self.work]
        if codelet is not None and codelet not in names:
            raise ProfileError(f"There is no codelet {codelet!r}. Give a name from profile.cycles_by_codelet().")
        for record, name in zip(self.work, names, strict=True):
            yield from record.operations if codelet in (None, name) else ()

    def cycles_by_tile(self, step: StepRecord | int | None = None) -> TileCycles:
        """What each tile does. Every tile pays for sync, and in `compute` for the launch of a compute set."""
        compute, copy, exchange, sync, idle = self._zeros(5, self.target.num_tiles)
        for record, tiles in self._chosen(step):
            sync += self._dtype(record.cycles.sync)
            idle += self._dtype(record.cycles.total)
            if tiles:
                compute += tiles.compute.dense(self._dtype)
                compute += self._dtype(min(record.runs * self.target.launch_cycles, record.cycles.compute))
                copy += tiles.copy.dense(self._dtype)
                exchange += tiles.exchange.dense(self._dtype)
        return TileCycles(compute, copy, exchange, sync, idle - compute - copy - exchange - sync)

    def busy_by_tile(self, step: StepRecord | int | None = None) -> dict[str, Array]:
        """For each codelet, the cycles in which one of its workers issues on each tile."""
        busy: dict[str, Array] = {}
        for record, tiles in self._chosen(step):
            for codelet, totals in zip(record.codelets, tiles.busy if tiles else (), strict=True):
                busy[codelet.name] = busy.get(codelet.name, 0) + totals.dense(self._dtype)
        return busy

    # Exchange

    def exchange_by_tile(self, step: StepRecord | int | None = None) -> tuple[Array, Array]:
        """The bytes that each tile sent, counting a broadcast once, and that each received."""
        sent, received = self._zeros(2, self.target.num_tiles)
        for _, tiles in self._chosen(step):
            if tiles:
                sent += tiles.sent.dense(self._dtype)
                received += tiles.received.dense(self._dtype)
        return sent, received

    def exchange_matrix(self, step: StepRecord | int | None = None, grain: int | None = None) -> Array:
        """The bytes from tile i to tile j at `[i // grain, j // grain]`. They add up to `exchanged_bytes`.

        By default `grain` is 1, or the least that leaves 4,096 rows.
        """
        grain = ceil_div(self.target.num_tiles, _MOST_ROWS) if grain is None else grain
        if not isinstance(grain, int | np.integer) or grain < 1:
            raise ProfileError(f"grain must be a positive number of tiles, not {grain!r}.")
        grain = min(int(grain), self.target.num_tiles)
        matrix = self._zeros(*[ceil_div(self.target.num_tiles, grain)] * 2)
        # Steps often repeat one pattern, which is then unpacked once.
        times: Counter[tuple[tuple[int, int, bytes], bool]] = Counter()
        for record, tiles in self._chosen(step):
            for exchange, back in tiles.exchanges if tiles and record.runs else ():
                times[exchange.packed, back] += record.runs
        for (packed, back), runs in times.items():
            Exchange(packed).flows().add_to(matrix.T if back else matrix, grain, runs)
        return matrix

    def link_bytes(self, step: StepRecord | int | None = None) -> Array:
        """On a mesh or a torus, the bytes on each link, by [chip, network, direction, row, column] of the router that
        it leaves. The directions are to the next column, the column before, the next row and the row before."""
        if not self.target.grid:
            raise ProfileError(f"The target {self.target.name!r} has an exchange, and so no links between its tiles.")
        loads = self._zeros(*link_shape(self.target))
        by_step = dict(self._data.step_links)
        times = Counter[TileValues]()
        for record, _ in self._chosen(step):
            if record.index in by_step:
                times[by_step[record.index]] += record.runs
        for values, runs in times.items():
            loads += TileTotals(values, runs).dense(self._dtype).reshape(loads.shape)
        return loads

    # Memory

    @property
    def memory_per_tile(self) -> Ints:
        """The most bytes that each tile holds at any step."""
        return self._data.peak_bytes.dense()

    @property
    def peak_step_per_tile(self) -> Ints:
        """The first step at which each tile holds that much."""
        return self._data.peak_step.dense()

    def bytes_by_tile(self, allocation: Allocation | int) -> Ints:
        index = allocation.index if isinstance(allocation, Allocation) else allocation
        if not _is_index(index, len(self.allocations)):
            raise ProfileError(f"An allocation is a record from profile.allocations or its index, not {allocation!r}.")
        return self._data.allocation_tiles[index].dense()

    def memory_by_kind(self, step: StepRecord | int | None = None) -> dict[str, Ints]:
        """Each tile's bytes during a step; or without one, at that tile's own peak."""
        when = self.peak_step_per_tile if step is None else next(self._chosen(step))[0].index
        kinds: dict[str, Ints] = {}
        for allocation, held in zip(self.allocations, self._data.allocation_tiles, strict=True):
            live = allocation.live is None or np.searchsorted(np.ravel(allocation.live), when, "right") % 2
            kinds[allocation.kind] = kinds.get(allocation.kind, 0) + held.dense() * live
        return kinds

    def memory_of_tile(self, tile: int, step: StepRecord | int | None = None) -> list[tuple[Allocation, int]]:
        """What a tile holds during a step, or at its peak, with the bytes of each. The largest is first."""
        self._check_tile(tile)
        when = self._data.peak_step.on(tile) if step is None else next(self._chosen(step))[0].index
        sizes = [(a, self._data.allocation_tiles[a.index].on(tile)) for a in self.allocations if a.is_live(when)]
        return sorted((pair for pair in sizes if pair[1]), key=lambda pair: -pair[1])

    def liveness(self, tile: int | None = None) -> tuple[Ints, Ints]:
        """For each step, the bytes on the fullest tile (or on this one), and on all tiles."""
        if tile is not None:
            self._check_tile(tile)
        holdings = list(zip(self._data.allocation_tiles, (a.live for a in self.allocations), strict=True))
        rows = [
            (held.max() if tile is None else held[tile], held.sum()) for held in occupancy(holdings, len(self.steps))
        ]
        on_one, on_all = np.array(rows, np.int64).reshape(-1, 2).T
        return on_one, on_all

    # Renderings

    def summary(self) -> str:
        """The figures, the costliest steps and the top findings, as a screen of text."""
        from graphflow.report.text import summary

        return summary(self)

    def report(self) -> str:
        """The summary at length: every step and finding, the fullest tile, and time measured on the host."""
        from graphflow.report.text import report

        return report(self)

    def compare(self, other: Profile) -> str:
        """A table of what changes, step by step, from this profile to `other`."""
        from graphflow.report.comparison import comparison

        return comparison(self, other)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .json file that `load` reads, an .html page or a .txt report. The file is whole or untouched."""
        suffix = PurePath(path).suffix.lower()
        if suffix not in self.SUFFIXES:
            raise ProfileError(f"A profile is saved as .json, .html or .txt, and {os.fspath(path)} is none of those.")
        if suffix == ".json":
            from graphflow.report.json_format import encode

            _write(path, encode(self))
        else:
            _write(path, self.html() if suffix == ".html" else self.report() + "\n")

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the timeline as Chrome trace events, which Perfetto opens."""
        from graphflow.report.trace import trace

        _write(path, trace(self))

    def html(self) -> str:
        """The report as one page that needs nothing else."""
        from graphflow.report.page import page

        return page(self)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Profile:
        """Reads a profile that was saved as .json. A damaged or newer file raises `ProfileError`."""
        from graphflow.report.json_format import read

        return Profile(*read(path))

    def _repr_html_(self) -> str:
        from graphflow.report.page import framed

        return framed("profile", self.html())

    def __repr__(self) -> str:
        return f"<Profile: {self.cycles.total:,} modelled cycles, {self.exchanged_bytes:,} bytes exchanged>"

    @cached_property
    def _lines(self) -> dict[SourceLine, str]:
        return {SourceLine(file, line): text for file, line, text in self._data.lines}

    @cached_property
    def _outside_overlaps(self) -> list[float]:
        return outside_overlaps(self.program, len(self.steps))

    @cached_property
    def _dtype(self) -> type:
        largest = max([self.cycles.total, self.exchanged_bytes, self.dram_bytes, *(step.runs for step in self.steps)])
        return np.int64 if largest < 2**63 else np.float64

    def _zeros(self, *shape: int) -> Array:
        return np.zeros(shape, self._dtype)

    def _check_tile(self, tile: int) -> None:
        if not _is_index(tile, self.target.num_tiles) or tile < 0:
            raise ProfileError(f"There is no tile {tile}: the tiles are 0 to {self.target.num_tiles - 1:,}.")

    def _chosen(self, step: StepRecord | int | None) -> Iterator[tuple[StepRecord, StepTiles | None]]:
        index = step.index if isinstance(step, StepRecord) else step
        if index is not None and not _is_index(index, len(self.steps)):
            raise ProfileError(f"A step is a record from profile.steps or its index, not {step!r}.")
        return (
            (self.steps[i], self._data.step_tiles[i]) for i in (range(len(self.steps)) if index is None else [index])
        )


def _is_index(index: object, length: int) -> bool:
    return isinstance(index, int | np.integer) and -length <= int(index) < length


def _write(path: str | os.PathLike[str], text: str) -> None:
    with open_output(path) as stream:
        stream.write(text.encode(errors="backslashreplace"))
