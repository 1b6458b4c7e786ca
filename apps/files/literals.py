"""Numbers and comments as they are spelled in text files."""

from __future__ import annotations

import math
import re

import numpy as np

from graphflow.apps.files.errors import InputError, quote

# Stricter than float(), which also takes 1_000 and the digits of every script.
_UNSIGNED = r"(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[ed][+-]?[0-9]+)?|inf(?:inity)?|nan)"
_FLAGS = re.IGNORECASE | re.ASCII
REAL = re.compile(rf"[+-]?{_UNSIGNED}", _FLAGS)
COMPLEX = re.compile(rf"(?:([+-]?{_UNSIGNED})(?=[+-]))?([+-]?{_UNSIGNED})[ij]", _FLAGS)
COMMA_IN_NUMBER = re.compile(r"[0-9],[0-9]")

# "50%", "50 %" and a spreadsheet's "#N/A" or "#DIV/0!" stand where values do, so they must not pass as comments.
_COMMENT = re.compile(
    r"^[ \t]*%.*|[ \t]%+[ \t]*[^\W\d].*|(?<!\S)#(?!N/A\b|NV\b|[A-Z/0]+[!?]).*",
    re.MULTILINE,
)


def strip_comments(text: str) -> str:
    """`text` without its comments. Every line keeps its number."""
    return _COMMENT.sub("", text) if "%" in text or "#" in text else text


def respell(text: str) -> str:
    """Turn Fortran's exponents and typeset minus signs into what Python reads."""
    return text.replace("D", "e").replace("d", "e").replace("\N{MINUS SIGN}", "-")


def parse_table(lines: list[str]) -> np.ndarray | None:
    """The fast path: lines of equally many real numbers as a 2-D array, or None if they are anything else."""
    try:
        return np.loadtxt(lines, dtype=np.float64, comments=None, ndmin=2)
    except ValueError:
        return None


def parse_real(word: str, where: str) -> float:
    """The slow path: one number, or an error that says what is wrong with it."""
    spelled = respell(word)
    if not REAL.fullmatch(spelled):
        raise not_a_number(word, where)
    value = float(spelled)
    if math.isinf(value) and "inf" not in spelled.lower():
        raise InputError(
            f"{where}: {quote(word)} is too large for float64, which ends at 1.8e+308. Rescale the values."
        )
    return value


def not_a_number(word: str, where: str) -> InputError:
    if COMMA_IN_NUMBER.search(word):
        return InputError(
            f"{where}: {quote(word)} has a comma, which may be a decimal comma or a separator. "
            "Write decimals with a point (3.5), with no thousands separators, and put spaces between numbers."
        )
    if "\N{REPLACEMENT CHARACTER}" in word or "\0" in word:
        return InputError(f"{where}: {quote(word)} is not UTF-8 text. Save the file again as plain UTF-8.")
    return InputError(f"{where}: {quote(word)} is not a number. Write numbers like 3, -0.5, 1e-8, inf or nan.")
