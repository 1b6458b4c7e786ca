"""Worker cycles of the codelets for convolution and pooling. The planners price arrays of candidates with these too."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

import graphflow as gf
from graphflow.codelets.costs import emulation, op_cycles, shared_loop, tuned_vector
from graphflow.codelets.dtypes import on_float_unit
from graphflow.codelets.matmul_costs import pass_cycles, unit_depth, vector_cycles


def conv_cycles(
    groups: Any,
    inputs: Any,
    outputs: Any,
    kernel: Sequence[Any],
    pixels: Sequence[Any],
    phases: Any,
    dtype: np.dtype,
    target: gf.Target,
) -> Any:
    """For a block with those channels in each group, on the vector unit or the matrix unit if that is quicker.

    The matrix unit holds the weights of one tap at a time, and the workers stream the rows of `pixels` through it.
    Where the input channels leave it half empty, neighbouring taps share a pass. In a transposed convolution a tap
    meets only one of the `phases` of the pixels.
    """
    *outer_taps, row_taps = kernel
    taps, count = reduce(np.multiply, outer_taps), reduce(np.multiply, pixels) / phases
    on_vectors = vector_cycles(groups * inputs * outputs * taps * row_taps * count, dtype, target)
    if not on_float_unit(dtype):
        return on_vectors
    depth = unit_depth(dtype, target)
    engines = min(
        target.matrix_rows, max(1, target.float16_matrix_flops_per_cycle // target.matrix_row_flops_per_cycle)
    )
    together = np.where(np.equal(phases, 1), np.maximum(depth // np.maximum(inputs, 1), 1), 1)
    passes = groups * taps * np.ceil(row_taps / together) * np.ceil(inputs / depth) * np.ceil(outputs / engines)
    # Rows run along the block's longest axis. With a single tap there is no halo to step over.
    rows = np.where(taps * row_taps > 1, np.ceil(count / reduce(np.maximum, pixels) / target.workers), 1)
    each = pass_cycles(count, dtype, target, engines) + target.matrix_restart_cycles * (rows - 1)
    return np.minimum(on_vectors, np.ceil(passes * each))


def padding_cycles(nbytes: Any, target: gf.Target) -> Any:
    """To set a patch among zeros, which is a copy on the tile."""
    return np.ceil(gf.model.copy_cycles(target, nbytes) / target.workers)


def pool_cycles(channels: Any, pixels: Any, taps: Any, indexed: bool, dtype: np.dtype, target: gf.Target) -> Any:
    """For windows of that many taps. A vector of channels takes one tuned operation for each, and one to be stored.

    Indices are integers, which have no vector arithmetic.
    """
    vectors = np.ceil(channels * dtype.itemsize / target.vector_bytes)
    element = emulation("add", dtype, target) + indexed * op_cycles("equal where", np.int32, target)
    pixel = target.tuned_row_cycles + (taps + 1) * tuned_vector(target) * vectors + taps * channels * element
    return np.ceil(shared_loop(pixels * pixel, target))
