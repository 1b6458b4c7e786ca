"""A profile as JSON. `docs/profile-format.md` describes the file."""

from __future__ import annotations

import base64
import json
import os
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from graphflow.errors import GraphflowError, ProfileError
from graphflow.model.tile_values import TileValues
from graphflow.regions.arrays import ints
from graphflow.report.data import Exchange, ProfileData, StepTiles
from graphflow.report.profile import Profile
from graphflow.report.records import Cycles, StepRecord

FORMAT, VERSION = "graphflow profile", 1
#: Limits on a file that is read: its bytes, its tiles × (steps + allocations), and the rows of one exchange.
MOST_BYTES, MOST_CELLS, MOST_ROWS = 1 << 30, 1 << 32, 1 << 26

#: The fields of the target that a report uses. Any other may be absent, so that a release can add one.
_TARGET = (
    "name chips tiles_per_chip workers bytes_per_tile reserved_bytes clock_hz launch_cycles exchange_latency_cycles"
)

T = TypeVar("T")
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]


@dataclass
class _Tables:
    """What the steps and allocations share, and refer to by position."""

    tile_values: list[tuple[list[_Count], list[_Count]]]
    exchanges: list[tuple[_Count, _Count, str]]
    cycles: Cycles


def encode(profile: Profile) -> str:
    values: dict[TileValues, int] = {}
    exchanges: dict[tuple[int, int, bytes], int] = {}

    def refer(thing: TileValues | Exchange) -> int:
        if isinstance(thing, TileValues):
            return values.setdefault(thing, len(values))
        return exchanges.setdefault(thing.packed, len(exchanges))

    document = {
        "format": FORMAT,
        "version": VERSION,
        "cycles": asdict(profile.cycles),
        "seconds": profile.seconds,
        "exchanged_bytes": profile.exchanged_bytes,
        "fits": profile.fits,
        "findings": msgspec.to_builtins(profile.findings),
        **msgspec.to_builtins(profile._data, enc_hook=refer),
        "tile_values": [each.runs.tolist() for each in values],
        "exchanges": [(pieces, users, base64.b64encode(data).decode()) for pieces, users, data in exchanges],
    }
    return json.dumps(document, separators=(",", ":")) + "\n"


def read(path: str | os.PathLike[str]) -> ProfileData:
    name = os.fspath(path)
    document = _document(name)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        hint = "It is a trace, which Perfetto opens. " * (isinstance(document, dict) and "traceEvents" in document)
        raise ProfileError(f"{name} is not a graphflow profile. {hint}Give a file that profile.save wrote as .json.")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ProfileError(f"{name} is damaged: its version is missing, or is not a positive integer.")
    if version > VERSION:
        raise ProfileError(
            f"{name} has format version {version}, and this graphflow reads up to {VERSION}. Use a newer graphflow."
        )
    try:
        return _decode(document)
    except (ValueError, msgspec.ValidationError, GraphflowError) as error:
        raise ProfileError(f"{name} is damaged: {str(error)[:300].rstrip('.')}.") from None


def _document(name: str) -> Any:
    try:
        with Path(name).open("rb") as file:
            # Memory for the limit itself would be reserved by one large read.
            blocks = [block for block, _ in zip(iter(lambda: file.read(MOST_BYTES >> 6), b""), range(65), strict=False)]
    except (OSError, ValueError) as error:
        raise ProfileError(f"{name} cannot be read: {getattr(error, 'strerror', error)}.") from None
    if len(blocks) > 64:
        raise ProfileError(f"{name} is larger than {MOST_BYTES:,} bytes, which is the limit for a profile.")
    data = b"".join(blocks)
    try:
        return json.loads(data)
    except RecursionError:
        raise ProfileError(f"{name} is not a graphflow profile: its JSON is nested too deeply.") from None
    except ValueError as error:
        if FORMAT.encode() in data[:200].replace(b"\0", b"") and b"<" not in data[:20]:
            raise ProfileError(f"{name} is damaged or cut short: it is not valid JSON ({error}).") from None
        fault = f"is not JSON ({error})" if data.strip() else "is empty"
        raise ProfileError(f"{name} {fault}. Only a profile that was saved as .json can be loaded.") from None


