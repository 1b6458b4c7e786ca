"""A profile as JSON. `docs/profile-format.md` describes the file."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from graphflow.errors import DOES_NOT_FIT, GraphflowError, ProfileError
from graphflow.model.tile_values import TileValues
from graphflow.regions.arrays import ints
from graphflow.report.consistency import check_consistent
from graphflow.report.data import Exchange, ProfileData
from graphflow.report.profile import Profile
from graphflow.report.records import Cycles, OperationRecord, WorkRecord

FORMAT, VERSION = "graphflow profile", 1
#: Limits on a file that is read: its bytes, and its tiles × (steps + allocations).
MOST_BYTES, MOST_CELLS = 1 << 30, 1 << 32

#: The fields of the target that a report uses. Any other may be absent, so that a release can add one.
_TARGET = (
    "name chips tiles_per_chip workers bytes_per_tile reserved_bytes clock_hz launch_cycles exchange_latency_cycles"
)

#: The keys whose numbers the types alone do not bound.
_UNSIGNED = "cycles measured steps program allocations step_tiles host_io work listings slack_taken"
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
        "flops": profile.flops,
        "caveats": profile.caveats,
        "findings": msgspec.to_builtins(profile.findings),
        **msgspec.to_builtins(profile._data, enc_hook=refer),
        "tile_values": [each.runs.tolist() for each in values],
        "exchanges": [(pieces, users, base64.b64encode(data).decode()) for pieces, users, data in exchanges],
    }
    return json.dumps(document, separators=(",", ":")) + "\n"


def read(path: str | os.PathLike[str]) -> tuple[ProfileData, str | None]:
    """The data, and a remedy that it would take a build to work out again."""
    name = os.fspath(path)
    document = _document(name)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        hint = "It is a trace, which Perfetto opens. " * (isinstance(document, dict) and "traceEvents" in document)
        raise ProfileError(f"{name} is not a graphflow profile. {hint}Give a file that profile.save wrote as .json.")
    version = document.get("version")
    if type(version) is not int or version < 1:
        found = "missing" if version is None else json.dumps(version)[:40]
        raise ProfileError(f"{name} is damaged: its version is {found}, and should be a plain integer such as 1.")
    if version > VERSION:
        raise ProfileError(
            f"{name} has format version {version}, and this graphflow reads up to {VERSION}. Use a newer graphflow."
        )
    try:
        return _decode(document), _tried_remedy(document)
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
    of_tiles = [data.peak_bytes, data.peak_step, *data.allocation_tiles, *(each for _, each in data.step_dram)]
    for own in filter(None, data.step_tiles):
        of_tiles += [each.values for each in (own.compute, own.copy, own.exchange, own.sent, own.received, *own.busy)]
    if any(sum(values.runs[0].tolist()) != tiles for values in set(of_tiles)):
        raise ValueError(f"an entry of tile_values does not cover the target's {tiles:,} tiles")
    _check_numbers(document)
    if "work" not in document:
        data = replace(data, work=tuple(_uncounted_work(data)))
    check_consistent(data, tables.cycles, shared[Exchange])
    return data


def _uncounted_work(data: ProfileData) -> Iterator[WorkRecord]:
    """For a file from a release that counted nothing."""
    for step in data.steps:
        for place, codelet in enumerate(step.codelets):
            basis: Any = "stated" if codelet.has_estimate else "assumed"
            yield WorkRecord(
                step.index, place, basis, (OperationRecord(codelet.source, basis, codelet.cycles.compute),)
            )


def _tried_remedy(document: dict[str, Any]) -> str | None:
    match document.get("findings"):
        case [{"kind": "out of memory", "remedy": str(remedy)}, *_] if remedy.startswith(DOES_NOT_FIT):
            return remedy
    return None


def _check_numbers(document: dict[str, Any]) -> None:
    """No number in the format is negative, or anywhere near too large for a float."""
    for key in _UNSIGNED.split():
        stack = [document.get(key)]
        while stack:
            value = stack.pop()
            if isinstance(value, dict | list):
                stack += value.values() if isinstance(value, dict) else value
            elif isinstance(value, int | float) and not 0 <= value < 1e100:
                raise ValueError(f"{key} holds a number that is negative or out of range")
