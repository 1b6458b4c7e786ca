"""Array programs: a small tensor IR, its passes, and its lowering to the op library.

Every front end makes a `Function` with a `Builder`. `passes.optimise` improves it, and `lowering.lower`
adds it to a graph. `docs/tensor-ir.md` says how to add an op or a pass.
"""
