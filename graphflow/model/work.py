"""What a group of vertices does for its cycles: its operations, its arithmetic, and the least that they could take."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache

import numpy as np

from graphflow.codelet.counting.analysis import Charge
from graphflow.compiler.counts import price_of
from graphflow.compiler.schedule import Count, Group
from graphflow.dtypes import as_dtype, is_float, is_half
from graphflow.model.vertices import stated_for
from graphflow.regions.arrays import Array, totals
from graphflow.source import SourceLine
from graphflow.target import Target
from graphflow.target.operations import CONTROL

_MOVES = ("load", "store")
#: Operations on floats that are not counted as FLOPs.
_NO_ARITHMETIC = {
    *CONTROL,
    *_MOVES,
    *["cast", "convert", "where", "negative", "absolute", "fabs", "copysign", "signbit"],
    *["minimum", "maximum", "fmin", "fmax", "clip"],
    *["less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isnan", "isinf", "isfinite"],
}
_EMULATED = ("float64", "int64")


def counters_of(count: Count) -> Array:
    """Over all the vertices and workers, for one execution."""
    return np.bincount(count.kind, minlength=len(count.counts)) @ count.counts.sum(axis=1, dtype=np.float64)


def cycles_by_operation(group: Group, counters: Array, target: Target) -> dict[tuple[SourceLine, str], float]:
    """Worker cycles, by line and by the name that a profile gives the operation."""
    assert group.count is not None
    spent: dict[tuple[SourceLine, str], float] = defaultdict(float)
    for charge in group.count.analysis.charges:
        plain = charge.operation in (*CONTROL, *_MOVES)
        name = charge.operation if plain else f"{charge.dtype} {charge.operation.replace('fma', 'multiply-add')}"
        spent[charge.source, name] += price_of(charge, group.codelet, target) * counters[charge.counter]
    return spent


def counted_flops(count: Count, counters: Array) -> int:
    return round(sum(_flops(charge) * counters[charge.counter] for charge in count.analysis.charges))


def float_dtype(group: Group) -> str:
    """The dtype whose peak rate applies: that of the narrowest floats that it reads, or else writes."""
    floats = [access for access in group.fields.values() if is_float(access.dtype)]
    narrowest = min(floats, key=lambda access: (not access.reads, access.dtype.itemsize), default=None)
    return "float32" if narrowest is None else "float16" if is_half(narrowest.dtype) else narrowest.dtype.name


def emulated_dtypes(group: Group, target: Target) -> tuple[str, ...]:
    """Those that its code works in; or if that was not read, those whose slowdown its stated cycles follow."""
    if group.count:
        return tuple(name for name in _EMULATED if any(each.dtype == name for each in group.count.analysis.charges))
    formula = group.codelet._cycles
    if formula is None or "target" not in formula.wants or not len(group):
        return ()
    vertex = int(sum((_touched(group, name) for name in group.fields), np.zeros(len(group))).argmax())
    cycles = stated_for(group, vertex, formula, target)
    return tuple(name for name in _EMULATED if stated_for(group, vertex, formula, _slower(target, name)) != cycles)


def below_peak(group: Group, claimed: Array, target: Target) -> tuple[int, int, int] | None:
    """If a vertex states fewer cycles than any code for its work could take: the worst, and the two figures."""
    codelet, count = group.codelet, group.count
    if codelet._cycles is None or codelet._returns_cycles or count is None or not count.finished.all():
        return None
    least = np.floor(_least_cycles(group, count, target))
    vertex = int((least - claimed).argmax())
    return (vertex, int(claimed[vertex]), int(least[vertex])) if least[vertex] > claimed[vertex] else None


def _least_cycles(group: Group, count: Count, target: Target) -> Array:
    """Tuned code may pair every multiplication with an addition on the matrix unit, keep in registers whatever it has
    loaded once, and in each cycle load two vectors, store one and compute. It has float64 only if its data does."""
    certain = count.counts.sum(axis=1, dtype=np.float64) * count.analysis.certain
    dtype = float_dtype(group)
    narrow = "float16" if dtype == "float16" else "float32"
    lanes = max(1, target.vector_bytes // as_dtype(narrow).itemsize)
    sums: dict[str, Array] = defaultdict(lambda: np.zeros(len(certain)))
    for charge in count.analysis.charges:
        amount, name = charge.amount * certain[:, charge.counter], charge.operation
        if name in _MOVES:
            sums[name] += amount * as_dtype(charge.dtype).itemsize
        elif charge.dtype == dtype == "float64" and _flops(charge):
            sums["slow"] += amount * target.cycles_of("add", "float64")
        elif name in ("multiply", "fma", "add", "subtract") and _flops(charge):
            sums["multiply"] += amount * (name in ("multiply", "fma"))
            sums["add"] += amount * (name != "multiply")
        elif _flops(charge):
            # A division may become a multiplication, and a function a short polynomial.
            ways = name, "multiply" if name in ("divide", "reciprocal") else "exp"
            sums["slow"] += amount * min(target.cycles_of(way, narrow, vectorised=True) for way in ways)
    pairs = np.minimum(sums["multiply"], sums["add"])
    matrix_rate = target.matrix_flops_per_cycle(dtype)
    arithmetic = 2 * pairs / max(matrix_rate, 2 * lanes) + abs(sums["multiply"] - sums["add"]) / lanes + sums["slow"]

    def moving(way: str, names: list[str]) -> Array:
        held = sum((_touched(group, name) for name in names), np.zeros(len(group)))
        return np.minimum(sums[way][count.kind], held) / target.vector_bytes

    loads = moving("load", [name for name, access in group.fields.items() if access.reads]) / 2
    stores = moving("store", [name for name, access in group.fields.items() if access.writes])
    return np.maximum.reduce([arithmetic[count.kind], loads, stores]) / (target.workers if group.codelet._multi else 1)


def _flops(charge: Charge) -> float:
    arithmetic = charge.dtype.startswith("float") and charge.operation not in _NO_ARITHMETIC
    return arithmetic * charge.amount * (2 if charge.operation == "fma" else 1)


def _touched(group: Group, name: str) -> Array:
    return totals(group.fields[name].vertex, group.fields[name].touched_bytes, len(group))


@lru_cache(maxsize=16)
def _slower(target: Target, dtype: str) -> Target:
    field = f"{dtype}_slowdown"
    return replace(target, **{field: math.ceil(100 * getattr(target, field))})  # type: ignore[arg-type]
