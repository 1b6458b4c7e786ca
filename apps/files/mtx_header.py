"""The banner and the size line of a Matrix Market file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from graphflow.apps.files.errors import InputError, at, quote
from graphflow.apps.files.limits import check_size
from graphflow.apps.files.literals import strip_comments

MAX_LINE = 1 << 20

_BANNER = re.compile(r"\s*%+[ \t]*MatrixMarket\b", re.IGNORECASE)
_EXAMPLE = "'%%MatrixMarket matrix coordinate real general'"
_WORDS = {
    "object": ("matrix", "vector"),
    "format": ("coordinate", "array"),
    "field": ("real", "double", "float", "integer", "unsigned-integer", "complex", "pattern"),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}


@dataclass(frozen=True)
class Header:
    name: str
    size_line: int
    field: str
    symmetry: str
    rows: int
    cols: int
    entries: int
    """How many lines of data follow."""
    index_names: tuple[str, ...]
    """The indices with which each of those lines begins: none in the array format."""

    @property
    def column_names(self) -> tuple[str, ...]:
        values = {"pattern": (), "complex": ("real part", "imaginary part")}.get(self.field, ("value",))
        return self.index_names + values


def read_header(text: TextIO, name: str) -> Header:
    """Read up to and including the size line."""
    lines = _filled_lines(text, name)
    number, line = next(lines, (1, ""))
    kind, layout, field, symmetry = _parse_banner(line, at(name, number))

    for number, line in lines:  # noqa: B007
        if strip_comments(line).strip():
            break
    else:
        raise InputError(f"{at(name, number)}: the file ends with no size line. Download or save it again.")

    where = at(name, number)
    names = ["rows", "columns"] if kind == "matrix" else ["length"]
    sizes = _parse_sizes(line, [*names, "entries"] if layout == "coordinate" else names, where)
    rows, cols = sizes[0], sizes[1] if kind == "matrix" else 1
    check_size(where, rows, cols, sizes[-1] if layout == "coordinate" else rows * cols)
    if symmetry != "general" and rows != cols:
        raise InputError(
            f"{where}: a {symmetry} matrix must be square, but the size is {rows:,} x {cols:,}. "
            "Correct the size line (or add it, if it is missing), or write 'general' in the banner."
        )
    if layout == "coordinate":
        entries, index_names = sizes[-1], ("row", "column")[: len(names)]
    else:
        triangle = rows * (rows - 1) // 2 + (0 if symmetry == "skew-symmetric" else rows)
        entries, index_names = rows * cols if symmetry == "general" else triangle, ()
    return Header(name, number, field, symmetry, rows, cols, entries, index_names)


def line_too_long(where: str) -> InputError:
    return InputError(f"{where}: the line has over {MAX_LINE:,} characters. Matrix Market has one entry on each line.")


def _filled_lines(text: TextIO, name: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
        if len(line) == MAX_LINE and not line.endswith("\n"):
            raise line_too_long(at(name, number))
        if line.strip():
            yield number, line


def _parse_banner(line: str, where: str) -> list[str]:
    banner = _BANNER.match(line)
    if not banner:
        found = f"begins with {quote(line)}" if line else "is blank"
        raise InputError(
            f"{where}: there is no Matrix Market banner; the file {found}. "
            f"If it is Matrix Market, its first line must be like {_EXAMPLE}. If not, convert it to .mtx, .npz or .npy."
        )
    words = line[banner.end() :].lower().split()
    for word, (role, known) in zip(words, _WORDS.items(), strict=False):
        if word not in known:
            raise InputError(f"{where}: the banner's {role} is {quote(word)}. Use one of: {', '.join(known)}.")
    if len(words) < len(_WORDS):
        raise InputError(f"{where}: the banner ends before its {list(_WORDS)[len(words)]}. Write it like {_EXAMPLE}.")
    if len(words) > len(_WORDS):
        raise InputError(f"{where}: the banner goes on after its symmetry with {quote(words[4])}. End the line there.")
    _, layout, field, symmetry = words
    if field == "pattern" and (layout == "array" or symmetry == "skew-symmetric"):
        clash = layout if layout == "array" else symmetry
        raise InputError(f"{where}: '{clash}' needs values, which a 'pattern' file does not have. Correct the banner.")
    return words


def _parse_sizes(line: str, names: list[str], where: str) -> list[int]:
    words = strip_comments(line).split()
    if len(words) != len(names) or not all(re.fullmatch(r"[+-]?[0-9]{1,100}", word) for word in words):
        raise InputError(
            f"{where}: the size line is missing or malformed. For this banner it must give '{' '.join(names)}' "
            f"as whole numbers, but the line is {quote(line)}."
        )
    sizes = [int(word) for word in words]
    for size, name in zip(sizes, names, strict=True):
        if size < 0:
            raise InputError(f"{where}: the size line gives a negative number, {size}, for '{name}'. Correct it.")
    return sizes
