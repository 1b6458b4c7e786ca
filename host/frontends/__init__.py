"""The ways into the tensor IR. `numpy` traces a function for `jit`, and `mlir` translates linalg.

`torch` captures a module. Its table of ops is written in NumPy, and so goes through the same tracer. The modules beside
them compile and run what was traced.
"""
