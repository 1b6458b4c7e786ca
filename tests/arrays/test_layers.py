"""Layer norm and attention are found however they are spelled, and what only resembles them is left alone."""

import math

import bench_gpt2_numpy
import numpy as np
import pytest
from support.ir_interpreter import interpret

import graphflow as gf
from graphflow import host
from graphflow.apps.gpt2.config import Config
from graphflow.host.ir import nodes

TARGET = gf.Target.mk2(tiles_per_chip=8)
T, HEADS, WIDTH = 6, 3, 4
K = {"axis": -1, "keepdims": True}


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def optimised(function, *arrays, tolerance=2e-5):
    """The nodes after all the passes, which must still give NumPy's values."""
    jitted = host.jit(function, target=TARGET)
    result, _ = jitted._traced(*jitted._split(arrays, {}))
    np.testing.assert_allclose(interpret(result, *arrays)[0], function(*arrays), tolerance, tolerance, strict=True)
    return result.nodes


def of_kind(kind, found):
    return [node for node in found if isinstance(node, kind)]


def centred(x):
    return x - x.mean(**K)


LAYER_NORMS = {
    "var": lambda x, g, b: centred(x) / np.sqrt(x.var(**K) + 1e-2) * g + b,
    "gain first": lambda x, g, b: b + g * centred(x) / np.sqrt(1e-2 + np.var(x, **K)),
    "power": lambda x, g, b: centred(x) * ((centred(x) ** 2).mean(**K) + 1e-2) ** -0.5 * g + b,
    "reciprocal": lambda x, g, b: 1 / np.sqrt((centred(x) * centred(x)).mean(**K) + 1e-2) * centred(x),
    "std": lambda x, g, b: centred(x) / x.std(**K),
    "new axes": lambda x, g, b: (x - x.mean(2)[..., None]) / (x.var(2) + 1e-2)[..., None] ** 0.5 * g[None],
    "sums": lambda x, g, b: (d := x - x.sum(**K) / 5) / np.sqrt(np.square(d).sum(**K) * (1 / 5) + 1e-2) + b,
    "a view": lambda x, g, b: centred(x.mT) / x.mT.std(**K) * g[::-1] + b,
    "rms": lambda x, g, b: x / np.sqrt((x * x).mean(**K) + 1e-2),
    "rms, as in Llama": lambda x, g, b: g * (x * (1 / np.sqrt((x**2).mean(**K) + 1e-2))),
    "rms with a power": lambda x, g, b: x * (np.square(x).mean(**K) + 1e-2) ** -0.5 * g,
}
NEAR_LAYER_NORMS = {
    "eps outside": lambda x, g, b: centred(x) / (x.std(**K) + 1e-2),
    "ddof": lambda x, g, b: centred(x) / x.std(ddof=1, **K),
    "no root": lambda x, g, b: centred(x) / (x.var(**K) + 1e-2),
    "times": lambda x, g, b: centred(x) * x.std(**K),
    "rms of another": lambda x, g, b: x / np.sqrt((x[::-1] ** 2).mean(**K) + 1e-2),
    "rms of a product": lambda x, g, b: x / np.sqrt((x * x[::-1] * x * x[::-1]).mean(**K) + 1e-2),
    "rms of columns": lambda x, g, b: x / np.sqrt((x * x).mean(1, keepdims=True)),
    "centred squares": lambda x, g, b: x / x.std(**K),
    "uncentred squares": lambda x, g, b: centred(x) / np.sqrt((x**2).mean(**K) + 1e-2),
    "mean of columns": lambda x, g, b: (x - x.mean(1, keepdims=True)) / x.std(**K),
    "mean of another row": lambda x, g, b: (x - x.mean(-1)[:, None]) / x.std(**K),
    "another's variance": lambda x, g, b: centred(x) / x[::-1].std(**K),
    "part of the row": lambda x, g, b: centred(x) / x[..., :4].std(**K),
    "two axes": lambda x, g, b: (x - x.mean((1, 2), keepdims=True)) / x.std((1, 2), keepdims=True),
    "negated": lambda x, g, b: (x.mean(**K) - x) / x.std(**K),
    "negative eps": lambda x, g, b: centred(x) / np.sqrt(x.var(**K) - 1e-3),
    "float64 eps": lambda x, g, b: centred(x) / np.sqrt(x.var(**K) + np.float64(1e-2)),
    "fourth powers": lambda x, g, b: centred(x) / np.sqrt((centred(x) ** 4).mean(**K)),
}
NOT_GAINS = {
    "by row": lambda y, g, b: y * g[:, None] + b[:, None],
    "bias first": lambda y, g, b: (y + b) * g,
    "twice": lambda y, g, b: y * g * g + b + b,
    "used again": lambda y, g, b: (y * g + b) - y,
    "turned": lambda y, g, b: y.mT * g + b,
    "squared": lambda y, g, b: y * y,
}
ROWS = normal(2, 5, 5) + 3, normal(5, seed=1), normal(5, seed=2)


