"""Greedy generation, a token at a time, with a key-value cache on the tiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

import graphflow as gf
from graphflow.apps.files import InputError
from graphflow.apps.files.errors import warn
from graphflow.apps.jobs.job import Settings
from graphflow.apps.model.decoder import Decoder
from graphflow.apps.model.fitting import Admit, FittedModel
from graphflow.apps.model.inputs import context_of

#: These would change what `generate` picks even when it does not sample.
_NOT_FOLLOWED = (
    "no_repeat_ngram_size bad_words_ids sequence_bias suppress_tokens begin_suppress_tokens min_length min_new_tokens "
    "forced_bos_token_id forced_eos_token_id"
)


class Generator(FittedModel):
    """A causal language model of `transformers`, compiled for `length` tokens: a prompt and what follows it.

    `chips` is by default the fewest that hold it. A model on the meta device can only `estimate`.
    """

    def __init__(
        self,
        model: Any,
        length: int,
        *,
        chips: int | None = None,
        settings: Settings | None = None,
        host_slack: float | None = None,
        admit: Admit = lambda demand: None,
        stream_weights: bool | None = None,
    ) -> None:
        if not hasattr(model, "generate") or model.config.is_encoder_decoder:
            raise InputError(f"A {type(model).__name__} is not a causal language model of transformers.")
        if model.training:
            raise InputError("The model is training, so dropout would change its tokens. Call .eval() on it.")
        if not isinstance(length, int) or length < 1:
            raise InputError(f"The length is a positive number of tokens, not {length!r}.")
        text, wishes = model.config.get_text_config(), model.generation_config
        if ignored := [name for name in _NOT_FOLLOWED.split() if getattr(wishes, name, None)]:
            warn(f"The model's generation config sets {', '.join(ignored)}, which greedy generation here leaves out.")
        ends = wishes.eos_token_id
        #: The tokens that end a text, and the `repetition_penalty`. Both are from the model's generation config.
        self.ends: list[int] = [] if ends is None else list(ends) if isinstance(ends, list | tuple) else [ends]
        self.penalty: float = wishes.repetition_penalty or 1.0
        if not all(isinstance(end, int) for end in self.ends):
            raise InputError(f"The generation config's eos_token_id is {ends!r:.60}. Give a token's number, or a list.")
        if not isinstance(self.penalty, int | float) or not self.penalty > 0:
            raise InputError(f"The generation config's repetition_penalty is {self.penalty!r:.60}. Give one above 0.")
        #: It is less than was asked for if the model's context is. The last token is never fed back.
        self.length = min(length, (context_of(text) or length) + 1)
        self._language_model, self._settings = model, Settings.of(settings, host_slack)
        inputs = {name: torch.zeros(1, dtype=torch.int64, device=model.device) for name in ("token", "position")}
        decoder = Decoder(model, max(1, self.length - 1), self.penalty)
        # A text that fails leaves nothing worth keeping in the cache.
        super().__init__(decoder, inputs, chips, self._settings, admit, rollback=False, stream_weights=stream_weights)

    def generate(self, prompt: Sequence[int], tokens: int) -> Iterator[int]:
        """Yields the tokens that follow the prompt: that many, or up to the end of the text or of `length`."""
        check_prompt(self._language_model, prompt)
        steps, engine = self.steps(len(prompt), tokens), self.engine
        (token_at, position_at), token = engine.inputs, 0
        engine.reset_profile()
        for position in range(steps):
            with self.stage.quietly("run"):
                engine.write(token_at, int(prompt[position]) if position < len(prompt) else token)
                engine.write(position_at, position)
                engine.run()
                token = int(engine.read(engine.outputs[0]))
            if position + 1 < len(prompt):
                self._settings.progress("read the prompt", (position + 1) / len(prompt))
                continue
            yield token
            if token in self.ends:
                return

    def steps(self, prompt: int, tokens: int) -> int:
        """How often the model runs, at most, to add that many tokens to a prompt of that length."""
        if prompt >= self.length and tokens > 0:
            raise InputError(
                f"The prompt has {prompt:,} tokens, and there is room for {self.length - 1:,}. Shorten it."
            )
        return min(prompt + tokens, self.length) - 1 if tokens > 0 else 0

    def profile(self) -> gf.Profile:
        """Of the last text."""
        return self.engine.profile()


def check_prompt(model: Any, prompt: Sequence[int]) -> None:
    config = model.config.get_text_config()
    if not len(prompt):
        raise InputError("The prompt is empty. Give the model some text to go on from.")
    if len(prompt) > (most := context_of(config) or len(prompt)):
        raise InputError(f"The prompt has {len(prompt):,} tokens, and the model's context holds {most:,}. Shorten it.")
    if odd := [token for token in prompt if not 0 <= token < config.vocab_size]:
        raise InputError(
            f"The prompt has token {odd[0]:,}, and the model has only {config.vocab_size:,}. Use its own tokenizer."
        )
