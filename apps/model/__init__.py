"""Hugging Face models on the tiles. It needs the `torch` extra."""

# ruff: noqa: E402
from graphflow.apps import extras

extras.require("torch")

from graphflow.apps.model.checkpoint import Checkpoint
from graphflow.apps.model.generator import Generator
from graphflow.apps.model.inputs import example_inputs

__all__ = ["Checkpoint", "Generator", "example_inputs"]
