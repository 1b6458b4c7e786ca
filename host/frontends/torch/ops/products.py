"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from graphflow.host.frontends.numpy.traced import Traced
from graphflow.host.frontends.torch.ops.elementwise import converted
from graphflow.host.frontends.torch.ops.registry import Site, aten, decomposes, translates
from graphflow.host.ir.function import Node


@translates(aten.mm.default, aten.bmm.default, aten.mv, aten.dot)
def _product(at: Site, a: Traced, b: Traced) -> Node:
    return at.builder.matmul(at.node(a, at.dtype), at.node(b, at.dtype))


@translates(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def _added_product(at: Site, bias: Any, a: Traced, b: Traced, *, beta: Any, alpha: Any) -> Any:
    def scaled(x: Any, factor: Any) -> Any:
        return x if factor == 1 else at.apply("multiply", *converted(at.dtype, x, factor))

    product = scaled(at.array(_product(at, a, b)), alpha)
    return product + scaled(bias, beta) if beta else product


@decomposes(aten.addbmm)
def _addbmm(bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor, **scales: Any) -> torch.Tensor:
    return torch.addmm(bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **scales)


@decomposes(aten._trilinear)
def _trilinear(*arguments: Any) -> torch.Tensor:
    """Each of three tensors lacks some axes of their product, which is summed over others."""
    axes, summed = range(arguments[0].ndim + len(arguments[3])), arguments[6]

    def letters(without: Sequence[int]) -> str:
        return "".join(chr(ord("a") + axis) for axis in axes if axis not in without and axis - len(axes) not in without)

    return torch.einsum(f"{','.join(map(letters, arguments[3:6]))}->{letters(summed)}", *arguments[:3])
