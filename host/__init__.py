"""The op library.

Each op is `op(graph, program, *inputs, out=None, name=..., **options)`. It adds its steps to the `Sequence` and returns
its result, mapped. Inputs may have any mapping. `out` keeps its mapping and may overlap an input.

The families are `pointwise`, `folding`, `moving`, `gemm`, `nn`, `sparse` and `random`. They share `arguments`, `cuts`
and `placement`. `arrays` compiles whole NumPy functions into these ops.
"""

from graphflow.host import expressions
from graphflow.host.arrays.jit import JitEngine, Jitted, jit, repeat
from graphflow.host.folding.layer_norm import layer_norm, layer_norm_grad
from graphflow.host.folding.reductions import reduce
from graphflow.host.folding.softmax import softmax
from graphflow.host.folding.vectors import dot, norm, normalize
from graphflow.host.gemm.dense import add_matmul_inputs, matmul
from graphflow.host.gemm.planning import MatmulPlan, plan_matmul
from graphflow.host.gemm.remote import RemoteMatrix
from graphflow.host.gemm.stream_planning import StreamPlan, plan_streamed_matmul
from graphflow.host.gemm.streamed import add_streamed_inputs, streamed_matmul
from graphflow.host.moving.indexing import add_table, dynamic_slice, dynamic_update, gather, scatter, scatter_add
from graphflow.host.moving.transposition import transpose
from graphflow.host.nn.activations import gelu_grad, residual, residual_grad
from graphflow.host.nn.attention import attention, attention_grad
from graphflow.host.nn.cached_attention import add_kv_cache, cached_attention
from graphflow.host.nn.embedding import embedding, embedding_grad
from graphflow.host.nn.linear import add_linear_weight, linear, linear_grad
from graphflow.host.nn.linear_planning import LinearPlan, plan_linear
from graphflow.host.nn.loss import cross_entropy, cross_entropy_grad
from graphflow.host.nn.optimiser import adamw, clip_grad_norm
from graphflow.host.nn.sampling import sample
from graphflow.host.pointwise.elementwise import (
    absolute,
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    cast,
    ceil,
    clip,
    cos,
    divide,
    equal,
    exp,
    floor,
    floor_divide,
    gelu,
    greater,
    greater_equal,
    invert,
    isfinite,
    isinf,
    isnan,
    left_shift,
    less,
    less_equal,
    log,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    power,
    reciprocal,
    relu,
    remainder,
    right_shift,
    rint,
    sigmoid,
    sign,
    silu,
    sin,
    sqrt,
    square,
    subtract,
    tanh,
    where,
)
from graphflow.host.pointwise.fusing import map
from graphflow.host.pointwise.scaling import scalar_multiply
from graphflow.host.random import random_bernoulli, random_integers, random_normal, random_uniform
from graphflow.host.sparse.matrix import SparseMatrix, spmv

__all__ = [
    "JitEngine",
    "Jitted",
    "LinearPlan",
    "MatmulPlan",
    "RemoteMatrix",
    "SparseMatrix",
    "StreamPlan",
    "absolute",
    "adamw",
    "add",
    "add_kv_cache",
    "add_linear_weight",
    "add_matmul_inputs",
    "add_streamed_inputs",
    "add_table",
    "attention",
    "attention_grad",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "cached_attention",
    "cast",
    "ceil",
    "clip",
    "clip_grad_norm",
    "cos",
    "cross_entropy",
    "cross_entropy_grad",
    "divide",
    "dot",
    "dynamic_slice",
    "dynamic_update",
    "embedding",
    "embedding_grad",
    "equal",
    "exp",
    "expressions",
    "floor",
    "floor_divide",
    "gather",
    "gelu",
    "gelu_grad",
    "greater",
    "greater_equal",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "jit",
    "layer_norm",
    "layer_norm_grad",
    "left_shift",
    "less",
    "less_equal",
    "linear",
    "linear_grad",
    "log",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "map",
    "matmul",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "norm",
    "normalize",
    "not_equal",
    "plan_linear",
    "plan_matmul",
    "plan_streamed_matmul",
    "power",
    "random_bernoulli",
    "random_integers",
    "random_normal",
    "random_uniform",
    "reciprocal",
    "reduce",
    "relu",
    "remainder",
    "repeat",
    "residual",
    "residual_grad",
    "right_shift",
    "rint",
    "sample",
    "scalar_multiply",
    "scatter",
    "scatter_add",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "softmax",
    "spmv",
    "sqrt",
    "square",
    "streamed_matmul",
    "subtract",
    "tanh",
    "transpose",
    "where",
]
