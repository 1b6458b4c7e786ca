"""Elementwise ops of MLIR against Python's integers and NumPy's floats."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from scipy import special
from support.mlir import function, run, tensor


def apply(lines, *arrays, mode="python"):
    """Each line is `(op text, result type)`, on %a0, %a1 and so on."""
    body = "\n".join(f"%r{k} = {text}" for k, (text, _) in enumerate(lines))
    return run(function(arrays, body, {f"%r{k}": kind for k, (_, kind) in enumerate(lines)}), *arrays, mode=mode)


def to_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


SIGNED = {
    "addi": lambda a, b: a + b,
    "subi": lambda a, b: a - b,
    "muli": lambda a, b: a * b,
    "andi": lambda a, b: a & b,
    "ori": lambda a, b: a | b,
    "xori": lambda a, b: a ^ b,
    "divsi": to_zero,
    "remsi": lambda a, b: a - to_zero(a, b) * b,
    "floordivsi": lambda a, b: a // b,
    "ceildivsi": lambda a, b: -(-a // b),
    "maxsi": max,
    "minsi": min,
}
UNSIGNED = {
    "divui": lambda a, b: a // b,
    "remui": lambda a, b: a % b,
    "ceildivui": lambda a, b: -(-a // b),
    "maxui": max,
    "minui": min,
}


def integers(bits):
    values = [0, -1] if bits == 1 else [0, 1, -1, 7, -7, 2, -3, 2 ** (bits - 1) - 1, -(2 ** (bits - 1))]
    pairs = [(a, b) for a, b in itertools.product(values, values) if b]
    return pairs, *(array(side, bits) for side in zip(*pairs, strict=True))


def array(numbers, bits):
    return np.array([n % 2**bits for n in numbers], np.uint64).astype(bool if bits == 1 else f"i{bits // 8}")


@pytest.mark.parametrize("bits", [1, 8, 64])
def test_integer_ops_read_their_bits_as_signed_or_unsigned(bits):
    pairs, a, b = integers(bits)
    found = apply([(f"arith.{name} %a0, %a1 : {tensor(a)}", tensor(a)) for name in SIGNED | UNSIGNED], a, b)
    for (name, work), values in zip((SIGNED | UNSIGNED).items(), found, strict=True):
        given = pairs if name in SIGNED else [(x % 2**bits, y % 2**bits) for x, y in pairs]
        np.testing.assert_array_equal(values, array([work(*pair) for pair in given], bits), name, strict=True)


@pytest.mark.parametrize("bits", [1, 32])
def test_integer_comparisons(bits):
    pairs, a, b = integers(bits)
    names = ["eq", "ne", *(sign + order for sign in "su" for order in ("lt", "le", "gt", "ge"))]
    found = apply([(f"arith.cmpi {name}, %a0, %a1 : {tensor(a)}", tensor(a, "i1")) for name in names], a, b)
    for name, values in zip(names, found, strict=True):
        given = [(x % 2**bits, y % 2**bits) for x, y in pairs] if name[0] == "u" else pairs
        assert values.tolist() == [getattr(x, f"__{name[-2:]}__")(y) for x, y in given], name


@pytest.mark.parametrize("bits", [8, 64])
def test_shifts_bit_counts_powers_and_full_products(bits):
    pairs, a, b = integers(bits)
    steps, kind, size = (np.arange(len(a)) % 7).astype(a.dtype), tensor(a), 2**bits
    body = f"""
      %0 = arith.shli %a0, %a2 : {kind}
      %1 = arith.shrsi %a0, %a2 : {kind}
      %2 = arith.shrui %a0, %a2 : {kind}
      %3 = math.ctpop %a0 : {kind}
      %4 = math.ctlz %a0 : {kind}
      %5 = math.cttz %a0 : {kind}
      %6 = math.ipowi %a0, %a2 : {kind}
      %low, %7 = arith.mulsi_extended %a0, %a1 : {kind}
      %also, %8 = arith.mului_extended %a0, %a1 : {kind}"""
    found = run(function([a, b, steps], body, {f"%{k}": kind for k in range(9)}), a, b, steps)
    wanted = [
        (
            *(x << n, x >> n, x % size >> n, (x % size).bit_count(), bits - (x % size).bit_length()),
            *((x & -x).bit_length() - 1 if x else bits, x**n, x * y >> bits, (x % size) * (y % size) >> bits),
        )
        for (x, y), n in zip(pairs, steps.tolist(), strict=True)
    ]
    np.testing.assert_array_equal(found, [array(column, bits) for column in zip(*wanted, strict=True)])


def test_float_comparisons_and_extremes_with_nans():
    a, b = (x.ravel() for x in np.meshgrid(*[np.array([np.nan, -np.inf, -1, 2], np.float32)] * 2))
    either = np.isnan(a) | np.isnan(b)
    orders = {"eq": a == b, "ne": a != b, "lt": a < b, "le": a <= b, "gt": a > b, "ge": a >= b}
    wanted = {f"o{k}": v & ~either for k, v in orders.items()} | {f"u{k}": v | either for k, v in orders.items()}
    wanted |= {"ord": ~either, "uno": either, "true": either | True, "false": either & False}
    lines = [(f"arith.cmpf {name}, %a0, %a1 : {tensor(a)}", tensor(a, "i1")) for name in wanted]
    np.testing.assert_array_equal(apply(lines, a, b), list(wanted.values()))
    extremes = {"maximumf": np.maximum, "minf": np.minimum, "maxnumf": np.fmax, "minnumf": np.fmin}
    found = apply([(f"arith.{name} %a0, %a1 : {tensor(a)}", tensor(a)) for name in extremes], a, b)
    np.testing.assert_array_equal(found, [work(a, b) for work in extremes.values()])


def test_maths():
    a, b = np.array([0.5, -0.5, 2.5, -1.5, 0.3, 0.49999997], np.float32), np.linspace(0.2, 3, 6, dtype=np.float32)
    wanted = {
        "math.round %a0": [math.copysign(math.floor(abs(float(x)) + 0.5), x) for x in a],
        "math.roundeven %a0": np.rint(a),
        "math.rsqrt %a1 fastmath<fast>": b**-0.5,
        "math.erf %a0": special.erf(a),
        "math.erfc %a0": special.erfc(a),
        "math.atan2 %a0, %a1": np.arctan2(a, b),
        "math.powf %a1, %a0": b**a,
        "math.fma %a0, %a1, %a0": a * b + a,
        "math.copysign %a1, %a0": np.copysign(b, a),
        "arith.remf %a0, %a1": np.fmod(a, b),
        **{f"math.{n} %a0": getattr(np, n)(a) for n in ("tanh", "sin", "expm1", "cbrt", "ceil", "trunc", "exp2")},
        **{f"math.{n} %a1": getattr(np, n)(b) for n in ("log", "log1p", "log2", "sqrt")},
    }
    found = apply([(f"{text} : {tensor(a)}", tensor(a)) for text in wanted], a, b)
    np.testing.assert_allclose(found, list(wanted.values()), rtol=1e-5)


def test_conversions():
    small, real, flag = np.array([-2, 3, -128], np.int8), np.array([-2.7, 200.9, 0.5], np.float32), np.arange(3) > 0
    cases = [
        ("extsi %a0", small, "i32", [-2, 3, -128]),
        ("extui %a0", small, "i32", [254, 3, 128]),
        ("uitofp %a0", small, "f16", [254, 3, 128]),
        ("sitofp %a0", small, "f64", [-2, 3, -128]),
        ("index_castui %a0", small, "index", [254, 3, 128]),
        ("trunci %a0", small, "i1", [0, 1, 0]),
        ("fptosi %a1", real, "i32", [-2, 200, 0]),
        ("truncf %a1", real, "bf16", real.astype(ml_dtypes.bfloat16).tolist()),
        ("bitcast %a1", real, "i32", real.view(np.int32).tolist()),
        ("extsi %a2", flag, "i8", [0, -1, -1]),
        ("uitofp %a2", flag, "f32", [0, 1, 1]),
    ]
    lines = [(f"arith.{text} : {tensor(x)} to {tensor(x, to)}", tensor(x, to)) for text, x, to, _ in cases]
    assert [x.tolist() for x in apply(lines, small, real, flag)] == [case[-1] for case in cases]


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_the_bits_of_16_bit_floats(name, dtype):
    x = np.array([0, -0.0, 1.5, -3e-6, 65504, np.inf, -np.inf], np.float32).astype(dtype)
    bits = x.view(np.int16)
    lines = [
        (f"arith.bitcast %a{k} : {tensor(a)} to {tensor(b)}", tensor(b)) for k, a, b in ((0, x, bits), (1, bits, x))
    ]
    assert [each.tobytes() for each in apply(lines, x, bits)] == [x.tobytes()] * 2


def test_complex_numbers():
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(2, 5, 2)) @ [1, 1j]).astype(np.complex64)
    body = """
      %r = linalg.map ins(%a0, %a1 : !z, !z) outs(%a0 : !z) (%x: complex<f32>, %y: complex<f32>) {
        %i = complex.constant [0.0 : f32, 1.0 : f32] : complex<f32>
        %0 = complex.div %x, %y : complex<f32>
        %1 = complex.exp %0 : complex<f32>
        %2 = complex.mul %1, %i : complex<f32>
        linalg.yield %2 : complex<f32>
      }
      %e = tensor.empty() : tensor<complex<f32>>
      %d = linalg.dot ins(%a0, %a1 : !z, !z) outs(%e : tensor<complex<f32>>) -> tensor<complex<f32>>"""
    found = run(f"!z = {tensor(a)}\n" + function([a, b], body, {"%r": "!z", "%d": "tensor<complex<f32>>"}), a, b)
    np.testing.assert_allclose(found[0], np.exp(a / b) * 1j, rtol=1e-5)
    np.testing.assert_allclose(found[1], a @ b, rtol=1e-5)


def test_constants_in_every_spelling():
    text = """
    func.func @main() -> (tensor<2xf32>, tensor<2xi8>, tensor<2xf32>, tensor<3xi1>, tensor<2xui16>, tensor<2xi32>) {
      %0 = arith.constant dense<[0xFF800000, 1.5]> : tensor<2xf32> loc(#later)
      %1 = arith.constant dense<[255, -3]> : tensor<2xi8>
      %2 = arith.constant dense<"0x0000803F00000040"> : tensor<2xf32>
      %3 = arith.constant dense<[true, false, true]> : tensor<3xi1>
      %4 = "arith.constant"() <{value = dense<65535> : tensor<2xui16>}> : () -> tensor<2xui16>
      %5 = arith.constant dense_resource<weights> : tensor<2xi32>
      return %0, %1, %2, %3, %4, %5
        : tensor<2xf32>, tensor<2xi8>, tensor<2xf32>, tensor<3xi1>, tensor<2xui16>, tensor<2xi32>
    }
    #later = loc("model.py":1:2)
    {-# dialect_resources: { builtin: { weights: "0x040000000700000009000000" } } #-}"""
    for _ in range(2):
        assert [x.tolist() for x in run(text)] == [[-np.inf, 1.5], [-1, -3], [1, 2], [1, 0, 1], [65535] * 2, [7, 9]]
