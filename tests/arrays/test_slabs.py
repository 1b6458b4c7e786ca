"""A wavefront through slabs of rows gives NumPy's bits, and the figures of a plain run."""

import random

import numpy as np
import pytest
from support.profiles import figures
from support.random_loops import batching_small_loops

import graphflow as gf
from graphflow import InOut, Input, host
from graphflow.runtime.loops import batches, slabs

INSIDE = slice(1, -1)


def far_and_near(a, b):
    """Its reach is lopsided, and a column is copied down the whole grid."""
    b[3:-1, INSIDE] = 0.25 * (a[:-4, INSIDE] + a[4:, 2:]) + 0.5 * a[3:-1, :-2]
    b[:, 0] = b[:, 1]
    a[INSIDE, INSIDE] -= 0.5 * (b[2:, INSIDE] - b[:-2, :-2])
    return a, b


def planes(a, b):
    for u, v in (a, b), (b, a):
        v[INSIDE, INSIDE, INSIDE] = 0.5 * (u[2:, INSIDE, :-2] + u[:-2, 2:, INSIDE])
    return a, b


def reflected(a, b):
    """Every row depends on distant ones."""
    b[INSIDE, INSIDE] = 0.5 * (a.T[2:, INSIDE] + a[:-2, INSIDE])
    a[INSIDE, INSIDE] = 0.5 * (b.T[2:, INSIDE] + b[:-2, INSIDE])
    return a, b


@pytest.mark.parametrize(
    ("step", "shape", "parts"),
    [
        (far_and_near, (150, 45), (3, 4)),
        (planes, (60, 9, 22), (3, 2, 2)),
        (reflected, (50, 50), (3, 4)),
    ],
)
def test_stencils(step, shape, parts, monkeypatch):
    def run(*fields):
        return host.repeat(7, step, tuple(host.layout(field.copy(), parts) for field in fields))

    def outcome(**options):
        jitted = host.jit(run, target=gf.Target.mk2(tiles_per_chip=12), **options)
        np.testing.assert_array_equal(jitted(*arrays), run(*arrays))
        return figures(jitted.profile())

    swept, sweep = [], batches.Sweep
    monkeypatch.setattr(batches, "Sweep", lambda *args: swept.append(args[1][0]) or sweep(*args))
    arrays = np.random.default_rng(0).random((2, *shape), np.float32)
    plain = outcome()
    for seed in range(6):
        with batching_small_loops(random.Random(seed)):
            assert outcome(threads=1 + seed % 2) == plain
    assert any(isinstance(work, slabs.SlabWork) for work in swept)


def relax(x: Input[np.float32], y: InOut[np.float32], top: int, bottom: int, columns: int) -> None:
    for i in range(top, bottom):
        for j in range(columns):
            y[i, j] += x[i, j]


@pytest.mark.parametrize("splits", ["top", ("top", "top", ["y"]), ("top", "x", ["y"]), ("top", "bottom", ["x"])])
def test_bad_splits_are_refused(splits):
    gf.codelet(relax, pitched=True, splits=("top", "bottom", ["x", "y"]))
    with pytest.raises(gf.CodeletError, match="splits="):
        gf.codelet(relax, pitched=True, splits=splits)
