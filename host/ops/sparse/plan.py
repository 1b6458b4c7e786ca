"""A partition made ready for the tiles: packed rows, and the lists that put shared rows back together."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy

import graphflow as gf
from graphflow.host.ops.cuts import cuts_of
from graphflow.host.ops.sparse.packing import Packed, pack
from graphflow.host.ops.sparse.partitions import Array, Layout, Partition


class Share(NamedTuple):
    """Packed rows, and where they and their results lie."""

    packed: Packed
    results: Layout


class Reduction(NamedTuple):
    """For run `runs[i]` of the result, entries `cuts[i]` to `cuts[i + 1]` each add a partial to one of its rows."""

    runs: Array
    cuts: Array
    rows: Array
    sources: Array


class Plan(NamedTuple):
    name: str
    columns: Layout
    #: The entries on the tile of their row, which write the result.
    own: Share
    #: The other entries, as pieces of rows, which write partial sums.
    lent: tuple[Share, Reduction] | None


def plan_for(partition: Partition, target: gf.Target) -> Plan:
    name, matrix, rows, columns, entry_tiles, lone_rows = partition
    if entry_tiles is None:
        return Plan(name, columns, Share(pack(matrix, rows.cuts, target, lone_rows), rows), None)

    row = np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))
    at_home = entry_tiles == rows.tile_of_each()[row]
    own_starts = cuts_of(np.bincount(row[at_home], minlength=matrix.shape[0]))
    own = Share(pack(_entries(matrix, at_home, own_starts), rows.cuts, target, lone_rows), rows)
    away = np.flatnonzero(~at_home)
    if not len(away):
        return Plan(name, columns, own, None)

    away = away[np.argsort(entry_tiles[away], kind="stable")]
    tile, row = entry_tiles[away], row[away]
    starts = np.flatnonzero(np.diff(tile, prepend=-1) | np.diff(row, prepend=-1))
    tile, row = tile[starts], row[starts]
    first = np.flatnonzero(np.diff(tile, prepend=-1))
    partials = Layout(None, np.append(first, len(starts)), tile[first])
    lent = Share(pack(_entries(matrix, away, np.append(starts, len(away))), partials.cuts, target, lone_rows), partials)

    # In the order of their tiles, so that on the host one addition seldom waits for the last.
    run = np.searchsorted(rows.cuts, row, "right") - 1
    sources = np.argsort(run, kind="stable")
    run = run[sources]
    first = np.flatnonzero(np.diff(run, prepend=-1))
    local_rows = (row[sources] - rows.cuts[run]).astype(np.uint32)
    reduction = Reduction(run[first], np.append(first, len(run)), local_rows, sources.astype(np.uint32))
    return Plan(name, columns, own, (lent, reduction))


def _entries(matrix: Any, chosen: Array, row_starts: Array) -> Any:
    arrays = matrix.data[chosen], matrix.indices[chosen], row_starts.astype(matrix.indices.dtype)
    return scipy.sparse.csr_array(arrays, shape=(len(row_starts) - 1, matrix.shape[1]))
