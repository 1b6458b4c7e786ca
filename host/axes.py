"""The arguments of ops that work along axes."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

import graphflow as gf


def as_tensor(graph: gf.Graph, what: str, value: object) -> gf.Tensor:
    """A tensor as it is, or a number as a 0-d constant of the dtype that NumPy gives it."""
    if isinstance(value, numbers.Real | np.bool_):
        value = graph.add_constant(np.asarray(value), repr(value))
        graph.set_tile_mapping(value, 0)
    if not isinstance(value, gf.Tensor):
        hint = " Put data in the graph with graph.add_constant." * isinstance(value, np.ndarray)
        raise gf.GraphError(f"{what} must be a tensor, not a {type(value).__name__}.{hint}")
    return value


def as_floats(graph: gf.Graph, what: str, value: object) -> gf.Tensor:
    tensor = as_tensor(graph, what, value)
    if tensor.dtype.kind in "biu":
        raise gf.GraphError(f"{what} must be a tensor of floats, not {tensor!r}. Cast it first.")
    return tensor


def as_axes(op: str, x: gf.Tensor, axis: object) -> tuple[int, ...]:
    """The axes that `axis` names, counted from 0 and in order. None names them all."""
    if axis is None:
        return tuple(range(x.ndim))
    given: Sequence[Any] = axis if isinstance(axis, Sequence) else (axis,)
    for a in given:
        if not isinstance(a, int | np.integer) or isinstance(a, bool) or not -x.ndim <= int(a) < x.ndim:
            valid = f"Use integers from {-x.ndim} to {x.ndim - 1}" if x.ndim else "It has none: use axis=None"
            raise gf.GraphError(f"{op} got the axis {a!r}, which {x!r} does not have. {valid}.")
    axes = tuple(sorted({int(a) % x.ndim for a in given}))
    if len(axes) < len(given):
        raise gf.GraphError(f"{op} got the axes {axis!r}, which repeat. Name each once.")
    return axes


def loaded(dtype: np.dtype) -> np.dtype:
    """The dtype of an element's arithmetic, which for 16-bit floats is float32."""
    return np.dtype(np.float32) if dtype.itemsize == 2 and dtype.kind not in "iu" else dtype
