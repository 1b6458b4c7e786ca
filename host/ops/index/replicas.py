"""Many updates to a small table: each group of them goes into a replica of its own, and a tree joins the replicas.

Replicas start at zero. Those for adding are summed. Otherwise an element is written with its group's number above it,
so that the greatest is the last.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets import indexing, scatters
from graphflow.codelets.costs import emulation, tuned_vector
from graphflow.codelets.dtypes import loaded
from graphflow.host.ops.cuts import ceil_div, even_cuts
from graphflow.host.ops.index import passes
from graphflow.host.ops.index.passes import Candidate
from graphflow.host.ops.placement import buffer_bytes, pieces, step_cycles, superstep
from graphflow.host.ops.reduce.axes import reduce_axes
from graphflow.host.ops.reduce.runs import Runs
from graphflow.host.ops.reduce.tree import tree_cycles

_STAMPED = np.dtype(np.uint64)


def through_replicas(
    graph: gf.Graph,
    program: gf.Sequence,
    table: gf.Tensor,
    indices: gf.Tensor,
    updates: gf.Tensor,
    adds: bool,
    name: str,
) -> Iterator[Candidate]:
    """For each number of blocks of rows into which a replica may be cut, and each number of groups."""
    if not adds and table.dtype.itemsize > 4:
        # Both words of an element get the same stamp, and so come from the same update.
        table, updates = table.view(np.uint32), updates.view(np.uint32)
    target, (outer, rows, inner), count = graph.target, table.shape, indices.size
    dtype = loaded(table.dtype) if adds else _STAMPED
    # Half the room is for a block, and half for its updates, or for the blocks that the tree brings to it.
    room, update_bytes = buffer_bytes(graph) // 2, outer * inner * table.dtype.itemsize + 4
    longest, step = room // (outer * inner * dtype.itemsize), room // update_bytes
    if not longest or not step:
        return
    fewest, most = ceil_div(rows, longest), min(rows, target.num_tiles // 2)
    row = scatters.adding_work(inner, table.dtype, indexing.SCANNED, target)
    row = outer * (row if adds else indexing.SCANNED + scatters.STAMPED * inner)
    used = int(Runs.of(graph, updates).tiles.max()) + 1
    vectors = dtype.itemsize / target.vector_bytes
    adding = tuned_vector(target) * vectors + emulation("add", dtype, target)
    for blocks in passes.doublings(fewest, most) if fewest <= most and count > 1 else ():
        block = outer * ceil_div(rows, blocks) * inner
        for groups in passes.doublings(2, min(count, target.num_tiles // blocks)):
            each, tiles = ceil_div(count, groups), groups * blocks
            span = max(tiles, used)
            rounds, share = ceil_div(each, step), max(32, table.size // target.num_tiles)
            cycles = step_cycles(target, tiles, vectors * block)
            cycles += rounds * step_cycles(
                target,
                tiles,
                each / rounds * row,
                each / rounds * update_bytes,
                distinct=1 if blocks > 1 else None,
                span=1,
            )
            cycles += tree_cycles(target, groups, table.size, dtype.itemsize, adding, span)
            cycles += step_cycles(
                target, min(tiles, ceil_div(table.size, share)), adding * share, share * dtype.itemsize, span=span
            )
            host = passes.host_steps(3 + rounds, tiles) + count * (passes.HOST_ROW + blocks * passes.HOST_SCAN)
            host += 3 * groups * table.size * dtype.itemsize * passes.HOST_BYTE
            build = partial(
                _build, graph, program, table, indices, updates, dtype, adds, blocks, groups, rounds, span, name
            )
            yield Candidate(float(cycles), host, build)


def _build(
    graph: gf.Graph,
    program: gf.Sequence,
    table: gf.Tensor,
    indices: gf.Tensor,
    updates: gf.Tensor,
    dtype: np.dtype,
    adds: bool,
    blocks: int,
    groups: int,
    rounds: int,
    span: int,
    name: str,
) -> None:
    outer, rows, inner = table.shape
    replicas = graph.add_variable(dtype, (groups, *table.shape), f"{name}/replicas", temporary=True)
    group, block = np.indices((groups, blocks)).reshape(2, -1)
    cuts, shares = even_cuts(rows, blocks), even_cuts(indices.size, groups)
    # Spread over `span` tiles as the updates are, a group finds its own on its chip.
    tiles = group * (span // blocks) // groups * blocks + block
    own = replicas.reshape(-1, rows, inner).slices(
        [group * outer, cuts[block]], [(group + 1) * outer, cuts[block + 1]], (0, 1)
    )
    graph.set_tile_mapping(own, tiles)
    program.add(superstep(graph, f"{name}/clear", scatters.clear, tiles, out=own))

    codelet = scatters.add_unsorted if adds else scatters.put_stamped
    fields: dict[str, Any] = {"block": own, "first": cuts[block], **passes.HITS} | (
        {"rows": np.diff(cuts)[block], "width": inner} if adds else {"stamp": group + 1}
    )
    for number in range(rounds):
        start, stop = (shares[group] + np.diff(shares)[group] * k // rounds for k in (number, number + 1))
        chunks = {"indices": indices.slices(start, stop), "updates": updates.slices(start, stop, 1)}
        program.add(superstep(graph, name, codelet, tiles, **chunks, **fields))

    found = graph.add_variable(dtype, table.shape, f"{name}/found", temporary=True)
    reduce_axes(graph, program, replicas, "sum" if adds else "max", (0,), found, False, f"{name}/join")
    tiles, (parts, joined) = pieces(graph, table, found)
    program.add(
        superstep(
            graph, f"{name}/apply", scatters.add_found if adds else scatters.take_stamped, tiles, x=parts, found=joined
        )
    )
