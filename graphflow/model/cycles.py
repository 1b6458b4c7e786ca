"""The cycles of one execution of each step."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from graphflow.compiler.schedule import ByTile, ComputeStep, CopyStep, Schedule, Step, TestStep, Traffic, TransferStep
from graphflow.model.exchange import exchange_cost
from graphflow.model.vertices import VertexCycles, tile_cycles, vertex_cycles
from graphflow.target import Target


@dataclass(frozen=True, eq=False)
class StepCost:
    """`compute` leaves out whatever the codelets return."""

    compute: int = 0
    copy: int = 0
    exchange: int = 0
    sync: int = 0
    host_in: int = 0
    host_out: int = 0
    exchanged_bytes: int = 0
    host_bytes: int = 0
    #: Kept for a step whose codelets return cycles, because the executor has to add those up.
    vertices: VertexCycles | None = None

    @property
    def on_tiles(self) -> int:
        return self.compute + self.copy + self.exchange + self.sync


def step_costs(schedule: Schedule) -> tuple[StepCost, ...]:
    return tuple(_cost(step, traffic, schedule) for step, traffic in zip(schedule.steps, schedule.traffic, strict=True))


def _cost(step: Step, traffic: Traffic, schedule: Schedule) -> StepCost:
    target, owners = schedule.target, schedule.placement.owners
    if isinstance(step, TestStep):
        # Every tile has to learn the value before any can go on.
        sync = target.sync_cycles if target.chips == 1 else target.chip_sync_cycles
        return StepCost(sync=sync + target.exchange_latency_cycles)
    if isinstance(step, TransferStep):
        nbytes = step.channel.size * step.channel.dtype.itemsize
        cycles = _transfer_cycles(nbytes, traffic.transferred, target)
        return StepCost(host_in=cycles * step.inward, host_out=cycles * (not step.inward), host_bytes=nbytes)
    if not isinstance(step, ComputeStep | CopyStep):
        return StepCost()

    moves = [traffic.received, *[traffic.written_back] * bool(len(traffic.written_back))]
    exchanges = [exchange_cost(moved, owners, target) for moved in moves]
    copy_in = _copy_cycles((staging.copied_in for staging in traffic.staging), target)
    copy_out = _copy_cycles((staging.copied_out for staging in traffic.staging), target)
    compute, kept = 0, None
    if isinstance(step, ComputeStep):
        vertices = vertex_cycles(step, target)
        compute = target.launch_cycles + int(tile_cycles(vertices, target).max())
        kept = vertices if step.returns_cycles else None
    return StepCost(
        compute=compute,
        copy=copy_in + copy_out,
        exchange=sum(exchange.cycles for exchange in exchanges),
        sync=sum(exchange.sync for exchange in exchanges),
        exchanged_bytes=sum(int(moved.size.sum()) for moved in moves),
        vertices=kept,
    )


def _copy_cycles(copies: Iterable[ByTile], target: Target) -> int:
    copied = np.zeros(target.num_tiles, np.int64)
    for tile, amount in copies:
        copied[tile] += amount
    return math.ceil(int(copied.max()) / target.copy_bytes_per_cycle)


def _transfer_cycles(nbytes: int, by_tile: ByTile, target: Target) -> int:
    on_link = nbytes / target.host_link_bytes_per_second * target.clock_hz
    on_tile = int(by_tile.amount.max(initial=0)) / target.exchange_bytes_per_cycle
    return math.ceil(target.host_link_latency_seconds * target.clock_hz + max(on_link, on_tile))
