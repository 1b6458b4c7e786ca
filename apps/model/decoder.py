"""One step of a causal language model, with its keys and values in buffers of fixed shapes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers import cache_utils

from graphflow.apps.files import InputError
from graphflow.apps.files.hub import reading

#: Their masks keep a sliding window to its own part of a cache that has every token.
_CACHED = "StaticLayer", "StaticSlidingWindowLayer", "DummyLayer"

#: Takes a layer's number and its new keys and values, and gives all that it has.
Store = Callable[[int, torch.Tensor, torch.Tensor], tuple[torch.Tensor, ...]]


class Decoder(torch.nn.Module):
    """From a token and its position to the likeliest next token. Its cache has room for `length`.

    `penalty` lowers the scores of the tokens so far, as `repetition_penalty` does in `generate`.
    """

    def __init__(self, model: Any, length: int, penalty: float) -> None:
        super().__init__()
        # With the model's children for its own, the profile has the model's paths.
        self._modules.update(model._modules)
        object.__setattr__(self, "_model", model)
        self._length, self._penalty = length, penalty
        self._accepted = tuple(inspect.signature(model.forward).parameters)
        self._keyword = next((name for name in ("cache", "past_key_values") if name in self._accepted), "")
        with reading(f"The config of {type(model).__name__}"):
            layers = transformers.StaticCache(config=model.config, max_cache_len=length).layers
        if not self._keyword or any(type(layer).__name__ not in _CACHED for layer in layers):
            raise InputError(
                f"{type(model).__name__} keeps more between tokens than keys and values, and graphflow generates only "
                "with those. Leave out --prompt to see one pass of it."
            )
        # Some older families take the newest token to be the last in the cache. Theirs is shifted along at each step,
        # and looks to them like a text that is padded on the left.
        self._layers, self._shifts = len(layers), not model._can_compile_fullgraph
        if self._shifts and "position_ids" not in self._accepted and hasattr(model.config, "max_position_embeddings"):
            raise InputError(f"{type(model).__name__} cannot take a cache of a fixed size. Leave out --prompt.")
        self._add_buffers()

    def forward(self, token: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        def store(layer: int, *new: torch.Tensor) -> tuple[torch.Tensor, ...]:
            pairs = zip((getattr(self, name) for name in _buffers(layer)), new, strict=True)
            if self._shifts:
                return tuple(old.copy_(torch.cat([old[:, :, 1:], part], 2)) for old, part in pairs)
            return tuple(old.index_copy_(2, position, part) for old, part in pairs)

        scores = self._scores(self._model.forward, token, position, store)
        if self._penalty != 1:
            seen: Any = self.seen
            seen.copy_(seen & (position > 0) | (torch.arange(len(seen), device=token.device) == token))
            scores = torch.where(seen, torch.where(scores < 0, scores * self._penalty, scores / self._penalty), scores)
        return scores.argmax()

    def _scores(self, forward: Callable[..., Any], token: torch.Tensor, position: torch.Tensor, store: Store) -> Any:
        slot, slots = self._length - 1 if self._shifts else position[0], torch.arange(self._length, device=token.device)
        cache = transformers.Cache(layers=[_Layer(n, self._length, slot, store) for n in range(self._layers)])
        # Some models take their positions, or a bias for them, from the mask.
        mask = (slots >= slot - position if self._shifts else slots <= position).long()
        inputs = {"input_ids": token[None], "attention_mask": mask[None], self._keyword: cache, "use_cache": True}
        inputs |= {"position_ids": position[None]} if "position_ids" in self._accepted else {}
        with _chosen_experts(self._model):
            return forward(**inputs, return_dict=True).logits[0, 0].float()

    def _add_buffers(self) -> None:
        """Their shapes differ between families, so they are taken from a step on the meta device."""
        model, device, zero = self._model, self._model.device, torch.zeros(1, dtype=torch.int64, device="meta")

        def store(layer: int, *new: torch.Tensor) -> tuple[torch.Tensor, ...]:
            wholes = tuple(part.new_empty(*part.shape[:2], self._length, part.shape[3]) for part in new)
            for name, like in zip(_buffers(layer), wholes, strict=True):
                self.register_buffer(name, torch.zeros_like(like, device=device))
            return wholes

        def forward(**inputs: Any) -> Any:
            bare = {name: t.to("meta") for name, t in (*model.named_parameters(), *model.named_buffers())}
            return torch.func.functional_call(model, bare, kwargs=inputs)

        try:
            with torch.no_grad():
                scores = self._scores(forward, zero, zero, store)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"{type(model).__name__} cannot take a cache of a fixed size: {reason}") from error
        self.register_buffer("seen", torch.zeros(len(scores), dtype=torch.bool, device=device))


@contextmanager
def _chosen_experts(model: Any) -> Iterator[None]:
    """For one token, it is least work to look up the weights of its experts."""
    if not model._can_set_experts_implementation():
        yield
        return
    before, model.config._experts_implementation = model.config._experts_implementation, "batched_mm"
    try:
        yield
    finally:
        model.config._experts_implementation = before


class _Layer(cache_utils.StaticLayer):
    """The newest token's slot comes from outside, so every layer shares it and a new prompt needs no reset."""

    def __init__(self, number: int, length: int, slot: torch.Tensor | int, store: Store) -> None:
        cache_utils.CacheLayerMixin.__init__(self)
        self.max_cache_len, self.cumulative_length, self.is_initialized = length, slot, True
        self._number, self._store = number, store

    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
        return self._store(self._number, keys, values)


def _buffers(layer: int) -> tuple[str, str]:
    return f"keys{layer}", f"values{layer}"
