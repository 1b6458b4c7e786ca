"""Reductions over any axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets.dtypes import is_float, loaded
from graphflow.codelets.scalar.bodies import Instruction
from graphflow.codelets.scalar.formulas import formula_of
from graphflow.host.ops.arguments import as_axes, as_tensor, atomic, check_op, checked, filled
from graphflow.host.ops.elementwise.nests import Nest, Window
from graphflow.host.ops.layout import Layout
from graphflow.host.ops.placement import buffer_bytes, spread
from graphflow.host.ops.reduce.axes import INDEX, argmax_axes, combiner_for, reduce_axes, stretches
from graphflow.host.ops.reduce.levels import Levels, Steps
from graphflow.host.ops.reduce.runs import Runs

_OPS = ("sum", "prod", "mean", "max", "min", "any", "all", "argmax")
#: Blocks are reduced where they lie if that spares a tile this many bytes of exchange. It takes more along the last
#: axis, since rows that are fetched whole need no tree.
_SPARED_DOWN_COLUMNS, _SPARED_ALONG_ROWS = 512, 3072


@atomic
def reduce(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor | float,
    op: str = "sum",
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    out: gf.Tensor | None = None,
    name: str = "reduce",
) -> gf.Tensor:
    """NumPy's sum, prod, mean, max, min, any, all or argmax of `x` over `axis`, which by default is all of them.

    Over several axes, argmax counts their elements in row-major order.
    """
    check_op("reduce", graph, program)
    return _reduce(graph, program, program, x, op, axis, keepdims, out, name)


@atomic
def reduce_many(
    graph: gf.Graph,
    program: gf.Sequence,
    xs: Sequence[gf.Tensor],
    op: str | Sequence[str] = "sum",
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    name: str = "reduce",
) -> list[gf.Tensor]:
    """`reduce` of each tensor, in the supersteps of just one. `op` may be a list, with one for each."""
    check_op("reduce_many", graph, program)
    if not isinstance(xs, list | tuple):
        raise gf.GraphError(f"reduce_many takes a list of tensors, not {xs!r}.")
    ops: Sequence[Any] = op if isinstance(op, list | tuple) else [op] * len(xs)
    if len(ops) != len(xs):
        raise gf.GraphError(f"reduce_many has {len(xs)} tensors and {len(ops)} ops. Give one op, or one for each.")
    levels = Levels(program)
    return [_reduce(graph, program, levels, x, own, axis, keepdims, None, name) for x, own in zip(xs, ops, strict=True)]


def _reduce(
    graph: gf.Graph,
    program: gf.Sequence,
    steps: Steps,
    x: gf.Tensor | float,
    op: str,
    axis: int | Sequence[int] | None,
    keepdims: bool,
    out: gf.Tensor | None,
    name: str,
) -> gf.Tensor:
    x = as_tensor(graph, "reduce's x", x)
    if not isinstance(op, str) or op not in _OPS:
        raise gf.GraphError(f"reduce has no op {op!r}. Use one of: {', '.join(_OPS)}.")
    axes = as_axes("reduce", x, axis)
    count = math.prod(x.shape[a] for a in axes)
    if not count and op in ("max", "min", "argmax"):
        raise gf.GraphError(f"An empty axis of {x!r} has no {op}. Reduce over axes that have elements.")
    kept = tuple(n for a, n in enumerate(x.shape) if a not in axes)
    shape = tuple(1 if a in axes else n for a, n in enumerate(x.shape)) if keepdims else kept
    dtype = _result_dtype(op, x.dtype)
    if out is not None:
        if op in ("sum", "prod", "mean") and getattr(out, "dtype", None) == loaded(dtype):
            dtype = loaded(dtype)
        checked("reduce's out", out, shape, dtype)

    if not x.size:
        if out is None:
            out = spread(graph, dtype, shape, name)
        if out.size:
            program.add(filled(graph, out, np.nan if op == "mean" else op in ("prod", "all"), f"{name}/empty"))
        return out

    if isinstance(steps, Levels):
        steps.rewind("", _borrowed(graph, x, axes), buffer_bytes(graph))
    result = add_reduction(graph, steps, x, op, axes, dtype, out, name)
    return result.reshape(shape) if out is None else out


def add_reduction(
    graph: gf.Graph,
    steps: Steps,
    x: gf.Tensor,
    op: str,
    axes: tuple[int, ...],
    dtype: np.dtype,
    out: gf.Tensor | None,
    name: str,
) -> gf.Tensor:
    """Of a tensor that is not empty. The result has only the axes that are kept."""
    # The transpose of a tensor that is mapped by rows is reduced as that tensor, which needs little exchange.
    plain = tuple(range(x.ndim))
    orders = dict.fromkeys([plain, plain[::-1], x.storage_order] if op != "argmax" or len(axes) == 1 else [plain])
    layout = Layout.of(graph, x)
    for order in orders:
        if (runs := Runs.given(graph, x.transpose(order), layout and layout.on_axes(order))).local or not layout:
            break
    blocks = layout if layout and not runs.local and op != "argmax" and _suits(graph, x, layout, axes) else None
    if layout and not runs.local:
        # Even runs are the same in any order.
        order = x.storage_order if blocks else plain

    mapped, kept = out is not None, [a for a in order if a not in axes]
    back = np.argsort(kept).tolist()
    if out is None:
        result = graph.add_variable(dtype, [x.shape[a] for a in kept], name)
    else:
        result = out.reshape([x.shape[a] for a in sorted(kept)]).transpose(np.argsort(back).tolist())
    x, axes = x.transpose(order), tuple(sorted(order.index(a) for a in axes))
    if blocks:
        body = (Instruction("input", (), x.dtype, 0), Instruction("cast", (0,), loaded(dtype)))
        formula, operands = formula_of(body, [Window(x, buffered=0)], loaded(dtype))
        nest, op = Nest(formula, tuple(operands), x.shape, axes), combiner_for(op, dtype)
        nest.reduce(graph, steps, op, result, blocks.on_axes(order), buffer_bytes(graph), name, mapped=mapped)
    elif op == "argmax":
        argmax_axes(graph, steps, x, axes, result, mapped, name)
    else:
        reduce_axes(graph, steps, x, op, axes, result, mapped, name, runs=runs)
    return result.transpose(back)


def _suits(graph: gf.Graph, x: gf.Tensor, layout: Layout, axes: tuple[int, ...]) -> bool:
    """Whether to reduce each block where it lies. To reduce everything, `reduce_axes` follows any mapping itself."""
    kept = layout.on_axes([a for a in range(x.ndim) if a not in axes])
    stored = not x.is_broadcast and layout.share * x.dtype.itemsize <= graph.target.bytes_per_tile
    if not stored or math.prod(kept.shape) == 1 or (part := layout.parts_along(axes)) is None:
        return False
    least = _SPARED_ALONG_ROWS if x.ndim - 1 in axes else _SPARED_DOWN_COLUMNS
    return not part.any() or (layout.share - 2 * kept.share) * x.dtype.itemsize >= least


def _borrowed(graph: gf.Graph, x: gf.Tensor, axes: tuple[int, ...]) -> int:
    """About the most bytes that reducing it takes on a tile: for its partial results, and a share that is fetched."""
    runs, spans = Runs.of(graph, x), stretches(x.shape, axes)
    partials = min(runs.share, max(runs.share // spans[0][0], spans[0][1]))
    return (runs.share * (not runs.local) + 2 * partials) * loaded(x.dtype).itemsize


def _result_dtype(op: str, dtype: np.dtype) -> np.dtype:
    if op in ("any", "all", "argmax"):
        return INDEX if op == "argmax" else np.dtype(bool)
    if op in ("max", "min") or is_float(dtype):
        return dtype
    return np.dtype(np.float64 if op == "mean" else np.uint64 if dtype.kind == "u" else np.int64)
