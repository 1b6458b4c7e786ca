"""Sums of products."""

from __future__ import annotations

import itertools
import re
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets.dtypes import is_half, loaded
from graphflow.host.frontends.numpy.reductions import axes_of
from graphflow.host.frontends.numpy.registry import traces
from graphflow.host.frontends.numpy.traced import Trace, Traced, promoted
from graphflow.host.frontends.numpy.views import picked
from graphflow.host.ir.function import Node
from graphflow.host.ir.maps import IndexMap


def _factors(trace: Trace, *operands: Any) -> tuple[list[Node], np.dtype]:
    """The operands in the dtype that their product is computed in, and the dtype of the result."""
    nodes = [trace.node(x) for x in operands]
    dtype = promoted(*nodes)
    return [trace.builder.cast(node, np.dtype(np.int64) if dtype.kind == "b" else dtype) for node in nodes], dtype


def matmul(trace: Trace, a: Any, b: Any) -> Node:
    nodes, dtype = _factors(trace, a, b)
    return trace.builder.cast(trace.builder.matmul(*nodes), dtype)


def _parsed(subscripts: Any, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result. An ellipsis gets some of its own, which align at the right."""
    if not isinstance(subscripts, str) or not re.fullmatch(r"([a-zA-Z, ]|\.\.\.|->)*", subscripts):
        raise gf.GraphError("Its subscripts must be a string, of letters and ellipses.")
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [max(0, rank + 3 - len(term)) * ("..." in term) for term, rank in zip(terms, ranks, strict=False)]
    spare = "".join(chr(ord("α") + n) for n in range(max(hidden, default=0)))
    if not arrow:
        output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    if len(terms) != len(ranks) or any(term.count("...") > 1 for term in terms) or (spare and "..." not in output):
        raise gf.GraphError(f"The subscripts {subscripts!r} do not fit operands with {list(ranks)} axes.")
    terms = [term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", spare, 1)


@traces(np.einsum)
def _einsum(trace: Trace, subscripts: str, *operands: Any, optimize: Any = False) -> Traced:
    (nodes, dtype), builder = _factors(trace, *operands), trace.builder
    terms, output = _parsed(subscripts, [len(node.shape) for node in nodes])
    letters = "".join(terms)
    ranks_agree = [len(term) for term in terms] == [len(node.shape) for node in nodes]
    if not ranks_agree or len(output) != len(set(output) & set(letters)):
        raise gf.GraphError(f"The subscripts {subscripts!r} do not fit the shapes {[node.shape for node in nodes]}.")
    sizes: dict[str, int] = {}
    for letter, size in zip(letters, (size for node in nodes for size in node.shape), strict=True):
        if 1 not in (size, sizes.setdefault(letter, size)) and size != sizes[letter]:
            raise gf.GraphError(f"The subscript {letter!r} has the sizes {sizes[letter]:,} and {size:,}.")
        sizes[letter] = size if sizes[letter] == 1 else sizes[letter]

    def spread(shape: tuple[int, ...], names: str, loops: Sequence[str]) -> IndexMap:
        picks = [loops.index(c) if n > 1 or not n else None for c, n in zip(names, shape, strict=True)]
        return IndexMap.picking([sizes[c] for c in loops], picks)

    if len(terms) == 1 and output and set(output) == set(letters):
        return picked(trace.array(operands[0]), spread(nodes[0].shape, letters, output))
    if is_half(dtype) and (len(terms) > 2 or set(terms[0]) - set("".join(terms[1:]) + output)):
        # Only the final sum is rounded, and here there are others before it.
        nodes = [builder.cast(node, loaded(dtype)) for node in nodes]

    # From left to right, summing over each subscript as soon as nothing later needs it.
    result, held = None, ""
    for number, (term, node) in enumerate(zip(terms, nodes, strict=True)):
        later = "".join(terms[number + 1 :])
        present = list(dict.fromkeys(held + term))
        kept = [c for c in dict.fromkeys(output + later) if c in present]
        loops = kept + [letter for letter in present if letter not in kept]
        product = builder.view(node, spread(node.shape, term, loops))
        if result is not None:
            earlier = builder.view(result, spread(result.shape, held, loops))
            product = builder.apply("multiply", earlier, product)
            product = builder.unrounded(product) if len(kept) < len(loops) else product
        result, held = builder.reduce(product, "sum", range(len(kept), len(loops))), "".join(kept)
    assert result is not None
    return Traced(trace, builder.cast(result, dtype))


@traces(np.tensordot)
def _tensordot(trace: Trace, a: Any, b: Any, axes: Any = 2) -> Traced:
    x, y = trace.array(a), trace.array(b)
    pairs = (range(x.ndim - axes, x.ndim), range(axes)) if isinstance(axes, int | np.integer) else axes
    left, right = list(string.ascii_lowercase[: x.ndim]), list(string.ascii_uppercase[: y.ndim])
    first, second = (axes_of(t, tuple(np.atleast_1d(own).astype(int))) for t, own in zip((x, y), pairs, strict=True))
    if [x.shape[axis] for axis in first] != [y.shape[axis] for axis in second]:
        raise gf.GraphError(f"The shapes {x.shape} and {y.shape} differ along the axes that are summed.")
    for i, j in zip(first, second, strict=True):
        right[j] = left[i]
    free = [letter for letter in left + right if (left + right).count(letter) == 1]
    result = trace.node(_einsum(trace, f"{''.join(left)},{''.join(right)}->{''.join(free)}", x, y))
    return trace.packed(result, scalar=False)


@traces(np.dot, "dot")
def _dot(trace: Trace, a: Any, b: Any) -> Any:
    if not np.ndim(a) or not np.ndim(b):
        return trace.builder.apply("multiply", trace.node(a), trace.node(b))
    return matmul(trace, a, b) if np.ndim(b) <= 2 else _tensordot(trace, a, b, (-1, -2))


@traces(np.outer)
def _outer(trace: Trace, a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


@traces(np.inner)
def _inner(trace: Trace, a: Any, b: Any) -> Any:
    return _dot(trace, a, b) if not np.ndim(a) or not np.ndim(b) else _tensordot(trace, a, b, (-1, -1))[()]


@traces(np.kron)
def _kron(trace: Trace, a: Any, b: Any) -> Any:
    x, y = trace.array(a), trace.array(b)
    sizes = list(itertools.zip_longest(x.shape[::-1], y.shape[::-1], fillvalue=1))[::-1]
    left, right = [k for m, _ in sizes for k in (m, 1)], [k for _, n in sizes for k in (1, n)]
    return (x.reshape(left) * y.reshape(right)).copy().reshape([m * n for m, n in sizes])


@traces(np.cross)
def _cross(trace: Trace, a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    a, b = trace.array(a), trace.array(b)
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = np.moveaxis(a, axisa, 0), np.moveaxis(b, axisb, 0)
    if not {len(x), len(y)} <= {2, 3}:
        raise gf.GraphError(f"It takes vectors of 2 or 3 elements, not of {len(x):,} and {len(y):,}.")
    u, v = ([*each, each.dtype.type(0)] for each in (x, y))
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return parts[2] if len(x) == len(y) == 2 else np.moveaxis(np.stack(np.broadcast_arrays(*parts), -1), -1, axisc)
