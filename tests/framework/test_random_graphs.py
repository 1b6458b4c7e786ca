"""Every executor against the reference, on random graphs."""

from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support.random_programs import RandomGraph, sequence
from support.reference import Reference

import graphflow as gf
from graphflow.regions import keys


def check(rng, depth, modes):
    made = RandomGraph(rng)
    piece = sequence([made.piece(depth), made.piece(depth)])
    reference = Reference(made.graph, piece.program, made.owner, made.values)
    for _ in range(2):
        piece.run(reference)

    cycles = set()
    for mode, threads in modes:
        with gf.Engine(made.graph, piece.program, mode, threads) as engine:
            delivered = []
            engine.connect_stream("in", made.feed)
            engine.connect_stream("out", delivered.append)
            engine.run()
            engine.run()
            for twin in made.kept:
                assert engine.read(twin.tensor).tobytes() == reference.read(twin).tobytes()
            np.testing.assert_array_equal(engine.read(made.remote), made.rows)
            np.testing.assert_array_equal(delivered, made.delivered)
            assert engine.profile().exchanged_bytes == reference.moved
            cycles.add(engine.profile().cycles)
    assert len(cycles) == 1

    estimate = gf.estimate(made.graph, gf.Repeat(2, piece.program))
    if "assuming" not in estimate.summary():
        assert {estimate.cycles} == cycles
        assert estimate.exchanged_bytes == reference.moved


@given(st.randoms(use_true_random=True), st.booleans())
def test_supersteps_and_copies_match_the_reference(rng, fold):
    with mock.patch.object(keys, "FOLD_ABOVE", 0 if fold else keys.FOLD_ABOVE):
        check(rng, 0, [("fast", 2)])


@given(st.randoms(use_true_random=True))
@settings(max_examples=settings().max_examples // 2)
def test_control_flow_streams_and_temporaries_match_the_reference(rng):
    check(rng, 2, [("fast", 1), ("fast", 2)])


@given(st.randoms(use_true_random=True))
@settings(max_examples=settings().max_examples // 4)
def test_checked_and_python_modes_match_the_reference(rng):
    check(rng, 1, [("fast", 2), ("checked", 1), ("python", 1)])
