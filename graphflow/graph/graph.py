"""The graph: variables, their tiles, and the vertices that work on them."""

from __future__ import annotations

import copy
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphflow.codelet.definition import Codelet
from graphflow.dtypes import as_dtype, cast_within_kind, fitted, refuse_masked
from graphflow.errors import GraphError, MappingError
from graphflow.graph import programs, wiring
from graphflow.graph.clones import as_stored, permuted_variable, stored_like
from graphflow.graph.contents import Contents
from graphflow.graph.mapping import MIN_TILE_BYTES, linear_cuts
from graphflow.graph.storage import Variable
from graphflow.graph.streams import Channel, InputStream, OutputStream, RemoteBuffer
from graphflow.graph.strided import Shape, View, as_shape
from graphflow.graph.tensor import OnDemand, Tensor, TensorList, view_of
from graphflow.graph.vertices import ComputeSet
from graphflow.mpi.ranks import Ranks
from graphflow.regions.arrays import Array, Ints, ints, run_starts, starts_of
from graphflow.regions.buffers import aligned_copy
from graphflow.regions.intervals import Intervals
from graphflow.regions.owners import UNMAPPED
from graphflow.source import Remark, SourceLine, caller, open_scope, stated_source
from graphflow.target import Target

if TYPE_CHECKING:
    import networkx

#: The most that the variables of one graph may hold in all, so that a tile and a byte share one 64-bit integer.
MAX_BYTES = 1 << 40

C = TypeVar("C", bound=Channel)


