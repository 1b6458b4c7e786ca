"""Generating text, a token at a time, with a key-value cache on the tiles."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

import graphflow as gf
from graphflow import host
from graphflow.apps.files import InputError
from graphflow.apps.gpt2.checkpoint import Checkpoint
from graphflow.apps.gpt2.loaded import LoadedModel
from graphflow.apps.gpt2.network import Backward, Network, part_bytes, weight_dtype
from graphflow.apps.jobs.job import Job, Settings

#: A prompt at least this long repays compiling a second network, which takes this many tokens at a time.
_LONG_PROMPT, _CHUNK = 384, 16


class Generator(LoadedModel):
    """A model compiled for prompts of about `prompt` tokens and `tokens` more, which together are the cache's length.

    `chips` is by default the fewest that hold it. Temperature 0 is greedy.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        prompt: int,
        tokens: int,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        dtype: DTypeLike = np.float32,
        chips: int | None = None,
        settings: Settings | None = None,
        host_slack: float | None = None,
    ) -> None:
        config, self._dtype = checkpoint.config, weight_dtype(dtype)
        _check_prompt(prompt, config.n_positions, f"the context of {checkpoint.name}")
        if not 0 <= temperature < math.inf or tokens < 0:
            raise InputError(f"The temperature and the number of tokens are from 0 up, not {temperature} and {tokens}.")
        # The last token is never fed back.
        self.length = min(config.n_positions, prompt + max(0, tokens - 1))
        self._prompt, self._tokens = prompt, min(tokens, self.length + 1 - prompt)
        self._temperature, self._top_k, self._chunk = temperature, top_k, _CHUNK * (prompt >= _LONG_PROMPT)
        self._sizes = part_bytes(config, self._dtype.itemsize, in_a_layer=8 * self.length * config.n_embd)
        super().__init__(checkpoint, self._build, self._sizes, Settings.of(settings, host_slack), chips)

    def generate(self, prompt: Sequence[int], tokens: int, seed: int | None = None) -> Iterator[int]:
        """Yields the tokens that follow the prompt: that many, or as many as the cache has room for."""
        _check_prompt(len(prompt), self.length, "the cache")
        engine, drawn = self.engine, np.zeros(1, np.int64)
        runs = self._runs(len(prompt), min(tokens, self.length + 1 - len(prompt)))
        # Nearby seeds become far apart, because each token counts the seed on by one.
        engine.write(
            self._seed, np.random.SeedSequence(None if seed is None else seed % 2**64).generate_state(1, np.uint64)[0]
        )
        engine.write(self._position, 0)
        given, in_chunks = np.array(prompt, np.int64), runs.get("chunk", 0) * self._chunk
        if in_chunks:
            engine.connect_stream("chunks", given[:in_chunks])
        engine.connect_stream("prompt", given[in_chunks:])
        engine.connect_stream("drawn", drawn)
        for program, count in runs.items():
            for number in range(count):
                with self._stage.quietly("run"):
                    engine.run(program)
                if program in ("first", "next"):
                    yield int(drawn[0])
                else:
                    self._settings.progress("read the prompt", (number + 1) / count)

    def logits(self) -> NDArray[np.float32]:
        """Those that the last token was drawn from."""
        return self.engine.read(self._logits)

    def _runs(self, prompt: int, tokens: int) -> dict[str, int]:
        chunks = (prompt - 1) // self._chunk if self._chunk else 0
        runs = {"chunk": chunks, "prompt": prompt - 1 - chunks * self._chunk, "first": 1, "next": tokens - 1}
        return {program: count for program, count in runs.items() if count and tokens > 0}

    def _build(self, graph: gf.Graph) -> Job:
        config = self.checkpoint.config
        network = Network(graph, config, self._dtype, 1, self._sizes)
        caches = []
        for layer, own in enumerate(network.layers):
            shape = config.n_head, self.length, config.n_embd // config.n_head
            first = network.stages[layer + 1].take(config.n_head * math.isqrt(self.length))
            caches.append(host.add_kv_cache(own, np.float32, *shape, f"layer{layer}/cache", first_tile=first))
        token, self._position = graph.add_variable(np.int64, 1, "token"), graph.add_variable(np.int64, (), "position")
        self._seed = graph.add_variable(np.uint64, (), "seed")
        graph.set_tile_mapping([token, self._position, self._seed], 0)

        def attend(graph: gf.Graph, program: gf.Sequence, layer: int, qkv: gf.Tensor) -> tuple[gf.Tensor, Backward]:
            scale = config.attention_scale(layer)
            return host.cached_attention(
                graph, program, qkv, caches[layer], self._position, name="attention", scale=scale
            ), _no_gradient

        def layers(tokens: gf.Tensor) -> tuple[gf.Sequence, gf.Tensor]:
            program = gf.Sequence()
            x, _ = network.forward(program, tokens, self._position, attend)
            host.add(graph, program, self._position, len(tokens), self._position, "advance")
            return program, x

        (body, x), draw = layers(token), gf.Sequence()
        self._logits = graph.keep(network.head(draw, x)[0])[0]
        options = {"temperature": self._temperature, "top_k": self._top_k}
        host.sample(network.outside, draw, self._logits, self._seed, token[0], **options)  # type: ignore[arg-type]
        if self._temperature:
            host.add(graph, draw, self._seed, 1, self._seed, "sample/next_seed")
        draw.add(gf.Copy(token, graph.add_output_stream("drawn", np.int64, 1)))
        feed = gf.Sequence(gf.Copy(graph.add_input_stream("prompt", np.int64, 1), token), body)
        programs = {"prompt": feed, "first": gf.Sequence(feed, draw), "next": gf.Sequence(body, draw)}
        if self._chunk:
            with graph.scope("prompt"):
                graph.set_tile_mapping(chunk := graph.add_variable(np.int64, self._chunk, "tokens"), 0)
                stream = graph.add_input_stream("chunks", np.int64, self._chunk)
                programs["chunk"] = gf.Sequence(gf.Copy(stream, chunk), layers(chunk)[0])
        return Job(programs, self._readers(network.weights), {}, runs=self._runs(self._prompt, self._tokens))


def _check_prompt(length: int, room: int, where: str) -> None:
    if length < 1:
        raise InputError("The prompt is empty. Give the model some text to go on from.")
    if length > room:
        raise InputError(f"The prompt has {length:,} tokens, and {where} holds {room:,}. Shorten it.")


def _no_gradient(program: gf.Sequence, dy: gf.Tensor) -> NoReturn:
    raise AssertionError("generating never goes backward")
