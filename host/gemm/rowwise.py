"""A matrix times a vector, on the tiles where the matrix's rows already lie."""

from __future__ import annotations

from typing import NamedTuple

import graphflow as gf
from graphflow.codelets import matmul
from graphflow.host.cuts import Ints, between
from graphflow.host.folding.runs import Runs
from graphflow.host.placement import buffer_bytes, superstep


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
        fields = {"a": between(self.matrix[None], self.cuts, 1), "b": gf.shared(self.vector[None, :, None]), "c": outs}
        return superstep(graph, name, matmul.COLUMN[0], self.tiles, bias=gf.shared(c[:0]), transposed=False, **fields)


def rows_in_place(graph: gf.Graph, a: gf.Tensor, b: gf.Tensor) -> RowsInPlace | None:
    """For a[1, m, k] · b[1, k, 1] or a[1, 1, k] · b[1, k, n], if the matrix is spread evenly by rows. A tile then
    receives the vector and at most a row's worth of the matrix, which must be less than its share."""
    if len(a) != 1 or (a.shape[1] == 1) == (b.shape[2] == 1) or not a.size:
        return None
    matrix, vector = (a[0], b.flatten()) if b.shape[2] == 1 else (b[0].T, a.flatten())
    tiles, k = graph.target.num_tiles, vector.size
    if len(matrix) < 2 * tiles:
        return None
    runs = Runs.of(graph, matrix)
    cuts = runs.line_edges(k)
    most = int((cuts[1:] - cuts[:-1]).max())
    even = len(runs.tiles) == len(set(runs.tiles.tolist())) and most <= 1.1 * len(matrix) / tiles + 1
    if not runs.local or not even or (most + 1) * k * matrix.dtype.itemsize > buffer_bytes(graph):
        return None
    return RowsInPlace(matrix, vector, cuts, runs.tile_at((cuts[:-1] + cuts[1:]) * k // 2))
