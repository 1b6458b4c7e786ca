"""A field's value as people type it, such as "1.35 GHz" or "624 KiB". The field's name says which units it takes."""

from __future__ import annotations

import re
import sys
from decimal import Decimal

from graphflow.errors import GraphError

_NUMBER = re.compile(r"\s*([+-]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?)\s*(\S*)\s*")
_SI = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_BYTES = {f"{prefix}B": Decimal(size) for prefix, size in _SI.items()}
_BYTES |= {f"{prefix}iB": Decimal(1 << 10 * power) for power, prefix in enumerate("KMGT", 1)}
_RATES = {f"{unit}/s": size for unit, size in _BYTES.items()}
_RATES |= {f"{prefix}bit/s": Decimal(size) / 8 for prefix, size in _SI.items()}
_SECONDS = {unit: Decimal(10) ** -power for unit, power in [("s", 0), ("ms", 3), ("us", 6), ("µs", 6), ("ns", 9)]}
#: By a part of a field's name. The first that matches counts, and its first unit is the field's own.
_UNITS = {
    "_hz": {f"{prefix}Hz": Decimal(size) for prefix, size in _SI.items()},
    "bytes_per_second": _RATES,
    "bytes_per_cycle": {"B/cycle": Decimal(1)},
    "bytes": _BYTES,
    "_seconds": _SECONDS,
    "_cycles": {"cycles": Decimal(1)},
}


def units_of(field: str) -> dict[str, Decimal]:
    return next((units for part, units in _UNITS.items() if part in field), {})


def lacks_a_unit(field: str, value: object) -> bool:
    """Whether a bare number is so far from any real figure that it must have been meant in another unit."""
    if not isinstance(value, int | float) or not 0 < value < sys.float_info.max:
        return False
    return value < 10_000 if field.endswith(("_hz", "_per_second")) else field.endswith("_seconds") and value >= 0.1


def parsed(field: str, text: str) -> int | float:
    units, match = units_of(field), _NUMBER.fullmatch(text)
    takes = f"a number, or one with a unit ({', '.join(units)})" if units else "a number with no unit"
    if not match or len(text) > 100:
        raise GraphError(f"Target's {field} takes {takes}, not {text[:100]!r}.")
    # Case tells bytes from bits, so only there does it matter.
    unit = match[2].replace("KB", "kB").replace("\N{GREEK SMALL LETTER MU}", "µ")
    loose = {name.lower(): size for name, size in units.items() if "B" not in name.replace("iB", "")}
    if (size := units.get(unit, loose.get(unit.lower())) if unit else 1) is None:
        raise GraphError(f"Target's {field} cannot be in {match[2]!r}. It takes {takes}.")
    value = Decimal(match[1]) * size
    if not unit:
        check_plausible(field, float(value))
    return int(value) if value == value.to_integral_value() and abs(value) < 2**63 else float(value)


def check_plausible(field: str, value: object) -> None:
    if lacks_a_unit(field, value):
        own, *others = units_of(field)
        raise GraphError(f'Target\'s {field} would be {value:g} {own}. Give its unit, as in "{value:g} {others[2]}".')
