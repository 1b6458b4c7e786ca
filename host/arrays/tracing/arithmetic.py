"""Elementwise functions, reductions and products, under NumPy's rules for dtypes."""

from __future__ import annotations

import math
import string
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.codelets.dtypes import is_float, loaded
from graphflow.host import expressions
from graphflow.host.arguments import tensor_dtype
from graphflow.host.arrays.ir import Node
from graphflow.host.arrays.maps import IndexMap
from graphflow.host.arrays.tracing.registry import traces
from graphflow.host.arrays.tracing.traced import Trace, Traced

_COMBINERS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "any",
    np.logical_and: "all",
}
#: Those that a codelet cannot compute, or that are not NumPy's own.
_REFUSED = {"ldexp", "isnat", "bitwise_count", "spacing"}


@traces("__ufunccall__")
def _ufunc(trace: Trace, ufunc: np.ufunc, *operands: Any, dtype: DTypeLike | None = None) -> Node:
    name = ufunc.__name__
    # The dtype is that of the result, which for a test such as `less` says nothing of the operands.
    if dtype is not None and f"{'d' * ufunc.nin}->?" in ufunc.types:
        if tensor_dtype(dtype).kind != "b":
            raise gf.GraphError(f"It gives bool, not {tensor_dtype(dtype)}.")
    elif dtype is not None:
        operands = tuple(Traced(trace, trace.node(x, tensor_dtype(dtype))) for x in operands)
    if ufunc is np.matmul:
        return _matmul(trace, *operands)
    if name == "erf" or name == "expit":
        return trace.builder.apply("erf" if name == "erf" else "sigmoid", trace.node(operands[0]))
    if ufunc.nout != 1 or ufunc.signature or name in _REFUSED or getattr(np, name, None) is not ufunc:
        raise gf.GraphError("It is not supported.")
    if name in ("positive", "conjugate"):
        x = trace.node(operands[0])
        return trace.builder.cast(x, ufunc.resolve_dtypes((x.dtype, None))[-1]) if x.dtype == bool else x
    return trace.builder.apply(name, *map(trace.operand, operands))


@traces(np.where)
def _where(trace: Trace, condition: Any, x: Any, y: Any) -> Node:
    return trace.builder.apply("where", *map(trace.operand, (condition, x, y)))