@pytest.mark.parametrize("spelling", LAYER_NORMS)
def test_layer_norm_is_one_node(spelling):
    found = optimised(LAYER_NORMS[spelling], *ROWS)
    assert len(of_kind(nodes.LayerNorm, found)) == 1
    assert not of_kind(nodes.Generic, found)


@pytest.mark.parametrize("spelling", NEAR_LAYER_NORMS)
def test_what_resembles_layer_norm_is_left(spelling):
    assert not of_kind(nodes.LayerNorm, optimised(NEAR_LAYER_NORMS[spelling], *ROWS))


@pytest.mark.parametrize("spelling", NOT_GAINS)
def test_only_a_gain_and_then_a_bias_go_into_it(spelling):
    found = optimised(lambda x, g, b: NOT_GAINS[spelling](centred(x) / x.std(**K), g, b), *ROWS)
    assert len(of_kind(nodes.LayerNorm, found)) == 1
    assert of_kind(nodes.Generic, found)


def test_an_rms_norm_may_be_of_a_product_and_takes_no_bias():
    found = optimised(lambda x, g, b: LAYER_NORMS["rms"](x * x[::-1], g, b) * g + b, *ROWS)
    assert [len(node.inputs) for node in of_kind(nodes.LayerNorm, found)] == [2]


def test_a_16_bit_layer_norm_keeps_its_rounding():
    halves = [x.astype(np.float16) for x in ROWS]
    assert not of_kind(nodes.LayerNorm, optimised(LAYER_NORMS["var"], *halves, tolerance=5e-3))


def test_a_norm_takes_in_the_casts_around_it():
    def between_casts(x, g, b, dtype=np.float16):
        return LAYER_NORMS["rms, as in Llama"](x.astype(np.float32), g, b).astype(dtype)

    x, g, b = ROWS[0].astype(np.float16), *ROWS[1:]
    assert [type(node) for node in optimised(between_casts, x, g, b, tolerance=2e-3)] == [nodes.LayerNorm]
    assert of_kind(nodes.Generic, optimised(between_casts, x.astype(np.int16), g, b, tolerance=2e-3))


@pytest.mark.parametrize("spelling", ["var", "std", "a view", "rms, as in Llama"])
def test_layer_norm_runs_in_a_loop(spelling):
    def thrice(x, g, b, repeat=host.repeat):
        return repeat(3, lambda x: LAYER_NORMS[spelling](x, g, b), x)

    expected = thrice(*ROWS, lambda n, f, x: f(f(f(x))))
    np.testing.assert_allclose(host.jit(thrice, target=TARGET)(*ROWS), expected, 1e-4, 1e-5)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


SEEN = np.tri(T, dtype=np.float32)
MASKS = {
    "added": lambda s: s / math.sqrt(WIDTH) + (1 - SEEN) * -1e10,
    "where": lambda s: np.where(np.tri(T, dtype=bool), s * 0.3, -np.inf),
    "where not": lambda s: np.where(np.tril(np.ones((9, 9)))[:T, :T] == 0, -1e9, s),
    "before the scale": lambda s: (s + np.triu(np.full((T, T), -np.inf, np.float32), 1)) / 3,
    "multiplied": lambda s: s / 2 * SEEN - 1e10 * (1 - SEEN),
    "traced": lambda s: np.where(np.tril(np.ones_like(s)) > 0, s / 2, np.finfo(np.float32).min),
}
NEAR_MASKS = {
    "none": lambda s: s / 2,
    "mild": lambda s: s + (1 - SEEN) * -5,
    "the future": lambda s: np.where(SEEN.T > 0, s, -np.inf),
    "one ahead": lambda s: np.where(np.tri(T, k=1) > 0, s, -np.inf),
    "a window": lambda s: np.where(SEEN - np.tri(T, k=-3) > 0, s, -np.inf),
    "zeroed": np.tril,
    "a bias": lambda s: np.where(SEEN > 0, s + np.arange(T, dtype=np.float32), -np.inf),
    "uneven scales": lambda s: np.where(SEEN > 0, s * np.arange(1, T + 1, dtype=np.float32), -np.inf),
    "capped": lambda s: np.where(SEEN > 0, np.tanh(s), -np.inf),
    "squared": lambda s: np.where(SEEN > 0, s * s, -np.inf),
    "transposed": lambda s: np.where(SEEN > 0, s.mT, -np.inf),
    "rounded away": lambda s: s - 1e10 + SEEN * 1e10,
    "in float64": lambda s: s / np.sqrt(WIDTH) + (1 - SEEN) * -1e10,
}


def looped(qkv, mask):
    heads = zip(*(np.split(x, HEADS, -1) for x in np.split(qkv, 3, -1)), strict=True)
    return np.concatenate([softmax(mask(q @ k.mT)) @ v for q, k, v in heads], -1)


