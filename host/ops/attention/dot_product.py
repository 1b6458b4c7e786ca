"""Scaled dot-product attention with masks and grouped queries, and its gradient."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence

import numpy as np

import graphflow as gf
from graphflow.codelets.dtypes import loaded
from graphflow.host.ops.arguments import Outs, as_floats, as_tensor, atomic, check_op, checked, delivered, filled
from graphflow.host.ops.attention.sweeps import Operands, add_backward, add_forward
from graphflow.host.ops.placement import buffer_bytes

_OP = "scaled_dot_product_attention"


@atomic
def scaled_dot_product_attention(
    graph: gf.Graph,
    program: gf.Sequence,
    q: gf.Tensor,
    k: gf.Tensor,
    v: gf.Tensor,
    mask: gf.Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Outs = None,
    name: str = "attention",
) -> tuple[gf.Tensor, ...]:
    """`(y, lse)`, where y[..., H, L, Ev] = `softmax(q @ k.mT * scale + mask) @ v`, and lse[..., H, L] is the scores'
    log-sum-exp. It takes q[..., H, L, E], k[..., Hkv, S, E] and v[..., Hkv, S, Ev], where Hkv divides H.

    `mask` broadcasts to [..., H, L, S], and if boolean is true where a key is seen. With `causal`, query i sees no key
    after the i-th. `scale` is by default 1 / sqrt(E). A query that sees no key gives zeros, and an lse of -inf.
    """
    check_op(_OP, graph, program)
    x = operands(_OP, graph, q, k, v, mask, causal, scale)
    y, lse = results(graph, x, name)
    attend(graph, program, x, y, lse, buffer_bytes(graph), name)
    return delivered(_OP, program, out, by_head(y, q.shape[:-1]), by_head(lse, q.shape[:-1])[..., 0])


@atomic
def scaled_dot_product_attention_grad(
    graph: gf.Graph,
    program: gf.Sequence,
    dy: gf.Tensor,
    q: gf.Tensor,
    k: gf.Tensor,
    v: gf.Tensor,
    y: gf.Tensor,
    lse: gf.Tensor,
    mask: gf.Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Outs = None,
    name: str = "attention_grad",
) -> tuple[gf.Tensor, ...]:
    """`(dq, dk, dv)` from the gradient `dy` of `scaled_dot_product_attention`'s `y`, and its inputs and results."""
    check_op(op := f"{_OP}_grad", graph, program)
    x = operands(op, graph, q, k, v, mask, causal, scale)
    dy, y = (checked(f"{op}'s {key}", t, (*q.shape[:-1], v.shape[-1]), q.dtype) for key, t in (("dy", dy), ("y", y)))
    lse = checked(f"{op}'s lse", lse, q.shape[:-1], loaded(q.dtype))
    dy, y, lse = (by_position(t, x.q.shape) for t in (dy, y, lse[..., None]))
    gradients = [graph.add_variable(q.dtype, t.shape, f"{name}/d{key}") for key, t in zip("qkv", x[:3], strict=True)]
    attend_grad(graph, program, x, (dy, y, lse), gradients, name)
    shapes = (t.shape[:-1] for t in (q, k, v))
    return delivered(op, program, out, *map(by_head, gradients, shapes))


def operands(
    op: str, graph: gf.Graph, q: gf.Tensor, k: gf.Tensor, v: gf.Tensor, mask: object, causal: bool, scale: float | None
) -> Operands:
    """Checks them, and views them by position."""
    q, k, v = (as_floats(graph, f"{op}'s {key}", t) for key, t in zip("qkv", (q, k, v), strict=True))
    if not q.dtype == k.dtype == v.dtype:
        raise gf.GraphError(
            f"{op} takes q, k and v of one dtype, not {q.dtype}, {k.dtype} and {v.dtype}. Use host.cast."
        )
    heads, shared = (math.prod(t.shape[-3:-2]) for t in (q, k))
    if (
        not q.ndim == k.ndim >= 2
        or (q.shape[:-3], q.shape[-1], v.shape[:-1]) != (k.shape[:-3], k.shape[-1], k.shape[:-1])
        or not q.shape[-1] * v.shape[-1] * shared
        or heads % shared
    ):
        raise gf.GraphError(
            f"{op} takes q[..., H, L, E], k[..., Hkv, S, E] and v[..., Hkv, S, Ev], where Hkv divides H and the widths "
            f"are not 0. It got the shapes {q.shape}, {k.shape} and {v.shape}."
        )
    batch, group = math.prod(q.shape[:-3]), heads // shared
    shapes = [(batch, t.shape[-2], shared, members, t.shape[-1]) for t, members in ((q, group), (k, 1), (v, 1))]
    viewed = None if mask is None else _mask(op, graph, mask, q, shapes[0], k.shape[-2])
    q, k, v = map(by_position, (q, k, v), shapes)
    return Operands(q, k, v, viewed, bool(causal), checked_scale(op, scale, q.shape[-1]))


