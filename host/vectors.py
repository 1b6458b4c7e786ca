"""Dot products and norms, as trees across the tiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import graphflow as gf
from graphflow.codelets import vectors
from graphflow.host.arguments import check_op, checked, operand
from graphflow.host.placement import pieces

#: A tile receives two words for each value that it combines, and a further level costs about 300 cycles.
_FAN_IN = 64
_FLOAT64 = np.dtype(np.float64)


def dot(
    graph: gf.Graph,
    program: gf.Sequence,
    x: gf.Tensor,
    y: gf.Tensor | float,
    out: gf.Tensor | None = None,
    name: str = "dot",
) -> gf.Tensor:
    """The sum of `x * y` over every element, as a 0-d float64 tensor. The work is done where `x` lies."""
    check_op("dot", graph, program)
    y = operand(graph, "dot's y", y, _floats("dot", x).shape, x.dtype)
    tiles, (xs, ys) = pieces(graph, x, y)
    return _tree(graph, program, tiles, vectors.dot, {"x": xs, "y": ys}, vectors.total, out, name)


def norm(
    graph: gf.Graph, program: gf.Sequence, x: gf.Tensor, out: gf.Tensor | None = None, name: str = "norm"
) -> gf.Tensor:
    """The 2-norm of all the elements, as a 0-d float64 tensor."""
    check_op("norm", graph, program)
    tiles, (xs,) = pieces(graph, _floats("norm", x))
    return _tree(graph, program, tiles, vectors.norm, {"x": xs}, vectors.norm, out, name)


def normalize(
    graph: gf.Graph, program: gf.Sequence, x: gf.Tensor, out: gf.Tensor | None = None, name: str = "normalize"
) -> gf.Tensor:
    """`x` scaled to a 2-norm of 1. Zeros stay zeros."""
    length = norm(graph, program, x, name=f"{name}/norm")
    out = graph.clone(x, name=name) if out is None else checked("normalize's out", out, x.shape, x.dtype)
    tiles, (xs, outs) = pieces(graph, x, out)
    step = graph.add_compute_set(f"{name}/divide")
    graph.add_vertices(step, vectors.divide, tiles, x=xs, by=length, out=outs)
    program.add(gf.Execute(step))
    return out


def _floats(op: str, x: object) -> gf.Tensor:
    if not isinstance(x, gf.Tensor) or x.dtype.kind in "biu":
        raise gf.GraphError(f"{op} takes a tensor of floats, not {x!r}.")
    return x


def _tree(
    graph: gf.Graph,
    program: gf.Sequence,
    tiles: NDArray[Any],
    codelet: gf.Codelet,
    fields: dict[str, Sequence[gf.Tensor]],
    combine: gf.Codelet,
    out: gf.Tensor | None,
    name: str,
) -> gf.Tensor:
    level = 0
    while True:
        last = len(tiles) == 1
        if last and out is not None:
            results = checked(f"{name}'s out", out, (), _FLOAT64)[None]
        else:
            results = graph.add_variable(_FLOAT64, len(tiles), name if last else f"{name}/partials", temporary=not last)
            graph.set_tile_mapping(results, tiles)
        step = graph.add_compute_set(f"{name}/combine{level}" if level else name)
        graph.add_vertices(step, codelet, tiles, out=results, **fields)
        program.add(gf.Execute(step))
        if last:
            return results[0] if out is None else out
        codelet, fields = combine, {"x": results.split(np.arange(_FAN_IN, len(tiles), _FAN_IN))}
        tiles, level = tiles[::_FAN_IN], level + 1
