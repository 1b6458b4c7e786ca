"""The elementwise ops and map against NumPy."""

import functools
import math

import ml_dtypes
import numpy as np
import pytest
from scipy.special import erfc, expit
from support.small import run, variable

import graphflow as gf
from graphflow import host
from graphflow.host import expressions

TILES = 12
MAPPINGS = {
    "one tile": lambda shape: 3,
    "linear": lambda shape: np.arange(math.prod(shape)).reshape(shape) * TILES // max(1, math.prod(shape)),
    "transposed": lambda shape: MAPPINGS["linear"](shape[::-1]).T,
    "blocks": lambda shape: (
        sum(i * 2 // n << axis for axis, (i, n) in enumerate(zip(np.indices(shape), shape, strict=True))) % TILES
    ),
    "scattered": lambda shape: np.random.default_rng(0).integers(0, TILES, shape),
}


def fresh():
    return gf.Graph(gf.Target.mk2(chips=2, tiles_per_chip=TILES // 2)), gf.Sequence()


def sample(dtype, shape=37, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    values = np.asarray(rng.standard_normal(shape) * 3)
    return np.asarray(values > 0 if dtype.kind == "b" else values, dtype)


def with_edges(dtype, seed=0):
    edges = np.random.default_rng(seed).permutation([0, -0.0, 1, np.inf, -np.inf, np.nan])
    return np.concatenate([edges.astype(dtype), sample(dtype, 31, seed)])


def compute(op, *inputs, mode="checked", **options):
    graph, program = fresh()
    tensors = [variable(graph, x, MAPPINGS["linear"](x.shape)) if isinstance(x, np.ndarray) else x for x in inputs]
    return run(graph, program, op(graph, program, *tensors, **options), mode=mode)


def assert_agrees(got, function, *inputs, ulps=0):
    with np.errstate(all="ignore"):
        expected = np.asarray(function(*inputs))
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if ulps:
        np.testing.assert_allclose(got, expected, rtol=ulps * np.finfo(got.dtype).eps, atol=1e-30)
    else:
        np.testing.assert_array_equal(got, expected)


F16, F32, F64 = (with_edges(dtype) for dtype in ("f2", "f4", "f8"))
OTHER = with_edges("f4", 1)
I8, U8, I32, I64, U64, MASK = (sample(dtype, seed=k) for k, dtype in enumerate(["i1", "u1", "i4", "i8", "u8", "?"]))
EXACT = [
    ("add", F16, 0.1),
    ("add", I8, U8),
    ("add", MASK, MASK[::-1]),
    ("add", 1, 2.5),
    ("subtract", 3, U8),
    ("multiply", F16, np.float32(0.1)),
    ("multiply", I32, F32),
    ("divide", I32, 0),
    ("floor_divide", I32, I8 // 64),
    ("remainder", F32, OTHER),
    ("power", I32, U8),
    ("power", F32, 2),
    ("maximum", F32, OTHER),
    ("less", I64, U64),
    ("greater_equal", U8, -1),
    ("not_equal", F16, F32),
    ("logical_xor", F32, MASK),
    ("logical_not", I32),
    ("right_shift", I32, 3),
    ("absolute", I8),
    ("sqrt", F32),
    ("where", MASK, F16, 2),
    ("clip", F32, -1, OTHER),
]


@pytest.mark.parametrize("case", EXACT, ids=lambda case: case[0])
def test_values_and_dtypes_are_those_of_numpy(case):
    name, *inputs = case
    assert_agrees(compute(getattr(host, name), *inputs), getattr(np, name), *inputs)


def tanh_gelu(x):
    return x * expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


@pytest.mark.parametrize(
    ("op", "x", "exact", "ulps"),
    [
        (host.exp, F16, np.exp, 1),
        (host.log, F32, np.log, 1),
        (host.tanh, F64, np.tanh, 2),
        (host.sin, F32, np.sin, 1),
        (host.relu, F32, lambda x: np.maximum(x, 0), 0),
        (host.silu, sample("f8"), lambda x: x * expit(x), 4),
        (host.gelu, sample("f4"), tanh_gelu, 100),
        (host.gelu, sample("f8"), tanh_gelu, 100),
        (functools.partial(host.gelu, approximate="none"), sample("f4"), lambda x: x * erfc(-x / 2**0.5) / 2, 6),
    ],
)
def test_functions(op, x, exact, ulps):
    assert_agrees(compute(op, x), lambda: exact(x.astype(np.float64)).astype(x.dtype), ulps=ulps)


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (np.append(F64, [1 + 2.0**-11 + 2.0**-40, 65519.9999999, 1e300, 2.0**-25 + 2.0**-70]), np.float16),
        (F32, ml_dtypes.bfloat16),
        (sample("f4"), np.int16),
        (F16, bool),
        (I32, np.int32),
    ],
)
def test_cast(x, dtype):
    got = compute(host.cast, x, dtype)
    assert got.dtype == dtype
    assert_agrees(got.astype(np.float64), lambda: x.astype(dtype).astype(np.float64))


def test_bfloat16_is_promoted_as_float16_is():
    graph, program = fresh()
    x = variable(graph, sample(ml_dtypes.bfloat16))
    others = 2.5, variable(graph, I8), variable(graph, F16), variable(graph, I32)
    assert [host.add(graph, program, x, y).dtype.name for y in others] == ["bfloat16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize(
    "shapes",
    [
        [(9, 37), (37,)],
        [(30, 19), (30, 1)],
        [(3, 5, 18), (3, 1, 18)],
        [(3, 4, 2, 9), (4, 1, 1)],
        [(2, 1, 5, 3), (4, 1, 3)],
        [(7, 1), (1, 20)],
        [(1, 5), (5,)],
        [(5, 3), ()],
        [(), ()],
        [(0, 4), (4,)],
    ],
    ids=str,
)
def test_broadcasting_under_any_mapping(shapes):
    graph, program = fresh()
    a, b = (sample("f4", shape, k) for k, shape in enumerate(shapes))
    results = []
    for mapping in MAPPINGS.values():
        x, y = (variable(graph, values, mapping(values.shape)) for values in (a, b))
        results.append(host.subtract(graph, program, x, y))
        if x.shape == results[-1].shape:
            np.testing.assert_array_equal(graph.get_tile_mapping(results[-1]), graph.get_tile_mapping(x))
    for got in run(graph, program, *results):
        assert_agrees(got, np.subtract, a, b)


@pytest.mark.parametrize("transposed", [False, True])
def test_broadcast_operands_are_not_expanded_and_agreeing_ones_stay_put(transposed):
    graph, program = fresh()
    x = graph.add_variable(np.float32, (701, 700))
    graph.map_linearly(x)
    x = x.T if transposed else x
    host.subtract(graph, program, host.multiply(graph, program, x, 2.5), x, out=x)
    before = gf.estimate(graph, program)
    assert before.exchanged_bytes == before.cycles.copy == 0
    row, column = variable(graph, np.ones(x.shape[1], "f4"), 0), variable(graph, np.ones((x.shape[0], 1), "f4"), 1)
    host.map(graph, program, lambda x, a, b: x * a + b, x, row, column, out=x)
    assert (gf.estimate(graph, program).memory_per_tile - before.memory_per_tile).max() < 4 * 4 * 701


@pytest.mark.parametrize("transposed", [False, True])
def test_columns_are_worked_on_in_the_order_that_they_are_stored(transposed):
    graph, program = fresh()
    x = graph.add_variable(np.float32, (48, 48))
    x = x.T if transposed else x
    graph.set_tile_mapping(x, np.arange(48) // 4)
    host.add(graph, program, x, variable(graph, np.ones(48, "f4"), np.arange(48) // 4))
    cost = gf.estimate(graph, program)
    assert cost.exchanged_bytes == cost.cycles.copy == 0


def test_out_keeps_its_mapping_and_may_overlap():
    graph, program = fresh()
    a = sample("f4", (6, 6))
    x, wide = variable(graph, a, MAPPINGS["linear"](a.shape)), variable(graph, np.zeros((2, 6, 6)), 7)
    assert host.subtract(graph, program, x, x.T, out=x) is x
    host.subtract(graph, program, x, x[1], out=x)
    host.negative(graph.on_tiles(range(6, 9)), program, x, out=wide)
    expected = (a - a.T) - (a - a.T)[1]
    got, negated = run(graph, program, x, wide, mode="checked")
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(negated, [-expected] * 2)
    assert (graph.get_tile_mapping(wide) == 7).all()


def test_a_traced_chain_is_one_step_and_rounds_only_where_it_casts():
    def chain(x, bias, gain, rounded):
        y = x + bias
        y *= gain
        return expressions.relu(np.where(y > 1, y, y / 3) - expressions.cast(rounded / 3, np.float16))

    x, bias, rounded = sample("f2", (5, 21)), sample("f2", 21, 1), sample("f4", (5, 1))
    y = (x.astype("f4") + bias) * 0.75
    expected = np.maximum(np.where(y > 1, y, y / 3) - (rounded / 3).astype("f2"), 0).astype("f2")
    assert_agrees(compute(host.map, chain, x, bias, 0.75, rounded), lambda: expected)


def test_map_takes_any_number_of_inputs():
    inputs = [sample("i4", seed=k) for k in range(12)]
    assert_agrees(compute(host.map, lambda *xs: sum(xs), *inputs), sum, inputs)


def collatz(n, most):
    steps = 0
    while n > 1 and steps < most:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


@pytest.mark.parametrize(
    ("function", "inputs", "options", "dtype"),
    [
        (lambda x, y: 0 if x > y else x * y, [sample("f2", (4, 9)), sample("f2", 9, 1)], {}, "f2"),
        (math.erf, [sample("f4")], {}, "f4"),
        (lambda x, limit: bool(x > limit), [sample("f4"), 0.5], {}, "?"),
        (collatz, [np.arange(30), 50], {"dtype": np.uint8}, "u1"),
    ],
)
def test_map_of_functions_that_need_values(function, inputs, options, dtype):
    expected = np.vectorize(function, [dtype])(*inputs)
    assert_agrees(compute(host.map, function, *inputs, **options), lambda: expected, ulps=int(function is math.erf))


def test_an_add_takes_three_cycles_a_vector():
    graph, program = fresh()
    host.add(graph, program, variable(graph, np.ones(1200, "f4")), variable(graph, np.ones(1200, "f4")))
    assert gf.estimate(graph, program).cycles.compute == 82 + 11 + 6 * (29 + 3 * 100)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, p, x: host.add(g, p, x, x[:2]), "cannot broadcast"),
        (lambda g, p, x: host.add(g, p, x, np.ones(3)), "add_constant"),
        (lambda g, p, x: host.add(g, p, x, 1j), "real numbers"),
        (lambda g, p, x: host.add(g, p, x, 300), "does not fit int8"),
        (lambda g, p, x: host.add(g, p, x, 0.5, out=x), "out cannot be"),
        (lambda g, p, x: host.add(g, p, x, 1, out=x[:1]), "out cannot be"),
        (lambda g, p, x: host.add(g, x, x, x), "gf.Sequence"),
        (lambda g, p, x: host.negative(g, p, x.view(bool)), "not defined for bool"),
        (lambda g, p, x: host.power(g, p, x, -1), "negative powers"),
        (lambda g, p, x: host.cast(g, p, x, complex), "not a tensor dtype"),
        (lambda g, p, x: host.gelu(g, p, x, approximate="erf"), "'tanh' or 'none'"),
        (lambda g, p, x: host.map(g, p, x, x), "takes a function"),
        (lambda g, p, x: host.map(g, p, lambda a, b: a, x), "one number for each input"),
        (lambda g, p, x: host.map(g, p, lambda a: (a, a), x), "one real number"),
    ],
)
def test_bad_arguments(call, message):
    graph, program = fresh()
    with pytest.raises(gf.GraphError, match=message):
        call(graph, program, variable(graph, np.int8([1, 2, 3])))


def test_bitcast_keeps_the_bits():
    graph, program, values = gf.Graph(), gf.Sequence(), np.array([1.5, -0.0, np.inf], np.float32)
    bits = host.map(graph, program, lambda v: expressions.bitcast(v, np.int32), x := variable(graph, values))
    np.testing.assert_array_equal(run(graph, program, bits, mode="python"), values.view(np.int32), strict=True)
    with pytest.raises(gf.GraphError, match="bits of float32"):
        host.map(graph, program, lambda v: expressions.bitcast(v, np.int64), x)
