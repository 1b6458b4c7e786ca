"""A sweep as one HTML page, made of the parts of a profile's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphflow.report.page import page_of
from graphflow.report.page.content import shown
from graphflow.sweeps.designs import Design

_SCRIPTS = "dom", "format", "theme", "unpack", "widgets", "table", "chart", "sweep"
_LONGEST_SENTENCE = 2000


def page(title: str, designs: Sequence[Design], finished: Sequence[tuple[Design, Mapping[str, Any]]]) -> str:
    fields = []
    for axis, name in enumerate(designs[0].labels):
        examples = {design.positions[axis]: design for design in designs}.values()
        values = [design.values[name] for design in examples]
        numbers = values if all(type(value) in (int, float) for value in values) else None
        fields.append({"name": name, "labels": [shown(each.labels[name]) for each in examples], "numbers": numbers})
    rows = [
        {key: value for key, value in row.items() if isinstance(value, int | float | None)}
        | row.get("phases", {})
        | {"at": design.positions, "status": row["status"], "reason": shown(row["reason"], _LONGEST_SENTENCE)}
        | {"caveats": [shown(text, _LONGEST_SENTENCE) for text in row["caveats"]]}
        for design, row in finished
    ]
    records = {"title": shown(title, _LONGEST_SENTENCE), "fields": fields, "designs": len(designs), "rows": rows}
    return page_of("sweep", "the sweep as .csv", _SCRIPTS, records)
