"""How windows move over an image, from PyTorch's options."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import graphflow as gf
from graphflow.host.ops.arguments import is_integer
from graphflow.host.ops.cuts import ceil_div

Shape = tuple[int, ...]
PerAxis = int | Sequence[int]
#: Images have this many spatial axes at most. One with fewer is given leading axes of length 1.
RANK = 3


class Axis(NamedTuple):
    """Output o and tap t meet input `o × stride + t × dilation - padding`. If it is `transposed`, that is the output
    which input o meets. The padding at the far end is whatever the sizes imply."""

    inputs: int = 1
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    transposed: bool = False

    @property
    def is_pointwise(self) -> bool:
        return self.inputs == self.outputs and (self.taps, self.stride, self.padding) == (1, 1, 0)

    @property
    def phases(self) -> int:
        """Outputs that are this far apart meet the same taps."""
        return self.stride if self.transposed else 1

    def origin(self, output: Any, tap: Any) -> Any:
        """The input that those meet, times the phases."""
        if self.transposed:
            return output + self.padding - tap * self.dilation
        return output * self.stride + tap * self.dilation - self.padding

    def reach(self, outputs: Sequence[Any], taps: Sequence[Any]) -> tuple[Any, Any]:
        """Where the inputs start and stop, padding included, for outputs and taps that start and stop there."""
        if not self.transposed:
            return self.origin(outputs[0], taps[0]), self.origin(outputs[1] - 1, taps[1] - 1) + 1
        low, high = self.origin(outputs[0], taps[1] - 1), self.origin(outputs[1] - 1, taps[0])
        return ceil_div(low, self.stride), high // self.stride + 1

    def extent(self, outputs: Any, taps: Any) -> Any:
        """The most that so many outputs and taps reach."""
        span = (outputs - 1) * (1 if self.transposed else self.stride) + (taps - 1) * self.dilation
        return span // self.phases + 1

    @property
    def used(self) -> slice:
        """The inputs that any window can meet. A 1 × 1 convolution with a stride skips the rest."""
        step = math.gcd(self.stride * (self.outputs > 1), self.dilation * (self.taps > 1))
        skips = not self.transposed and step > 1 and -self.padding % step < self.inputs
        return slice(-self.padding % step, None, step) if skips else slice(0, None, 1)

    def on_used(self) -> Axis:
        """The same convolution of only those."""
        first, step = self.used.start, self.used.step
        inputs, stride, dilation = (ceil_div(n, step) for n in (self.inputs - first, self.stride, self.dilation))
        return self._replace(inputs=inputs, stride=stride, dilation=dilation, padding=(self.padding + first) // step)

    def backward(self) -> Axis:
        """Of the convolution that gives the gradient of the input."""
        return self._replace(inputs=self.outputs, outputs=self.inputs, transposed=not self.transposed)

    def for_weights(self) -> Axis:
        """Of the one that gives the gradient of the weights, whose kernel is the image on the strided side."""
        plain = self.backward() if self.transposed else self
        return plain._replace(outputs=plain.taps, taps=plain.outputs, stride=plain.dilation, dilation=plain.stride)


def described(axes: Sequence[Axis]) -> str:
    names = "taps", "stride", "dilation", "padding"
    return " ".join(f"{name}={[getattr(axis, name) for axis in axes]}" for name in names)


def per_axis(op: str, what: str, value: object, rank: int, least: int) -> Shape:
    """An option that is one integer, or has one for each spatial axis."""
    values: Sequence[Any] = value if isinstance(value, list | tuple) else (value,)
    if len(values) not in (1, rank) or not all(is_integer(each) and each >= least for each in values):
        raise gf.GraphError(
            f"{op}'s {what} must be an integer of {least} or more, or {rank} of them, one for each spatial axis, "
            f"not {value!r}."
        )
    return tuple(map(int, values)) * (rank // len(values))


def spatial_rank(op: str, shape: Sequence[int]) -> int:
    if not 3 <= len(shape) <= 2 + RANK or not all(shape[1:]):
        raise gf.GraphError(
            f"{op} takes images of the shape [batch, channels] and then 1 to {RANK} spatial axes, of which only the "
            f"batch may be empty, not {tuple(shape)}. Give a lone image a batch axis with x[None]."
        )
    return len(shape) - 2


def conv_axes(
    op: str,
    x: Shape,
    weight: Shape,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: PerAxis = 0,
) -> tuple[Axis, ...]:
    """Checks the shapes and the options."""
    rank = spatial_rank(op, x)
    _check_channels(op, x, weight, groups, transposed)
    strides, dilations = per_axis(op, "stride", stride, rank, 1), per_axis(op, "dilation", dilation, rank, 1)
    spans = [apart * (taps - 1) for apart, taps in zip(dilations, weight[2:], strict=True)]
    if isinstance(padding, str):
        if padding not in ("valid", "same") or (padding == "same" and (transposed or max(strides) > 1)):
            raise gf.GraphError(
                f"{op} cannot pad by {padding!r}. Give numbers or 'valid', or 'same' if it has no stride and is not "
                "transposed."
            )
        totals = [span * (padding == "same") for span in spans]
    else:
        totals = [2 * each for each in per_axis(op, "padding", padding, rank, 0)]
    extras = per_axis(op, "output_padding", output_padding, rank, 0)
    axes = []
    for size, taps, step, apart, span, total, extra in zip(
        x[2:], weight[2:], strides, dilations, spans, totals, extras, strict=True
    ):
        if extra >= (max(step, apart) if transposed else 1):
            raise gf.GraphError(
                f"{op}'s output_padding is for a transposed convolution, and must be less than its stride or its "
                f"dilation, not {output_padding!r}."
            )
        outputs = (size - 1) * step + span + 1 + extra - total if transposed else (size + total - span - 1) // step + 1
        if outputs < 1:
            raise gf.GraphError(
                f"{op} has no output for images of {x[2:]}, a kernel of {weight[2:]}, dilation {dilations} and padding "
                f"{padding!r}. Use a larger image, or {'less' if transposed else 'more'} padding."
            )
        axes.append(Axis(size, outputs, taps, step, apart, total // 2, bool(transposed)))
    return tuple(axes)


def _check_channels(op: str, x: Shape, weight: Shape, groups: Any, transposed: bool) -> None:
    if not is_integer(groups) or groups < 1 or x[1] % groups:
        raise gf.GraphError(f"{op}'s groups must be a positive integer that divides {x[1]:,} channels, not {groups!r}.")
    fits = len(weight) == len(x) and all(weight) and not weight[0] % groups
    if not fits or x[1] != (weight[0] if transposed else weight[1] * groups):
        wanted = f"{x[1]}, outputs / groups" if transposed else f"outputs, {x[1] // groups}"
        raise gf.GraphError(
            f"For images of the shape {x} in {groups:,} group{'s' * (groups > 1)}, {op}'s weight must have the shape "
            f"[{wanted}] and then {len(x) - 2} for the kernel, with as many outputs in each group, not {weight}."
        )
