"""The target that is advised for a job that does not fit."""

import re

import numpy as np
import pytest

import graphflow as gf
from graphflow import apps, host
from graphflow.apps.jobs.job import Job, Stages, start_job
from graphflow.host.sizing import advising

TARGET = gf.Target.mk2(tiles_per_chip=2, bytes_per_tile=50_000)


def remedy_of(attempt, *args):
    with pytest.raises(gf.TileMemoryError) as caught:
        attempt(*args)
    return str(caught.value).splitlines()[-1]


def holding(spread, whole, built):
    """Builds a job with some bytes that are spread evenly, and some that stay on the first tile."""

    def build(graph):
        built.append(graph.target)
        graph.map_linearly(graph.add_variable(np.int8, spread))
        graph.set_tile_mapping(graph.add_variable(np.int8, whole), 0)
        return gf.Sequence()

    return build


def estimated(build, target=TARGET):
    with advising(build):
        return gf.estimate(graph := gf.Graph(target), build(graph))


@pytest.mark.parametrize(
    "function",
    [np.exp, pytest.param(lambda x: np.exp(x).sum(0), marks=pytest.mark.slow), lambda x: np.tanh(x @ x.T) @ x],
)
def test_the_chips_named_are_enough_and_a_third_of_them_are_not(function):
    def on(chips):
        return host.jit(function, target=gf.Target.mk2(chips=chips, tiles_per_chip=4)).estimate(x)

    x = np.broadcast_to(np.float32(0), (1000, 2000))
    chips = int(re.search(r"(\d+) chips would hold it", remedy_of(on, 1))[1])
    assert on(chips).fits and remedy_of(on, max(1, chips // 3))


def test_it_builds_only_once_more():
    built = []
    assert "12 chips would hold it" in remedy_of(estimated, holding(1_000_000, 0, built))
    assert [target.chips for target in built] == [1, 12]


@pytest.mark.parametrize(("spread", "whole"), [(1000, 200_000), (1_000_000, 20_000)])
def test_a_guess_that_fails_is_not_promised(spread, whole):
    remedy = remedy_of(estimated, holding(spread, whole, built := []))
    assert "would hold it" not in remedy and len(built) == 2
    assert re.search(rf"{built[1].chips} chips would still leave a tile [\d,]+ bytes over\. Try", remedy)


def test_a_job_that_leaves_tiles_empty_is_given_larger_ones():
    target = gf.Target.mk2(tiles_per_chip=8, bytes_per_tile=50_000)
    remedy = remedy_of(estimated, holding(0, 200_000, []), target)
    assert f"bytes_per_tile={200_000 + target.reserved_bytes})" in remedy and "would hold it" in remedy


def test_a_job_that_chooses_its_chips_grows_or_is_told_of_larger_tiles():
    def start(build):
        settings = apps.Settings(TARGET, mode="python")
        start_job(lambda graph: Job({"main": build(graph)}, {}, {}), settings, Stages(settings), add_chips=True)

    start(holding(1_000_000, 0, built := []))
    assert [target.chips for target in built] == [1, 12]
    assert "Raise bytes_per_tile" in remedy_of(start, holding(1000, 200_000, []))
