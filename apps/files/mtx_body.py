"""The data lines of a Matrix Market file, parsed and checked a block at a time.

Blocks keep memory in step with what the file holds, whatever its header claims, and confine the search for a faulty
line to the block that failed.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import NoReturn, TextIO

import numpy as np

from graphflow.apps.files.errors import InputError, at, counted, quote, warn
from graphflow.apps.files.literals import parse_real, parse_table, respell, strip_comments
from graphflow.apps.files.mtx_header import MAX_LINE, Header, line_too_long

BLOCK_CHARACTERS = 1 << 18

_INTEGER_TYPES = {"integer": np.iinfo(np.int64), "unsigned-integer": np.iinfo(np.uint64)}


@dataclass(frozen=True)
class Body:
    indices: np.ndarray
    """int32 and counted from 0, with one row for each of the header's index names."""
    values: np.ndarray
    line_numbers: list[np.ndarray | range]
    """The lines of each block's entries."""

    def line_of(self, entry: int) -> int:
        for numbers in self.line_numbers:
            if entry < len(numbers):
                break
            entry -= len(numbers)
        return int(numbers[entry])


@dataclass(frozen=True)
class _Block:
    """Lines that each hold an entry, with their numbers in the file."""

    name: str
    lines: list[str]
    numbers: np.ndarray | range

    def where(self, entry: int) -> str:
        return at(self.name, self.numbers[entry])

    def word(self, entry: int, column: int) -> str:
        return self.lines[entry].split()[column]


def read_body(text: TextIO, header: Header) -> Body:
    width = len(header.index_names)
    indices = [np.empty((width, 0), dtype=np.int32)]
    values = [np.empty(0, dtype=np.complex128 if header.field == "complex" else np.float64)]
    line_numbers = []
    found, warned = 0, False
    blocks = _blocks(text, header)
    for block in blocks:
        table = _parse(block, header)
        indices.append(_indices(table[:, :width], block, header))
        values.append(_values(table, block, header))
        if header.field in _INTEGER_TYPES:
            _check_integer_range(values[-1], block, header)
            warned = warned or _warn_of_fractions(values[-1], block)
        line_numbers.append(block.numbers)
        if found + len(table) > header.entries:
            total = found + len(table) + sum(len(rest.lines) for rest in blocks)
            raise _wrong_count(header, total, block.where(header.entries - found))
        found += len(table)
    if found < header.entries:
        raise _wrong_count(header, found, at(header.name, header.size_line))
    return Body(np.concatenate(indices, axis=1), np.concatenate(values), line_numbers)


def _blocks(text: TextIO, header: Header) -> Iterator[_Block]:
    first = header.size_line + 1
    while chunk := text.read(BLOCK_CHARACTERS):
        rest = text.readline(MAX_LINE)
        if len(rest) == MAX_LINE and not rest.endswith("\n"):
            raise line_too_long(at(header.name, first + chunk.count("\n")))
        lines = strip_comments(chunk + rest).removesuffix("\n").split("\n")
        numbers: np.ndarray | range = range(first, first + len(lines))
        filled = list(filter(str.strip, lines))
        if len(filled) < len(lines):
            numbers = first + np.flatnonzero([bool(line.strip()) for line in lines])
        first += len(lines)
        if filled:
            yield _Block(header.name, filled, numbers)


def _parse(block: _Block, header: Header) -> np.ndarray:
    """The block as float64, one row an entry."""
    table = _parse_plain(block.lines, header)
    if table is None:
        # Some programs print indices as floats, or exponents as Fortran does.
        table = parse_table(respell("\n".join(block.lines)).split("\n"))
    if table is None or table.shape != (len(block.lines), len(header.column_names)):
        _raise_for_faulty_line(block, header)
    return table


def _parse_plain(lines: list[str], header: Header) -> np.ndarray | None:
    """The fastest path, which reads indices as integers."""
    dtype = np.dtype([(name, np.int64 if name in header.index_names else np.float64) for name in header.column_names])
    try:
        # Early NumPy 2 releases only warn when they truncate 1.5 to an integer.
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            records = np.loadtxt(lines, dtype=dtype, comments=None, ndmin=1)
    except (ValueError, DeprecationWarning):
        return None
    return np.stack([records[name] for name in header.column_names], axis=1, dtype=np.float64)


