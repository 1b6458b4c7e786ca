"""One run of PyTorch code on tensors that have no data, which gives a function of the IR."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import torch

import graphflow as gf
from graphflow.host.frontends.numpy.calls import recording_ops
from graphflow.host.frontends.numpy.faults import user_line
from graphflow.host.frontends.numpy.recording import Recording
from graphflow.host.frontends.numpy.traced import tracing
from graphflow.host.frontends.numpy.trees import Tree
from graphflow.host.frontends.torch.interpreter import Fault, Interpreter, Place
from graphflow.host.frontends.torch.tensors import numpy_dtype, plain, unwrapped, without_data
from graphflow.host.frontends.torch.translator import NoShape, TorchTrace, Translator, Unsupported
from graphflow.host.ir.function import Function, Node, Scope
from graphflow.host.ir.nodes.pairs import real_nodes
from graphflow.host.ir.passes.rewrite import pruned

#: The source of the input that seeds a call's random numbers.
SEED = object()
#: An unsupported op is listed with at most this many of its places.
_PLACES_SHOWN = 3


class Input(NamedTuple):
    #: Whatever tells the caller where its values are.
    source: Any
    node: Node
    tensor: torch.Tensor | None
    #: Whether it stays on the tiles between calls.
    stays: bool


class Program(NamedTuple):
    """The arrays of a call to `recording` are its `inputs`, in order. Those that stay come last."""

    recording: Recording
    inputs: list[Input]
    #: For each result, a tensor with its strides.
    results: list[torch.Tensor]

    def changed(self) -> list[Input]:
        parameters = self.recording.function.parameters
        new = {parameters[position] for position in self.recording.updated}
        return [each for each in self.inputs if new.intersection(real_nodes([each.node]))]


class Tracer:
    """Inside `running`, PyTorch's ops on the tensors from `input` are recorded. `name` is the model's."""

    def __init__(self, name: str, like: gf.Graph, within: str = "") -> None:
        self._name, self._trace = name, TorchTrace("", like)
        self.interpreter = Interpreter(name, self._stand_in, within)
        self._translator = Translator(self._trace, self._seed, self._attribute)
        self._inputs: list[Input] = []
        self._scopes = {(): Scope()}
        self._caller = user_line(traceback.walk_stack(sys._getframe()), "")

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(tracing.reset, tracing.set(self._trace))
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            stack.enter_context(recording_ops(self._trace))
            stack.enter_context(self._translator)
            torch._enable_functionalization(reapply_views=True)
            stack.callback(torch._disable_functionalization)
            try:
                yield
            except NoShape as error:
                # In a backward pass there is no going on without a shape.
                builder = self._trace.builder
                place = Place(builder.scope.path if builder.scope else (), builder.source)
                self.interpreter.faults.append(Fault(error.op, str(error), place))
                self.check()

    def input(
        self, source: Any, like: torch.Tensor, name: str, *, stays: bool, beside: torch.Tensor | None = None
    ) -> torch.Tensor:
        """`beside` is another input, which this one is stored like."""
        self._trace.builder.source = self._caller
        node = self._trace.builder.parameter(like.shape, numpy_dtype(like.dtype), name)
        if stays and like.is_complex():
            raise gf.GraphError(f"{name} is complex, and cannot stay on the tiles.")
        if beside is not None:
            node = node.replaced(beside=next(each.node for each in self._inputs if each.tensor is beside))
        self._inputs.append(Input(source, node, tensor := self._translator.tensor(like, node), stays))
        return tensor

    def constant(self, tensor: torch.Tensor) -> torch.Tensor:
        with plain():
            return self._translator.tensor(tensor, self._translator.node(tensor))

    def check(self) -> None:
        """Stops early if an op has had no result at all."""
        if self.interpreter.faults:
            self._refuse(self._trace.builder.function([], []))

    def program(self, outputs: Sequence[torch.Tensor]) -> Program:
        self.check()
        inner = [unwrapped(each) for each in outputs]
        inputs = sorted(self._inputs, key=lambda each: each.stays)
        last = {each.node: self._translator.node(unwrapped(each.tensor)) for each in inputs if each.tensor is not None}
        changed = [node for node, new in last.items() if new is not node and node.size]
        results = [self._translator.node(each) for each in inner]
        builder = self._trace.builder
        function = pruned(builder.function([], [*results, *(last[node] for node in changed)]))
        self._refuse(function)
        used = {*function.results, *real_nodes(changed), *(x for node in function.nodes for x in node.inputs)}
        inputs = [each for each in inputs if used.intersection(real_nodes([each.node]))]
        parameters = real_nodes(each.node for each in inputs)
        numbers = {node: number for number, node in enumerate(parameters)}
        recording = Recording(
            Function(tuple(parameters), function.nodes, function.results),
            Tree(list, (Tree(None),) * len(results)).in_parts(iter(results)),
            wrote=False,
            promotions={},
            handles=tuple(position for position, each in enumerate(inputs) if each.stays),
            captured=(),
            updated=tuple(numbers[node] for node in real_nodes(changed)),
            changed=tuple(at for at, each in enumerate(inputs) if each.node in changed and not each.stays),
            echoes=(None,) * len(real_nodes(results)),
        )
        with plain():
            return Program(recording, [each._replace(tensor=None) for each in inputs], list(map(without_data, inner)))

    def _stand_in(self, like: torch.Tensor) -> torch.Tensor:
        return self._translator.tensor(like, self._trace.builder.parameter(like.shape, numpy_dtype(like.dtype)))

    def _seed(self) -> Node:
        if not any(each.source is SEED for each in self._inputs):
            self._inputs.append(Input(SEED, self._trace.builder.parameter((), np.int64, "seed"), None, False))
        return next(each.node for each in self._inputs if each.source is SEED)

    def _attribute(self) -> None:
        (scopes, source), builder = self.interpreter.place, self._trace.builder
        builder.scope, builder.source = self._scope(scopes), source or self._caller

    def _scope(self, path: Any) -> Scope:
        if path not in self._scopes:
            self._scopes[path] = self._scope(path[:-1]).enter(path[-1])
        return self._scopes[path]

    def _refuse(self, function: Function) -> None:
        missing = (node for node in function.walk() if isinstance(node, Unsupported))
        faults = [*(Fault(n.op, n.reason, Place(n.path, n.source)) for n in missing), *self.interpreter.faults]
        places: dict[tuple[str, str], dict[str, None]] = {}
        for op, reason, (scopes, source) in faults:
            line = f", at {PurePath(source[0]).name}:{source[1]}" if source else ""
            places.setdefault((op, reason), {})[f"in {' '.join(scopes)}{line}"] = None
        lines = []
        for (op, reason), found in places.items():
            more = len(found) - _PLACES_SHOWN
            lines += [f"  {op}. {reason}".rstrip(". "), *(f"    {place}" for place in list(found)[:_PLACES_SHOWN])]
            lines += [f"    and in {more:,} more"] * (more > 0)
        if lines:
            ops = f"{len(places)} op{'s' * (len(places) > 1)}"
            advice = "Nothing falls back to PyTorch. Write these with other ops, or move them out of the module."
            raise gf.GraphError("\n".join([f"{self._name} uses {ops} that graphflow cannot run:", *lines, advice]))
