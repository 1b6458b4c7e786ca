"""The IR's ops, a family to a file. Each says how it is lowered."""

from graphflow.host.arrays.ops.control import If, Loop, Result, While, captured_by
from graphflow.host.arrays.ops.data import Constant, Parameter, Stored, splat_of
from graphflow.host.arrays.ops.effects import Check, Emit
from graphflow.host.arrays.ops.generic import Generic
from graphflow.host.arrays.ops.indexing import Put, Take
from graphflow.host.arrays.ops.matmul import Matmul
from graphflow.host.arrays.ops.softmax import Softmax
from graphflow.host.arrays.ops.views import Concat, Move, Reshape, Update, View

__all__ = [
    "Check",
    "Concat",
    "Constant",
    "Emit",
    "Generic",
    "If",
    "Loop",
    "Matmul",
    "Move",
    "Parameter",
    "Put",
    "Reshape",
    "Result",
    "Softmax",
    "Stored",
    "Take",
    "Update",
    "View",
    "While",
    "captured_by",
    "splat_of",
]
