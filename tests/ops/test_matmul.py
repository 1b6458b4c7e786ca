"""Dense and streamed products against NumPy. Small whole numbers make every sum exact."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support.small import on_tile, run, variable

import graphflow as gf
from graphflow import host
from graphflow.codelets import matmul
from graphflow.host.ops.matmul import blocks
from graphflow.native import compilation


def numbers(rng, shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


def scattered(graph, rng, values):
    return variable(graph, values.T, rng.integers(graph.target.num_tiles, size=values.shape[:1])).T


@given(mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=4, max_dims=2), st.booleans())
@settings(max_examples=settings().max_examples // 2)
def test_shapes_follow_numpy(shapes, allocate):
    rng = np.random.default_rng(0)
    x, y = (numbers(rng, shape) for shape in shapes.input_shapes)
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=7)), gf.Sequence()
    if allocate:
        a, b = host.add_matmul_inputs(graph, np.float32, x.shape, y.shape)
        graph.set_initial_value(a, x)
        graph.set_initial_value(b, y)
    else:
        a, b = scattered(graph, rng, x), scattered(graph, rng, y)
    c = host.matmul(graph, program, a, b)
    np.testing.assert_array_equal(run(graph, program, c), x @ y, strict=True)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_matrix_mapped_by_rows_stays_where_it_is(transposed):
    rng, graph, program = np.random.default_rng(3), gf.Graph(gf.Target.mk2(tiles_per_chip=7)), gf.Sequence()
    x, y = numbers(rng, (59, 70)), numbers(rng, 70)
    a, b = variable(graph, x), variable(graph, y)
    graph.map_linearly(a)
    c = host.matmul(graph, program, b, a.T, out=a[:, 3]) if transposed else host.matmul(graph, program, a, b)
    np.testing.assert_array_equal(run(graph, program, c), x @ y, strict=True)
    assert gf.estimate(graph, program).exchanged_bytes < 2 * 7 * y.nbytes


sides = st.sampled_from([1, 5, 16, 37, 83])


@given(sides, sides, sides, st.tuples(*[st.integers(1, 3)] * 5), st.booleans())
@settings(max_examples=settings().max_examples // 2)
def test_any_plan_gives_the_product(m, k, n, choices, with_bias):
    rng = np.random.default_rng(1)
    x, y, row = numbers(rng, (2, m, k)), numbers(rng, (2, k, n)), numbers(rng, n)
    graph, program = gf.Graph(), gf.Sequence()
    plan = host.plan_matmul(graph.target, np.float32, x.shape, y.shape, splits=choices[:4], serial=choices[4])
    bias = variable(graph, row) if with_bias else None
    c = host.matmul(graph, program, scattered(graph, rng, x), scattered(graph, rng, y), bias, plan=plan)
    np.testing.assert_array_equal(run(graph, program, c), x @ y + row * with_bias)


@pytest.mark.parametrize(("m", "n"), [(13, 43), (1, 75), (7, 1)])
@pytest.mark.slow
def test_checked_mode_and_an_out_that_is_an_input(m, n):
    rng = np.random.default_rng(2)
    x, y = rng.standard_normal((m, 75), np.float32), rng.standard_normal((75, n), np.float32)
    graph, program = gf.Graph(), gf.Sequence()
    a, b = scattered(graph, rng, x), scattered(graph, rng, y)
    plan = host.plan_matmul(graph.target, np.float32, x.shape, y.shape, splits=(1, 2, 1), serial=2)
    c = host.matmul(graph, program, a, b, 0.5, out=a[:, :n], plan=plan)
    fast, checked = (run(graph, program, c, mode=mode) for mode in ("fast", "checked"))
    assert fast.tobytes() == checked.tobytes()
    np.testing.assert_allclose(fast, x @ y + 0.5, atol=1e-4)


@pytest.mark.parametrize(("dtype", "out_dtype"), [("f2", "f2"), ("f2", "f4"), ("f8", "f8"), ("i4", "i4")])
def test_dtypes_and_wide_sums(dtype, out_dtype):
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=1)), gf.Sequence()
    x, y = np.ones((3, 3001), dtype), np.ones((3001, 19), dtype)
    out = variable(graph, np.zeros((3, 19), out_dtype))
    host.matmul(graph, program, variable(graph, x), variable(graph, y), out=out)
    # A float16 sum would stick at 2048.
    np.testing.assert_array_equal(run(graph, program, out), np.full((3, 19), 3001).astype(out_dtype))


def in_passes(x, y, start):
    """A tile's sums in float16: rounded after every 16 products."""
    for p in range(0, x.shape[1], 16):
        start = (start + x[:, p : p + 16].astype(float) @ y[p : p + 16].astype(float)).astype(np.float16)
    return start


