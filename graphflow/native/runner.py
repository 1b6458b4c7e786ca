"""A runner is the kernel that calls a codelet for each row of a vertex table. There is one for each codelet and
signature, whatever the graph.

A row holds, for each field in order: an array's address and shape; a jagged list's table address and length; or the
bits of a state value. Then come the addresses that only some need:

- if the codelet returns its cycles, or is metered, where to store them;
- if it is metered, the totals to add its counts to, and their prices;
- for a slice, the records of its workers.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from numba.core import cgutils, types
from numba.core.extending import intrinsic

from graphflow.codelet.counting.analysis import COUNTED_VECTOR_BYTES, COUNTERS, STATUS, UNFINISHED, Analysis
from graphflow.codelet.definition import Codelet
from graphflow.codelet.fields import Field, FieldType, Kind, Signature, Worker
from graphflow.errors import CodeletError
from graphflow.native.arrays import Jagged, array_at, jagged_at
from graphflow.native.compilation import Jit, Native, compile_native
from graphflow.native.diagnosis import compile_error
from graphflow.native.half import element_type, loaded_type
from graphflow.native.pointers import BASE, I64, KERNEL, ROW, SHIFT, WORD, peek, poke

_WORKER = types.NamedUniTuple(types.int64, 2, Worker)


def compile_runner(
    codelet: Codelet, signature: Signature, workers: int, *, checked: bool, metered: bool = False, silent: bool = False
) -> Native:
    """A `metered` runner counts its cycles as it goes, and if `silent` prints nothing."""
    entry = partial(_metered_runner, silent=silent) if metered else _runner
    register_bytes = COUNTED_VECTOR_BYTES if metered else None
    try:
        return _compile(codelet, signature, workers, entry, (metered, silent), checked, register_bytes)
    except CodeletError:
        raise
    except Exception as error:
        raise compile_error(codelet, signature, error) from error


def compile_slice(codelet: Codelet, signature: Signature, workers: int, register_bytes: int) -> Native:
    """A runner of the codelet's slice, whose frame is its fuel. Its notes are an `Analysis`."""
    return _compile(codelet, signature, workers, _slice_runner, "slice", False, register_bytes)


def _compile(
    codelet: Codelet,
    signature: Signature,
    workers: int,
    entry: Callable[[_Rows, Jit], tuple[Any, Any]],
    purpose: object,
    checked: bool,
    register_bytes: int | None,
) -> Native:
    workers = workers if codelet._has_worker else 1
    fields = tuple((field.kind.value, field.jagged, field.weak) for field in codelet._fields)
    return compile_native(
        codelet._function,
        KERNEL,
        checked=checked,
        entry=lambda function, jit: entry(_Rows(function, codelet, signature, workers), jit),
        variant=(signature, workers, fields, purpose),
        register_bytes=register_bytes,
    )


def _argument_type(field: Field, field_type: FieldType) -> Any:
    element = element_type(field_type.dtype)
    if field.kind is Kind.STATE:
        return loaded_type(element)
    array = types.Array(element, field_type.ndim, "C", readonly=field.kind is Kind.INPUT)
    return Jagged(array) if field.jagged else array


class _Rows:
    """A codelet, typed for a signature, and the intrinsics that read its arguments from a row."""

    def __init__(self, function: Any, codelet: Codelet, signature: Signature, workers: int) -> None:
        from graphflow.codelet.rules import check_rules

        field_types = dict(zip(codelet._connected, signature, strict=True))
        kinds = tuple(_argument_type(f, field_types[f]) if f in field_types else _WORKER for f in codelet._fields)
        self.function, self.codelet, self.workers = function, codelet, workers
        #: How many words of a row the fields take.
        self.words = sum(field.words(kind.ndim) for field, kind in field_types.items())
        self.arguments, self.as_worker = _intrinsics(codelet, field_types, kinds, workers)

        check_rules(codelet)
        try:
            # Compiling the codelet first keeps the runner out of its errors.
            function.disable_compile(False)
            function.compile(kinds)
            function.disable_compile()
        except CodeletError:
            raise
        except Exception as error:
            # numba reports unsupported code through many kinds of exception.
            raise compile_error(codelet, signature, error) from error
        self.compiled = function.overloads[kinds]
        result = self.compiled.signature.return_type
        if result != types.none and not isinstance(getattr(result, "type", result), types.Integer):
            raise CodeletError(
                f"Codelet {codelet.name!r} ({codelet._source}) returns {result}. A codelet's results go in its Output "
                "fields; it may return only an integer, the cycles that depended on its data."
            )


