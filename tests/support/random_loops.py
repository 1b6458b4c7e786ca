"""Random loops whose tiles depend only on those nearby, and limits low enough for such small ones to be batched."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

import graphflow as gf
from graphflow import Input, Output
from graphflow.runtime.loops import batches, body, wavefront
from support.profiles import figures
from support.random_programs import digest, mix, stir


@gf.codelet(cycles=7)
def fussy(a: Input[np.int32], out: Output[np.int32], rarity: int):
    total = digest(a)
    if total % rarity == 0:
        raise ValueError("unlucky")
    for i in range(out.size):
        out[i] = total + i


@contextmanager
def batching_small_loops(rng):
    limits = [
        (batches, "LEAST_BYTES", 0),
        (batches, "BLOCK_BYTES", rng.choice([1, 400])),
        (body, "LEAST_SWAPPED_BYTES", 0),
    ]
    with ExitStack() as stack:
        for limit in [*limits, (wavefront, "MOST_LEFT", rng.choice([0.3, 0.9]))]:
            stack.enter_context(mock.patch.object(*limit))
        yield


class RandomLoop:
    def __init__(self, rng, rarity=0):
        self.rng, self.tiles, self.rarity = rng, rng.randint(12, 40), rarity
        self.graph = gf.Graph(gf.Target.mk2(tiles_per_chip=self.tiles))
        self.kept = [self.variable() for _ in range(3)]
        for n, tensor in enumerate(self.kept):
            self.graph.set_initial_value(tensor, np.arange(tensor.size).reshape(tensor.shape) * (n + 1) + 1)
        if rng.random() < 0.5:
            # Now and then these break a condition for swapping x and y.
            x, y, z = self.kept
            extra = rng.choice([(x, z), (x, z), (z, y), (y, z), (z, x)])
            steps = [self.step(x, y), self.step(*extra), gf.Copy(y, x)]
        else:
            steps = [self.step(*rng.sample(self.kept, 2)) for _ in range(rng.randint(1, 3))]
        count = rng.randint(2, 13)
        if rng.random() < 0.3:
            count = self.graph.add_constant(np.int32(count))
            self.graph.set_tile_mapping(count, 0)
        self.program = gf.Repeat(count, gf.Sequence(*steps))

    def variable(self, temporary=False):
        tensor = self.graph.add_variable(np.int32, (self.tiles, 4), temporary=temporary)
        tiles = np.arange(self.tiles) + self.rng.choice([0, 0, 1])
        self.graph.set_tile_mapping(tensor, np.minimum(tiles, self.tiles - 1)[:, None])
        return tensor

    def step(self, source, result, whole=False):
        rng, tiles = self.rng, np.arange(self.tiles)
        kind = rng.choice(["mix", "mix", "temporary", "copy", "stir"][: 2 if whole else 5])
        if kind == "temporary":
            between = self.variable(temporary=True)
            return gf.Sequence(self.step(source, between, whole=True), self.step(between, result))
        if kind == "copy":
            return gf.Copy(source[1:, ::-1], result[:-1])
        tiles = tiles if whole else tiles[rng.randint(0, 2) :]
        down, up, stride = rng.randint(0, 2), rng.randint(0, 2), rng.choice([1, 1, 3])
        near = [source[max(0, tile - down) : tile + up + 1].flatten()[::stride] for tile in tiles]
        out = [result[tile, :: 1 if whole else stride] for tile in tiles]
        step = self.graph.add_compute_set()
        if kind == "stir":
            self.graph.add_vertices(step, stir, tiles, a=near, y=out)
        elif self.rarity:
            self.graph.add_vertices(step, fussy, tiles, a=near, out=out, rarity=self.rarity)
        else:
            self.graph.add_vertices(step, mix, tiles, a=[x.reshape(1, -1) for x in near], b=near, out=out, salt=3)
        return gf.Execute(step)

    def outcome(self, **options):
        """The values and the profile of two runs, or the error."""
        with gf.Engine(self.graph, self.program, **options) as engine:
            try:
                engine.run()
                engine.run()
            except gf.CodeletError as error:
                return str(error)
            return [engine.read(tensor).tobytes() for tensor in self.kept], figures(engine.profile())
