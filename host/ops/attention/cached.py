"""Attention for a few new positions, over keys and values that stay on the tiles."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

import graphflow as gf
from graphflow.codelets import cached_attention as kernels
from graphflow.host.ops.arguments import as_floats, as_tensor, atomic, delivered
from graphflow.host.ops.attention.dot_product import checked_scale
from graphflow.host.ops.attention.packed import head_width
from graphflow.host.ops.cuts import even_cuts
from graphflow.host.ops.placement import superstep


@atomic
def add_kv_cache(
    graph: gf.Graph, dtype: DTypeLike, heads: int, length: int, width: int, name: str = "cache", *, first_tile: int = 0
) -> gf.Tensor:
    """A variable [2, heads, length, width] for keys and values, on the tiles from `first_tile`, wrapping round."""
    cache, tiles = graph.add_variable(dtype, (2, heads, length, width), name), graph.target.num_tiles
    if not cache.size:
        raise gf.GraphError(f"A key-value cache cannot be empty, as {cache!r} is.")
    # Attending to a block takes about as long for each position as joining the blocks does for each block.
    cuts = even_cuts(length, min(math.isqrt(length), tiles // heads))
    head, block = np.indices((heads, len(cuts) - 1)).reshape(2, -1)
    blocks = cache.slices([head, cuts[block]], [head + 1, cuts[block + 1]], (1, 2))
    graph.set_tile_mapping(blocks, (first_tile + np.arange(len(head))) % tiles)
    return cache


@atomic
def cached_attention(
    graph: gf.Graph,
    program: gf.Sequence,
    qkv: gf.Tensor,
    cache: gf.Tensor,
    position: gf.Tensor | int,
    out: gf.Tensor | None = None,
    name: str = "cached_attention",
    *,
    scale: float | None = None,
) -> gf.Tensor:
    """`attention`'s y[R, C] for the rows qkv[R, 3C] of one sequence, the first of which is at `position`.

    Their keys and values are stored in the cache, which must hold those of every earlier position.
    """
    if as_floats(graph, "cached_attention's cache", cache).ndim != 4 or len(cache) != 2 or cache.dtype.itemsize > 4:
        raise gf.GraphError(f"cached_attention's cache must be like one from host.add_kv_cache, not {cache!r}.")
    _, heads, length, width = cache.shape
    if head_width("cached_attention", graph, program, qkv, heads) != width or qkv.ndim != 2:
        raise gf.GraphError(f"For {cache!r}, cached_attention takes qkv[rows, {3 * heads * width}], not {qkv!r}.")
    position = as_tensor(graph, "cached_attention's position", position)
    if position.size != 1 or position.dtype.kind not in "iu":
        raise gf.GraphError(f"cached_attention's position must be one integer, not {position!r}.")

    rows, cuts = len(qkv), np.append(graph.get_tile_intervals(cache[0, 0, :, 0])[1], length)
    blocks = len(cuts) - 1
    head, block = np.indices((heads, blocks)).reshape(2, -1)
    tiles = np.maximum(graph.get_tile_mapping(cache[0, :, :, 0])[:, cuts[:-1]], 0)
    parts = graph.add_variable(np.float32, (heads * blocks, rows, width), f"{name}/parts", temporary=True)
    lse = graph.add_variable(np.float32, (heads * blocks, rows), f"{name}/lse", temporary=True)
    graph.set_tile_mapping(parts, tiles.reshape(-1, 1, 1))
    graph.set_tile_mapping(lse, tiles.reshape(-1, 1))
    q, k, v = (qkv.slices((n * heads + head) * width, (n * heads + head + 1) * width, 1) for n in range(3))
    keys, values = (
        t.reshape(-1, width).slices(head * length + cuts[block], head * length + cuts[block + 1]) for t in cache
    )
    state = {"first": cuts[block], "room": length, "scale": checked_scale("cached_attention", scale, width)}
    fields = {"q": q, "k": k, "v": v, "keys": keys, "values": values, "out": parts, "lse": lse}
    fields |= {"position": position.reshape(()), "scores": (int(np.diff(cuts).max()),)}  # type: ignore[dict-item]
    program.add(superstep(graph, name, kernels.attend_to_cache, tiles.ravel(), **fields, **state))

    y = graph.add_variable(qkv.dtype, (rows, heads * width), name, temporary=out is not None)
    outs, tiles = y.reshape(rows * heads, 1, width), np.arange(rows * heads) % graph.target.num_tiles
    graph.set_tile_mapping(outs, tiles[:, None, None])
    parts = parts.reshape(heads, blocks, rows, width).transpose(2, 0, 1, 3).reshape(-1, blocks, width)
    lse = lse.reshape(heads, blocks, rows).transpose(2, 0, 1).reshape(-1, blocks)
    program.add(
        superstep(graph, f"{name}/join", kernels.join_parts, tiles, parts=parts, lse=lse, scores=(blocks,), out=outs)
    )
    return delivered("cached_attention", program, out, y)[0]
