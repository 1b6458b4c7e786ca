"""Every NumPy function, method and ufunc that is traced, and the errors for the rest."""

import pkgutil
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view
from support import ordering
from support.compositions import EVERY as COMPOSED
from support.small import run, variable

import graphflow as gf
from graphflow import host
from graphflow.host.frontends.numpy.traced import FUNCTIONS, METHODS, Traced

TARGET = gf.Target.mk2(tiles_per_chip=4)
X = np.random.default_rng(0).standard_normal((4, 6), np.float32)
INTEGERS = np.random.default_rng(1).integers(-4, 4, (4, 6), np.int8)
UFUNCS = sorted({f for f in vars(np).values() if isinstance(f, np.ufunc)}, key=lambda f: f.__name__)
REFUSED = {"bitwise_count", "divmod", "frexp", "isnat", "ldexp", "matvec", "modf", "spacing", "vecdot", "vecmat"}


def in_place(x, i):
    y = x.copy()
    row, turned = y[1], y.T
    y[1:, ::2] += x[:-1, 1::2]
    row *= 2
    y.astype(y.dtype, copy=False)[2] += 1
    y[i > 1] = 0
    y[0] = x[None, 2]
    total = x.sum()
    total += 1
    np.add(turned, 1, out=turned)
    return y, row, turned, total


def assigned(x, i):
    a, b, c, d, e = (x.copy() for _ in range(5))
    a.fill(x[0, 0])
    np.copyto(b, i[0])
    c.flat = i[0, :5]
    d.real = 3
    e.shape = (3, 8)
    return a, b, c, d, e


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


