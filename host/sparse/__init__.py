"""Sparse matrices on the tiles: `partitions` deals out the entries, `packing` stores them, and `matrix` multiplies."""