@pytest.mark.parametrize(
    ("m", "n", "on_k", "serial", "out_dtype"),
    [(9, 37, 1, 1, "f2"), (9, 37, 1, 1, "f4"), (1, 21, 3, 1, "f2"), (14, 1, 2, 2, "f2")],
)
def test_partial_sums_in_float16_round_after_each_pass(m, n, on_k, serial, out_dtype):
    rng, graph, program = np.random.default_rng(5), gf.Graph(), gf.Sequence()
    # The sums are exact in float32, and too large for float16.
    x, y, row = (rng.integers(0, 30, shape).astype(np.float16) for shape in ((m, 150), (150, n), n))
    plan = host.plan_matmul(graph.target, "f2", x.shape, y.shape, splits=(2, on_k, 2), serial=serial, partials="f2")
    out = variable(graph, np.zeros((m, n), out_dtype))
    host.matmul(
        graph, program, scattered(graph, rng, x), scattered(graph, rng, y), variable(graph, row), out, plan=plan
    )
    sums, k = [row, *[0] * (on_k - 1)], plan.block[2]
    for chunk, p in enumerate(range(0, 150, k)):
        sums[chunk % on_k] = in_passes(x[:, p : p + k], y[p : p + k], sums[chunk % on_k])
    expected = np.sum(sums, axis=0, dtype=np.float32).astype(out_dtype)
    np.testing.assert_array_equal(run(graph, program, out), expected, strict=True)
    assert (expected != (x.astype(float) @ y + row).astype(out_dtype)).any()


@pytest.mark.parametrize("across", ["m", "n", "k"])
def test_any_axis_may_be_cut_between_chips(across):
    rng, graph, program = np.random.default_rng(6), gf.Graph(gf.Target.mk2(chips=4, tiles_per_chip=6)), gf.Sequence()
    x, y = numbers(rng, (20, 50)), numbers(rng, (50, 35))
    plan = replace(host.plan_matmul(graph.target, np.float32, x.shape, y.shape, splits=(4, 3, 2)), across=across)
    c = host.matmul(graph, program, scattered(graph, rng, x), scattered(graph, rng, y), plan=plan)
    np.testing.assert_array_equal(run(graph, program, c), x @ y)


@pytest.mark.parametrize("allocate", [False, True])
def test_large_inputs_are_rearranged_unless_they_are_laid_out(allocate, monkeypatch):
    monkeypatch.setattr(blocks, "_MOST_REGIONS", 0)
    rng = np.random.default_rng(4)
    x, y = numbers(rng, (40, 50)), numbers(rng, (50, 60))
    graph, program = gf.Graph(), gf.Sequence()
    plan = host.plan_matmul(graph.target, np.float32, x.shape, y.shape, splits=(3, 2, 2), serial=2)
    a, b = scattered(graph, rng, x), scattered(graph, rng, y)
    if allocate:
        a, b = host.add_matmul_inputs(graph, np.float32, x.shape, y.shape, plan=plan)
        graph.set_initial_value(a, x)
        graph.set_initial_value(b, y)
    c = host.matmul(graph, program, a, b, plan=plan)
    np.testing.assert_array_equal(run(graph, program, c), x @ y)
    assert gf.estimate(graph, program).summary().count("Copy") == (0 if allocate else 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, p, a: host.matmul(g, p, a, a), "inner sizes, 3 and 2"),
        (lambda g, p, a: host.matmul(g, p, a, a.T.view(np.int32)), "one dtype"),
        (lambda g, p, a: host.matmul(g, p, a, a.T, a[0]), r"bias must be a float32 tensor of shape \(2,\)"),
        (lambda g, p, a: host.matmul(g, p, a, a.T, out=a), r"shape \(2, 2\)"),
        (lambda g, p, a: host.matmul(g, p, a, a.T, plan=host.plan_matmul(g.target, "f4", (3,), (3,))), "not for this"),
        (lambda g, p, a: host.plan_matmul(g.target, "f4", (9, 9), (9, 9), splits=(99, 99, 1)), "9,801 tiles"),
        (lambda g, p, a: host.matmul(g, p, a, a.T, partials="f2"), "float32 product are float32, not float16"),
        (lambda g, p, a: host.plan_matmul(g.target, "f2", (9,), (9,), partials="f8"), "float32 or float16, not"),
        (lambda g, p, a: host.plan_matmul(g.target, "f2", (9,), (9,), host_slack=[1]), "host_slack is a fraction"),
        (
            lambda g, p, a: host.add_matmul_inputs(
                g, "f2", (9,), (9,), plan=host.plan_matmul(g.target, "f2", (9,), (9,)), partials="f2"
            ),
            "has float32 partial sums",
        ),
        (lambda g, p, a: host.add_streamed_inputs(g, "f2", (9, 9), (9, 9), block=(3, 3, 4)), "Use 3,4,4"),
        (lambda g, p, a: host.streamed_matmul(g, p, a, a), "add_streamed_inputs"),
    ],
)
def test_bad_arguments_say_why(call, message):
    graph = gf.Graph()
    with pytest.raises(gf.GraphError, match=message):
        call(graph, gf.Sequence(), variable(graph, np.zeros((2, 3), np.float32)))


