"""Runs a function on traced arrays, and gives its IR."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import graphflow as gf
from graphflow.host.frontends.numpy import (  # noqa: F401
    arithmetic,
    calculus,
    complexes,
    constructors,
    convolutions,
    indexing,
    linalg,
    ordering,
    scatters,
    shaping,
    statistics,
)
from graphflow.host.frontends.numpy.calls import recording_ops
from graphflow.host.frontends.numpy.faults import hidden_by
from graphflow.host.frontends.numpy.fourier import scipy_transforms
from graphflow.host.frontends.numpy.handles import Handle, leaves
from graphflow.host.frontends.numpy.interception import intercepted
from graphflow.host.frontends.numpy.scopes import CallStack
from graphflow.host.frontends.numpy.signatures import Call
from graphflow.host.frontends.numpy.special import scipy_special
from graphflow.host.frontends.numpy.traced import Trace, Traced, tracing
from graphflow.host.frontends.numpy.trees import Tree
from graphflow.host.ir import nodes
from graphflow.host.ir.function import Function
from graphflow.host.ir.nodes.pairs import real_nodes
from graphflow.host.ir.promotions import Promotions, accidents


@dataclass(frozen=True, eq=False)
class Recording:
    """The parameters of `function` are the call's arrays, and then its handles. Its results are the arrays that it
    returns, and then the new values of the arguments and of the handles that it changes. A changed argument is among
    the results once, even if it is returned. A complex array is two parameters or results."""

    function: Function
    returned: Tree
    #: Whether it changed an array in place. Only then can the strides of its arguments affect its results.
    wrote: bool
    promotions: Promotions
    #: For each handle, its position among the call's arrays, or itself if it was not passed.
    handles: tuple[int | Handle, ...]
    #: The handles that the function found for itself, whether or not they were also passed.
    captured: tuple[Handle, ...]
    #: The positions of the parameters that get new values.
    updated: tuple[int, ...]
    #: The positions, among the call's arrays, of the arguments that it changes.
    changed: tuple[int, ...]
    #: For each real array that it returns, which of `overwritten` it is, if any.
    echoes: tuple[int | None, ...]

    @property
    def inputs(self) -> int:
        """How many of the parameters are not handles."""
        return len(self.function.parameters) - len(self.handles)

    @property
    def overwritten(self) -> list[int]:
        """Those of `updated` that are not handles."""
        return [position for position in self.updated if position < self.inputs]

    @property
    def calls_own_op(self) -> bool:
        """Whether a user's op runs as it is lowered, and so may read what tracing did not see."""
        return any(isinstance(node, nodes.Call) and not node.temporary for node in self.function.walk())

    @property
    def has_matrices(self) -> bool:
        return any(isinstance(node, nodes.SparseProduct) for node in self.function.walk())

    def handles_in(self, call: Call) -> list[Any]:
        return [call.arrays[each] if isinstance(each, int) else each for each in self.handles]

    def outputs(self, results: Sequence[Any], changed: Sequence[Any]) -> list[Any]:
        """The arrays that it returns, from its other results and the arguments that it has changed."""
        rest = iter(results)
        return [next(rest) if echo is None else changed[echo] for echo in self.echoes]

    def compiles_like(self, other: Recording) -> bool:
        return self is other or (self._outline == other._outline and self._fingerprint == other._fingerprint)

    @cached_property
    def _outline(self) -> tuple[Any, ...]:
        shapes = [node.shape for node in self.function.parameters]
        return self.inputs, self.updated, self.echoes, len(self.function.nodes), shapes

    @cached_property
    def _fingerprint(self) -> tuple[Any, ...]:
        return self.function.fingerprint()


def record(function: Callable[..., Any], name: str, call: Call, names: Sequence[str], like: gf.Graph) -> Recording:
    """`names` are for the call's arrays. Ops that it calls are tried on graphs `like` that one."""
    trace = Trace((getattr(function, "__module__", None) or "").partition(".")[0], like)
    results: list[Any] = []
    with trace.doing(f"the arguments of {name}"):
        given = [trace.argument(array, path) for array, path in zip(call.arrays, names, strict=True)]
        plain = [position for position, array in enumerate(call.arrays) if not isinstance(array, Handle)]
        inputs = [trace.node(given[position]) for position in plain]
    args, options = call.tree.filled(iter(given))
    outer, trace.stack = tracing.set(trace), CallStack(sys._getframe(), name, trace.package)
    try:
        roots = [function, *leaves((args, options))]
        with intercepted(trace.package, roots), recording_ops(trace), scipy_transforms(), scipy_special():
            returned = Tree.of(function(*args, **options), results)
        trace.stack = trace.builder.scope = None
        with trace.doing(f"the result of {name}"):
            written = [position for position in plain if given[position]._memory.written]
            own = {id(given[position]): inputs[plain.index(position)] for position in written}
            overwritten = real_nodes(list(own.values()))
            values = [own.get(id(result)) or trace.node(result) for result in results]
            outputs = [value for value, result in zip(values, results, strict=True) if id(result) not in own]
            outputs += [given[position]._memory.whole() for position in written]
            echoes = [
                overwritten.index(part) if id(result) in own else None
                for value, result in zip(values, results, strict=True)
                for part in real_nodes([value])
            ]
            held = list(trace.held.values())
            changed = [n for n, each in enumerate(held) if each.memory.changed]
            if not call.arrays and not held and not any(isinstance(result, Traced) for result in results):
                raise gf.GraphError("It was given no arrays, and numbers and lists are not traced. Use np.asarray.")
            if not outputs and not changed:
                for position in plain:
                    # If a loop has lost an argument's changes, that says more.
                    given[position]._memory.whole()
                raise gf.GraphError(
                    "It must return an array, or a tuple, list or dict of them, or change an argument or a resident "
                    "array in place."
                )
            outputs += [held[n].memory.whole() for n in changed]
            traced = trace.builder.function([*inputs, *(each.parameter for each in held)], outputs)
    except Exception as error:
        if fault := hidden_by(error, trace.package):
            raise fault from None
        if trace.filled and not isinstance(error, gf.GraphError | AssertionError):
            error.add_note(f"A NumPy array took traced values at {trace.filled}, and is no longer plain data.")
        raise
    finally:
        tracing.reset(outer)
        trace.close()
    passed = {id(array): position for position, array in enumerate(call.arrays)}
    numbers = {parameter: number for number, parameter in enumerate(traced.parameters)}
    return Recording(
        traced,
        returned.in_parts(iter(values)),
        trace.wrote,
        accidents(traced, trace.requests),
        tuple(passed.get(id(each.handle), each.handle) for each in held),
        tuple(each.handle for each in held if id(each.handle) in trace.captured),
        (*(numbers[node] for node in overwritten), *(numbers[held[n].parameter] for n in changed)),
        tuple(written),
        tuple(echoes),
    )
