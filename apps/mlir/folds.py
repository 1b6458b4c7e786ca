"""Finds the reductions that the op library can do in any order, and does them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from graphflow.apps.mlir.arithmetic import compute, signed, unsigned, wrapped
from graphflow.apps.mlir.kinds import BOOL, attribute, dtype_of
from graphflow.apps.mlir.syntax.scalars import FLOAT_PREDICATES, INTEGER_PREDICATES
from graphflow.apps.mlir.translator import Translator
from graphflow.apps.mlir.values import Value
from graphflow.codelets.reductions import identity
from graphflow.host.arrays.ir import Node
from graphflow.host.arrays.ops import splat_of

_COMBINERS = {
    **dict.fromkeys(["addf", "addi", "subf", "subi"], "sum"),
    **dict.fromkeys(["mulf", "muli"], "prod"),
    **{f"{end}{kind}": end for end in ("max", "min") for kind in ("f", "imumf", "numf", "si", "ui")},
}
_OF_BOOLS = {
    **dict.fromkeys(["ori", "maxui", "minsi"], "any"),
    **dict.fromkeys(["andi", "muli", "minui", "maxsi"], "all"),
}


class Fold(NamedTuple):
    """An output that becomes `name(output, term)` at each point."""

    #: An op of arith, without that prefix.
    name: str
    #: Takes the same elements as the region.
    term: Callable[[list[Value]], Value]


def folds_of(t: Translator, block: Block, outputs: int) -> list[Fold | None]:
    """For each output of a region whose last arguments are the outputs."""
    *ops, last = block.ops
    accumulators = block.args[len(block.args) - outputs :]
    tainted: set[SSAValue] = set(accumulators)
    free = []
    for op in ops:
        if any(operand in tainted for inner in op.walk() for operand in inner.operands):
            tainted.update(op.results)
            if not op.results or op.regions or op.name == "func.call":
                # It may have effects, which a fold would skip.
                return [None] * outputs
        else:
            free.append(op)

    def fold(accumulator: SSAValue, result: Any) -> Fold | None:
        found = _step(result.owner, accumulator) if isinstance(result.owner, Operation) else None
        if found is None or found[1] in tainted:
            return None

        def term(elements: list[Value]) -> Value:
            t.run_block(block, elements, free)
            return t.values[found[1]]

        return Fold(found[0], term)

    return [fold(*pair) for pair in zip(accumulators, last.operands, strict=True)]


def _step(op: Operation, accumulator: SSAValue) -> tuple[str, SSAValue] | None:
    """The name of the op that joins a term to the accumulator, and the term."""
    name = "addf" if op.name == "complex.add" else op.name.removeprefix("arith.")
    pair = list(op.operands[-2:])
    if len(pair) != 2 or pair.count(accumulator) != 1:
        return None
    if name == "select":
        name = _extreme(op.operands[0].owner, pair, accumulator)
    elif name.startswith("sub") and pair[0] is not accumulator:
        return None
    known = _COMBINERS | _OF_BOOLS | {"xori": "sum"} if dtype_of(accumulator.type) == BOOL else _COMBINERS
    return (name, pair[pair[0] is accumulator]) if name in known else None


def _extreme(test: Any, choices: list[SSAValue], accumulator: SSAValue) -> str:
    """The op that a comparison and a select amount to, or nothing."""
    if getattr(test, "name", "") not in ("arith.cmpf", "arith.cmpi") or set(test.operands) != set(choices):
        return ""
    floats = test.name == "arith.cmpf"
    predicate = (FLOAT_PREDICATES if floats else INTEGER_PREDICATES)[attribute(test, "predicate")]
    if predicate[1:] not in ("gt", "ge", "lt", "le"):
        return ""
    end = "max" if (predicate[1] == "g") == (test.operands[0] is choices[0]) else "min"
    if not floats:
        return f"{end}{predicate[0]}i"
    skips_nan = choices[predicate[0] == "o"] is accumulator
    return f"{end}{'numf' if skips_nan else 'imumf'}"


def folded(t: Translator, name: str, first: Node, terms: Node, axes: Sequence[int]) -> Node:
    b, dtype = t.builder, terms.dtype
    if dtype == BOOL and name in _OF_BOOLS:
        combiner, plain = _OF_BOOLS[name], terms
    else:
        combiner = _COMBINERS.get(name, "sum")
        reading = unsigned if name.endswith("ui") or dtype == BOOL else signed if name.endswith("si") else None
        plain = reading(t, terms) if reading else terms
    neutral = np.asarray(identity(combiner, plain.dtype)).astype(plain.dtype)[()]
    if name.endswith("numf"):
        plain = t.apply("where", t.apply("isnan", plain), neutral, plain)
    total = wrapped(t, b.reduce(plain, combiner, axes), dtype)
    start = splat_of(first)
    if start is not None and start.astype(plain.dtype) == neutral and not name.startswith("sub"):
        return total
    return compute(t, f"arith.{name}", first, total)
