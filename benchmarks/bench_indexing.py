"""Indexing, transposition and random numbers against NumPy, on the default target. NumPy uses one thread."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import THREADS, heading, interleaved, row, table, variable_of

import graphflow as gf
from graphflow import host

RNG = np.random.default_rng(0)


def held(graph: gf.Graph, values: Any, axis: int | None = None) -> gf.Tensor:
    """A variable of the values: a table for indexing along `axis`, or else mapped linearly."""
    if axis is None:
        return variable_of(graph, values)
    t = host.add_table(graph, values.dtype, values.shape, axis)
    graph.set_initial_value(t, values)
    return t


def compare(
    title: str,
    build: Callable[[gf.Graph, gf.Sequence], gf.Tensor],
    peer: Callable[[], Any],
    check: Callable[[Any, Any], None] = np.testing.assert_array_equal,
) -> None:
    graph, program = gf.Graph(), gf.Sequence()
    started = time.perf_counter()
    result = build(graph, program)
    with gf.Engine(graph, program, threads=THREADS) as engine:
        built = time.perf_counter() - started
        engine.run()
        cycles = engine.profile().cycles.total
        check(engine.read(result), peer())
        ours, theirs = interleaved({"graphflow": engine.run, "NumPy": peer}).values()
    row(title, f"{ours * 1e3:.3f}", f"{theirs * 1e3:.3f}", f"{theirs / ours:.2f}×", f"{built:.1f}", f"{cycles:,}")


def lookups(title: str, shape: tuple[int, ...], count: int, axis: int | None) -> None:
    values, picks = RNG.random(shape, np.float32), RNG.integers(shape[0], size=count, dtype=np.int32)
    rows = RNG.random((count, *shape[1:]), np.float32)

    def add_at() -> Any:
        np.add.at(values, picks, rows)
        return values

    compare(
        f"gather, {title}",
        lambda g, p: host.gather(g, p, held(g, values, axis), held(g, picks)),
        lambda: np.take(values, picks, 0, rows, "clip"),
    )
    compare(
        f"scatter_add, {title}",
        lambda g, p: host.scatter_add(g, p, x := held(g, values, axis), held(g, picks), held(g, rows), out=x),
        add_at,
    )


def cache() -> None:
    values, new = RNG.random((12, 1024, 64), np.float32), RNG.random((12, 1, 64), np.float32)

    def assign() -> Any:
        values[:, 700:701] = new
        return values

    compare(
        "dynamic_update, one row of 12 × 1024 × 64",
        lambda g, p: host.dynamic_update(g, p, x := held(g, values, 1), held(g, new), held(g, np.array(700)), 1, x),
        assign,
    )


def in_loops() -> None:
    """Each round has indices of its own. A single call is mostly the cost of waking up, for NumPy too."""
    values, picks = RNG.random((50257, 768), np.float32), RNG.integers(50257, size=(32, 256), dtype=np.int32)
    rows, cached, new = (RNG.random(shape, np.float32) for shape in ((256, 768), (12, 1024, 64), (12, 1, 64)))

    def gathers(graph: gf.Graph, program: gf.Sequence) -> gf.Tensor:
        table, out = held(graph, values, 0), held(graph, rows)
        for each in picks:
            host.gather(graph, program, table, held(graph, each), out=out)
        return out

    def updates(graph: gf.Graph, program: gf.Sequence) -> gf.Tensor:
        table, start, body = held(graph, cached, 1), held(graph, np.array(0)), gf.Sequence()
        host.dynamic_update(graph, body, table, held(graph, new), start, 1, table)
        host.add(graph, body, start, 1, out=start)
        program.add(gf.Copy(held(graph, np.array(0)), start), gf.Repeat(1000, body))
        return table

    def assign() -> Any:
        for start in range(1000):
            cached[:, start : start + 1] = new
        return cached

    compare(
        "32 gathers from add_table", gathers, lambda: [np.take(values, each, 0, rows, "clip") for each in picks][-1]
    )
    compare("1,000 dynamic_updates", updates, assign)


def transposes(side: int, dtype: Any) -> None:
    values = RNG.random((side, side), np.float32).astype(dtype)
    out = np.empty_like(values)

    def assign() -> Any:
        out[...] = values.T
        return out

    compare(f"transpose, {side}² {values.dtype}", lambda g, p: host.transpose(g, p, held(g, values)), assign)


def same_moments(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose([ours.mean(), ours.std()], [theirs.mean(), theirs.std()], atol=0.005)


def randoms(size: int) -> None:
    out = np.empty(size, np.float32)
    for op, peer in ((host.random_uniform, RNG.random), (host.random_normal, RNG.standard_normal)):
        compare(
            f"{op.__name__}, {size:,}",
            lambda g, p, op=op: op(g, p, size, 0),
            lambda peer=peer: peer(dtype=np.float32, out=out),
            same_moments,
        )


def main() -> None:
    heading("Indexing, transposition and random numbers")
    table("Work", "graphflow, ms", "NumPy, ms", "Speed-up", "Build, s", "Modelled cycles")
    lookups("256 rows of 50257 × 768 from add_table", (50257, 768), 256, 0)
    lookups("256 rows of 50257 × 768 mapped linearly", (50257, 768), 256, None)
    lookups("500,000 of 4,000,000 elements", (4_000_000,), 500_000, None)
    cache()
    in_loops()
    transposes(4096, np.float32)
    transposes(2000, np.float16)
    randoms(4_000_000)


if __name__ == "__main__":
    main()
