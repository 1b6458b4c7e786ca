"""Breadth-first search."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import graphflow as gf
from graphflow.apps.graphs.allreduce import Reducer, Status
from graphflow.apps.graphs.distribution import (
    Shares,
    footprints,
    local_ends,
    row_per_tile,
    run_starts,
    spread_constant,
    tiles_for,
    tiles_within_slack,
)
from graphflow.apps.graphs.edges import Edges, edges_of
from graphflow.apps.jobs.job import Job, Settings, run_job
from graphflow.codelets.bfs import NODES, UNREACHED, advance, expand, next_level, reset_level, start_search
from graphflow.host.ops.cuts import Ints, ceil_div
from graphflow.host.ops.placement import map_between, step_cycles, superstep

#: With this many fans on each tile, visiting the tiles is a small part of the host's work.
_FANS_A_TILE = 1024
#: Assumed for a typical level: the busiest tile's cycles for each of its fans, and for each of its words.
_FAN_CYCLES, _WORD_CYCLES = 4, 64
#: A fan takes the most memory when it is alone in its block. A word's is mostly its distances.
_FAN_BYTES, _WORD_BYTES = 45, 4 * NODES + 40


@dataclass(frozen=True)
class BfsResult:
    #: The number of edges from the source to each of `nodes`, or -1 if there is no path.
    distances: NDArray[np.int32]
    nodes: Sequence[Hashable]
    profile: gf.Profile
    #: Host time to build, compile, write, run and read_back.
    seconds: dict[str, float]
    threads: int

    @property
    def reached(self) -> int:
        """How many nodes have a distance, counting the source."""
        return int((self.distances != UNREACHED).sum())

    @property
    def depth(self) -> int:
        return int(self.distances.max())

    def by_node(self) -> dict[Hashable, int]:
        """The distance of every node, by its label."""
        return dict(zip(self.nodes, self.distances.tolist(), strict=True))


def breadth_first_search(
    graph: Any,
    source: Hashable = 0,
    *,
    reducer: Reducer = "tuned",
    settings: Settings | None = None,
    host_slack: float | None = None,
) -> BfsResult:
    """The distance of every node from `source`, in a networkx graph or a matrix whose entry (i, j) is an edge i → j."""
    edges = edges_of(graph)
    number = edges.number_of(source)
    with run_job(lambda g: build_search(g, edges, number, reducer), Settings.of(settings, host_slack)) as done:
        return BfsResult(done.outputs["distances"], edges.nodes, done.profile, done.seconds, done.engine.threads)


def build_search(graph: gf.Graph, edges: Edges, source: int, reducer: Reducer = "tuned") -> Job:
    """Each level is two supersteps and a reduction. The job can be run again from another source."""
    nodes = len(edges.nodes)
    words = ceil_div(nodes, NODES)
    fan_words, fan_tails, fans = _fans(edges)
    count = tiles_for(graph.target, len(fans) // _FANS_A_TILE, len(fans) * _FAN_BYTES + words * _WORD_BYTES)

    def level(tiles: Ints) -> NDArray[np.float64]:
        target, own = graph.target, len(fans) / tiles
        expanding = step_cycles(target, tiles, _FAN_CYCLES * own, 8 * np.minimum(words, own / NODES + 1))
        return expanding + step_cycles(target, tiles, _WORD_CYCLES * words / tiles, 8) + Status.cycles(target, tiles)

    count = tiles_within_slack(graph, "breadth_first_search", count, len(fans), level)
    shares = Shares(fan_words, words, count, _WORD_BYTES // _FAN_BYTES)
    tiles, workers = shares.tiles, graph.target.workers

    start, depth = row_per_tile(graph, np.int32, (1,), "source")[0], graph.add_variable(np.int32, (), "level")
    graph.set_tile_mapping(depth, counter := min(len(tiles), graph.target.num_tiles - 1))
    frontier, unseen = (graph.add_variable(np.uint64, words, name) for name in ("frontier", "unseen"))
    distances = graph.add_variable(np.int32, (words, NODES), "distances")
    found = graph.add_variable(np.uint64, len(shares.piece_rows), "found")
    status = Status(graph, len(tiles), reducer)
    state = {
        "frontier": map_between(graph, frontier, shares.row_cuts),
        "unseen": map_between(graph, unseen, shares.row_cuts),
        "distances": map_between(graph, distances, shares.row_cuts),
    }

    starting, expanding = map(graph.add_compute_set, ("start_search", "expand"))
    graph.add_vertices(starting, start_search, tiles, source=start, first_word=shares.row_cuts[:-1], **state)
    graph.add_vertices(
        expanding,
        expand,
        tiles,
        unseen=unseen.slices(shares.first_rows, shares.row_cuts[1:]),
        found=map_between(graph, found, shares.piece_cuts),
        workers=workers,
        **_blocks(graph, shares, fan_tails, fans, frontier),
    )
    graph.add_vertex(starting, reset_level, counter, level=depth)
    graph.add_vertex(expanding, next_level, counter, level=depth)
    found_cuts = np.searchsorted(shares.piece_rows, shares.row_cuts)
    found_ends = local_ends(shares.piece_rows, shares.row_cuts)
    advancing = superstep(
        graph,
        "advance",
        advance,
        tiles,
        found=found.split(found_cuts[1:-1]),
        found_ends=spread_constant(graph, found_ends, np.uint32, "found ends", shares.row_cuts),
        level=depth,
        status=status.words,
        workers=workers,
        **state,
    )
    main = gf.Sequence(gf.Execute(starting), status.loop(gf.Execute(expanding), advancing))
    return Job({"main": main}, {start: source}, {"distances": distances.flatten()[:nodes]})


def _bits(nodes: NDArray[Any]) -> NDArray[np.uint64]:
    return np.uint64(1) << (nodes % NODES).astype(np.uint64)


def _fans(edges: Edges) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The word that each fan leads into, the node that it leads from, and its mask, in that order."""
    keys = edges.heads // NODES * len(edges.nodes) + edges.tails
    order = np.argsort(keys, kind="stable")
    starts = run_starts(keys[order])
    words, tails = np.divmod(keys[order[starts]], len(edges.nodes))
    return words, tails, np.bitwise_or.reduceat(_bits(edges.heads[order]), starts)