def _raise_for_faulty_line(block: _Block, header: Header) -> NoReturn:
    names = header.column_names
    for entry, line in enumerate(block.lines):
        words = line.split()
        for word in words:
            parse_real(word, block.where(entry))
        if len(words) == len(names):
            continue
        if header.field == "pattern" and len(words) == len(names) + 1:
            remedy = "A 'pattern' file has no values: write 'real' in the banner to use them."
        elif len(words) < len(names):
            remedy = "The line is cut short, or the banner names the wrong field."
        else:
            remedy = "Put one entry on each line, and check the banner's format and field."
        raise InputError(
            f"{block.where(entry)}: expected {counted(len(names), 'number')} ({', '.join(names)}) "
            f"but found {len(words)} in {quote(line)}. {remedy}"
        )
    raise InputError(f"{block.where(0)}: the lines from here on cannot be read as numbers. Save the file again.")


def _indices(table: np.ndarray, block: _Block, header: Header) -> np.ndarray:
    columns = np.ascontiguousarray(table.T)
    sizes = np.array([header.rows, header.cols])[: len(columns), None]
    valid = (columns >= 1) & (columns <= sizes) & (columns == np.floor(columns))
    if valid.all():
        return columns.astype(np.int32) - 1

    entry, axis = np.argwhere(~valid.T)[0]
    index, name = table[entry, axis], header.index_names[axis]
    subject = f"{block.where(entry)}: the {name} index {quote(block.word(entry, axis))}"
    if index == 0:
        raise InputError(
            f"{subject} suggests a zero-based file, but Matrix Market counts from 1. Add 1 to every index."
        )
    if index != np.floor(index):
        raise InputError(f"{subject} is not a whole number. Each line must give: {', '.join(header.column_names)}.")
    outside = f"{subject} is out of range for the size {header.rows:,} x {header.cols:,} on line {header.size_line}."
    if index > 0 and (header.entries > header.rows * header.cols or header.rows == header.cols == 1):
        raise InputError(
            f"{outside} That line looks like an entry, so the size line seems to be missing. "
            "Add 'rows columns entries' above it."
        )
    raise InputError(f"{outside} Correct the index or the size line.")


def _values(table: np.ndarray, block: _Block, header: Header) -> np.ndarray:
    if header.field == "pattern":
        return np.ones(len(table))
    # loadtxt reads 1e999 as infinity, so only the spelling tells an overflow from a real "inf".
    for entry, column in np.argwhere(np.isinf(table)).tolist():
        parse_real(block.word(entry, column), block.where(entry))
    values = table[:, len(header.index_names) :].copy()
    return (values.view(np.complex128) if header.field == "complex" else values).ravel()


def _check_integer_range(values: np.ndarray, block: _Block, header: Header) -> None:
    limits = _INTEGER_TYPES[header.field]
    # Rounding to float64 blurs the ends of the range, so values near them are compared as written.
    for entry in np.flatnonzero(np.isfinite(values) & ((np.abs(values) >= 2.0**63) | (values < limits.min))).tolist():
        word = block.word(entry, -1)
        if not limits.min <= Decimal(respell(word)) <= limits.max:
            raise InputError(
                f"{block.where(entry)}: the integer {quote(word)} does not fit {limits.dtype}. "
                "Write 'real' in the banner to read it as floating point."
            )


def _warn_of_fractions(values: np.ndarray, block: _Block) -> bool:
    fractions = np.flatnonzero(values != np.floor(values))
    if len(fractions):
        warn(
            f"{block.where(fractions[0])}: the banner says 'integer', but {quote(block.word(fractions[0], -1))} "
            "is not one. The values are read as written; put 'real' in the banner."
        )
    return len(fractions) > 0


def _wrong_count(header: Header, found: int, where: str) -> InputError:
    if found < header.entries:
        remedy = "The file is cut short, or the size line is wrong."
    else:
        remedy = "Correct the size line (or add it, if it is missing), or remove the extra entries."
    return InputError(
        f"{where}: the size line calls for {counted(header.entries, 'entry', 'entries')}, "
        f"but the file has {found:,}. {remedy}"
    )