def _intrinsics(
    codelet: Codelet, field_types: dict[Field, FieldType], argument_types: tuple[Any, ...], workers: int
) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, call: Any, args: Any) -> Any:
        words, base = args
        values = []
        for field, argument_type in zip(codelet._fields, argument_types, strict=True):
            if field.kind is Kind.WORKER:
                values.append(cgutils.pack_array(builder, [I64(0), I64(workers)]))
                continue
            if field.kind is Kind.STATE:
                stored = element_type(field_types[field].dtype)
                pointer = builder.inttoptr(words, context.get_data_type(stored).as_pointer())
                values.append(context.unpack_value(builder, stored, pointer))
            else:
                values.append((jagged_at if field.jagged else array_at)(context, builder, argument_type, words, base))
            words = builder.add(words, I64(WORD * field.words(field_types[field].ndim)))
        return context.make_tuple(builder, call.return_type, values)

    @intrinsic
    def arguments(typing_context: Any, row: Any, base: Any) -> Any:
        return types.Tuple(argument_types)(types.int64, types.int64), generate

    @intrinsic
    def as_worker(typing_context: Any, fields: Any, worker: Any) -> Any:
        def set_id(context: Any, builder: Any, call: Any, args: Any) -> Any:
            values, number = args
            for place, field in enumerate(codelet._fields):
                if field.kind is Kind.WORKER:
                    values = builder.insert_value(values, number, (place, 0))
            return values

        return fields(fields, types.int64), set_id

    return arguments, as_worker


def _runner(rows: _Rows, jit: Jit) -> tuple[Any, None]:
    function, arguments, as_worker, workers = rows.function, rows.arguments, rows.as_worker, rows.workers
    result_word, returns_cycles = rows.words, rows.codelet._returns_cycles
    row_bytes = WORD * (result_word + returns_cycles)

    def runner(table: int, begin: int, end: int, frame: int) -> None:
        base = peek(frame, BASE)
        for vertex in range(begin, end):
            poke(frame, ROW, vertex)
            row = table + vertex * row_bytes
            fields, slowest = arguments(row, base), 0
            for worker in range(workers):
                slowest = max(slowest, _cycles(function(*as_worker(fields, worker))))
            if returns_cycles:
                poke(peek(row, result_word) + peek(frame, SHIFT), 0, slowest)

    return runner, None


def _metered_runner(rows: _Rows, jit: Jit, silent: bool) -> tuple[Any, None]:
    from graphflow.codelet.counting.code import Code
    from graphflow.codelet.counting.meters import metered

    function = metered(Code(rows.compiled, rows.codelet._fields), jit, silent=silent)
    arguments, as_worker, workers, result_word = rows.arguments, rows.as_worker, rows.workers, rows.words
    row_bytes = WORD * (result_word + 3)

    def runner(table: int, begin: int, end: int, frame: int) -> None:
        base, shift, first = peek(frame, BASE), peek(frame, SHIFT), table + begin * row_bytes
        # No other thread has these rows, so the first one's totals serve them all, and stay in the cache.
        totals, prices = peek(first, result_word + 1), peek(first, result_word + 2)
        for vertex in range(begin, end):
            poke(frame, ROW, vertex)
            row = table + vertex * row_bytes
            fields, slowest = arguments(row, base), 0
            for worker in range(workers):
                slowest = max(slowest, function(as_worker(fields, worker), totals, prices))
            poke(peek(row, result_word) + shift, 0, slowest)

    return runner, None


def _slice_runner(rows: _Rows, jit: Jit) -> tuple[Any, Analysis]:
    from graphflow.codelet.counting.code import Code
    from graphflow.codelet.counting.slices import Slice

    sliced = Slice(Code(rows.compiled, rows.codelet._fields), jit)
    function, arguments, as_worker, workers = sliced.function, rows.arguments, rows.as_worker, rows.workers
    record_word = rows.words + rows.codelet._returns_cycles
    row_bytes, record_bytes = WORD * (record_word + 1), WORD * (COUNTERS + len(sliced.analysis.certain))

    def runner(table: int, begin: int, end: int, fuel: int) -> None:
        for vertex in range(begin, end):
            row = table + vertex * row_bytes
            for worker in range(workers):
                record = peek(row, record_word) + worker * record_bytes
                poke(record, STATUS, function(as_worker(arguments(row, 0), worker), record, fuel))
                if peek(record, STATUS) == UNFINISHED:
                    return

    return runner, sliced.analysis


@intrinsic
def _cycles(typing_context: Any, result: Any) -> Any:
    """A codelet's result as an integer; None is 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if result == types.none:
            return I64(0)
        if not isinstance(result, types.Optional):
            return context.cast(builder, args[0], result, types.int64)
        optional = context.make_helper(builder, result, args[0])
        number = context.cast(builder, optional.data, result.type, types.int64)
        return builder.select(cgutils.as_bool_bit(builder, optional.valid), number, I64(0))

    return types.int64(result), generate
