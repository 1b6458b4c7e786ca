"""Ops that work on each element alone.

`elementwise` and `scaling` are ops. `fusing` makes a function one step, whose vertices `broadcasting` places by the
`rectangles` of a mapping.
"""
