"""Traces one call of a module: its forward pass, and for training its backward pass and its update."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_flatten_with_path

import graphflow as gf
from graphflow.host.frontends.engines import Options
from graphflow.host.frontends.torch.batch_norms import Folded, fold_batch_norms
from graphflow.host.frontends.torch.export import WITHIN, Stored, export
from graphflow.host.frontends.torch.interpreter import Place
from graphflow.host.frontends.torch.optimisers import Optimiser, Rates
from graphflow.host.frontends.torch.outlines import Outline
from graphflow.host.frontends.torch.runs import Runner
from graphflow.host.frontends.torch.tensors import numpy_dtype, plain
from graphflow.host.frontends.torch.tracer import Tracer


class Member(NamedTuple):
    """A tensor of the module's, by its position so that another can take its place; or else one that its code finds."""

    found: int | torch.Tensor
    name: str

    def among(self, members: Sequence[torch.Tensor]) -> torch.Tensor:
        return members[self.found] if isinstance(self.found, int) else self.found


class Moment(NamedTuple):
    parameter: Member
    key: str


class RatesOf(NamedTuple):
    dtype: np.dtype


class ModuleRunner(Runner):
    #: The parts and the epsilon of each batch norm that is folded.
    folds: list[tuple[list[Member | None], float]]
    #: The positions, among the optimiser's parameters, of those that get a gradient.
    trained: list[int]
    #: The tensors that it uses and that are not the module's.
    outsiders: list[torch.Tensor]


def traced_call(
    module: torch.nn.Module,
    members: Sequence[torch.Tensor],
    arguments: Outline,
    tensors: Sequence[torch.Tensor],
    optimiser: Optimiser | None,
    options: Options,
) -> ModuleRunner:
    name, places = type(module).__name__, {id(member): place for place, member in enumerate(members)}
    parameters = optimiser.parameters() if optimiser else []
    if any(each._backward_hooks or each._post_accumulate_grad_hooks for each in parameters):
        raise gf.GraphError(f"A parameter of {name} has a hook on its gradient, which a step would leave out.")
    exported = export(module, arguments, tensors, training=bool(optimiser))
    sources, folds = (exported.inputs, []) if optimiser else fold_batch_norms(exported)
    tracer = Tracer(name, gf.Graph(options.target, options.host_slack), WITHIN)
    names = _names(module, arguments, tensors)
    trainable = {id(parameter) for parameter in parameters if parameter.requires_grad}
    # Tied weights are one tensor under two names.
    traced: dict[int, tuple[Member, torch.Tensor]] = {}

    def member(stored: Stored) -> Member:
        return Member(places.get(id(stored.tensor), stored.tensor), stored.name)

    def given(source: Stored | Folded | int, like: torch.Tensor) -> torch.Tensor:
        if isinstance(source, int):
            return tracer.input(source, like, names[source], stays=False)
        if isinstance(source, Folded):
            return tracer.input(source, like, source.name, stays=True)
        if source.literal:
            return tracer.constant(source.tensor)
        if (key := id(source.tensor)) not in traced:
            tensor = tracer.input(member(source), like, source.name, stays=True)
            traced[key] = member(source), tensor.requires_grad_(key in trainable)
        return traced[key][1]

    with tracer.running():
        likes = [node.meta["val"] for node in exported.graph.graph.find_nodes(op="placeholder")]
        outputs = tracer.interpreter.run(exported.graph, [given(*pair) for pair in zip(sources, likes, strict=True)])
        tracer.check()
        trained = []
        if optimiser:
            own = {n: traced[id(each)] for n, each in enumerate(parameters) if id(each) in trainable & traced.keys()}
            trained = _train(tracer, optimiser, outputs[exported.loss], own, name)
        program = tracer.program(outputs)
    runner = ModuleRunner(name, program, exported.returned, options)
    runner.folds = [([part and member(part) for part in parts], eps) for parts, eps in folds]
    runner.trained = trained
    runner.outsiders = [each.found for each, _ in traced.values() if isinstance(each.found, torch.Tensor)]
    return runner


def _train(
    tracer: Tracer, optimiser: Optimiser, loss: torch.Tensor, own: dict[int, tuple[Member, torch.Tensor]], name: str
) -> list[int]:
    """As in PyTorch, a parameter that the loss does not depend on is left alone."""
    if not loss.requires_grad:
        raise gf.GraphError(f"The loss of {name} depends on none of the optimizer's parameters.")
    with torch.autograd.set_multithreading_enabled(False):
        found = torch.autograd.grad(loss, [weight for _, weight in own.values()], allow_unused=True)
    grads = {number: grad for number, grad in zip(own, found, strict=True) if grad is not None}
    dtype = torch.float64 if any(grad.dtype is torch.float64 for grad in grads.values()) else torch.float32
    with plain():
        like = torch.empty(len(grads), len(Rates._fields), dtype=dtype, device="meta")
    table = tracer.input(RatesOf(numpy_dtype(dtype)), like, "rates", stays=False)
    tracer.interpreter.move_to(Place((name, "clip"), None))
    with torch.no_grad():
        for number, grad, row in zip(grads, optimiser.clipped(list(grads.values())), table, strict=True):
            member, weight = own[number]

            def state(key: str, member: Member = member, weight: torch.Tensor = weight) -> torch.Tensor:
                return tracer.input(Moment(member, key), weight, f"{member.name}.{key}", stays=True, beside=weight)

            tracer.interpreter.move_to(Place((member.name.rpartition(".")[0] or name, "update"), None))
            optimiser.update(number, weight, grad, Rates(*row), state)
    return list(grads)


def _names(module: torch.nn.Module, arguments: Outline, tensors: Sequence[torch.Tensor]) -> list[str]:
    """Of the call's tensors, from the parameters of `forward`."""
    args, kwargs = arguments.filled(tensors)
    try:
        named: dict[str, Any] = dict(inspect.signature(module.forward).bind(*args, **kwargs).arguments)
    except (TypeError, ValueError):
        named = {}
    found = {
        id(leaf): ".".join(str(getattr(key, "key", getattr(key, "idx", key))) for key in path)
        for path, leaf in tree_flatten_with_path(named)[0]
    }
    return [found.get(id(tensor), f"input{number}") for number, tensor in enumerate(tensors)]
