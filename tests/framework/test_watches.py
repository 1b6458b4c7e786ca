"""Skipping vertices whose watched fields stand still changes no value, no modelled figure and no error."""

import numpy as np
import pytest
from support.profiles import figures

import graphflow as gf
from graphflow import InOut, Input, Output

TILES = 200


@gf.codelet(cycles=1, watches=["left", "own"])
def follow(left: Input[np.int16], own: InOut[np.int16], moved: Output[np.int16], calls: InOut[np.int32]) -> int:
    """Counting its calls breaks the promise, so that a test can see them."""
    if left[0] < 0:
        raise ValueError("negative")
    calls[0] += 1
    moved[0] = left[0] > own[0]
    own[0] += moved[0]
    return 3 + 10 * own[0]


def ring():
    graph, tiles = gf.Graph(), np.arange(TILES)
    own, moved, calls = (graph.add_variable(dtype, (TILES, 1)) for dtype in (np.int16, np.int16, np.int32))
    for tensor in (own, moved, calls):
        graph.set_tile_mapping(tensor, tiles[:, None])
    step, saved = graph.add_compute_set(), graph.clone(own)
    graph.add_vertices(step, follow, tiles, left=own[tiles - 1], own=own, moved=moved, calls=calls)
    programs = {
        "spread": gf.Repeat(20, gf.Execute(step)),
        "undone": gf.Sequence(gf.Copy(own, saved), gf.Repeat(5, gf.Sequence(gf.Copy(saved, own), gf.Execute(step)))),
    }
    return gf.Engine(graph, programs), own, moved, calls


def history(seed):
    rng, seen = np.random.default_rng(seed), []
    engine, own, moved, calls = ring()
    with engine:
        for _ in range(30):
            # A few changes, or so many that watching pauses; and now and then a fault.
            for tile in rng.integers(TILES, size=rng.choice([0, 1, 1, 2, 100])):
                engine.write([own, moved][rng.integers(2)][tile], rng.integers(4))
            if rng.random() < 0.1:
                engine.write(own[rng.integers(TILES)], -1)
                with pytest.raises(gf.CodeletError, match="negative") as error:
                    engine.run("spread")
                seen.append(str(error.value))
                engine.write(own, 0)
            engine.run(rng.choice(["spread", "undone"]))
            seen += [engine.read(own).tolist(), engine.read(moved).tolist()]
        return seen, figures(engine.profile()), engine.read(calls).sum()


@pytest.mark.parametrize("seed", range(4))
def test_on_and_off(seed, monkeypatch):
    *watched, few = history(seed)
    monkeypatch.setenv("GRAPHFLOW_DISABLE", "watches")
    *plain, many = history(seed)
    assert watched == plain
    assert few < many


def test_only_the_tiles_near_a_change_are_visited():
    engine, own, _, calls = ring()
    with engine:
        engine.run("spread")
        engine.write(calls, 0)
        engine.write(own[100], 1)
        engine.run("spread")
        assert engine.read(own).sum() == 21
        assert not engine.read(calls)[:96].any()
        assert not engine.read(calls)[128:].any()


@pytest.mark.parametrize("watches", ["left", ["nothing"], [3]])
def test_bad_watches_are_refused(watches):
    with pytest.raises(gf.CodeletError, match="watches="):
        gf.codelet(follow.__wrapped__, watches=watches)
