"""Unsigned integers beside signed ones, typed as NumPy and Python mode have them.

numba takes a plain integer as an int64. It computes `uint64 % 1000` as signed, compares the two kinds as floats, gives
a variable that holds both the type float64, and makes the difference of two uint8 a uint64. In a codelet and its
helpers:

- A signed scalar beside a uint64 becomes a uint64. Where it is negative, +, -, * and the bitwise operators wrap around;
  comparisons, and the //, %, min and max of scalars, are exact; and the rest raise.
- Arithmetic on narrow unsigned scalars gives an int64, unless the result may need all 64 bits.
- A variable that holds both kinds is a uint64, or an int64 if it is given a negative constant. A value that it cannot
  hold raises.

`IntegerInferer` finds the types by these rules, and `MatchIntegers` then makes the code agree with them.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.core import ir, typeinfer, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.extending import register_jitable

from graphflow.native.typed_ir import Editor, Operation, function_of, operation_of

_U64, _I64 = types.uint64, types.int64
_LARGEST_SIGNED = np.uint64(2**63 - 1)
#: The same bits come out whether the operands are signed or not.
_MODULAR = {operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor}
_MODULAR |= {np.add, np.subtract, np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor}
_ON_MAGNITUDES: set[Any] = {operator.floordiv, operator.mod, operator.pow, operator.lshift, operator.rshift, pow}
_ON_MAGNITUDES |= {np.floor_divide, np.remainder, np.fmod, np.divmod, np.power, np.left_shift, np.right_shift}
_ON_MAGNITUDES |= {np.minimum, np.maximum, np.fmin, np.fmax, np.gcd, np.lcm, np.clip, np.where}
#: The ufuncs compare the two kinds exactly.
_COMPARISONS = {
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
}
#: numba gives these a uint64 for narrow unsigned operands.
_WIDENING = _MODULAR | _ON_MAGNITUDES | {operator.neg, operator.pos, operator.invert, divmod, np.sum, np.prod}


@register_jitable
def _wrapped(x: Any) -> Any:
    return np.uint64(x)


@register_jitable
def _unsigned(x: Any) -> Any:
    if x < 0:
        raise OverflowError("a negative integer met a uint64. Convert one of them with np.int64 or np.uint64.")
    return np.uint64(x)


@register_jitable
def _signed(x: Any) -> Any:
    if np.int64(x) < 0:
        raise OverflowError("a uint64 of 2**63 or more met a signed integer. Convert one with np.int64 or np.uint64.")
    return np.int64(x)


@register_jitable
def _nearest_unsigned(x: Any) -> Any:
    return np.uint64(max(x, 0))


@register_jitable
def _nearest_signed(x: Any) -> Any:
    return np.int64(min(x, _LARGEST_SIGNED))


@register_jitable
def _divmod(a: Any, b: Any) -> Any:
    """Python's, modulo 2**64."""
    zero = np.uint64(0)
    dividend, divisor = zero - np.uint64(a) if a < 0 else np.uint64(a), zero - np.uint64(b) if b < 0 else np.uint64(b)
    quotient, rest = dividend // divisor, dividend % divisor
    if (a < 0) != (b < 0):
        quotient, rest = zero - quotient - np.uint64(rest != zero), divisor - rest if rest != zero else zero
    return quotient, zero - rest if b < 0 else rest


@register_jitable
def _floor_divide(a: Any, b: Any) -> Any:
    return _divmod(a, b)[0]


@register_jitable
def _remainder(a: Any, b: Any) -> Any:
    return _divmod(a, b)[1]


_DIVISIONS = {operator.floordiv: _floor_divide, operator.mod: _remainder, divmod: _divmod}


class _Change(NamedTuple):
    """To one operation: another function to call, or a conversion for each operand."""

    function: Callable[..., Any] | None = None
    conversions: Sequence[Callable[..., Any] | None] = ()


def _element(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, types.Array) else types.unliteral(kind)


