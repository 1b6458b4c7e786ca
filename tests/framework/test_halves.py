"""float16 and bfloat16 as storage, against NumPy and ml_dtypes."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from support.small import on_tile

import graphflow as gf
from graphflow import InOut, Input, Output, simd

HALVES = [np.float16, ml_dtypes.bfloat16]
pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in cast")


@gf.codelet
def convert(x: Input, by_element: Output, by_vector: Output):
    for i in range(x.size):
        by_element[i] = x[i]
    for i in range(0, x.size, 8):
        simd.store_first(by_vector, i, x.size - i, simd.load_first(x, i, x.size - i, 8))


def assert_converts(x, dtype):
    expected = x.astype(dtype)
    result = on_tile(convert, x=x, by_element=np.zeros_like(expected), by_vector=np.zeros_like(expected))
    is_nan = np.isnan(expected.astype(np.float32))
    for found in (result["by_element"], result["by_vector"]):
        assert found[~is_nan].tobytes() == expected[~is_nan].tobytes()
        assert np.isnan(found[is_nan].astype(np.float32)).all()


@pytest.mark.parametrize("dtype", HALVES)
def test_every_value_loads_exactly_and_stores_round_to_even(dtype):
    for every in np.split(np.arange(2**16, dtype=np.uint16).view(dtype), 2):
        assert_converts(every, np.float32)
        halfway = 1 << (12 if dtype is np.float16 else 15)
        for nudge in (0, halfway - 1, halfway, halfway + 1):
            assert_converts((every.astype(np.float32).view(np.uint32) + np.uint32(nudge)).view(np.float32), dtype)
    subnormal_ties = (np.arange(2050) * 2.0**-25).astype(np.float32)
    assert_converts(np.concatenate([subnormal_ties, np.float32([65519.99, 65520, 1e30, -3.4e38, 1e-30])]), dtype)


@pytest.mark.slow
def test_conversions_need_no_hardware_support():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "every_value"]
    result = subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True)
    assert "2 passed" in result.stdout, result.stdout


@gf.codelet
def compute(x: Input, y: InOut, out: Output[np.float64]):
    total = x[0]
    for value in x[1:]:
        total += value
    out[0], out[1], out[2], out[3] = total, max(x[0], x[1]), np.exp(x[1]), float(x[0]) / 3
    out[4], out[5], out[6] = np.abs(x).sum(), np.float16(x[0] + x[1]), x[0] * x[0]
    y[:] = x * np.float32(3) + y
    y += x
    y[0] = 1 / 3
    out[7] = y[0]


@pytest.mark.parametrize("mode", ["fast", "checked", "python"])
@pytest.mark.parametrize("dtype", HALVES)
def test_arithmetic_is_in_float32(dtype, mode):
    x = np.array([2048, 1, 1, 1], dtype)
    result = on_tile(compute, mode, x=x, y=np.ones(4, dtype), out=np.zeros(8))
    third = float(dtype(1 / 3))
    np.testing.assert_allclose(
        result["out"], [2051, 2048, np.e, 2048 / 3, 2051, 2048, 2048**2, third], rtol=1e-3 * (mode == "python") + 1e-6
    )
    assert result["y"].tolist() == [third, 5, 5, 5]
