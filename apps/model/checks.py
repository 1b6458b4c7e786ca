"""Compares the tiles' results with PyTorch's. Each check gives a sentence on the first mismatch, or None."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers
from torch.utils._pytree import keystr, tree_leaves_with_path

from graphflow.apps.files.errors import warn
from graphflow.apps.model.generator import Generator

#: The share of a tensor's largest value by which results may differ.
_TOLERANCE = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}
#: In 16 bits they may also be this many times as far from float32's results as PyTorch's own are.
_AS_WRONG = 3
#: Scores this many roundings apart are a tie.
_TIE = 8


def results_in(output: Any) -> dict[str, torch.Tensor]:
    leaves = tree_leaves_with_path(dict(output) if isinstance(output, Mapping) else output)
    return {
        keystr(path).replace("['", ".").replace("']", "").lstrip("."): t for path, t in leaves if torch.is_tensor(t)
    }


def output_mismatch(model: Any, inputs: Mapping[str, Any], output: Any) -> str | None:
    """It leaves the model in float32."""
    dtype = model.dtype
    with torch.no_grad():
        own = exact = results_in(model(**inputs))
        if dtype is not torch.float32:
            wide = {name: x.float() if getattr(x, "dtype", None) is dtype else x for name, x in inputs.items()}
            exact = results_in(model.float()(**wide))
    for name, got in results_in(output).items():
        wanted = exact[name].double()
        allowed = max(_TOLERANCE[dtype] * _largest(wanted), _AS_WRONG * _largest(own[name] - wanted))
        if not torch.isclose(got.double(), wanted, rtol=0, atol=allowed, equal_nan=True).all():
            return f"{name} is off by {(got - wanted).abs().max():.3g}, where {allowed:.3g} is allowed"
    return None


def token_mismatch(model: Any, generator: Generator, prompt: Sequence[int], most: int, got: list[int]) -> str | None:
    """Against `generate`, which is given the same end of text and penalty, and no other setting of the model's."""
    if not (most := min(most, generator.length - len(prompt))):
        return None
    settings = {"eos_token_id": generator.ends or None, "pad_token_id": 0, "repetition_penalty": generator.penalty}
    own, model.generation_config = model.generation_config, transformers.GenerationConfig(**settings)
    try:
        given = torch.tensor([prompt])
        how = {"do_sample": False, "output_scores": True, "return_dict_in_generate": True}
        found = model.generate(given, attention_mask=torch.ones_like(given), max_new_tokens=most, **how)
    finally:
        model.generation_config = own
    wanted = found.sequences[0, len(prompt) :].tolist()
    for number, (token, other, scores) in enumerate(zip(got, wanted, found.scores, strict=False), 1):
        if token != other:
            if scores[0, other] - scores[0, token] > _TIE * torch.finfo(model.dtype).eps * _largest(scores):
                return f"new token {number:,} is {token}, and should be {other}"
            warn(f"New token {number:,} is a tie within rounding, so the check against generate ends there.")
            return None
    return None if len(got) == len(wanted) else f"it has {len(got):,} new tokens, and should have {len(wanted):,}"


def _largest(x: torch.Tensor) -> float:
    return float(x.nan_to_num(0, 0, 0).abs().max()) if x.numel() else 0.0
