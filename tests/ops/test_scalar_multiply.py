"""scalar_multiply against NumPy, bit for bit, and the cycles of each path."""

import ml_dtypes
import numpy as np
import pytest
from support.small import run, variable

import graphflow as gf
from graphflow import host
from graphflow.codelets import scaling

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)
#: A scale, a tolerance, and whether they give the fast path.
PATHS = [
    (0.5, 1e-6, True),
    (0.1, 1e-6, False),
    (0.1, 1e-3, True),
    (-65504, 1e-6, True),
    (65505, 1, False),
    (1e-7, 1e-3, False),
    (0.5, 0, False),
    (0, 1e-6, False),
    (np.inf, 1, False),
    (np.nan, 1, False),
]


def expected(x, scale, fast):
    with np.errstate(all="ignore"):
        return x * np.float16(scale) if fast else (x.astype(np.float32) * np.float32(scale)).astype(x.dtype)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("jagged", [False, True])
def test_every_half_on_both_paths(jagged, in_place):
    for scale, tolerance, fast in PATHS:
        graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=20)), gf.Sequence()
        x = variable(graph, EVERY_HALF, np.arange(2**16) // 4099 % (3 if jagged else 20))
        y = host.scalar_multiply(graph, program, x, scale, tolerance, out=x if in_place else None)
        got, wanted = run(graph, program, y), expected(EVERY_HALF, scale, fast)
        # Which payload the product of two NaNs has is left to the processor.
        defined = ~(np.isnan(EVERY_HALF) & np.isnan(scale))
        np.testing.assert_array_equal(got.view(np.uint16)[defined], wanted.view(np.uint16)[defined])


@pytest.mark.parametrize(("tiles", "regions"), [(0, 1), (np.arange(4800) // 1200 % 2, 2)])
def test_the_scale_may_change_between_runs_and_the_cycles_follow(tiles, regions):
    graph, program = gf.Graph(), gf.Sequence()
    values = np.random.default_rng(0).standard_normal(4800).astype(np.float16)
    scale = variable(graph, np.float32([0]), 5)
    y = host.scalar_multiply(graph, program, variable(graph, values, tiles), scale)
    with gf.Engine(graph, program) as engine:
        for value, each in [(0.25, 2), (0.1, 5)]:
            before = engine.profile().cycles.compute
            engine.write(scale, value)
            engine.run()
            np.testing.assert_array_equal(engine.read(y), expected(values, value, each == 2))
            worker = 37 + each * 200 if regions == 1 else 37 + regions * (6 + each * 50)
            assert engine.profile().cycles.compute - before == 82 + 11 + 6 * worker


@pytest.mark.parametrize("size", [0, 3, 24, 29, 211, 408])
def test_workers_take_groups_of_four_in_turn(size):
    for worker in range(6):
        x = np.ones(size, np.float16)
        extra = scaling.scalar_multiply_1d_in_place(x, np.float32([2]), 0.0, gf.Worker(worker, 6))
        own = np.arange(size) // 4 % 6 == worker
        np.testing.assert_array_equal(x, 1 + own)
        assert extra == 3 * -(-own.sum() // 4)


def test_views_leave_their_neighbours_alone():
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=4)), gf.Sequence()
    rng = np.random.default_rng(1)
    values = rng.uniform(-9, 9, (30, 23)).astype(np.float16)
    linear = np.arange(values.size).reshape(values.shape) // 173
    results, wanted = [], []
    for tiles in (linear, rng.integers(0, 4, values.shape)):
        for index in (np.s_[1:-2, 3:20], np.s_[2, 1:4], np.s_[4, 4], np.s_[:0]):
            x, result = variable(graph, values, tiles), values.copy()
            part = x[index].T
            results += [x, host.scalar_multiply(graph, program, part, 0.1).T]
            host.scalar_multiply(graph, program, part, 0.1, out=part)
            result[index] = expected(values, 0.1, False)[index]
            wanted += [result, result[index]]
    for got, result in zip(run(graph, program, *results, mode="checked"), wanted, strict=True):
        np.testing.assert_array_equal(got, result, strict=True)


@pytest.mark.parametrize("in_place", [False, True])
def test_regions_in_checked_mode(in_place):
    graph, program = gf.Graph(), gf.Sequence()
    values = EVERY_HALF[15000:15100]
    x = variable(graph, values, np.arange(100) // 19 % 2)
    y = host.scalar_multiply(graph, program, x, 0.1, 1e-3, out=x if in_place else None)
    np.testing.assert_array_equal(run(graph, program, y, mode="checked"), expected(values, 0.1, True))


@pytest.mark.parametrize(("dtype", "scale"), [(ml_dtypes.bfloat16, 0.1), ("f4", 0.1), ("f8", 0.1), ("i4", 3)])
def test_other_dtypes_have_one_path(dtype, scale):
    graph, program = gf.Graph(), gf.Sequence()
    values = np.random.default_rng(2).uniform(-9, 9, 211).astype(dtype)
    got = run(graph, program, host.scalar_multiply(graph, program, variable(graph, values), scale, tolerance=1))
    wanted = expected(values, scale, False) if values.itemsize == 2 else values * scale
    np.testing.assert_array_equal(got, wanted, strict=True)


def test_bad_arguments():
    graph, program = gf.Graph(), gf.Sequence()
    x = variable(graph, np.float16([1, 2]))
    for arguments, message in [
        ((x, x[0]), "float32 tensor of one element"),
        ((x, variable(graph, np.float32([1, 2]))), "float32 tensor of one element"),
        ((x.view(np.int16), 0.5), "an integer"),
        ((x, 2, -1), "tolerance"),
        ((x, 2, np.nan), "tolerance"),
        ((x, 2, 0, x[:1]), "out must be"),
        ((True, x), "takes a tensor"),
    ]:
        with pytest.raises(gf.GraphError, match=message):
            host.scalar_multiply(graph, program, *arguments)
