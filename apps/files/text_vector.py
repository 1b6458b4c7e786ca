"""Vectors as people type them and as spreadsheets save them: one value a line, or one row."""

from __future__ import annotations

import re

import numpy as np

from graphflow.apps.files.errors import InputError, at, quote, warn
from graphflow.apps.files.literals import (
    COMMA_IN_NUMBER,
    COMPLEX,
    REAL,
    parse_real,
    parse_table,
    respell,
    strip_comments,
)

# Words that stand for a value. Skipping one as a heading would shift the whole vector.
_PLACEHOLDERS = {"na", "n/a", "null", "none", "nil", "missing", "true", "false"}


def parse_text_vector(text: str, name: str) -> np.ndarray:
    lines = _strip_brackets(strip_comments(text)).split("\n")
    if any(map(str.strip, lines)):
        table = parse_table(lines)
        # Infinity may be an overflow, which only the slow path can tell.
        if table is not None and 1 in table.shape and not np.isinf(table).any():
            return table.ravel()

    rows = [(number, line) for number, line in enumerate(lines, 1) if line.replace(",", "").replace(";", "").strip()]
    if len(rows) > 1 and _is_heading(rows[0][1]):
        number, line = rows.pop(0)
        warn(f"{at(name, number)}: {quote(line)} is taken as a heading and skipped. Put # before it to say so.")
    if not rows:
        raise InputError(f"{name} holds no values. Write one number on each line.")
    return np.array(_parse_row(rows[0][1], at(name, rows[0][0])) if len(rows) == 1 else _parse_column(rows, name))


def _strip_brackets(text: str) -> str:
    """Remove the brackets around a list pasted from Python, JSON or MATLAB."""
    inner = text.strip()
    if inner.startswith("[") and inner.endswith("]"):
        return text.replace("[", "", 1).rstrip()[:-1]
    return text


def _cells(line: str) -> list[str]:
    """Split at one kind of separator only: where kinds are mixed, one of them may be part of a number."""
    separator = ";" if ";" in line else "," if "," in line else None
    cells = [cell.strip() for cell in line.split(separator)]
    while not cells[-1]:
        cells.pop()
    return cells


def _unwrap(cell: str) -> str:
    """Remove a spreadsheet's quotes, and the parentheses that Python puts around a complex number."""
    for ends in ('""', "''"):
        if len(cell) > 2 and cell[0] + cell[-1] == ends:
            cell = cell[1:-1].strip()
    # Only around a complex number: in accounts, (5) means -5.
    if cell.startswith("(") and cell.endswith("j)"):
        cell = cell[1:-1]
    return cell.replace("\N{MINUS SIGN}", "-")


def _is_heading(line: str) -> bool:
    words = [_unwrap(word) for word in re.findall(r"[^\s,;=:]+", line)]
    if not words or not words[0].lstrip("\"'")[:1].isalpha():
        return False
    return not any(
        word.lower() in _PLACEHOLDERS or REAL.fullmatch(respell(word)) or COMPLEX.fullmatch(word) for word in words
    )


def _parse_cell(cell: str, where: str) -> float | complex:
    word = _unwrap(cell)
    if word[-1:] in "ijIJ" and (parts := COMPLEX.fullmatch(word)):
        return complex(parse_real(parts[1] or "0", where), parse_real(parts[2], where))
    return parse_real(word, where)


def _parse_row(line: str, where: str) -> list[float | complex]:
    cells = _cells(line)
    if "" in cells:
        raise InputError(f"{where}: value {cells.index('') + 1} of {quote(line)} is empty. Fill it in, or remove it.")
    mixed = any(len(cell.split()) > 1 for cell in cells)
    # "1,5 2,5", "1,5, 2,5" and a quoted "1,5" all have a comma that is not like the other separators.
    if COMMA_IN_NUMBER.search(line) and (mixed or re.search(r',\s+\S|"', line)):
        raise _ambiguous_comma(line, where)
    if mixed:
        raise InputError(f"{where}: {quote(line)} mixes separators. Write one number on each line.")
    values = [_parse_cell(cell, where) for cell in cells]
    if re.fullmatch(r"\s*[+-]?[0-9]+,[0-9]+\s*", line):
        warn(f"{where}: {quote(line)} is read as two values. If it is one, write it with a decimal point.")
    return values


def _parse_column(rows: list[tuple[int, str]], name: str) -> list[float | complex]:
    values, column = [], len(_cells(rows[0][1]))
    for number, line in rows:
        where, cells = at(name, number), _cells(line)
        if any(cells[:-1]) or len(cells) != column or len(_unwrap(cells[-1]).split()) > 1:
            if re.fullmatch(r"[\s\";]*[+\N{MINUS SIGN}-]?[0-9.]+,[0-9][0-9.]*([eE][+-]?[0-9]+)?[\s\";]*", line):
                raise _ambiguous_comma(line, where)
            raise InputError(
                f"{where}: {quote(line)} makes this a table of several columns, but a vector is one column or one row. "
                "Keep only the values (no row numbers or labels), one on each line."
            )
        values.append(_parse_cell(cells[-1], where))
    return values


def _ambiguous_comma(line: str, where: str) -> InputError:
    return InputError(
        f"{where}: in {quote(line)}, a comma may be a decimal comma, a thousands separator or the start of another "
        "column. Write one number on each line, with a decimal point (3.5) and no commas."
    )
