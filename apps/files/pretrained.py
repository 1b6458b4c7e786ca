"""What can be known of a Hugging Face model from its files, before PyTorch is imported."""

from __future__ import annotations

import codecs
import os
from pathlib import Path, PurePath
from typing import Any

from graphflow.apps.files import InputError
from graphflow.apps.files.hub import Source, check_vocabulary, read_json

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_TOKENIZER = "tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "spiece.model"
_BESIDE_A_TOKENIZER = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"
#: Settings that could make `transformers` fetch a kernel or another model, or open a file that is not safetensors.
_UNHEEDED = "attn_implementation", "experts_implementation", "transformers_weights", "use_pretrained_backbone"
#: How the settings that count layers end. `transformers` would go on building them until memory ran out.
_LAYERS = "_layers", "n_layer", "depths"
_MOST_LAYERS, _MOST_DEPTH = 10_000, 20


class ModelFiles:
    """`source` is a folder, or a name on the Hugging Face hub, from which only the files that are asked for come."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self._source = Source(source)
        self.name = self._source.name
        if not self._source.find("config.json") and self._source.find("adapter_config.json", optional=True):
            self._refuse_adapter()
        self._folder = self._source.required("config.json").parent
        #: Those of config.json.
        self.settings: dict[str, Any] = self._heeded(self.json("config.json"))
        if not isinstance(self.settings.get("model_type"), str):
            raise InputError(
                f"The config.json of {self.name} has no model_type, so it is not a model for transformers."
            )
        if self.settings.get("quantization_config"):
            raise InputError(
                f"{self.name} is quantized, and the tiles take floats. Use the model that it was made from."
            )

    def json(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        found = read_json(path) if (path := self._source.find(name, optional=True)) else {}
        if not isinstance(found, dict):
            raise InputError(f"{path} should hold a JSON object, and holds a {type(found).__name__}.")
        return found

    def weights(self) -> Path:
        """The folder, once its safetensors files are there."""
        if self._source.find("adapter_config.json", optional=True):
            self._refuse_adapter()
        if self._source.find(_WEIGHTS):
            return self._folder
        if not self._source.find(_INDEX):
            raise InputError(
                f"{self.name} has no {_WEIGHTS}. graphflow reads only safetensors, because a pickle such as "
                "pytorch_model.bin can run code. Convert the weights, or use --estimate, which needs none."
            )
        shards = self.json(_INDEX).get("weight_map")
        if not isinstance(shards, dict) or not shards:
            raise InputError(f"The {_INDEX} of {self.name} has no weight_map.")
        for name in sorted(set(map(str, shards.values()))):
            if PurePath(name).name != name or not name.endswith(".safetensors"):
                raise InputError(
                    f"The {_INDEX} of {self.name} names {name}. Only safetensors files beside it are read."
                )
            if not self._source.find(name):
                raise InputError(f"{self.name} lacks {name}, which its {_INDEX} names.")
        return self._folder

    def tokenizer(self) -> Path | None:
        """The folder, once the tokenizer's files are there; or None if it has none."""
        if not any(self._source.find(name, optional=True) for name in _TOKENIZER):
            return None
        for name in _BESIDE_A_TOKENIZER:
            self._source.find(name, optional=True)
        match self.json("tokenizer.json"):
            case {"model": {"vocab": dict(ids)}}:
                check_vocabulary(self._folder / "tokenizer.json", ids)
            case {} as whole if not whole:
                check_vocabulary(self._folder / "vocab.json", self.json("vocab.json"))
        return self._folder

    def check_tokenizer(self) -> None:
        """Names a damaged JSON file, which `transformers` does not."""
        for name in (*_TOKENIZER, *_BESIDE_A_TOKENIZER):
            if name.endswith(".json") and (path := self._folder / name).is_file():
                self.json(name)
                if path.read_bytes().startswith(codecs.BOM_UTF8):
                    raise InputError(f"{path} starts with a BOM, which transformers refuses. Save it as plain UTF-8.")

    def _heeded(self, settings: Any, depth: int = 0) -> Any:
        if not isinstance(settings, dict):
            return settings
        if depth > _MOST_DEPTH:
            raise InputError(f"The config.json of {self.name} is nested too deeply to be a model's.")
        for key, value in settings.items():
            counts = value if isinstance(value, list) else [value]
            if key.endswith(_LAYERS) and any(type(count) is int and count > _MOST_LAYERS for count in counts):
                raise InputError(
                    f"The config.json of {self.name} has {key} over {_MOST_LAYERS:,}, which is the limit. Check it."
                )
        heeded = {key: value for key, value in settings.items() if not key.lstrip("_").startswith(_UNHEEDED)}
        return {key: self._heeded(value, depth + 1) for key, value in heeded.items()}

    def _refuse_adapter(self) -> None:
        raise InputError(f"{self.name} has an adapter_config.json. Merge the adapter into the weights first.")
