"""The layout pass: what it chooses fits, moves little, and never changes a value."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.random_grids import ARRAYS, loop_in_python, programs, softmax, stencil

import graphflow as gf
from graphflow import host

SMALL = gf.Target.mk2(tiles_per_chip=64)


def blank(*shape, dtype=np.float32):
    return np.broadcast_to(np.zeros((), dtype), shape)


def values(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def with_room(nbytes, tiles=16):
    target = gf.Target.mk2()
    return gf.Target.mk2(tiles_per_chip=tiles, bytes_per_tile=target.reserved_bytes + nbytes)


@settings(max_examples=settings().max_examples // 2)
@given(programs(), st.sampled_from([(1,), (1, 1), (1, 64), (64, 1), (1, 1, 1), (1, 6, 40), (40, 6, 1)]))
def test_a_program_whose_live_data_is_a_third_of_the_machine_fits(program, proportions):
    # The arguments, the arrays as they are now, one that is being made, and one on the way to it.
    elements = SMALL.usable_bytes * SMALL.num_tiles / 3 / (2 * ARRAYS + 2) / 4
    scale = (elements / math.prod(proportions)) ** (1 / len(proportions))
    arrays = [blank(*(int(scale * part) for part in proportions))] * ARRAYS
    profile = host.jit(lambda arrays: program(arrays), target=SMALL).estimate(arrays)
    assert profile.memory_per_tile.max() <= SMALL.bytes_per_tile


@settings(max_examples=settings().max_examples // 4)
@given(programs(), st.sampled_from([(700,), (36, 36), (5, 190), (150, 7), (9, 10, 11)]), st.sampled_from([6000, 10**6]))
def test_no_layout_changes_a_value(program, shape, room):
    arrays = [values(*shape, seed=seed) for seed in range(ARRAYS)]
    jitted = host.jit(lambda arrays: program(arrays), target=with_room(room, 12), mode="python", host_slack=0)
    try:
        results = jitted(arrays)
    except gf.TileMemoryError:
        # At this size the vertices' own state can fill a tile.
        assert room < 10**6
        return
    for got, expected in zip(results, program(arrays, loop_in_python), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4)


def rolled(u):
    return sum(np.roll(u, shift, axis) for axis in range(u.ndim) for shift in (1, -1)) / (2 * u.ndim)


def padded(u):
    wide = np.pad(u, 1, "edge")
    return (wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2]) / 4


@pytest.mark.parametrize(
    ("step", "shape"),
    [
        (lambda u: stencil(u, u, 0), (1664, 1664)),
        (lambda u: stencil(u, u, 0), (128, 128, 128)),
        (rolled, (1664, 1664)),
        (padded, (1664, 1664)),
    ],
)
def test_a_stencil_on_over_a_quarter_of_the_machine_fits_and_exchanges_its_halos(step, shape):
    profile = host.jit(lambda u: host.repeat(10, step, u), target=SMALL).estimate(blank(*shape))
    side = shape[0] // round(64 ** (1 / len(shape)))
    halos = 64 * 2 * len(shape) * side ** (len(shape) - 1) * 4
    assert 0.5 * halos < profile.exchanged_bytes / 10 < 1.3 * halos


def test_a_lattice_keeps_its_populations_together():
    shifts = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]
    speeds = np.float32(shifts)

    def step(f):
        flow = np.einsum("ixy,ia->axy", f, speeds) / f.sum(0)
        f = 0.9 * f + np.tensordot(speeds, flow, 1)
        return np.stack([np.roll(f[i], shift, (0, 1)) for i, shift in enumerate(shifts)])

    profile = host.jit(lambda f: host.repeat(5, step, f), target=SMALL).estimate(blank(9, 512, 512))
    by_hand = 64 * (4 * 64 + 4 * 127) * 4
    assert by_hand <= profile.exchanged_bytes / 5 < 1.2 * by_hand


@pytest.mark.parametrize("mode", ["fast", "checked"])
def test_stencils_and_sums_on_blocks_run_natively(mode):
    def function(u, w):
        u = host.repeat(3, lambda u: stencil(u, u, 0), host.layout(u, (2, 2, 3)))
        return u, (u * w).sum((0, 2)), u.max(1)

    u, w = values(12, 14, 57), values(14, 1, seed=1)
    got = host.jit(function, target=gf.Target.mk2(tiles_per_chip=12), mode=mode)(u, w)
    u = loop_in_python(3, lambda u: stencil(u, u, 0), u)
    for result, expected in zip(got, (u, (u * w).sum((0, 2)), u.max(1)), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


def test_a_stencil_between_two_arrays_reads_its_blocks_where_they_lie_and_needs_no_copy():
    def sweep(a, b):
        b[1:-1] = a[:-2] + a[2:]
        a[1:-1] += b[:-2] - b[2:]
        return a, b

    a, b = values(640, 40), values(640, 40, seed=1)
    jitted = host.jit(lambda a, b: host.repeat(2, sweep, (a.copy(), b.copy())), target=SMALL, mode="python")
    np.testing.assert_allclose(jitted(a, b), sweep(*sweep(a.copy(), b.copy())), atol=1e-6)
    assert [step.kind for step in jitted.profile().steps] == ["compute", "compute"]
    assert jitted.profile().steps[0].cycles.copy == 0


@pytest.mark.parametrize("pad", [0, 1])
def test_pooling_never_copies_out_its_windows(pad):
    def pool(x):
        x = np.pad(x, [(0, 0), (pad, pad), (pad, pad)]) if pad else x
        return np.lib.stride_tricks.sliding_window_view(x, (5, 5), (1, 2))[:, ::2, ::2].max((-2, -1))

    jitted, x = host.jit(pool, target=gf.Target.mk2(tiles_per_chip=8), mode="python"), values(2, 41, 39)
    np.testing.assert_array_equal(jitted(x), pool(x))
    assert (jitted.profile().memory_per_tile - SMALL.reserved_bytes).sum() < 3 * x.nbytes


def test_a_table_is_laid_out_for_lookups():
    graph, program = gf.Graph(SMALL), gf.Sequence()
    graph.map_linearly(ids := graph.add_variable(np.int32, 32))
    host.gather(graph, program, host.add_table(graph, np.float32, (3000, 128)), ids)
    traced = host.jit(lambda table, ids: table[ids], target=SMALL).estimate(blank(3000, 128), blank(32, dtype=np.int32))
    assert traced.exchanged_bytes <= 1.05 * gf.estimate(graph, program).exchanged_bytes


@pytest.mark.parametrize(
    ("function", "shape"), [(lambda x: np.pad(x, 1).sum(0), (4, 700_001)), (lambda x: x @ x, (7_000_000,))]
)
def test_a_sum_fills_the_tiles_evenly(function, shape):
    memory = host.jit(function, target=SMALL).estimate(blank(*shape)).memory_per_tile
    assert memory.max() < 1.1 * memory.mean()


def layers(x, weights):
    for w in weights:
        x = np.maximum(x @ w, 0)
    return x


def test_layers_go_on_consecutive_chips_and_fill_them_evenly():
    target = gf.Target.mk2(chips=4, tiles_per_chip=64)
    jitted = host.jit(layers, target=target)
    profile = jitted.estimate(blank(8, 256, dtype=np.float16), [blank(256, 256, dtype=np.float16)] * 40)
    assert profile.memory_per_tile.max() < 1.2 * profile.memory_per_tile.mean()
    between_chips = profile.exchange_matrix(grain=64) * (1 - np.eye(4))
    assert np.array_equal(between_chips > 0, np.eye(4, k=1) > 0)


@pytest.mark.parametrize(("rows", "width"), [(1, 48), (4, 300), (256, 512)])
def test_weights_of_any_size_fill_the_tiles_evenly(rows, width):
    profile = host.jit(layers, target=SMALL).estimate(blank(rows, width), [blank(width, width)] * 24)
    held = profile.memory_per_tile - SMALL.reserved_bytes
    assert held.max() < 1.5 * held.mean()


def test_layers_on_several_chips_give_numpys_values_backwards_too():
    def step(weights, x):
        seen = [x]
        for w in weights:
            seen.append(np.tanh(seen[-1] @ w))
        gradient, new = seen[-1], []
        for w, before in zip(weights[::-1], seen[-2::-1], strict=True):
            new.append(w - 0.01 * before.T @ gradient)
            gradient = gradient @ w.T
        return new[::-1]

    weights, x = [values(24, 24, seed=seed) / 4 for seed in range(4)], values(3, 24)
    target = gf.Target.mk2(chips=2, tiles_per_chip=4)
    got = host.jit(lambda ws, x: host.repeat(2, lambda ws: step(ws, x), ws), target=target, mode="python")(weights, x)
    np.testing.assert_allclose(got, step(step(weights, x), x), rtol=1e-4, atol=1e-6)


def test_many_small_inputs_do_not_pile_up_on_the_first_tiles():
    profile = host.jit(lambda xs: [x + 1 for x in xs], target=SMALL).estimate([blank(32)] * 128)
    held = profile.memory_per_tile - SMALL.reserved_bytes
    assert held.max() <= 2.5 * held.mean()


def attention(q, k, v):
    return softmax(q @ k.mT, None, -1) @ v


def pairs(x, y):
    apart = x[:, None] - y
    return (apart / (1 + apart * apart)).sum(1), np.abs(apart).max()


@pytest.mark.parametrize(("function", "shapes"), [(attention, [(2, 128, 4)] * 3), (pairs, [(200,), (190,)])])
def test_a_temporary_that_is_larger_than_the_machine_is_made_in_pieces(function, shapes):
    arrays, target = [values(*shape, seed=seed) for seed, shape in enumerate(shapes)], with_room(24_000, 4)
    got, expected = host.jit(function, target=target, mode="python")(*arrays), function(*arrays)
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


def test_a_call_lets_a_loop_consume_its_input_and_an_engine_does_not():
    jitted = host.jit(lambda u: host.repeat(3, lambda u: u + 1, u), target=SMALL, mode="python")
    x = values(6400)
    with jitted.engine(x) as engine:
        engine.run()
        engine.run()
        np.testing.assert_array_equal(engine.read(engine.inputs[0]), x)
        np.testing.assert_array_equal(engine.result(), x + 1 + 1 + 1)
        apart = engine.profile().memory_per_tile.max()
    for _ in range(2):
        np.testing.assert_array_equal(jitted(x), x + 1 + 1 + 1)
    assert apart - jitted.profile().memory_per_tile.max() >= x.nbytes / 64


@pytest.mark.parametrize(("parts", "block"), [((2, 4), (32, 16)), ((-1, 1), (1, 64)), ((1, 1), (64, 64))])
def test_a_pinned_value_is_cut_as_asked_and_its_neighbours_follow(parts, block):
    jitted = host.jit(lambda x: host.layout(x * 2, parts), target=SMALL, mode="python", host_slack=0)
    with jitted.engine(x := values(64, 64)) as engine:
        engine.run()
        np.testing.assert_array_equal(engine.result(), x * 2)
    graph = gf.Graph(SMALL)
    graph.map_linearly(given := graph.add_variable(np.float32, (64, 64)))
    tiles = graph.get_tile_mapping(jitted.build(graph, gf.Sequence(), given))
    np.testing.assert_array_equal(
        tiles, np.arange(tiles.max() + 1).reshape(64 // block[0], -1).repeat(block[0], 0).repeat(block[1], 1)
    )
    assert host.layout(x, parts) is x


@pytest.mark.parametrize("parts", [(2,), (0, 1), (-1, -1), (1.5, 2), "ab", (64, 64)])
def test_a_cut_that_cannot_be_made_is_refused(parts):
    with pytest.raises(gf.GraphError, match=r"host\.layout"):
        host.jit(lambda x: host.layout(x, parts), target=SMALL).estimate(blank(64, 64))
