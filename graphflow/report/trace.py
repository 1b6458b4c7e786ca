"""The timeline in Chrome's trace event format. Times are modelled microseconds."""

from __future__ import annotations

import json
from typing import Any

from graphflow.report.profile import Profile
from graphflow.report.timeline import timeline

_TRACKS = {"steps": 1, "phases": 2, "host link": 3}


def trace(profile: Profile) -> str:
    target = profile.target

    def slice_of(track: str, name: str, category: str, start: float, end: float, **args: Any) -> dict[str, Any]:
        # Viewers keep whole nanoseconds, and drop a slice that then overlaps its neighbour.
        first, last = (round(cycles / target.clock_hz * 1e9) for cycles in (start, end))
        times = {"ts": first / 1e3, "dur": (last - first) / 1e3}
        return {"name": name, "cat": category, "ph": "X", "pid": 1, "tid": _TRACKS[track], **times, "args": args}

    events: list[dict[str, Any]] = [
        {"name": "process_name", "ph": "M", "pid": 1, "args": {"name": f"{target.name} (modelled time)"}},
        *(
            {"name": "thread_name", "ph": "M", "pid": 1, "tid": n, "args": {"name": name}}
            for name, n in _TRACKS.items()
        ),
    ]
    fullest, _ = profile.liveness()
    link_free = 0.0
    for index, start, length, runs in timeline(profile):
        step, end = profile.steps[index], start + length
        name = step.name if abs(runs - 1) < 1e-9 else f"{step.name} ×{runs:,.6g}"
        share = runs / step.runs
        args = {
            "source": str(step.source),
            "runs": runs,
            "cycles": length,
            "exchanged_bytes": step.exchanged_bytes * share,
        }
        if step.kind == "transfer":
            events.append(slice_of("host link", name, step.kind, max(start, link_free), end, **args))
            link_free = end
            continue
        events.append(slice_of("steps", name, step.kind, start, end, **args))
        memory = {"bytes": int(fullest[index])}
        events.append({"name": "fullest tile", "ph": "C", "pid": 1, "ts": events[-1]["ts"], "args": memory})
        for phase in ("sync", "exchange", "copy", "compute"):
            if cycles := getattr(step.cycles, phase) * share:
                events.append(slice_of("phases", phase, phase, start, min(start + cycles, end)))
                start += cycles
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}) + "\n"
