"""The one codelet behind every elementwise op and fused reduction: a formula in a nest of loops over a block.

A codelet names each of its fields, so its source is written here. Only names made here go into that text; functions,
the user's included, are passed to it as values.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import graphflow as gf
from graphflow import simd
from graphflow.codelets.costs import op_cycles, share, shared_loop, tuned
from graphflow.codelets.dtypes import lane_type
from graphflow.codelets.lanes import LANES, put
from graphflow.codelets.reductions import OPERATIONS, RESULT, accumulator, across_lanes, combiner, identity
from graphflow.codelets.scalar.formulas import Formula, Varies, flops_of
from graphflow.codelets.scalar.prices import Work

#: A row of a block is asked for this many rows before it is needed, or if it is wide, that many columns.
_ROWS_AHEAD, _WIDE = 12, 192


class Access(NamedTuple):
    """Where an operand is. Its field has an axis for each loop, unless it is one element or a number."""

    #: "out" for an operand that is changed in place. Operands that are shifts of one window share a field.
    field: str
    #: For each loop, the operand's index at the first point; or None if it does not move. A number has none at all.
    offsets: tuple[int | None, ...] = ()
    #: For a field with axes of its own: how far each loop moves along each. The offsets then count from the flat index
    #: in the state `{field}_at`.
    steps: tuple[tuple[int, ...], ...] | None = None
    #: Whether that field is the same for all vertices, so that only `{field}_at` tells their blocks apart.
    in_place: bool = False

    @property
    def varies(self) -> Varies:
        moves = [offset is not None for offset in self.offsets]
        return Varies.NEVER if not any(moves) else Varies.EACH_ELEMENT if moves[-1] else Varies.EACH_ROW


@functools.lru_cache(maxsize=1024)
def elementwise(
    formula: Formula, accesses: tuple[Access, ...], rank: int, pitched: bool = False, packed: bool = False
) -> gf.Codelet:
    """A supervisor with the field `out`, of that rank, and those of the accesses.

    One that is `pitched` is for blocks of wider arrays. Its state `n0` and so on gives their sizes, and `top` is 0.
    If the blocks are `packed`, each is one run on its tile.
    """
    source, out = _Source(formula, accesses), Access("out", (0,) * rank)
    sizes = [f"n{loop}" if pitched else f"out.shape[{loop}]" for loop in range(rank)]
    state = ["top", *sizes] * pitched
    source.add(f"columns = {sizes[-1]}")
    if pitched:
        source.add("down, along = (ROWS_AHEAD, 0) if columns < WIDE else (0, WIDE)")
    for loop in range(rank - 1):
        source.loop(f"i{loop} in range({'top, ' * (pitched and not loop)}{sizes[loop]})")
    source.load_invariants()
    if formula.vectorised:
        ahead = "".join(f"{line}; " for line in _prefetches((out, *accesses))) if pitched else ""
        source.add("whole = columns - columns % LANES")
        source.add(f"for i in range(0, whole, LANES): {ahead}simd.store(out, {_flat(out)}, {source.call()})")
        source.add("i = whole")
        source.add(f"if i < columns: {ahead}simd.store_first(out, {_flat(out)}, columns - i, {source.call(last=True)})")
    else:
        source.add(f"for i in range(columns): out[{_indices(out)}] = {source.call()}")
    in_place = any(access.field == "out" for access in accesses)
    function = source.define(
        "elementwise",
        {"out": gf.InOut if in_place else gf.Output} | dict.fromkeys(state, int),
        {"ROWS_AHEAD": _ROWS_AHEAD, "WIDE": _WIDE},
    )
    if not formula.vectorised:
        return gf.codelet(function, supervisor=True, pitched=pitched)

    varies = [access.varies for access in accesses]
    streamed = [dtype.itemsize for how, dtype in zip(varies, formula.dtypes, strict=True) if how is Varies.EACH_ELEMENT]

    def cycles(out: Any, target: gf.Target) -> int:
        pace, rows = (
            formula.cycles(varies, Work(("store",), out.dtype), target),
            1 if packed else math.prod(out.shape[:-1]),
        )
        # The workers take whole vectors, and whichever has the most sets the time.
        lanes = max(1, target.vector_bytes // max([out.itemsize, *streamed]))
        most = min(out.size, share(out.size, lanes * target.workers) * lanes)
        by_row = pace.row * share(rows, target.workers) + target.tuned_row_cycles * max(0, rows - 1) / target.workers
        return target.tuned_start_cycles + math.ceil(pace.element * most + by_row + pace.vertex)

    def flops(out: Any) -> float:
        pace = formula.flops(varies)
        return pace.element * out.size + pace.row * math.prod(out.shape[:-1]) + pace.vertex

    shortcuts = {"joins": _joins(sizes[-1], (out, *accesses)), "splits": _splits((out, *accesses))} if pitched else {}
    return tuned(cycles=cycles, flops=flops, supervisor=True, pitched=pitched, **shortcuts)(function)


@functools.lru_cache(maxsize=1024)
def fused_reduction(
    formula: Formula, accesses: tuple[Access, ...], reduced: tuple[bool, ...], op: str, dtype: np.dtype
) -> gf.Codelet:
    """As `elementwise`, with the `reduced` loops combined in `dtype`. `out[0]` has an axis for each other loop.

    Its state: the `length` of a reduction, the `columns` of the last loop, and `n0` and so on for other reduced ones.
    """
    rank, along_rows = len(reduced), reduced[-1]
    op, divided = ("sum", " / kind(length)") if op == "mean" else (op, "")
    source, kept = _Source(formula, accesses), [loop for loop in range(rank - 1) if not reduced[loop]]
    source.add("row = 0")
    for axis, loop in enumerate(kept, 1):
        source.loop(f"i{loop} in range(out.shape[{axis}])")
    for_each_result = source.depth
    if not along_rows:
        source.loop("i in range(0, columns, LANES)")
    source.add("total = other = simd.splat(neutral, LANES)")
    for_each_total, counts = source.depth, [f"n{loop}" for loop in range(rank - 1) if reduced[loop]]
    for count in counts:
        source.loop(f"i{count[1:]} in range({count})")
    source.load_invariants()
    if along_rows:
        source.add("whole = columns - columns % LANES")
        source.add(f"for i in range(0, whole, LANES): total, other = other, combine(total, {source.call()})")
        source.add("i = whole")
        rest = f"simd.where(simd.iota(LANES) < columns - i, {source.call(last=True)}, neutral)"
        source.add(f"if i < columns: total = combine(total, {rest})")
        source.add(f"simd.store(out, row, across(combine(total, other)){divided})", for_each_total)
    else:
        source.add(f"total = combine(total, {source.call(last=True)})")
        source.add(f"put(out, row * columns + i, columns - i, total{divided})", for_each_total)
    source.add("row += 1", for_each_result)
    names = {
        "put": put,
        "kind": dtype.type,
        "combine": combiner(op, dtype),
        "across": across_lanes(op, dtype),
        "neutral": identity(op, dtype),
    }
    function = source.define(
        "fused_reduction", {"out": gf.Output} | dict.fromkeys(["length", "columns", *counts], int), names
    )

    varies = [access.varies for access in accesses]
    reduction = Work((OPERATIONS[op],), accumulator(op, dtype, formula.held_as))

    def cycles(out: Any, length: int, columns: int, target: gf.Target) -> int:
        pace, rows = formula.cycles(varies, reduction, target), out.size * length // columns
        results = out.size if along_rows else share(out.nbytes, target.vector_bytes)
        loops = (
            pace.element * out.size * length
            + pace.row * rows
            + target.tuned_row_cycles * (rows - out.size) * along_rows
        )
        loops += out.size * op_cycles("divide" * bool(divided), dtype, target)
        return shared_loop(loops + RESULT * results, target) + math.ceil(pace.vertex)

    def flops(out: Any, length: int, columns: int) -> float:
        pace, points = formula.flops(varies), out.size * length
        return (
            (pace.element + flops_of(reduction)) * points
            + pace.row * (points // columns)
            + pace.vertex
            + out.size * bool(divided)
        )

    return tuned(cycles=cycles, flops=flops, supervisor=True)(function)


class _Source:
    """A function's body, a line at a time. The last loop's index is `i`, and the others' are `i0` and so on."""

    def __init__(self, formula: Formula, accesses: tuple[Access, ...]) -> None:
        self._formula, self._accesses, self._lines, self.depth = formula, accesses, list[str](), 1

    def add(self, line: str, depth: int | None = None) -> None:
        self._lines.append("    " * (depth or self.depth) + line)

    def loop(self, header: str) -> None:
        self.add(f"for {header}:")
        self.depth += 1

    def load_invariants(self) -> None:
        """The operands that do not vary along the last loop."""
        for k, access in enumerate(self._accesses):
            if access.varies is not Varies.EACH_ELEMENT:
                index = _indices(access) if access.varies is Varies.EACH_ROW else "0"
                scalar = f"t{k}({access.field}{f'[{index}]' * bool(access.offsets)})"
                self.add(f"s{k} = simd.splat({scalar}, LANES)" if self._formula.vectorised else f"s{k} = {scalar}")

    def call(self, *, last: bool = False) -> str:
        """The formula at column `i`, where with `last` fewer than a vector of `columns` may be left."""

        def load(k: int, access: Access) -> str:
            if access.varies is not Varies.EACH_ELEMENT:
                return f"s{k}"
            if not self._formula.vectorised:
                return f"{access.field}[{_indices(access)}]"
            place = f"{access.field}, {_flat(access)}"
            return f"simd.load_first({place}, columns - i, LANES)" if last else f"simd.load({place}, LANES)"

        return f"formula({', '.join(load(k, access) for k, access in enumerate(self._accesses))})"

    def define(self, name: str, own: dict[str, Any], names: dict[str, Any] | None = None) -> Any:
        """The function, whose parameters are its `own` and then the operands' fields. It may use `names`."""
        fields = dict(own)
        for access, dtype in zip(self._accesses, self._formula.dtypes, strict=True):
            fields.setdefault(access.field, gf.Input if access.offsets else lane_type(dtype))
            if access.steps is not None:
                fields[f"{access.field}_at"] = int
        function, kernels = self._formula.source()
        scope: dict[str, Any] = {"__name__": __name__, "simd": simd, "LANES": LANES} | (names or {}) | kernels
        scope |= {f"t{k}": lane_type(dtype) for k, dtype in enumerate(self._formula.dtypes)}
        text = "\n".join([function, f"def {name}({', '.join(fields)}):", *self._lines])
        exec(compile(text, f"<{name}>", "exec"), scope)
        scope[name].__annotations__ = fields
        return scope[name]


