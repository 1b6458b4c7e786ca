"""The rows of a sweep, and their text, CSV and JSON."""

from __future__ import annotations

import csv
import io
import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

from graphflow.errors import ProfileError
from graphflow.report.dram import phases
from graphflow.report.output import open_output
from graphflow.report.profile import Profile
from graphflow.report.records import Cycles
from graphflow.report.text import duration, printable, table
from graphflow.sweeps.designs import Design
from graphflow.target import Target

Row = dict[str, Any]
_PHASES = tuple(asdict(Cycles()))
_FIGURES = "fits", "cycles", "seconds", *_PHASES, "max_tile_bytes", "chips", "tiles", "status", "reason", "caveats"
#: A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA = tuple("=+-@")
_CAVEATS_SHOWN = 6


def without_figures(status: str, reason: str, target: Target | None = None) -> Row:
    row: Row = dict.fromkeys(_FIGURES) | {"status": status, "reason": reason, "caveats": []}
    row["fits"] = {"fits": True, "does not fit": False}.get(status)
    return row | ({"chips": target.chips, "tiles": target.num_tiles} if target else {})


def figures_of(profile: Profile) -> Row:
    target, fullest = profile.target, int(profile.memory_per_tile.max())
    if profile.fits:
        row = without_figures("fits", "", target) | {"cycles": int(profile.cycles.total), "seconds": profile.seconds}
        row |= {phase: int(cycles) for phase, cycles in asdict(profile.cycles).items()}
        row |= {"caveats": list(profile.caveats), "phases": phases(profile.steps)}
    else:
        reason = f"A tile needs {fullest:,} bytes and has {target.bytes_per_tile:,}."
        row = without_figures("does not fit", reason, target)
    return row | {"max_tile_bytes": fullest}


class Sweep(Sequence[Row]):
    """What `sweep` returns: a row for each design, in the order of the combinations.

    A row is a dict of the varied values and the modelled figures, with None for a figure that the design lacks.
    """

    def __init__(self, designs: Sequence[Design], finished: Sequence[tuple[Design, Row]]) -> None:
        #: The names of those that were varied.
        self.fields = tuple(designs[0].labels)
        self.rows = [
            design.values | {key: row[key] for key in _FIGURES if key not in design.values} for design, row in finished
        ]
        #: False if Ctrl-C left some designs without a row.
        self.complete = len(finished) == len(designs)
        #: A row's `host` includes DRAM, as `Cycles.host` does. The table and the page show the two apart, by "phases".
        self._all, self._finished = designs, finished

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self.rows[index]

    def __repr__(self) -> str:
        shown = [*_PHASES, *["DRAM"] * any(row["fits"] and row["phases"]["DRAM"] > 0 for _, row in self._finished)]
        lines = [[*self.fields, "time", "cycles", *shown, "fullest tile", "chips", ""]]
        for design, row in self._finished:
            timed = [""] * (2 + len(shown))
            if row["fits"]:
                shares = [f"{n / row['cycles']:.0%}" if (n := row["phases"][phase]) else "-" for phase in shown]
                timed = [duration(row["seconds"]), f"{row['cycles']:,}", *shares]
            sizes = ["" if row[key] is None else f"{row[key]:,}" for key in ("max_tile_bytes", "chips")]
            lines.append([*design.labels.values(), *timed, *sizes, "" if row["fits"] else row["status"]])
        alignments = "<" * len(self.fields) + ">" * (4 + len(shown)) + "<"
        if "chips" in self.fields:
            lines, alignments = [[*line[:-2], line[-1]] for line in lines], alignments[:-2] + "<"
        caveats = [f"  {printable(text)}" for text in self._caveats()]
        return "\n".join(["Modelled:", *table(lines, alignments), *["Caveats:"] * bool(caveats), *caveats])

    def csv(self) -> str:
        """A heading, and a line for each row. Text that a spreadsheet would run has an apostrophe before it."""
        columns = list(dict.fromkeys([*self.fields, *_FIGURES]))
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerows([columns, *([_cell(row[column]) for column in columns] for row in self.rows)])
        return text.getvalue()

    def json(self) -> str:
        """One object, with `fields`, `complete` and `rows`."""
        return json.dumps({"fields": self.fields, "complete": self.complete, "rows": self.rows}, allow_nan=False)

    def html(self, title: str = "") -> str:
        """A page that plots the rows, and needs no network."""
        from graphflow.sweeps.page import page

        return page(title, self._all, self._finished)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes .csv, .json or .html, by the file's name. The file is whole or untouched."""
        kinds: dict[str, Any] = {".csv": self.csv, ".json": self.json, ".html": self.html}
        if (suffix := PurePath(path).suffix.lower()) not in kinds:
            raise ProfileError(f"A sweep is saved as .csv, .json or .html, and {os.fspath(path)} is none of them.")
        with open_output(path) as stream:
            stream.write(kinds[suffix]().encode())

    def _repr_html_(self) -> str:
        from graphflow.report.page import framed

        return framed("sweep", self.html())

    def _caveats(self) -> list[str]:
        counts = Counter(text for row in self.rows for text in row["caveats"])
        fitting = sum(bool(row["fits"]) for row in self.rows)
        lines = [
            text + f" ({count:,} of the {fitting:,} that fit)" * (count < fitting)
            for text, count in counts.most_common(_CAVEATS_SHOWN)
        ]
        return lines + [f"The rows have {len(counts) - len(lines):,} more."] * (len(counts) > len(lines))


def _cell(value: object) -> object:
    if isinstance(value, bool | tuple):
        return json.dumps(value)
    if isinstance(value, list | str):
        text = printable(value if isinstance(value, str) else " ".join(value))
        return "'" * text.lstrip().startswith(_FORMULA) + text
    return value
