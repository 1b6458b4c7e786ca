"""NumPy's indexing under jit: arrays, masks, traced slices and a ufunc's `at`."""

import random
import warnings

import numpy as np
import pytest
from support.interpreted import agree, interpreted, on_tiles

import graphflow as gf
from graphflow import host

X = np.random.default_rng(0).standard_normal((4, 5, 6), np.float32)
IDS = np.array([[3, -1, 0], [3, 1, -4]], np.int8)
K = np.int32(1)


def listed(text):
    return text.strip().replace("\n", "; ").split("; ")


#: `k` is a traced 1, `p` a traced (2, 1) array, `q` a traced vector of 3, and `c` a constant like `x`.
ITEMS = listed("""
:; :; ::-1; 1:; ...; None; 0; -1; k; -k; p; q; q; q[::-1]; [0, 1, -1]; [[1], [0]]; np.array(1); [k, 0, k]; True
k - 1 : k + 1; k : k + 1; -k - 1 : -k; 2 * k - 1 : k + k - 2 : -1; k - 1 : k + 2 : 2
c[:, 0, 0] > 0; c[0, :, 0] > 0; c[0, 0] > 0; c[..., 0] > 0; c[0] > 0
""")
MASKS = listed("x[:, 0, 0] > 0; x[0, :, 0] > 0; x[0, 0] > 0; x[..., 0] > 0; x[0] > 0; x > 0; x[0, 0, 0] > 0")
WRITES = listed("y[{0}] = 7; y[{0}] = 2 * x[{0}]; y[{0}] += x[{0}]; y[{0}] *= 3; np.add.at(y, np.s_[{0}], x[{0}])")
USES = listed("r = x[{0}]; r = y[{0}];r += 1; np.subtract.at(y, np.s_[{0}], 2)")
EXTREMES = listed("np.maximum.at(y, np.s_[{0}], -x[{0}]); np.minimum.at(y, np.s_[{0}], 0.5)")
MASKED_USES = listed("""
r = x[{0}].sum(); r = (x[{0}].sum(0) ** 2).sum(); r = x[{0}].sum(-1, keepdims=True).max(initial=-9)
r = x[{0}].mean(-1).sum(); r = x[{0}].sum(keepdims=True); r = x[{0}].sum(tuple(range(x[{0}].ndim - 1))).prod()
r = np.min(x[{0}], 0, keepdims=True, initial=9).sum(-1).sum(); r = (x[{0}] - y[{0}].mean()).std(); r = x[{0}].size
""")


def random_case(rng):
    """Source that NumPy runs."""
    while True:
        items, masked = rng.choices(ITEMS, k=rng.randint(1, 4)), rng.random() < 0.3
        if masked:
            items = rng.choices(ITEMS[:10], k=rng.randint(0, 2))
            items.insert(rng.randint(0, len(items)), rng.choice(MASKS))
        line = rng.choice(WRITES + (MASKED_USES if masked else USES + USES + EXTREMES)).format(", ".join(items))
        source = f"def f(x, k, p, q):\n    y, r = x + 1, k\n    {line}\n    return y, r"
        x = np.random.default_rng(rng.randrange(99)).standard_normal((3, 4, 5))
        p, q = np.array([[-1], [1]], rng.choice(["i1", "i8"])), np.array([2, 0, 2], rng.choice(["u1", "i4", "u8"]))
        exec(source, scope := {"np": np, "c": x[::-1].copy()})
        try:
            with warnings.catch_warnings(action="ignore"):
                scope["f"](x, K, p, q)
        except (IndexError, ValueError):
            continue
        return source, scope["f"], (x, K, p, q)


