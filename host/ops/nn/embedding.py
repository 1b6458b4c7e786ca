"""Token and position embeddings, and their gradients."""

from __future__ import annotations

import numpy as np

import graphflow as gf
from graphflow.host.ops.arguments import Outs, as_floats, atomic, check_op, checked, delivered
from graphflow.host.ops.elementwise.functions import add, cast
from graphflow.host.ops.index.indexing import dynamic_slice, gather, scatter_add
from graphflow.host.ops.placement import spread
from graphflow.host.ops.reduce.reductions import reduce


@atomic
def embedding(
    graph: gf.Graph,
    program: gf.Sequence,
    tokens: gf.Tensor,
    token_table: gf.Tensor,
    position_table: gf.Tensor,
    start: gf.Tensor | int = 0,
    out: gf.Tensor | None = None,
    name: str = "embedding",
) -> gf.Tensor:
    """`token_table[tokens] + position_table[start : start + T]`, for tokens[..., T]."""
    _check("embedding", graph, program, tokens, token_table, position_table)
    with graph.scope(name, temporary=True):
        words = gather(graph, program, token_table, tokens, name="tokens")
        places = dynamic_slice(graph, program, position_table, start, tokens.shape[-1], name="positions")
    return add(graph, program, words, places, out, name)


@atomic
def embedding_grad(
    graph: gf.Graph,
    program: gf.Sequence,
    dy: gf.Tensor,
    tokens: gf.Tensor,
    token_table: gf.Tensor,
    position_table: gf.Tensor,
    out: Outs = None,
    name: str = "embedding_grad",
    *,
    add_to: gf.Tensor | None = None,
) -> tuple[gf.Tensor, ...]:
    """The gradients of the two tables, laid out like them and in the dtype of `dy`, for positions that start at 0.

    If the token table is tied to another layer, pass that layer's gradient as `add_to`, which is updated in place.
    """
    _check("embedding_grad", graph, program, tokens, token_table, position_table)
    length, width = tokens.shape[-1], token_table.shape[1]
    checked("embedding_grad's dy", dy, (*tokens.shape, width), as_floats(graph, "embedding_grad's dy", dy).dtype)

    def zeros_like(table: gf.Tensor, label: str) -> gf.Tensor:
        return cast(graph, program, 0.0, dy.dtype, graph.clone(table, dy.dtype, f"{name}/{label}"), f"{name}/clear")

    dtokens = zeros_like(token_table, "tokens") if add_to is None else add_to
    checked("embedding_grad's add_to", dtokens, token_table.shape, dy.dtype)
    scatter_add(graph, program, dtokens, tokens, dy, out=dtokens, name=f"{name}/tokens")
    dpositions = zeros_like(position_table, "positions")
    sums = spread(graph, dy.dtype, (length, width), name, temporary=True)
    reduce(graph, program, dy, "sum", tuple(range(tokens.ndim - 1)), out=sums, name=f"{name}/positions")
    with graph.scope(name):
        program.add(gf.Copy(sums, dpositions[:length]))
    return delivered("embedding_grad", program, out, dtokens, dpositions)


def _check(op: str, graph: gf.Graph, program: gf.Sequence, tokens: object, words: gf.Tensor, places: gf.Tensor) -> None:
    check_op(op, graph, program)
    if not isinstance(tokens, gf.Tensor) or not tokens.ndim or not np.issubdtype(tokens.dtype, np.integer):
        raise gf.GraphError(f"{op}'s tokens must be a tensor [..., T] of integers, not {tokens!r}.")
    words, places = as_floats(graph, f"{op}'s token_table", words), as_floats(graph, f"{op}'s position_table", places)
    if words.ndim != 2 or places.shape[1:] != words.shape[1:] or len(places) < tokens.shape[-1]:
        raise gf.GraphError(
            f"{op} takes two tables of one width, with at least {tokens.shape[-1]:,} positions, "
            f"not {words!r} and {places!r}."
        )
