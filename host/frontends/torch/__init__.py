"""PyTorch into the tensor IR. Only `from_torch` may be imported without PyTorch.

`export` captures a module as a graph. `tracer` runs that graph on tensors that have no data, under PyTorch's autograd
and functionalization, and `translator` turns each ATen op that comes out into nodes, by the table in `ops`.
"""

from __future__ import annotations

from collections.abc import Collection
from importlib.util import find_spec
from typing import TYPE_CHECKING

import graphflow as gf
from graphflow.host.frontends.engines import Mode, Options
from graphflow.host.ir.streaming import streams

if TYPE_CHECKING:
    import torch

    from graphflow.host.frontends.torch.model import TorchModel


def from_torch(
    module: torch.nn.Module,
    /,
    *,
    optimizer: torch.optim.Optimizer | None = None,
    max_grad_norm: float | None = None,
    micro_batches: int | None = None,
    rollback: bool = True,
    target: gf.Target | None = None,
    mode: Mode = "fast",
    threads: int | None = None,
    skip: Collection[str] = (),
    host_slack: float = 0.1,
    stream_weights: bool | None = None,
) -> TorchModel:
    """Runs a PyTorch module on the tiles, where its weights stay. It is compiled once for each set of shapes.

    With an `optimizer` (SGD, Adam or AdamW), each call is a step of training, on the loss that the module returns.
    `max_grad_norm` clips its gradients. With `micro_batches`, a batch goes through the chips as a pipeline, in that
    many parts. `rollback` is as for `host.resident`, and the other options as for `host.jit`.
    """
    if find_spec("torch") is None:
        raise gf.GraphError("from_torch needs PyTorch. Install graphflow again, with its torch extra.")
    from graphflow.host.frontends.torch.model import TorchModel

    graph = gf.Graph(target, host_slack)
    if streams(graph.target, stream_weights) and stream_weights and micro_batches:
        raise gf.GraphError("A pipeline keeps its weights on the tiles. Leave out micro_batches or stream_weights.")
    options = Options("", target, mode, threads, skip, graph.host_slack, stream_weights)
    return TorchModel(module, options, optimizer, max_grad_norm, rollback, micro_batches)