@traces(np.clip, "clip")
def _clip(trace: Trace, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = Traced(trace, trace.node(a))
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@traces(np.round, np.around, "round")
def _round(trace: Trace, a: Traced, decimals: int = 0) -> Any:
    if not is_float(a.dtype):
        if decimals < 0:
            raise gf.GraphError("Integers cannot be rounded to tens.")
        return trace.node(a)
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


@traces(np.astype, "astype")
def _astype(trace: Trace, x: Traced, dtype: DTypeLike, *, copy: bool = True) -> Node | Traced:
    dtype = tensor_dtype(dtype)
    return trace.node(x, dtype) if copy or dtype != x.dtype else x


@traces(np.copy, "copy")
def _copy(trace: Trace, a: Traced) -> Node:
    return trace.node(a)


@traces(np.full_like)
def _full_like(trace: Trace, a: Traced, fill_value: Any, dtype: DTypeLike | None = None, *, shape: Any = None) -> Node:
    values = trace.node(fill_value, tensor_dtype(a.dtype if dtype is None else dtype))
    return trace.builder.broadcast(values, a.shape if shape is None else np.broadcast_shapes(shape))


_function: Any
for _function, _value in ((np.zeros_like, 0), (np.empty_like, 0), (np.ones_like, 1)):
    traces(_function)(
        lambda trace, a, dtype=None, *, shape=None, _value=_value: _full_like(trace, a, _value, dtype, shape=shape)
    )
traces(np.shape)(lambda trace, a: a.shape)
traces(np.ndim)(lambda trace, a: a.ndim)
traces(np.size)(lambda trace, a, axis=None: math.prod(a.shape[each] for each in _axes(a._node, axis)))
traces(np.result_type)(lambda trace, *all_: np.result_type(*(x.dtype if isinstance(x, Traced) else x for x in all_)))


# Reductions


def _axes(x: Node, axis: Any) -> tuple[int, ...]:
    try:
        # NumPy lets a fold of a single value name a first or last axis.
        whole = axis is None or (not x.shape and axis in (0, -1))
        return tuple(range(len(x.shape))) if whole else normalize_axis_tuple(axis, len(x.shape))
    except (TypeError, ValueError) as error:
        raise gf.GraphError(f"The axis {axis!r} will not do: {error}.") from None


def _folded(trace: Trace, x: Node, combiner: str, axes: tuple[int, ...], keepdims: bool) -> Node:
    result = trace.builder.reduce(x, combiner, axes)
    return trace.builder.reshape(result, [1 if a in axes else n for a, n in enumerate(x.shape)]) if keepdims else result


@traces("__ufuncreduce__")
def _reduce(
    trace: Trace, ufunc: np.ufunc, a: Any, axis: Any = 0, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Node:
    if ufunc not in _COMBINERS:
        raise gf.GraphError("It is not supported.")
    x, combiner = trace.node(a), _COMBINERS[ufunc]
    if combiner in ("any", "all"):
        dtype = bool
    elif dtype is None and combiner in ("sum", "prod") and not is_float(x.dtype):
        dtype = np.uint64 if x.dtype.kind == "u" else np.int64
    return _folded(
        trace, x if dtype is None else trace.builder.cast(x, tensor_dtype(dtype)), combiner, _axes(x, axis), keepdims
    )


def _enter_reduction(ufunc: np.ufunc, *names: Any) -> None:
    def with_dtype(trace: Trace, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
        return _reduce(trace, ufunc, a, axis, dtype, keepdims)

    def without(trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
        return _reduce(trace, ufunc, a, axis, None, keepdims)

    traces(_COMBINERS[ufunc], *names)(with_dtype if ufunc in (np.add, np.multiply) else without)


_enter_reduction(np.add, np.sum)
_enter_reduction(np.multiply, np.prod)
_enter_reduction(np.maximum, np.max, np.amax)
_enter_reduction(np.minimum, np.min, np.amin)
_enter_reduction(np.logical_or, np.any)
_enter_reduction(np.logical_and, np.all)


def _statistic_dtypes(a: Traced, dtype: DTypeLike | None) -> tuple[np.dtype, np.dtype]:
    """Of the result, and of the sums."""
    result = tensor_dtype(dtype) if dtype is not None else a.dtype if is_float(a.dtype) else np.dtype(np.float64)
    return result, loaded(result)


@traces(np.mean, "mean")
def _mean(trace: Trace, a: Traced, axis: Any = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
    result, wide = _statistic_dtypes(a, dtype)
    count = math.prod(a.shape[each] for each in _axes(a._node, axis))
    return (a.sum(axis, wide, keepdims=keepdims) / count).astype(result)


@traces(np.var, "var")
def _var(
    trace: Trace,
    a: Traced,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    result, wide = _statistic_dtypes(a, dtype)
    count = math.prod(a.shape[each] for each in _axes(a._node, axis))
    squares = np.square(a.astype(wide) - a.mean(axis, wide, keepdims=True))
    return (squares.sum(axis, keepdims=keepdims) / max(0, count - ddof)).astype(result)


@traces(np.std, "std")
def _std(
    trace: Trace,
    a: Traced,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    result, wide = _statistic_dtypes(a, dtype)
    return np.sqrt(a.var(axis, wide, ddof=ddof, keepdims=keepdims)).astype(result)


@traces(np.linalg.norm)
def _norm(trace: Trace, x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    result, wide = _statistic_dtypes(x, None)
    size, vectors = abs(x.astype(wide)), len(_axes(x._node, axis)) == 1
    if ord is None or ord == (2 if vectors else "fro"):
        return np.sqrt(np.square(size).sum(axis, keepdims=keepdims)).astype(result)
    if not vectors or ord not in (1, np.inf):
        raise gf.GraphError(
            f"Only the 1-, 2- and infinity norms of vectors, and the Frobenius norm, are supported, not {ord!r}."
        )
    return (np.sum if ord == 1 else np.max)(size, axis, keepdims=keepdims).astype(result)


@traces(np.argmax, "argmax")
def _argmax(trace: Trace, a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Node:
    x = trace.node(a)
    if axis is not None and a.ndim:
        return _folded(trace, x, "argmax", (normalize_axis_index(axis, a.ndim),), keepdims)
    flat = trace.builder.reduce(trace.builder.reshape(x, (x.size,)), "argmax", (0,))
    return trace.builder.reshape(flat, (1,) * a.ndim * keepdims)


@traces(np.argmin, "argmin")
def _argmin(trace: Trace, a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return _argmax(trace, -a if is_float(a.dtype) else ~a, axis, keepdims=keepdims)


@traces(np.count_nonzero)
def _count_nonzero(trace: Trace, a: Traced, axis: Any = None, *, keepdims: bool = False) -> Any:
    return (a != 0).sum(axis, keepdims=keepdims)


# Products


def _promoted(trace: Trace, *operands: Any) -> tuple[list[Node], np.dtype]:
    """The operands in the dtype that their product is computed in, and the dtype of the result."""
    nodes = [trace.node(x) for x in operands]
    dtype = expressions.promoted(*(expressions.unknown(node.dtype) for node in nodes))
    return [trace.builder.cast(node, np.dtype(np.int64) if dtype.kind == "b" else dtype) for node in nodes], dtype


def _matmul(trace: Trace, a: Any, b: Any) -> Node:
    nodes, dtype = _promoted(trace, a, b)
    return trace.builder.cast(trace.builder.matmul(*nodes), dtype)


@traces(np.einsum)
def _einsum(trace: Trace, subscripts: str, *operands: Any, optimize: Any = False) -> Node:
    if not isinstance(subscripts, str) or "." in subscripts:
        raise gf.GraphError("Its subscripts must be a string of letters, with no ellipsis.")
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    terms, (nodes, dtype), builder = left.split(","), _promoted(trace, *operands), trace.builder
    letters = "".join(terms)
    output = output if arrow else "".join(sorted(letter for letter in letters if letters.count(letter) == 1))
    ranks_agree = [len(term) for term in terms] == [len(node.shape) for node in nodes]
    if not ranks_agree or len(output) != len(set(output) & set(letters)):
        raise gf.GraphError(f"The subscripts {subscripts!r} do not fit the shapes {[node.shape for node in nodes]}.")
    sizes: dict[str, int] = {}
    for letter, size in zip(letters, (size for node in nodes for size in node.shape), strict=True):
        if 1 not in (size, sizes.setdefault(letter, size)) and size != sizes[letter]:
            raise gf.GraphError(f"The subscript {letter!r} has the sizes {sizes[letter]:,} and {size:,}.")
        sizes[letter] = size if sizes[letter] == 1 else sizes[letter]

    # From left to right, summing over each subscript as soon as nothing later needs it.
    result, held = None, ""
    for number, (term, node) in enumerate(zip(terms, nodes, strict=True)):
        later = "".join(terms[number + 1 :])
        present = list(dict.fromkeys(held + term))
        kept = [c for c in dict.fromkeys(output + later) if c in present]
        loops = kept + [letter for letter in present if letter not in kept]

        def spread(x: Node, names: str, loops: list[str] = loops) -> Node:
            picks = [loops.index(c) if n > 1 or not n else None for c, n in zip(names, x.shape, strict=True)]
            return builder.view(x, IndexMap.picking([sizes[c] for c in loops], picks))

        product = (
            spread(node, term)
            if result is None
            else builder.apply("multiply", spread(result, held), spread(node, term))
        )
        result, held = builder.reduce(product, "sum", range(len(kept), len(loops))), "".join(kept)
    assert result is not None
    return builder.cast(result, dtype)


@traces(np.tensordot)
def _tensordot(trace: Trace, a: Any, b: Any, axes: Any = 2) -> Node:
    x, y = (Traced(trace, trace.node(operand)) for operand in (a, b))
    pairs = (range(x.ndim - axes, x.ndim), range(axes)) if isinstance(axes, int | np.integer) else axes
    left, right = list(string.ascii_lowercase[: x.ndim]), list(string.ascii_uppercase[: y.ndim])
    first, second = (
        _axes(t._node, tuple(np.atleast_1d(own).astype(int))) for t, own in zip((x, y), pairs, strict=True)
    )
    if [x.shape[axis] for axis in first] != [y.shape[axis] for axis in second]:
        raise gf.GraphError(f"The shapes {x.shape} and {y.shape} differ along the axes that are summed.")
    for i, j in zip(first, second, strict=True):
        right[j] = left[i]
    free = [letter for letter in left + right if (left + right).count(letter) == 1]
    return _einsum(trace, f"{''.join(left)},{''.join(right)}->{''.join(free)}", x, y)


@traces(np.dot, "dot")
def _dot(trace: Trace, a: Any, b: Any) -> Any:
    if not np.ndim(a) or not np.ndim(b):
        return trace.builder.apply("multiply", trace.node(a), trace.node(b))
    return _matmul(trace, a, b) if np.ndim(b) <= 2 else _tensordot(trace, a, b, (-1, -2))


@traces(np.outer)
def _outer(trace: Trace, a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)
