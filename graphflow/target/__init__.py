"""The machine being modelled."""

from __future__ import annotations

import difflib
import numbers
import os
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar

from numpy.typing import DTypeLike

from graphflow.dtypes import as_dtype, is_float, is_half
from graphflow.errors import GraphError
from graphflow.target.grid import GRID_FIELDS, Grid, grid_of
from graphflow.target.operations import CONTROL, FLOAT64_SERIES, ON_FLOATS, ON_INTEGERS, OpCycles
from graphflow.target.parts import NETWORKS, ChipLinks, Core, Network, OffChipMemory
from graphflow.target.presets import PRESETS
from graphflow.target.units import parsed

MAX_TILES, MAX_CHANNELS = 1 << 21, 1 << 10
_WORD_BYTES = 4
_MAY_BE_ZERO = (
    *("reserved_bytes", "chip_message_bytes", "_cycles", "_latency_seconds"),
    *("matrix_pipeline_columns", "router_columns", "router_rows", "dram_channels"),
)


@dataclass(frozen=True, kw_only=True)
class Target(ChipLinks, OffChipMemory, Network, Core):
    """A tiled processor: its tiles, the network between them, memory off the chip, and links between chips.

    The defaults are the Mk2's. `docs/machines.md` lists the fields.
    """

    #: The names that `load` takes for a preset, and not for a file.
    PRESETS: ClassVar[tuple[str, ...]] = tuple(PRESETS)

    name: str = "mk2"
    chips: int = 1
    tiles_per_chip: int = 1472

    def __post_init__(self) -> None:
        for each in fields(self):
            object.__setattr__(self, each.name, _checked(each.name, getattr(self, each.name), str(each.type)))
        for name, most in _LIMITS.items():
            if getattr(self, name) > most:
                raise GraphError(f"Target's {name} must be at most {most:,}, not {getattr(self, name)!r}.")
        if self.num_tiles > MAX_TILES:
            raise GraphError(f"A target may have at most {MAX_TILES:,} tiles in all, not {self.num_tiles:,}.")
        if self.network not in NETWORKS:
            raise GraphError(f"Target's network must be one of {', '.join(NETWORKS)}, not {self.network!r}.")
        _ = self.grid

    def __repr__(self) -> str:
        """The call that makes it: a preset, and what differs from that."""
        preset = self.name if self.name in PRESETS else "wormhole" if self.grid and self.workers == 1 else "mk2"
        usual = Target.load(preset)
        names = "name", "chips", "tiles_per_chip", *_FIELDS
        changes = {name: getattr(self, name) for name in names if getattr(self, name) != getattr(usual, name)}
        if "op_cycles" in changes:
            changes["op_cycles"] = dict(sorted(vars(self.op_cycles).items() - vars(usual.op_cycles).items()))
        if changes.keys() & GRID_FIELDS:
            changes["tiles_per_chip"] = self.tiles_per_chip
        return f"Target.{preset}({', '.join(f'{name}={value!r}' for name, value in changes.items())})"

    @cached_property
    def grid(self) -> Grid | None:
        """The routers of a chip, and where its tiles and DRAM channels are. An exchange has none."""
        return None if self.network == "exchange" else grid_of(self)

    @property
    def num_tiles(self) -> int:
        return self.chips * self.tiles_per_chip

    @property
    def usable_bytes(self) -> int:
        """What a tile has left after its code and stacks. It may be negative."""
        return self.bytes_per_tile - self.reserved_bytes

    def cycles_of(self, operation: str, dtype: DTypeLike, *, vectorised: bool = False) -> float:
        """Worker cycles for one element of an operation: "load", "store", or a NumPy name such as "add" or "sin".

        `vectorised` code moves a whole vector at once, and does so too for the simplest arithmetic on floats.
        """
        table, dtype = self.op_cycles, as_dtype(dtype)
        floats, wide = is_float(dtype), dtype.itemsize > _WORD_BYTES
        lanes = max(1, self.vector_bytes // dtype.itemsize) if vectorised else 1
        if operation in CONTROL:
            return getattr(table, operation)
        if operation in ("load", "store"):
            # An emulated value lives in two integer registers.
            return getattr(table, operation) * (1 + wide if not vectorised else 1 / lanes)

        def price(row: str) -> float:
            cycles = getattr(table, f"{row}_float16" if is_half(dtype) else row, getattr(table, row))
            if not wide:
                return cycles / lanes if row == "arithmetic" else cycles
            if not floats:
                return cycles * self.int64_slowdown
            if row in ("arithmetic", "convert", "divide", "sqrt"):
                return cycles * self.float64_slowdown
            return cycles + FLOAT64_SERIES * table.arithmetic * self.float64_slowdown

        return sum(map(price, (ON_FLOATS if floats else ON_INTEGERS).get(operation, ("function",))))

    def matrix_flops_per_cycle(self, dtype: DTypeLike) -> float:
        """Of one tile's matrix unit, on 16-bit floats or else on float32."""
        if as_dtype(dtype).itemsize == 2:
            return self.float16_matrix_flops_per_cycle / self.matrix_phases
        return self.float32_matrix_flops_per_cycle

    def peak_flops(self, dtype: DTypeLike) -> float:
        """The most operations a second that all the tiles can do on floats of that dtype."""
        emulated = 1 / max(1, self.cycles_of("add", "float64"))
        each = self.matrix_flops_per_cycle(dtype) if as_dtype(dtype).itemsize in (2, 4) else emulated
        return each * self.num_tiles * self.clock_hz

    def replace(self, /, **changes: Any) -> Target:
        """With other values of some fields. A number may be text with a unit, such as "1.5 GHz" or "1 MiB".

        A new grid has as many tiles as there is room for, unless `tiles_per_chip` is given too.
        """
        return self._with({name: _from_text(name, value) for name, value in changes.items()})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a TOML file that `load` reads. The file is whole or untouched."""
        from graphflow.report.output import open_output
        from graphflow.target.files import encode

        with open_output(path) as stream:
            stream.write(encode(self))

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Target:
        """From a TOML file, or the name of a preset."""
        from graphflow.target.files import read

        return (
            cls._preset(source.lower(), {}) if isinstance(source, str) and source.lower() in PRESETS else read(source)
        )

    @classmethod
    def mk1(cls, **overrides: Any) -> Target:
        """The GC2: 1,216 tiles of 256 KiB."""
        return cls._preset("mk1", overrides)

    @classmethod
    def mk2(cls, **overrides: Any) -> Target:
        """The GC200: 1,472 tiles of 624 KiB."""
        return cls._preset("mk2", overrides)

    @classmethod
    def bow(cls, **overrides: Any) -> Target:
        """The Mk2 at 1.85 GHz."""
        return cls._preset("bow", overrides)

    @classmethod
    def wormhole(cls, **overrides: Any) -> Target:
        """Tenstorrent's Wormhole: 8 × 8 tiles of 1,464 KiB on a torus, and 12 GiB of DRAM."""
        return cls._preset("wormhole", overrides)

    @classmethod
    def blackhole(cls, **overrides: Any) -> Target:
        """Tenstorrent's Blackhole: 13 × 10 tiles of 1.5 MiB on a torus, and 32 GiB of DRAM."""
        return cls._preset("blackhole", overrides)

    @classmethod
    def _preset(cls, name: str, overrides: Mapping[str, Any]) -> Target:
        return cls(name=name, **PRESETS[name])._with(overrides)

    def _with(self, changes: Mapping[str, Any]) -> Target:
        if unknown := [name for name in changes if name not in _FIELDS]:
            raise unknown_name("field", unknown[0], _FIELDS)
        if isinstance(changes.get("op_cycles"), Mapping):
            changes = {**changes, "op_cycles": {**vars(self.op_cycles), **changes["op_cycles"]}}
        if "tiles_per_chip" not in changes and changes.keys() & GRID_FIELDS:
            least = replace(self, **changes, tiles_per_chip=1)
            if least.grid and (least.router_columns or least.tile_columns) and (least.router_rows or least.tile_rows):
                return replace(least, tiles_per_chip=least.grid.width * least.grid.height)
        return replace(self, **changes) if changes else self


_FIELDS = {each.name: str(each.type) for each in fields(Target)}
_LIMITS = {"chip_link_efficiency": 1, "dram_efficiency": 1, "networks": 2, "dram_channels": MAX_CHANNELS}
# No machine comes near these, and beyond them the planners' counts overflow.
_LIMITS |= dict.fromkeys(("workers", "matrix_rows", "matrix_columns", "tiles_per_bus"), MAX_TILES)
_LIMITS |= {"clock_hz": 10**15, "hop_cycles": 10**12, "message_cycles": 10**12}
_LEAST = 1e-9


def unknown_name(kind: str, name: str, known: Collection[str]) -> GraphError:
    close = difflib.get_close_matches(name[:100], known, 1)
    close += [each for each in known if each.startswith(f"{name}_") and each not in close][:3]
    advice = f"Did you mean {' or '.join(close)}?" if close else f"Its {kind}s are {', '.join(known)}."
    return GraphError(f"Target has no {kind} {name[:100]!r}. {advice}")


def _from_text(name: str, value: Any) -> Any:
    if not isinstance(value, str) or name == "name":
        return value
    if _FIELDS.get(name) in ("int", "float"):
        return parsed(name, value)
    return {"true": True, "false": False}.get(value.lower(), value) if _FIELDS.get(name) == "bool" else value.lower()


def _checked(name: str, value: Any, kind: str) -> Any:
    if kind in ("int", "float"):
        return _number(name, value, kind, name.endswith(_MAY_BE_ZERO))
    if kind == "OpCycles":
        return _op_cycles(value)
    if kind.startswith("tuple"):
        return _positions(name, value, pairs=kind.count("tuple") > 1)
    if not isinstance(value, bool if kind == "bool" else str):
        raise GraphError(f"Target's {name} must be {'true or false' if kind == 'bool' else 'text'}, not {value!r}.")
    return value


def _positions(name: str, value: Any, *, pairs: bool) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple | range):
        raise GraphError(f"Target's {name} must be a list, not {value!r}.")
    if not pairs:
        return tuple(_number(f"{name}' position", each, "int", True) for each in value)
    found = tuple(_positions(f"{name}' (column, row)", each, pairs=False) for each in value)
    if odd := [each for each in found if len(each) != 2]:
        raise GraphError(f"Target's {name} must be pairs of a column and a row, not {list(odd[0])}.")
    return found


