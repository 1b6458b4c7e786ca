"""A model in Hugging Face's layout: config.json, safetensors weights and a tokenizer, from the hub or a folder."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.numpy
import tokenizers
from huggingface_hub import constants, errors
from numpy.typing import NDArray

import graphflow as gf
from graphflow.apps.files import InputError
from graphflow.apps.files.writing import writing
from graphflow.apps.gpt2.config import Config

#: Of the folder that `save` writes. It is in the metadata of the weights.
VERSION = 1
_CONFIG, _WEIGHTS, _INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_PREFIX, _END_OF_TEXT = "transformer.", "<|endoftext|>"
_TOKENIZER_CONFIG, _MARGIN = "tokenizer_config.json", 4096


class Checkpoint:
    """`source` is a folder, or a name on the Hugging Face hub. The weights are read only when they are asked for."""

    def __init__(self, source: str | os.PathLike[str] = "openai-community/gpt2") -> None:
        self.name = os.fspath(source)
        self._folder = Path(source).expanduser() if Path(source).expanduser().exists() else None
        if self._folder is not None and not self._folder.is_dir():
            raise InputError(f"{self.name} is a file. Give the folder that holds the model's config.json and weights.")
        self._settings = self._json(self._required(_CONFIG))
        self.config = Config.of(self._settings, self.name)
        self.tokenizer = self._read_tokenizer()
        self._tokenizer_settings = self._read_tokenizer_settings()
        self._homes: dict[str, tuple[Path, str]] = {}

    def encode(self, text: str, most: int | None = None) -> list[int]:
        """The text's tokens, with no special ones added. With `most`, only that many, at a cost that follows it."""
        if most is not None:
            # Cutting a text changes only the tokens near the cut, which are well past the wanted ones.
            size = 8 * (most + _MARGIN)
            while len(tokens := self.encode(text[:size])) < most + _MARGIN and size < len(text):
                size *= 4
            return tokens[:most]
        try:
            tokens = self.tokenizer.encode(text, add_special_tokens=False).ids
        except Exception as error:
            # The library raises plain exceptions, as for a lone surrogate or a word that it has no token for.
            raise InputError(f"The tokenizer of {self.name} cannot encode the text: {error}.") from None
        if tokens and max(tokens) >= self.config.vocab_size:
            raise InputError(
                f"The tokenizer of {self.name} gives token {max(tokens):,}, and the model has only "
                f"{self.config.vocab_size:,}. They do not belong together."
            )
        return tokens

    def decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=False)

    def check_weights(self) -> None:
        """Fetches the weights if need be, and raises now whatever reading them would."""
        if self._homes:
            return
        shapes, found = self.config.shapes(), {}
        for path in self._weight_files():
            with self._reading(path), safetensors.safe_open(path, "numpy") as file:
                version = (file.metadata() or {}).get("graphflow_version", "1")
                if not version.isdecimal() or int(version[:9]) > VERSION:
                    raise InputError(f"{path} was saved by a newer graphflow, in format {version:.9}. Use that one.")
                for key in file.keys():  # noqa: SIM118
                    part, name = file.get_slice(key), key.removeprefix(_PREFIX)
                    shape = shapes.get("wte.weight" if name == "lm_head.weight" else name)
                    if shape and (tuple(part.get_shape()) != shape or "F" not in part.get_dtype()):
                        raise InputError(
                            f"{path} has {key} as {part.get_dtype()}{part.get_shape()}, and its config.json calls "
                            f"for floats of shape {list(shape)}."
                        )
                    found[name] = path, key
        if "lm_head.weight" in found:
            # Of two tied weights a file holds one, which may be either.
            found.setdefault("wte.weight", found["lm_head.weight"])
        if missing := [name for name in shapes if name not in found]:
            raise InputError(f"The weights of {self.name} lack {missing[0]}, which its config.json calls for.")
        self._homes = found

    def weight(self, name: str) -> NDArray[np.float32]:
        """One of `config.shapes()`."""
        self.check_weights()
        path, key = self._homes[name]
        with self._reading(path), safetensors.safe_open(path, "numpy") as file:
            if file.get_slice(key).get_dtype() == "BF16":
                # This teaches NumPy the dtype. It is slow to import, so only such a file pays for it.
                import ml_dtypes  # noqa: F401
            return file.get_tensor(key).astype(np.float32, copy=False)

    def save(self, folder: str | os.PathLike[str], weights: Mapping[str, NDArray[np.float32]]) -> None:
        """Writes this model with other weights. A new folder appears whole; in an old one, each file is replaced
        whole, once all are written, and any others stay."""
        check_folder(folder)
        target = Path(folder).resolve()
        staging = (target if target.exists() else target.parent) / f".graphflow-{os.urandom(8).hex()}.tmp"
        settings = {key: value for key, value in self._settings.items() if key not in ("torch_dtype", "dtype")}
        texts = {
            _CONFIG: json.dumps(settings | {"architectures": ["GPT2LMHeadModel"]}, indent=2),
            "tokenizer.json": self.tokenizer.to_str(),
            _TOKENIZER_CONFIG: json.dumps(self._tokenizer_settings, indent=2),
        }
        with writing(os.fspath(folder)):
            staging.mkdir()
            try:
                for name, text in texts.items():
                    (staging / name).write_text(text + "\n", encoding="utf-8")
                tensors = {_PREFIX + name: np.ascontiguousarray(values) for name, values in weights.items()}
                safetensors.numpy.save_file(
                    tensors, staging / _WEIGHTS, {"format": "pt", "graphflow_version": str(VERSION)}
                )
                shutil.copymode(staging / _CONFIG, staging / _WEIGHTS)
                if staging.parent != target:
                    staging.rename(target)
                    return
                for name in (*texts, _WEIGHTS):
                    (staging / name).replace(target / name)
            except safetensors.SafetensorError as error:
                raise InputError(f"{os.fspath(folder)} cannot be written: {error}. Choose another place.") from None
            finally:
                shutil.rmtree(staging, ignore_errors=True)

    def _read_tokenizer(self) -> tokenizers.Tokenizer:
        if path := self._find("tokenizer.json"):
            with self._reading(path):
                tokenizer = tokenizers.Tokenizer.from_file(str(path))
        else:
            vocabulary, merges = (self._find(name) for name in ("vocab.json", "merges.txt"))
            if not vocabulary or not merges:
                raise InputError(
                    f"{self.name} has no tokenizer: neither tokenizer.json, nor vocab.json and merges.txt."
                )
            with self._reading(vocabulary):
                tokenizer = tokenizers.Tokenizer.from_str(
                    tokenizers.ByteLevelBPETokenizer(str(vocabulary), str(merges)).to_str()
                )
            tokenizer.add_special_tokens([_END_OF_TEXT] * (tokenizer.token_to_id(_END_OF_TEXT) is not None))
        # A saved tokenizer may remember these, and would cut a long text short without a word.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def _read_tokenizer_settings(self) -> dict[str, Any]:
        """What `transformers` needs beside tokenizer.json. A folder's own, such as a padding token, are kept."""
        settings: dict[str, Any] = {"model_max_length": self.config.n_positions}
        if self.tokenizer.token_to_id(_END_OF_TEXT) is not None:
            settings |= dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END_OF_TEXT)
        if self._folder is not None and (path := self._find(_TOKENIZER_CONFIG)):
            with self._reading(path):
                settings = {**settings, **self._json(path)}
        return settings | {"tokenizer_class": "PreTrainedTokenizerFast"}

    def _weight_files(self) -> list[Path]:
        if path := self._find(_WEIGHTS):
            return [path]
        if not (index := self._find(_INDEX)):
            raise InputError(
                f"{self.name} has no {_WEIGHTS}. Pickled weights, such as pytorch_model.bin, are never read: "
                "save the model again with transformers' save_pretrained."
            )
        with self._reading(index):
            names = {Path(name).name for name in self._json(index)["weight_map"].values()}
        return [self._required(name) for name in sorted(names)]

    def _required(self, name: str) -> Path:
        if path := self._find(name):
            return path
        raise InputError(f"{self.name} has no {name}, so it is not a model in Hugging Face's layout.")

    def _find(self, name: str) -> Path | None:
        if self._folder is not None:
            return self._folder / name if (self._folder / name).is_file() else None
        try:
            cached = huggingface_hub.try_to_load_from_cache(self.name, name)
            if cached is None:
                return Path(huggingface_hub.hf_hub_download(self.name, name))
            # The cache also remembers the files that a model lacks, which lets it be used offline.
            return Path(cached) if isinstance(cached, str) else None
        except (errors.HFValidationError, errors.RepositoryNotFoundError):
            fault = "nor a model on the Hugging Face hub that is open to you"
        except errors.LocalEntryNotFoundError:
            if constants.HF_HUB_OFFLINE:
                raise InputError(
                    f"{self.name} is not a folder, and its {name} is not in the Hugging Face cache. "
                    "Check the name, or unset HF_HUB_OFFLINE to download it."
                ) from None
            fault = "nor a model that the Hugging Face hub could supply just now"
        except errors.EntryNotFoundError:
            return None
        except Exception as error:
            # The library passes on the exceptions of whichever HTTP client it uses.
            fault = f"and the Hugging Face hub did not supply its {name} ({str(error).partition(chr(10))[0]:.200})"
        raise InputError(f"{self.name} is not a folder, {fault}. Check the name, and your connection.")

    def _json(self, path: Path) -> Any:
        with self._reading(path):
            return json.loads(path.read_bytes())

    @staticmethod
    @contextmanager
    def _reading(path: Path) -> Iterator[None]:
        try:
            yield
        except (gf.GraphflowError, MemoryError):
            raise
        except Exception as error:
            # tokenizers raises nothing more particular.
            raise InputError(f"{path} is damaged, or cannot be read: {error!s:.200}.") from None


def check_folder(folder: str | os.PathLike[str]) -> None:
    """Raises now what `Checkpoint.save` would raise after the training."""
    name, path = os.fspath(folder), Path(folder)
    with writing(name):
        if path.exists() and not path.is_dir():
            raise InputError(f"{name} is a file. Give a folder to save the model in.")
        gf.check_output(path / _WEIGHTS if path.exists() else path)
        if (path / _CONFIG).exists() and b'"gpt2"' not in (path / _CONFIG).read_bytes():
            raise InputError(
                f"{name} holds a config.json that is not a GPT-2's, and would lose it. Choose another folder."
            )
