"""Gradient clipping and AdamW. Each takes all of a model's tensors, so that every tile works at once."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets import adamw as kernels
from graphflow.codelets import vectors
from graphflow.codelets.dtypes import loaded
from graphflow.host import expressions
from graphflow.host.ops.arguments import as_floats, atomic, check_op, operand
from graphflow.host.ops.elementwise.fusion import traced
from graphflow.host.ops.placement import pieces, strips, superstep
from graphflow.host.ops.reduce.vectors import join_norms


@atomic
def clip_grad_norm(
    graph: gf.Graph,
    program: gf.Sequence,
    grads: Sequence[gf.Tensor],
    max_norm: float,
    name: str = "clip_grad_norm",
    *,
    in_place: bool = True,
) -> tuple[gf.Tensor, gf.Tensor]:
    """`(norm, scale)`: the 2-norm of all the gradients together, and `min(1, max_norm / (norm + 1e-6))`, in float64.

    The gradients are multiplied by the scale. To spare that pass, give `in_place=False` and hand the scale to `adamw`.
    """
    check_op("clip_grad_norm", graph, program)
    grads = _tensors(graph, "clip_grad_norm's grads", grads)
    if not isinstance(max_norm, numbers.Real) or not float(max_norm) > 0:
        raise gf.GraphError(f"clip_grad_norm's max_norm must be a positive number, not {max_norm!r}.")
    split = [pieces(graph, grad) for grad in grads]
    tiles = np.concatenate([own for own, _ in split])
    # A tile's norms lie together, so that the tree above them starts with one vertex a tile.
    place = np.argsort(np.argsort(tiles, kind="stable"))
    norms = graph.add_variable(np.float64, len(tiles), f"{name}/norms", temporary=True)
    graph.set_tile_mapping(norms, np.sort(tiles))
    step, places = graph.add_compute_set(name), np.split(place, np.cumsum([len(own) for own, _ in split])[:-1])
    for (own, (parts,)), at in zip(split, places, strict=True):
        graph.add_vertices(step, vectors.norm, own, x=parts, out=norms.slices(at, at + 1))
    program.add(gf.Execute(step))
    widest = np.result_type(*(loaded(grad.dtype) for grad in grads))
    total = join_norms(graph, program, norms, widest, f"{name}/norm")
    scale, rounded = graph.clone(total, name=f"{name}/scale"), graph.clone(total, widest, f"{name}/rounded")
    tiles, (size, out, narrow) = pieces(graph, total, scale, rounded)
    fields = {"size": size, "most": float(max_norm), "out": out, "rounded": narrow}
    program.add(superstep(graph, f"{name}/scale", vectors.clipping_scale(widest), tiles, **fields))
    for grad in grads if in_place else ():
        traced("clip_grad_norm", graph, program, _scaled, [grad, rounded], grad, f"{name}/apply")
    return total, scale


@atomic
def adamw(
    graph: gf.Graph,
    program: gf.Sequence,
    weights: Sequence[gf.Tensor],
    grads: Sequence[gf.Tensor],
    lr: gf.Tensor | float = 1e-3,
    name: str = "adamw",
    *,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
    grad_scale: gf.Tensor | float = 1.0,
) -> tuple[list[gf.Tensor], list[gf.Tensor], gf.Tensor]:
    """Updates the weights in place, as a step of PyTorch's AdamW on `grad_scale` times the gradients.

    Returns its state, which lasts from one execution to the next: `(means, squares, step)`.
    """
    check_op("adamw", graph, program)
    weights, grads = _tensors(graph, "adamw's weights", weights), _tensors(graph, "adamw's grads", grads)
    if [t.shape for t in weights] != [t.shape for t in grads] or any(
        loaded(w.dtype) != loaded(g.dtype) for w, g in zip(weights, grads, strict=True)
    ):
        raise gf.GraphError("adamw takes a gradient for each weight, of its shape, and of its dtype or float32.")
    if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas) or not eps >= 0:
        raise gf.GraphError(f"adamw takes two betas from 0 to below 1, and eps from 0, not {betas!r} and {eps!r}.")
    step = graph.keep(graph.add_variable(np.int64, (), f"{name}/step"))
    scales = graph.add_variable(np.float64, 4, f"{name}/scales", temporary=True)
    graph.set_tile_mapping([step, scales], 0)
    rates = {"lr": _number(graph, "lr", lr), "grad_scale": _number(graph, "grad_scale", grad_scale)}
    state = {"beta1": betas[0], "beta2": betas[1]}
    program.add(
        superstep(
            graph,
            f"{name}/prepare",
            kernels.adamw_prepare,
            [0],
            step=step,
            decay=weight_decay,
            out=[scales],
            **rates,
            **state,
        )
    )
    update, means, squares = graph.add_compute_set(name), [], []
    for number, (weight, grad) in enumerate(zip(weights, grads, strict=True)):
        means.append(graph.keep(graph.clone(weight, loaded(weight.dtype), f"{name}/mean{number}")))
        squares.append(graph.keep(graph.clone(weight, loaded(weight.dtype), f"{name}/square{number}")))
        tensors = {"weight": weight, "grad": grad, "mean": means[-1], "square": squares[-1]}
        if layout := strips(graph, *tensors.values()):
            codelet, tiles = kernels.adamw_update_strips, layout.tile
            fields: dict[str, Any] = {key: layout.blocks_of(t.reshape(layout.shape)) for key, t in tensors.items()}
            fields["width"] = (layout.stop - layout.start)[:, 1]
        else:
            codelet, (tiles, parts) = kernels.adamw_update, pieces(graph, *tensors.values())
            fields = dict(zip(tensors, parts, strict=True))
        graph.add_vertices(update, codelet, tiles, scales=gf.shared(scales), eps=eps, **fields, **state)
    program.add(gf.Execute(update))
    return means, squares, step


def _scaled(grad: Any, scale: Any) -> Any:
    return grad * expressions.cast(scale, loaded(grad.dtype))


def _tensors(graph: gf.Graph, what: str, tensors: object) -> list[gf.Tensor]:
    if not isinstance(tensors, Sequence) or not tensors:
        raise gf.GraphError(f"{what} must be a list of at least one tensor, not {tensors!r}.")
    return [as_floats(graph, f"Each of {what}", tensor) for tensor in tensors]


def _number(graph: gf.Graph, what: str, value: gf.Tensor | float) -> gf.Tensor:
    if isinstance(value, gf.Tensor) and value.size == 1:
        return as_floats(graph, f"adamw's {what}", value).reshape(())
    return operand(graph, f"adamw's {what}", value, (), np.dtype(np.float64))
