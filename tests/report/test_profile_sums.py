"""Parts add up to their totals on random programs, and agree with the reference executor."""

import random
from unittest import mock

import numpy as np
import pytest
from support.profiles import check_sums, check_timeline, checked_trace, figures, work
from support.random_programs import RandomGraph, sequence
from support.reference import Reference
from support.small import ints

import graphflow as gf
from graphflow.model import flows


class Counting(Reference):
    """Notes the two ends of each byte that the reference moves."""

    def __post_init__(self):
        super().__post_init__()
        self.matrix = np.zeros([self.graph.target.num_tiles] * 2, int)

    def _exchange(self, traffic):
        self.fetching = True
        return super()._exchange(traffic)

    def _planned(self, keys):
        pairs, back, self.fetching = super()._planned(keys), not self.fetching, False
        for tile, byte in pairs:
            (self.matrix.T if back else self.matrix)[self.owner[byte], tile] += 1
        return pairs


@pytest.mark.parametrize("seed", range(18))
def test_random_programs(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(flows, "_FEW_OWNERS", [0, 1000][seed % 2])
    made = RandomGraph(random.Random(seed))
    piece = sequence([made.piece(seed % 3), made.piece(seed % 3)])
    reference = Counting(made.graph, piece.program, made.owner, made.values)
    with gf.Engine(made.graph, piece.program, "python") as engine:
        engine.connect_stream("in", made.feed)
        engine.connect_stream("out", lambda array: None)
        for _ in range(2):
            engine.run()
            piece.run(reference)
    profile, estimate = engine.profile(), gf.estimate(made.graph, piece.program, runs={"main": 2})

    np.testing.assert_array_equal(profile.exchange_matrix(), reference.matrix)
    for each in profile, estimate:
        check_sums(each)
        check_timeline(each)
        checked_trace(each, tmp_path / "trace.json")
        each.save(tmp_path / "saved.json")
        loaded = gf.Profile.load(tmp_path / "saved.json")
        assert (loaded.report(), loaded.measured, loaded.assumptions) == (
            each.report(),
            each.measured,
            each.assumptions,
        )
    assert figures(loaded) == figures(estimate)
    assert estimate.assumptions or figures(estimate) == figures(profile)


@pytest.mark.parametrize("few_owners", [0, 1000])
@pytest.mark.parametrize("grain", [1, 3, 50])
def test_the_exchange_matrix_of_overlapping_windows(few_owners, grain):
    rng, graph = np.random.default_rng(grain), gf.Graph(gf.Target.mk2(tiles_per_chip=20))
    owner, windows = rng.integers(0, 20, 200), np.sort(rng.integers(0, 201, (20, 2)))
    x, y = ints(graph, np.zeros(200), owner), ints(graph, np.zeros((20, 1)), np.arange(20)[:, None])
    step = graph.add_compute_set()
    graph.add_vertices(step, work, np.arange(20), x=[x[low:high] for low, high in windows], y=y)
    expected = np.zeros([-(-20 // grain)] * 2, int)
    for tile, (low, high) in enumerate(windows):
        for holder in owner[low:high]:
            expected[holder // grain, tile // grain] += 7 * 4 * (holder != tile)
    with mock.patch.multiple(flows, _FEW_OWNERS=few_owners, _SLAB=16):
        matrix = gf.estimate(graph, gf.Repeat(7, gf.Execute(step))).exchange_matrix(grain=grain)
    np.testing.assert_array_equal(matrix, expected)
