"""Views and mappings against NumPy arrays put through the same steps."""

from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.profiles import figures
from support.random_runs import keys_in_bands
from support.small import add_one, step, variable
from support.twins import SPAN, Twin, random_shape, random_view

import graphflow as gf
from graphflow.graph import mapping
from graphflow.graph.clones import as_stored
from graphflow.graph.views import Views
from graphflow.regions.digests import Memo

randoms = st.randoms(use_true_random=True)


def byte_numbers(tensor):
    """What the compiler takes each byte of a tensor to be."""
    boxes = Views.of([tensor._view]).boxes()
    found = np.full(tensor.size * tensor.dtype.itemsize, -1)
    for i in range(len(boxes)):
        index = np.indices(boxes.shape[i]).reshape(boxes.rank, -1)
        places = boxes.position[i] + boxes.steps[i] @ index
        assert (found[places] == -1).all()
        found[places] = boxes.space[i] * SPAN + boxes.offset[i] + boxes.strides[i] @ index
    return found.reshape(*tensor.shape, tensor.dtype.itemsize)


def variables(rng, graph):
    dtype = rng.choice([np.int8, np.float16, np.float32, np.int64])
    sizes = [rng.choice([24, 60, 120, 360]) for _ in range(2)]
    return [Twin.of(graph.add_variable(dtype, random_shape(rng, size)), i) for i, size in enumerate(sizes)]


@given(randoms)
def test_chains_of_views_name_the_same_bytes_as_numpy(rng):
    pool = variables(rng, gf.Graph())
    for _ in range(5):
        twin = random_view(rng, pool[0], others=pool, steps=7)
        np.testing.assert_array_equal(byte_numbers(twin.tensor), twin.ids)


@given(st.data())
def test_indexing_follows_numpy(data):
    shape = (3, 4, 2, 5)
    twin = Twin.of(gf.Graph().add_variable(np.int16, shape), 0)
    index = list(np.index_exp[data.draw(arrays.basic_indices(shape, allow_newaxis=True))])
    for place, item in enumerate(index):
        if isinstance(item, int | slice) and data.draw(st.booleans()):
            index[place] = data.draw(st.sampled_from([[0, -1], [[1], [0]], [-2], np.int64(1)]))
    picked = twin[tuple(index)]
    np.testing.assert_array_equal(byte_numbers(picked.tensor), picked.ids)


def test_a_mask_picks_elements():
    twin = Twin.of(gf.Graph().add_variable(np.int32, (3, 4)), 0)
    for index in [np.eye(3, 4, dtype=bool), (..., np.array([True, False, True, True]))]:
        np.testing.assert_array_equal(byte_numbers(twin[index].tensor), twin[index].ids)


@pytest.mark.parametrize("cuts", [1, 3, [], [2], [1, 1, 5], [4, 2], [-2, 99]])
@pytest.mark.parametrize("axis", [0, -1])
def test_split_follows_numpy(cuts, axis):
    twin = Twin.of(gf.Graph().add_variable(np.int32, (6, 9)), 0)
    parts, expected = twin.tensor.split(cuts, axis), np.split(twin.ids, cuts, axis % 2)
    for part, ids in zip(parts, expected, strict=True):
        np.testing.assert_array_equal(byte_numbers(part), ids)


@given(randoms, st.booleans())
def test_the_last_mapping_wins_through_any_view(rng, banded):
    graph = gf.Graph(gf.Target.mk2(tiles_per_chip=5))
    pool = variables(rng, graph)
    expected = np.full(2 * SPAN, -1)
    with (
        keys_in_bands(banded),
        mock.patch.object(mapping, "_RUNS_A_BOX", rng.choice([0, 32])),
    ):
        for _ in range(rng.randint(1, 6)):
            part = random_view(rng, rng.choice(pool), repeats=False)
            shape = tuple(rng.choice([1, n]) for n in part.shape)
            tiles = np.array([rng.randrange(5) for _ in range(int(np.prod(shape)))], int).reshape(shape)
            graph.set_tile_mapping(part.tensor, tiles)
            expected[part.ids] = tiles[..., None]

        asked = random_view(rng, pool[0], others=pool)
        wanted = expected[asked.ids[..., 0]]
        np.testing.assert_array_equal(graph.get_tile_mapping(asked.tensor), wanted)
        np.testing.assert_array_equal(graph.get_tile_mapping(graph.clone(asked.tensor, np.int16)), wanted)
        regions = graph.get_tile_regions(asked.tensor)
        other = Twin.of(graph.add_variable(np.int8, asked.shape[::-1]), 3).apply(lambda t: t.T)
        tiles, (own, matching) = graph.split_by_tile(asked.tensor, other.tensor)
    assert tiles.tolist() == sorted(set(wanted.ravel()))
    partner = dict(zip(other.ids.ravel(), asked.ids[..., 0].ravel(), strict=True))
    for tile, piece, match in zip(tiles, own, matching, strict=True):
        assert sorted(byte_numbers(match).ravel()) == sorted(other.ids[wanted == tile].ravel())
        assert [partner[byte] for byte in byte_numbers(match).ravel()] == byte_numbers(piece)[:, 0].tolist()
    assert set(regions) == set(wanted.ravel()) - {-1}
    for tile, pieces in regions.items():
        np.testing.assert_array_equal(byte_numbers(gf.concat(pieces)), asked.ids[wanted == tile])


