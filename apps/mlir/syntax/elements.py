"""Dense constants, held as NumPy arrays. xDSL's own attribute expands a splat, and reads `0xFF800000` as a number."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from graphflow.apps.mlir.errors import MlirError
from graphflow.apps.mlir.kinds import BOOL, dtype_of, is_complex
from graphflow.host.cuts import ceil_div


@dataclass(frozen=True, eq=False)
class Contents:
    kind: Any
    #: Of the type's shape, or 0-d for a splat. A last axis of 2 is added for complex numbers.
    values: np.ndarray


@irdl_attr_definition
class Elements(Data[Contents]):
    name = "graphflow.elements"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Contents:
        parser.raise_error("write a constant as dense<...>")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data.kind}>")


def from_bytes(data: bytes, kind: Any) -> np.ndarray:
    dtype, shape, parts = dtype_of(kind), kind.get_shape(), (2,) * is_complex(kind)
    count, one = math.prod(shape), dtype.itemsize * math.prod(parts)
    if dtype == BOOL and len(data) == ceil_div(count, 8) != count:
        return np.unpackbits(np.frombuffer(data, np.uint8), count=count, bitorder="little").astype(bool).reshape(shape)
    if len(data) not in (one, count * one):
        raise MlirError(f"The constant has {len(data):,} bytes, and {kind} needs {count * one:,}.")
    values = np.frombuffer(data, np.uint8) != 0 if dtype == BOOL else np.frombuffer(data, dtype)
    return values.reshape(parts if len(data) == one else (*shape, *parts))


def from_literals(literals: Sequence[Any], shape: Sequence[int], kind: Any) -> np.ndarray:
    """`literals` are xDSL's, and `shape` is how they were nested."""
    if shape and tuple(shape) != kind.get_shape():
        raise MlirError(f"The constant has the shape {tuple(shape)}, which is not that of {kind}.")
    dtype = dtype_of(kind)
    if any(isinstance(each.value, tuple) != is_complex(kind) for each in literals):
        raise MlirError(f"The constant's elements are not those of {kind}.")
    if dtype.kind in "iub":
        return integers([each.value for each in literals], kind).reshape(shape)
    numbers = [_float(each.value, dtype) if each.span.text[:2] == "0x" else each.value for each in literals]
    with np.errstate(over="ignore"):
        return np.array(numbers, np.float64).astype(dtype).reshape((*shape, *(2,) * is_complex(kind)))


def integers(numbers: Sequence[Any], kind: Attribute) -> np.ndarray:
    """A signless integer may be written as signed or as unsigned."""
    dtype = dtype_of(kind)
    limit = 2 if dtype == BOOL else 1 << 8 * dtype.itemsize
    for number in numbers:
        if not isinstance(number, int) or not -limit // 2 <= number < limit:
            raise MlirError(f"The number {number} does not fit {kind}.")
    return np.array([number % limit for number in numbers], np.uint64).astype(dtype)


def _float(bits: int, dtype: np.dtype) -> float:
    if bits >> 8 * dtype.itemsize:
        raise MlirError(f"{bits:#x} has too many bits for {dtype}.")
    return float(np.array(bits, f"u{dtype.itemsize}").view(dtype))