CASES = {
    "choices": lambda x, i: (np.where(i, x, 2), np.clip(x, -1, i), i.clip(max=2), np.tril(x, 1), np.triu(i)),
    "rounding": lambda x, i: (np.round(x, 1), np.around(x * 100, -1), x.round(), i.round()),
    "copies": lambda x, i: (np.astype(x, "i2"), i.astype(bool), np.copy(x), x.copy(), np.add(i, i, dtype="f8")),
    "likes": lambda x, i: (
        np.zeros_like(i),
        np.ones_like(x, "u1", shape=3),
        np.full_like(i, x[0]),
        np.empty_like(x)[:0],
    ),
    "facts": lambda x, i: (x[: np.ndim(x), : np.shape(i)[0]] * np.size(x), i.astype(np.result_type(i, np.uint8))),
    "options": lambda x, i: (np.less(x, 0.5, dtype=bool), x[: np.size(x, 0) - 1], np.tensordot(x, i, np.int64(2))),
    "sums": lambda x, i: (np.sum(i), x.sum(0, "f8"), np.prod(i, 1), x.prod((0, 1), keepdims=True), np.add.reduce(x)),
    "extremes": lambda x, i: (np.max(x, 0), np.amax(i), x.max(), np.min(i, -1), np.amin(x, ()), i.min(0)),
    "places": lambda x, i: (np.argmax(i, 0), x.argmax(keepdims=True), np.argmin(i, 1), (i > 0).argmin()),
    "truths": lambda x, i: (np.any(i > 2, 0), i.any(), np.all(i, 1), x.all(), np.count_nonzero(i, 0)),
    "moments": lambda x, i: (np.mean(i), x.mean(0), np.var(x, 1, ddof=1), i.var(), np.std(i, 0), x.std(keepdims=True)),
    "norms": lambda x, i: (
        np.linalg.norm(x),
        np.linalg.norm(i, 1, 0),
        np.linalg.norm(x, np.inf, 1),
        np.trace(i),
        x.trace(1),
    ),
    "products": lambda x, i: (x @ i.T, x[0] @ x[1], (i > 0) @ (i.T > 0), x.reshape(2, 2, 6) @ X.T, np.outer(x[0], i)),
    "dots": lambda x, i: (np.dot(x, 2.0), x.dot(x.reshape(2, 6, 2)), np.dot(i, i[0]), np.tensordot(x, i)),
    "einsum": lambda x, i: (np.einsum("ij,kj,kl", x, x, i), np.einsum("ii", i[:, :4]), np.einsum("ij,ij->j", x, x[:1])),
    "windows": lambda x, i: (np.einsum("hwij,ij->hw", sliding_window_view(x, (2, 3)), x[:2, :3]),),
    "softmax": lambda x, i: (softmax(x, 0), softmax(x * 2, -1), softmax(x.T, 0)),
    "special": lambda x, i: (scipy.special.erf(x), scipy.special.erfc(x), scipy.special.expit(x)),
    "turns": lambda x, i: (np.transpose(x), x.transpose(1, 0), np.swapaxes(i, 0, 1), x.swapaxes(0, 0), np.flip(x, 1)),
    "axes": lambda x, i: (np.moveaxis(x[None], 0, 2), np.matrix_transpose(x), x.mT, np.broadcast_to(i, (2, 4, 6))),
    "diagonals": lambda x, i: (np.diagonal(x, 1), i.diagonal(-1)),
    "shapes": lambda x, i: (np.reshape(x.T, (3, -1)), np.squeeze(x[:1]), x[:, :1].squeeze(1), np.expand_dims(x, 1)),
    "flat": lambda x, i: (np.atleast_1d(x[0, 0]), np.atleast_2d(i[0]), np.ravel(x.T), x.ravel(), i.flatten()),
    "lookups": lambda x, i: (x[i[0]], x[1:, i], x.take(i, 1), np.take(x, [[3, -1]])),
    "joins": lambda x, i: (np.concatenate([x, i], None), np.stack([x, X], 2), np.vstack([x, i[0]]), np.hstack([x, i])),
    "cuts": lambda x, i: (*np.split(x, 2), *np.split(i, [1, 5], 1), *x, np.diff(x, 2), np.diff(i > 0, axis=0)),
    "repeats": lambda x, i: (
        np.roll(x, 7),
        np.roll(i, (1, -2), (0, 1)),
        np.tile(x, (2, 1, 2)),
        np.repeat(x, 2),
        i.repeat([1, 0, 2, 1], 0),
    ),
    "pads": lambda x, i: (
        np.pad(x, (1, 2), constant_values=7),
        *(np.pad(i, 5, m) for m in ("edge", "wrap", "reflect")),
    ),
    "in place": in_place,
    "assigned": assigned,
    "constant tables": lambda x, i: (
        np.take(X, i),
        np.take(X, indices=i[0], axis=1),
        np.take([5, 6, 7], i, mode="wrap"),
        np.take(X[0, :3], i, mode="clip"),
        np.full_like(X, x[0, 0]),
        np.pad(X, 1, constant_values=x[0, 0]),
    ),
    "wide bounds": lambda x, i: (np.clip(i, 0, 255), i.clip(-999, 2), np.clip(i.astype("u1"), -1, 300)),
    "several arrays": lambda x, i: (*np.atleast_2d(x[0], i[0, 0], X[0]), *np.atleast_1d(1, x), np.atleast_3d(i)),
}


def on_tiles(function, *arrays, mode="python"):
    with np.errstate(all="ignore"):
        return host.jit(function, target=TARGET, mode=mode)(*arrays)


def agree(function, *arrays):
    with np.errstate(all="ignore"):
        wanted = function(*arrays)
    for number, (got, expected) in enumerate(zip(on_tiles(function, *arrays), wanted, strict=True)):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), number
        error = {2: 2e-3, 4: 1e-5, 8: 1e-6}[got.itemsize] if got.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, expected, rtol=error, atol=error / 10, err_msg=str(number))


@pytest.mark.parametrize("name", CASES)
def test_functions(name):
    agree(CASES[name], X, INTEGERS)


def activations(x):
    e = host.expressions
    return (
        e.gelu(x),
        e.gelu(x, "none"),
        e.silu(x),
        e.relu(x),
        e.sigmoid(x),
        e.erf(x),
        e.cast(x, "i2"),
        e.bitcast(x, "i4"),
    )


def test_the_functions_of_map():
    erf, expit = scipy.special.erf, scipy.special.expit
    tanh = np.tanh(np.sqrt(2 / np.pi) * (X + 0.044715 * X**3))
    expected = X * (1 + tanh) / 2, X * (1 + erf(X / 2**0.5)) / 2, X * expit(X), X.clip(0), expit(X), erf(X)
    *floats, cast, bits = on_tiles(activations, X)
    np.testing.assert_allclose(floats, expected, atol=1e-6)
    np.testing.assert_array_equal(cast, X.astype("i2"), strict=True)
    np.testing.assert_array_equal(bits, X.view("i4"), strict=True)
    with pytest.raises(Exception, match=r"gelu takes a value that host\.map or host\.jit is tracing"):
        host.expressions.gelu(X)