def _blocks(
    graph: gf.Graph, shares: Shares, tails: NDArray[Any], fans: NDArray[Any], frontier: gf.Tensor
) -> dict[str, Any]:
    """The fields of `expand` that depend on a tile's edges."""
    starts = run_starts(shares.entry_pieces, tails // NODES)
    cuts, words = np.searchsorted(starts, shares.entry_cuts), tails[starts] // NODES
    fan_blocks = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(fans)))
    tile = np.repeat(np.arange(len(cuts) - 1), np.diff(cuts))
    tile, sources = np.divmod(np.unique(tile * frontier.size + words), frontier.size)
    constants = {
        "source_words": (sources, np.uint32, np.searchsorted(tile, np.arange(len(cuts)))),
        "block_ends": (local_ends(shares.entry_pieces[starts], shares.piece_cuts), np.uint32, shares.piece_cuts),
        "block_words": (words, np.uint32, cuts),
        "block_sources": (np.bitwise_or.reduceat(_bits(tails), starts), np.uint64, cuts),
        "block_targets": (np.bitwise_or.reduceat(fans, starts), np.uint64, cuts),
        "fan_ends": (local_ends(fan_blocks, cuts), np.uint32, cuts),
        "fan_bits": (tails % NODES, np.uint8, shares.entry_cuts),
        "fans": (fans, np.uint64, shares.entry_cuts),
    }
    fields = {name: spread_constant(graph, values, dtype, name, at) for name, (values, dtype, at) in constants.items()}
    return {"frontier": footprints(frontier, (words, cuts)), **fields}
