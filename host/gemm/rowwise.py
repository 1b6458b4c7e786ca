"""A matrix times a vector, on the tiles where the matrix's rows already lie."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import graphflow as gf
from graphflow.codelets import matmul
from graphflow.host.cuts import Ints, between, widest
from graphflow.host.folding.runs import Runs
from graphflow.host.gemm.planning import MatmulPlan
from graphflow.host.placement import superstep


class RowsInPlace(NamedTuple):
    """Rows `cuts[i]` up to `cuts[i + 1]` of matrix[m, k] are mostly on `tiles[i]`."""

    matrix: gf.Tensor
    vector: gf.Tensor
    cuts: Ints
    tiles: Ints

    def multiply(self, graph: gf.Graph, c: gf.Tensor, name: str, *, mapped: bool) -> gf.Program:
        """Into c[m], which goes where it is computed unless it is `mapped`."""
        outs = between(c[None, :, None], self.cuts, 1)
        if not mapped:
            graph.set_tile_mapping(outs, self.tiles)
        # As footprints, only the ends of the rows that lie on other tiles take room.
        rows = [own.only(slice(None)) for own in between(self.matrix[None], self.cuts, 1)]
        fields = {"a": rows, "b": gf.shared(self.vector[None, :, None]), "c": outs}
        return superstep(graph, name, matmul.COLUMN[0], self.tiles, bias=gf.shared(c[:0]), transposed=False, **fields)


def rows_in_place(graph: gf.Graph, a: gf.Tensor, b: gf.Tensor, plan: MatmulPlan) -> RowsInPlace | None:
    """For a[1, m, k] · b[1, k, 1] or a[1, 1, k] · b[1, k, n], if the matrix is spread by rows, and moving it for the
    plan would be slower. A tile receives the vector and at most a row's worth of the matrix: less than its share."""
    if len(a) != 1 or (a.shape[1] == 1) == (b.shape[2] == 1) or not a.size:
        return None
    matrix, vector = (a[0], b.flatten()) if b.shape[2] == 1 else (b[0].T, a.flatten())
    target, k = graph.target, vector.size
    if len(matrix) < 2 * target.num_tiles or not (runs := Runs.of(graph, matrix)).local:
        return None
    cuts, receiving = runs.line_edges(k), matrix.dtype.itemsize / target.exchange_bytes_per_cycle
    here = 2 * k * receiving + target.workers * matmul.product_cycles(1, widest(cuts), k, 1, matrix.dtype, target)
    moved = plan.cycles + matrix.size / target.num_tiles * receiving
    if here > moved or len(np.unique(runs.tiles)) < len(runs.tiles):
        return None
    return RowsInPlace(matrix, vector, cuts, runs.tile_at((cuts[:-1] + cuts[1:]) * k // 2))
