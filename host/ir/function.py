"""Nodes and functions. Both are immutable, and a node is also the value that it gives."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

import graphflow as gf

if TYPE_CHECKING:
    from graphflow.host.ir.context import Lowering
    from graphflow.host.ir.rules import Claim, Link, Work
    from graphflow.host.ops.layout import Layout

Shape = tuple[int, ...]
Source = tuple[str, int]


class Scope:
    """A call of one of the user's functions, or with no arguments the outermost."""

    def __init__(self, outer: Scope | None = None, name: str = "", number: int = 0) -> None:
        self._outer, self._name, self._number = outer, name, number
        self._calls: Counter[str] = Counter()

    def enter(self, name: str) -> Scope:
        self._calls[name] += 1
        return Scope(self, name, self._calls[name] - 1)

    @property
    def path(self) -> tuple[str, ...]:
        """Calls are numbered, as `block.3`, where one function makes several of another."""
        if self._outer is None:
            return ()
        return *self._outer.path, f"{self._name}.{self._number}" if self._outer._calls[self._name] > 1 else self._name


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """An op adds its own fields, which are hashable, and says how it is lowered."""

    inputs: tuple[Node, ...] = field(default=(), repr=False)
    shape: Shape = ()
    dtype: np.dtype = np.dtype(bool)  # noqa: RUF009
    #: The user's file and line.
    source: Source | None = None
    #: The calls that led to that line.
    scope: Scope | None = field(default=None, repr=False)
    #: The functions inside a loop or a branch.
    regions: tuple[Function, ...] = ()

    #: Whether it must run even if nothing uses it.
    acts: ClassVar[bool] = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def label(self) -> str:
        """The name of its steps in a profile."""
        return type(self).__name__.lower()

    @property
    def path(self) -> tuple[str, ...]:
        return self.scope.path if self.scope else ()

    @property
    def has_effects(self) -> bool:
        return self.acts or (
            bool(self.regions) and any(node.has_effects for region in self.regions for node in region.nodes)
        )

    @property
    def has_temporaries(self) -> bool:
        """Whether all the variables that it adds may share their memory with others."""
        return all(node.has_temporaries for region in self.regions for node in region.nodes)

    def replaced(self, **changes: Any) -> Self:
        """As `dataclasses.replace`, in a fraction of the time."""
        new, own = object.__new__(type(self)), vars(self)
        names = _field_names(type(self))
        # Anything that is not a field is a cached property.
        vars(new).update(own if len(own) == len(names) else {name: own[name] for name in names}, **changes)
        return new

    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _field_names(type(self))[len(_field_names(Node)) :]}

    def describe(self) -> str:
        """Its attributes, as they are printed."""
        return " ".join(f"{name}={value}" for name, value in self.attributes().items() if value is not None)

    def lower(self, into: Lowering, /, *inputs: Any) -> Any:
        """Adds its steps to `into.program`, and returns its tensor."""
        raise NotImplementedError

    # What it tells the layout pass. An op that says nothing takes its inputs as they lie, and lays out its result.

    @property
    def is_view(self) -> bool:
        """Whether it only picks elements of its inputs, and so takes no memory."""
        return False

    @property
    def overwrites(self) -> Node | None:
        """The input whose variable it takes over, if nothing later needs that."""
        return None

    def inverse(self) -> Callable[[gf.Tensor], gf.Tensor] | None:
        """For a view that has each element of its input once: from its own tensor to the input's."""
        return None

    def links(self) -> list[Link]:
        """How the axes of its inputs, its work and its result relate."""
        return []

    def work(self, target: gf.Target) -> Work | None:
        return None

    def layout(self, graph: gf.Graph) -> Layout | None:
        """The one that its result will have whatever its inputs have, so that earlier values can follow it."""
        return None

    def claim(self, position: int) -> Claim | None:
        """How it would have an input stored, if that comes from outside."""
        return None

    def along(self, axis: int) -> tuple[int | None, ...] | None:
        """If it gives a slice along that axis from slices of its inputs: the axis of each, or None for all of it."""
        return None

    def cycles(self, target: gf.Target, host_slack: float) -> float:
        """Roughly what it would take on all of that target, from shapes alone."""
        if self.is_view or self.regions or not self.inputs:
            return 0
        work = self.work(target)
        points, each = (work.points.size, work.cycles) if work else (self.size, 1)
        # An op with no links is free to move all that it takes.
        moved = 0 if work else max(x.nbytes for x in (self, *self.inputs[1:])) / target.chips
        share = points * each / target.num_tiles / target.workers
        return float(gf.model.superstep_cycles(target, share, received=moved / target.tiles_per_chip, crossing=moved))


