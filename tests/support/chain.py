"""A tiny program that spans MPI ranks. As a script, it ends in the way that its argument names."""

import os
import signal
import sys

import numpy as np
from mpi4py import MPI

import graphflow as gf
from support.small import bump, ints, step

WORLD = MPI.COMM_WORLD
RANK, LAST = WORLD.rank, WORLD.size - 1


@gf.codelet(cycles=1)
def divide(x: gf.Input[np.int32], y: gf.Output[np.int32]):
    if x[0] == 0:
        raise ValueError("nothing to divide by")
    y[0] = 12 // x[0]


def chain():
    """The first tile counts down, and the last divides by the count."""
    graph = gf.Graph(gf.Target.mk2(tiles_per_chip=1, chips=WORLD.size))
    count, quotient = ints(graph, [3], 0, "count"), ints(graph, [0], LAST, "quotient")
    body = gf.Sequence(step(graph, bump, 0, x=count, by=-1), step(graph, divide, LAST, x=count, y=quotient))
    return graph, count, quotient, body


ENDINGS = {
    "uncaught_error": lambda: None,
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exited": sys.exit,
    "own_error": lambda: {}["missing"],
}

if __name__ == "__main__":
    graph, _, _, body = chain()
    engine = gf.Engine(graph, gf.Repeat(10**12, body), "python", comm=WORLD)
    if RANK == LAST:
        ENDINGS[sys.argv[1]]()
    engine.run()
