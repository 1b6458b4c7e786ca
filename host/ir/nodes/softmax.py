"""Softmax."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

import graphflow as gf
from graphflow.codelets.costs import op_cycles
from graphflow.codelets.dtypes import loaded
from graphflow.codelets.softmax import merge_cycles
from graphflow.host.ir.nodes.points import AlongAxis
from graphflow.host.ir.rules import Work
from graphflow.host.ops.nn.softmax import softmax

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(AlongAxis):
    def work(self, target: gf.Target) -> Work:
        dtype = loaded(self.dtype)
        # A part's figures are its peak and its sum.
        two, one = (merge_cycles(dtype)(np.empty((parts, 2)), target) for parts in (2, 1))
        cycles = op_cycles("maximum subtract exp add multiply", dtype, target)
        return Work(self.points, cycles, (self.axis,), "runs", two - one)

    def lower(self, into: Lowering, x: gf.Tensor, /) -> gf.Tensor:
        result = softmax(into.graph, into.program, x, self.axis, name=self.label)
        return into.owned(self, result) if self.axis == x.ndim - 1 else into.laid_out(self, result)
