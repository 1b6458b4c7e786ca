"""One rank's share of a schedule.

Every rank has the same addresses for every variable, but touches only the pages of its own tiles' bytes and of their
halos. A byte that a step needs from another rank arrives at its own address, and the step then runs as it would alone.
"""
