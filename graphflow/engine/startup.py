"""The second half of making an `Engine`: its memory and its executor."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from graphflow.compiler.failures import bounds_error
from graphflow.compiler.schedule import ComputeStep
from graphflow.engine.estimates import Costing
from graphflow.graph.contents import Contents
from graphflow.native.forks import compile_ahead
from graphflow.regions.arrays import ints
from graphflow.runtime.channels import HostChannel
from graphflow.runtime.checked.stepper import CheckedStepper
from graphflow.runtime.cores import core_count, interleave, memory_nodes, usable_cores
from graphflow.runtime.executor import OWN_CODE, Executor, Prices
from graphflow.runtime.stepping import Stepper
from graphflow.runtime.storage import Storage
from graphflow.runtime.tally import FixedCycles


class Runtime(NamedTuple):
    storage: Storage
    channels: dict[str, HostChannel]
    executor: Executor
    threads: int


def prepare() -> None:
    compile_ahead(OWN_CODE, core_count())


def start(graph: Contents, costing: Costing, mode: str, threads: int | None, check_finite: bool) -> Runtime:
    schedule, ranks, watched = costing.schedule, costing.ranks, None
    # Python mode is for stepping up to a fault, and stops at it safely.
    if mode != "python" and (error := next(filter(None, map(bounds_error, schedule.steps)), None)):
        raise error
    if ranks.size == 1:
        storage, make_executor = Storage(schedule), Executor
    else:
        from graphflow.runtime.ranked.executor import RankExecutor
        from graphflow.runtime.ranked.messages import plan_messages, watched_temporaries
        from graphflow.runtime.ranked.share import Share
        from graphflow.runtime.ranked.storage import RankStorage

        share = Share(schedule, ranks)
        messages = plan_messages(schedule, share)
        schedule, watched = share.schedule(schedule), watched_temporaries(schedule, share, messages)
        storage, make_executor = RankStorage(schedule, share), partial(RankExecutor, share=share, messages=messages)  # type: ignore[assignment]
    cores = usable_cores()
    fair = min(ranks.share_of_cores(cores), core_count())
    threads = min(int(threads or fair), len(cores)) if mode == "fast" else 1
    if threads > 1 and ranks.size == 1 and len(nodes := memory_nodes()) > 1:
        interleave(storage.buffers, nodes)
    storage.supply_constants(schedule)
    for view, values in graph.initial_values:
        storage.write(view, values)
    channels = {name: HostChannel(channel, here=not ranks.rank) for name, channel in graph.channels.items()}

    stepper: Stepper | None = None
    if mode == "checked":
        stepper = CheckedStepper(schedule, storage.address, check_finite, watched)
    elif mode == "python":
        stepper = Stepper(schedule, storage.address)
    return Runtime(
        storage, channels, make_executor(schedule, storage, channels, _prices(costing), threads, stepper), threads
    )


def _prices(costing: Costing) -> Prices:
    costs, launch = costing.costs, costing.schedule.target.launch_cycles
    vertices = {}
    for index, (step, cost) in enumerate(zip(costing.schedule.steps, costs, strict=True)):
        if cost.vertices and isinstance(step, ComputeStep):
            number, tile, cycles, multi = cost.vertices
            # What a meter returns takes the place of what the model assumed.
            metered = np.isin(
                number, np.concatenate([group.number[: len(group) * group.metered] for group in step.groups])
            )
            rest = costing.schedule.target.multi_vertex_cycles, cost.compute - launch, step.meters
            vertices[index] = FixedCycles(number, tile, cycles * ~metered, multi, *rest)
    return Prices(ints([(cost.on_tiles, cost.host_in, cost.host_out) for cost in costs]).reshape(-1, 3), vertices)
