"""The cycles and memory of a `Schedule` on its target. `docs/cost-model.md` gives the formulas and their sources."""
