"""Runs several rounds of a `Repeat` as one batch, with the values and the counts that they would give one by one."""
