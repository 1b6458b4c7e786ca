"""The profile's page: its size, the time to build it, and the time to open it in Chromium.

Give a folder to keep the pages. Set GRAPHFLOW_CHROMIUM if the browser is not on PATH.
"""

from __future__ import annotations

import itertools
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import heading, row, table
from playwright.sync_api import Browser, sync_playwright

import graphflow as gf
from graphflow import Input, Output, host


@gf.codelet(cycles=lambda work: work)
def relay(x: Input[np.float32], y: Output[np.float32], work: int) -> None:
    y[:] = x


def product(size: int, chips: int = 1) -> gf.Profile:
    graph, program = gf.Graph(gf.Target.mk2(chips=chips)), gf.Sequence()
    host.matmul(graph, program, *host.add_matmul_inputs(graph, np.float32, (size, size), (size, size)))
    return gf.estimate(graph, program)


def deep_model(layers: int = 100) -> gf.Profile:
    """Layers in nested scopes, which share their costs and free their temporaries."""
    graph, program = gf.Graph(gf.Target.mk2()), gf.Sequence()
    tiles = np.arange(graph.target.num_tiles)
    x = graph.add_variable(np.float32, (len(tiles), 64), "tokens")
    graph.set_tile_mapping(x, tiles[:, None])
    for layer, block, part in itertools.product(range(layers), ["attention", "mlp"], range(10)):
        with graph.scope(f"layer{layer}/{block}", temporary=True):
            y, step = graph.clone(x), graph.add_compute_set(f"part{part}")
        graph.add_vertices(step, relay, tiles=np.roll(tiles, part), x=x, y=y, work=100 * (part + tiles % 4))
        program.add(gf.Execute(step))
        x = y
    return gf.estimate(graph, program)


def all_different(steps: int = 3000) -> gf.Profile:
    """The worst case: every tile of every step has a random cost, and reads from a random tile."""
    graph, program, random = gf.Graph(gf.Target.mk2()), gf.Sequence(), np.random.default_rng(0)
    tiles = np.arange(graph.target.num_tiles)
    x, y = (graph.add_variable(np.float32, (len(tiles), 8), name) for name in "xy")
    for variable in (x, y):
        graph.set_tile_mapping(variable, tiles[:, None])
    for index in range(steps):
        step = graph.add_compute_set(f"layer{index // 50}/block{index // 10 % 5}/step{index % 10}")
        work = random.choice(random.integers(10, 20_000, 40), len(tiles))
        graph.add_vertices(step, relay, tiles=random.permutation(tiles), x=x, y=y, work=work)
        program.add(gf.Execute(step))
        x, y = y, x
    return gf.estimate(graph, program)


def seconds_to_open(browser: Browser, path: Path) -> tuple[float, float]:
    """From navigation until the overview is painted, and until the timeline is if the page opens on that."""
    best = []
    for view in ("overview", "timeline"):
        times = []
        for _ in range(5):
            tab = browser.new_page(viewport={"width": 1440, "height": 900})
            tab.goto(f"{path.as_uri()}#view={view}")
            tab.wait_for_selector("main[aria-busy=false]")
            times.append(tab.evaluate("(view) => performance.getEntriesByName(view)[0].startTime", view))
            tab.close()
        best.append(min(times) / 1000)
    return best[0], best[1]


def main(folder: Path) -> None:
    chromium = os.environ.get("GRAPHFLOW_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        print("Skipped: this benchmark needs Chromium, on PATH or named by GRAPHFLOW_CHROMIUM.")
        return
    cases = {
        "1024³ product": lambda: product(1024),
        "8192³ product, 64 chips": lambda: product(8192, chips=64),
        "100 like layers": deep_model,
        "Random costs on every tile": all_different,
    }
    heading("The profile's page")
    table("Profile", "Steps", "Size", "Build", "Overview shown", "Timeline shown")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        for number, (name, make) in enumerate(cases.items()):
            profile, path = make(), folder / f"page{number}.html"
            started = time.perf_counter()
            profile.save(path)
            times = time.perf_counter() - started, *seconds_to_open(browser, path)
            row(name, f"{len(profile.steps):,}", f"{path.stat().st_size / 1e6:.2f} MB", *(f"{t:.2f} s" for t in times))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary).resolve())
