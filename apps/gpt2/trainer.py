"""Fine-tuning with AdamW. A step is one run of one program: forward, backward, clip and update."""

from __future__ import annotations

import math
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

import graphflow as gf
from graphflow import host
from graphflow.apps.files import InputError
from graphflow.apps.files.casting import unmasked
from graphflow.apps.gpt2.checkpoint import Checkpoint
from graphflow.apps.gpt2.loaded import LoadedModel
from graphflow.apps.gpt2.network import Backward, Network, part_bytes, weight_dtype
from graphflow.apps.jobs.job import Job, Settings

#: The most tokens in a batch.
MOST_TOKENS = 1 << 16


class Trainer(LoadedModel):
    """A model compiled for batches of `batch` sequences of `length` tokens. `steps` matters only to an estimate.

    With float16, the products use half-precision copies of the matrices, and AdamW updates float32 originals.
    """

    # The gradients' steps bring larger buffers and more vertices, and each guess that is too low costs a whole build.
    _FULLEST = 0.8

    def __init__(
        self,
        checkpoint: Checkpoint,
        batch: int = 4,
        length: int = 64,
        lr: float = 1e-4,
        *,
        steps: int = 1,
        dtype: DTypeLike = np.float32,
        chips: int | None = None,
        settings: Settings | None = None,
        host_slack: float | None = None,
    ) -> None:
        config, self._dtype = checkpoint.config, weight_dtype(dtype)
        if length > config.n_positions:
            raise InputError(f"The length {length:,} is past the context of {checkpoint.name}, {config.n_positions:,}.")
        if min(batch, length) < 1 or batch * length > MOST_TOKENS:
            raise InputError(f"A batch has from 1 to {MOST_TOKENS:,} tokens, not {batch:,} × {length:,}.")
        if not 0 <= lr < math.inf:
            raise InputError(f"The learning rate must be a number from 0 up, not {lr}.")
        self._shape, self._lr, self._planned_steps = (batch, length), lr, steps
        #: One for each whole step so far, from before its update.
        self.losses: list[float] = []
        # A layer holds its activations or its gradients, and for a moment both.
        rows, weight_bytes = batch * length, 12 + 2 * (self._dtype == np.float16)
        activations = 4 * rows * (8 * config.n_embd + 2 * (config.n_inner or 4 * config.n_embd))
        fixed, gradients = part_bytes(config, weight_bytes, 8 * rows * config.vocab_size), part_bytes(config, 4)
        self._sizes = [held + max(grads, activations) for held, grads in zip(fixed, gradients, strict=True)]
        super().__init__(checkpoint, self._build, self._sizes, Settings.of(settings, host_slack), chips)

    def step(self, tokens: ArrayLike) -> float:
        """Trains on batch × length + 1 consecutive tokens, and returns the loss from before the update.

        Ctrl-C never leaves the weights partly updated: once the update has begun, it waits for the step to end.
        """
        tokens, wanted = unmasked(tokens, "the tokens"), math.prod(self._shape) + 1
        if tokens.shape != (wanted,):
            raise InputError(f"A step takes {wanted:,} tokens, not an array of shape {tokens.shape}.")
        self.engine.connect_stream("tokens", tokens)
        with _interruptible(signal.SIGINT) as hold, self._stage.quietly("run"):

            def on_loss(loss: NDArray[np.float32]) -> None:
                if not np.isfinite(loss):
                    raise InputError(f"The loss is {loss} in step {len(self.losses) + 1:,}. Use a lower learning rate.")
                hold()
                self.losses.append(float(loss))

            self.engine.connect_stream("loss", on_loss)
            self.engine.run()
        return self.losses[-1]

    def weights(self) -> dict[str, NDArray[np.float32]]:
        return {name: self.engine.read(tensor) for name, tensor in self._originals.items()}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a folder that `Checkpoint` and Hugging Face's `transformers` load. A signal to stop waits for that."""
        with _interruptible(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as hold:
            hold()
            self.checkpoint.save(folder, self.weights())

    def _build(self, graph: gf.Graph) -> Job:
        config, rows = self.checkpoint.config, math.prod(self._shape)
        network, program = Network(graph, config, self._dtype, rows, self._sizes), gf.Sequence()
        outside = network.outside
        outside.map_linearly(tokens := graph.add_variable(np.int64, rows + 1, "tokens"))
        inputs, targets = tokens[:-1].reshape(self._shape), tokens[1:].reshape(self._shape)
        program.add(gf.Copy(graph.add_input_stream("tokens", np.int64, rows + 1), tokens))

        def attend(graph: gf.Graph, program: gf.Sequence, layer: int, qkv: gf.Tensor) -> tuple[gf.Tensor, Backward]:
            scale = config.attention_scale(layer)
            y, lse = host.attention(graph, program, qkv, config.n_head, scale=scale)
            return y, lambda program, dy: host.attention_grad(graph, program, dy, qkv, y, lse, scale=scale)

        x, finish = network.forward(program, inputs, 0, attend)
        logits, back_head = network.head(program, x)
        with graph.scope("loss", temporary=True):
            losses, lse = host.cross_entropy(outside, program, logits, targets)
            loss = host.reduce(outside, program, losses, "mean", name="mean")
            dlogits = host.cross_entropy_grad(outside, program, 1 / rows, logits, targets, lse)
        finish(program, back_head(program, dlogits))

        halves = {name: t for name, t in network.weights.items() if t.dtype == np.float16}
        originals = {name: graph.clone(t, np.float32, f"{name}/float32") for name, t in halves.items()}
        self._originals = network.weights | originals
        gradients = [network.gradients[name] for name in self._originals]
        with graph.scope("optimiser", temporary=True):
            _, scale = host.clip_grad_norm(graph, program, gradients, 1.0, in_place=False)
            # The host hears of the loss just before the weights change, and so knows when it must not interrupt.
            program.add(gf.Copy(loss, graph.add_output_stream("loss", np.float32, ())))
            host.adamw(
                graph, program, list(self._originals.values()), gradients, self._lr, weight_decay=0.0, grad_scale=scale
            )
            for name, half in halves.items():
                host.cast(graph, program, originals[name], np.float16, half, "round")
        return Job({"main": program}, self._readers(network.weights, originals), {}, runs={"main": self._planned_steps})


def batches(tokens: Sequence[int], batch: int, length: int) -> Iterator[NDArray[np.int64]]:
    """Batch i is batch × length + 1 tokens from offset i × batch × length, wrapping round at the end."""
    text, size = np.asarray(tokens, np.int64), batch * length
    if len(text) <= size:
        raise InputError(
            f"The text has {len(text):,} tokens, and one batch of {batch:,} × {length:,} needs {size + 1:,}. "
            "Use a longer text, or a smaller --batch or --length."
        )
    return (text.take(np.arange(size + 1) + start % len(text), mode="wrap") for start in count(0, size))


@contextmanager
def _interruptible(*signals: int) -> Iterator[Callable[[], None]]:
    """Gives a function after which those signals wait for the `with` block to end."""
    ours = signals if threading.current_thread() is threading.main_thread() else ()
    previous = {number: handler for number in ours if (handler := signal.getsignal(number)) is not None}
    waiting: list[int] = []

    def hold() -> None:
        for number in previous:
            signal.signal(number, lambda number, frame: waiting.append(number))

    try:
        yield hold
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for number in dict.fromkeys(waiting):
            signal.raise_signal(number)
