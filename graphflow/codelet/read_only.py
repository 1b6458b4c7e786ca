"""A numba pass that refuses the ways of writing to an `Input` that read-only array types let through."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import ir, types
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import TypingError
from numba.core.typed_passes import NopythonTypeInference

from graphflow.codelet.diagnosis import WRITES_INPUT

_WRITING_METHODS = {"fill", "sort", "itemset", "put", "partition"}
_WRITING_FUNCTIONS = (np.fill_diagonal, np.put, np.putmask, np.place, np.copyto, np.random.shuffle)
#: Functions whose third argument, if given, receives the result.
_WITH_OUT = {np.dot: 2, np.outer: 2, np.round: 2, np.around: 2, np.clip: 3}


@register_pass(mutates_CFG=False, analysis_only=True)
class RefuseWritesToInputs(FunctionPass):
    _name = "graphflow_refuse_writes_to_inputs"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for expression in block.find_exprs():
                if fault := _fault(expression, state.typemap):
                    raise TypingError(fault, loc=expression.loc)
        return False


class CodeletCompiler(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(RefuseWritesToInputs, NopythonTypeInference)
        passes.finalize()
        return [passes]


def _fault(expression: ir.Expr, typemap: dict[str, Any]) -> str | None:
    def read_only(*variables: ir.Var) -> bool:
        return any(isinstance(typemap[v.name], types.Array) and not typemap[v.name].mutable for v in variables)

    if expression.op == "getattr" and read_only(expression.value):
        if expression.attr in ("flat", "ctypes"):
            return f"`.{expression.attr}` would let an Input be written. Use `.ravel()`."
        return WRITES_INPUT if expression.attr in _WRITING_METHODS else None
    if expression.op == "inplace_binop":
        return WRITES_INPUT if read_only(expression.lhs) else None
    if expression.op != "call":
        return None
    function = getattr(typemap[expression.func.name], "typing_key", None)
    written = [value for name, value in expression.kws if name == "out"]
    if isinstance(function, np.ufunc):
        written += expression.args[function.nin :]
    elif function in _WRITING_FUNCTIONS:
        written += expression.args[:1]
    elif function in _WITH_OUT:
        written += expression.args[_WITH_OUT[function] :]
    elif function is np.nditer and read_only(*expression.args):
        return "`np.nditer` would let an Input be written. Loop over `.ravel()`."
    return WRITES_INPUT if read_only(*written) else None
