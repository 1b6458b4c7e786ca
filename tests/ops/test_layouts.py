"""Layouts, against an array that holds each element's tile."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphflow as gf
from graphflow.host.ops.layout import LEAST_BYTES, Layout

TILES = 12
shapes = st.lists(st.integers(1, 7), max_size=4).map(tuple)


def painted(layout):
    tiles = np.full(layout.shape, -1)
    for start, stop, tile in zip(layout.start, layout.stop, layout.tile, strict=True):
        block = tuple(map(slice, start, stop))
        assert (tiles[block] == -1).all()
        tiles[block] = tile
    return tiles


@st.composite
def layouts(draw):
    shape = draw(shapes)
    if draw(st.booleans()):
        return Layout.linear(shape, TILES, draw(st.integers(1, 5)), draw(st.integers(1, 9)))
    grid = Layout.grid(shape, [draw(st.integers(1, 3)) for _ in shape])
    return Layout(shape, grid.start, grid.stop, grid.tile % TILES)


def small_graph():
    return gf.Graph(gf.Target.mk2(tiles_per_chip=TILES))


@given(shapes, st.integers(1, 5), st.integers(1, 9))
def test_a_linear_layout_is_the_graphs_linear_mapping(shape, grain, least):
    graph = small_graph()
    graph.map_linearly(t := graph.add_variable(np.float32, shape), grain=grain, min_elements=least)
    np.testing.assert_array_equal(painted(Layout.linear(shape, TILES, grain, least)), graph.get_tile_mapping(t))


@given(layouts(), st.randoms())
def test_a_tensor_gives_back_its_layout_through_a_transpose(layout, random):
    graph, axes = small_graph(), random.sample(range(len(layout.shape)), len(layout.shape))
    t = layout.add(graph, np.float16, "t")
    np.testing.assert_array_equal(graph.get_tile_mapping(t), painted(layout))
    np.testing.assert_array_equal(painted(Layout.of(graph, t.transpose(axes))), painted(layout).transpose(axes))
    np.testing.assert_array_equal(painted(layout.on_axes(axes)), painted(layout).transpose(axes))
    assert layout.share == np.bincount(painted(layout).ravel()).max()


@given(layouts(), st.randoms())
def test_a_reshape_keeps_each_element_on_its_tile(layout, random):
    size, shape = math.prod(layout.shape), []
    while size > 1 or random.random() < 0.3:
        shape.append(random.choice([n for n in range(1, size + 1) if size % n == 0]))
        size //= shape[-1]
    if reshaped := layout.reshaped(shape):
        np.testing.assert_array_equal(painted(reshaped), painted(layout).reshape(shape))


def test_runs_survive_any_reshape_and_a_grid_is_not_runs():
    linear = Layout.linear((6, 50, 7), TILES, 2, 8)
    assert len(linear.reshaped((35, 60)).runs) == TILES
    assert Layout.grid((60, 60), (3, 4)).runs is None
    assert Layout.grid((60, 60), (3, 4)).reshaped((6, 10, 60)).share == 300


@pytest.mark.parametrize("tiles", [np.arange(600) % 2, np.random.default_rng(0).integers(0, 3, 600)])
def test_a_scattered_tensor_has_none(tiles):
    graph = small_graph()
    graph.set_tile_mapping(t := graph.add_variable(np.float32, 600), tiles)
    assert Layout.of(graph, t) is None


@pytest.mark.parametrize("size", [40, 100, 1000])
def test_the_least_that_a_tile_is_given_is_the_frameworks(size):
    graph = gf.Graph(gf.Target.mk2(tiles_per_chip=TILES))
    graph.map_linearly(t := graph.add_variable(np.float32, size))
    assert Layout.of(graph, t) == Layout.linear((size,), TILES, 2, LEAST_BYTES // 4)
