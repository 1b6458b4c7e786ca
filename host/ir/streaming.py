"""Takes the weights that do not fit off the tiles, and has each fetched while the ops before its own run.

The tiles hold two batches of fetches at a time: the one in use and the one that is arriving.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

import graphflow as gf
from graphflow.host.ir import nodes
from graphflow.host.ir.fetches import with_fetches
from graphflow.host.ir.function import Function, Node
from graphflow.host.ir.placement.liveness import live_bytes

#: The shares of the tiles that values may fill, in the order in which they are tried. Steps need buffers too.
FILLS = 0.75, 0.55, 0.3
#: A batch takes at most this much of what may be filled, and is never held below this much.
_LARGEST_BATCH, _SMALLEST_BATCH = 1 / 6, 1 / 48
#: The smallest weights stay, up to this much, however full the tiles are: a transfer's latency is all that they cost.
_ALWAYS_KEPT = 1 / 32

T = TypeVar("T")


class Streaming(NamedTuple):
    #: It lacks the parameters that are streamed.
    function: Function
    #: The bytes of a batch.
    batch: int


def streams(target: gf.Target, stream_weights: bool | None) -> bool:
    if stream_weights is not None and not isinstance(stream_weights, bool | np.bool_):
        raise gf.GraphError(f"stream_weights is True, False, or None for where there is DRAM, not {stream_weights!r}.")
    return bool(target.dram_channels if stream_weights is None else stream_weights)


def first_that_fits(fills: list[float | None], build: Callable[[float | None], T], check: Callable[[T], object]) -> T:
    """`check` compiles what was built. The last is not checked, and so fails where it is used."""
    for fill in fills[:-1]:
        try:
            check(built := build(fill))
            return built
        except gf.TileMemoryError:
            continue
    return build(fills[-1])


def streamed(
    function: Function, target: gf.Target, fill: float, donated: Collection[Node], changed: Collection[Node]
) -> Streaming:
    """As many weights stay as leave that share of the tiles filled, the smallest first."""
    room = fill * target.usable_bytes * target.num_tiles
    weights = sorted(_weights(function, changed), key=lambda node: node.nbytes)
    others = max(live_bytes(function, donated).values(), default=0) - sum(node.nbytes for node in weights)
    batch = max(8, int(np.clip((room - others) / 2, _SMALLEST_BATCH * room, _LARGEST_BATCH * room)))
    spare = max(room - others - 2 * batch, _ALWAYS_KEPT * room)
    held = itertools.accumulate(node.nbytes for node in weights)
    remote = [node for node, total in zip(weights, held, strict=True) if total > spare]
    return Streaming(with_fetches(function, target, batch, remote) if remote else function, batch)


def _weights(function: Function, changed: Collection[Node]) -> list[Node]:
    """The parameters and constants that are only read."""
    pinned = {*changed, *function.results}
    for node in function.parameters:
        pinned.update((node, node.beside) if isinstance(node, nodes.Parameter) and node.beside else ())
    for node in function.walk():
        own = node.inputs[: len(node.inputs) - len(nodes.captured_by(node))]
        pinned.update(own if node.regions else own[:1] if node.overwrites else ())
    stored = (*function.parameters, *(node for node in function.walk() if isinstance(node, nodes.Constant)))
    return [node for node in stored if node.size and node not in pinned and nodes.splat_of(node) is None]


def fetched_ahead(function: Function, batch: int) -> Function:
    """Gathers the fetches into batches of about that many bytes. Each starts as the one before is first used."""
    #: The fetches of each batch, and the position of its first user.
    batches: list[tuple[list[Node], int]] = []
    seen, held = set[Node](), math.inf
    for position, node in enumerate(function.nodes):
        if own := [x for x in dict.fromkeys(node.inputs) if isinstance(x, nodes.Fetch) and x not in seen]:
            seen.update(own)
            if (held := held + (nbytes := sum(x.nbytes for x in own))) > batch:
                batches.append(([], position))
                held = nbytes
            batches[-1][0].extend(own)
    starting: dict[int, list[Node]] = {}
    new: dict[Node, Node] = {node: node for node in function.parameters}
    for number, (fetches, _) in enumerate(batches):
        new |= {x: x.replaced(batch=number) for x in fetches}
        starting.setdefault(batches[number - 1][1] if number else 0, []).extend(new[x] for x in fetches)

    def ordered() -> Iterator[Node]:
        for position, node in enumerate(function.nodes):
            yield from starting.get(position, ())
            if not isinstance(node, nodes.Fetch):
                regions = tuple(fetched_ahead(region, batch) for region in node.regions)
                new[node] = node.replaced(inputs=tuple(new[x] for x in node.inputs), regions=regions)
                yield new[node]

    return Function(function.parameters, tuple(ordered()), tuple(new[x] for x in function.results))
