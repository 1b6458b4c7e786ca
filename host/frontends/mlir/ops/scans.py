"""torch-mlir's `tm_tensor.scan`, which is what it makes of `cumsum` and `cumprod`."""

from __future__ import annotations

from xdsl.ir import Operation

from graphflow.host.frontends.mlir import flow, memory
from graphflow.host.frontends.mlir.conversions import signed, unsigned, wrapped
from graphflow.host.frontends.mlir.errors import MlirError, Serial
from graphflow.host.frontends.mlir.kinds import BOOL, attribute
from graphflow.host.frontends.mlir.nests import delivered
from graphflow.host.frontends.mlir.reductions import running_combiner
from graphflow.host.frontends.mlir.translator import Translator, translates
from graphflow.host.frontends.mlir.values import Value
from graphflow.host.ir import nodes
from graphflow.host.ir.complex_formulas import partwise
from graphflow.host.ir.function import Node
from graphflow.host.ir.maps import IndexMap


@translates("tm_tensor.scan")
def _scan(t: Translator, op: Operation, x: Value, out: Value, accumulator: Value) -> list[Value]:
    """An exclusive scan starts from the accumulator, and an inclusive one ignores it. Both leave their last total in
    it, unless there is only one."""
    x, start, axis = memory.contents(t, x), memory.contents(t, accumulator), attribute(op, "dimension")
    shape, b, block = x.shape, t.builder, op.regions[0].block
    if not 0 <= axis < len(shape) or out.shape != shape or start.shape != (*shape[:axis], *shape[axis + 1 :]):
        raise MlirError(
            f"tm_tensor.scan cannot take the shape {shape} along axis {axis} to {out.shape}, with an accumulator of "
            f"{start.shape}."
        )
    kinds = [str(op.operands[0].type.element_type)]  # type: ignore[attr-defined]
    last = block.last_op
    if (
        last is None
        or last.name != "tm_tensor.yield"
        or [str(v.type) for v in (*block.args, *last.operands)] != kinds * 3
    ):
        raise MlirError(f"The region of tm_tensor.scan must take two {kinds[0]}, and give one by tm_tensor.yield.")
    n = shape[axis]

    def part(whole: Node, first: int, count: int) -> Node:
        return b.view(whole, IndexMap.sliced([*shape[:axis], count, *shape[axis + 1 :]], axis, first))

    def shifted(terms: Node, first: Node) -> Node:
        return b.concat([b.reshape(first, part(terms, 0, 1).shape), part(terms, 0, n - 1)], axis)

    if n and not attribute(op, "inclusive"):
        x = partwise(shifted, x, start)
    if n < 2 or 0 in shape:
        return delivered(t, op, [out, accumulator], [x, start])
    known = running_combiner(block)
    totals = partwise(_in_parallel, t, x, axis, *known) if known else _in_order(t, op, x, axis)
    end = partwise(lambda each: b.reshape(part(each, n - 1, 1), start.shape), totals)
    return delivered(t, op, [out, accumulator], [totals, end])


def _in_parallel(t: Translator, x: Node, axis: int, name: str, combiner: str) -> Node:
    reading = None if x.dtype == BOOL else unsigned if name.endswith("ui") else signed if name.endswith("si") else None
    terms = reading(t, x) if reading else x
    totals = nodes.Scan(inputs=(terms,), shape=x.shape, dtype=terms.dtype, axis=axis, combiner=combiner)
    return wrapped(t, t.builder.add(totals), x.dtype)


def _in_order(t: Translator, op: Operation, x: Value, axis: int) -> Value:
    """A loop along the axis, each round of which takes all the lines."""
    b, order = t.builder, [axis, *(k for k in range(len(x.shape)) if k != axis)]
    lines = partwise(b.transpose, x, order)
    lanes = lines.shape[1:]

    def round_(number: Node, state: list[Value]) -> list[Value]:
        at = t.apply("add", number, 1)
        try:
            with t.changed(lanes=lanes):
                total = t.spread(t.run(op.regions[0], [state[0], partwise(b.take, lines, at)])[0], lanes)
        except Serial:
            raise MlirError("The region of tm_tensor.scan may only compute with scalars.") from None
        return [total, partwise(b.put, state[1], at, total)]

    _, totals = flow.repeat(t, op, t.number(x.shape[axis] - 1), [partwise(b.take, lines, t.number(0)), lines], round_)
    return partwise(b.transpose, totals, [order.index(k) for k in range(len(order))])