@pytest.mark.parametrize(
    ("run", "seed", "count"),
    [
        (interpreted, 0, 80),
        pytest.param(interpreted, 1, 400, marks=pytest.mark.slow),
        pytest.param(on_tiles, 2, 40, marks=pytest.mark.slow),
    ],
)
def test_random_indices(run, seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        source, function, arguments = random_case(rng)
        try:
            agree(run, function, *arguments)
        except Exception as error:
            error.add_note(source)
            raise


def along_axes(x, ids, k):
    y, z, best = x.copy(), x.copy(), x.argmax(1, keepdims=True)
    np.put_along_axis(y, best, -1, 1)
    np.put_along_axis(z, ids[0], x[0, 0, :3], None)
    return (
        y,
        z,
        np.take_along_axis(x, best, 1),
        np.take_along_axis(X, ids[:1, :1, None], 0),
        x[np.ix_([0, 2], [1], [3, 4])],
    )


def through_masks(x, ids, k):
    y, n, z, m = x.copy(), ids.astype(int), x + 1j, x > 0
    y[m] = np.sqrt(y[m]) + np.where(x[m] > 1, x[x > 0], k).clip(0, 2)
    y[~m] -= y[~m].mean()
    y[x[:, 0, 0] > 0] *= x[0]
    n[n > 0] = 7 ** n[n > 0] // n[n > 0]
    z[abs(z) < 2] = z[abs(z) < 2] ** 2
    return y, n, z, x[m].max(), np.ptp(x[m]), np.count_nonzero(ids[ids < 3]), np.add.reduce(x[m]), (x[m] > 1).any()


def empty_selections(x, ids, k):
    none = x[x > 99]
    return none.sum(), none.prod(), none.mean(), none.var(), none.all(), none.any(), none.max(initial=3), none.size


def scattered(x, ids, k):
    counts, flags, highs, lows = np.zeros_like(ids, int, shape=(4, 4)), x[:, 0, 0] > 9, x[0].copy(), ids.flatten()
    np.add.at(counts, (ids, ids[::-1]), 1)
    np.add.at(flags, ids[0], x[0, 0, :3] > 0)
    np.maximum.at(highs, ids, np.log(x[1:3, :3]))
    np.minimum.at(lows, ids, -ids)
    np.negative.at(highs, x[1] > 0)
    return counts, flags, highs, lows


def on_made_arrays(x, ids, k):
    counts, table, marks, m = np.zeros((4, 4)), np.arange(120.0).reshape(x.shape), np.eye(4), x > 0
    np.add.at(counts, (ids, ids[::-1]), x[0, :2, :3])
    np.put_along_axis(marks, ids.T[[0, 1, 2, 0]], 5, 1)
    picked = table[ids, ids], table[m].sum(), table[k : k + 2].copy(), table[[]]
    table[m] *= x[m]
    table[np.arange(4) < 2] += marks[0, 0]
    return counts, marks, picked, table, np.divide(1, x, out=np.zeros(x.shape), where=m)


def windows_in_a_loop(x, ids, k):
    def step(i, y):
        y[:, i : i + 2, i + 1 : 3 + i] += x[:, i - 1 : i + 1, :2]
        return i + 1, y

    row = (y := x.copy())[ids[1, 1] : ids[1, 1] + 2]
    y[1] = 5
    state = k, x.copy()
    return (step(*step(*state)) if isinstance(x, np.ndarray) else host.repeat(2, step, state))[1], row


PROGRAMS = along_axes, through_masks, empty_selections, scattered, on_made_arrays, windows_in_a_loop


@pytest.mark.parametrize("run", [interpreted, pytest.param(on_tiles, marks=pytest.mark.slow)])
@pytest.mark.parametrize("function", PROGRAMS)
def test_programs(run, function):
    agree(run, function, X, IDS, K)


def test_on_the_tiles():
    agree(on_tiles, lambda *args: (on_made_arrays(*args), through_masks(*args)), X, IDS, K)


@pytest.mark.parametrize("start", range(-8, 8))
@pytest.mark.parametrize(("span", "step"), [(3, 1), (3, 2), (-2, -1)])
def test_a_traced_slice_is_numpys_or_stops_the_run(start, span, step):
    def function(x, i):
        return x[i : i + span : step]

    x, i = np.arange(6), np.int32(start)
    if len(function(x, i)) == len(range(0, span, step)) and -6 <= start < 6 and (start < 0) == (start + span < 0):
        agree(interpreted, function, x, i)
    else:
        with pytest.raises(gf.Aborted, match=r"The slice at test_indexing.py:\d+ does not have . elements"):
            interpreted(function)(x, i)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, ids, k: x[0, ids + 2, ids], r"An index at test_indexing.py:\d+ is out of range"),
        (lambda x, ids, k: x[ids - 1, [0]], "out of range"),
        (lambda x, ids, k: x[x > 99].min(), "picks nothing, so there is no min"),
    ],
)
def test_what_numpy_refuses_for_its_values_stops_the_run(function, message):
    with pytest.raises((IndexError, ValueError)):
        function(X, IDS, K)
    with pytest.raises(gf.Aborted, match=message):
        on_tiles(function)(X, IDS, K)


def assigned(x, key, value):
    (y := x.copy())[key] = value
    return y


UNKNOWN = r"The length of `x\[mask\]` is not known"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, ids, k: x[x > 0], UNKNOWN),
        (lambda x, ids, k: x[x > 0][0], UNKNOWN),
        (lambda x, ids, k: x[x > 0].shape, UNKNOWN),
        (lambda x, ids, k: x * len(x[x > 0]), UNKNOWN),
        (lambda x, ids, k: x[x > 0].argmax(), UNKNOWN),
        (lambda x, ids, k: x[x > 0] @ x[x > 0], UNKNOWN),
        (lambda x, ids, k: np.concatenate([x[0, 0], x[x > 0]]), UNKNOWN),
        (lambda x, ids, k: x[ids[ids > 0]], UNKNOWN),
        (lambda x, ids, k: x[x > 0] + x[0, 0], UNKNOWN),
        (lambda x, ids, k: host.repeat(2, lambda s: s, x[x > 0]), UNKNOWN),
        (lambda x, ids, k: assigned(x, 0, x[x > 0]), UNKNOWN),
        (lambda x, ids, k: assigned(x, x > 0, np.arange(3)), UNKNOWN),
        (lambda x, ids, k: assigned(x, x > 0, x[x > 1]), "same mask"),
        (lambda x, ids, k: x[x[:, 0, 0] > 0, ids], "only array in its index"),
        (lambda x, ids, k: x[x[0] > 0], r"mask of shape \(5, 6\) does not fit"),
        (lambda x, ids, k: x[np.where(x > 0)], "Index by the mask"),
        (lambda x, ids, k: x[k:], "length of a slice must be known"),
        (lambda x, ids, k: x[k : 2 * k], "length of a slice must be known"),
        (lambda x, ids, k: x[ids[0, 0] : ids[0, 1] + 1], "length of a slice must be known"),
        (lambda x, ids, k: x[k : k + 5], "5 elements does not fit"),
        (lambda x, ids, k: x[k * 0.5 : k], "single integers"),
        (lambda x, ids, k: x[ids, [0, 1]], "do not broadcast"),
        (lambda x, ids, k: x[ids, [5]], "out of range"),
        (lambda x, ids, k: x[x[0, 0]], "integers or bools"),
        (lambda x, ids, k: np.take_along_axis(x, ids, 0), "as many axes"),
        (lambda x, ids, k: np.multiply.at(x.copy(), ids, 2), "only add, subtract, maximum and minimum"),
        (lambda x, ids, k: np.add.at(ids.copy(), ids, 0.5), "Cast the values"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(gf.GraphError, match=message):
        interpreted(function)(X, IDS, K)
