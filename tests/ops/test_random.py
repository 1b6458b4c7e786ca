"""The random ops against a plain Philox, which is itself checked against Random123's known answers."""

import numpy as np
import pytest
from scipy import stats
from support.small import bump, ints, run, step, variable

import graphflow as gf
from graphflow import host

SEED = 0xF123456789ABCDEF


def philox(counter, key):
    (a, b, c, d), (k0, k1) = counter, key
    for _ in range(10):
        (p1, p0), (q1, q0) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = q1 ^ b ^ k0, q0, p1 ^ d ^ k1, p0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return a, b, c, d


def words(size, purpose, seed=SEED, stream=0):
    key = seed % 2**32, seed >> 32
    return np.array(
        [philox((i // 64 * 16 + i % 16, 0, stream, purpose), key)[i // 16 % 4] for i in range(size)], object
    )


def draw(op, *arguments, mode="fast", **options):
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=5)), gf.Sequence()
    return run(graph, program, op(graph, program, *arguments, **options), mode=mode)


def test_the_reference_gives_the_known_answers():
    assert philox([0] * 4, [0] * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    pi = philox([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0])
    assert pi == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)


@pytest.mark.parametrize("mode", ["checked", "python"])
def test_values(mode):
    n = 192
    got = draw(host.random_uniform, n, SEED, stream=7, mode=mode)
    np.testing.assert_array_equal(got, (words(n, 0, stream=7) >> 8) / 2**24)
    got = draw(host.random_uniform, n, SEED, dtype=np.float64, mode=mode)
    np.testing.assert_array_equal(got, ((words(n, 0) << 32 | words(n, 1)) >> 11) / 2**53)
    got = draw(host.random_bernoulli, n, SEED, 0.25, mode=mode)
    np.testing.assert_array_equal(got, words(n, 6) < 2**30, strict=True)
    for low, high in [(-3, 4), (-(2**63), 2**63), (5, 2**62 + 2**32 - 7)]:
        got = draw(host.random_integers, n, SEED, low, high, np.int64, mode=mode)
        assert got.tolist() == (low + ((words(n, 4) << 32 | words(n, 5)) * (high - low) >> 64)).tolist()

    length, turn = words(n, 2).astype(np.int64).reshape(-1, 2, 16).transpose(1, 0, 2)
    radius = np.sqrt(-2 * np.log(((length >> 1) + 0.5) / 2**31))
    angle = ((turn >> 30) + (turn << 2).astype(np.int32) / 2**32) * np.pi / 2
    expected = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1).ravel()
    np.testing.assert_allclose(draw(host.random_normal, n, SEED, mode=mode), expected, atol=2e-6)


@pytest.mark.parametrize("shape", [(), (0, 2), (37, 29)])
@pytest.mark.parametrize("run_length", [1, 100])
def test_the_mapping_makes_no_difference(run_length, shape):
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=4, chips=2)), gf.Sequence()
    values = np.zeros(shape[::-1], np.float32)
    out = variable(graph, values, np.arange(values.size).reshape(shape).T // run_length % 8).T
    host.random_normal(graph, program, shape, 3, out=out)
    elsewhere = host.random_normal(graph.on_tiles(range(5, 6)), program, shape, 3)
    for got in run(graph, program, out, elsewhere):
        np.testing.assert_array_equal(got, draw(host.random_normal, shape, 3), strict=True)


@pytest.mark.parametrize(("dtype", "mode"), [(np.float16, "fast"), ("bfloat16", "python"), (np.float32, "fast")])
def test_uniform_values_stay_in_range(dtype, mode):
    for low, high in [(0, 1), (-1, 0), (0.1, 0.11), (1000, 1008)]:
        values = draw(host.random_uniform, 20_000, 1, low, high, dtype, mode=mode).astype(np.float64)
        assert low <= values.min() < values.max() < high


@pytest.mark.parametrize(("dtype", "mode"), [(np.float16, "fast"), (np.float64, "python")])
def test_the_normal_distribution(dtype, mode):
    values = draw(host.random_normal, 20_000, 1, 2, 3, dtype, mode=mode).astype(np.float64)
    assert stats.kstest(values, stats.norm(2, 3).cdf).pvalue > 0.01


def test_other_dtypes():
    assert set(draw(host.random_integers, 5000, 1, -128, 128, np.int8, mode="python")) == set(range(-128, 128))
    assert (draw(host.random_bernoulli, 99, 1, 1, np.float16, mode="python") == 1).all()
    assert not draw(host.random_bernoulli, 99, 1, 0, mode="python").any()


def test_a_seed_that_counts_gives_fresh_numbers():
    graph, body = gf.Graph(), gf.Sequence()
    seed = ints(graph, [-2])
    body.add(step(graph, bump, x=seed))
    values = host.random_uniform(graph, body, 10, seed)
    with gf.Engine(graph, body) as engine:
        for number in (-1, 0, 1):
            engine.run()
            np.testing.assert_array_equal(engine.read(values), (words(10, 0, number % 2**64) >> 8) / 2**24)


def test_bad_arguments():
    for op, arguments, message in [
        (host.random_uniform, (0.5,), "seed must be"),
        (host.random_uniform, (0, 1, 1), "not empty"),
        (host.random_uniform, (0, 0, 1e6, np.float16), "float16 can hold"),
        (host.random_normal, (0, 0, -1), "negative"),
        (host.random_normal, (0, 0, 1, np.int32), "makes floats"),
        (host.random_integers, (0, 0, 257, np.uint8), "from 1 to 256"),
        (host.random_bernoulli, (0, 1.5), "from 0 to 1"),
    ]:
        with pytest.raises(gf.GraphError, match=message):
            draw(op, 3, *arguments)