def test_the_clips_of_the_op_library_take_wide_bounds_too():
    graph, program = gf.Graph(TARGET), gf.Sequence()
    x = variable(graph, INTEGERS)
    results = host.clip(graph, program, x, 0, 255), host.map(graph, program, lambda v: np.clip(v, 0, 255), x)
    for result in run(graph, program, *results, mode="python"):
        np.testing.assert_array_equal(result, np.maximum(INTEGERS, 0), strict=True)


def test_only_the_users_code_sees_another_take_and_only_while_it_is_traced():
    real, seen = np.take, []

    def function(x):
        with ThreadPoolExecutor(1) as pool:
            seen.extend([pool.submit(lambda: np.take).result(), pkgutil.resolve_name("numpy.take")])
        return x[99]

    with pytest.raises(gf.GraphError):
        on_tiles(function, X)
    assert seen == [real, real] and np.take is real and type(np) is type(pytest)


def test_no_function_is_left_out(monkeypatch):
    called, call = set(), Traced._call
    monkeypatch.setattr(Traced, "_call", lambda self, what, f, *a, **k: called.add(f) or call(self, what, f, *a, **k))
    for function in CASES.values():
        host.jit(function).ir(X, INTEGERS)
    for function in ordering.CASES.values():
        host.jit(function).ir(ordering.X, ordering.INTEGERS)
    host.jit(activations).ir(X)
    for function in COMPOSED.values():
        (jitted := host.jit(function))._recorded(jitted._split((X, INTEGERS), {}))
    with_own_tests = ".complexes", ".constructors", ".convolutions", ".fourier", ".scatters", ".sparse"
    assert not [
        name
        for name, function in (FUNCTIONS | METHODS).items()
        if function.__module__.startswith("graphflow.") and function not in called
        if not function.__module__.endswith(with_own_tests)
    ]


def operands_of(dtype):
    values = [0, 1, -1, 3, -7, 100] + [0.25, -2.5, np.inf, -np.inf, np.nan] * (np.dtype(dtype).kind == "f")
    column = np.array(values).astype(dtype)
    return np.repeat(column, len(column)), np.tile(column, len(column))


def applied(ufunc, a, b):
    # Integers have no negative powers.
    return ufunc(*(a, b & 3 if ufunc is np.power and b.dtype.kind == "i" else b)[: ufunc.nin])


def defined_for(dtype):
    def works(ufunc):
        try:
            result = ufunc.resolve_dtypes((*[np.dtype(dtype)] * ufunc.nin, None))[-1]
            return ufunc is not np.nextafter or result != np.float16
        except TypeError:
            return False

    return [ufunc for ufunc in UFUNCS if ufunc.__name__ not in REFUSED and not ufunc.signature and works(ufunc)]


@pytest.mark.parametrize("dtype", ["f4", "i2", "?"])
def test_each_ufunc_is_traced_as_its_own_op(dtype):
    """Python mode calls NumPy for some. What they compile to is checked in `ops/test_scalar_table.py`."""
    agree(lambda a, b: [applied(ufunc, a, b) for ufunc in defined_for(dtype)], *operands_of(dtype))


@pytest.mark.parametrize("name", sorted(REFUSED & set(vars(np))))
def test_the_other_ufuncs_are_refused_by_name(name):
    ufunc = getattr(np, name)
    with pytest.raises(gf.GraphError, match=rf"np\.{name}, at test_numpy_functions.py:\d+"):
        on_tiles(lambda x: ufunc(*[x] * ufunc.nin), X)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_fused_16_bit_floats_are_rounded_after_every_op(dtype):
    def chain(x, y):
        return (x * y + x) / y - x

    x, y = X.astype(dtype), X[::-1].astype(dtype)
    np.testing.assert_array_equal(
        on_tiles(chain, x, y, mode="fast" if dtype is np.float16 else "python"), chain(x, y), strict=True
    )


