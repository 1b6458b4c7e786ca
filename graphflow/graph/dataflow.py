"""A graph's variables and compute sets as a networkx graph."""

from __future__ import annotations

import networkx
import numpy as np

from graphflow.graph.storage import Variable
from graphflow.graph.vertices import ComputeSet


def dataflow(variables: list[Variable], temporaries: set[int], compute_sets: list[ComputeSet]) -> networkx.DiGraph:
    """Nodes are keyed by name; a name that is taken gets `#2`, `#3` and so on. Edges list the `fields` behind them."""
    graph = networkx.DiGraph()
    uses: dict[str, int] = {}

    def add_node(name: str, **attributes: object) -> str:
        key = name
        while key in graph:
            uses[name] = uses.get(name, 1) + 1
            key = f"{name}#{uses[name]}"
        graph.add_node(key, name=name, **attributes)
        return key

    def add_edge(source: str, target: str, field: str) -> None:
        fields = graph.get_edge_data(source, target, {"fields": []})["fields"]
        graph.add_edge(source, target, fields=sorted({*fields, field}))

    keys = []
    for variable in variables:
        kind = "constant" if variable.constant else "temporary" if variable.index in temporaries else "variable"
        keys.append(add_node(variable.name, kind=kind, dtype=str(variable.dtype), shape=variable.shape))
    for compute_set in compute_sets:
        groups = compute_set._groups()
        codelets = sorted({group.codelet.name for group in groups})
        key = add_node(compute_set.name, kind="compute set", vertices=compute_set._size, codelets=codelets)
        for group in groups:
            for field in group.codelet._tensors:
                for index in np.unique(group.connections[field.name].views.distinct()[0].boxes().space):
                    if field.reads:
                        add_edge(keys[index], key, field.name)
                    if field.writes:
                        add_edge(key, keys[index], field.name)
    return graph
