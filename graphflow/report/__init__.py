"""`Profile` and its renderings."""
