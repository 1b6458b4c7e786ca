"""Where an op keeps its tensors and does its work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import graphflow as gf
from graphflow.codelets.costs import shared_loop
from graphflow.host.ops.cuts import Ints, between, ceil_div
from graphflow.host.ops.layout import Layout

#: Less than this stays in the host's cache. Wider rows than these are quick to gather.
_LEAST_IN_STRIPS, _NARROW_BYTES = 1 << 16, 256


def pieces(graph: gf.Graph, lead: gf.Tensor, *others: gf.Tensor) -> tuple[NDArray[Any], list[Sequence[gf.Tensor]]]:
    """A tile for each piece of `lead`, and the matching 1-d pieces of every tensor. There is always at least one."""
    if not lead.size:
        return np.zeros(1, np.int64), [[tensor.flatten()] for tensor in (lead, *others)]
    tiles, parts = graph.split_by_tile(lead, *others)
    # A piece with no tile is either outside this graph's tiles, or left for the compiler to report.
    return np.maximum(tiles, 0), parts


def strips(graph: gf.Graph, lead: gf.Tensor, *others: gf.Tensor) -> Layout | None:
    """The layout of `lead` as a matrix, if its `pieces` would be narrow columns of row-major tensors, as a table's are.
    The host would gather each, where it can run pitched blocks as whole rows."""
    if lead.ndim < 2 or lead.size < _LEAST_IN_STRIPS or not all(t.is_contiguous for t in (lead, *others)):
        return None
    layout = Layout.of(graph, lead.reshape(-1, lead.shape[-1]), most=1)
    return layout if layout and layout.largest[1] * lead.dtype.itemsize <= _NARROW_BYTES and not layout.runs else None


def buffer_bytes(graph: gf.Graph) -> int:
    """What one step may borrow on a tile. The rest is left for the tensors that live there."""
    return max(64, graph.target.usable_bytes // 4)


def spread(graph: gf.Graph, dtype: Any, shape: int | Sequence[int], name: str, *, temporary: bool = False) -> gf.Tensor:
    """A new variable, mapped linearly."""
    t = graph.add_variable(dtype, shape, name, temporary)
    graph.map_linearly(t)
    return t


def map_between(graph: gf.Graph, t: gf.Tensor, cuts: Ints, tiles: ArrayLike | None = None) -> Sequence[gf.Tensor]:
    """Puts `t[cuts[i] : cuts[i + 1]]` on `tiles[i]`, which by default is tile i, and returns those parts."""
    parts = between(t, cuts)
    graph.set_tile_mapping(parts, np.arange(len(parts)) if tiles is None else tiles)
    return parts


def superstep(graph: gf.Graph, name: str, codelet: gf.Codelet, tiles: ArrayLike, /, **fields: Any) -> gf.Program:
    """A compute set of its own, with a vertex of one codelet for each of `tiles`."""
    step = graph.add_compute_set(name)
    graph.add_vertices(step, codelet, tiles, **fields)
    return gf.Execute(step)


def step_cycles(
    target: gf.Target,
    tiles: ArrayLike,
    work: ArrayLike,
    received: ArrayLike = 0,
    *,
    distinct: int | None = None,
    span: int | None = None,
) -> NDArray[np.float64]:
    """The model's price for a superstep of supervisors on that many tiles, each with a loop of `work` worker cycles.

    They lie among the first `span` tiles, and each receives bytes from all over those. By default they are the first
    tiles, and all take different bytes; `distinct` says instead how many different sets they take between them.
    """
    chips = ceil_div(np.asarray(tiles if span is None else span), target.tiles_per_chip)
    crossing = np.multiply(received, distinct or ceil_div(np.asarray(tiles), chips)) * (chips - 1) / chips
    on_bus, each = received if distinct == 1 else None, shared_loop(np.asarray(work), target)
    return gf.model.superstep_cycles(
        target, each, multi=True, received=received, on_bus=on_bus, crossing=crossing, chips=chips
    )
