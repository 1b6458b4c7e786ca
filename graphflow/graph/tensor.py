"""Tensors, which are views and never data, and the other things that a vertex field can be connected to."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphflow.dtypes import as_dtype
from graphflow.errors import GraphError, GraphIndexError
from graphflow.graph.clones import storage_axes
from graphflow.graph.strided import Shape, View, as_axis, as_shape, concatenated, picked_rows
from graphflow.graph.views import Views
from graphflow.regions.arrays import Ints, ints, starts_of


class Tensor:
    """A view of variables and constants, shaped and indexed like a NumPy array. Get one from a `Graph`."""

    __slots__ = ("_view",)

    def __init__(self, view: View) -> None:
        self._view = view

    @property
    def shape(self) -> Shape:
        return self._view.shape

    @property
    def dtype(self) -> np.dtype:
        return self._view.dtype

    @property
    def ndim(self) -> int:
        return len(self._view.shape)

    @property
    def size(self) -> int:
        return math.prod(self._view.shape)

    @property
    def is_constant(self) -> bool:
        """Whether it is a view only of constants."""
        return all(variable.constant for variable in self._view.base.variables)

    @property
    def is_broadcast(self) -> bool:
        """Whether it repeats the same elements along some axis, as the result of `broadcast_to` does."""
        return any(size > 1 and not stride for size, stride in zip(self.shape, self._view.strides, strict=True))

    @property
    def is_parallel_writeable(self) -> bool:
        """Whether it has no element of a constant, and none twice."""
        if not self.size:
            return True
        boxes = Views.of([self._view]).boxes()
        constants = [variable.index for variable in self._view.base.variables if variable.constant]
        covered = replace(boxes, item=boxes.space).intervals().union().size.sum()
        return bool(covered == self.size * self.dtype.itemsize and not np.isin(boxes.space, constants).any())

    @property
    def is_contiguous(self) -> bool:
        """Whether its elements, in row-major order, are one stretch of one variable."""
        if not self.size:
            return True
        boxes = Views.of([self._view]).boxes().simplified()
        return bool(len(boxes) == 1 and boxes.shape[0, -1] == boxes.size[0] and boxes.strides[0, -1] == 1)

    @property
    def storage_order(self) -> tuple[int, ...]:
        """The axes from the widest stride to the narrowest: (1, 0) for the transpose of a matrix."""
        return tuple(storage_axes(self._view))

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d tensor has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Tensor:
        return Tensor(self._view.indexed(index))

    def __repr__(self) -> str:
        names = [repr(variable.name) for variable in self._view.base.variables]
        return f"<Tensor {self.dtype}{list(self.shape)} of {', '.join(names[:3])}{', ...' * (len(names) > 3)}>"

    def __bool__(self) -> NoReturn:
        raise GraphError(f"{self!r} has no value while the graph is built. Branch on it with gf.If.")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise GraphError(f"{self!r} is a view and holds no data. Get its values with engine.read(tensor).")

    def _no_arithmetic(self, other: object) -> NoReturn:
        raise GraphError(f"{self!r} is a view, and has no operators. Compute with a codelet or a graphflow.host op.")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __matmul__ = _no_arithmetic

    def may_share_memory(self, other: Tensor) -> bool:
        """Whether the two are views of the same variable, even if of different parts."""
        return not set(self._view.base.variables).isdisjoint(view_of(other, "The argument").base.variables)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """The same elements in row-major order under another shape, in which one size may be -1."""
        sizes = as_shape(shape[0] if len(shape) == 1 else shape, unknown=True)
        known = math.prod(n for n in sizes if n != -1)
        if sizes.count(-1) == 1 and known and self.size % known == 0:
            sizes = tuple(self.size // known if n == -1 else n for n in sizes)
        if -1 in sizes or math.prod(sizes) != self.size:
            raise GraphError(f"{self!r} has {self.size:,} elements and cannot take the shape {sizes}.")
        return Tensor(self._view.reshaped(sizes))

    def flatten(self) -> Tensor:
        return Tensor(self._view.reshaped((self.size,)))

    def transpose(self, *axes: int | Sequence[int] | None) -> Tensor:
        """The axes in the given order; by default, reversed."""
        given: Any = axes[0] if len(axes) == 1 and not isinstance(axes[0], int | np.integer) else axes or None
        order = list(range(self.ndim))[::-1] if given is None else [as_axis(axis, self.ndim) for axis in given]
        if sorted(order) != list(range(self.ndim)):
            raise GraphError(f"The axes {tuple(given)} do not name each of the {self.ndim} axes of {self!r} once.")
        return Tensor(self._view.permuted(order))

    def broadcast_to(self, shape: int | Sequence[int]) -> Tensor:
        sizes, view = as_shape(shape), self._view
        added = len(sizes) - self.ndim
        if added < 0 or any(old not in (1, new) for old, new in zip(self.shape, sizes[added:], strict=True)):
            raise GraphError(f"{self!r} does not broadcast to the shape {sizes}.")
        strides = (0,) * added + tuple(0 if n == 1 else s for n, s in zip(view.shape, view.strides, strict=True))
        return Tensor(view._replace(shape=sizes, strides=strides))

    def reindex(self, shape: Sequence[int], matrix: ArrayLike, origin: ArrayLike) -> Tensor:
        """The view of that shape whose element i is `self[origin + matrix @ i]`: a window, a diagonal and so on."""
        sizes, steps, first = as_shape(shape), _integers(matrix, "reindex"), _integers(origin, "reindex")
        if (
            steps.size != self.ndim * len(sizes)
            or (steps.size and steps.shape[0] != self.ndim)
            or first.shape != (self.ndim,)
        ):
            raise GraphError(f"reindex takes a matrix of {self.ndim} × {len(sizes)} and an origin of {self.ndim}.")
        if 0 in sizes:
            return Tensor(View.packed(self._view.base, sizes, self.dtype))
        steps = steps.reshape(self.ndim, len(sizes))
        spans = steps.astype(object) * [size - 1 for size in sizes]
        low, high = first + np.minimum(spans, 0).sum(axis=1), first + np.maximum(spans, 0).sum(axis=1)
        if (low < 0).any() or (high >= self.shape).any():
            raise GraphIndexError(f"reindex reaches from {low.tolist()} to {high.tolist()}, which is outside {self!r}.")
        view, strides = self._view, ints(self._view.strides)
        return Tensor(
            view._replace(
                offset=view.offset + int(strides @ first), shape=sizes, strides=tuple((strides @ steps).tolist())
            )
        )

    def view(self, dtype: DTypeLike) -> Tensor:
        """The same bytes as another dtype. If its size differs, the last axis grows or shrinks to match."""
        view, new = self._view, as_dtype(dtype)
        old_size = self.dtype.itemsize
        if new.itemsize == old_size:
            return Tensor(view._replace(dtype=new))
        if not self.shape or self.shape[-1] * old_size % new.itemsize:
            raise GraphError(f"The last axis of {self!r} does not hold a whole number of {new} elements.")
        if view.strides[-1] != old_size and self.shape[-1] > 1 and self.size:
            view = view.repacked()
        shape = (*self.shape[:-1], self.shape[-1] * old_size // new.itemsize)
        return Tensor(view._replace(shape=shape, strides=(*view.strides[:-1], new.itemsize), dtype=new))

    def split(self, cuts: ArrayLike, axis: int = 0) -> Sequence[Tensor]:
        """As `np.split`: that many equal parts, or the parts between these indices."""
        length = self.shape[as_axis(axis, self.ndim)]
        at = _integers(cuts, "split")
        if not at.ndim:
            if at <= 0 or length % at:
                raise GraphError(f"An axis of size {length:,} does not split into {at} equal parts.")
            at = np.arange(1, int(at)) * (length // at)
        return self.slices(np.append(0, at), np.append(at, length), axis)

    def slices(self, starts: ArrayLike, stops: ArrayLike, axis: int | Sequence[int] = 0) -> Sequence[Tensor]:
        """`[t[a:b] for a, b in zip(starts, stops)]` along `axis`, at no cost for each slice. They may overlap.

        With a tuple of axes, `starts` and `stops` have a list for each, and the slices are blocks.
        """
        several = isinstance(axis, Sequence)
        axes = [as_axis(each, self.ndim) for each in (axis if isinstance(axis, Sequence) else [axis])]
        ends = [_integers(values, "slices") for values in (starts, stops)]
        if (
            ends[0].shape != ends[1].shape
            or ends[0].ndim != 1 + several
            or (several and len(ends[0]) != len(set(axes)))
        ):
            wanted = "lists of one length" + f" for each of {len(axes)} different axes" * several
            raise GraphError(f"slices takes two {wanted}, not shapes {ends[0].shape} and {ends[1].shape}.")
        table = Views.copies(self._view, ends[0].shape[-1])
        for each, first, last in zip(axes, *map(np.atleast_2d, ends), strict=True):
            length = self.shape[each]
            start, stop = _within(first, length), _within(last, length)
            table.narrow(each, start, np.maximum(start, stop))
        return TensorList(table)

    def only(self, indices: ArrayLike | slice | tuple[Any, ...] | Footprint) -> Footprint:
        """This tensor for an `Input`, with the promise that the codelet reads only these flat indices, or only what an
        index with slices picks out, such as `np.s_[:, 2:4]` or `np.s_[rows, :]`. Another tensor's footprint stands for
        its flat indices."""
        if isinstance(indices, Footprint):
            if indices._block or indices._tensor.size != self.size:
                raise GraphIndexError(f"only takes a footprint of flat indices among {self.size:,}, not {indices!r}.")
            return Footprint(self, indices._start, indices._stop)
        items = indices if isinstance(indices, tuple) else (indices,)
        sliced = [isinstance(item, slice) or item is Ellipsis for item in items]
        if items and all(sliced):
            return Footprint(
                self, ints([]), ints([]), View.packed(self._view.base, self.shape, self.dtype).indexed(items)
            )
        if any(sliced):
            flat, run = picked_rows(self.shape, items)
        else:
            flat, run = _integers(cast(ArrayLike, indices), "only").ravel(), 1
        if (flat[1:] < flat[:-1]).any():
            flat = np.sort(flat)
        if len(flat) and (flat[0] < 0 or flat[-1] >= self.size):
            bad = flat[0] if flat[0] < 0 else flat[-1]
            raise GraphIndexError(f"The footprint index {bad:,} is outside {self!r}. Flat indices count from 0.")
        last = np.flatnonzero(flat[1:] - flat[:-1] > 1)
        start, stop = np.concatenate([flat[:1], flat[last + 1]]), np.concatenate([flat[last], flat[-1:]]) + 1
        return Footprint(self, start * run, stop * run)

    def only_slices(self, starts: ArrayLike, stops: ArrayLike, axis: int | Sequence[int] = 0) -> Sequence[Footprint]:
        """A footprint for each of the blocks that `slices` would give, at no cost for each."""
        blocks = Tensor(View.packed(self._view.base, self.shape, self.dtype)).slices(starts, stops, axis)
        return FootprintList(self, cast(TensorList, blocks)._views)

    def only_on_demand(self, supply: Callable[[range], Sequence[ArrayLike]]) -> OnDemand:
        """This tensor for an `Input` of `add_vertices`, with footprints that each MPI rank asks for only for its own.

        `supply(tiles)` gives the flat indices for each of that call's vertices that is on those tiles, in order.
        """
        return OnDemand(self, supply)


class TensorList(Sequence[Tensor]):
    """A list of tensors that makes each one only when it is asked for."""

    def __init__(self, views: Views) -> None:
        self._views = views

    def __len__(self) -> int:
        return len(self._views)

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice) -> TensorList: ...
    def __getitem__(self, index: int | slice) -> Tensor | TensorList:
        if isinstance(index, slice):
            return TensorList(self._views[index])
        return Tensor(self._views.view(range(len(self))[index]))

    def __add__(self, other: Iterable[Tensor]) -> list[Tensor]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Tensor]) -> list[Tensor]:
        return [*other, *self]

    def __repr__(self) -> str:
        return f"<list of {len(self):,} {self._views.dtype} tensors>"


class Jagged(Sequence[Sequence[Tensor]]):
    """What `jagged` returns."""

    def __init__(self, tensors: Sequence[Tensor], counts: Ints) -> None:
        self._tensors, self._cuts = tensors, starts_of(counts)

    def __len__(self) -> int:
        return len(self._cuts) - 1

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        return self._tensors[int(self._cuts[chosen]) : int(self._cuts[chosen + 1])]


@dataclass(frozen=True, eq=False, repr=False)
class Footprint:
    """What `tensor.only(indices)` returns."""

    _tensor: Tensor
    #: Either runs of flat indices, or a view of the tensor's packed bytes.
    _start: Ints
    _stop: Ints
    _block: View | None = None

    def __repr__(self) -> str:
        size = math.prod(self._block.shape) if self._block else int((self._stop - self._start).sum())
        return f"<{size:,} elements of {self._tensor!r}>"


class FootprintList(Sequence[Footprint]):
    """What `tensor.only_slices` returns. The blocks are views of the tensor's packed bytes."""

    def __init__(self, tensor: Tensor, blocks: Views) -> None:
        self._tensor, self._blocks = tensor, blocks

    def __len__(self) -> int:
        return len(self._blocks)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return FootprintList(self._tensor, self._blocks[index])
        return Footprint(self._tensor, ints([]), ints([]), self._blocks.view(range(len(self))[index]))