def checked_scale(op: str, scale: object, width: int) -> float:
    if scale is not None and not (isinstance(scale, numbers.Real) and math.isfinite(scale)):
        raise gf.GraphError(f"{op}'s scale must be a finite number or None, not {scale!r}.")
    return 1 / math.sqrt(width) if scale is None else float(scale)


def _mask(op: str, graph: gf.Graph, given: object, q: gf.Tensor, shape: Sequence[int], keys: int) -> gf.Tensor:
    mask = as_tensor(graph, f"{op}'s mask", given)
    scores = (*q.shape[:-1], keys)
    batch, queries, heads, group, _ = shape
    if mask.dtype not in (bool, q.dtype, loaded(q.dtype)):
        raise gf.GraphError(f"{op}'s mask must be of bool or {q.dtype}, not {mask!r}. Use host.cast.")
    if mask.ndim > q.ndim or any(n not in (1, m) for n, m in zip(mask.shape[::-1], scores[::-1], strict=False)):
        raise gf.GraphError(f"{op}'s mask must broadcast to the shape of the scores, {scores}, and {mask!r} does not.")
    mask = (mask.view(np.uint8) if mask.dtype == bool else mask).broadcast_to(scores)
    mask = mask.reshape(*scores[:-3], heads, group, queries, keys)
    lines = (mask[..., :1, :1], mask[..., :1, :, :1])
    if mask.size and all(line.size == batch * heads or line[(0,) * (mask.ndim - 3)].is_broadcast for line in lines):
        mask = mask[..., :1, :1, :]
    return mask.reshape(batch, heads, *mask.shape[-3:]).transpose(0, 4, 1, 3, 2)


def by_position(t: gf.Tensor, like: Sequence[int]) -> gf.Tensor:
    """[..., H, L, width] as [batch, L, Hkv, group, width], with those first four sizes."""
    batch, length, heads, group, _ = like
    return t.reshape(batch, heads, group, length, t.shape[-1]).transpose(0, 3, 1, 2, 4)


def by_head(t: gf.Tensor, shape: Sequence[int]) -> gf.Tensor:
    """The reverse, for that shape without the width."""
    return t.transpose(0, 2, 3, 1, 4).reshape(*shape, t.shape[-1])


def results(graph: gf.Graph, x: Operands, name: str) -> tuple[gf.Tensor, gf.Tensor]:
    """y and lse, unmapped. A position's heads are stored together, as the product that follows would have them."""
    y = graph.add_variable(x.q.dtype, (*x.q.shape[:-1], x.v.shape[-1]), f"{name}/y")
    return y, graph.add_variable(loaded(x.q.dtype), (*x.q.shape[:-1], 1), f"{name}/lse")


def attend(
    graph: gf.Graph, program: gf.Sequence, x: Operands, y: gf.Tensor, lse: gf.Tensor | None, room: int, name: str
) -> None:
    """It borrows `room` bytes of a tile."""
    if x.q.size and x.k.size:
        add_forward(graph, program, x.seen, y, lse, room, name)
        return
    _fill(graph, program, y, 0)
    if lse is not None:
        _fill(graph, program, lse, -np.inf)


def attend_grad(
    graph: gf.Graph,
    program: gf.Sequence,
    x: Operands,
    saved: tuple[gf.Tensor, gf.Tensor, gf.Tensor],
    gradients: Sequence[gf.Tensor],
    name: str,
) -> None:
    dq, dk, dv = gradients
    seen = x.seen.k.shape[1] if x.q.size and x.k.size else 0
    if seen:
        add_backward(graph, program, x.seen, saved, (dq, dk[:, :seen], dv[:, :seen]), buffer_bytes(graph), name)
    for unseen in (dk[:, seen:], dv[:, seen:], *[dq] * (not seen)):
        _fill(graph, program, unseen, 0)


def _fill(graph: gf.Graph, program: gf.Sequence, t: gf.Tensor, value: float) -> None:
    if t.size:
        graph.map_linearly(t)
        program.add(filled(graph, t, value))
