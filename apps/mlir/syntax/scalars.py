"""Spellings of arith, math, complex and index ops."""

from __future__ import annotations

from typing import Any

from xdsl.dialects import builtin
from xdsl.parser import Parser

from graphflow.apps.mlir.kinds import with_element
from graphflow.apps.mlir.syntax.elements import Elements
from graphflow.apps.mlir.syntax.forms import BARE, INDEX, ROUND, Parts, colon_type, spelled

INTEGER_PREDICATES = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
FLOAT_PREDICATES = [
    *["false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"],
    *["ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"],
]
#: The ops of the index dialect, and their equals in arith.
INDEX_OPS = {
    **{name: f"{name}i" for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{f"{name}{sign}": f"{name}{sign}i" for name in ("div", "ceildiv", "rem", "max", "min", "shr") for sign in "su"},
    "floordivs": "floordivsi",
}
_FLAGS = "fastmath", "overflow"
_HINTS = "exact", "nneg", "to_nearest_even"


def _operands(parser: Parser, op: Parts) -> tuple[list[Any], Any]:
    """`%a, %b flags : type`. No flag changes a defined result."""
    names = parser.parse_comma_separated_list(BARE, parser.parse_unresolved_operand)
    while flag := parser.parse_optional_keyword_in(_FLAGS + _HINTS):
        if flag in _FLAGS:
            parser.parse_comma_separated_list(Parser.Delimiter.ANGLE, parser.parse_identifier)
    return names, colon_type(parser, op)


@spelled("arith.constant")
def _constant(parser: Parser, op: Parts) -> None:
    op.attributes |= parser.parse_optional_attr_dict()
    value: Any = parser.parse_attribute()
    if not isinstance(value, Elements | builtin.IntegerAttr | builtin.FloatAttr | builtin.DenseResourceAttr):
        parser.raise_error("expected a number or dense elements")
    op.attributes["value"], op.results = value, [value.data.kind if isinstance(value, Elements) else value.type]


@spelled(
    *(f"arith.{name}" for name in ("maxf", "minf", "remf", "divsi", "divui", "shrsi", "shrui")),
    *(f"math.{name}" for name in ("abs", "erfc", "clampf")),
)
def _alike(parser: Parser, op: Parts) -> None:
    if op.name == "math.clampf":
        names = [parser.parse_unresolved_operand()]
        parser.parse_keyword("to")
        names += parser.parse_comma_separated_list(Parser.Delimiter.SQUARE, parser.parse_unresolved_operand)
        kind = colon_type(parser, op)
    else:
        names, kind = _operands(parser, op)
    op.operands, op.results = [parser.resolve_operand(name, kind) for name in names], [kind]


@spelled("arith.cmpi", "arith.cmpf", "math.isnan", "math.isinf", "math.isfinite")
def _test(parser: Parser, op: Parts) -> None:
    if op.name.startswith("arith"):
        _predicate(parser, op, FLOAT_PREDICATES if op.name == "arith.cmpf" else INTEGER_PREDICATES)
        parser.parse_punctuation(",")
    names, kind = _operands(parser, op)
    op.operands, op.results = [parser.resolve_operand(name, kind) for name in names], [with_element(kind, builtin.i1)]


def _predicate(parser: Parser, op: Parts, names: list[str]) -> None:
    if (name := parser.parse_identifier_or_str_literal()) not in names:
        parser.raise_error(f"expected one of the predicates {', '.join(names)}")
    op.attributes["predicate"] = builtin.IntegerAttr(names.index(name), 64)


@spelled("arith.select")
def _select(parser: Parser, op: Parts) -> None:
    names, kind = _operands(parser, op)
    condition, kind = (kind, parser.parse_type()) if parser.parse_optional_punctuation(",") else (builtin.i1, kind)
    op.operands, op.results = list(parser.resolve_operands(names, [condition, kind, kind], parser.pos)), [kind]


@spelled(
    *(f"arith.{name}" for name in ("index_cast", "index_castui", "extf", "truncf", "trunci", "extui", "uitofp")),
    *(f"arith.{name}" for name in ("extsi", "sitofp", "fptosi", "fptoui", "bitcast")),
    *("tensor.bitcast", "index.casts", "index.castu", "memref.cast", "memref.memory_space_cast"),
)
def _conversion(parser: Parser, op: Parts) -> None:
    names, kind = _operands(parser, op)
    parser.parse_keyword("to")
    op.operands, op.results = list(parser.resolve_operands(names, [kind], parser.pos)), [parser.parse_type()]


@spelled(*(f"index.{name}" for name in INDEX_OPS))
def _index(parser: Parser, op: Parts) -> None:
    op.operands, op.results = parser.parse_comma_separated_list(BARE, lambda: parser.parse_operand(INDEX)), [INDEX]


@spelled("index.constant")
def _index_constant(parser: Parser, op: Parts) -> None:
    op.attributes["value"], op.results = builtin.IntegerAttr(parser.parse_integer(), INDEX), [INDEX]


@spelled("index.cmp")
def _index_comparison(parser: Parser, op: Parts) -> None:
    _predicate(parser, op, INTEGER_PREDICATES)
    op.operands = parser.parse_comma_separated_list(ROUND, lambda: parser.parse_operand(INDEX))
    op.results = [builtin.i1]


@spelled("vector.print")
def _print(parser: Parser, op: Parts) -> None:
    if name := parser.parse_optional_unresolved_operand():
        op.operands = [parser.resolve_operand(name, colon_type(parser, op))]
    if parser.parse_optional_keyword("str"):
        op.attributes["stringLiteral"] = builtin.StringAttr(parser.parse_str_literal())
    if parser.parse_optional_keyword("punctuation"):
        with parser.in_angle_brackets():
            op.attributes["punctuation"] = builtin.StringAttr(parser.parse_identifier())
