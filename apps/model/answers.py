"""Does a model fit, how fast is it, and which modules cost most: from its profile, as lines and as JSON."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import graphflow as gf
from graphflow.apps.files.errors import counted
from graphflow.host import Pipeline

_MODULES_SHOWN = 12
_NUMBER = re.compile(r"(?<=\.)\d+(?![^.])")


class Module(NamedTuple):
    """Like layers are one, with `*` for their numbers."""

    path: str
    copies: int
    cycles: int
    children: list[Module]


def module_tree(profile: gf.Profile) -> list[Module]:
    """The outermost modules, the costliest first. Each one's cycles include its children's, and no host link."""
    roots, known, outer = list[Module](), dict[str, Module](), set[str]()
    for depth in range(1, max((path.count(".") for path in profile.cycles_by_module()), default=0) + 2):
        alike: dict[str, list[int]] = defaultdict(list)
        for path, cycles in profile.cycles_by_module(depth).items():
            if path not in outer:
                outer.add(path)
                alike[_NUMBER.sub("*", path)].append(cycles.total - cycles.host)
        parents = sorted(known, key=len, reverse=True)
        for path, totals in sorted(alike.items(), key=lambda item: -sum(item[1])):
            parent = next((known[each] for each in parents if path.startswith(f"{each}.")), None)
            known[path] = Module(path, len(totals), sum(totals), [])
            (parent.children if parent else roots).append(known[path])
    return roots


def costliest(profile: gf.Profile) -> list[tuple[int, str, Module]]:
    """Rows of a tree: the depth, the name within its parent, and the module. An only child takes its parent's row."""

    def rows(modules: list[Module], depth: int, outer: str) -> Iterator[tuple[int, str, Module]]:
        for module in modules:
            while module.children and module.children[0].cycles == module.cycles:
                module = module.children[0]
            yield depth, module.path.removeprefix(outer) or "(no module)", module
            yield from rows(module.children, depth + 1, f"{module.path}.")

    every = list(rows(module_tree(profile), 0, ""))
    shown = sorted(sorted(range(len(every)), key=lambda n: -every[n][2].cycles)[:_MODULES_SHOWN])
    return [every[n] for n in shown if every[n][2].cycles]


def answers(
    profile: gf.Profile, fewest: bool, pipeline: Pipeline | None, steps: int | None
) -> tuple[dict[str, Any], list[str]]:
    """`steps` is for generation: how often the model ran."""
    target, total = profile.target, max(1, profile.cycles.total - profile.cycles.host)
    seconds = pipeline.seconds if pipeline else profile.seconds
    latency = pipeline.latency if pipeline else seconds / (steps or 1)
    share = profile.flops / seconds / profile.peak_flops_per_second if seconds else 0.0
    rows, full = costliest(profile), profile.memory_per_tile.max() / target.bytes_per_tile
    keys: dict[str, Any] = {"latency": latency, "share_of_peak": share}
    keys["modules"] = [{"path": each.path, "copies": each.copies, "cycles": each.cycles} for *_, each in rows]
    chips = f"{counted(target.chips, 'chip')} of {target.name}" + ", the fewest that hold it" * fewest
    each = " a micro-batch" if pipeline else "" if steps is None else " a token"
    lines = [
        f"Fits        on {chips}; the fullest tile is {full:.0%} full",
        f"Latency     {_time(latency)}{each}, modelled",
    ]
    if pipeline:
        keys["pipeline"] = _pipeline_keys(pipeline)
        lines.append(
            f"Throughput  {_rate(pipeline.throughput)} examples/s over the batch, which takes {_time(seconds)}; "
            f"{_rate(pipeline.steady_throughput)} with the pipeline full"
        )
    rate = f"{'at least ' * (not profile.all_flops)}{share:.{1 + 2 * (share < 0.01)}%}"
    lines += [f"Arithmetic  {rate} of the peak of {profile.peak_flops_per_second / 1e12:,.4g} TFLOP/s"]
    lines += _stages(pipeline) if pipeline else []
    lines += [f"Costliest modules{',' * bool(each)}{each}"] * bool(rows)
    runs = pipeline.micro_batches if pipeline else steps or 1
    for depth, name, module in rows:
        copies, time = f"  x {module.copies:,}" * (module.copies > 1), _time(module.cycles / runs / target.clock_hz)
        lines.append(f"  {module.cycles / total:6.1%}  {time:>9}  {'  ' * depth}{name}{copies}")
    if pipeline:
        lines += ["", "The profile below adds up the stages, as if they took turns, and the host link."]
    return keys, lines


def _pipeline_keys(pipeline: Pipeline) -> dict[str, Any]:
    names = "micro_batches seconds throughput steady_throughput bottleneck exchange_cycles host_cycles caveats"
    stages = zip(pipeline.stage_chips, pipeline.stage_cycles, pipeline.stage_modules, strict=True)
    listed = [{"chips": list(chips), "cycles": cycles, "first": a, "last": b} for chips, cycles, (a, b) in stages]
    return {name: getattr(pipeline, name) for name in names.split()} | {"stages": listed}


def _stages(pipeline: Pipeline) -> list[str]:
    hz = pipeline.target.clock_hz
    lines = [f"Stages, for each of {counted(pipeline.micro_batches, 'micro-batch', 'micro-batches')}"]
    stages = zip(pipeline.stage_chips, pipeline.stage_cycles, pipeline.stage_modules, strict=True)
    for number, (chips, cycles, (first, last)) in enumerate(stages):
        where = f"chips {chips[0]}-{chips[-1]}" if chips[1:] else f"chip {chips[0]}"
        slowest = ", the slowest" * (number == pipeline.bottleneck)
        lines.append(f"  {where:<11} {_time(cycles / hz):>9}  {first} to {last}{slowest}")
    if pipeline.exchange_cycles > 0:
        lines.append(f"  {'links':<11} {_time(pipeline.exchange_cycles / hz):>9}  between rounds")
    return [*lines, *(f"  {caveat}" for caveat in pipeline.caveats)]


def _time(seconds: float) -> str:
    unit, scale = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3)) if seconds >= s), ("us", 1e-6))
    return f"{seconds / scale:,.4g} {unit}"


def _rate(examples: float) -> str:
    return f"{examples:,.0f}" if examples >= 100 else f"{examples:.3g}"