@dataclass(frozen=True, eq=False)
class OnDemand:
    """What `tensor.only_on_demand(supply)` returns."""

    _tensor: Tensor
    _supply: Callable[[range], Sequence[ArrayLike]]


@dataclass(frozen=True, eq=False)
class Shared:
    """What `shared(value)` returns."""

    value: Any


def shared(value: Any) -> Shared:
    """Marks a field of `add_vertices` as the same for every vertex."""
    return value if isinstance(value, Shared) else Shared(value)


def jagged(tensors: Sequence[Tensor], counts: ArrayLike) -> Sequence[Sequence[Tensor]]:
    """The tensors in consecutive lists of these lengths, or of this one length, for a `list[...]` field of
    `add_vertices`. If they come from `slices` or `split`, it costs nothing for each list."""
    sizes = _integers(counts, "jagged")
    if not sizes.ndim and sizes > 0:
        sizes = np.full(len(tensors) // sizes, sizes)
    if sizes.ndim != 1 or (sizes < 0).any() or sizes.sum() != len(tensors):
        raise GraphError(f"jagged cannot cut {len(tensors):,} tensors into lists of length {counts!r}.")
    return Jagged(tensors, sizes)


def concat(tensors: Iterable[Tensor], axis: int = 0) -> Tensor:
    """A view of the tensors one after another along an existing axis."""
    views = [view_of(tensor, "Each item of concat") for tensor in tensors]
    if not views:
        raise GraphError("concat needs at least one tensor.")
    first = views[0]
    axis = as_axis(axis, len(first.shape))
    for view in views:
        others_agree = all(a == b for i, (a, b) in enumerate(zip(view.shape, first.shape, strict=False)) if i != axis)
        if view.dtype != first.dtype or len(view.shape) != len(first.shape) or not others_agree:
            raise GraphError(
                f"concat cannot join {Tensor(first)!r} and {Tensor(view)!r}: "
                f"they must agree in dtype and in every axis but {axis}."
            )
        if view.base.owner is not first.base.owner:
            raise GraphError(
                f"concat cannot join {Tensor(first)!r} and {Tensor(view)!r}: they are of different graphs."
            )
    return Tensor(concatenated(views, axis))


def view_of(tensor: object, what: str, owner: object = None) -> View:
    """The view behind a user's argument, which must be a tensor, and of the graph `owner` if that is given."""
    if not isinstance(tensor, Tensor):
        hint = " Put data in the graph with graph.add_constant." if isinstance(tensor, np.ndarray) else ""
        raise GraphError(f"{what} must be a tensor, not {type(tensor).__name__}.{hint}")
    if owner is not None and tensor._view.base.owner is not owner:
        raise GraphError(f"{what} is {tensor!r}, which belongs to another graph.")
    return tensor._view


def _within(ends: Ints, length: int) -> Ints:
    """The ends of slices, as Python takes them."""
    if ends.view(np.uint64).max(initial=0) <= length:
        return ends
    return np.clip(np.where(ends < 0, ends + length, ends), 0, length)


def _integers(values: ArrayLike, method: str) -> Ints:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise GraphIndexError(f"{method} takes integers, not {array.dtype} values.")
    return ints(array)
