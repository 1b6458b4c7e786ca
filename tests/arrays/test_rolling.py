"""A Python loop is rolled back up where its rounds are alike, and gives NumPy's values whether it is or not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.ir_interpreter import interpret

import graphflow as gf
from graphflow import host
from graphflow.host.ir import nodes

TARGET = gf.Target.mk2(tiles_per_chip=4)
X = np.linspace(-1, 1, 200 * 6, dtype=np.float32).reshape(200, 6)


def jacobi(x, rounds):
    a, b = x.copy(), x * 2
    for _ in range(rounds):
        b[1:-1] = 0.5 * (a[2:] + a[:-2])
        a[1:-1] = 0.5 * (b[2:] + b[:-2])
    return a, b


def leapfrog(x, rounds):
    before, now = x, x * 0.9
    for _ in range(rounds):
        before, now = now, 1.9 * now - before + 0.01 * np.roll(now, 1, 0)
    return before, now


def forced(x, rounds):
    u, energy = x[0].copy(), np.zeros_like(x[:, :2])
    for t in range(rounds):
        u = 0.9 * u + np.sin(0.1 * t).item() + x[t] * np.full(6, t % 3, np.float32)
        energy[t, 1] = (u * u).sum()
    return u, energy


def nested(x, rounds):
    for _ in range(rounds // 5):
        for _ in range(36):
            x = np.tanh(x * 1.01 + 0.1) - 0.1
        x = x - x.mean()
    return (x,)


def last_temporary(x, rounds):
    for _ in range(rounds):
        change = np.cos(x) - x
        x = x + 0.1 * change
    return x, np.abs(change).max()


def history(x, rounds):
    seen = []
    for _ in range(rounds):
        x = np.sin(x) + 0.5
        seen.append(x.sum())
    return (np.stack(seen),)


def triangle(x, rounds):
    x = x.copy()
    for i in range(1, rounds):
        x[i] = x[i] - x[:i].mean(0)
    return (x,)


def optimised(function, *arguments):
    jitted = host.jit(function, target=TARGET)
    return jitted._traced(*jitted._split(arguments, {}))[0]


@pytest.mark.parametrize("function", [jacobi, leapfrog, forced, nested, last_temporary, history, triangle])
def test_the_values_are_numpys(function):
    for got, expected in zip(interpret(optimised(function, X, 100), X), function(X, 100), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("function", [jacobi, leapfrog, forced, nested, last_temporary])
def test_more_rounds_take_no_more_nodes(function):
    fewer, more = (len(list(optimised(function, X, rounds).walk())) for rounds in (85, 95))
    assert more == fewer


def test_a_rolled_loop_runs_on_the_tiles():
    jitted = host.jit(forced, target=TARGET, mode="python")
    for got, expected in zip(jitted(X, 70), forced(X, 70), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)
    assert max(step.runs for step in jitted.profile().steps) > 60


def test_a_short_loop_is_left_to_fuse():
    assert not any(isinstance(node, nodes.Loop) for node in optimised(jacobi, X, 8).nodes)


STATEMENTS = [
    lambda v, a, b, t: v[a] * 0.5 + v[b] * 0.25,
    lambda v, a, b, t: np.sin(v[a] + t),
    lambda v, a, b, t: v[b],
    lambda v, a, b, t: v[a][::-1],
    lambda v, a, b, t: np.cos(v[a]) - v[b][t % 5],
    lambda v, a, b, t: np.tanh(v[a]) if t % 2 else np.cos(v[b]),
    lambda v, a, b, t: v[a] * 0.5 + (1 if t == 40 else 0),
    lambda v, a, b, t: -v[a] if t == 35 else np.abs(v[a]),
    lambda v, a, b, t: v[3] * 0.5 + v[a] * 0.25,
    lambda v, a, b, t: (
        host.repeat(2, lambda s: np.cos(s), v[a]) if not isinstance(v[a], np.ndarray) else np.cos(np.cos(v[a]))
    ),
]
places = st.integers(0, 2)


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from(range(len(STATEMENTS))), places, places, places), min_size=1, max_size=5),
    st.integers(0, 75),
)
def test_random_loops(statements, kept):
    def function(x):
        values, seen = [x, x + 1, x * x, x - 2], x
        for t in range(76):
            for kind, a, b, out in statements:
                values[out] = STATEMENTS[kind](values, a, b, t)
            seen = values[0] if t == kept else seen
        return *values, seen

    x = np.linspace(0, 1, 5)
    np.testing.assert_allclose(interpret(optimised(function, x), x), function(x), rtol=1e-9, atol=1e-12)
