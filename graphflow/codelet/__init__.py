"""Codelets: the decorator and field types, and their compilation to cached native code.

Only `fields`, `definition`, `planner` and `python_arrays` may be imported while a graph is built. The rest import
numba, which takes half a second.
"""
