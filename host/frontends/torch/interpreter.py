"""Runs a captured graph a node at a time, and knows which module and line each op is from, in the backward pass too."""

from __future__ import annotations

import bisect
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

import graphflow as gf
from graphflow.host.frontends.torch.control import CONTROL
from graphflow.host.frontends.torch.export import FRONT_END, PYTORCH
from graphflow.host.frontends.torch.ops import SUBSTITUTES
from graphflow.host.ir.function import Source

_FRAME = re.compile(r'File "(.*)", line (\d+)')
#: How `torch.compile` spells the start of a module's path, and the parts of one.
_LOCAL, _PART = re.compile(r"^[LG]\['\w+'\]\.?"), re.compile(r"\.?_modules\['([^']*)'\]")
#: What stands for a value whose shape depends on data.
_UNKNOWN = object()


class Place(NamedTuple):
    #: The module's path, and then any phase of training.
    scopes: tuple[str, ...]
    source: Source | None


class Fault(NamedTuple):
    op: str
    reason: str
    place: Place


class Interpreter:
    """`root` names what no submodule does, and `within` is a prefix to leave out of paths.

    `stand_in` makes a tensor like the one that it is given, for the result of an op that could not be run.
    """

    def __init__(self, root: str, stand_in: Callable[[torch.Tensor], torch.Tensor], within: str = "") -> None:
        self.faults: list[Fault] = []
        self._root, self._stand_in, self._within = root, stand_in, within
        self._place = Place((root,), None)
        #: Autograd numbers its nodes as it makes them. These are the first number and the place of each op so far.
        self._numbers: list[int] = []
        self._places: list[Place] = []
        #: `torch.compile` calls its backward graph from a node of autograd's.
        self._outer = torch._C._current_autograd_node()

    @property
    def place(self) -> Place:
        """Of the op that is running."""
        if (node := torch._C._current_autograd_node()) is self._outer:
            return self._place
        scopes, source = self._places[max(0, bisect.bisect_right(self._numbers, node._sequence_nr()) - 1)]
        return Place((scopes[0], "backward"), source)

    def move_to(self, place: Place) -> None:
        self._place = place
        self._numbers.append(torch.autograd._get_sequence_nr())
        self._places.append(place)

    def run(self, graph: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        values: dict[fx.Node, Any] = dict(zip(graph.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in graph.graph.nodes:
            if node.op == "get_attr":
                values[node] = functools.reduce(getattr, str(node.target).split("."), graph)
            elif node.op == "call_function":
                known = not any(values[each] is _UNKNOWN for each in node.all_input_nodes)
                values[node] = self._call(node, values) if known else self._guessed(node)
        return fx.map_arg(graph.graph.output_node().args[0], values.__getitem__)

    def _call(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)  # type: ignore[misc]
        op: Any = node.target
        self.move_to(place := self._place_of(node))
        try:
            if isinstance(op, torch._ops.HigherOrderOperator):
                return self._higher_order(op.name(), *args)
            kwargs = {**kwargs, "device": "meta"} if "device" in kwargs else kwargs
            args = ["meta" if isinstance(each, torch.device) else each for each in args]
            substitute = SUBSTITUTES.get(op) or SUBSTITUTES.get(str(op))
            found = substitute(*args, **kwargs) if substitute else NotImplemented
            return op(*args, **kwargs) if found is NotImplemented else _strided(found, node.meta.get("val"))
        except (gf.GraphError, NotImplementedError, RuntimeError) as error:
            self.faults.append(Fault(str(op), str(error).partition("\n")[0], place))
            return self._guessed(node)

    def _higher_order(self, name: str, *args: Any) -> Any:
        if name == "wrap_with_set_grad_enabled":
            with torch.set_grad_enabled(args[0]):
                return self.run(args[1], args[2:])
        if name == "wrap_with_autocast":
            if args[2]:
                raise gf.GraphError("Autocast is on. Convert the module with .to(dtype) instead.")
            return self.run(args[4], args[5:])
        if name not in CONTROL:
            raise gf.GraphError("")
        place = self._place

        def run(graph: fx.GraphModule, *inputs: Any) -> Any:
            results = self.run(graph, inputs)
            self.move_to(place)
            return results

        return CONTROL[name](*(functools.partial(run, x) if isinstance(x, fx.GraphModule) else x for x in args))

    def _guessed(self, node: fx.Node) -> Any:
        """So that later faults are found too."""
        like = node.meta.get("val")
        is_static = isinstance(like, torch.Tensor) and all(isinstance(size, int) for size in like.shape)
        return self._stand_in(like) if is_static else _UNKNOWN  # type: ignore[arg-type]

    def _place_of(self, node: fx.Node) -> Place:
        stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
        path = _PART.sub(r".\1", _LOCAL.sub("", list(stack.values())[-1][0])).strip(".") if stack else ""
        path = f"{path}.".removeprefix(self._within).rstrip(".")
        phase = ("backward",) * (node.meta.get("partitioner_tag") == "is_backward")
        return Place((path or self._root, *phase), _line(node.meta.get("stack_trace") or ""))


def _strided(found: Any, like: Any) -> Any:
    """With the strides of the op that it stands in for, on which the graph's later views rely."""
    if not isinstance(found, torch.Tensor) or not isinstance(like, torch.Tensor) or found.shape != like.shape:
        return found
    return found if found.stride() == like.stride() else found.new_empty_strided(like.shape, like.stride()).copy_(found)


@functools.lru_cache(maxsize=4096)
def _line(stack: str) -> Source | None:
    """The innermost that is not PyTorch's or graphflow's, if there is one."""
    lines = [(file, int(line)) for file, line in _FRAME.findall(stack) if not file.startswith(FRONT_END)]
    return next((each for each in reversed(lines) if not each[0].startswith(PYTORCH)), lines[-1] if lines else None)
