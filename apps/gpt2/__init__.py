"""GPT-2 on the tiles. It needs the `gpt2` extra."""

# ruff: noqa: E402
from graphflow.apps import extras

extras.require("gpt2")

from graphflow.apps.gpt2.checkpoint import Checkpoint
from graphflow.apps.gpt2.config import Config
from graphflow.apps.gpt2.generator import Generator
from graphflow.apps.gpt2.trainer import Trainer, batches

__all__ = ["Checkpoint", "Config", "Generator", "Trainer", "batches"]
