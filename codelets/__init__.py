"""Tile code, one family a module. The ops in `graphflow.host` wire it up; its fields may change between releases."""

__all__: list[str] = []
