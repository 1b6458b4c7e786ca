"""Every scalar op, compiled, against NumPy or SciPy on pairs of edge values. One codelet holds a dtype's ops."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from scipy import special
from support.small import run, variable

import graphflow as gf
from graphflow import host
from graphflow.codelets.dtypes import is_float, is_half, loaded
from graphflow.codelets.scalar.table import OPS
from graphflow.host import expressions

DTYPES = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES += map(np.dtype, (bool, np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
#: One of each kind is compiled outside the slow tests.
CORE = "bool", "int32", "uint64", "float32"
#: The others are there only as the results of casts.
RUN = [each for each in DTYPES if each.name not in ("int16", "uint16", "uint32")]
UFUNCS = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc) and f.nout == 1 and not f.signature}
REFUSED = "bitwise_count", "isnat", "ldexp"


def times_sigmoid(x, y):
    return np.where(x == -np.inf, -0.0, x * special.expit(y))


def ordered(extreme, join):
    return lambda a, b: np.where(a == b, np.copysign(a, 0.5 - join(np.signbit(a), np.signbit(b))), extreme(a, b))


#: The ops of floats that NumPy lacks, in float64.
OF_FLOATS = {
    "erf": special.erf,
    "erfc": special.erfc,
    "sigmoid": special.expit,
    "silu": lambda x: times_sigmoid(x, x),
    "gelu": lambda x: times_sigmoid(x, 2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)),
    "erf_gelu": lambda x: np.where(x == -np.inf, -0.0, x / 2 * special.erfc(-x / np.sqrt(2))),
}
#: In ulps. Any other op is exact.
_LIBRARY = "arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt cos cosh deg2rad degrees exp exp2 expm1 hypot log"
_LIBRARY += " log10 log1p log2 logaddexp logaddexp2 power float_power rad2deg radians sin sinh tan tanh"
ERRORS = dict.fromkeys([*_LIBRARY.split(), "erf", "sigmoid"], 4) | {"silu": 8, "erfc": 64, "erf_gelu": 64, "gelu": 200}
#: NumPy leaves it to the processor which of 0 and -0 they give.
EITHER_ZERO = "minimum", "maximum", "fmin", "fmax", "relu"


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if is_float(dtype):
        info = ml_dtypes.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1 + info.eps, 1.5, 2, 2.5, 3, 7, 100, info.max]
        return np.array([*(sign * float(x) for x in (*sizes, np.inf) for sign in (1.0, -1.0)), np.nan]).astype(dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 6, 100, info.bits - 1, info.bits, info.max // 3, info.max // 2 + 2, info.max - 1, info.max]
    return np.array(values + [-1, -2, -7, -100, info.min + 1, info.min] * (dtype.kind == "i"), dtype)


def op(name, operands, **options):
    return lambda a, b: expressions.applied(name, *operands(a, b), **options)


def ufunc_cases(dtype):
    for name, ufunc in UFUNCS.items():
        try:
            *_, result = ufunc.resolve_dtypes((*[np.dtype("f2") if is_half(dtype) else dtype] * ufunc.nin, None))
        except TypeError:
            continue
        # A function of floats converts integers first, and the casts are below. So one such stands for all.
        if result.kind == "f" and not is_float(dtype) and name != "divide":
            continue
        if name in REFUSED or (name in ("nextafter", "spacing") and is_half(dtype)):
            continue

        def function(a, b, ufunc=ufunc):
            # Integers have no negative powers, and what NumPy gives for the reciprocal of their 0 is undefined.
            a = a + (a == 0) if ufunc is np.reciprocal and dtype.kind in "iu" else a
            return ufunc(*(a, b & 127 if ufunc is np.power and dtype.kind == "i" else b)[: ufunc.nin])

        def expected(a, b, function=function, result=result):
            found = function(a.astype(loaded(dtype)), b.astype(loaded(dtype)))
            return found.astype(dtype) if result == np.float16 else found

        yield name, function, expected


def other_cases(dtype):
    yield "where", lambda a, b: np.where(a, b, a), lambda a, b: np.where(a != 0, b, a)
    yield "relu", op("relu", lambda a, b: [a]), lambda a, b: np.where(a <= 0, np.zeros_like(a), a)
    if dtype.kind != "b" and not is_half(dtype):
        kind = "i" if dtype.kind != "i" else "f" if dtype.itemsize > 2 else "u"
        other = np.dtype(f"{kind}{dtype.itemsize}")
        yield "bitcast", op("bitcast", lambda a, b: [a], dtype=other), lambda a, b: a.view(other)
    if is_float(dtype):
        for name, exact in OF_FLOATS.items():
            yield name, op(name, lambda a, b: [a]), lambda a, b, exact=exact: exact(a.astype("f8")).astype(dtype)
        for name, extreme, join in ("minimum", np.minimum, np.logical_or), ("maximum", np.maximum, np.logical_and):
            exact = ordered(extreme, join)
            yield (
                f"ordered_{name}",
                op(f"ordered_{name}", lambda a, b: [a, b]),
                lambda a, b, exact=exact: exact(a.astype("f8"), b.astype("f8")).astype(dtype),
            )
        yield "fma", op("fma", lambda a, b: [a, b, -a]), np.vectorize(lambda a, b: fused(a, b, -a), [dtype])


def fused(a, b, c):
    """a × b + c, with one rounding."""
    x, y, z = map(float, (a, b, c))
    if not np.isfinite([x, y]).all():
        return x * y + z
    if not (exact := Fraction(x) * Fraction(y) + Fraction(z)):
        return x * y + z
    if abs(exact) >= 2**1024:
        return np.inf if exact > 0 else -np.inf
    return float(exact)


def cast_cases(dtype):
    for other in DTYPES:

        def castable(a, other=other):
            # What a float becomes is undefined if it is beyond the integer's range.
            if not is_float(dtype) or other.kind not in "iu":
                return a
            return np.where((a > -(1 + 127 * (other.kind == "i"))) & (a < 128), a, a != a)

        yield (
            f"cast to {other}",
            lambda a, b, other=other, castable=castable: expressions.cast(castable(a), other),
            lambda a, b, other=other, castable=castable: castable(a).astype(other),
        )


def cases_of(dtype):
    """Each op's name, its function of two expressions, and its function of two arrays."""
    return [*ufunc_cases(dtype), *other_cases(dtype), *cast_cases(dtype)]


