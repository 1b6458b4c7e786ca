"""The functions of MLIR's runner utilities, which a test program declares and calls."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from graphflow.codelets.dtypes import is_float
from graphflow.host.frontends.mlir import memory, printing
from graphflow.host.frontends.mlir.conversions import unsigned
from graphflow.host.frontends.mlir.errors import MlirError
from graphflow.host.frontends.mlir.kinds import attribute, element_of
from graphflow.host.frontends.mlir.translator import Translator, translates
from graphflow.host.frontends.mlir.values import MemRef, Value, flattened, row_major
from graphflow.host.ir.complex_formulas import Complex
from graphflow.host.ir.function import Node

_PUNCTUATION = {"open": "( ", "close": " )", "comma": ", ", "newline": "\n", "no_punctuation": ""}
_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def call(t: Translator, name: str, arguments: Sequence[Value]) -> Any:
    # Older releases wrote print_memref_f32 for printMemrefF32.
    plain = name.removeprefix("_mlir_ciface_").replace("_", "").lower()
    for pattern, function in _FUNCTIONS.items():
        if match := re.fullmatch(pattern, plain):
            return function(t, *match.groups(), *arguments)
    raise MlirError(f"@{name} has no body, and is not one of the runner's functions that are supported. Define it.")


def _named(pattern: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: _FUNCTIONS.setdefault(pattern, function)


def _say(t: Translator, text: str) -> None:
    t.builder.emit(t.number(0), printing.Text(text))


@_named(r"printmemref(shape)?(\dd)?(i8|i16|i32|i64|ind|f16|bf16|f32|f64|c32|c64)")
def _print_memref(t: Translator, only_shape: str | None, ranked: str | None, kind: str, x: Value) -> None:
    b, view = t.builder, flattened([x])[0]
    strides, offset = (view.strides, view.offset) if isinstance(view, MemRef) else (row_major(x.shape), 0)
    _say(t, f"{'' if ranked else 'Unranked '}Memref base@ = {printing.ADDRESS} rank = {len(x.shape)} offset = ")
    b.emit(t.number(offset), printing.Numbers(end=f" sizes = {list(x.shape)} strides = {list(strides)}"))
    if only_shape:
        return
    _say(t, " data = \n")
    x = memory.contents(t, x)
    if 0 in x.shape:
        _say(t, "[]\n")
    elif isinstance(x, Complex):
        pairs = b.concat([b.reshape(part, [*x.shape, 1]) for part in (x.re, x.im)], len(x.shape))
        b.emit(pairs, printing.Data("complex"))
    else:
        b.emit(unsigned(t, x) if kind == "ind" else x, printing.Data("character" if kind == "i8" else "number"))


@_named(r"print(i32|i64|u64|f16|bf16|f32|f64)")
def _print_number(t: Translator, kind: str, x: Node) -> None:
    t.builder.emit(unsigned(t, x) if kind == "u64" else x, printing.Numbers())


@_named(r"print(open|close|comma|newline)")
def _print_mark(t: Translator, mark: str) -> None:
    _say(t, _PUNCTUATION[mark])


@translates("vector.print")
def _print(t: Translator, op: Operation, x: Node | None = None) -> None:
    text = attribute(op, "stringLiteral", None)
    mark = _PUNCTUATION[re.findall(r"\w+", str(attribute(op, "punctuation", "newline")))[-1]]
    if x is None:
        _say(t, mark if text is None else text)
    else:
        is_index = str(element_of(op.operands[0].type)) == "index"
        t.builder.emit(unsigned(t, x) if is_index else x, printing.Numbers(end=mark))


def _pair(t: Translator, a: Value, b: Value) -> tuple[Node, Node]:
    if a.shape != b.shape:
        raise MlirError(f"Values of the shapes {a.shape} and {b.shape} cannot be compared.")
    return memory.contents(t, a), memory.contents(t, b)


@_named(r"(print)?allclose(?:f16|bf16|f32)")
def _allclose(t: Translator, prints: str | None, actual: Value, expected: Value) -> Node | None:
    """Intel's, with its tolerances. As there, a NaN is close to anything."""
    f = t.apply
    a, b = (t.cast(x, np.float32) for x in _pair(t, actual, expected))
    far = f("greater", f("absolute", f("subtract", a, b)), f("add", f("multiply", f("absolute", b), 1e-3), 1e-4))
    close = f("invert", t.builder.reduce(far, "any", range(len(far.shape))))
    if not prints:
        return close
    t.builder.emit(close, printing.Choice("[ALLCLOSE: FALSE]\n", "[ALLCLOSE: TRUE]\n"))
    return None


@_named(r"verifymemref(?:i8|i16|i32|i64|ind|f16|bf16|f32|f64)")
def _verify(t: Translator, actual: Value, expected: Value) -> Node:
    """How many elements differ, or -1 if the shapes do."""
    if actual.shape != expected.shape:
        return t.number(-1)
    f, (a, b) = t.apply, _pair(t, actual, expected)
    if is_float(a.dtype) and a.dtype.itemsize > 2:
        room = f("multiply", f("absolute", b), 1e-6 if a.dtype == np.float32 else 1e-12)
        same = f("bitwise_and", f("isfinite", b), f("less_equal", f("absolute", f("subtract", a, b)), room))
    else:
        same = f("equal", a, b)
    return t.builder.reduce(t.cast(f("invert", same), np.int64), "sum", range(len(a.shape)))


@_named(r"fillresource1d(?:f16|bf16|f32)")
def _fill(t: Translator, view: MemRef, value: Node) -> None:
    memory.write(t, view, t.spread(t.cast(value, view.dtype), view.shape))
