"""A profile as plain text."""

from __future__ import annotations

from dataclasses import asdict

from graphflow.report.profile import Profile

_STEPS_SHOWN, _HOLDINGS_SHOWN = 8, 6


def summary(profile: Profile) -> str:
    target, total, memory = profile.target, profile.cycles.total, profile.memory_per_tile
    chips = f"{target.chips} chip{'s' * (target.chips > 1)}"
    lines = [
        f"Modelled on {_printable(target.name)}: {chips}, {target.num_tiles:,} tiles, {target.clock_hz / 1e9:g} GHz",
        f"  time       {_duration(profile.seconds)} ({total:,} cycles)",
    ]
    width = len(f"{total:,}")
    lines += [f"    {k:<9}{n:>{width},}  {n / total:6.1%}" for k, n in asdict(profile.cycles).items() if n]
    lines += [
        f"  exchanged  {profile.exchanged_bytes:,} bytes",
        *[f"  host link  {profile.host_bytes:,} bytes; Overlap hid {profile._hidden:,} cycles"]
        * (profile.host_bytes > 0),
        f"  memory     {memory.max():,} of {target.bytes_per_tile:,} bytes on the fullest tile ({memory.argmax()}); "
        f"tiles in use: {int((memory > target.reserved_bytes).sum()):,}",
    ]
    steps = sorted((step for step in profile._steps if step.cycles.total), key=lambda step: -step.cycles.total)
    if steps:
        rows = [("cycles", "runs", "step", "")]
        rows += [
            (f"{s.cycles.total:,}", f"{s.runs:,}", _printable(s.name), _printable(str(s.source)))
            for s in steps[:_STEPS_SHOWN]
        ]
        a, b, c = (max(len(row[column]) for row in rows) for column in range(3))
        lines += [
            f"  {cycles:>{a}}  {runs:>{b}}  {name:<{c}}  {source}".rstrip() for cycles, runs, name, source in rows
        ]
    if len(steps) > _STEPS_SHOWN:
        lines.append(f"  and {len(steps) - _STEPS_SHOWN:,} cheaper steps")
    if unestimated := sorted({name for step in steps for name in step.unestimated}):
        lines.append(f"The default estimate stands in for codelets with no cycles=: {', '.join(unestimated)}.")
    if profile._assumptions:
        lines.append(f"Estimated without running, assuming that {'; '.join(profile._assumptions)}.")
    return "\n".join(lines)


def out_of_memory(profile: Profile) -> str:
    """The message of a `TileMemoryError`."""
    target, memory = profile.target, profile.memory_per_tile
    tile, limit = int(memory.argmax()), target.bytes_per_tile
    holdings = profile._memory.at_peak(tile)
    rows = [
        (size, _printable(str(held)), _printable(str(held.source or ""))) for size, held in holdings[:_HOLDINGS_SHOWN]
    ]
    if rest := holdings[_HOLDINGS_SHOWN:]:
        rows.append((sum(size for size, _ in rest), "everything else", ""))
    digits, width = len(f"{memory.max():,}"), max(len(what) for _, what, _ in rows)
    over = int((memory > limit).sum())
    lines = [
        f"tile {tile} needs {memory[tile]:,} bytes and has {limit:,} "
        f"({over:,} of {target.num_tiles:,} tiles {'is' if over == 1 else 'are'} over).",
        *(f"  {size:>{digits},}  {what:<{width}}  {source}".rstrip() for size, what, source in rows),
    ]
    room = limit - target.reserved_bytes
    if room <= 0:
        return "\n".join([*lines, f"Raise bytes_per_tile: code and stacks alone take {target.reserved_bytes:,}."])
    largest = next(held for _, held in holdings if held.kind != "code and stacks")
    if largest.kind in ("variable", "constant", "temporary"):
        remedy = f"Spread {largest.name} over more tiles"
    else:
        remedy = "Spread this tile's vertices over more tiles, or map their data where they run"
    chips = -(-int((memory - target.reserved_bytes).sum()) // (room * target.tiles_per_chip))
    if chips > target.chips:
        remedy += f". Even spread evenly, this needs Target.{_printable(target.name)}(chips={chips})"
    return "\n".join([*lines, remedy + "."])


def _duration(seconds: float) -> str:
    unit, scale = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("us", 1e-6)) if seconds >= s), ("ns", 1e-9))
    return f"{seconds / scale:,.4g} {unit}"


def _printable(text: str) -> str:
    """A user's name with its control characters escaped, so that it cannot break a table or steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
