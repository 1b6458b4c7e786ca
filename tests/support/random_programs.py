"""Random graphs and programs, each with a function that takes the reference executor through the same course."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

import graphflow as gf
from graphflow import InOut, Input, Output, Scratch
from support.reference import Read, Vertex, Write
from support.twins import Twin, concat, random_shape, random_view

PRIME = 65521


def digest(array):
    """Depends on every element and on its place."""
    total = 0
    for value in array.ravel():
        total = (31 * total + np.int64(value)) % PRIME
    return total


@gf.codelet(cycles=lambda a, out: 5 + a.size + 2 * out.size)
def mix(a: Input[np.int32], b: Input[np.int32], out: Output[np.int32], salt: int):
    total = digest(a) + 3 * digest(b) + a.shape[0] + salt
    for i in range(out.size):
        out[i] = (total + 7 * i) % PRIME


@gf.codelet
def stir(a: Input[np.int32], y: InOut[np.int32], worker: gf.Worker):
    for i in range(worker.id, y.size, worker.count):
        y[i] = (3 * np.int64(y[i]) + digest(a) + worker.id) % PRIME


@gf.codelet(cycles=20)
def pick(x: Input[np.int32], places: Input[np.int32], out: Output[np.int32]):
    total = 0
    for place in places:
        total = (5 * total + np.int64(x[place])) % PRIME
    for i in range(out.size):
        out[i] = total + i


@gf.codelet(cycles=lambda parts: 3 + sum(part.size for part in parts))
def spread(parts: list[Input[np.int32]], outs: list[InOut[np.int32]], work: Scratch[np.int64]):
    work[0] = 0
    for part in parts:
        work[0] = (work[0] + digest(part)) % PRIME
    for k in range(len(outs)):
        for i in range(outs[k].size):
            outs[k][i] = (np.int64(outs[k][i]) + work[0] + k) % PRIME
    return work[0] % 50


@gf.codelet(cycles=9)
def narrow(a: Input[np.int32], half: InOut[np.float16], brain: Output[ml_dtypes.bfloat16]):
    for i in range(half.size):
        half[i] = half[i] * np.float32(0.5) + np.float32(digest(a) + i) / np.float32(7)
        brain[i] = half[i]


@gf.codelet(cycles=4)
def steer(a: Input[np.int32], control: Output[np.int32], modulus: int):
    control[0] = digest(a) % modulus


@gf.codelet(cycles=4)
def count_down(control: InOut[np.int32], done: Output[np.int32]):
    control[0] -= 1
    done[0] = control[0] <= 0


class Piece(NamedTuple):
    program: gf.Program
    #: Takes a Reference.
    run: object


class RandomGraph:
    def __init__(self, rng):
        self.rng = rng
        chips = rng.choice([1, 1, 2])
        self.graph = gf.Graph(gf.Target.mk2(chips=chips, tiles_per_chip=rng.randint(1, 4)))
        self.owner, self.values, self.kept, self.count = {}, {}, [], 0
        self.pool = [self.variable(rng.choice([6, 12, 24, 36])) for _ in range(rng.randint(1, 3))]
        self.halves = self.variable(6, np.float16), self.variable(6, ml_dtypes.bfloat16)
        self.feed = np.arange(12, dtype=np.int32).reshape(3, 4)
        self.inward = self.graph.add_input_stream("in", np.int32, 4)
        self.outward = self.graph.add_output_stream("out", np.int32, 4)
        self.remote = self.graph.add_remote_buffer("remote", np.int32, 4, 3)
        # What the reference has done outside the tiles.
        self.fed, self.delivered, self.rows = 0, [], np.zeros((3, 4), np.int32)

    def tile(self):
        return self.rng.randrange(self.graph.target.num_tiles)

    def variable(self, size, dtype=np.int32, temporary=False):
        tensor = self.graph.add_variable(dtype, random_shape(self.rng, size), temporary=temporary)
        start = np.array([self.rng.randrange(100) for _ in range(size)]).astype(dtype).reshape(tensor.shape)
        twin = self.scattered(tensor, None if temporary else start)
        if not temporary:
            self.graph.set_initial_value(tensor, start)
            self.kept.append(twin)
        return twin

    def scattered(self, tensor, start):
        twin = Twin.of(tensor, self.count)
        self.count += 1
        for part in [twin, *(random_view(self.rng, twin, repeats=False) for _ in range(self.rng.randint(0, 3)))]:
            shape = self.rng.choice([(), (), part.shape[-1:], part.shape])
            tiles = np.array([self.tile() for _ in range(int(np.prod(shape)))], int).reshape(shape)
            self.graph.set_tile_mapping(part.tensor, tiles if shape else int(tiles))
            self.owner.update(
                zip(part.ids.ravel(), np.broadcast_to(tiles[..., None], part.ids.shape).ravel(), strict=True)
            )
        if start is not None:
            self.values.update(zip(twin.ids.ravel(), start.reshape(-1).view(np.uint8), strict=True))
        return twin

    def source(self, size=None):
        twin = random_view(self.rng, self.rng.choice(self.pool), others=self.pool).flatten()
        if size is None:
            return twin
        twin = twin if twin.size else self.pool[0].flatten()
        return concat([twin] * -(-max(size, 1) // twin.size))[:size]

    def destinations(self, count):
        """Views that do not overlap."""
        chosen = self.rng.sample(self.pool, self.rng.randint(1, min(2, len(self.pool))))
        whole = concat([random_view(self.rng, twin, repeats=False).flatten() for twin in chosen])
        cuts = [0, *sorted(self.rng.randint(0, whole.size) for _ in range(count - 1)), whole.size]
        return [
            random_view(self.rng, whole[cuts[i] : cuts[i + 1]], repeats=False, steps=1).flatten() for i in range(count)
        ]

    def execute(self, vertices):
        compute_set = self.graph.add_compute_set()

        def connected(value):
            if isinstance(value, list):
                return [connected(item) for item in value]
            if isinstance(value, Read) and value.footprint is not None:
                return value.twin.tensor.only(value.footprint)
            return value.twin.tensor if isinstance(value, Read | Write) else value

        for codelet in dict.fromkeys(vertex.codelet for vertex in vertices):
            alike = [vertex for vertex in vertices if vertex.codelet is codelet]
            columns = {name: [connected(vertex.fields[name]) for vertex in alike] for name in alike[0].fields}
            if self.rng.random() < 0.5:
                self.graph.add_vertices(compute_set, codelet, [vertex.tile for vertex in alike], **columns)
                continue
            for i, vertex in enumerate(alike):
                self.graph.add_vertex(compute_set, codelet, vertex.tile, **{k: v[i] for k, v in columns.items()})
        return Piece(gf.Execute(compute_set), lambda reference: reference.execute(compute_set, vertices))

    def compute(self):
        rng, common = self.rng, self.source()
        vertices = []
        for out in self.destinations(rng.randint(1, 5)):
            a = rng.choice([common, self.source()])
            codelet = rng.choice([mix, stir, pick, spread])
            if codelet is mix:
                fields = {"a": Read(a.reshape(*random_shape(rng, a.size)[-1:], -1) if a.size else a.reshape(0, 1))}
                fields |= {"b": Read(self.source()), "out": Write(out), "salt": rng.randrange(9)}
            elif codelet is stir:
                fields = {"a": Read(a), "y": Write(out, True)}
            elif codelet is pick:
                places = [rng.randrange(a.size) for _ in range(rng.randint(0, 4) if a.size else 0)]
                array = np.array(places, np.int32)
                constant = self.scattered(self.graph.add_constant(array), array)
                fields = {"x": Read(a, places), "places": Read(constant), "out": Write(out)}
            else:
                cut = rng.randint(0, out.size)
                fields = {"parts": [Read(self.source()) for _ in range(rng.randint(0, 2))], "work": 1}
                fields["outs"] = [Write(out[:cut], True), Write(out[cut:], True)]
            vertices.append(Vertex(codelet, self.tile(), fields))
        if rng.random() < 0.3:
            half, brain = (twin.flatten()[:: rng.choice([2, -2])] for twin in self.halves)
            vertices.append(
                Vertex(narrow, self.tile(), {"a": Read(common), "half": Write(half, True), "brain": Write(brain)})
            )
        return self.execute(vertices)

    def copy(self, destination=None):
        destination = destination or self.destinations(1)[0]
        source = self.source(destination.size)
        source = source.reshape(*random_shape(self.rng, source.size)) if source.size else source
        program = gf.Copy(source.tensor, destination.tensor)
        return Piece(program, lambda reference: reference.copy(program, source, destination))

    def steered(self, modulus):
        control = self.variable(1).flatten()
        fields = {"a": Read(self.source()), "control": Write(control), "modulus": modulus}
        return control, self.execute([Vertex(steer, self.tile(), fields)])

    def transfer(self):
        data = self.rng.choice(self.pool).flatten()[self.rng.sample(range(6), 4)]
        kind = self.rng.choice(["feed", "deliver", "load", "store"])
        if kind == "feed":

            def feed(reference):
                reference.write(data, self.feed[self.fed % len(self.feed)])
                self.fed += 1

            return Piece(gf.Copy(self.inward, data.tensor), feed)
        if kind == "deliver":
            return Piece(gf.Copy(data.tensor, self.outward), lambda ref: self.delivered.append(ref.read(data)))
        row, choose = self.steered(3)
        if kind == "load":
            move = Piece(
                gf.Copy(self.remote[row.tensor], data.tensor), lambda ref: ref.write(data, self.rows[ref.read(row)])
            )
        else:
            move = Piece(
                gf.Copy(data.tensor, self.remote[row.tensor]),
                lambda ref: self.rows.__setitem__(ref.read(row), ref.read(data)),
            )
        return sequence([choose, move])

    def with_temporary(self, depth):
        """Fills a temporary a piece at a time, and lets the steps after it use it."""
        temporary = self.variable(12, temporary=True)
        cut = self.rng.randint(0, 12)
        pieces = [self.copy(temporary.flatten()[:cut]), self.piece(depth), self.copy(temporary.flatten()[cut:])]
        self.pool.append(temporary)
        pieces += [self.piece(depth), self.piece(depth)]
        self.pool.pop()
        fields = {"a": Read(temporary.flatten()), "y": Write(self.pool[0].flatten(), True)}
        return sequence([*pieces, self.execute([Vertex(stir, self.tile(), fields)])])

    def overlap(self, depth):
        landing = self.variable(4)
        fetch = Piece(gf.Copy(self.remote[0], landing.tensor), lambda reference: reference.write(landing, self.rows[0]))
        work = sequence([self.compute(), self.copy()])
        return Piece(gf.Overlap(fetch.program, work.program), sequence([work, fetch]).run)

    def while_loop(self, depth):
        (control, start), done, body = self.steered(4), self.variable(1).flatten(), self.piece(depth)
        step = self.execute([Vertex(count_down, self.tile(), {"control": Write(control, True), "done": Write(done)})])
        if self.rng.random() < 0.5:
            loop = gf.RepeatWhileTrue(control.tensor, gf.Sequence(body.program, step.program))

            def run(reference):
                while reference.read(control)[0]:
                    sequence([body, step]).run(reference)
        else:
            loop = gf.RepeatWhileFalse(done.tensor, body.program, before=step.program)

            def run(reference):
                while step.run(reference) and not reference.read(done)[0]:
                    body.run(reference)

        return sequence([start, Piece(loop, run)])

    def piece(self, depth):
        simple = ["compute", "compute", "copy"]
        compound = [
            "sequence",
            "twice",
            "repeat",
            "counted",
            "while",
            "if",
            "switch",
            "temporary",
            "transfer",
            "overlap",
        ]
        kind = self.rng.choice(simple + compound * (depth > 0))
        depth -= 1
        if kind in ("compute", "copy", "transfer"):
            return getattr(self, kind)()
        if kind == "sequence":
            return sequence([self.piece(depth) for _ in range(self.rng.randint(0, 3))])
        if kind == "twice":
            again = self.piece(depth)
            return sequence([again, self.piece(depth), again])
        if kind in ("while", "temporary", "overlap"):
            return {"while": self.while_loop, "temporary": self.with_temporary, "overlap": self.overlap}[kind](depth)
        first = self.piece(depth)
        if kind == "repeat":
            count = self.rng.randint(0, 3)
            return Piece(gf.Repeat(count, first.program), sequence([first] * count).run)
        control, start = self.steered(3)

        def value(reference):
            return int(reference.read(control)[0])

        if kind == "counted":
            program = Piece(
                gf.Repeat(control.tensor, first.program), lambda ref: sequence([first] * value(ref)).run(ref)
            )
        elif kind == "if":
            second = self.piece(depth)
            choice = gf.If(control.tensor, first.program, second.program)
            program = Piece(choice, lambda ref: (first if value(ref) else second).run(ref))
        else:
            cases = [first, sequence([]), self.piece(depth)]
            choice = gf.Switch(control.tensor, {0: first.program, 1: cases[1].program}, cases[2].program)
            program = Piece(choice, lambda ref: cases[value(ref)].run(ref))
        return sequence([start, program])


def sequence(pieces):
    return Piece(gf.Sequence(*(piece.program for piece in pieces)), lambda ref: [piece.run(ref) for piece in pieces])
