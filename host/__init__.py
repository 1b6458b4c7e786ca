"""The op library.

Each op is `op(graph, program, *inputs, out=None, name=..., **options)`. It adds its steps to the `Sequence` and returns
its result, mapped. Inputs may have any mapping. `out` keeps its mapping and may overlap an input.
"""

from graphflow.host.sparse.matrix import SparseMatrix, spmv
from graphflow.host.vectors import dot, norm, normalize

__all__ = ["SparseMatrix", "dot", "norm", "normalize", "spmv"]
