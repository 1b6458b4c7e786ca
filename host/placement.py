"""Where an op does its work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import graphflow as gf


def pieces(graph: gf.Graph, lead: gf.Tensor, *others: gf.Tensor) -> tuple[NDArray[Any], list[Sequence[gf.Tensor]]]:
    """A tile for each piece of `lead`, and the matching 1-d pieces of every tensor. There is always at least one."""
    if not lead.size:
        return np.zeros(1, np.int64), [[tensor.flatten()] for tensor in (lead, *others)]
    tiles, parts = graph.split_by_tile(lead, *others)
    # A piece with no tile is either outside this graph's tiles, or left for the compiler to report.
    return np.maximum(tiles, 0), parts
