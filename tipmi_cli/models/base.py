"""What every network shares: how it is fed, run over all rows, saved and rebuilt."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from tipmi_cli.errors import memory_advice
from tipmi_cli.modalities.values import Values
from tipmi_cli.models.compute import Compute
from tipmi_cli.progress import track
from tipmi_cli.store.manifest import WEIGHTS_FILE


@dataclass(frozen=True)
class Feed:
    count: int
    load: Callable[[Tensor], Tensor]
    """From positions [B] on the CPU to a batch on the device."""
    scoring_batch: int
    lengths: Tensor | None = None
    """Tokens per row, [count], so that texts of similar length can share a batch."""
    follow: Callable[[Tensor], Tensor] = lambda masks: masks
    """Moves masks as `load` moved its last batch."""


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


SPEC_FILE = "network.json"
DEPTHS = (1 / 3, 2 / 3)
"""A pretrained model's last layer has dropped much that a new task needs, such as texture or sentiment."""


class Body(nn.Module):
    """From a batch of raw values to features [B, width]; all scaling happens inside.

    A body is built as `Body(folder, pretrained, **spec)`. The folder is a hub model's at first, and later the run's
    own, which `describe` has filled.
    """

    width: int
    early_width = 0
    """So many of the features, the last ones, come from earlier layers."""
    frozen_parameters = 0
    """Those that it uses and does not hold."""
    spec: dict[str, Any]

    def feed(self, values: Any, compute: Compute) -> Feed:
        raise NotImplementedError

    def describe(self, folder: Path) -> None:
        """Write what rebuilding needs besides `spec`, such as a tokenizer."""


class Network(nn.Module):
    def __init__(self, body: Body, outputs: int) -> None:
        super().__init__()
        self.body = body
        self.outputs = outputs

    def feed(self, values: Values, compute: Compute) -> Feed:
        return self.body.feed(values, compute)

    def map(self, values: Values, compute: Compute, step: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """The network, or another function of a batch, over all `values`; the result is on the CPU."""
        feed, run = self.to(compute.device).feed(values, compute), step or self
        return apply(self, lambda rows: run(feed.load(rows)), feed, torch.arange(len(values)), compute).cpu()

    @property
    def parameter_count(self) -> int:
        return self.body.frozen_parameters + sum(parameter.numel() for parameter in self.parameters())

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        spec = {"network": type(self).__name__, "outputs": self.outputs, "body": type(self.body).__name__}
        (folder / SPEC_FILE).write_text(json.dumps(spec | {"spec": self.body.spec}, indent=2) + "\n")
        self.body.describe(folder)
        # Written as bytes because safetensors' own writer makes a file that colleagues cannot read.
        weights = {name: tensor.detach().cpu().contiguous() for name, tensor in self.weights().items()}
        (folder / WEIGHTS_FILE).write_bytes(save(weights))

    def weights(self) -> dict[str, Tensor]:
        """The state, with each tied tensor once."""
        distinct: dict[int, tuple[str, Tensor]] = {}
        for name, tensor in self.state_dict(keep_vars=True).items():
            distinct.setdefault(id(tensor), (name, tensor))
        return dict(distinct.values())


class Classifier(Network):
    """A body and a linear head. The head works in float32, since bf16 would round scores into ties."""

    def __init__(self, body: Body, outputs: int) -> None:
        super().__init__(body, outputs)
        self.head = nn.Linear(body.width, outputs)

    def read_out(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features.float())

    def forward(self, batch: Tensor) -> Tensor:
        return self.read_out(self.body(batch))
