"""Reads a module with xDSL, noting each op's line."""

from __future__ import annotations

import bisect
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects import builtin, get_all_dialects
from xdsl.ir import Operation
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineExpr, AffineMap
from xdsl.parser import Parser, ParserState, UnresolvedOperand
from xdsl.parser.affine_parser import AffineParser
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRTokenKind

from graphflow.apps.mlir.errors import MlirError
from graphflow.apps.mlir.kinds import dtype_of, is_complex
from graphflow.apps.mlir.syntax.elements import Contents, Elements, from_bytes, from_literals
from graphflow.apps.mlir.syntax.forms import HOOKS, Parts, definition, spelled

MOST_NESTING = 48
_DIALECTS = "affine arith bufferization builtin cf complex func linalg math memref ml_program scf tensor ub vector"
_OLD_NAMES = {"func": "func.func", "call": "func.call", "return": "func.return", "builtin.func": "func.func"}
_NONLINEAR = {
    "*": AffineBinaryOpKind.Mul,
    "mod": AffineBinaryOpKind.Mod,
    "floordiv": AffineBinaryOpKind.FloorDiv,
    "ceildiv": AffineBinaryOpKind.CeilDiv,
}


@dataclass(frozen=True)
class Module:
    name: str
    root: Operation
    lines: dict[Operation, int]
    #: The hexadecimal text of each `dense_resource`.
    resources: dict[str, str]

    def source(self, op: Operation | None) -> tuple[str, int]:
        while op is not None and op not in self.lines:
            op = op.parent_op()
        return self.name, 1 if op is None else self.lines[op]


def read_module(text: str, name: str) -> Module:
    context, dialects = Context(allow_unregistered=True), get_all_dialects()
    for dialect in _DIALECTS.split():
        context.register_dialect(dialect, dialects[dialect])
    starts = [0, *(match.end() for match in re.finditer("\n", text))]
    parser = None
    try:
        parser = _Parser(context, text, name)
        root = parser.parse_module()
    except ParseError as error:
        position, message = error.span.start, f"Syntax error: {error.msg[:300].rstrip('.!')}."
    except MemoryError:
        raise
    except Exception as error:  # xDSL's ops report bad text with whatever exception they meet.
        position = parser.pos if parser else 0
        if isinstance(error, MlirError):
            message = error.message
        elif isinstance(error, RecursionError):
            message = "This is nested too deeply to be read. Write it with fewer levels."
        else:
            message = f"Syntax error: {str(error).strip()[:300].rstrip('.') or 'this op is malformed'}."
        position = parser.started[-1] if parser and parser.started else position
    else:
        lines = {op: bisect.bisect(starts, start) for op, start in parser.starts.items()}
        return Module(name, root, lines, parser.resources)
    raise MlirError(message, (name, bisect.bisect(starts, min(position, len(text.rstrip())))))


class _Lexer(MLIRLexer):
    # xDSL's pattern takes exponential time to find that a string is not closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')


