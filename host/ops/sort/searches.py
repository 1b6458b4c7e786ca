"""The places of values in a sorted table.

A value's place is the number of entries before it, which can be counted in each part of the table and added up. Either
the parts go to the values' tiles in turn, or the values go to the table's tiles and a tree adds their counts.
"""

from __future__ import annotations

from functools import partial

import numpy as np

import graphflow as gf
from graphflow.codelets import searching
from graphflow.codelets.costs import WORD
from graphflow.codelets.reductions import reduce_columns
from graphflow.host.ops.arguments import as_tensor, atomic, check_op, checked, filled
from graphflow.host.ops.cuts import between, ceil_div, even_cuts, spans, widest
from graphflow.host.ops.index.passes import HOST_ROW, Candidate, build_chosen, host_steps
from graphflow.host.ops.placement import buffer_bytes, map_between, spread, step_cycles, superstep
from graphflow.host.ops.reduce.runs import Runs
from graphflow.host.ops.reduce.tree import Tree, tree_cycles

_INDEX = np.dtype(np.int64)


@atomic
def searchsorted(
    graph: gf.Graph,
    program: gf.Sequence,
    table: gf.Tensor,
    values: gf.Tensor | float,
    side: str = "left",
    out: gf.Tensor | None = None,
    name: str = "searchsorted",
) -> gf.Tensor:
    """As `np.searchsorted`: where each value would go in the sorted 1-d `table`, on that `side` of its equals."""
    check_op("searchsorted", graph, program)
    table, values = as_tensor(graph, "searchsorted's table", table), as_tensor(graph, "searchsorted's values", values)
    if table.ndim != 1:
        raise gf.GraphError(f"searchsorted's table must have one axis, not be {table!r}.")
    if not isinstance(side, str) or side not in ("left", "right"):
        raise gf.GraphError(f"searchsorted's side is 'left' or 'right', not {side!r}.")
    if out is not None:
        checked("searchsorted's out", out, values.shape, _INDEX)
    if not table.size or not values.size:
        out = spread(graph, _INDEX, values.shape, name) if out is None else out
        program.add(filled(graph, out, 0))
        return out
    # An input is still needed after the first part has been searched.
    direct = out is not None and not any(map(out.may_share_memory, (table, values)))
    result = out if direct and out is not None else graph.add_variable(_INDEX, values.shape, name, out is not None)
    search = _Search(graph, program, table, values.flatten(), result.flatten(), direct, side == "right", name)
    build_chosen(graph, "searchsorted", [search.at_values(), *search.at_table()])
    if out is not None and not direct:
        program.add(gf.Copy(result, out))
    return result if out is None else out


class _Search:
    def __init__(
        self,
        graph: gf.Graph,
        program: gf.Sequence,
        table: gf.Tensor,
        values: gf.Tensor,
        out: gf.Tensor,
        mapped: bool,
        right: bool,
        name: str,
    ) -> None:
        self._graph, self._program, self._name = graph, program, name
        self._compared = searching.compared(table.dtype, values.dtype)
        self._codelets = searching.search(right, self._compared)
        self._table, self._values, self._out, self._mapped = table, values, out, mapped

    def at_values(self) -> Candidate:
        graph, table, runs = self._graph, self._table, Runs.of(self._graph, self._values)
        if widest(runs.edges) * _INDEX.itemsize > 2 * buffer_bytes(graph):
            runs = Runs.even(graph, self._values.size, _INDEX.itemsize)
        parts = ceil_div(table.size * table.dtype.itemsize, buffer_bytes(graph))
        size, tiles = ceil_div(table.size, parts), len(runs.tiles)
        work = widest(runs.edges) * searching.search_work(size, self._compared, graph.target)
        cycles = parts * float(step_cycles(graph.target, tiles, work, size * table.dtype.itemsize, distinct=1))
        host = host_steps(parts, tiles) + parts * self._values.size * HOST_ROW
        return Candidate(cycles, host, partial(self._send_table, runs, parts))

    def at_table(self) -> list[Candidate]:
        """If a tile has room for all the values, and for their counts."""
        target, values, runs = self._graph.target, self._values, Runs.of(self._graph, self._table)
        if 2 * values.size * _INDEX.itemsize > buffer_bytes(self._graph):
            return []
        work, tiles = values.size * searching.search_work(widest(runs.edges), self._compared, target), len(runs.tiles)
        cycles = float(step_cycles(target, tiles, work, values.size * values.dtype.itemsize, distinct=1))
        cycles += tree_cycles(target, tiles, values.size, _INDEX.itemsize, 2 * WORD, tiles)
        host = host_steps(2, tiles) + tiles * values.size * HOST_ROW
        return [Candidate(cycles, host, partial(self._send_values, runs))]

    def _send_table(self, runs: Runs, parts: int) -> None:
        if not self._mapped:
            map_between(self._graph, self._out, runs.edges, runs.tiles)
        fields = {"values": between(self._values, runs.edges), "out": between(self._out, runs.edges)}
        for part in spans(even_cuts(self._table.size, parts)):
            codelet, table = self._codelets[part.start > 0], gf.shared(self._table[part])
            self._program.add(superstep(self._graph, self._name, codelet, runs.tiles, table=table, **fields))

    def _send_values(self, runs: Runs) -> None:
        graph, tiles = self._graph, runs.tiles
        counts = graph.add_variable(_INDEX, (len(tiles), self._values.size), f"{self._name}/counts", temporary=True)
        graph.set_tile_mapping(counts, tiles[:, None])
        fields = {"table": between(self._table, runs.edges), "values": gf.shared(self._values), "out": counts}
        self._program.add(superstep(graph, self._name, self._codelets[0], tiles, **fields))
        results, mapped = {"out": self._out[None]}, frozenset({"out"} if self._mapped else ())
        adding = reduce_columns("sum", _INDEX)
        tree = Tree(graph, self._program, self._name, adding, results, {"out": ("x", _INDEX)}, mapped)
        tree.combine({"out": counts}, level=1)
