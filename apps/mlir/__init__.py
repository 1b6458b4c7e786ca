"""Runs MLIR's linalg on tiles. xDSL parses it, and each op becomes nodes of the tensor IR in `host.arrays`."""

from importlib.util import find_spec

import graphflow as gf

if find_spec("xdsl") is None:
    raise gf.GraphflowError("Reading MLIR needs xDSL. Install graphflow with its mlir extra: pip install '.[mlir]'.")

from graphflow.apps.mlir.errors import MlirError
from graphflow.apps.mlir.program import Program, Ready, Result, load, parse

__all__ = ["MlirError", "Program", "Ready", "Result", "load", "parse"]