class _Parser(Parser):
    def __init__(self, context: Context, text: str, name: str) -> None:
        super().__init__(context, "", name)
        self._resume_from(ParserState(_Lexer(Input(text, name))))
        #: Where each op begins, and each of those that are being read.
        self.starts: dict[Operation, int] = {}
        self.started: list[int] = []
        self.resources: dict[str, str] = {}

    def parse_operation(self) -> Operation:
        self.started.append(self.pos)
        if len(self.started) > MOST_NESTING:
            raise MlirError(f"Regions are nested more than {MOST_NESTING} deep. Flatten the program.")
        op = super().parse_operation()
        self.starts[op] = self.started.pop()
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        name = _OLD_NAMES.get(name, name)
        name = "transform.script" if name.startswith("transform.") else name
        if name in HOOKS:
            return definition(name)
        if name == "module":
            return builtin.ModuleOp
        kind = self.ctx.get_op(name)
        if issubclass(kind, builtin.UnregisteredOp):
            raise unsupported(name)
        return kind

    def resolve_operand(self, operand: UnresolvedOperand, type: Any) -> Any:
        # xDSL allows a use before the definition, and would report a misspelt name at the end of the file.
        if operand.operand_name not in self.ssa_values:
            self.raise_error(f"the value {operand.span.text} is not defined", operand.span)
        return super().resolve_operand(operand, type)

    def _parse_optional_integer_or_float_type(self) -> Any:
        # xDSL works out the range of any width, however much memory that takes.
        if re.match(r"[su]?i\d{5}", self._current_token.text):
            self.raise_error("this integer type is too wide")
        return super()._parse_optional_integer_or_float_type()

    def parse_optional_location(self) -> Any:
        # Front ends define the aliases of locations after their uses, which xDSL refuses.
        if self.parse_optional_keyword("loc") is None:
            return None
        self.skip_group(MLIRTokenKind.L_PAREN, MLIRTokenKind.R_PAREN)
        return builtin.UnknownLoc()

    def skip_group(self, opening: MLIRTokenKind, closing: MLIRTokenKind) -> None:
        self._parse_token(opening, f"expected {opening.value}")
        depth = 1
        while depth:
            if self._current_token.kind == MLIRTokenKind.EOF:
                self.raise_error(f"expected {closing.value}")
            kind = self._consume_token().kind
            depth += (kind == opening) - (kind == closing)

    def skip_to_end_of_region(self) -> None:
        while (kind := self._current_token.kind) not in (MLIRTokenKind.L_BRACE, MLIRTokenKind.EOF):
            if kind == MLIRTokenKind.L_PAREN:
                self.skip_group(kind, MLIRTokenKind.R_PAREN)
            elif self._consume_token().text == "attributes":
                self.skip_group(MLIRTokenKind.L_BRACE, MLIRTokenKind.R_BRACE)
        self.skip_group(MLIRTokenKind.L_BRACE, MLIRTokenKind.R_BRACE)

    def parse_affine_map(self) -> AffineMap:
        return _SemiAffineParser(self._parser_state).parse_affine_map()

    def parse_affine_map_of_ssa_ids(self) -> Any:
        found, names = _SemiAffineParser(self._parser_state).parse_affine_map_of_ssa_ids()
        return found, [self.resolve_operand(UnresolvedOperand(name, 0), builtin.IndexType()) for name in names]

    def parse_untyped_elements(self, kind: Any) -> Any:
        """A global's first value, which takes its type from the global."""
        if self.parse_keyword_in(("dense", "dense_resource")) == "dense":
            return self._parse_builtin_dense_attr(kind)
        with self.in_angle_brackets():
            return builtin.DenseResourceAttr.from_params(self._parse_dialect_resource_handle("builtin", None), kind)

    def _parse_builtin_dense_attr(self, kind: Any = None) -> Any:
        self.parse_punctuation("<", " in dense attribute")
        digits = self.parse_optional_str_literal()
        empty = self._current_token.kind == MLIRTokenKind.GREATER
        literals, shape = ([], []) if empty else self._parse_tensor_literal()
        self.parse_punctuation(">", " in dense attribute")
        if kind is None:
            self.parse_punctuation(":", " in dense attribute")
            kind = self._parse_dense_literal_type()
        if digits is not None:
            values = from_bytes(bytes.fromhex(digits[2:]), kind)
        elif not literals and not math.prod(kind.get_shape()):
            values = np.zeros((2,) * is_complex(kind), dtype_of(kind))
        else:
            values = from_literals(literals, [0] if empty else shape, kind)
        return Elements(Contents(kind, values))

    # xDSL keeps resources in one table for the whole process, and renames those that it has met before.

    def _parse_dialect_resource_handle(self, dialect_name: str, interface: Any) -> str:
        return self.parse_identifier_or_str_literal(" for resource handle")

    def _parse_resource(self, dialect_name: str, interface: Any) -> None:
        key = self._parse_dialect_resource_handle(dialect_name, interface)
        self.parse_punctuation(":")
        self.resources[key] = self.parse_str_literal()


class _SemiAffineParser(AffineParser):
    """Allows a symbol as a factor or a divisor, and `symbol(%n)` in a subscript."""

    def _parse_primary(self, parse_optional_bare_id: Any) -> AffineExpr:
        self.parse_optional_keyword("symbol")
        return super()._parse_primary(parse_optional_bare_id)

    def _create_binop_expr(self, lhs: AffineExpr, rhs: AffineExpr, binop: Any) -> AffineExpr:
        if binop.text in _NONLINEAR:
            return AffineBinaryOpExpr(_NONLINEAR[binop.text], lhs, rhs)
        if binop.text == "-":
            rhs = AffineBinaryOpExpr(AffineBinaryOpKind.Mul, rhs, AffineExpr.constant(-1))
        return AffineBinaryOpExpr(AffineBinaryOpKind.Add, lhs, rhs)


@spelled("transform.script")
def _script(parser: Any, op: Parts) -> None:
    """A schedule for MLIR's own compiler, which never changes what the program computes."""
    parser.skip_to_end_of_region()


def unsupported(name: str) -> MlirError:
    return MlirError(f"The op {name} is not supported. Lower it to linalg, tensor, memref, scf, arith and math first.")