class Graph:
    """Tensors mapped to the tiles of a target, and compute sets of vertices that work on them.

    An op's plan may cost the fraction `host_slack` more modelled cycles than the best that its planner knows, in order
    to simulate faster. 0 gives the chip's best plan, and `math.inf` the host's.
    """

    def __init__(self, target: Target | None = None, host_slack: float = 0.1) -> None:
        target = _default_target() if target is None else target
        if not isinstance(target, Target):
            raise GraphError(f"Graph takes a Target, such as gf.Target.mk2(), not {target!r}.")
        if not isinstance(host_slack, int | float | np.integer | np.floating) or not host_slack >= 0:
            raise GraphError(f"host_slack is a fraction from 0 up, such as 0.1 or math.inf, not {host_slack!r}.")
        self._contents = Contents(target)
        self._target, self._host_slack = target, float(host_slack)
        self._tiles = range(target.num_tiles)

    @property
    def target(self) -> Target:
        return self._target

    @property
    def host_slack(self) -> float:
        return self._host_slack

    # What an op tells the profile

    def record_slack(self, op: str, cycles: float, best: float) -> None:
        """Says that the plan for `op` takes those modelled cycles, where its planner knew one of `best`."""
        if cycles > best > 0:
            self._contents.slack_taken.append((str(op), float(cycles / best - 1)))

    def record_host_io(self, inputs: Sequence[Tensor | RemoteBuffer] = (), outputs: Sequence[Tensor] = ()) -> None:
        """Says that the host writes `inputs` before each run and reads `outputs` after it, for `profile.host_io`.

        Each is one transfer, to or from the tiles that it is mapped to now. A remote buffer counts if it is in DRAM.
        """
        contents, moved = self._contents, []
        if not isinstance(inputs, Sequence) or not isinstance(outputs, Sequence):
            raise GraphError("record_host_io takes a list of input tensors and a list of output tensors.")
        for inward, t in [(True, t) for t in inputs] + [(False, t) for t in outputs]:
            if isinstance(t, RemoteBuffer):
                moved += [(inward, t.rows * t.size * t.dtype.itemsize, 0)] * bool(contents.target.dram_channels)
                continue
            runs = contents.mapping.in_storage_order(as_stored([self._view(t)], contents.memo)[0])
            if t.size:
                on_tile = int(np.bincount(runs.item - runs.item.min(), runs.size).max())
                moved.append((inward, t.size * t.dtype.itemsize, on_tile * t.dtype.itemsize))
        before = contents.host_io
        contents.host_io += tuple(moved)
        contents.if_undone(lambda: setattr(contents, "host_io", before))

    def add_caveat(self, caveat: str) -> None:
        """A sentence for the `caveats` of every profile of the graph."""
        contents, before = self._contents, self._contents.caveats
        contents.caveats += (str(caveat),)
        contents.if_undone(lambda: setattr(contents, "caveats", before))

    def add_finding(
        self, compute_set: ComputeSet, kind: str, message: str, remedy: str, source: tuple[str, int] | None = None
    ) -> None:
        """A finding for the profile of any program that runs the compute set, with its compute cycles at stake."""
        if not isinstance(compute_set, ComputeSet) or compute_set._owner is not self._contents.owner:
            raise GraphError(f"add_finding takes a compute set of this graph, not {compute_set!r}.")
        remark = Remark(str(kind), str(message), str(remedy), SourceLine(*source) if source else caller())
        compute_set._remarks.append(remark)
        self._contents.if_undone(compute_set._remarks.pop)

    # Data

    def add_variable(
        self, dtype: DTypeLike, shape: int | Sequence[int], name: str = "", temporary: bool = False
    ) -> Tensor:
        """A variable that starts at zero. A temporary starts undefined in each run, has no host access, and shares
        memory with temporaries that are not live at the same time."""
        variable = self._add(as_dtype(dtype), as_shape(shape), name, temporary)
        return Tensor(View.packed(variable, variable.shape, variable.dtype))

    def add_constant(self, array: ArrayLike, name: str = "", dtype: DTypeLike | None = None) -> Tensor:
        """A read-only copy of `array`. Like a variable, it has to be mapped."""
        data = np.asarray(array)
        refuse_masked(array, "A constant")
        data = cast_within_kind(data, as_dtype(data.dtype.newbyteorder("=") if dtype is None else dtype), "A constant")
        variable = self._add(data.dtype, data.shape, name, data=aligned_copy(data))
        return Tensor(View.packed(variable, variable.shape, variable.dtype))

    def add_constant_on_demand(
        self, dtype: DTypeLike, shape: int | Sequence[int], supply: Callable[[range], ArrayLike], name: str = ""
    ) -> Tensor:
        """A constant of which each engine, and so each MPI rank, asks only for its own part.

        `supply(tiles)` gives the elements that are mapped to that range of tiles, in row-major order.
        """
        variable = self._add(as_dtype(dtype), as_shape(shape), name, supply=self._on_own_tiles(supply))
        return Tensor(View.packed(variable, variable.shape, variable.dtype))

    def set_initial_value(self, t: Tensor, array: ArrayLike) -> None:
        """What `t` holds when an engine is made, in place of zeros."""
        view = self._view(t)
        for variable in view.base.variables:
            if variable.constant or variable.index in self._contents.temporaries:
                kind = "" if variable.constant else ", a temporary,"
                raise GraphError(f"{variable}{kind} cannot have an initial value. Use an ordinary variable.")
        values = cast_within_kind(array, t.dtype, t).copy()
        self._contents.initial_values.append((view, fitted(values, t.dtype, t.shape, t)))

    def clone(self, t: Tensor, dtype: DTypeLike | None = None, name: str = "", temporary: bool = False) -> Tensor:
        """A new variable with the shape, mapping and storage order of `t`."""
        view = self._view(t)
        new_dtype = view.dtype if dtype is None else as_dtype(dtype)
        name = name or view.base.variables[0].name.rpartition("/")[2] + "_clone"
        new = stored_like(view, lambda shape: self._add(new_dtype, shape, name, temporary), self._contents.memo)
        self._contents.mapping.assign_like(new, view)
        return Tensor(new)

    def as_stored(self, t: Tensor) -> Tensor | None:
        """The elements of `t`, flat and in their order in memory, or None unless it has each of one variable's once."""
        view = permuted_variable(self._view(t), self._contents.memo)
        return None if view is None else Tensor(view)

    def keep(self, t: Tensor) -> Tensor:
        """Makes the variables behind `t` ordinary ones if they were temporary, and returns `t`."""
        temporaries = self._contents.temporaries
        kept = temporaries & {variable.index for variable in self._view(t).base.variables}
        temporaries -= kept
        self._contents.if_undone(partial(temporaries.update, kept))
        return t

    # Mapping

    def set_tile_mapping(self, t: Tensor | Sequence[Tensor], tile: ArrayLike) -> None:
        """Puts `t` on one tile, or on an array of tiles that broadcasts to it. The last call wins.

        A list of tensors, such as `t.split` gives, takes one tile for each.
        """
        mapping = self._contents.mapping
        if isinstance(t, Sequence):
            tiles = self._broadcast_tiles(tile, (len(t),), t).copy()
            if isinstance(t, TensorList) and len(t):
                self._view(t[0])
                mapping.assign(t._views, tiles)
            else:
                for index, item in enumerate(t):
                    mapping.assign(self._view(item), tiles[index : index + 1])
        elif isinstance(tile, int | np.integer):
            mapping.assign(self._view(t), ints([self._tile(tile)]))
        else:
            mapping.assign_each(self._view(t), self._broadcast_tiles(tile, t.shape, t))

    def map_linearly(self, t: Tensor, *, grain: int | None = None, min_elements: int | None = None) -> None:
        """Spreads `t` over the first tiles in row-major order, by Poplar's rule.

        Each tile gets whole grains (by default one vector) and at least `min_elements` (by default 128 bytes).
        """
        itemsize = self._view(t).dtype.itemsize
        grain = max(1, self._target.vector_bytes // itemsize) if grain is None else grain
        if not isinstance(grain, int | np.integer) or grain < 1:
            raise GraphError(f"map_linearly's grain must be a positive integer, not {grain!r}.")
        least = MIN_TILE_BYTES // itemsize if min_elements is None else min_elements
        cuts = linear_cuts(t.size, len(self._tiles), grain, least)
        self.set_tile_mapping(t.flatten().slices(cuts[:-1], cuts[1:]), np.arange(len(cuts) - 1))

    def get_tile_mapping(self, t: Tensor) -> Ints:
        """The tile of every element, or -1 where it has none among this graph's."""
        runs = self._runs(t)
        return np.repeat(runs.label, runs.size).reshape(t.shape)

    def get_tile_intervals(self, t: Tensor) -> tuple[Ints, Ints, Ints]:
        """`(tiles, starts, stops)`: flat elements `starts[i]` up to `stops[i]` of `t` are on `tiles[i]`, or on none
        if that is -1. The runs are in order, and as long as they can be."""
        runs = self._runs(t)
        return runs.label, runs.start.copy(), runs.stop.copy()

    def get_tile_blocks(self, t: Tensor) -> tuple[Ints, Ints, Ints] | None:
        """`(tiles, starts, stops)`: the block of `t` from the index `starts[i]` up to `stops[i]` is on `tiles[i]`, or
        on none if that is -1. They are in no order. None if `t` is dealt out in strides, which make no blocks."""
        blocks = self._contents.mapping.blocks(self._view(t))
        return blocks and (self._own_tiles(blocks[0]), blocks[1].copy(), blocks[2].copy())

    def get_tile_regions(self, t: Tensor) -> dict[int, Sequence[Tensor]]:
        """For each tile that holds some of `t`, its pieces as 1-d views, in row-major order."""
        runs = self._runs(t)
        runs = runs[runs.label != UNMAPPED].sorted_by_label()
        pieces = t.flatten().slices(runs.start, runs.stop)
        first = run_starts(runs.label).tolist()
        return {int(runs.label[a]): pieces[a:b] for a, b in zip(first, [*first[1:], len(runs)], strict=False)}

    def split_by_tile(self, t: Tensor, *others: Tensor) -> tuple[Ints, list[Sequence[Tensor]]]:
        """`(tiles, [pieces, *other_pieces])`: `pieces[i]` is all of `t` that is on `tiles[i]` (-1 for none), as one
        1-d view in storage order. The others, which have the shape of `t`, are cut into the matching elements."""
        views = [self._view(tensor) for tensor in (t, *others)]
        if different := [other for other in others if other.shape != t.shape]:
            raise GraphError(f"split_by_tile takes tensors of one shape, not {t!r} and {different[0]!r}.")
        views = as_stored(views, self._contents.memo)
        runs = self._contents.mapping.in_storage_order(views[0])
        first = run_starts(runs.item)
        cuts = starts_of(runs.size)[np.append(first, len(runs))]
        ordered = [Tensor(view.boxes(runs.position, runs.shape, runs.steps)) for view in views]
        return self._own_tiles(runs.item[first]), [tensor.slices(cuts[:-1], cuts[1:]) for tensor in ordered]

    # Work

    @property
    def compute_sets(self) -> tuple[ComputeSet, ...]:
        """In the order that they were added."""
        return tuple(self._contents.compute_sets)

    def add_compute_set(self, name: str = "") -> ComputeSet:
        sets = self._contents.compute_sets
        sets.append(ComputeSet(self._contents.owner, self._name(name, f"compute_set{len(sets)}"), caller()))
        return sets[-1]

    def add_vertex(self, cs: ComputeSet, codelet: Codelet, /, tile: int, **fields: Any) -> None:
        """One call of `codelet` on `tile`, with a tensor, number or scratch shape for each of its fields."""
        wiring.add_vertex(self._growing(cs), codelet, self._tile(tile), fields)

    def add_vertices(self, cs: ComputeSet, codelet: Codelet, /, tiles: ArrayLike, **fields: Any) -> None:
        """One vertex for each entry of `tiles`.

        A field is a tensor whose first axis runs over the vertices, a sequence with an item for each, or one thing
        for all: `gf.shared(t)`, a footprint, a 0-d tensor, a number, or a scratch shape as a tuple.
        """
        if np.ndim(tiles) != 1:
            raise GraphError(f"add_vertices takes a list of tiles, one for each vertex, not {tiles!r}.")
        for name, value in fields.items():
            if isinstance(value, OnDemand):
                fields[name] = replace(value, _supply=self._on_own_tiles(value._supply))
        wiring.add_vertices(self._growing(cs), codelet, self._tile_array(tiles), fields)

    # Outside

    def add_input_stream(self, name: str, dtype: DTypeLike, shape: int | Sequence[int]) -> InputStream:
        """A stream from the host. Its name is kept as given, whatever the scope."""
        return self._add_channel(InputStream(name, as_dtype(dtype), as_shape(shape), self._contents.owner))

    def add_output_stream(self, name: str, dtype: DTypeLike, shape: int | Sequence[int]) -> OutputStream:
        """A stream to the host. Its name is kept as given, whatever the scope."""
        return self._add_channel(OutputStream(name, as_dtype(dtype), as_shape(shape), self._contents.owner))

    def add_remote_buffer(self, name: str, dtype: DTypeLike, row_shape: int | Sequence[int], rows: int) -> RemoteBuffer:
        """Host memory that starts at zero, and that a program copies to and from a row at a time."""
        if not isinstance(rows, int | np.integer) or rows < 0:
            raise GraphError(f"A remote buffer's rows must be a non-negative integer, not {rows!r}.")
        owner = self._contents.owner
        return self._add_channel(RemoteBuffer(name, as_dtype(dtype), as_shape(row_shape), owner, int(rows)))

    # Structure

    def on_tiles(self, tiles: range) -> Graph:
        """This graph seen through a range of its tiles, which are renumbered from 0."""
        if not isinstance(tiles, range) or not tiles or tiles.step < 0:
            raise GraphError(f"on_tiles takes a non-empty, ascending range of tiles, not {tiles!r}.")
        view = copy.copy(self)
        view._tiles = range(self._tile(tiles[0]), self._tile(tiles[-1]) + 1, self._tiles.step * tiles.step)
        view._target = _part_of(self._contents.target, len(tiles))
        return view

    @contextmanager
    def scope(self, name: str, temporary: bool = False, *, source: tuple[str, int] | None = None) -> Iterator[None]:
        """Prefixes `name/` to the variables and compute sets made inside, and can make the variables temporary.

        A front end can give the `(file, line)` that errors and profiles should name for what is made inside.
        """
        contents = self._contents
        outer = contents.prefix, contents.all_temporary
        contents.prefix += f"{name}/" if name else ""
        contents.all_temporary |= bool(temporary)
        opened = open_scope.set(contents.prefix)
        stated = stated_source.set(SourceLine(*source) if source else stated_source.get())
        try:
            yield
        finally:
            open_scope.reset(opened)
            stated_source.reset(stated)
            contents.prefix, contents.all_temporary = outer

    @contextmanager
    def transaction(self, *sequences: programs.Sequence) -> Iterator[None]:
        """If the block raises, the graph and those sequences are left as they were before it.

        Nothing that was made inside may then be used. Transactions may nest.
        """
        with self._contents.transaction():
            for sequence in sequences:
                if not isinstance(sequence, programs.Sequence):
                    raise GraphError(f"A transaction takes the sequences that are added to, not {sequence!r}.")
                self._contents.if_undone(partial(sequence._truncate, len(sequence._children)))
            yield

    def tiles_of_ranks(self, comm: Any) -> list[range]:
        """For each rank of an MPI communicator, the tiles of this graph that it holds."""
        cuts = Ranks.of(comm).tile_cuts(self._contents.target).tolist()
        return [_among(self._tiles, range(start, stop)) for start, stop in pairwise(cuts)]

    def to_networkx(self) -> networkx.DiGraph:
        """The dataflow graph: a node for each variable, constant and compute set, and edges for reads and writes."""
        from graphflow.graph.dataflow import dataflow

        return dataflow(self._contents.variables, self._contents.temporaries, self._contents.compute_sets)

    def _on_own_tiles(self, supply: Callable[[range], Any]) -> Callable[[range], Any]:
        if not callable(supply):
            raise GraphError(f"What is supplied on demand comes from a function of a range of tiles, not {supply!r}.")
        own = self._tiles
        return lambda tiles: supply(_among(own, tiles))

    def _name(self, name: str, default: str) -> str:
        if not isinstance(name, str):
            raise GraphError(f"A name must be a string, not {name!r}.")
        return self._contents.prefix + (name or default)

    def _add(
        self,
        dtype: np.dtype,
        shape: Shape,
        name: str,
        temporary: bool = False,
        data: Array | None = None,
        supply: Callable[[range], Any] | None = None,
    ) -> Variable:
        contents = self._contents
        index = len(contents.variables)
        name = self._name(name, f"{'variable' if data is None and supply is None else 'constant'}{index}")
        if contents.nbytes + math.prod(n or 1 for n in shape) * dtype.itemsize > MAX_BYTES:
            raise GraphError(f"{name!r}, of shape {shape}, takes the graph past its limit of {MAX_BYTES:,} bytes.")
        variable = Variable(contents.owner, index, name, dtype, shape, caller(), data, supply)
        contents.variables.append(variable)
        contents.nbytes += variable.nbytes
        if not variable.constant and (temporary or contents.all_temporary):
            contents.temporaries.add(index)
        return variable

    def _add_channel(self, channel: C) -> C:
        self._name(channel.name, "")
        if channel.name in self._contents.channels:
            raise GraphError(f"The graph already has the {self._contents.channels[channel.name]}. Pass another name.")
        self._contents.channels[channel.name] = channel
        return channel

    def _view(self, t: object) -> View:
        return view_of(t, "The argument", self._contents.owner)

    def _growing(self, cs: object) -> ComputeSet:
        """A compute set that is about to get more vertices."""
        if not isinstance(cs, ComputeSet) or cs._owner is not self._contents.owner:
            raise GraphError(f"{cs!r} is not a compute set of this graph. Make one with graph.add_compute_set.")
        self._contents.if_undone(partial(cs._truncate, cs._size))
        return cs

    def _tile(self, tile: object) -> int:
        """The number that one of this graph's tiles has on the whole target."""
        if not isinstance(tile, int | np.integer) or isinstance(tile, bool):
            raise GraphError(f"A tile is an integer, not {tile!r}.")
        if not 0 <= tile < len(self._tiles):
            raise MappingError(f"There is no tile {tile:,}: this graph's tiles are 0 to {len(self._tiles) - 1:,}.")
        return self._tiles[tile]

    def _tile_array(self, tiles: ArrayLike) -> Ints:
        array = np.asarray(tiles)
        if array.size:
            self._tile(array.min().item() if array.dtype.kind in "biuf" else tiles)
            self._tile(array.max())
        return ints(ints(array) * self._tiles.step + self._tiles.start)

    def _broadcast_tiles(self, tiles: ArrayLike, shape: Shape, what: object) -> Ints:
        array = np.asarray(tiles)
        # An array that is already broadcast shrinks back first, so that its size costs nothing.
        compact = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
        return fitted(np.broadcast_to(self._tile_array(compact), array.shape), np.dtype(np.int64), shape, what)

    def _runs(self, t: Tensor) -> Intervals:
        runs = self._contents.mapping.runs(self._view(t))
        return runs.labelled(self._own_tiles(runs.label))

    def _own_tiles(self, tiles: Ints) -> Ints:
        """Tiles of the whole target under this graph's numbers."""
        tile, between = np.divmod(tiles - self._tiles.start, self._tiles.step)
        return np.where((tile >= 0) & (tile < len(self._tiles)) & (between == 0), tile, UNMAPPED)


_default_target = cache(Target.mk2)


@lru_cache(maxsize=256)
def _part_of(whole: Target, tiles: int) -> Target:
    chips, spare = divmod(tiles, whole.tiles_per_chip)
    if spare and whole.grid:
        # Its rows are as wide as the whole target's, and there may be more of them than one chip has.
        rows: Any = (
            {"router_rows": 0, "tile_rows": (), "dram_routers": ()} if chips else {"router_rows": whole.grid.rows}
        )
        whole = replace(whole, router_columns=whole.grid.columns, **rows)
    return replace(whole, chips=1, tiles_per_chip=tiles) if spare else replace(whole, chips=chips)


def _among(own: range, tiles: range) -> range:
    """A range of the whole target's tiles, as positions in a graph's own."""
    return range(bisect_left(own, tiles.start), bisect_left(own, tiles.stop))
