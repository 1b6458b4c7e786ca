"""Captures a call of a module with `torch.export`."""

from __future__ import annotations

import io
import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr
from pathlib import PurePath
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.export.graph_signature import InputKind
from torch.overrides import TorchFunctionMode

import graphflow as gf
from graphflow.host.frontends.torch.outlines import Outline

#: The module's own paths start with this in the graph.
WITHIN = "module."
#: How the paths of PyTorch's files start, and those of this front end's. No line in either is the user's.
PYTORCH, FRONT_END = (f"{PurePath(file).parent}{os.sep}" for file in (torch.__file__, __file__))
#: An export patches PyTorch for the whole process.
_ONE_AT_A_TIME = threading.RLock()
_NO_CUSTOM_BACKWARD = 'A step would leave it out. Use torch.compile(module, backend="graphflow"), which runs it.'


class Stored(NamedTuple):
    """An input of the graph that is a tensor of the module's."""

    tensor: torch.Tensor
    name: str
    #: Whether the code spells out its values, which can then never change.
    literal: bool


class Exported(NamedTuple):
    graph: fx.GraphModule
    #: For each input of the graph, a tensor of the module's, or the position of one among the call's.
    inputs: list[Stored | int]
    #: What the module returns. The graph gives its tensors.
    returned: Outline
    #: The position of the loss among those.
    loss: int | None


class _Flat(torch.nn.Module):
    """The module as a function from tensors to tensors."""

    def __init__(self, module: torch.nn.Module, call: Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]) -> None:
        super().__init__()
        self.module, self._call = module, call

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        return self._call(tensors)


def export(module: torch.nn.Module, arguments: Outline, tensors: Sequence[torch.Tensor], training: bool) -> Exported:
    """`arguments` is of the pair of the positional and the keyword ones."""
    name, found = type(module).__name__, list[Any]()

    def call(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        args, kwargs = given = arguments.filled(tensors)
        before = _identity(given)
        with _NoHooks(name) if training else nullcontext():
            result = module(*args, **kwargs)
        if _identity(given) != before:
            raise gf.GraphError(
                f"{name} changes an object that it is given, as a model does a cache that grows. Only a tensor's "
                "values can be changed in place. Return the new tensors, or keep them in buffers of fixed shapes."
            )
        returned, results = Outline.of(result, f"what {name} returns")
        found[:] = returned, _loss_in(name, result, results) if training else None
        return results

    if torch.is_autocast_enabled("cpu"):
        raise gf.GraphError("The tiles do not follow torch.autocast. Convert the module with .to(dtype) instead.")
    own = *module.parameters(), *module.buffers()
    device, inferring = own[0].device if own else "cpu", any(tensor.is_inference() for tensor in own)
    try:
        with (
            _ONE_AT_A_TIME,
            torch.inference_mode(inferring),
            torch.set_grad_enabled(training),
            _quiet(),
            _masks_as_given(),
        ):
            examples = tuple(torch.empty(t.shape, dtype=t.dtype, device=device) for t in tensors)
            program = torch.export.export(_Flat(module, call), examples, strict=False)
    except gf.GraphError:
        raise
    except Exception as error:
        raise _explained(name, error) from error
    positions, inputs = iter(range(len(tensors))), list[Stored | int]()
    for spec, node in zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True):
        if spec.kind is InputKind.USER_INPUT:
            inputs.append(next(positions))
            continue
        path = str(spec.target).removeprefix(WITHIN)
        lookup = {InputKind.PARAMETER: module.get_parameter, InputKind.BUFFER: module.get_buffer}.get(spec.kind)
        tensor = lookup(path) if lookup else program.constants.get(str(spec.target))
        if not isinstance(tensor, torch.Tensor):
            raise gf.GraphError(f"{name} uses an object or an op with effects that are outside PyTorch, at {path}.")
        literal = any(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users)
        inputs.append(Stored(tensor, path, literal and not tensor.is_meta))
    return Exported(program.graph_module, inputs, *found)


def _identity(value: Any) -> Any:
    outline, tensors = Outline.of(value, "the arguments")
    return outline.key(tensors), *map(id, tensors)


def _loss_in(name: str, result: Any, tensors: Sequence[torch.Tensor]) -> int:
    first = result[0] if isinstance(result, tuple | list) and result else result
    loss = result.get("loss") if isinstance(result, dict) else getattr(result, "loss", first)
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or not loss.is_floating_point():
        raise gf.GraphError(
            f"To train, {name} must return its loss, which is one float: alone, first in a tuple, or as .loss. "
            "A Hugging Face model does so if it is given labels. Wrap any other in a module that applies a loss."
        )
    if not loss.requires_grad:
        raise gf.GraphError(f"The loss of {name} depends on no parameter that requires a gradient.")
    seen, waiting = {None}, [loss.grad_fn]
    while waiting:
        if (step := waiting.pop()) not in seen:
            seen.add(step)  # type: ignore[arg-type]
            waiting += [before for before, _ in step.next_functions]  # type: ignore[union-attr]
            # Control flow and registered ops stay whole in the graph, and so keep their gradients.
            is_kept = any(mark in step.name() for mark in ("AutogradOpBackward", "GeneratedBackwardFor_"))  # type: ignore[union-attr]
            if isinstance(step, torch.autograd.function.BackwardCFunction) and not is_kept:
                raise gf.GraphError(f"{name} has a backward of its own, {step.name()}. {_NO_CUSTOM_BACKWARD}")
    return next(position for position, tensor in enumerate(tensors) if tensor is loss)


class _NoHooks(TorchFunctionMode):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.register_hook:
            raise gf.GraphError(f"{self._name} puts a hook on a gradient. {_NO_CUSTOM_BACKWARD}")
        return function(*args, **(kwargs or {}))


@contextmanager
def _masks_as_given() -> Iterator[None]:
    """`nn.Transformer` would look at a mask's values to see whether it is causal, which only spares it some work."""
    layers: Any = torch.nn.modules.transformer
    detect, layers._detect_is_causal_mask = layers._detect_is_causal_mask, lambda _, is_causal, size: bool(is_causal)
    try:
        yield
    finally:
        layers._detect_is_causal_mask = detect


@contextmanager
def _quiet() -> Iterator[None]:
    """Before it raises for a branch on data, PyTorch logs and prints the whole graph so far."""
    loggers = [logging.getLogger(f"torch.{name}") for name in ("fx.experimental.symbolic_shapes", "_subclasses")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with redirect_stderr(io.StringIO()) as written:
            yield
        sys.stderr.write(written.getvalue())
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _explained(name: str, error: Exception) -> gf.GraphError:
    frames = [
        each
        for each in traceback.extract_tb(error.__traceback__)
        if not each.filename.startswith((PYTORCH, FRONT_END)) and not each.filename.endswith("contextlib.py")
    ]
    where = f", at {PurePath(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    if isinstance(error, fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode):
        reason = "A branch or a shape depends on a tensor's values. Use torch.where or torch.cond."
    else:
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    code = f"\n  {frames[-1].line}" if frames and frames[-1].line else ""
    return gf.GraphError(f"torch.export cannot capture this call of {name}{where}. {reason}{code}")
