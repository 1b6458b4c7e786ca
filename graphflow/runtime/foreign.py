"""Calls from native code to C functions whose addresses are known only at run time."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.extending import intrinsic

from graphflow.codelet.pointers import I8, I32, I64


@intrinsic
def call_with_pointers(typing_context: Any, function: Any, count: Any, pointers: Any) -> Any:
    """Calls `int function(int count, void *, ...)` with a tuple of addresses."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, number, items = args
        addresses = [builder.inttoptr(builder.extract_value(items, i), I8.as_pointer()) for i in range(len(pointers))]
        kind = ir.FunctionType(I32, [I32, *[I8.as_pointer()] * len(pointers)])
        status = builder.call(builder.inttoptr(address, kind.as_pointer()), [builder.trunc(number, I32), *addresses])
        return builder.sext(status, I64)

    return types.int64(types.int64, types.int64, pointers), generate