def _joins(width: str, accesses: tuple[Access, ...]) -> tuple[str, list[str]] | None:
    """None if some operand's next column is not its next element."""
    moving = [access for access in accesses if access.varies is Varies.EACH_ELEMENT]
    along = ([row[-1] for row in access.steps] for access in moving if access.steps is not None)
    if any(any(steps[:-1]) or steps[-1] != 1 for steps in along):
        return None
    return width, [access.field + "_at" * access.in_place for access in moving]


def _splits(accesses: tuple[Access, ...]) -> tuple[str, str, list[str]]:
    """A field moves with the rows if the first loop takes each of its operands one row down, and nowhere else."""

    def moves(access: Access) -> bool:
        along = [1] if access.steps is None else [row[0] for row in access.steps]
        return bool(access.offsets) and access.offsets[0] is not None and along[0] == 1 and not any(along[1:])

    still = {access.field for access in accesses if not moves(access)}
    return "top", "n0", sorted({access.field for access in accesses} - still)


def _prefetches(accesses: tuple[Access, ...]) -> list[str]:
    """For each field that is read in rows, a hint for a later row. The host cannot foresee rows that are far apart."""
    rows = [access for access in accesses if access.varies is Varies.EACH_ELEMENT and access.offsets[-2] is not None]
    furthest = {access.field: access for access in sorted(rows, key=lambda each: [at or 0 for at in each.offsets])}
    hints = []
    for field, access in furthest.items():
        *outer, row, column = access.offsets
        # The block to the left has fetched the line that a vector starts in. An input's halo reaches one further.
        end = (column or 0) + LANES - (field == "out")
        *outer_indices, down, along = _each_index(access._replace(offsets=(*outer, row, end)))
        hints.append(
            f"simd.prefetch_far({field}, {_flat(access, [*outer_indices, down + ' + down', along + ' + along'])})"
        )
    return hints


def _each_index(access: Access) -> list[str]:
    loops = [*(f"i{loop}" for loop in range(len(access.offsets) - 1)), "i"]
    return ["0" if at is None else loop + f" + {at}" * (at > 0) for loop, at in zip(loops, access.offsets, strict=True)]


def _indices(access: Access) -> str:
    return ", ".join(_each_index(access))


def _flat(access: Access, indices: list[str] | None = None) -> str:
    indices = indices or _each_index(access)
    if access.steps is not None:
        terms = ([f"{step} * ({i})" for step, i in zip(row, indices, strict=True) if step] for row in access.steps)
        indices = [" + ".join(each) or "0" for each in terms]
    flat, *others = indices
    for axis, index in enumerate(others, 1):
        flat = f"({flat}) * {access.field}.shape[{axis}] + {index}"
    return flat if access.steps is None else f"{access.field}_at + {flat}"