def streamed(dtype, m, k, n, block=None, overlap=True, mode="fast", partials=None, **target):
    rng = np.random.default_rng(3)
    x, y = numbers(rng, (m, k), dtype), numbers(rng, (k, n), dtype)
    graph, program = gf.Graph(gf.Target.mk2(**target)), gf.Sequence()
    a, b = host.add_streamed_inputs(graph, dtype, x.shape, y.shape, block=block, overlap=overlap, partials=partials)
    c = host.streamed_matmul(graph, program, a, b, overlap=overlap, partials=partials)
    with gf.Engine(graph, program, mode) as engine:
        for scale in (2, 1):
            a.write(engine, x * scale)
            b.write(engine, y)
            engine.run()
        np.testing.assert_array_equal(c.read(engine), (x.astype(float) @ y.astype(float)).astype(dtype), strict=True)
    assert engine.profile().cycles == gf.estimate(graph, gf.Repeat(2, program)).cycles
    return engine.profile()


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize(("m", "k", "n"), [(9, 0, 5), (1, 3, 1), (11, 8, 7), (20, 11, 6), (8, 15, 13), (17, 19, 12)])
def test_streams_of_any_length(m, k, n, overlap):
    streamed(np.float32, m, k, n, (8, 6, 4), overlap, tiles_per_chip=3)


def test_a_stream_with_partial_sums_in_float16_needs_less_room():
    wide, narrow = (streamed("f2", 33, 70, 40, (32, 32, 8), partials=each, tiles_per_chip=2) for each in ("f4", "f2"))
    assert narrow.memory_per_tile.max() < wide.memory_per_tile.max()


@pytest.mark.slow
def test_a_stream_passes_checked_mode():
    streamed(np.float32, 17, 19, 12, (8, 6, 4), mode="checked", tiles_per_chip=3)


@pytest.mark.parametrize(("tiles", "kib"), [(1, 16), (4, 64), (1472, 16)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_chosen_block_fits_small_tiles(dtype, tiles, kib):
    streamed(dtype, 201, 303, 155, tiles_per_chip=tiles, bytes_per_tile=kib * 1024)


def test_overlap_hides_transfers_and_float16_halves_them():
    options = {"tiles_per_chip": 4, "host_link_latency_seconds": 0, "host_link_bytes_per_second": 1e9}
    plain, overlapped, half = (
        streamed(dtype, 128, 256, 128, (64, 64, 32), overlap, **options)
        for dtype, overlap in ((np.float32, False), (np.float32, True), (np.float16, False))
    )
    assert overlapped.cycles.compute == plain.cycles.compute
    assert overlapped.cycles.host < plain.cycles.host - 0.9 * plain.cycles.compute
    assert half.cycles.host == pytest.approx(plain.cycles.host / 2, rel=1e-3)
    # Two runs, each of which reads a and b twice and writes c once.
    assert plain.host_bytes == overlapped.host_bytes == 2 * half.host_bytes == 2 * 4 * (4 * 128 * 256 + 128 * 128)
    assert f"host link  {half.host_bytes:,} bytes; Overlap hid 0 cycles" in half.summary()


def test_a_block_that_cannot_fit_is_refused_with_one_that_would():
    target = {"tiles_per_chip": 2, "bytes_per_tile": 16_384}
    with pytest.raises(gf.GraphError, match="would fit") as caught:
        streamed(np.float32, 90, 90, 90, (90, 90, 90), **target)
    block = tuple(map(int, re.search(r"(\d+),(\d+),(\d+) would fit", str(caught.value)).groups()))
    streamed(np.float32, 90, 90, 90, block, **target)


@pytest.mark.parametrize("adding", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_kernel_for_32_registers(adding, monkeypatch):
    """Any host can run it, with several registers for each vector."""
    monkeypatch.setattr(compilation, "vector_bytes", lambda: 64)
    rng, codelet = np.random.default_rng(0), matmul.multiplier("matrix", adding, None, np.dtype(np.float32))
    for m, k, n, transposed in (1, 3, 64, False), (8, 5, 150, True), (13, 9, 128, False), (17, 1, 97, True):
        x, y, c, bias = (numbers(rng, shape) for shape in ((1, m, k), (1, k, n), (1, m, n), n))
        state = {"transposed": transposed, "early": not adding, "holds_b": False}
        found = on_tile(codelet, a=x.mT.copy() if transposed else x, b=y, bias=bias, c=c.copy(), **state)["c"]
        np.testing.assert_array_equal(found, x @ y + bias + c * adding)
