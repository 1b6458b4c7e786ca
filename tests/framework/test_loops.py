"""Wavefronts, swapped buffers and chains change no value, no modelled figure and no error."""

import logging
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.profiles import figures
from support.random_loops import RandomLoop, batching_small_loops, outcome, random_grid, random_sequence
from support.small import add_one, run

import graphflow as gf
from graphflow.regions.intervals import Intervals
from graphflow.runtime.loops import batches
from graphflow.runtime.loops.reach import Reach


@pytest.mark.parametrize(("rarity", "seeds"), [(0, 30), (400, 12)])
def test_each_optimisation_on_and_off(rarity, seeds, monkeypatch, caplog):
    errors = 0
    for seed in range(seeds):
        rng = random.Random(seed)
        loop = RandomLoop(rng, rarity)
        monkeypatch.setenv("GRAPHFLOW_DISABLE", "Wavefronts, swaps,chains")
        expected = loop.outcome()
        errors += isinstance(expected, str)
        for disabled in "", rng.choice(["swaps", "wavefronts"]):
            monkeypatch.setenv("GRAPHFLOW_DISABLE", disabled)
            with batching_small_loops(rng), caplog.at_level(logging.DEBUG, "graphflow"):
                assert loop.outcome(threads=rng.randint(1, 2)) == expected, seed
    wanted = (
        ["wavefront: True"] if rarity else ["0 swaps, wavefront: True", "1 swaps, wavefront: True", "wavefront: False"]
    )
    assert all(kind in caplog.text for kind in wanted)
    assert bool(errors) == bool(rarity)


def test_a_grid_is_swept_in_strips(monkeypatch):
    fronts, plan = [], batches.plan_wavefront
    monkeypatch.setattr(batches, "plan_wavefront", lambda *args: fronts.append(plan(*args)) or fronts[-1])
    for seed in range(16):
        rng = random.Random(seed)
        grid = random_grid(rng)
        expected = outcome(*grid)
        with batching_small_loops(rng):
            assert outcome(*grid, threads=rng.randint(1, 2)) == expected, seed
    assert any(front and front.due.max() >= front.due.shape[1] for front in fronts)


def test_chains_leave_the_same_values_and_counts_even_after_a_failure(caplog):
    def state(graph, program, tensors):
        with gf.Engine(graph, program) as engine:
            try:
                error = engine.run()
            except gf.CodeletError as raised:
                error = str(raised)
            return error, [engine.read(tensor).tobytes() for tensor in tensors], figures(engine.profile())

    errors = set()
    for seed in range(40):
        rng = random.Random(seed)
        sequence = random_sequence(rng)
        expected = state(*sequence)
        with batching_small_loops(rng), caplog.at_level(logging.DEBUG, "graphflow"):
            assert state(*sequence) == expected, seed
        errors.add(expected[0] is None)
    assert errors == {True, False}
    assert caplog.text.count("chain of") > 20


INTERVALS = st.lists(st.tuples(st.integers(0, 7), st.integers(0, 30), st.integers(1, 6)), max_size=8)


@given(INTERVALS, INTERVALS)
def test_reach_covers_every_conflict(reads, writes):
    used, written = (np.array(rows, np.int64).reshape(-1, 3).T for rows in (reads + writes, writes))
    low, high = Reach.of(*(Intervals(block, start, start + size) for block, start, size in (used, written)), 8)
    for a, start, size in reads + writes:
        for b, other_start, other_size in writes:
            if start < other_start + other_size and other_start < start + size:
                assert low[a] <= b <= high[a]
                assert low[b] <= a <= high[b]
    assert (np.diff([low, high]) >= 0).all()


def test_a_chain_of_very_many_vertices(caplog):
    graph, tiles, program = gf.Graph(), np.arange(150_000) // 102, gf.Sequence()
    x, y = (graph.add_variable(np.int32, (len(tiles), 2)) for _ in range(2))
    for old, new in (x, y), (y, x):
        graph.set_tile_mapping(old, tiles[:, None])
        graph.add_vertices(step := graph.add_compute_set(), add_one, tiles, x=old, y=new)
        program.add(gf.Execute(step))
    with caplog.at_level(logging.DEBUG, "graphflow"):
        assert (run(graph, program, x) == 2).all()
    assert "chain of 2" in caplog.text


def test_an_unknown_optimisation_is_named(monkeypatch):
    monkeypatch.setenv("GRAPHFLOW_DISABLE", "wavefront")
    with pytest.raises(gf.GraphError, match=r"wavefronts, swaps, .*, not 'wavefront'"):
        gf.Engine(gf.Graph(), gf.Sequence())


@gf.codelet(cycles=2)
def count_to_ten(x: gf.InOut[np.int32]):
    if x[0] == 10:
        raise ValueError("enough")
    x[0] += 1


def test_a_failed_batch_is_counted_as_far_as_it_got_and_the_engine_runs_again(caplog):
    graph, tiles = gf.Graph(gf.Target.mk2(tiles_per_chip=16)), np.arange(16)
    x, steps = graph.add_variable(np.int32, (16, 1)), graph.add_compute_set()
    graph.set_tile_mapping(x, tiles[:, None])
    graph.add_vertices(steps, count_to_ten, tiles, x=x)
    with batching_small_loops(random.Random(1)), caplog.at_level(logging.DEBUG, "graphflow"):
        engine = gf.Engine(graph, gf.Repeat(8, gf.Execute(steps)))
    assert "batches of 8 rounds" in caplog.text
    # The sweep meets tile 1's failure first, and tile 6's comes first in the program.
    engine.write(x, np.array([0, 3, 0, 0, 0, 0, 5, *[0] * 9])[:, None])
    with pytest.raises(gf.CodeletError, match="tile 6"):
        engine.run()
    assert engine.profile().steps[0].runs == 5
    engine.write(x, 0)
    engine.run()
    assert (engine.read(x) == 8).all()
