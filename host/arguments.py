"""The checks that every op makes of its arguments."""

from __future__ import annotations

import numbers

import numpy as np

import graphflow as gf


def check_op(op: str, graph: object, program: object) -> None:
    if not isinstance(graph, gf.Graph) or not isinstance(program, gf.Sequence):
        raise gf.GraphError(
            f"{op} starts with the graph and the gf.Sequence that it adds its steps to, "
            f"not a {type(graph).__name__} and a {type(program).__name__}."
        )


def checked(what: str, tensor: object, shape: tuple[int, ...], dtype: np.dtype) -> gf.Tensor:
    if not isinstance(tensor, gf.Tensor) or tensor.shape != shape or tensor.dtype != dtype:
        found = repr(tensor) if isinstance(tensor, gf.Tensor) else f"a {type(tensor).__name__}"
        raise gf.GraphError(f"{what} must be a {dtype} tensor of shape {shape}, not {found}.")
    return tensor


def operand(graph: gf.Graph, what: str, value: object, shape: tuple[int, ...], dtype: np.dtype) -> gf.Tensor:
    """An input, which may also be a number that stands for every element."""
    if isinstance(value, numbers.Real):
        constant = graph.add_constant(np.asarray(value), repr(value), dtype)
        graph.set_tile_mapping(constant, 0)
        return constant.broadcast_to(shape)
    return checked(what, value, shape, dtype)