def _is_signed(kind: Any) -> bool:
    return isinstance(kind, types.Integer) and kind.signed


def _is_narrow_unsigned(kind: Any) -> bool:
    return isinstance(kind, types.Integer) and not kind.signed and kind.bitwidth < 64


def _change(function: Any, operands: Sequence[Any]) -> _Change | None:
    elements = [_element(kind) for kind in operands]
    if function is range and any(isinstance(kind, types.Integer) and not kind.signed for kind in elements):
        # Python counts in plain integers, whatever the bounds.
        return _Change(conversions=[_signed if isinstance(k, types.Integer) else None for k in elements])
    if _U64 not in elements or not all(isinstance(kind, types.Integer | types.Boolean) for kind in elements):
        return None
    if function in _COMPARISONS:
        return _Change(_COMPARISONS[function]) if any(map(_is_signed, elements)) else None
    plain = [_is_signed(kind) or isinstance(kind, types.Boolean) for kind in operands]
    plain[0] &= function is not np.where
    scalars = not any(isinstance(kind, types.Array) for kind in operands)
    if not any(plain):
        return None
    if scalars and function in _DIVISIONS:
        return _Change(_DIVISIONS[function])
    if scalars and function in (operator.lshift, operator.rshift):
        return None
    if function is min:
        return _Change(conversions=[_nearest_signed if kind == _U64 else None for kind in elements])
    if function in _MODULAR or function in _ON_MAGNITUDES or function is max:
        conversion = _wrapped if function in _MODULAR else _nearest_unsigned if function is max else _unsigned
        return _Change(conversions=[conversion if each else None for each in plain])
    return None


def _result_type(function: Any, operands: Sequence[Any], found: Any) -> Any:
    """What to call the 64 bits that numba computes, and has `found` a type for."""
    elements = [_element(kind) for kind in operands]
    if function is sum and elements == [_U64]:
        return _U64
    if function not in _WIDENING or getattr(found, "dtype", found) != _U64 or isinstance(found, types.Array):
        return found
    if (
        not _is_narrow_unsigned(elements[0])
        or _U64 in elements
        or not all(isinstance(k, types.Integer) for k in elements)
    ):
        return found
    bits = elements[0].bitwidth
    if function is operator.mul:
        bits += elements[1].bitwidth
    elif function is operator.lshift:
        bits += getattr(operands[1], "literal_value", 32)
    elif function in (operator.pow, pow):
        bits *= 2
    return found if bits >= 64 else types.UniTuple(_I64, 2) if function is divmod else _I64


def _is_mixed(first: Any, second: Any) -> bool:
    return any(types.unliteral(a) == _U64 and _is_signed(b) for a, b in ((first, second), (second, first)))


def _unifying(context: Any) -> Any:
    """A typing context in which the two kinds unify to uint64, inside tuples too."""
    changed, plain = copy.copy(context), type(context).unify_pairs
    changed.unify_pairs = lambda a, b: _U64 if _is_mixed(a, b) else plain(changed, a, b)
    return changed


#: The signature of each operator on the plain types that it has met. A new overload gives an operator a new type.
_operators: dict[tuple[Any, ...], Any] = {}


