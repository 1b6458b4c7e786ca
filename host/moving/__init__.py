"""Ops that move elements: `indexing` and `transposition`. `lookups` reads and writes a table cut up by `grids`."""
