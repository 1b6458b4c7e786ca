"""sort and argsort against NumPy."""

import numpy as np
import pytest
from support.placing import MAPPINGS, normal, placed, setting
from support.small import run

import graphflow as gf
from graphflow import host
from graphflow.host.ops.sort import bitonic
from graphflow.host.ops.sort.blocks import Blocks

slow = pytest.mark.slow


def check(values, axis=-1, mapping="linear", tiles=6, mode="python", ops=("sort", "argsort"), **target):
    graph, program = setting(tiles, **target)
    x = placed(graph, values, mapping)
    results = [getattr(host, op)(graph, program, x, axis) for op in ops]
    # bfloat16's own sort does not put NaN last.
    plain = values.astype(np.float32) if values.dtype.kind == "V" else values
    for op, found in zip(ops, run(graph, program, *results, x, mode=mode), strict=False):
        expected = getattr(np, op)(plain.reshape(plain.shape or 1), axis, stable=True)
        np.testing.assert_array_equal(found.astype(expected.dtype), expected, strict=True)
        assert found.dtype == (values.dtype if op == "sort" else np.int64)
        if op == "sort":
            bits = (np.sort(each.reshape(-1).view(f"u{each.itemsize}")) for each in (found, values))
            np.testing.assert_array_equal(*bits)


def awkward(dtype, size):
    """Any bits, and many copies of the values at the ends of the order and about zero."""
    rng, dtype = np.random.default_rng(size), gf.Graph().add_variable(dtype, 0).dtype
    if dtype.kind == "b":
        return rng.random(size) < 0.5
    values = np.frombuffer(rng.bytes(size * dtype.itemsize), dtype).copy()
    ends = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0] if dtype.kind in "fV" else [0, np.iinfo(dtype).max]
    ends = np.concatenate([np.array(ends).astype(dtype), np.full(dtype.itemsize, 255, np.uint8).view(dtype)])
    values[rng.integers(size, size=size // 2)] = ends[rng.integers(len(ends), size=size // 2)]
    return values


@pytest.mark.parametrize("mapping", [MAPPINGS[0], *(pytest.param(each, marks=slow) for each in MAPPINGS[1:])])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((), -1), ((0, 4), 1), ((4, 0), 1), ((50, 1), 1), ((41, 3), 1), ((2, 150), -1), ((3, 20, 2), 1), ((9, 8), None)],
)
def test_shapes(shape, axis, mapping):
    check(np.asarray(normal(shape).round(1)), axis, mapping)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("dtype", "mode", "size"),
    [(dtype, "python", 100) for dtype in ("?", "i1", "u1", "i2", "u4", "i8", "u8", "f2", "bfloat16", "f4", "f8")]
    + [pytest.param(dtype, "checked", 70_001, marks=slow) for dtype in ("?", "i1", "u4", "i8", "f2", "f4", "f8")],
)
def test_dtypes(dtype, mode, size):
    check(awkward(dtype, size), mapping="scattered" if size < 1000 else "linear", tiles=13, mode=mode)


@pytest.mark.parametrize("parts", [2, 3, 5, 6, 7, 9, 17, 31, 70])
@pytest.mark.parametrize("length", [pytest.param(64, marks=slow), 1024])
def test_any_number_of_blocks_sorts_skewed_rows(parts, length, monkeypatch):
    n = parts * length - 37
    monkeypatch.setattr(bitonic, "chosen_blocks", lambda *_: Blocks(5, n, length, 1, 11))
    noise, ramp = normal(n), np.arange(n, dtype=np.float32)
    check(np.stack([noise, noise > 1, -ramp, ramp % 100, abs(ramp - n // 3)]), tiles=11, mode="fast", ops=["sort"])


@pytest.mark.parametrize("op", ["sort", "argsort"])
def test_into_the_input(op):
    graph, program = setting(5)
    values = (normal((200, 2)) * 50).astype(np.int64)
    x = placed(graph, values)
    assert getattr(host, op)(graph, program, x, 0, out=x) is x
    np.testing.assert_array_equal(run(graph, program, x, mode="python"), getattr(np, op)(values, 0, stable=True))


@slow
@pytest.mark.parametrize(("shape", "dtype"), [((270_000,), "f8"), ((8000, 33), "f8"), ((3, 90_000), "f4")])
def test_in_waves(shape, dtype):
    check(normal(shape, dtype).round(2), tiles=21, mode="checked", ops=["argsort"])


@pytest.mark.parametrize(
    ("op", "dtype"), [("sort", "i1"), ("sort", "f4"), ("argsort", "i1"), ("argsort", "f4"), ("argsort", "f8")]
)
@pytest.mark.parametrize("rows", [1, 9, 23, 64, 30_000])
def test_a_third_of_the_machine_fits(rows, op, dtype):
    graph, program = setting(23)
    each = np.dtype(dtype).itemsize
    size = 23 * graph.target.bytes_per_tile // 3 // (each + (each if op == "sort" else 8))
    graph.map_linearly(x := graph.add_variable(dtype, (rows, size // rows)))
    getattr(host, op)(graph, program, x)
    assert gf.estimate(graph, program).memory_per_tile.max() <= graph.target.bytes_per_tile


def test_the_slack_buys_fewer_steps():
    figures = []
    for slack in (0, 100):
        graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=64), host_slack=slack), gf.Sequence()
        host.sort(graph, program, placed(graph, normal(20_000)))
        figures.append((gf.estimate(graph, program).cycles.total, len(graph.compute_sets)))
    (quick, many), (late, few) = figures
    assert quick < late
    assert few < many
