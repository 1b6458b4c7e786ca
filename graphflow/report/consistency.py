"""Whether the parts of a profile that was read from a file agree with each other."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable

import numpy as np

from graphflow.model.routes import link_shape
from graphflow.regions.arrays import starts_of
from graphflow.report.data import Exchange, ProfileData, StepTiles
from graphflow.report.links import moving_cycles
from graphflow.report.profile import Profile
from graphflow.report.records import Cycles, StepRecord

#: The limit on the rows of one exchange.
MOST_ROWS = 1 << 26


def check_consistent(data: ProfileData, total: Cycles, exchanges: Iterable[Exchange]) -> None:
    """Raises a ValueError that names the first fault. `exchanges` are all those that the steps may refer to."""
    _check_references(data)
    _check_sums(data, total, {id(exchange): _bytes_of(exchange, data.target.num_tiles) for exchange in exchanges})
    for key in "step_links", "step_dram":
        named = [index for index, _ in getattr(data, key)]
        if named != sorted(set(named)) or not all(0 <= index < len(data.steps) for index in named):
            raise ValueError(f"{key} is out of order, or names a step that is not there")
    _check_dram(data)
    _check_links(data)


def _check_references(data: ProfileData) -> None:
    steps, allocations = len(data.steps), len(data.allocations)
    if len(data.step_tiles) != steps or len(data.allocation_tiles) != allocations or not allocations:
        raise ValueError("step_tiles or allocation_tiles does not have one entry for each step or allocation")
    for index, (step, tiles) in enumerate(zip(data.steps, data.step_tiles, strict=True)):
        named = [*step.reads, *step.writes, *(variable for field in step.fields for variable in field.variables)]
        if step.index != index or max(named, default=0) >= allocations:
            raise ValueError(f"step {index} is out of order, or names an allocation that is not there")
        if len(tiles.busy if tiles else ()) != len(step.codelets):
            raise ValueError(f"step {index} does not have tile figures for each of its codelets")
    codelets = [(step.index, place) for step in data.steps for place in range(len(step.codelets))]
    if [(record.step, record.codelet) for record in data.work] != codelets:
        raise ValueError("work does not have one entry for each codelet of each step")
    if any(not 0 <= index < steps for index, _ in data.remarks):
        raise ValueError("a remark names a step that is not there")
    for index, allocation in enumerate(data.allocations):
        ends = [end for stretch in allocation.live or () for end in stretch]
        if allocation.index != index or ends != sorted(set(ends)) or max(ends, default=0) > steps:
            raise ValueError(f"allocation {index} is out of order, or is live at steps that are not there")
    for index, node in enumerate(data.program):
        wanted = {"program": 1, "step": 0, "repeat": 2, "while": 2}.get(node.kind, len(node.children))
        if not len(node.children) == len(node.visits) == wanted or any(child >= index for child in node.children):
            raise ValueError(f"node {index} of the program has the wrong children")
        if (node.kind == "step") != (node.step is not None) or (node.step is not None and node.step >= steps):
            raise ValueError(f"node {index} of the program names a step that is not there")
    if data.peak_step.runs[1].max() >= max(steps, 1):
        raise ValueError("peak_step names a step that is not there")


def _bytes_of(exchange: Exchange, tiles: int) -> int:
    if max(exchange.packed[:2]) > MOST_ROWS:
        raise ValueError(f"an exchange has more than the limit of {MOST_ROWS:,} rows")
    try:
        owner, size, user, first, length = flows = exchange.flows()
    except (zlib.error, ValueError) as error:
        raise ValueError(f"an exchange cannot be unpacked: {error}") from None
    highest = tiles - 1, 1 << 40, tiles - 1, len(owner), len(owner)
    if (
        any(((c < 0) | (c > most)).any() for c, most in zip(flows, highest, strict=True))
        or (first + length > len(owner)).any()
    ):
        raise ValueError("an exchange names a tile or a piece that is not there")
    before = starts_of(size)
    return int((before[first + length] - before[first]).sum()) if len(user) else 0


def _check_sums(data: ProfileData, total: Cycles, moved: dict[int, int]) -> None:
    """A changed digit still parses, so the parts are checked against their totals."""
    for step, tiles in zip(data.steps, data.step_tiles, strict=True):
        if step.codelets and sum((codelet.cycles for codelet in step.codelets), Cycles()) != step.cycles:
            raise ValueError(f"the cycles of the codelets of step {step.index} do not add up to its own")
        exchanges = tiles.exchanges if tiles else ()
        if step.runs * sum(moved[id(exchange)] for exchange, _ in exchanges) != step.exchanged_bytes:
            raise ValueError(f"the exchanges of step {step.index} do not add up to its exchanged_bytes")
        if max(step.overhead_cycles, step.crossing_cycles) > step.cycles.total or (step.cycles.total and not step.runs):
            raise ValueError(f"step {step.index} has cycles that its runs do not account for")
        by_field = [(field.copy_cycles, field.exchange_cycles, field.exchanged_bytes) for field in step.fields]
        own = [step.cycles.copy, step.cycles.exchange, step.exchanged_bytes]
        if by_field and [*map(sum, zip(*by_field, strict=True))] != own:
            raise ValueError(f"the fields of step {step.index} do not add up to its own figures")
        if tiles:
            _check_tiles(step, tiles)
    for record in data.work:
        codelet = data.steps[record.step].codelets[record.codelet]
        if sum(each.cycles for each in record.operations) != codelet.cycles.compute:
            raise ValueError(f"the operations of a codelet of step {record.step} do not add up to its compute cycles")
    if sum((step.cycles for step in data.steps), Cycles()) != total:
        raise ValueError("the cycles of its steps do not add up to its total")
    for allocation, held in zip(data.allocations, data.allocation_tiles, strict=True):
        if held.total != allocation.bytes:
            raise ValueError(f"the tiles' bytes of allocation {allocation.index} do not add up to its own")
    by_kind = Profile(data).memory_by_kind()
    if not np.array_equal(sum(by_kind.values()), data.peak_bytes.dense()):
        raise ValueError("its allocations do not add up to peak_bytes")


def _check_tiles(step: StepRecord, tiles: StepTiles) -> None:
    parts = {"compute": tiles.compute, "copy": tiles.copy, "exchange": tiles.exchange}
    if any(totals.times not in (1, step.runs) for totals in (*parts.values(), tiles.sent, tiles.received, *tiles.busy)):
        raise ValueError(f"the tiles of step {step.index} do not run as often as it does")
    for part, totals in parts.items():
        if int(totals.values.runs[1].max()) * totals.times > getattr(step.cycles, part):
            raise ValueError(f"a tile spends more on {part} in step {step.index} than the step does")
    if not tiles.sent.total <= tiles.received.total == step.exchanged_bytes:
        raise ValueError(f"the tiles' bytes in step {step.index} do not add up to its exchanged_bytes")
    if [totals.total for totals in tiles.busy] != [codelet.busy_cycles for codelet in step.codelets]:
        raise ValueError(f"the tiles of step {step.index} do not add up to its codelets' busy_cycles")


def _check_dram(data: ProfileData) -> None:
    by_tile = dict(data.step_dram)
    for step in data.steps:
        if step.index in by_tile and (step.kind != "transfer" or step.host_bytes or not data.target.dram_channels):
            raise ValueError(f"step_dram names step {step.index}, which is no transfer to or from DRAM")
        moved = step.runs * by_tile[step.index].total if step.index in by_tile else 0
        # A tile sends an element once, however often the tensor that is stored repeats it.
        if moved != step.dram_bytes and (step.writes or not 0 < moved < step.dram_bytes):
            raise ValueError(f"the tiles' bytes in step {step.index} do not add up to its dram_bytes")


def _check_links(data: ProfileData) -> None:
    links, loads = math.prod(link_shape(data.target)) if data.target.grid else None, dict(data.step_links)
    if any(sum(each.runs[0].tolist()) != links for each in set(loads.values())):
        raise ValueError("an entry of step_links does not cover the target's links")
    most = {each: int(each.runs[1].max()) for each in set(loads.values())}
    for step in data.steps:
        moving = moving_cycles(step)
        on_link = step.runs * most[loads[step.index]] if step.index in loads else 0
        if step.contention_cycles > moving * bool(on_link):
            raise ValueError(f"step {step.index} has contention_cycles that its links do not account for")
        if on_link > (moving + 1) * data.target.link_bytes_per_cycle * (1 + 1e-9):
            raise ValueError(f"a link carries more in step {step.index} than it has time for")
