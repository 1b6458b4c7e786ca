"""Random programs whose tiles depend only on those nearby, and limits low enough to batch such small ones."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

import graphflow as gf
from graphflow import Input, Output
from graphflow.runtime.loops import batches, blocks, body, wavefront
from support.profiles import figures
from support.random_programs import digest, mix, stir


@gf.codelet
def fussy(a: Input[np.int32], out: Output[np.int32], rarity: int):
    """Its cycles depend on its data."""
    total = digest(a)
    if total % 3 == 0:
        total += total % 7
    if total % rarity == 0:
        raise ValueError("unlucky")
    for i in range(out.size):
        out[i] = total + i


@gf.codelet(cycles=5)
def around(lines: list[Input[np.int32]], out: Output[np.int32]):
    total = 1
    for line in lines:
        for i in range(line.size):
            total = (31 * total + line[i]) % 65521
    for i in range(out.size):
        out[i] = total + i


@contextmanager
def batching_small_loops(rng):
    limits = [
        (batches, "LEAST_BYTES", 0),
        (batches, "LEAST_CHAINED_BYTES", 0),
        (blocks, "BLOCK_BYTES", rng.choice([1, 400])),
        (blocks, "SLAB_BYTES", rng.choice([300, 1500])),
        (body, "LEAST_SWAPPED_BYTES", 0),
        (wavefront, "LEAST_WINDOW", 1),
        (wavefront, "CACHE_BYTES", rng.choice([1000, 1 << 20, 1 << 20])),
    ]
    with ExitStack() as stack:
        for limit in [*limits, (wavefront, "MOST_LEFT", rng.choice([0.3, 0.9]))]:
            stack.enter_context(mock.patch.object(*limit))
        yield


def outcome(graph, program, tensors, **options):
    """The values and the profile of two runs, or the error."""
    with gf.Engine(graph, program, **options) as engine:
        try:
            engine.run()
            engine.run()
        except gf.CodeletError as error:
            return str(error)
        return [engine.read(tensor).tobytes() for tensor in tensors], figures(engine.profile())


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
        return outcome(self.graph, self.program, self.kept, **options)


def random_grid(rng):
    """The arguments of `outcome` for a loop on a grid of tiles, each of which reads a rectangle of its neighbours."""
    rows, columns = rng.randint(6, 12), rng.randint(6, 12)
    graph, tiles = gf.Graph(gf.Target.mk2(tiles_per_chip=rows * columns)), np.arange(rows * columns)
    plates = [graph.add_variable(np.int32, (rows, columns, 4)) for _ in range(2)]
    body = gf.Sequence()
    for old, new in plates, plates[::-1]:
        graph.set_tile_mapping(old, tiles.reshape(rows, columns, 1))
        graph.set_initial_value(old, np.arange(old.size).reshape(old.shape))
        up, down, left, right = (rng.choice([0, 1, 1]) for _ in range(4))
        lines = [
            [old[k, max(0, j - left) : j + right + 1].flatten() for k in range(max(0, i - up), min(i + down + 1, rows))]
            for i, j in np.ndindex(rows, columns)
        ]
        step = graph.add_compute_set()
        graph.add_vertices(step, around, tiles, lines=lines, out=new.reshape(-1, 4))
        body.add(gf.Execute(step))
    return graph, gf.Repeat(rng.randint(2, 5), body), plates


def random_sequence(rng):
    """A graph, a program of mostly tile-local steps, and its variables. Some steps may fail."""
    graph, tiles = gf.Graph(gf.Target.mk2(tiles_per_chip=12)), np.arange(12)

    def variable(temporary):
        # Temporaries of different widths put different tiles' data at one address.
        tensor = graph.add_variable(np.int32, (12, rng.choice([4, 4, 4, 7]) if temporary else 4), temporary=temporary)
        graph.set_tile_mapping(tensor, tiles[:, None])
        return tensor

    kept, program = [variable(False) for _ in range(4)], gf.Sequence()
    graph.set_initial_value(source := kept[0], np.arange(48).reshape(12, 4))
    for _ in range(rng.randint(3, 12)):
        kind, step = rng.choice(["local"] * 6 + ["far", "fussy", "copy"]), graph.add_compute_set()
        # How much of its own result a failing step writes depends on the threads.
        result = variable(True) if kind == "fussy" or rng.random() < 0.5 else rng.choice(kept)
        if kind == "fussy":
            graph.add_vertices(step, fussy, tiles, a=source, out=result, rarity=20)
        else:
            lines = [[source[::-1][tile] if kind == "far" else source[tile]] for tile in tiles]
            graph.add_vertices(step, around, tiles, lines=lines, out=result)
        program.add(gf.Copy(source, result) if kind == "copy" and source.shape == result.shape else gf.Execute(step))
        source = result
    return graph, program, kept
