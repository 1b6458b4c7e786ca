"""The manual's figures: modelled cycles against measured ones, and their ratio."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from calibration.comparison import Comparison
from calibration.measurements import Measurement

_BAND = 0.25


def draw(
    families: Mapping[str, Sequence[Comparison]], shaped: Callable[[Measurement], bool], others: str, path: Path
) -> None:
    """`others` is the legend's name for the rows that have not `shaped` the model."""
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    cycles, errors = figure.subplots(1, 2)
    measured = [result.measured for results in families.values() for result in results]
    ends = min(measured) / 2, max(measured) * 2
    cycles.plot(ends, ends, color="0.6", linewidth=0.8, zorder=0)
    errors.axvspan(-100 * _BAND, 100 * _BAND, color="0.93", zorder=0)
    errors.axvline(0, color="0.6", linewidth=0.8, zorder=0)
    for place, results in enumerate(families.values()):
        for result in results:
            fill = "none" if shaped(result.row) else f"C{place}"
            style = {"marker": "o", "markersize": 5, "color": f"C{place}", "markerfacecolor": fill, "alpha": 0.8}
            cycles.plot(result.measured, result.modelled, **style)
            errors.plot(100 * result.error, place, **style)
    cycles.set(xscale="log", yscale="log", xlabel="Cycles measured on hardware", ylabel="Modelled cycles")
    key = {others: "0.3", "Shaped the model": "none"}
    cycles.legend([Line2D([], [], ls="", marker="o", color="0.3", mfc=fill) for fill in key.values()], list(key))
    errors.set_yticks(range(len(families)), [textwrap.fill(name, 28) for name in families])
    errors.set(xlabel=f"Error of the modelled time, % (shaded: within {_BAND:.0%})", ylim=(len(families) - 0.5, -0.5))
    figure.savefig(image := BytesIO(), format=path.suffix[1:], dpi=110)
    (unfinished := path.with_name(f".{path.name}")).write_bytes(image.getvalue())
    unfinished.replace(path)
