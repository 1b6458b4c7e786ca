"""Makes functions. Every front end and every pass goes through a `Builder`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import graphflow as gf
from graphflow.codelets.reductions import identity
from graphflow.codelets.scalar.bodies import BodyBuilder, Instruction, result_dtype
from graphflow.host.ir import nodes
from graphflow.host.ir.function import Function, Node, Scope, Source
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ops.arguments import tensor_dtype
from graphflow.host.ops.matmul.shapes import shapes_of

N = TypeVar("N", bound=Node)
#: Adds a region's nodes, given its parameters, and returns its results.
Region = Callable[..., Sequence[Node]]


class Builder:
    """Each method adds a node and returns it. Bad shapes raise `GraphError`."""

    def __init__(self) -> None:
        #: What new nodes are attributed to.
        self.source: Source | None = None
        self.scope: Scope | None = None
        self._nodes: list[Node] = []
        self._views: dict[tuple[IndexMap, tuple[int, ...], np.dtype], Node] = {}

    def add(self, node: N) -> N:
        node = node if node.source or not self.source else node.replaced(source=self.source, scope=self.scope)
        self._nodes.append(node)
        return node

    def again(self, node: N, inputs: tuple[Node, ...]) -> N:
        """The same op on other inputs, of the same shapes and dtypes."""
        self._nodes.append(node := node.replaced(inputs=inputs, source=self.source, scope=self.scope))
        return node

    def function(self, parameters: Sequence[Node], results: Sequence[Node]) -> Function:
        """All that has been added."""
        return Function(tuple(parameters), tuple(self._nodes), tuple(results))

    # Data

    def parameter(self, shape: Sequence[int], dtype: DTypeLike, name: str = "input") -> nodes.Parameter:
        return nodes.Parameter(shape=tuple(shape), dtype=tensor_dtype(dtype), name=name, source=self.source)

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None, shape: Sequence[int] | None = None) -> Node:
        """With a `shape`, one value for every element."""
        array = np.asarray(values, dtype)
        array = array.astype(tensor_dtype(array.dtype.newbyteorder("=")))
        shape, bits = array.shape if shape is None else tuple(shape), array.reshape(-1).view(f"u{array.itemsize}")
        if array.size and (bits == bits[0]).all():
            array = array.reshape(-1)[:1].reshape(())
        return self.add(nodes.Constant(shape=shape, dtype=array.dtype, values=array))

    def index(self, sizes: Sequence[int], loop: int) -> Node:
        """Each point's int64 index along one axis."""
        return self.view(self.constant(np.arange(sizes[loop], dtype=np.int64)), IndexMap.picking(sizes, [loop]))

    # Views

    def view(self, x: Node, index: IndexMap) -> Node:
        if known := self._views.get(key := (index, x.shape, x.dtype)):
            return self.again(known, (x,))
        if math.prod(index.sizes):
            for axis, ((low, high), size) in enumerate(zip(index.reach(), x.shape, strict=True)):
                if low < 0 or high >= size:
                    bad = low if low < 0 else high
                    raise gf.GraphError(f"The index {bad:,} is out of range for axis {axis}, of size {size:,}.")
        view = self.add(nodes.View(inputs=(x,), shape=index.sizes, dtype=x.dtype, map=index))
        if isinstance(view, nodes.View):
            self._views[key] = view
        return view

    def seen(self, x: Node, index: IndexMap) -> Node:
        """As `view`, but `x` itself if the map changes nothing."""
        return x if index.is_identity(x.shape) else self.view(x, index)

    def broadcast(self, x: Node, shape: Sequence[int]) -> Node:
        if x.shape == tuple(shape):
            return x
        if broadcast_shape([x.shape, shape]) != tuple(shape):
            raise gf.GraphError(f"The shape {x.shape} does not broadcast to {tuple(shape)}.")
        return self.view(x, IndexMap.broadcasting(x.shape, shape))

    def transpose(self, x: Node, order: Sequence[int]) -> Node:
        return self.view(x, IndexMap.identity(x.shape).on_loops(order))

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        if math.prod(shape) != x.size or min(shape, default=0) < 0:
            raise gf.GraphError(f"The shape {x.shape} cannot be reshaped to {tuple(shape)}.")
        return self.add(nodes.Reshape(inputs=(x,), shape=tuple(shape), dtype=x.dtype))

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        if len({(len(p.shape), p.shape[:axis], p.shape[axis + 1 :], p.dtype) for p in parts}) != 1:
            raise gf.GraphError(f"The shapes {[p.shape for p in parts]} cannot be joined along axis {axis}.")
        shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])
        return self.add(nodes.Concat(inputs=tuple(parts), shape=shape, dtype=parts[0].dtype, axis=axis))

    def update(self, x: Node, index: IndexMap, values: Node) -> Node:
        """`x` with `values` in place of its view through `index`."""
        values = self.broadcast(values, self.view(x, index).shape)
        return self.add(nodes.Update(inputs=(x, values), shape=x.shape, dtype=x.dtype, map=index)) if values.size else x

    def take(self, x: Node, indices: Node, axis: int = 0) -> Node:
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return self.add(nodes.Take(inputs=(x, indices), shape=shape, dtype=x.dtype, axis=axis))

    def put(self, x: Node, indices: Node, updates: Node, axis: int = 0, *, adds: bool = False) -> Node:
        updates = self.broadcast(updates, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
        return self.add(nodes.Put(inputs=(x, indices, updates), shape=x.shape, dtype=x.dtype, axis=axis, adds=adds))

    # Arithmetic

    def apply(self, op: str, *operands: Any, dtype: DTypeLike | None = None) -> Node:
        """An op of the scalar table on nodes and numbers, which broadcast. A cast takes the `dtype`."""
        kinds = [x.dtype if isinstance(x, Node) else x for x in operands]
        dtype = result_dtype(op, kinds, None if dtype is None else tensor_dtype(dtype))
        code, sizes = BodyBuilder(), broadcast_shape([x.shape for x in operands if isinstance(x, Node)])
        arguments = tuple(
            code.input(x, IndexMap.broadcasting(x.shape, sizes)) if isinstance(x, Node) else code.number(x)
            for x in operands
        )
        # Every 16-bit result is rounded, as NumPy and MLIR round it, so fusing ops never changes their values.
        return self.add(nodes.Generic.of(code, code.rounded(code.add(Instruction(op, arguments, dtype))), sizes))

    def cast(self, x: Node, dtype: DTypeLike) -> Node:
        return x if x.dtype == dtype else self.apply("cast", x, dtype=dtype)

    def unrounded(self, x: Node) -> Node:
        """For the terms of a sum. If they are 16-bit products, they need not be rounded, as a matmul's are not."""
        if not isinstance(x, nodes.Generic) or x.combiner or [each.op for each in x.body[-2:]] != ["multiply", "cast"]:
            return x
        return self.add(replace(x, body=x.body[:-1])) if x.body[-2].dtype == x.dtype else x

    def reduce(self, x: Node, combiner: str, axes: Sequence[int]) -> Node:
        """Reduces in the dtype of `x`, except that 16-bit floats are rounded only at the end."""
        axes, code = tuple(sorted(axes)), BodyBuilder()
        if x.dtype == bool and combiner != "argmax":
            combiner = {"sum": "any", "max": "any", "prod": "all", "min": "all"}.get(combiner, combiner)
        node = nodes.Generic.of(code, code.input(x, IndexMap.identity(x.shape)), x.shape, axes, combiner)
        if math.prod(x.shape[axis] for axis in axes):
            return self.add(node)
        if combiner in ("max", "min", "argmax"):
            raise gf.GraphError(f"An empty axis has no {combiner}.")
        return self.constant(identity(combiner, x.dtype), shape=node.shape)

    def matmul(self, a: Node, b: Node) -> Node:
        shape = shapes_of(a.shape, b.shape).result
        if not a.shape[-1]:
            return self.constant(0, a.dtype, shape)
        return self.add(nodes.Matmul(inputs=(a, b), shape=shape, dtype=a.dtype))

    # Effects

    def check(self, failed: Node, message: str) -> None:
        """Stops the run if any element is true."""
        self.add(nodes.Check(inputs=(self.reduce(failed, "any", range(len(failed.shape))),), message=message))

    def emit(self, x: Node, tag: Any) -> None:
        self.add(nodes.Emit(inputs=(x,), tag=tag))

    # Control. A region may use any earlier node, and gives results of the shapes and dtypes that it must.

    def loop(self, count: Node, state: Sequence[Node], body: Region) -> list[Node]:
        region = self._region(body, state)
        check_alike("A loop's body", region.results, state)
        return self._control(nodes.Loop, [count, *state], [region], state)

    def loop_while(self, state: Sequence[Node], test: Region, body: Region) -> list[Node]:
        """`test` gives a condition and then values. They go to `body`, or once it is false are the results."""
        first = self._region(test, state)
        second = self._region(body, first.results[1:])
        check_alike("A loop's body", second.results, state)
        return self._control(nodes.While, state, [first, second], first.results[1:])

    def branch(self, condition: Node, then: Region, otherwise: Region) -> list[Node]:
        regions = [self._region(then, []), self._region(otherwise, [])]
        check_alike("The second branch", regions[1].results, regions[0].results)
        return self._control(nodes.If, [condition], regions, regions[0].results)

    def aside(self, build: Region) -> tuple[Node, ...]:
        """What `build` adds, kept apart so that a region can add it later."""
        return self._region(build, []).nodes

    def _region(self, build: Region, like: Sequence[Node]) -> Function:
        """It still refers to the nodes outside it."""
        outer, self._nodes = (self._nodes, self.source, self.scope), []
        try:
            parameters = [self.parameter(node.shape, node.dtype) for node in like]
            return self.function(parameters, build(*parameters))
        finally:
            self._nodes, self.source, self.scope = outer

    def _control(
        self, kind: type[Node], inputs: Sequence[Node], regions: list[Function], like: Sequence[Node]
    ) -> list[Node]:
        free: dict[Node, None] = {}
        for region in regions:
            own = {*region.parameters, *region.nodes}
            used = [*(operand for node in region.nodes for operand in node.inputs), *region.results]
            free |= dict.fromkeys(node for node in used if node not in own)
        # A splat is made again inside, where the passes can see what it is.
        splats = [node for node in free if nodes.splat_of(node) is not None]
        captured = [node for node in free if nodes.splat_of(node) is None]
        closed = []
        for region in regions:
            new: dict[Node, Node] = {node: self.parameter(node.shape, node.dtype) for node in captured}
            for node in (*splats, *region.nodes):
                new[node] = replace(node, inputs=tuple(new.get(operand, operand) for operand in node.inputs))
            values = list(new.values())
            results = tuple(new.get(result, result) for result in region.results)
            closed.append(
                Function((*region.parameters, *values[: len(captured)]), tuple(values[len(captured) :]), results)
            )
        node = self.add(kind(inputs=(*inputs, *captured), regions=tuple(closed)))
        return [
            self.add(nodes.Result(inputs=(node,), shape=x.shape, dtype=x.dtype, index=i)) for i, x in enumerate(like)
        ]


def broadcast_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise gf.GraphError(
            f"The shapes {', '.join(str(tuple(s)) for s in shapes)} do not broadcast together."
        ) from None


def check_alike(what: str, found: Sequence[Node], wanted: Sequence[Node]) -> None:
    got, expected = (", ".join(f"{node.dtype}{list(node.shape)}" for node in nodes) for nodes in (found, wanted))
    if got != expected:
        raise gf.GraphError(f"{what} must give ({expected}), and gives ({got}).")
