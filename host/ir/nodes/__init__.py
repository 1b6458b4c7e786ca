"""The IR's ops, a family to a file. Each says how it is lowered."""

from graphflow.host.ir.nodes.calls import Call, Callee, Random, Returned
from graphflow.host.ir.nodes.control import (
    If,
    Loop,
    Result,
    While,
    captured_by,
    captures,
    known_rounds,
    passed_in,
    passed_through,
)
from graphflow.host.ir.nodes.convolutions import Conv, Image, Pooling
from graphflow.host.ir.nodes.data import Constant, Parameter, Stored, splat_of
from graphflow.host.ir.nodes.effects import Check, Emit
from graphflow.host.ir.nodes.generic import Generic
from graphflow.host.ir.nodes.indexing import Put, Take
from graphflow.host.ir.nodes.layers import Attention, LayerNorm
from graphflow.host.ir.nodes.matmul import Matmul
from graphflow.host.ir.nodes.ordering import Edges, Histogram, Scan, Search, Sort
from graphflow.host.ir.nodes.points import Points
from graphflow.host.ir.nodes.remote import Fetch, FetchRows
from graphflow.host.ir.nodes.row_lookups import PutAlong, TakeAlong
from graphflow.host.ir.nodes.softmax import Softmax
from graphflow.host.ir.nodes.sparse import Entries, Renumber, SparseProduct
from graphflow.host.ir.nodes.views import Concat, Move, Pinned, Reshape, Update, View

__all__ = [
    "Attention",
    "Call",
    "Callee",
    "Check",
    "Concat",
    "Constant",
    "Conv",
    "Edges",
    "Emit",
    "Entries",
    "Fetch",
    "FetchRows",
    "Generic",
    "Histogram",
    "If",
    "Image",
    "LayerNorm",
    "Loop",
    "Matmul",
    "Move",
    "Parameter",
    "Pinned",
    "Points",
    "Pooling",
    "Put",
    "PutAlong",
    "Random",
    "Renumber",
    "Reshape",
    "Result",
    "Returned",
    "Scan",
    "Search",
    "Softmax",
    "Sort",
    "SparseProduct",
    "Stored",
    "Take",
    "TakeAlong",
    "Update",
    "View",
    "While",
    "captured_by",
    "captures",
    "known_rounds",
    "passed_in",
    "passed_through",
    "splat_of",
]