def _decode(document: dict[str, Any]) -> ProfileData:
    tables = msgspec.convert(document, _Tables)
    if any(len(lengths) != len(values) for lengths, values in tables.tile_values):
        raise ValueError("an entry of tile_values has more lengths than values, or fewer")
    shared: dict[type, list[Any]] = {
        TileValues: [TileValues(ints(lengths), ints(values)) for lengths, values in tables.tile_values],
        Exchange: [Exchange((pieces, users, base64.b64decode(data))) for pieces, users, data in tables.exchanges],
    }

    def look_up(kind: type[T], position: Any) -> T:
        if type(position) is not int or not 0 <= position < len(shared[kind]):
            raise ValueError(f"There is no entry {position!r} in {'exchanges' if kind is Exchange else 'tile_values'}")
        return shared[kind][position]

    data = msgspec.convert(document, ProfileData, dec_hook=look_up)
    tiles = data.target.num_tiles
    if missing := [field for field in _TARGET.split() if field not in document["target"]]:
        raise ValueError(f"its target has no {missing[0]}")
    if not 1e-9 <= data.target.clock_hz < 1e100:
        raise ValueError("its target's clock_hz is out of range")
    if tiles * (len(data.steps) + len(data.allocations)) > MOST_CELLS:
        raise ValueError(f"its tiles times its steps and allocations come to more than the limit of {MOST_CELLS:,}")
    if any(sum(lengths) != tiles for lengths, _ in tables.tile_values):
        raise ValueError(f"an entry of tile_values does not cover the target's {tiles:,} tiles")
    for fault in (*_number_faults(document), *_reference_faults(data)):
        raise ValueError(fault)
    moved = {id(exchange): _bytes_of(exchange, tiles) for exchange in shared[Exchange]}
    for fault in _sum_faults(data, tables.cycles, moved):
        raise ValueError(fault)
    return data


def _number_faults(document: dict[str, Any]) -> Iterator[str]:
    """No number in the format is negative, or anywhere near too large for a float."""
    for key in ("cycles", "measured", "steps", "program", "allocations", "step_tiles"):
        stack = [document[key]]
        while stack:
            value = stack.pop()
            if isinstance(value, dict | list):
                stack += value.values() if isinstance(value, dict) else value
            elif isinstance(value, int | float) and not 0 <= value < 1e100:
                yield f"{key} holds a number that is negative or out of range"
                return


def _reference_faults(data: ProfileData) -> Iterator[str]:
    steps, allocations = len(data.steps), len(data.allocations)
    if len(data.step_tiles) != steps or len(data.allocation_tiles) != allocations or not allocations:
        yield "step_tiles or allocation_tiles does not have one entry for each step or allocation"
        return
    for index, (step, tiles) in enumerate(zip(data.steps, data.step_tiles, strict=True)):
        named = [*step.reads, *step.writes, *(variable for field in step.fields for variable in field.variables)]
        if step.index != index or max(named, default=0) >= allocations:
            yield f"step {index} is out of order, or names an allocation that is not there"
        if len(tiles.busy if tiles else ()) != len(step.codelets):
            yield f"step {index} does not have tile figures for each of its codelets"
    for index, allocation in enumerate(data.allocations):
        ends = [end for stretch in allocation.live or () for end in stretch]
        if allocation.index != index or ends != sorted(set(ends)) or max(ends, default=0) > steps:
            yield f"allocation {index} is out of order, or is live at steps that are not there"
    for index, node in enumerate(data.program):
        wanted = {"program": 1, "step": 0, "repeat": 2, "while": 2}.get(node.kind, len(node.children))
        if not len(node.children) == len(node.visits) == wanted or any(child >= index for child in node.children):
            yield f"node {index} of the program has the wrong children"
        if (node.kind == "step") != (node.step is not None) or (node.step is not None and node.step >= steps):
            yield f"node {index} of the program names a step that is not there"
    if data.peak_step.runs[1].max() >= max(steps, 1):
        yield "peak_step names a step that is not there"


