"""Published measurements of real chips, rebuilt as graphflow programs. The `bench_*calibration.py` scripts run them.

| Module | Job |
|---|---|
| `measurements` | Reads the files in `benchmarks/hardware` |
| `operations`, `loops`, `stencils` | The programs, each of which gives the modelled cycles of a row |
| `blocks` | Cuts a stencil's grid among chips, tiles and workers |
| `comparison` | Errors, groups of rows, and which rows shaped the model |
| `mesh` | The programs for the rows of Wormhole and Blackhole |
| `plot` | The manual's figures |
"""