def _number(name: str, value: Any, kind: object, may_be_zero: bool) -> float:
    whole = kind == "int"
    number = isinstance(value, numbers.Integral if whole else numbers.Real) and not isinstance(value, bool)
    if not number or not 0 <= value < (2**62 if whole else sys.float_info.max) or (value == 0 and not may_be_zero):
        wanted = f"{'non-negative' if may_be_zero else 'positive'} {'integer' if whole else 'number'}"
        raise GraphError(f"Target's {name} must be a {wanted}, not {value!r}.")
    if value < _LEAST and not may_be_zero:
        raise GraphError(f"Target's {name} must be at least {_LEAST:g}, not {value!r}.")
    return int(value) if whole else float(value)


def _op_cycles(given: object) -> OpCycles:
    rows, known = vars(given) if isinstance(given, OpCycles) else given, vars(OpCycles())
    if not isinstance(rows, Mapping):
        raise GraphError(f"Target's op_cycles must be a dict, such as {{'sin': 40}}, not {given!r}.")
    if unknown := [name for name in rows if name not in known]:
        raise GraphError(f"Target's op_cycles has no row {unknown[0]!r}. Its rows are {', '.join(known)}.")
    return OpCycles(**{name: _number(f"op_cycles[{name!r}]", rows[name], "float", True) for name in rows})
