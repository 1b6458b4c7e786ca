"""Products with a sparse matrix that is known when the function is made."""

from __future__ import annotations

import hashlib
import threading
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

import graphflow as gf
from graphflow.host.ir.function import Node
from graphflow.host.ir.rules import Claim
from graphflow.host.ops.layout import Layout
from graphflow.host.ops.sparse import partitions
from graphflow.host.ops.sparse.matrix import SparseMatrix, multiply_stored
from graphflow.host.ops.sparse.placed import add_stored_vector
from graphflow.host.ops.sparse.planning import Planned, plan_matrix
from graphflow.host.ops.sparse.sources import canonical

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering


class _Contents:
    """A copy of a matrix. Comparing with one is far quicker than making another, so each is shared while it is used."""

    _in_use: ClassVar[weakref.WeakSet[_Contents]] = weakref.WeakSet()
    _lock = threading.Lock()

    def __init__(self, matrix: Any, dtype: np.dtype) -> None:
        self._given = matrix.copy()
        self.csr = csr = canonical(self._given, dtype)
        digests = (hashlib.sha256(part).digest() for part in (csr.data, csr.indices, csr.indptr))
        self.key = (csr.shape, dtype, *digests)

    @classmethod
    def of(cls, matrix: Any, dtype: np.dtype) -> _Contents:
        matrix = matrix.tocsr() if matrix.format in ("lil", "dok") else matrix
        with cls._lock:
            found = next((each for each in cls._in_use if each.csr.dtype == dtype and each._equals(matrix)), None)
            cls._in_use.add(contents := found or cls(matrix, dtype))
        return contents

    def _equals(self, matrix: Any) -> bool:
        if (matrix.format, matrix.shape, matrix.dtype) != (self._given.format, self._given.shape, self._given.dtype):
            return False
        names = [name for name in ("data", "indices", "indptr", "coords", "offsets") if hasattr(matrix, name)]
        return all(np.array_equal(getattr(matrix, name), getattr(self._given, name)) for name in names)


class Entries:
    """A SciPy sparse matrix as it is now. All the products that share one of these share its constants on the tiles."""

    def __init__(self, matrix: Any, dtype: np.dtype) -> None:
        self._contents = contents = _Contents.of(matrix, dtype)
        #: `key` is equal for equal matrices.
        self.csr, self.key = contents.csr, contents.key
        self._placed: dict[gf.Graph, SparseMatrix] = {}
        self._planned: dict[tuple[gf.Target, float], Planned] = {}

    def planned(self, graph: gf.Graph) -> Planned:
        """It adds nothing to the graph."""
        if (key := (graph.target, graph.host_slack)) not in self._planned:
            self._planned[key] = plan_matrix(graph, self.csr, "auto", self.csr.dtype, gf.Ranks.of(None))
        return self._planned[key]

    def on(self, graph: gf.Graph) -> SparseMatrix:
        if graph not in self._placed:
            self._placed[graph] = SparseMatrix(graph, self.planned(graph), dtype=self.csr.dtype)
        return self._placed[graph]


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseProduct(Node):
    """`matrix @ x`, for a vector or a dense matrix of the matrix's dtype."""

    matrix: Entries
    #: The order that the rows of x and of the result are in, if it is not their own.
    numbering: np.ndarray | None = None

    @property
    def label(self) -> str:
        return "spmv" if len(self.shape) == 1 else "spmm"

    def attributes(self) -> dict[str, Any]:
        return {"matrix": self.matrix.key, "numbering": None if self.numbering is None else self.numbering.tobytes()}

    def describe(self) -> str:
        return f"{self.matrix.csr.nnz:,} entries"

    def order(self, graph: gf.Graph) -> np.ndarray | None:
        """That of the stored rows and columns, if it is not their own."""
        return self._runs(graph, 0).order

    def layout(self, graph: gf.Graph) -> Layout | None:
        runs = self._runs(graph, 0)
        if runs.order is not None:
            return None
        start, stop = np.zeros((2, len(runs.tiles), len(self.shape)), np.int64)
        start[:, 0], stop[:, 0], stop[:, 1:] = runs.cuts[:-1], runs.cuts[1:], self.shape[1:]
        return Layout(self.shape, start, stop, runs.tiles.astype(np.int64))

    def claim(self, position: int) -> Claim:
        return Claim(lambda graph, name, _: (self._add(graph, name, 1)[0], 0))

    def lower(self, into: Lowering, x: gf.Tensor, /) -> gf.Tensor:
        graph, order = into.graph, self._runs(into.graph, 1).order
        a = self.matrix.on(graph)
        y, stored = self._add(graph, self.label, 0)
        multiply_stored(graph, into.program, a, x if order is None else x[order], stored, self.label, "tuned")
        return into.owned(self, y, self.layout(graph)) if y is stored else into.laid_out(self, y)

    def _runs(self, graph: gf.Graph, axis: int) -> partitions.Layout:
        """How its result is stored, or for axis 1 its input."""
        plan = self.matrix.planned(graph).plan
        runs = plan.columns if axis else plan.own.results
        if self.numbering is None:
            return runs
        if runs.order is not None and np.array_equal(runs.order, self.numbering):
            return runs._replace(order=None)
        # On the chips of one stage, the matrix may have another order than it would on them all.
        place = np.argsort(self.numbering)
        return runs._replace(order=place if runs.order is None else place[runs.order])

    def _add(self, graph: gf.Graph, name: str, axis: int) -> tuple[gf.Tensor, gf.Tensor]:
        """A variable for its result, or for axis 1 its input; and the same in storage order."""
        runs = self._runs(graph, axis)
        stored = add_stored_vector(graph, runs, self.dtype, name, row=self.shape[1:])
        return stored if runs.order is None else stored[np.argsort(runs.order)], stored


@dataclass(frozen=True, eq=False, kw_only=True)
class Renumber(Node):
    """`x[order]`, in a variable of its own."""

    order: np.ndarray

    def attributes(self) -> dict[str, Any]:
        return {"order": self.order.tobytes()}

    def describe(self) -> str:
        return ""

    def lower(self, into: Lowering, x: gf.Tensor, /) -> gf.Tensor:
        into.program.add(gf.Copy(x[self.order], result := into.allocate(self)))
        return result
