"""What a method gives the loop: a loss, and optionally its own sampling and forward pass."""

import torch
from torch import Tensor, nn

from tipmi_cli.models.base import Network
from tipmi_cli.models.feeds import Feed


class Objective(nn.Module):
    """Buffers move to the device with it, and persistent ones are checkpointed.

    `outputs` works row by row and `loss` on the whole batch, so that penalties between rows come out the same when
    several GPUs share the rows.
    """

    progress = 0.0
    """The share of the steps already taken, kept up to date by the loop."""

    def __init__(self, **tensors: Tensor) -> None:
        """`tensors` become attributes on the device; they are data, so checkpoints leave them out."""
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)

    def sample(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """One epoch's rows, as many as there are."""
        return rows[torch.randperm(len(rows), generator=generator)]

    def outputs(self, network: Network, feed: Feed, rows: Tensor) -> Tensor:
        """[B, ...] for `rows` on the CPU, under autocast."""
        return network(feed.load(rows))

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """A scalar from float32 `outputs` and `rows` on the device. It must not wait for the device."""
        raise NotImplementedError

    def validate(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """Judges all the validation rows at once; lower is better."""
        return self.loss(outputs, rows)
