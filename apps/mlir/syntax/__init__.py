"""xDSL's parser, with the ops and the older spellings that it lacks."""

from graphflow.apps.mlir.syntax import control, linalg, scalars, shaped  # noqa: F401  Each registers its ops.
from graphflow.apps.mlir.syntax.elements import Elements
from graphflow.apps.mlir.syntax.parser import Module, read_module

__all__ = ["Elements", "Module", "read_module"]