def _bytes_of(exchange: Exchange, tiles: int) -> int:
    if max(exchange.packed[:2]) > MOST_ROWS:
        raise ValueError(f"an exchange has more than the limit of {MOST_ROWS:,} rows")
    try:
        owner, size, user, first, length = flows = exchange.flows()
    except (zlib.error, ValueError) as error:
        raise ValueError(f"an exchange cannot be unpacked: {error}") from None
    highest = tiles - 1, 1 << 40, tiles - 1, len(owner), len(owner)
    if (
        any(((c < 0) | (c > most)).any() for c, most in zip(flows, highest, strict=True))
        or (first + length > len(owner)).any()
    ):
        raise ValueError("an exchange names a tile or a piece that is not there")
    before = np.append(0, np.cumsum(size))
    return int((before[first + length] - before[first]).sum()) if len(user) else 0


def _sum_faults(data: ProfileData, total: Cycles, moved: dict[int, int]) -> Iterator[str]:
    """A changed digit still parses, so the parts are checked against their totals."""
    for step, tiles in zip(data.steps, data.step_tiles, strict=True):
        if step.codelets and sum((codelet.cycles for codelet in step.codelets), Cycles()) != step.cycles:
            yield f"the cycles of the codelets of step {step.index} do not add up to its own"
        exchanges = (tiles.fetched, tiles.written_back) if tiles else ()
        if step.runs * sum(moved[id(exchange)] for exchange in exchanges if exchange) != step.exchanged_bytes:
            yield f"the exchanges of step {step.index} do not add up to its exchanged_bytes"
        if max(step.overhead_cycles, step.crossing_cycles) > step.cycles.total or (step.cycles.total and not step.runs):
            yield f"step {step.index} has cycles that its runs do not account for"
        by_field = [(field.copy_cycles, field.exchange_cycles, field.exchanged_bytes) for field in step.fields]
        if by_field and [*map(sum, zip(*by_field, strict=True))] != [
            step.cycles.copy,
            step.cycles.exchange,
            step.exchanged_bytes,
        ]:
            yield f"the fields of step {step.index} do not add up to its own figures"
        if tiles:
            yield from _tile_faults(step, tiles)
    if sum((step.cycles for step in data.steps), Cycles()) != total:
        yield "the cycles of its steps do not add up to its total"
    for allocation, held in zip(data.allocations, data.allocation_tiles, strict=True):
        if held.total != allocation.bytes:
            yield f"the tiles' bytes of allocation {allocation.index} do not add up to its own"
    by_kind = Profile(data).memory_by_kind()
    if not np.array_equal(sum(by_kind.values()), data.peak_bytes.dense()):
        yield "its allocations do not add up to peak_bytes"


def _tile_faults(step: StepRecord, tiles: StepTiles) -> Iterator[str]:
    parts = {"compute": tiles.compute, "copy": tiles.copy, "exchange": tiles.exchange}
    if any(totals.times not in (1, step.runs) for totals in (*parts.values(), tiles.sent, tiles.received, *tiles.busy)):
        yield f"the tiles of step {step.index} do not run as often as it does"
    for part, totals in parts.items():
        if int(totals.values.runs[1].max()) * totals.times > getattr(step.cycles, part):
            yield f"a tile spends more on {part} in step {step.index} than the step does"
    if not tiles.sent.total <= tiles.received.total == step.exchanged_bytes:
        yield f"the tiles' bytes in step {step.index} do not add up to its exchanged_bytes"
    if [totals.total for totals in tiles.busy] != [codelet.busy_cycles for codelet in step.codelets]:
        yield f"the tiles of step {step.index} do not add up to its codelets' busy_cycles"
