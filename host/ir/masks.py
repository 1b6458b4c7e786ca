"""Finds the parts of an attention mask that do not depend on data, and that hide nothing or just the later keys.

A traced model spells its causal mask out from `arange`, and joins it with any padding. Attention that knows it is
causal skips half its blocks, and a mask of padding alone has one row.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from graphflow.codelets.dtypes import is_float
from graphflow.host.ir import nodes
from graphflow.host.ir.builder import Builder
from graphflow.host.ir.function import Node
from graphflow.host.ir.maps import IndexMap
from graphflow.host.ir.passes.reads import Read, applied

#: A value of more elements than this, or more nodes deep, is not worked out.
_LARGEST, _DEEPEST = 1 << 28, 48


class _Term(NamedTuple):
    """What is known of one of the conditions that a mask joins."""

    hides_later_keys: bool = False
    hides_others: bool = True


#: Every layer of a model asks about the same mask.
_TERMS: WeakKeyDictionary[Node, dict[IndexMap, _Term]] = WeakKeyDictionary()


def simplified(builder: Builder, mask: Node, queries: int, keys: int) -> tuple[Node | None, bool]:
    """A mask or None, and whether attention is to be causal too, which together hide what this one does."""
    whole = Read.of(mask, IndexMap.broadcasting(mask.shape, (*mask.shape[:-2], queries, keys)))
    terms = {read: _term(read) for read in _conditions(_as_flags(whole))}
    causal, needed = any(term.hides_later_keys for term in terms.values()), [r for r in terms if terms[r].hides_others]
    if list(terms) == needed and needed[0].node.dtype == mask.dtype:
        return mask, causal
    flags = [builder.view(read.node, read.map.unrepeated()) for read in needed]
    return functools.reduce(functools.partial(builder.apply, "bitwise_and"), flags) if flags else None, causal


def _as_flags(read: Read) -> Read:
    """The condition of a mask that is `where(condition, 0, -inf)`."""
    node = read.node
    if not isinstance(node, nodes.Generic) or node.combiner or not is_float(node.dtype):
        return read
    *leaves, last = node.body
    if (
        last.op != "where"
        or any(each.arguments for each in leaves)
        or (first := leaves[last.arguments[0]]).op != "input"
    ):
        return read
    given = (leaves[k] for k in last.arguments[1:])
    choices = [nodes.splat_of(node.inputs[each.detail]) if each.op == "input" else each.detail.value for each in given]
    condition, index = node.operands[first.detail]
    return Read.of(condition, read.map.then(index)) if choices == [0, -np.inf] and condition.dtype == bool else read


def _conditions(read: Read) -> list[Read]:
    match applied(read) if read.node.dtype == bool else ():
        case ("bitwise_and" | "logical_and", Read() as a, Read() as b):
            return [*_conditions(a), *_conditions(b)]
    return [read]


def _term(read: Read) -> _Term:
    known = _TERMS.setdefault(read.node, {})
    if read.map not in known:
        try:
            values = read.map.read(_Values().of(read.node, _DEEPEST))
        except _Data:
            return known.setdefault(read.map, _Term())
        seen, hidden = (values, ~values) if values.dtype == bool else (values == 0, values == -np.inf)
        earlier = np.tri(*read.map.sizes[-2:], dtype=np.bool_)
        causal = not earlier.all() and bool((hidden | earlier).all())
        known[read.map] = _Term(causal, not (seen | ~earlier if causal else seen).all())
    return known[read.map]


class _Data(Exception):
    """It depends on data, or on arithmetic that a tile might round differently."""


class _Values:
    def __init__(self) -> None:
        self._found: dict[Node, Any] = {}

    def of(self, node: Node, depth: int) -> Any:
        if node not in self._found:
            if not depth or not 0 < node.size <= _LARGEST:
                raise _Data
            with np.errstate(all="ignore"):
                value = _value(node, [self.of(x, depth - 1) for x in node.inputs])
            self._found[node] = np.broadcast_to(np.asarray(value, node.dtype), node.shape)
        return self._found[node]


def _value(node: Node, inputs: list[Any]) -> Any:
    match node:
        case nodes.Constant():
            return node.values
        case nodes.View():
            return node.map.read(inputs[0])
        case nodes.Reshape():
            return inputs[0].reshape(node.shape)
        case nodes.Concat():
            return np.concatenate(inputs, node.axis)
        case nodes.Take() if 0 <= inputs[1].min() <= inputs[1].max() < inputs[0].shape[node.axis]:
            return np.take(inputs[0], inputs[1], node.axis)
        case nodes.Scan(combiner="sum") if not is_float(node.dtype):
            return np.cumsum(inputs[0], node.axis)
        case nodes.Generic(combiner=None):
            values: list[Any] = []
            for each in node.body:
                given = [values[k] for k in each.arguments]
                if each.op == "input":
                    values.append(node.maps[each.detail].read(inputs[each.detail]))
                elif each.op == "number":
                    values.append(each.detail.value)
                elif each.op in ("cast", "where"):
                    values.append(np.asarray(np.where(*given) if given[1:] else given[0]).astype(each.dtype))
                elif isinstance(ufunc := getattr(np, each.op, None), np.ufunc) and not is_float(each.dtype):
                    values.append(np.asarray(ufunc(*given), each.dtype))
                else:
                    raise _Data
            return values[-1]
    raise _Data
