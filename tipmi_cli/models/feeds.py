"""Values turned into batches for a network, and running a network over all of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tipmi_cli.memory import memory_advice
from tipmi_cli.models.compute import Compute
from tipmi_cli.progress import track


@dataclass(frozen=True)
class Feed:
    count: int
    load: Callable[[Tensor], Tensor]
    """From positions [B] on the CPU to a batch on the device."""
    scoring_batch: int
    lengths: Tensor | None = None
    """Tokens per row, [count], so that texts of similar length can share a batch."""


def scoring_batches(feed: Feed, rows: Tensor) -> Iterator[Tensor]:
    """Indices into `rows`, a batch at a time."""
    order = torch.arange(len(rows)) if feed.lengths is None else feed.lengths[rows].argsort(stable=True)
    batches = order.split(feed.scoring_batch)
    return track(batches, "Scoring", len(batches))


@memory_advice()
def apply(network: nn.Module, step: Callable[[Tensor], Tensor], feed: Feed, rows: Tensor, compute: Compute) -> Tensor:
    """`step` of every batch of `rows` with `network` in evaluation mode; the results stay in order, on the device."""
    network.eval()
    results = None
    with torch.no_grad(), compute.autocast():
        for batch in scoring_batches(feed, rows):
            result = step(rows[batch])
            if results is None:
                results = result.new_empty((len(rows), *result.shape[1:]))
            results[batch.to(compute.device, non_blocking=True)] = result
    assert results is not None
    return results