def computed(functions, a, b):
    """They share a formula, in which the row chooses one result, widened to 64 bits."""
    dtypes = []

    def chosen(row, a, b):
        bits = np.uint64(0)
        for number, function in enumerate(functions):
            dtypes.append((result := function(a, b)).dtype)
            if is_float(result.dtype):
                result = expressions.bitcast(expressions.cast(expressions.cast(result, result.dtype), "f8"), "u8")
            bits = np.where(row == number, expressions.cast(result, "u8"), bits)
        return bits

    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=1, bytes_per_tile=2**21)), gf.Sequence()
    operands = [variable(graph, x) for x in (np.arange(len(functions))[:, None], a, b)]
    rows = run(graph, program, host.map(graph, program, chosen, *operands))
    return [(row.view("f8") if is_float(dtype) else row).astype(dtype) for row, dtype in zip(rows, dtypes, strict=True)]


def differences(name, got, expected):
    if not is_float(got.dtype):
        return got != expected
    info, x, y = ml_dtypes.finfo(got.dtype), got.astype("f8"), expected.astype("f8")
    ulps = min(ERRORS.get(name, 0), 1) if is_half(got.dtype) else ERRORS.get(name, 0)
    # Subnormal results are allowed a little more.
    error = ulps * float(info.eps) * np.maximum(abs(y), float(info.tiny) * (1 if is_half(got.dtype) else 8))
    near = (x == y) | (np.isfinite(y) & (abs(x - y) <= error))
    return ~np.where(np.isnan(y), np.isnan(x), near & ((np.signbit(x) == np.signbit(y)) | (name in EITHER_ZERO)))


@pytest.mark.parametrize(
    "dtype", [each if each.name in CORE else pytest.param(each, marks=pytest.mark.slow) for each in RUN], ids=str
)
def test_ufuncs_casts_and_activations(dtype):
    a, b = (x.ravel() for x in np.meshgrid(edges(dtype), edges(dtype), indexing="ij"))
    names, functions, references = zip(*cases_of(dtype), strict=True)
    faults = []
    with np.errstate(all="ignore"):
        for name, got, reference in zip(names, computed(functions, a, b), references, strict=True):
            expected = reference(a, b)
            assert got.dtype == expected.dtype, name
            wrong = np.flatnonzero(differences(name, got, expected))
            faults += [f"{name}({a[k]}, {b[k]}) is {got[k]}, not {expected[k]}" for k in wrong[:: len(wrong) // 4 + 1]]
    assert not faults, "\n".join(faults)


def test_no_row_is_left_out():
    names = {name.split()[0] for dtype in DTYPES if dtype.name in CORE for name, _, _ in cases_of(dtype)}
    # A cast is a `convert`, and then any rounding.
    assert OPS.keys() - names == {"convert"}