@given(randoms)
def test_a_clone_is_stored_in_the_same_order(rng):
    graph = gf.Graph()
    original = random_view(rng, Twin.of(graph.add_variable(np.int32, (4, 6, 5)), 0), repeats=False)
    first_bytes = original.ids[..., 0].ravel()
    cloned = byte_numbers(graph.clone(original.tensor, np.int16))[..., 0].ravel()
    assert len(set(cloned)) == len(cloned)
    if (np.diff(original.ids, axis=-1) == 1).all():
        np.testing.assert_array_equal(np.argsort(cloned), np.argsort(first_bytes))


def test_a_clone_of_a_block_layout_is_a_block_layout():
    graph = gf.Graph()
    blocks = Twin.of(graph.add_variable(np.float32, (2, 3, 4, 5)), 0).apply(lambda t: t.transpose(0, 2, 1, 3))
    matrix = blocks.reshape(8, 15)[::-1]
    cloned = graph.clone(matrix.tensor, np.int8)
    np.testing.assert_array_equal(byte_numbers(cloned)[..., 0] - SPAN, matrix.ids[..., 0] // 4)
    assert len(Views.of([cloned._view]).boxes()) == 1


@pytest.mark.parametrize(
    ("dtype", "size"), [(np.float32, 1024), (np.float16, 77), (np.int8, 10**6 + 3), (np.float64, 5)]
)
def test_map_linearly_follows_poplars_rule(dtype, size):
    graph = gf.Graph()
    x = graph.add_variable(dtype, size)
    graph.map_linearly(x)
    grain = 8 // x.dtype.itemsize
    grains, least = -(-size // grain), 16
    most = max(-(-grains // 1472), -(-grains // max(1, grains // least)))
    used = -(-grains // most)
    per_tile = np.diff([tile * grains // used for tile in range(used + 1)]) * grain
    np.testing.assert_array_equal(graph.get_tile_mapping(x), np.repeat(np.arange(used), per_tile)[:size])


def numbered(graph, shape, dtype=np.int32):
    t, values = graph.add_variable(dtype, shape), np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    graph.map_linearly(t)
    graph.set_initial_value(t, values)
    return t, values


def test_slices_along_several_axes_are_blocks():
    t, values = numbered(graph := gf.Graph(), (5, 3, 7))
    starts, stops = np.random.default_rng(0).integers(-9, 9, (2, 2, 60))
    blocks = t[::-1].slices(starts, stops, (-1, 0))
    with gf.Engine(graph, gf.Sequence(), "python") as engine:
        for block, (left, top), (right, bottom) in zip(blocks, starts.T, stops.T, strict=True):
            np.testing.assert_array_equal(engine.read(block), values[::-1][top:bottom, :, left:right], strict=True)


@pytest.mark.parametrize("as_list", [list, lambda table: table])
@pytest.mark.parametrize(("counts", "edges"), [(2, [0, 2, 4, 6]), ([1, 0, 5], [0, 1, 1, 6])])
def test_jagged_gives_each_vertex_its_own_list(as_list, counts, edges):
    @gf.codelet
    def weigh(parts: list[gf.Input], out: gf.Output) -> None:
        out[0] = sum((number + 1) * part.sum() for number, part in enumerate(parts))

    graph, cuts = gf.Graph(), [1, 4, 4, 9, 11]
    (t, values), (out, _) = numbered(graph, 12), numbered(graph, 3)
    lists, step = gf.jagged(as_list(t.split(cuts)), counts), graph.add_compute_set()
    assert [len(own) for own in lists] == np.diff(edges).tolist()
    graph.add_vertices(step, weigh, range(3), parts=lists, out=out)
    sums = np.array([part.sum() for part in np.split(values, cuts)])
    with gf.Engine(graph, gf.Execute(step), "python") as engine:
        engine.run()
        assert engine.read(out).tolist() == [sums[a:b] @ np.arange(1, b - a + 1) for a, b in pairwise(edges)]


@pytest.mark.parametrize(
    ("widths", "dtype", "agrees"),
    [([3, 3, 1], np.int32, True), ([3, 3, 1], np.int16, True), ([1, 3, 3], np.int32, False), ([7], np.int64, False)],
)
def test_split_by_tile_matches_the_elements_of_block_layouts(widths, dtype, agrees):
    def in_strips(widths, dtype):
        stored, _ = numbered(graph, 28, dtype)
        t = gf.concat([strip.reshape(4, -1) for strip in stored.split(4 * np.cumsum(widths)[:-1])], 1)
        graph.set_initial_value(t, values)
        return t

    graph, values = gf.Graph(), np.arange(28).reshape(4, 7)
    t, other = in_strips([3, 3, 1], np.int32), in_strips(widths, dtype)
    graph.set_tile_mapping(t, mapped := np.arange(7) // 3 * 2 + np.arange(4)[:, None] // 2)
    tiles, (pieces, others) = graph.split_by_tile(t, other)
    assert sorted(tiles) == list(range(6))
    with gf.Engine(graph, gf.Sequence(), "python") as engine:
        for tile, piece, match in zip(tiles, pieces, others, strict=True):
            assert engine.read(piece).tolist() == engine.read(match).tolist() == values[mapped == tile].tolist()
    views = [t._view, other._view]
    assert [view.shape for view in as_stored(views, Memo())] == [(28,) if agrees else (4, 7)] * 2


def test_a_view_that_repeats_elements_is_not_taken_as_stored():
    t, _ = numbered(gf.Graph(), 8)
    views = [gf.concat([t[:5], t[1:4]])._view]
    assert as_stored(views, Memo()) is views


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda t: t[4], "out of bounds for axis 0"),
        (lambda t: t[:, [0, 6]], "out of bounds for axis 1"),
        (lambda t: t[0, 0, 0], "Too many indices"),
        (lambda t: t[0.5], "not by 0.5"),
        (lambda t: t[t], "fixed when the graph is built"),
        (lambda t: t[::0], "not a usable slice"),
        (lambda t: t.reshape(5, -1), "cannot take the shape"),
        (lambda t: t.transpose(0, 0), "each of the 2 axes"),
        (lambda t: t.broadcast_to((4, 7)), "does not broadcast"),
        (lambda t: t[:, :3].view(np.int64), "whole number of int64"),
        (lambda t: t.split(3), "3 equal parts"),
        (lambda t: t.slices([0], [1], (0, 1)), "for each of 2 different axes"),
        (lambda t: t.slices([[0], [0]], [[1], [1]], (1, -1)), "different axes"),
        (lambda t: gf.jagged(t.split(4), 3), "cannot cut 4 tensors"),
        (lambda t: gf.jagged(t.split(4), [5, -1]), "cannot cut 4 tensors"),
        (lambda t: t.only([24]), "outside"),
        (lambda t: t[0].only(t.only([0])), "flat indices among"),
        (lambda t: gf.concat([t, t.T]), "must agree"),
        (lambda t: gf.concat([t, gf.Graph().add_variable(np.int32, (4, 6))]), "different graphs"),
        (bool, "gf.If"),
        (np.asarray, "engine.read"),
    ],
)
def test_a_bad_view_says_why(make, message):
    with pytest.raises(gf.GraphError, match=message):
        make(gf.Graph().add_variable(np.int32, (4, 6)))


@given(st.tuples(st.slices(5), st.slices(6)))
def test_a_block_as_a_footprint_costs_what_its_indices_do(block):
    def cost(footprint):
        graph = gf.Graph(gf.Target.mk2(tiles_per_chip=4))
        x, y = variable(graph, np.zeros((6, 5), np.int32), np.arange(5) % 4).T, variable(graph, np.zeros(1, np.int32))
        return figures(gf.estimate(graph, step(graph, add_one, x=x.only(footprint), y=y)))

    assert cost(block) == cost(np.arange(30).reshape(5, 6)[block])
