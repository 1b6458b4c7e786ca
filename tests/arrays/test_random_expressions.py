"""Random NumPy functions give exactly NumPy's values, shapes and dtypes."""

from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.ir_interpreter import interpret
from support.random_arrays import SMALL, RandomFunction

import graphflow as gf
from graphflow import host
from graphflow.host.arrays.passes import PASSES, fusion, mappings


def functions(**options):
    return st.randoms(use_true_random=True).map(lambda random: RandomFunction(random, **options))


@contextmanager
def as_if_large(large):
    """The passes treat small tensors differently, and large ones are slow in Python."""
    with pytest.MonkeyPatch.context() as patch:
        if large:
            patch.setattr(mappings, "_FEW_ELEMENTS", 1)
            patch.setattr(mappings, "_LEAST_WIDTH", 32)
            patch.setattr(fusion, "_FEW_POINTS", 1)
        yield


def same(results, case):
    for result, expected in zip(results, case.expected, strict=True):
        np.testing.assert_array_equal(np.asarray(result), expected, strict=True)


@given(functions(), st.booleans(), st.sets(st.sampled_from([each.__name__ for each in PASSES]), max_size=2))
def test_the_ir_means_the_same_after_every_pass(case, large, skip):
    jitted = host.jit(case.function(host.repeat), skip=skip)
    with as_if_large(large):
        jitted._traced(*jitted._split(case.inputs, {}), lambda _, ir: same(interpret(ir, *case.inputs), case))


@given(functions(sizes=[*SMALL, 32], most=500), st.booleans(), st.sampled_from([1, 3, 16]))
def test_on_a_few_tiles(case, large, tiles):
    jitted = host.jit(case.function(host.repeat), target=gf.Target.mk2(tiles_per_chip=tiles), mode="python")
    with as_if_large(large), np.errstate(all="ignore"):
        same(jitted(*case.inputs), case)


@settings(max_examples=max(3, settings().max_examples // 100))
@given(functions(sizes=[17, 70, 96], most=10_000, steps=4))
def test_compiled(case):
    same(host.jit(case.function(host.repeat))(*case.inputs), case)
