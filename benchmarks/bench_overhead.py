"""What the engine itself costs: for each vertex, for each superstep, and to compile a long loop."""

from __future__ import annotations

import numpy as np
from harness import THREADS, heading, interleaved, row, table

import graphflow as gf


@gf.codelet(cycles=3)
def add(x: gf.Input[np.int32], y: gf.InOut[np.int32]) -> None:
    y[0] += x[0]


def counting(vertices: int) -> tuple[gf.Graph, gf.Program, gf.Tensor]:
    graph = gf.Graph()
    tiles = np.arange(vertices) * min(vertices, graph.target.num_tiles) // vertices
    x, y = (graph.add_variable(np.int32, vertices, name) for name in "xy")
    graph.set_tile_mapping(x, tiles)
    graph.set_tile_mapping(y, tiles)
    graph.set_initial_value(x, 1)
    step = graph.add_compute_set("add")
    graph.add_vertices(step, add, tiles, x=x, y=y)
    return graph, gf.Execute(step), y


def vertex_cost(vertices: int) -> None:
    rounds = min(200_000, 10_000_000 // vertices)
    graph, step, y = counting(vertices)
    engines = {str(threads): gf.Engine(graph, gf.Repeat(rounds, step), threads=threads) for threads in (1, THREADS)}
    for engine in engines.values():
        engine.run()
        np.testing.assert_array_equal(engine.read(y), rounds)
    seconds = [total / rounds for total in interleaved({name: engine.run for name, engine in engines.items()}).values()]
    row(f"{vertices:,}", *(f"{1e6 * step:,.2f} µs, {1e9 * step / vertices:.1f} ns a vertex" for step in seconds))


if __name__ == "__main__":
    heading("A superstep of vertices that each add one number")
    table("Vertices", "1 thread", f"{THREADS} threads")
    for count in (4, 1472, 8832, 1_000_000):
        vertex_cost(count)

    graph, step, _ = counting(1472)
    compilers = {f"{n:,}": lambda n=n: gf.Engine(graph, gf.Repeat(n, step)).close() for n in (1, 10**6)}
    print()
    table("Program, 1,472 vertices", "Time to make the engine")
    for count, seconds in interleaved(compilers).items():
        row(f"Repeat({count})", f"{1e3 * seconds:.1f} ms")
