"""Bars that divide modelled time among its phases, for the manual's plots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

import graphflow as gf

_COLOURS = {"compute": "#0072b2", "copy": "#56b4e9", "exchange": "#009e73", "sync": "#e69f00", "host": "#cc79a7"}


def phase_bars(axes: Axes, bars: Mapping[str, Sequence[gf.StepRecord]], lengths: Sequence[float], host: str) -> None:
    """A bar of that length for each group of steps, from the top down. `host` is the legend's name for that phase."""
    cycles = np.array([[sum(getattr(s.cycles, phase) for s in steps) for steps in bars.values()] for phase in _COLOURS])
    parts = cycles / cycles.sum(0) * lengths
    for (phase, colour), part, end in zip(_COLOURS.items(), parts, parts.cumsum(0), strict=True):
        axes.barh(list(bars), part, left=end - part, color=colour, label=host if phase == "host" else phase)
    axes.invert_yaxis()
    axes.set_xlim(0, 1.15 * max(lengths))
    axes.spines[["top", "right"]].set_visible(False)
