"""Counts of values in bins.

Each tile counts its own values in a replica of the bins, and a tree adds the replicas. Bins that are too many for one
tile are a table that `scatter_add` adds to.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets import searching
from graphflow.codelets.costs import WORD
from graphflow.codelets.dtypes import is_emulated, is_float, lane_type
from graphflow.codelets.reductions import reduce_columns
from graphflow.host.ops.arguments import Outs, as_tensor, atomic, check_op, constant, delivered, filled, is_integer
from graphflow.host.ops.cuts import Ints, between, ceil_div, even_cuts, widest
from graphflow.host.ops.elementwise import fusion
from graphflow.host.ops.elementwise.functions import cast
from graphflow.host.ops.index.indexing import scatter_add
from graphflow.host.ops.index.passes import HOST_BYTE, doublings, host_steps
from graphflow.host.ops.placement import buffer_bytes, map_between, step_cycles, superstep
from graphflow.host.ops.reduce.reductions import reduce
from graphflow.host.ops.reduce.runs import Runs
from graphflow.host.ops.reduce.tree import Tree, tree_cycles
from graphflow.host.ops.sort.searches import searchsorted

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
#: On its way to a table, a value has a place, an index, a checked index and a weight.
_SCATTERED_BYTES = 32
#: Fewer edges than this are not worth a tile of their own.
_LEAST_EDGES = 32


@atomic
def bincount(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    size: int,
    weights: gf.Tensor | None = None,
    out: gf.Tensor | None = None,
    name: str = "bincount",
) -> gf.Tensor:
    """As `np.bincount(x.ravel(), weights, minlength=size)`. A value that is not from 0 to `size - 1` stops the run."""
    check_op("bincount", graph, program)
    x = as_tensor(graph, "bincount's x", x)
    if is_float(x.dtype):
        raise gf.GraphError(f"bincount takes a tensor of integers, not {x!r}. For floats, use histogram.")
    if not _is_count(size):
        raise gf.GraphError(f"bincount's size must be a positive integer, not {size!r}.")
    dtype = _INT64 if weights is None else _FLOAT64
    counts = Tally(graph, program, x, None, int(size), _weights("bincount", x, weights), False, name).counts(dtype)
    return delivered("bincount", program, out, counts)[0]


@atomic
def histogram(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    bins: Any = 10,
    range: Sequence[float] | None = None,
    weights: gf.Tensor | None = None,
    out: Outs = None,
    name: str = "histogram",
) -> tuple[gf.Tensor, gf.Tensor]:
    """As `np.histogram`: `(counts, edges)`. `bins` is a number of equal bins, or their edges in ascending order."""
    check_op("histogram", graph, program)
    x = as_tensor(graph, "histogram's x", x)
    weights = _weights("histogram", x, weights)
    if isinstance(bins, gf.Tensor):
        check_edges(bins.shape)
        edges = bins
    elif (known := known_edges(x.dtype, x.size, bins, range)) is not None:
        graph.map_linearly(edges := graph.add_constant(known, f"{name}/edges"))
    else:
        with graph.scope(name, temporary=True):
            least, most = (reduce(graph, program, x, end, name=end) for end in ("min", "max"))
        edges = edges_between(graph, program, least, most, int(bins), edge_dtype(x.dtype), f"{name}/edges")
    tally = Tally(graph, program, x, edges, edges.size - 1, weights, _is_count(bins), name)
    counts = tally.counts(_INT64 if weights is None else weights.dtype)
    counts, edges = delivered("histogram", program, out, counts, edges)
    return counts, edges


def _is_count(value: object) -> bool:
    return is_integer(value) and value > 0


def _weights(op: str, x: gf.Tensor, weights: gf.Tensor | None) -> gf.Tensor | None:
    if weights is not None and (not isinstance(weights, gf.Tensor) or weights.shape != x.shape):
        raise gf.GraphError(f"{op}'s weights must be a tensor of the shape {x.shape}, not {weights!r}.")
    return weights


def edge_dtype(dtype: np.dtype) -> np.dtype:
    return dtype if is_float(dtype) else _FLOAT64


def check_edges(shape: tuple[int, ...]) -> None:
    if len(shape) != 1 or shape[0] < 2:
        raise gf.GraphError(f"histogram's edges must be two or more along one axis, not of the shape {shape}.")


def known_edges(dtype: np.dtype, size: int, bins: Any, range: Any) -> np.ndarray | None:
    """The edges for that many values of that dtype, or None if the least and the greatest of them decide."""
    if not np.ndim(bins) and not _is_count(bins):
        raise gf.GraphError(f"histogram's bins must be a positive integer or edges, not {bins!r}.")
    if _is_count(bins) and range is None and size:
        return None
    try:
        edges = np.histogram_bin_edges(np.empty(0, np.uint8 if dtype.kind == "b" else dtype), bins, range)
    except (TypeError, ValueError) as error:
        raise gf.GraphError(f"histogram's bins and range will not do: {str(error).rstrip('.')}.") from None
    check_edges(edges.shape)
    return edges


def edges_between(
    graph: gf.Graph, program: gf.Sequence, least: gf.Tensor, most: gf.Tensor, bins: int, dtype: np.dtype, name: str
) -> gf.Tensor:
    """The edges of equal bins, from two 0-d tensors."""
    edges = graph.add_variable(dtype, bins + 1, name)
    cuts = even_cuts(bins + 1, min(graph.target.num_tiles, bins // _LEAST_EDGES))
    fields = {"least": least, "most": most, "bins": bins, "first": cuts[:-1], "out": map_between(graph, edges, cuts)}
    program.add(superstep(graph, name, searching.even_edges(lane_type(dtype)), np.arange(len(cuts) - 1), **fields))
    return edges


@dataclass(frozen=True)
class Tally:
    """With no `edges`, each value is the number of its bin. `even` edges are equally far apart."""

    graph: gf.Graph
    program: gf.Sequence
    x: gf.Tensor
    edges: gf.Tensor | None
    bins: int
    weights: gf.Tensor | None
    even: bool
    name: str

    def counts(self, dtype: np.dtype) -> gf.Tensor:
        """A new variable."""
        graph, weights, total = self.graph, self.weights, np.dtype(np.int32 if self.x.size < 1 << 31 else np.int64)
        if weights is not None:
            total = _FLOAT64 if is_float(weights.dtype) or is_float(dtype) else _INT64
        edge_bytes = 0 if self.edges is None else self.edges.dtype.itemsize
        in_replicas = self.x.size and self.bins * (total.itemsize + edge_bytes) <= buffer_bytes(graph) // 2
        total = total if in_replicas or weights is not None else _INT64
        sums = graph.add_variable(total, self.bins, self.name + "/sums" * (total != dtype), temporary=total != dtype)
        if in_replicas:
            self._through_replicas(sums)
        else:
            graph.map_linearly(sums)
            self.program.add(filled(graph, sums, 0))
            self._into_table(sums)
        return sums if total == dtype else cast(graph, self.program, sums, dtype, name=self.name)

    def _through_replicas(self, sums: gf.Tensor) -> None:
        graph, edges, weights, total = self.graph, self.edges, self.weights, sums.dtype
        edge = None if edges is None else searching.compared(self.x.dtype, edges.dtype)
        runs, nothing = self._runs(edge, total), gf.shared(self.x.flatten()[:0])
        narrow = weights is not None and is_float(weights.dtype) and not is_emulated(weights.dtype)
        adding = reduce_columns("sum", total, compensated=narrow)
        Tree(graph, self.program, self.name, adding, {"out": sums[None]}, {"out": ("x", total)}).reduce_from(
            searching.count(edge, total),
            runs.tiles,
            x=between(self.x.flatten(), runs.edges),
            edges=nothing if edges is None else gf.shared(edges),
            weights=nothing if weights is None else between(weights.flatten(), runs.edges),
            even=self.even,
        )

    def _runs(self, edge: np.dtype | None, total: np.dtype) -> Runs:
        """Where the values lie; or on fewer or more tiles, whose replicas then take less or more time to add."""
        graph, target, x, weights = self.graph, self.graph.target, self.x, self.weights
        value_bytes, most = x.dtype.itemsize + (weights is not None and weights.dtype.itemsize), target.num_tiles
        counts = doublings(min(most, ceil_div(x.size * value_bytes, buffer_bytes(graph))), min(most, x.size))
        candidates = [Runs.of(graph, x), *(Runs(np.arange(n), even_cuts(x.size, n), local=False) for n in counts)]
        each = searching.counting_work(x.dtype, edge, self.bins, self.even, getattr(weights, "dtype", None), target)
        cycles, host = [], []
        for runs in candidates:
            tiles, share = len(runs.tiles), widest(runs.edges)
            fetched = share * value_bytes * (not runs.local)
            counting = float(step_cycles(target, tiles, share * each + WORD * self.bins, fetched))
            cycles.append(counting + tree_cycles(target, tiles, self.bins, total.itemsize, 2 * WORD, tiles))
            host.append(host_steps(1, tiles) + 2 * tiles * self.bins * total.itemsize * HOST_BYTE)
        choice = gf.model.choose(cycles, host, graph.host_slack)
        graph.record_slack("bincount" if edge is None else "histogram", choice.cycles, choice.best)
        return candidates[choice.position]

    def _into_table(self, sums: gf.Tensor) -> None:
        """In as many rounds as it takes to leave room for the values' indices."""
        graph, program, x, bins = self.graph, self.program, self.x.flatten(), self.bins
        if not x.size:
            return
        runs, x = Runs.of(graph, x), x.view(np.uint8) if x.dtype.kind == "b" else x
        if self.edges is None:
            shares = between(x, runs.edges)
            program.add(
                superstep(graph, f"{self.name}/check", searching.check_counted, runs.tiles, x=shares, size=bins)
            )
        rounds = math.ceil(widest(runs.edges) * _SCATTERED_BYTES / buffer_bytes(graph))
        with graph.scope(self.name, temporary=True):
            for number in range(rounds):
                ends = [runs.edges[:-1] + np.diff(runs.edges) * end // rounds for end in (number, number + 1)]
                index = values = _joined(x, *ends)
                updates: Any = constant(graph, 1, sums.dtype)
                if self.weights is not None:
                    updates = cast(graph, program, _joined(self.weights.flatten(), *ends), sums.dtype)
                if self.edges is not None:
                    place = searchsorted(graph, program, self.edges, values, "right")
                    index = fusion.map(graph, program, lambda at: np.clip(at - 1, 0, bins - 1), place)
                    updates = fusion.map(graph, program, _if_inside, values, self.edges[0], self.edges[-1], updates)
                scatter_add(graph, program, sums, index, updates, out=sums, ordered=False)


def _joined(t: gf.Tensor, starts: Ints, stops: Ints) -> gf.Tensor:
    return gf.concat(t.slices(starts, stops))


def _if_inside(value: Any, low: Any, high: Any, weight: Any) -> Any:
    return np.where((value >= low) & (value <= high), weight, 0)
