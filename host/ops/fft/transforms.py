"""The discrete Fourier transform. Along one axis, a tensor is seen as [outer, n, inner], and a *line* runs along n."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import graphflow as gf
from graphflow.codelets import fft as codelets
from graphflow.host.ops.arguments import Outs, as_axes, as_tensor, atomic, check_op, constant, delivered, operand
from graphflow.host.ops.elementwise.fusion import map as elementwise
from graphflow.host.ops.fft.planning import is_smooth, padded_length, plan_blocks, plan_passes
from graphflow.host.ops.placement import spread, superstep

#: For each of NumPy's norms, the power of the size that the forward and the inverse transform are divided by.
_NORMS = {"backward": (0, 1), "ortho": (0.5, 0.5), "forward": (1, 0)}


class _Pair(NamedTuple):
    re: gf.Tensor
    im: gf.Tensor

    def reshape(self, *shape: int) -> _Pair:
        return _Pair(self.re.reshape(shape), self.im.reshape(shape))

    def swapped(self) -> _Pair:
        """The inverse transform is the forward one, with the parts swapped before and after."""
        return _Pair(self.im, self.re)


@atomic
def fft(
    graph: gf.Graph,
    program: gf.Sequence,
    re: gf.Tensor,
    im: gf.Tensor | float = 0,
    axis: int | Sequence[int] | None = -1,
    inverse: bool = False,
    norm: str = "backward",
    out: Outs = None,
    name: str = "fft",
) -> tuple[gf.Tensor, gf.Tensor]:
    """The real and imaginary parts of `np.fft.fftn(re + 1j * im)`, or of `ifftn`, along an axis, several, or all."""
    check_op("fft", graph, program)
    re = as_tensor(graph, "fft's re", re)
    if re.dtype not in (np.float32, np.float64):
        raise gf.GraphError(f"fft's re must be a tensor of float32 or float64, not {re!r}. Cast it first.")
    z, axes, shape = _Pair(re, operand(graph, "fft's im", im, re.shape, re.dtype)), as_axes("fft", re, axis), re.shape
    if not all(shape[each] for each in axes):
        raise gf.GraphError(f"fft cannot transform an empty axis of {re!r}.")
    scale = scale_of(math.prod(shape[each] for each in axes), norm, inverse)
    if not re.size:
        z = _Pair(*(spread(graph, re.dtype, shape, name) for _ in z))
    else:
        steps, z = _Steps(graph, program, name), z.swapped() if inverse else z
        # The last axis comes last, so that the result is left in whole rows.
        views = [(math.prod(shape[:a]), shape[a], math.prod(shape[a + 1 :])) for a in axes if shape[a] > 1]
        *earlier, last = views or [(re.size, 1, 1)]
        for view in earlier:
            with graph.scope("", temporary=True):
                z = steps.transform(z.reshape(*view))
        z = steps.transform(z.reshape(*last), scale, in_runs=True).reshape(*shape)
        z = z.swapped() if inverse else z
    real, imaginary = delivered("fft", program, out, *z)
    return real, imaginary


def scale_of(size: int, norm: str, inverse: bool) -> float:
    """What a transform of that many elements is multiplied by."""
    if not isinstance(norm, str) or norm not in _NORMS:
        raise gf.GraphError(f"An FFT's norm must be 'backward', 'ortho' or 'forward', not {norm!r}.")
    return float(size ** -_NORMS[norm][bool(inverse)])


class _Steps(NamedTuple):
    graph: gf.Graph
    program: gf.Sequence
    name: str

    def transform(self, z: _Pair, scale: float = 1, in_runs: bool = False) -> _Pair:
        """Into new row-major variables. With `in_runs` a tile holds runs of them, and never columns."""
        outer, n, inner = z.re.shape
        if not is_smooth(n):
            return self._bluestein(z, scale)
        *earlier, _ = plan_passes(self.graph, (outer, n, inner), z.re.dtype, in_runs)
        for rows in earlier:
            z = self._columns_and_turn(z, rows)
        return self._whole_lines(z, scale, in_runs).reshape(outer, n, inner)

    def _whole_lines(self, z: _Pair, scale: float = 1, in_runs: bool = False, by: _Pair | None = None) -> _Pair:
        """Each tile fetches some lines, transforms them, and multiplies the results `by` a tensor of their shape."""
        graph, dtype, (outer, n, inner) = self.graph, z.re.dtype, z.re.shape
        blocks, count = plan_blocks(graph, (outer, n, inner), dtype, by is not None), graph.target.num_tiles
        graph.record_slack("fft", blocks.cycles, blocks.best)
        (starts, stops), tiles = blocks.bounds(), np.arange(blocks.vertices) % count
        result = _Pair(*(graph.add_variable(dtype, z.re.shape, f"{self.name}/{part}") for part in _Pair._fields))
        for part in result:
            if in_runs and blocks.is_narrow:
                graph.map_linearly(part)
            else:
                graph.set_tile_mapping(part.slices(starts, stops, (0, 2)), tiles)
        table = graph.add_constant(codelets.twiddles(n).astype(dtype), f"{self.name}/twiddles")
        graph.map_linearly(table)
        cut = {"re": z.re, "im": z.im, "out_re": result.re, "out_im": result.im}
        cut |= {"by_re": by.re, "by_im": by.im} if by else {}
        none = gf.shared(result.re[:0])
        shared = {"table": gf.shared(table), "scale": scale, "work": (2, blocks.scratch), "by_re": none, "by_im": none}
        for first in range(0, len(tiles), count):
            own = np.s_[first : first + count]
            fields = shared | {field: t.slices(starts[:, own], stops[:, own], (0, 2)) for field, t in cut.items()}
            self.program.add(superstep(graph, self.name, codelets.transform(dtype), tiles[own], **fields))
        return result

    def _columns_and_turn(self, z: _Pair, rows: int) -> _Pair:
        """Three of the four steps, on each line as a matrix: transforms down its columns, twiddle factors, and a
        transposition, which is only a view. What remains is to transform the shorter lines of that view."""
        graph, (outer, n, inner) = self.graph, z.re.shape
        columns = n // rows
        factors = self._constants(codelets.roots(np.outer(range(rows), range(columns)), n), z.re.dtype)
        shape = outer, rows, columns * inner
        # Where a lone line's columns are transformed, so that its factors never move.
        width = plan_blocks(graph, shape, z.re.dtype, multiplied=True).columns
        for part in factors:
            graph.set_tile_mapping(part, np.arange(columns) * inner // width % graph.target.num_tiles)
        by = _Pair(*(part[:, :, None].broadcast_to((outer, rows, columns, inner)) for part in factors))
        with graph.scope("", temporary=True):
            z = self._whole_lines(z.reshape(*shape), by=by.reshape(*shape))
        z = _Pair(*(part.reshape(outer, rows, columns, inner).transpose(0, 2, 1, 3) for part in z))
        return z.reshape(outer, columns, rows * inner)

    def _bluestein(self, z: _Pair, scale: float) -> _Pair:
        """A convolution with a chirp, by two transforms of a longer length that has only small factors."""
        graph, (outer, n, inner) = self.graph, z.re.shape
        length, chirp = padded_length(2 * n - 1), codelets.roots(np.arange(n) ** 2, 2 * n)
        kernel = np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()
        zeros = constant(graph, 0, z.re.dtype).broadcast_to((outer, length - n, inner))
        with graph.scope("", temporary=True):
            z = _Pair(*(gf.concat([part, zeros], 1) for part in self._multiplied(z, chirp)))
            # The kernel's spectrum depends only on n, so it is a constant as the twiddle factors are.
            z = self._multiplied(self.transform(z, in_runs=True), np.fft.fft(kernel).astype(np.complex128))
            z = self.transform(z.swapped(), in_runs=True).swapped()
        return self._multiplied(_Pair(z.re[:, :n], z.im[:, :n]), chirp * (scale / length))

    def _multiplied(self, z: _Pair, factors: NDArray[np.complex128]) -> _Pair:
        """Each line times the same factors."""
        graph, by = self.graph, self._constants(factors[:, None], z.re.dtype)
        result = _Pair(*(spread(graph, z.re.dtype, z.re.shape, f"{self.name}/{part}") for part in _Pair._fields))
        for part in by:
            graph.map_linearly(part)
        name = f"{self.name}/chirp"
        elementwise(graph, self.program, lambda x, y, c, s: x * c - y * s, *z, *by, out=result.re, name=name)
        elementwise(graph, self.program, lambda x, y, c, s: x * s + y * c, *z, *by, out=result.im, name=name)
        return result

    def _constants(self, values: NDArray[np.complex128], dtype: np.dtype) -> _Pair:
        name = f"{self.name}/twiddles"
        return _Pair(*(self.graph.add_constant(part.astype(dtype), name) for part in (values.real, values.imag)))
