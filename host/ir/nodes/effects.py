"""Ops that are run for what they do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import graphflow as gf
from graphflow.host.ir.function import Node

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering


@dataclass(frozen=True, eq=False, kw_only=True)
class Check(Node):
    """Stops the run with `Aborted` if its input, one bool, is true."""

    message: str
    acts = True

    def describe(self) -> str:
        return repr(self.message)

    def lower(self, into: Lowering, failed: gf.Tensor, /) -> None:
        into.program.add(gf.Abort(self.message, failed))


@dataclass(frozen=True, eq=False, kw_only=True)
class Emit(Node):
    """Sends its input to the host. `Lowered.streams` gives the `tag` of each stream."""

    tag: Any
    acts = True

    def lower(self, into: Lowering, x: gf.Tensor, /) -> None:
        stream = into.graph.add_output_stream(f"emit{len(into.streams)}", x.dtype, x.shape)
        into.streams[stream.name] = self.tag
        into.program.add(gf.Copy(x, stream))
