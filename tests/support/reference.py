"""A slow, obviously right executor. Each tile has a private memory, a dict from byte numbers to bytes, and data
crosses between tiles only by the exchange that the compiler planned. It fails if that exchange lacks a byte that a
tile needs, or carries one that nobody does.

Programs are the classes below, which describe their data with `Twin`s and so owe nothing to the compiler's regions.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from graphflow.compiler import compile_schedule
from graphflow.compiler.control import lower_control
from support.twins import SPAN, Twin


@dataclass
class Read:
    twin: Twin
    footprint: list | None = None

    @property
    def needed(self):
        ids = self.twin.ids.reshape(self.twin.size, self.twin.ids.shape[-1])
        return ids if self.footprint is None else ids[np.array(self.footprint, int)]


@dataclass
class Write:
    twin: Twin
    reads_first: bool = False


@dataclass
class Vertex:
    codelet: object
    tile: int
    #: Each a Read, a Write, a list of either, or a plain value.
    fields: dict


@dataclass
class Reference:
    """`owner` gives each byte's tile, and `values` the bytes that are defined at the start."""

    graph: object
    program: object
    owner: dict
    values: dict
    moved: int = 0
    memory: dict = field(default_factory=lambda: defaultdict(dict))

    def __post_init__(self):
        programs = {"main": self.program}
        self.schedule = compile_schedule(self.graph._contents, programs)
        self.traffic = {id(leaf): self.schedule.traffic[i] for i, leaf in enumerate(lower_control(programs)[1])}
        for byte, value in self.values.items():
            self.memory[self.owner[byte]][byte] = value

    def read(self, twin):
        """As the host does, straight from the owners."""
        return _array(twin, [self.memory[self.owner[byte]][byte] for byte in twin.ids.ravel()])

    def write(self, twin, array):
        for byte, value in zip(twin.ids.ravel(), np.ascontiguousarray(array).reshape(-1).view(np.uint8), strict=True):
            self.memory[self.owner[byte]][byte] = value

    def execute(self, compute_set, vertices):
        """Returns what each vertex returned."""
        traffic = self.traffic[id(compute_set)]
        visible, unused = self._exchange(traffic)
        outboxes, returned = defaultdict(dict), []
        for vertex in vertices:
            written = []

            def argument(value, tile=vertex.tile, written=written):
                if isinstance(value, list):
                    return [argument(item) for item in value]
                if not isinstance(value, Read | Write):
                    return value
                needed = value.needed if isinstance(value, Read) else value.twin.ids if value.reads_first else []
                needed = {byte: visible[tile][byte] for byte in np.ravel(needed)}
                unused.difference_update((tile, byte) for byte in needed)
                array = _array(value.twin, [needed.get(byte, 0xAB) for byte in value.twin.ids.ravel()])
                if isinstance(value, Write):
                    written.append((value.twin, array))
                return array

            returned.append(vertex.codelet(**{name: argument(value) for name, value in vertex.fields.items()}))
            for twin, array in written:
                outboxes[vertex.tile].update(zip(twin.ids.ravel(), array.reshape(-1).view(np.uint8), strict=True))
        assert not unused, "the exchange carries bytes that nobody reads"

        for tile, byte in self._planned(traffic.written_back):
            self.memory[self.owner[byte]][byte] = outboxes[tile].pop(byte)
        for tile, outbox in outboxes.items():
            assert all(self.owner[byte] == tile for byte in outbox), "a remote output is not written back"
            self.memory[tile].update(outbox)
        return returned

    def copy(self, program, source, destination):
        visible, unused = self._exchange(self.traffic[id(program)])
        for origin, byte in zip(source.ids.ravel(), destination.ids.ravel(), strict=True):
            tile = self.owner[byte]
            self.memory[tile][byte] = visible[tile][origin]
            unused.discard((tile, origin))
        assert not unused, "the exchange carries bytes that nobody reads"

    def _exchange(self, traffic):
        """What each tile can see: a snapshot of its own memory, and what it is sent."""
        visible = defaultdict(dict, {tile: dict(memory) for tile, memory in self.memory.items()})
        planned = self._planned(traffic.received)
        for tile, byte in planned:
            visible[tile][byte] = self.memory[self.owner[byte]][byte]
        return visible, set(planned)

    def _planned(self, keys):
        """The (tile, byte) pairs of one direction of an exchange."""
        boxes, pairs = self.schedule.placement.keys.boxes(keys), []
        for i in range(len(boxes)):
            for index in np.ndindex(*boxes.shape[i]):
                pairs.append((boxes.item[i], boxes.space[i] * SPAN + boxes.offset[i] + boxes.strides[i] @ index))
        assert len(set(pairs)) == len(pairs), "a tile takes a byte twice"
        assert all(self.owner[byte] != tile for tile, byte in pairs), "a tile exchanges with itself"
        self.moved += len(pairs)
        return pairs


def _array(twin, values):
    return np.array(values, np.uint8).view(twin.tensor.dtype).reshape(twin.shape)
