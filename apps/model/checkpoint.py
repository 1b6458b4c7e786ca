"""A Hugging Face model, built by `transformers` from its own classes and from safetensors."""

from __future__ import annotations

import copy
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

import graphflow as gf
from graphflow.apps.files import InputError
from graphflow.apps.files.errors import counted, warn
from graphflow.apps.files.pretrained import ModelFiles

#: Heads that take inputs of their own kind, or that serve only to train. The model is run without them.
_LEFT_OFF = "ForPreTraining", "ForMultipleChoice"


class Checkpoint:
    """`source` is a folder, or a name on the Hugging Face hub. No code of its own is run, and no pickle is read."""

    def __init__(self, source: str | os.PathLike[str] | ModelFiles) -> None:
        self.files = source if isinstance(source, ModelFiles) else ModelFiles(source)
        self.name, settings = self.files.name, self.files.settings
        kind, has_code = settings["model_type"], bool(settings.get("auto_map"))
        if kind not in transformers.CONFIG_MAPPING or (has_code and not self._saved_as()):
            raise InputError(
                f"{self.name} needs code of its own, which graphflow never runs. If you trust it, load the model in "
                "Python and give it to host.from_torch."
                if has_code
                else f"{self.name} is a {kind!r} model, which transformers {transformers.__version__} does not have."
            )
        if has_code:
            warn(f"{self.name} has code of its own, which is not run. The classes of transformers take its place.")
        with self._blaming("config.json"):
            config = transformers.CONFIG_MAPPING[kind]
            self.config = config.from_dict(config._decode_special_floats(settings))

    def load(self, dtype: torch.dtype = torch.float32, *, weights: bool = True, generating: bool = False) -> Any:
        """The model, of the class that it was saved as, or if it is for `generating`, as a causal language model.

        Without `weights` it is on the meta device, and needs only config.json.
        """
        kind, config = self._causal_class() if generating else self._class(), copy.deepcopy(self.config)
        if config.sub_configs and not isinstance(config, kind.config_class):
            config = config.get_text_config()
        with self._blaming("generation_config.json"):
            own = self.files.json("generation_config.json") if generating else {}
            generation = transformers.GenerationConfig.from_dict(own) if own else None
        if not weights:
            with self._blaming("config.json"), torch.device("meta"):
                return kind._from_config(config, dtype=dtype).to("meta").eval()
        folder = self.files.weights()
        with self._blaming("weights"):
            model, found = kind.from_pretrained(
                folder,
                config=config,
                generation_config=generation or transformers.GenerationConfig.from_model_config(config),
                dtype=dtype,
                use_safetensors=True,
                trust_remote_code=False,
                use_kernels=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        if wrong := sorted(found["mismatched_keys"]):
            name, saved, wanted = wrong[0]
            raise InputError(f"{self.name} has {name} as {list(saved)}, and its config.json calls for {list(wanted)}.")
        if missing := _unset(found["missing_keys"]):
            raise InputError(
                f"The weights of {self.name} lack {counted(len(missing), 'tensor')} that {kind.__name__} needs, such "
                f"as {missing[0]}. Check the architectures in its config.json, or use --estimate."
            )
        return model.eval()

    @cached_property
    def tokenizer(self) -> Any:
        """None if the model has no files for one."""
        if (folder := self.files.tokenizer()) is None:
            return None
        with self._blaming("tokenizer"):
            try:
                return transformers.AutoTokenizer.from_pretrained(folder, config=self.config, trust_remote_code=False)
            except ValueError:
                self.files.check_tokenizer()
                raise

    def encode(self, text: str) -> list[int]:
        """With any special tokens that the tokenizer adds, and no chat template."""
        if self.tokenizer is None:
            raise InputError(f"{self.name} has no tokenizer.json, which a prompt needs.")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("The prompt is not UTF-8 text.") from None
        with self._blaming("tokenizer"):
            return self.tokenizer(text)["input_ids"]

    def continuation(self, prompt: Sequence[int], tokens: Sequence[int]) -> str:
        """The text that the tokens add. Decoded alone, it could lose the space that it starts with."""
        before, whole = (self.tokenizer.decode([*prompt, *more], skip_special_tokens=True) for more in ((), tokens))
        return (
            whole[len(before) :]
            if whole.startswith(before)
            else self.tokenizer.decode(tokens, skip_special_tokens=True)
        )

    def _saved_as(self) -> Any:
        names = self.files.settings.get("architectures")
        kind = getattr(transformers, str(names[0]), None) if isinstance(names, list) and names else None
        return kind if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel) else None

    def _class(self) -> Any:
        with self._blaming("config.json"):
            kind = self._saved_as()
            if kind and isinstance(self.config, kind.config_class or ()) and not kind.__name__.endswith(_LEFT_OFF):
                return kind
            bare = transformers.MODEL_MAPPING.get(type(self.config), None)
        if bare is None:
            raise InputError(f"The config.json of {self.name} names no class of transformers among its architectures.")
        return bare[0] if isinstance(bare, tuple) else bare

    def _causal_class(self) -> Any:
        config = self.config
        encodes = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        with self._blaming("config.json"):
            kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
        if kind is None or config.is_encoder_decoder or (encodes and not getattr(config, "is_decoder", False)):
            raise InputError(
                f"{self.name} is a {self._class().__name__}, and only a causal language model goes on from a prompt. "
                "Leave out --prompt."
            )
        return kind

    @contextmanager
    def _blaming(self, what: str) -> Iterator[None]:
        """`transformers` raises exceptions of any kind, and logs at length what is checked here."""
        logs = transformers.logging
        level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
        logs.set_verbosity(logs.CRITICAL)
        logs.disable_progress_bar()
        try:
            yield
        except (gf.GraphflowError, MemoryError):
            raise
        except Exception as error:
            reason = " ".join(str(error).split())
            if isinstance(error, KeyError):
                reason = f"It lacks {reason}, or transformers does not know that value"
            if "trust_remote_code" in reason:
                reason = "It needs code of its own, which graphflow never runs"
            raise InputError(f"The {what} of {self.name} cannot be used. {reason:.300}".rstrip(".") + ".") from None
        finally:
            logs.set_verbosity(level)
            if bars:
                logs.enable_progress_bar()


def _unset(missing: Collection[str]) -> list[str]:
    """Less what only training uses, which checkpoints often leave out."""
    return sorted(name for name in missing if not name.endswith(("num_batches_tracked", "masked_spec_embed")))
