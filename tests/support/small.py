"""Shorthand for graphs of a few tensors and one or two vertices."""

import numpy as np

import graphflow as gf
from graphflow import InOut, Input, Output


@gf.codelet(cycles=10)
def add_one(x: Input, y: Output):
    for i in range(x.size):
        y[i] = x[i] + 1


@gf.codelet(cycles=10)
def bump(x: InOut[np.int32], by: int = 1):
    for i in range(x.size):
        x[i] += by


def variable(graph, values, tile=0, name="", dtype=None):
    values = np.asarray(values, dtype)
    tensor = graph.add_variable(values.dtype, values.shape, name)
    graph.set_tile_mapping(tensor, tile)
    graph.set_initial_value(tensor, values)
    return tensor


def ints(graph, values, tile=0, name=""):
    return variable(graph, values, tile, name, np.int32)


def temporary(graph, size, tile=0, name=""):
    tensor = graph.add_variable(np.int32, size, name, temporary=True)
    graph.set_tile_mapping(tensor, tile)
    return tensor


def step(graph, codelet, tile=0, name="step", **fields):
    compute_set = graph.add_compute_set(name)
    graph.add_vertex(compute_set, codelet, tile, **fields)
    return gf.Execute(compute_set)


def run(graph, program, *tensors, **options):
    with gf.Engine(graph, program, **options) as engine:
        engine.run()
        values = [engine.read(tensor) for tensor in tensors]
    return values[0] if len(values) == 1 else values


def on_tile(codelet, mode="fast", check_finite=False, **fields):
    """Runs one vertex, whose array arguments become variables, and returns their values afterwards by name."""
    graph = gf.Graph()
    tensors = {name: variable(graph, v, name=name) for name, v in fields.items() if isinstance(v, np.ndarray)}
    program = step(graph, codelet, **fields | tensors)
    with gf.Engine(graph, program, mode, check_finite=check_finite) as engine:
        engine.run()
        return {name: engine.read(tensor) for name, tensor in tensors.items()}