_FIELDS: dict[type[Node], tuple[str, ...]] = {}


def _field_names(kind: type[Node]) -> tuple[str, ...]:
    return _FIELDS.get(kind) or _FIELDS.setdefault(kind, tuple(each.name for each in fields(kind)))


@dataclass(frozen=True, eq=False)
class Function:
    """`nodes` are in an order in which they can run, and use only each other and the parameters."""

    parameters: tuple[Node, ...]
    nodes: tuple[Node, ...]
    results: tuple[Node, ...]

    def walk(self) -> Iterator[Node]:
        """Its nodes and those of its regions, in the order in which they first run."""
        for node in self.nodes:
            for region in node.regions:
                yield from region.walk()
            yield node

    def last_uses(self, *, through_views: bool = False) -> dict[Node, int]:
        """The position of the last node that takes each value (or a view of it). A result's is past the end."""
        last = dict.fromkeys(self.parameters, -1)
        for position, node in enumerate(self.nodes):
            last |= dict.fromkeys((node, *node.inputs), position)
        last |= dict.fromkeys(self.results, len(self.nodes))
        for node in reversed(self.nodes) if through_views else ():
            for operand in node.inputs if node.is_view else ():
                last[operand] = max(last[operand], last[node])
        return last

    def users(self) -> dict[Node, list[Node | None]]:
        """The different nodes that use each value. None stands for the function's caller."""
        users: dict[Node, list[Node | None]] = {node: [] for node in (*self.parameters, *self.nodes)}
        for node in self.nodes:
            for operand in dict.fromkeys(node.inputs):
                users[operand].append(node)
        for result in dict.fromkeys(self.results):
            users[result].append(None)
        return users

    def fingerprint(self, *, scopes: bool = True) -> tuple[Any, ...]:
        """Equal for two functions that do the same in the same way. It holds the values of their constants."""
        numbers = {node: number for number, node in enumerate((*self.parameters, *self.nodes))}
        nodes = tuple(
            (
                (type(node), node.shape, node.dtype, node.source, scopes and node.path, *node.attributes().values()),
                tuple(numbers[operand] for operand in node.inputs),
                tuple(region.fingerprint(scopes=scopes) for region in node.regions),
            )
            for node in numbers
        )
        return nodes, tuple(numbers[result] for result in self.results)

    def __str__(self) -> str:
        return "\n".join(_lines(self, {}))


def _lines(function: Function, names: dict[Node, str]) -> Iterator[str]:
    def declared(node: Node) -> str:
        return f"{names.setdefault(node, f'%{len(names)}')}: {node.dtype}{list(node.shape)}"

    def listed(nodes: Sequence[Node]) -> str:
        return ", ".join(names[node] for node in nodes)

    yield f"function({', '.join(f'{declared(p)} {p.describe()}'.rstrip() for p in function.parameters)})"
    for node in function.nodes:
        target = declared(node)
        gives = "" if node.acts else f"{names[node] if node.regions else target} = "
        yield f"  {gives}{type(node).__name__.lower()}({listed(node.inputs)}) {node.describe()}".rstrip()
        for region in node.regions:
            yield from (f"    {line}" for line in _lines(region, names))
    yield f"  return {listed(function.results)}".rstrip()
