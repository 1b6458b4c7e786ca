"""What a profile's figures rest on, in sentences to publish beside them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from graphflow.report.data import ProfileData

#: The most chips in any measurement that the model is checked against.
MOST_CALIBRATED_CHIPS = 16
_NAMES_SHOWN = 3
_BASES = {"counted": "counted from code", "stated": "stated by formulas, as the library's are", "assumed": "assumed"}


def caveats_of(data: ProfileData) -> Iterator[str]:
    target, ran = data.target, [record for record in data.work if data.steps[record.step].runs]
    yield from dict.fromkeys(data.own_caveats)
    by_basis: Counter[str] = Counter()
    for record in ran:
        by_basis[record.basis] += data.steps[record.step].codelets[record.codelet].cycles.compute
    if total := by_basis.total():
        parts = [f"{_percent(by_basis[basis] / total)} are {text}" for basis, text in _BASES.items() if by_basis[basis]]
        yield f"Of the compute cycles, {_listed(parts, len(parts))}."
    if data.assumptions and not data.measured:
        yield f"Estimated without running, assuming that {'; '.join(data.assumptions)}."
    yield from dict.fromkeys(record.caveat for record in ran if record.caveat)
    for dtype, slowdown in (("float64", target.float64_slowdown), ("int64", target.int64_slowdown)):
        if users := [repr(data.steps[r.step].codelets[r.codelet].name) for r in ran if dtype in r.emulated]:
            yield (
                f"{dtype} is emulated on this chip, and is assumed to be {slowdown:g} times slower than 32 bits "
                f"({dtype}_slowdown). It is used by {_listed(users)}."
            )
    if target.grid:
        yield (
            "Real chips with a mesh are not bulk-synchronous. The model is good for comparing layouts, link loads and "
            "DRAM traffic. It starts an op at every step, never overlaps exchange with compute, and knows no queues."
        )
        if target.chips > 1:
            yield "The links between chips with a mesh are assumed, and checked against no measurement."
    elif target.chips > MOST_CALIBRATED_CHIPS:
        yield f"The model is calibrated on up to {MOST_CALIBRATED_CHIPS} chips, and this target has {target.chips:,}."
    if data.slack_taken:
        most, ops = max(fraction for _, fraction in data.slack_taken), [op for op, _ in data.slack_taken]
        amount = f"up to {most:.0%}" if most > 0.005 else "under 1%"
        yield (
            f"To simulate faster, {_listed(ops)} took slack: {amount} more cycles than the best plan known. "
            "host_slack=0 takes none."
        )


def _percent(fraction: float) -> str:
    return "under 1%" if fraction < 0.005 else "over 99%" if 0.995 <= fraction < 1 else f"{fraction:.0%}"


def _listed(items: list[str], most: int = _NAMES_SHOWN) -> str:
    items = list(dict.fromkeys(items))
    *rest, last = items[:most] + [f"{len(items) - most:,} more"] * (len(items) > most)
    return f"{', '.join(rest)} and {last}" if rest else last
