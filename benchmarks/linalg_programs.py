"""The work of `bench_arrays.py` as MLIR, an op at a time, as a front end would emit it."""

from __future__ import annotations

from typing import NamedTuple

Shape = tuple[int, ...]


class Value(NamedTuple):
    name: str
    shape: Shape


class Writer:
    """The text of a function `main` of one tensor, `x`."""

    def __init__(self, shape: Shape, element: str) -> None:
        self.x, self._element = Value("%x", shape), element
        self._lines: list[str] = []

    def map(self, op: str, *operands: Value | float) -> Value:
        """An operand with fewer axes than the others is repeated along the last."""
        tensors = [operand for operand in operands if isinstance(operand, Value)]
        shape = max((tensor.shape for tensor in tensors), key=len)
        elements = [f"%e{k}" for k in range(len(tensors))]
        unused = iter(elements)
        arguments = [next(unused) if isinstance(operand, Value) else self._number(operand) for operand in operands]
        loops = [f"d{axis}" for axis in range(len(shape))]
        ranks = [*(len(tensor.shape) for tensor in tensors), len(shape)]
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(loops[:rank])})>" for rank in ranks)
        kinds = ", ".join(['"parallel"'] * len(shape))
        block = ", ".join(f"{name}: {self._element}" for name in [*elements, "%o"])
        return self._add(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}\n"
            f"      ins({self._typed(*tensors)}) outs({self._typed(self._empty(shape))}) {{\n"
            f"  ^bb0({block}):\n"
            f"    %r = {op} {', '.join(arguments)} : {self._element}\n"
            f"    linalg.yield %r : {self._element}\n"
            f"  }} -> {self._type(shape)}",
            shape,
        )

    def reduce(self, op: str, x: Value, axis: int, start: float | str) -> Value:
        axis, element = axis % len(x.shape), self._element
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        fill = f"linalg.fill ins({self._number(start)} : {element}) outs({self._typed(self._empty(shape))})"
        filled = self._add(f"{fill} -> {self._type(shape)}", shape)
        return self._add(
            f"linalg.reduce ins({self._typed(x)}) outs({self._typed(filled)}) dimensions = [{axis}]\n"
            f"  (%e: {element}, %o: {element}) {{\n"
            f"    %r = {op} %e, %o : {element}\n"
            f"    linalg.yield %r : {element}\n"
            "  }",
            shape,
        )

    def transpose(self, x: Value, order: list[int]) -> Value:
        empty = self._empty(tuple(x.shape[axis] for axis in order))
        text = f"linalg.transpose ins({self._typed(x)}) outs({self._typed(empty)}) permutation = {order}"
        return self._add(text, empty.shape)

    def returning(self, result: Value) -> str:
        head = f"func.func @main(%x: {self._type(self.x.shape)}) -> {self._type(result.shape)} {{"
        return "\n  ".join([head, *self._lines, f"return {self._typed(result)}"]) + "\n}\n"

    def _add(self, text: str, shape: Shape = ()) -> Value:
        value = Value(f"%{len(self._lines)}", shape)
        self._lines.append(f"{value.name} = {text}")
        return value

    def _number(self, value: float | str) -> str:
        return self._add(f"arith.constant {value} : {self._element}").name

    def _empty(self, shape: Shape) -> Value:
        return self._add(f"tensor.empty() : {self._type(shape)}", shape)

    def _type(self, shape: Shape) -> str:
        return f"tensor<{'x'.join([*map(str, shape), self._element])}>"

    def _typed(self, *values: Value) -> str:
        return f"{', '.join(v.name for v in values)} : {', '.join(self._type(v.shape) for v in values)}"


def relu(shape: Shape, element: str) -> str:
    f = Writer(shape, element)
    return f.returning(f.map("arith.maximumf", f.x, 0.0))


def silu(shape: Shape, element: str) -> str:
    f = Writer(shape, element)
    return f.returning(f.map("arith.divf", f.x, f.map("arith.addf", f.map("math.exp", f.map("arith.negf", f.x)), 1.0)))


def softmax(shape: Shape, element: str) -> str:
    f, minus_infinity = Writer(shape, element), {"f32": "0xFF800000", "f16": "0xFC00"}[element]
    powers = f.map("math.exp", f.map("arith.subf", f.x, f.reduce("arith.maximumf", f.x, -1, minus_infinity)))
    return f.returning(f.map("arith.divf", powers, f.reduce("arith.addf", powers, -1, 0.0)))


def transpose(shape: Shape, element: str) -> str:
    f, rank = Writer(shape, element), len(shape)
    return f.returning(f.transpose(f.x, [*range(rank - 2), rank - 1, rank - 2]))


def sum_last(shape: Shape, element: str) -> str:
    f = Writer(shape, element)
    return f.returning(f.reduce("arith.addf", f.x, -1, 0.0))


def sum_first(shape: Shape, element: str) -> str:
    f = Writer(shape, element)
    return f.returning(f.reduce("arith.addf", f.x, 0, 0.0))


def chain(shape: Shape, element: str) -> str:
    f = Writer(shape, element)
    y = f.map("arith.mulf", f.map("arith.addf", f.map("arith.mulf", f.x, 1.5), 0.25), f.x)
    return f.returning(f.map("arith.mulf", f.map("arith.maximumf", f.map("arith.subf", y, 2.0), -1.0), f.x))


def squares(shape: Shape, element: str) -> str:
    f = Writer(shape, element)
    return f.returning(f.reduce("arith.addf", f.map("arith.mulf", f.x, f.x), -1, 0.0))
