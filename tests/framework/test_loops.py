"""Wavefronts and swapped buffers change no value, no modelled figure and no error."""

import logging
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.random_loops import RandomLoop, batching_small_loops

import graphflow as gf
from graphflow.regions.intervals import Intervals
from graphflow.runtime.loops.reach import Reach


@pytest.mark.parametrize(("rarity", "seeds"), [(0, 30), (400, 12)])
def test_each_optimisation_on_and_off(rarity, seeds, monkeypatch, caplog):
    errors = 0
    for seed in range(seeds):
        rng = random.Random(seed)
        loop = RandomLoop(rng, rarity)
        monkeypatch.setenv("GRAPHFLOW_DISABLE", "Wavefronts, swaps")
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


def test_an_unknown_optimisation_is_named(monkeypatch):
    monkeypatch.setenv("GRAPHFLOW_DISABLE", "wavefront")
    with pytest.raises(gf.GraphError, match="wavefronts and swaps, not 'wavefront'"):
        gf.Engine(gf.Graph(), gf.Sequence())
