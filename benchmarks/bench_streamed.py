"""What overlap and float16 do for a streamed product on the modelled chip. Nothing here is timed on the host."""

from __future__ import annotations

from harness import row, table

import graphflow as gf
from graphflow import host

SHAPE, BLOCK = (1024, 1024), (256, 128, 64)

if __name__ == "__main__":
    print(f"\n## Streamed product\nModelled: 1024³ on 32 Mk2 tiles of 64 KiB, in blocks of {BLOCK}.\n")
    table("Dtype", "Overlap", "Host link bytes", "Cycles on the tiles", "Host link cycles not hidden", "Time")
    for dtype in ("float32", "float16"):
        for overlap in (False, True):
            graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=32, bytes_per_tile=64 * 1024)), gf.Sequence()
            a, b = host.add_streamed_inputs(graph, dtype, SHAPE, SHAPE, block=BLOCK)
            host.streamed_matmul(graph, program, a, b, overlap=overlap)
            profile = gf.estimate(graph, program)
            cycles = (
                f"{n:,}" for n in (profile.host_bytes, profile.cycles.total - profile.cycles.host, profile.cycles.host)
            )
            row(dtype, "yes" if overlap else "no", *cycles, f"{1e3 * profile.seconds:.2f} ms")