class IntegerInferer(typeinfer.TypeInferer):
    def __init__(self, context: Any, function: Any, warnings: Any) -> None:
        super().__init__(context, function, warnings)
        self.typevars.context = _unifying(context)
        #: The user's names that are given a negative constant.
        self._signed: set[str] = set()
        self._implemented: dict[int, Any] = {}

    def copy_type(self, source: str, target: str, loc: Any) -> None:
        given, held, name = self.typevars[source].type, self.typevars[target].type, _users_name(target)
        if isinstance(given, types.IntegerLiteral) and given.literal_value < 0:
            self._signed.add(name)
        if name in self._signed and held is not None and given is not None and _is_mixed(given, held):
            self.typevars[target].type = _I64
        else:
            super().copy_type(source, target, loc)

    def resolve_call(self, callee: Any, args: Any, keywords: Any) -> Any:
        function, receiver = function_of(callee)
        given = (*receiver, *args)
        if change := _change(function, given):
            if change.function:
                callee = self.context.resolve_value_type(change.function)
            else:
                converted = [
                    kind if f is None else _I64 if f in (_signed, _nearest_signed) else _U64
                    for f, kind in zip(change.conversions, given, strict=True)
                ]
                args = tuple(converted[len(receiver) :])
        signature = self._resolved(callee, function, args, keywords)
        if signature is None or "dtype" in keywords:
            return signature
        result = _result_type(function, given, signature.return_type)
        if result == signature.return_type:
            return signature
        retyped = signature.replace(return_type=result)
        self._implemented[id(retyped)] = signature, retyped
        return retyped

    def _resolved(self, callee: Any, function: Any, args: Any, keywords: Any) -> Any:
        """numba tries dozens of templates for each operator that it meets, which is a fifth of all its work."""
        plain = (types.Number, types.Boolean, *[types.Array] * (function is operator.getitem))
        if getattr(function, "__module__", None) != "_operator" or not all(isinstance(a, plain) for a in args):
            return super().resolve_call(callee, args, keywords)
        if (key := (callee, *args)) not in _operators:
            _operators[key] = super().resolve_call(callee, args, keywords)
        return _operators[key]

    def get_function_types(self, typemap: Any) -> Any:
        """Lowering finds the code for numba's own signature, and casts the result to the variable's type."""
        calltypes = super().get_function_types(typemap)
        return type(calltypes)({call: self._implemented.get(id(s), [s])[0] for call, s in calltypes.items()})

    def _unify_return_types(self, returned: set[Any]) -> Any:
        if any(_is_mixed(a, b) for a in returned for b in returned):
            negative = any(isinstance(kind, types.IntegerLiteral) and kind.literal_value < 0 for kind in returned)
            integers = {kind for kind in returned if isinstance(kind, types.Integer)}
            returned = returned - integers | {_I64 if negative else _U64}
        plain, self.context = self.context, self.typevars.context  # type: ignore[has-type]
        try:
            return super()._unify_return_types(returned)
        finally:
            self.context = plain


def _users_name(variable: str) -> str:
    return variable.partition(".")[0]


@register_pass(mutates_CFG=False, analysis_only=False)
class MatchIntegers(FunctionPass):
    """Runs once phis have become assignments."""

    _name = "graphflow_match_integers"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        editor = Editor(state)
        for statement in editor.statements():
            if not isinstance(statement, ir.Assign):
                continue
            value = statement.value
            if isinstance(value, ir.Var):
                statement.value = _fitted(editor, value, state.typemap[statement.target.name])
            elif isinstance(value, ir.Expr) and value.op == "cast":
                value.value = _fitted(editor, value.value, state.return_type)
                if _is_mixed(state.typemap[statement.target.name], state.return_type):
                    editor.retype(statement.target, state.return_type)
            elif operation := operation_of(value, state.typemap):
                _match(editor, statement, operation)
        return True


def _fitted(editor: Editor, value: ir.Var, wanted: Any) -> ir.Var:
    given = editor.type_of(value)
    if not _is_mixed(given, wanted) or 0 <= getattr(given, "literal_value", -1) < 2**63:
        return value
    return editor.call(_unsigned if wanted == _U64 else _signed, value)


def _match(editor: Editor, statement: ir.Assign, operation: Operation) -> None:
    function, receiver, operands = operation
    change = _change(function, (*receiver, *map(editor.type_of, operands)))
    if change is None:
        return
    if change.function:
        statement.value = editor.call(change.function, *operands)
        return
    conversions = change.conversions[len(receiver) :]
    converted = [editor.call(f, x) if f else x for f, x in zip(conversions, operands, strict=True)]
    expression = statement.value
    if expression.op == "call":
        expression.args = converted
    else:
        expression.lhs, expression.rhs = converted
        expression.static_lhs = expression.static_rhs = ir.UNDEFINED
