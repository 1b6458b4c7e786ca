"""Seeded inputs of the shapes that a Hugging Face model takes."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping
from typing import Any

import torch

from graphflow.apps.files import InputError

#: Where the config sets none: tokens, the side of an image, a second of sound, and its frames.
_TOKENS, _PIXELS, _SAMPLES, _FRAMES = 128, 224, 16_000, 100


def example_inputs(model: Any, batch: int = 1, length: int | None = None, device: Any = None) -> dict[str, Any]:
    """The keyword arguments of a call. They are on the model's device, unless that is given.

    `length` counts tokens if the model takes any, and otherwise samples or frames of sound, or an image's side.
    """
    config, accepted = model.config, inspect.signature(model.forward).parameters
    main = model.main_input_name if isinstance(model.main_input_name, str) else model.main_input_name[0]
    names = [main]
    if config.is_encoder_decoder and "decoder_input_ids" in accepted:
        names.append("decoder_input_ids")
    elif hasattr(model, "get_text_features"):
        # It compares texts with images or sounds.
        names = [name for name in ("input_ids", "pixel_values", "input_features") if name in accepted]
    has_tokens = any(name.endswith("input_ids") for name in names)
    how: dict[str, Any] = {"generator": torch.Generator().manual_seed(0), "device": device or model.device}
    inputs: dict[str, Any] = {}
    for name in names:
        if name.endswith("input_ids"):
            text = _text_config(config, decoder=name != "input_ids")
            inputs[name] = torch.randint(text.vocab_size, _checked(name, batch, _tokens(text, length)), **how)
        elif shape := _shape(name, config, None if has_tokens else length):
            inputs[name] = torch.randn(_checked(name, batch, *shape), **how).to(model.dtype)
        else:
            raise InputError(
                f"{type(model).__name__} takes {name}, which graphflow cannot make up. "
                "Call it from Python, with host.from_torch."
            )
    return inputs | ({"use_cache": False} if "use_cache" in accepted else {})


def context_of(config: Any) -> int | None:
    """The most tokens that it takes, if it says."""
    most = _first(config, "max_target_positions", "max_position_embeddings", "max_seq_len")
    if not isinstance(most, int) or most < 1:
        return None
    # RoBERTa and its kin count positions from after the padding token.
    counts_on = any(family in config.model_type for family in ("roberta", "camembert", "mpnet", "longformer"))
    return most - ((config.pad_token_id or 0) + 1 if counts_on else 0)


def described(inputs: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(value.shape) for name, value in inputs.items() if isinstance(value, torch.Tensor)}


def _checked(name: str, *shape: Any) -> tuple[int, ...]:
    if not all(isinstance(size, int) and size > 0 for size in shape) or math.prod(shape) >= 2**59:
        raise InputError(
            f"The model's {name} cannot have the shape {list(shape)!s:.100}. "
            "Check --batch, --length and the sizes in its config.json."
        )
    return shape


def _text_config(config: Any, decoder: bool) -> Any:
    own = getattr(config, "decoder" if decoder else "encoder", None)
    text: Any = own if hasattr(own, "vocab_size") else getattr(config, "text_config", config)
    if not isinstance(getattr(text, "vocab_size", None), int) or text.vocab_size < 1:
        raise InputError("The model takes tokens, and its config.json has no vocab_size. Give it one.")
    return text


def _tokens(config: Any, length: int | None) -> int:
    most = context_of(config)
    if length and most and length > most:
        raise InputError(f"The model takes at most {most:,} tokens, not {length:,}. Give a smaller --length.")
    return length or min(_TOKENS, most or _TOKENS)


def _shape(name: str, config: Any, length: int | None) -> tuple[int, ...]:
    """Of one example."""
    parts = "vision_config" if name.startswith("pixel") else "audio_config", "encoder"
    own: Any = next((part for key in parts if hasattr(part := getattr(config, key, None), "model_type")), config)
    if name in ("pixel_values", "pixel_values_videos"):
        size = length or _first(own, "image_size", "crop_size") or _PIXELS
        sides = tuple(size) if isinstance(size, list | tuple) else (size, size)
        frames = _first(own, "num_frames", "frames_per_clip")
        return *([frames] if frames else []), _first(own, "num_channels") or 3, *sides
    bins = _first(own, "num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel")
    if name == "input_features" and hasattr(own, "num_mel_bins") and hasattr(own, "max_source_positions"):
        # Whisper takes a fixed stretch of sound, which its first layers halve.
        return bins, 2 * own.max_source_positions
    if name in ("input_features", "input_values") and bins:
        return length or (name == "input_values" and _first(own, "max_length")) or _FRAMES, bins
    if name == "input_values":
        return *([own.audio_channels] if hasattr(own, "audio_channels") else []), length or _SAMPLES
    return ()


def _first(config: Any, *names: str) -> Any:
    return next(filter(None, (getattr(config, name, None) for name in names)), None)