def stored_in_numpy(x):
    result = X[0].copy()
    result[0] = x[0, 0]


def added_to_numpy(x):
    result = X.copy()
    result += x


def changed_through_doubtful_reshape(x):
    y = np.einsum("ij,kj->ik", x, x)
    y.reshape(-1)[0] = 1
    return y + 1


def changed_from_a_loop(x):
    y = x + 1
    host.repeat(2, lambda s: np.add(y, s, out=y), x)


def leaked_from_a_loop(x):
    inner = []
    host.repeat(2, lambda s: inner.append(s) or s, x)
    return inner[0] + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "a branch on a traced value"),
        (lambda x: max(x[0], 1), "Python's max.*np.maximum"),
        (lambda x: X[x.argmax()], "conversion to a NumPy array"),
        (lambda x: np.float32(x[0, 0]), "conversion to a"),
        (lambda x: float(x[0, 0]), "conversion to a Python number"),
        (lambda x: f"{x[0, 0]:.2f}", "conversion to a Python number"),
        (lambda x: x[: x.argmax()], "conversion to a Python number"),
        (lambda x: np.unique(x), "np.unique"),
        (lambda x: np.linalg.eigvals(x), "np.linalg.eigvals"),
        (lambda x: x.nonzero(), "nonzero"),
        (lambda x: np.subtract.accumulate(x), "np.subtract.accumulate"),
        (lambda x: np.subtract.reduce(x), "np.subtract.reduce"),
        (lambda x: scipy.special.gamma(x), "gamma"),
        (lambda x: scipy.linalg.solve(X[:, :4], x), "conversion to a NumPy array"),
        (lambda x: scipy.sparse.csr_array(x), "conversion to a NumPy array"),
        (lambda x: X.take(x.argmax()), r"np\.take\(table, ids, axis=0\)"),
        (lambda x: host.expressions.gelu(x, "fast"), "gelu.*'tanh' or 'none'"),
        (lambda x: host.expressions.gelu(X), "gelu takes a value"),
        (lambda x: x.copy().flat, "flat"),
        (lambda x: setattr(x.copy(), "dtype", "i4"), "setting the array's dtype"),
        (lambda x: x.var(mean=0), "var.*'mean'"),
        (lambda x: np.where(x > 0), "np.where"),
        (lambda x: x[x > 0], "selection.*np.where"),
        (lambda x: x[4], "indexing.*out of bounds"),
        (lambda x: x[[4]], "indexing.*out of range"),
        (lambda x: x.sum(2), "sum.*axis 2"),
        (lambda x: x[:0].max(), "max.*empty"),
        (lambda x: x + x.T, r"np.add.*\(4, 6\), \(6, 4\)"),
        (lambda x: x @ x, "np.matmul"),
        (lambda x: x & x, "np.bitwise_and.*float32"),
        (lambda x: np.nextafter(x.astype("f2"), 0), "np.nextafter.*float16"),
        (lambda x: x > 1j, "np.greater.*complex"),
        (lambda x: x.astype(np.clongdouble), "astype.*complex"),
        (lambda x: x.astype("i1") + 300, "np.add.*300"),
        (lambda x: x.reshape(5, -1), "reshape"),
        (lambda x: x.reshape(-1, order="F"), "row-major"),
        (lambda x: np.pad(x, (1, 2, 3)), "np.pad"),
        (lambda x: host.repeat(2, lambda s: s.T, x), r"host.repeat.*float32\[6, 4\]"),
        (lambda x: host.repeat(2, lambda s: (s, s), x), "host.repeat.*structure"),
        (lambda x: host.repeat(2.5, lambda s: s, x), "host.repeat.*integer"),
        (stored_in_numpy, "conversion to a"),
        (added_to_numpy, "change in place.*a = a"),
        (changed_through_doubtful_reshape, "whether the reshape at .* is a view"),
        (changed_from_a_loop, "outside the loop"),
        (leaked_from_a_loop, "finished loop"),
    ],
)
def test_errors_name_the_operation_and_the_line(function, message):
    with pytest.raises(gf.GraphError, match=message) as caught:
        on_tiles(function, X)
    lines = {line for _, _, line in function.__code__.co_lines()}
    assert any(f"at test_numpy_functions.py:{line}." in str(caught.value) for line in lines)
