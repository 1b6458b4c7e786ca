"""Reduces some axes of a tensor that lies in runs, or that the tiles first fetch in runs."""

from __future__ import annotations

import numpy as np

import graphflow as gf
from graphflow.codelets import reductions
from graphflow.codelets.dtypes import loaded
from graphflow.host.ops.reduce.levels import Steps
from graphflow.host.ops.reduce.runs import Runs
from graphflow.host.ops.reduce.tree import Pieces, Tree

INDEX = np.dtype(np.int64)


def stretches(shape: tuple[int, ...], axes: tuple[int, ...]) -> list[tuple[int, int]]:
    """`(length, width)` for each stretch of reduced axes, from the last: its elements, and those kept after it."""
    spans: list[tuple[int, int]] = []
    width = 1
    for axis in reversed(range(len(shape))):
        if axis not in axes:
            width *= shape[axis]
        elif spans and spans[-1][1] == width:
            spans[-1] = (spans[-1][0] * shape[axis], width)
        elif shape[axis] > 1:
            spans.append((shape[axis], width))
    return spans or [(1, 1)]


def combiner_for(op: str, dtype: np.dtype) -> str:
    return {"sum": "any", "max": "any", "prod": "all", "min": "all"}.get(op, op) if dtype.kind == "b" else op


def as_lines(t: gf.Tensor, width: int) -> gf.Tensor:
    return t.flatten() if width == 1 else t.reshape(-1, width)


def reduce_axes(
    graph: gf.Graph,
    program: Steps,
    x: gf.Tensor,
    op: str,
    axes: tuple[int, ...],
    out: gf.Tensor,
    mapped: bool,
    name: str,
    terms: int | None = None,
    runs: Runs | None = None,
) -> None:
    """Reduces `x`, which is not empty, into `out`, mapping that unless it is `mapped`. It takes one stretch of axes at
    a time, so that each is reduced where it lies. For a mean of partial sums, `terms` is the divisor.

    `runs` are those of `x`, if they are known.
    """
    dtype = loaded(out.dtype)
    finish = {"divisor": float(terms or x.size // out.size)} if op == "mean" else {}
    op = "sum" if op == "mean" else combiner_for(op, dtype)
    spans, room = stretches(x.shape, axes), graph.target.bytes_per_tile
    for stage, (length, width) in enumerate(spans, 1):
        last = stage == len(spans)
        label = name if last else f"{name}/stage{stage}"
        result = out if last else graph.add_variable(dtype, x.size // length, label, temporary=True)
        codelet = (reductions.reduce_rows if width == 1 else reductions.reduce_columns)(op, dtype)
        fixed = frozenset({"out"} if last and mapped else ())
        results = {"out": as_lines(result, width)}
        tree = Tree(graph, program, label, codelet, results, {"out": ("x", dtype)}, fixed, finish if last else {})
        runs = runs or Runs.of(graph, x)
        # When everything reduces to one value the order is free, so any mapping can be followed.
        tiles, shares = graph.split_by_tile(x) if result.size == 1 and not runs.local else (None, [])
        # Tiles cannot hold their shares of a large broadcast, and may be outside this view of the graph.
        if tiles is not None and tiles.min() >= 0 and x.size * x.dtype.itemsize < len(tiles) * room:
            tree.reduce_from(codelet, tiles, x=shares[0])
        else:
            tree.reduce({"x": as_lines(x, width)}, runs, Pieces.where_they_lie(runs, length, width))
        x, runs = result, None


def argmax_axes(
    graph: gf.Graph, program: Steps, x: gf.Tensor, axes: tuple[int, ...], out: gf.Tensor, mapped: bool, name: str
) -> None:
    x = x.view(np.uint8) if x.dtype.kind == "b" else x
    (length, width), *others = stretches(x.shape, axes)
    if others:
        x = x.transpose(*(a for a in range(x.ndim) if a not in axes), *axes)
        length, width = x.size // out.size, 1
    best = graph.add_variable(x.dtype, out.size, f"{name}/best", temporary=True)
    codelet = reductions.argmax_rows(loaded(x.dtype)) if width == 1 else reductions.argmax_columns
    results = {"best": as_lines(best, width), "out": as_lines(out, width)}
    carried = {"best": ("x", x.dtype), "out": ("index", INDEX)}
    tree = Tree(graph, program, name, codelet, results, carried, frozenset({"out"} if mapped else ()))
    runs = Runs.of(graph, x)
    pieces = Pieces.where_they_lie(runs, length, width)
    tree.reduce(
        {"x": as_lines(x, width)}, runs, pieces, index=gf.shared(results["out"][:0]), first=pieces.starts % length
    )
