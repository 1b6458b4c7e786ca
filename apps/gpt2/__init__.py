"""GPT-2 on the tiles. It needs the `gpt2` extra."""

from graphflow.apps.files import InputError

try:
    from graphflow.apps.gpt2.checkpoint import Checkpoint
except ModuleNotFoundError as error:
    if error.name not in ("huggingface_hub", "safetensors", "tokenizers"):
        raise
    raise InputError(
        f"GPT-2 needs the package {error.name}, from graphflow's gpt2 extra. In graphflow's folder, run: "
        'pip install ".[gpt2]"'
    ) from None

from graphflow.apps.gpt2.config import Config
from graphflow.apps.gpt2.generating import Generator
from graphflow.apps.gpt2.training import Trainer, batches

__all__ = ["Checkpoint", "Config", "Generator", "Trainer", "batches"]
