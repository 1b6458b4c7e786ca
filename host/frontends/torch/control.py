"""PyTorch's control flow. `cond` and `while_loop` become the IR's, and the others are unrolled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode

import graphflow as gf
from graphflow.host.frontends.torch.tensors import unwrapped
from graphflow.host.frontends.torch.translator import Translator
from graphflow.host.ir.function import Node

#: Runs a part of the captured graph on its inputs.
Body = Callable[..., Sequence[Any]]
_NO_GRADIENT = "No gradient can pass through it. Detach its operands, or use torch.where or a Python loop"


def _translator() -> Translator:
    mode = _get_current_dispatch_mode()
    assert isinstance(mode, Translator)
    return mode


def _node(tensor: Any) -> Node:
    if not isinstance(tensor, torch.Tensor):
        raise gf.GraphError("A part of it gives something that is not a tensor of a known shape.")
    return _translator().node(unwrapped(tensor))


def _nodes(operands: Sequence[Any]) -> list[Any]:
    return [_node(each) if isinstance(each, torch.Tensor) else None for each in operands]


def _inside(body: Body, operands: Sequence[Any], nodes: Sequence[Any]) -> list[Any]:
    """A region gets tensors of its own, so that nothing made in it is ever seen from outside."""
    given = [
        each if node is None else _translator().tensor(each, node) for each, node in zip(operands, nodes, strict=True)
    ]
    results = body(*given)
    if any(new is not old for new, old in zip(_nodes(given), nodes, strict=True)):
        raise gf.GraphError("A part of it changes an operand in place. Return the new tensor instead.")
    return list(results) if isinstance(results, list | tuple) else [results]


def _as_tensors(values: Sequence[Any]) -> list[Any]:
    return [torch.full((), each, device="meta") if isinstance(each, int) else each for each in values]


class _WithoutGradient(torch.autograd.Function):
    """Its gradients are refused only if the loss needs them."""

    @staticmethod
    def forward(context: Any, name: str, build: Callable[[], Sequence[torch.Tensor]], *operands: Any) -> Any:
        context.own = name, operands
        return tuple(build())

    @staticmethod
    def backward(context: Any, *grads: Any) -> Any:
        (name, operands), translator = context.own, _translator()
        translator.attribute()
        refused = (
            translator.tensor(each, translator.unsupported(name, _NO_GRADIENT, each, ())) if needed else None
            for each, needed in zip(operands, context.needs_input_grad[2:], strict=True)
        )
        return None, None, *refused


def _cond(predicate: Any, then: Body, otherwise: Body, operands: Sequence[Any]) -> Any:
    if not isinstance(predicate, torch.Tensor):
        return (then if predicate else otherwise)(*operands)

    def build() -> list[torch.Tensor]:
        condition, nodes, likes = _node(predicate.reshape(()).bool()), _nodes(operands), list[Any]()

        def region(body: Body) -> Callable[[], list[Node]]:
            def add() -> list[Node]:
                likes[:] = _as_tensors(_inside(body, operands, nodes))
                return list(map(_node, likes))

            return add

        results = _translator().trace.builder.branch(condition, region(then), region(otherwise))
        return list(map(_translator().tensor, likes, results))

    return _WithoutGradient.apply("torch.cond", build, *operands)


def _while_loop(test: Body, body: Body, state: Sequence[Any], others: Sequence[Any]) -> Any:
    def build() -> list[torch.Tensor]:
        translator, first = _translator(), _as_tensors(state)
        operands, fixed, draws = [*first, *others], _nodes(others), translator.draws

        def holds(*values: Node) -> list[Node]:
            (condition,) = _as_tensors(_inside(test, operands, [*values, *fixed]))
            return [translator.trace.builder.reshape(_node(condition), ()), *values]

        def step(*values: Node) -> list[Node]:
            return list(map(_node, _as_tensors(_inside(body, operands, [*values, *fixed]))))

        results = translator.trace.builder.loop_while(_nodes(first), holds, step)
        if translator.draws != draws:
            raise gf.GraphError("Every round would draw the same random numbers. Draw them before the loop.")
        return list(map(translator.tensor, first, results))

    return _WithoutGradient.apply("torch.while_loop", build, *state, *others)


def _scan(body: Body, state: Sequence[Any], sequences: Sequence[torch.Tensor], others: Sequence[Any]) -> list[Any]:
    rounds = []
    for items in zip(*sequences, strict=True):
        results = body(*state, *items, *others)
        state = results[: len(state)]
        rounds.append(results[len(state) :])
    return [*state, *(torch.stack(each) for each in zip(*rounds, strict=True))]


def _map(body: Body, sequences: Sequence[torch.Tensor], others: Sequence[Any]) -> list[Any]:
    return _scan(body, [], sequences, others)


def _associative_scan(body: Body, sequences: Sequence[torch.Tensor], others: Sequence[Any]) -> list[Any]:
    totals: list[Sequence[Any]] = []
    for items in zip(*sequences, strict=True):
        totals.append(body(*totals[-1], *items, *others) if totals else items)
    return [torch.stack(each) for each in zip(*totals, strict=True)]


#: By the name of the higher-order op. Each takes that op's arguments, with a `Body` for each graph.
CONTROL: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
    "associative_scan": _associative_scan,
}
