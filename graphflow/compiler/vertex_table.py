"""The table that a runner walks. `native/runner.py` describes a row."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import takewhile

import numpy as np

from graphflow.codelet.fields import Kind
from graphflow.compiler.schedule import Group
from graphflow.native.pointers import WORD
from graphflow.regions.arrays import Array, Ints


def vertex_table(
    group: Group,
    addresses: Mapping[str, Ints],
    results: int,
    keep: Callable[[Array], int],
    shapes: Mapping[str, Ints] | None = None,
) -> Ints:
    """`addresses` has one for each row of a tensor field, and for each vertex of a scratch field. `results` is the
    address of the step's returned cycles and totals. `keep` must keep an array alive and give its address.
    `shapes` has the shape that each view of a field arrives with, if that may not be its own."""
    columns: list[Array] = [np.zeros((len(group), 0), np.int64)]
    for field in group.codelet._connected:
        if field.kind is Kind.STATE:
            values = group.state[field.name]
            columns.append(values.view(f"i{values.itemsize}").astype(np.int64))
        elif field.kind is Kind.SCRATCH:
            columns += [addresses[field.name], group.scratch[field.name]]
        else:
            access = group.fields[field.name]
            arrays = np.column_stack([addresses[field.name], (shapes or {}).get(field.name, access.shape)[access.view]])
            if field.jagged:
                arrays = np.ascontiguousarray(arrays)
                first = np.searchsorted(access.vertex, np.arange(len(group) + 1))
                columns += [keep(arrays) + first[:-1] * WORD * arrays.shape[1], np.diff(first)]
            else:
                columns.append(arrays)
    if group.returns_cycles:
        columns.append(results + WORD * group.number)
    if group.count and group.count.meter is not None:
        totals = group.count.meter + len(group.count.prices) * np.arange(len(group))
        columns += [results + WORD * totals, np.full(len(group), keep(group.count.prices))]
    return np.ascontiguousarray(np.column_stack(columns))


def state_word(group: Group, name: str) -> int:
    """Where in a row that state is."""
    pairs = takewhile(lambda pair: pair[0].name != name, zip(group.codelet._connected, group.signature, strict=True))
    return sum(field.words(kind.ndim) for field, kind in pairs)
