"""Runs MLIR's linalg on tiles. `host.frontends.mlir` turns it into the tensor IR, and `program` runs that."""

# ruff: noqa: E402
from graphflow.apps import extras

extras.require("mlir")

from graphflow.apps.mlir.program import Program, Ready, Result, load, parse
from graphflow.host.frontends.mlir.errors import MlirError

__all__ = ["MlirError", "Program", "Ready", "Result", "load", "parse"]
