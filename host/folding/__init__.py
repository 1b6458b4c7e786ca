"""Ops that combine the elements along an axis.

`reductions`, `vectors`, `softmax` and `layer_norm` are ops. They share out the work by `runs` or by `rows`, and join
the tiles' results in a `tree`.
"""