def assigned(qkv, mask):
    y = np.zeros_like(qkv[..., : HEADS * WIDTH])
    for h in reversed(range(HEADS)):
        q, k, v = (qkv[..., (part * HEADS + h) * WIDTH :][..., :WIDTH] for part in range(3))
        y[..., h * WIDTH : (h + 1) * WIDTH] = softmax(mask((q * 0.7) @ k.mT)) @ v
    return y


def reshaped(qkv, mask):
    q, k, v = (x.reshape(*x.shape[:-1], HEADS, WIDTH).swapaxes(-2, -3) for x in np.split(qkv, 3, -1))
    return (softmax(mask(q @ k.swapaxes(-1, -2))) @ v).swapaxes(-2, -3).reshape(*qkv.shape[:-1], -1)


def summed(qkv, mask):
    q, k, v = qkv.reshape(-1, T, 3, HEADS, WIDTH).transpose(2, 0, 1, 3, 4)
    return np.einsum("bhqk,bkhd->bqhd", softmax(mask(np.einsum("bqhd,bkhd->bhqk", q, k))), v)


def one_key_head(qkv, mask):
    x = qkv.reshape(*qkv.shape[:-1], -1, WIDTH).swapaxes(-2, -3)
    return softmax(mask(x[..., 2:, :, :] @ x[..., :1, :, :].mT)) @ x[..., 1:2, :, :]


STYLES = [looped, assigned, reshaped, summed, one_key_head]


@pytest.mark.parametrize("batch", [(), (1,), (2,)])
@pytest.mark.parametrize("style", STYLES)
def test_attention_is_one_node_in_any_style(style, batch):
    qkv = normal(*batch, T, 3 * HEADS * WIDTH)
    found = optimised(function := lambda qkv: style(qkv, MASKS["added"]), qkv)
    assert len(of_kind(nodes.Attention, found)) == 1
    assert not of_kind(nodes.Matmul | nodes.Softmax | nodes.Generic, found)
    np.testing.assert_allclose(host.jit(function, target=TARGET)(qkv), function(qkv), 1e-4, 1e-5)


@pytest.mark.parametrize("style", [looped, reshaped])
@pytest.mark.parametrize("mask", [*MASKS, *NEAR_MASKS])
def test_only_a_causal_mask_makes_attention(mask, style):
    found = optimised(lambda qkv: style(qkv, (MASKS | NEAR_MASKS)[mask]), normal(T, 3 * HEADS * WIDTH))
    assert len(of_kind(nodes.Attention, found)) == (mask in MASKS)


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v, m: softmax(MASKS["where"](q @ k.T), 0) @ v,
        lambda q, k, v, m: softmax(MASKS["where"](q @ k.T)).T @ v,
        lambda q, k, v, m: softmax(MASKS["where"](q @ k.T)) @ v[:, :2],
        lambda q, k, v, m: softmax(q @ k.T + m) @ v,
        lambda q, k, v, m: softmax(MASKS["where"](q @ k.T + v @ k.T)) @ v,
    ],
)
def test_other_uses_of_a_masked_softmax_are_left(function):
    arrays = [normal(T, WIDTH, seed=seed) for seed in range(3)]
    assert not of_kind(nodes.Attention, optimised(function, *arrays, (1 - SEEN) * -1e10))


def test_attention_is_quicker_as_one_op():
    def profile(length, skip=(), **target):
        function = host.jit(lambda qkv: heads_in_turn(qkv, length), target=gf.Target.mk2(**target), skip=skip)
        return function.estimate(np.zeros((length, 3 * HEADS * 32), np.float32))

    def heads_in_turn(qkv, length):
        return looped(qkv, lambda s: np.where(np.tri(length, dtype=bool), s, -np.inf))

    joined, apart = (profile(64, skip, tiles_per_chip=64) for skip in ((), ["recognise_attention"]))
    assert any("attend" in step.name for step in joined.steps)
    assert joined.cycles.total < 0.75 * apart.cycles.total


@pytest.mark.parametrize(
    "forward", [pytest.param(bench_gpt2_numpy.looped, marks=pytest.mark.slow), bench_gpt2_numpy.batched]
)
def test_gpt2_in_numpy_is_as_good_as_by_hand(forward):
    config = Config(vocab_size=500, n_positions=256, n_embd=96, n_layer=2, n_head=3)
    target, ids = gf.Target.mk2(tiles_per_chip=32), np.arange(16, dtype=np.int32) * 31
    weights = {name: normal(*shape, seed=seed) / 4 for seed, (name, shape) in enumerate(config.shapes().items())}
    f = host.jit(forward, target=target)
    np.testing.assert_allclose(f(ids, weights, config), forward(ids, weights, config), 1e-3, 1e-4, strict=True)
    profile, by_hand = f.profile(), bench_gpt2_numpy.by_hand(config, target, len(ids))
    assert profile.cycles.total < 1.25 * by_hand.cycles.total
    assert profile.memory_per_tile.max() < 1.25 * by_hand.memory_per_tile.max()
