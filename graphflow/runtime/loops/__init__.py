"""Runs several steps or rounds as one batch, with the values and the counts that they would give one by one."""
