"""The one training loop. It owns the batches, the optimiser, the precision and the checkpoints."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from tipmi_cli.errors import Failure, memory_advice
from tipmi_cli.models.base import Feed, Network, apply
from tipmi_cli.models.compute import Compute
from tipmi_cli.progress import following, track
from tipmi_cli.store.fingerprints import fingerprint
from tipmi_cli.training import distributed
from tipmi_cli.training.checkpoints import Checkpoint
from tipmi_cli.training.spec import TrainingSpec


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


WARM_UP = 0.25
CHECK_EVERY = 50
"""Steps between looks at the loss, each of which waits for the device."""


def derived_seed(*parts: object) -> int:
    return int(fingerprint(*parts)[:8], 16)


def learning_rate(settings: TrainingSpec, progress: float) -> float:
    if settings.schedule == "constant":
        return settings.lr
    if progress < WARM_UP:
        return settings.lr * (0.04 + 0.96 * progress / WARM_UP)
    return settings.lr * (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2


@dataclass
class Loop:
    """Every step reseeds from the seed and its own number, so a resumed run needs no saved random state."""

    network: Network
    objective: Objective
    feed: Feed
    altered: Feed
    """What the training steps get."""
    train: Tensor
    val: Tensor
    settings: TrainingSpec
    compute: Compute
    checkpoint: Checkpoint
    steady: bool = False
    """Keeps dropout off and batch norm's statistics fixed, as they were for a head that is fitted already."""
    on_epoch: Callable[[dict[str, float]], None] = lambda record: None
    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, Tensor] | None = None

    def __post_init__(self) -> None:
        self.objective.to(self.compute.device)
        self.optimiser = torch.optim.Adam(
            self.network.parameters(), self.settings.lr, weight_decay=self.settings.weight_decay, fused=True
        )
        self.epoch_loss = torch.zeros((), device=self.compute.device)
        self.per_epoch = batch_count(len(self.train), self.settings.batch_size, distributed.size())
        self.steps = self.settings.epochs * self.per_epoch
        if state := self.checkpoint.read():
            self._restore(state)

    def run(self, label: str) -> None:
        batches: list[Tensor] = []
        with self.checkpoint.holding_signals():
            for _ in track(range(self.step, self.steps), label, self.steps - self.step, following() * self.steps):
                epoch, index = divmod(self.step, self.per_epoch)
                if index == 0 or not batches:
                    generator = torch.Generator().manual_seed(derived_seed(self.settings.seed, "epoch", epoch))
                    batches = cut(
                        self.objective.sample(self.train, generator), self.per_epoch, self.feed.lengths, generator
                    )
                    self.network.train(not self.steady)
                    self.objective.train()
                self._take_step(batches[index])
                if index + 1 == self.per_epoch:
                    self._end_epoch()
                if self.step % CHECK_EVERY == 0:
                    self._check_loss()
                if self.checkpoint.due:
                    self._check_loss()
                    self.checkpoint.write(self.state())
                    self.checkpoint.release_signals()
        self.optimiser.zero_grad()
        if self.best is not None:
            self.network.load_state_dict(self.best)

    @memory_advice("Lower --batch-size, --max-length or the size of the images, take a smaller --model")
    def _take_step(self, rows: Tensor) -> None:
        seed = derived_seed(self.settings.seed, self.step, distributed.rank())
        torch.default_generator.manual_seed(seed)
        if self.compute.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        self.objective.progress = self.step / self.steps
        self.optimiser.param_groups[0]["lr"] = learning_rate(self.settings, self.objective.progress)
        with self.compute.autocast():
            outputs = self.objective.outputs(self.network, self.altered, distributed.own_share(rows))
        outputs = distributed.gather(outputs.float(), len(rows))
        loss = self.objective.loss(outputs, rows.to(self.compute.device, non_blocking=True))
        self.optimiser.zero_grad()
        loss.backward()
        distributed.sum_gradients(self.network)
        self.optimiser.step()
        self.epoch_loss += loss.detach()
        self.step += 1

    def _end_epoch(self) -> None:
        self._check_loss()
        distributed.copy_buffers_from_lead(self.network)
        record = {"epoch": len(self.history) + 1, "train_loss": self.epoch_loss.item() / self.per_epoch}
        self.epoch_loss.zero_()
        if len(self.val):
            self.objective.eval()
            outputs = apply(self.network, self._outputs, self.feed, self.val, self.compute).float()
            record["val_objective"] = self.objective.validate(outputs, self.val.to(self.compute.device)).item()
            self._check_loss(record["val_objective"])
            if self.settings.keep == "best" and all(record["val_objective"] < h["val_objective"] for h in self.history):
                self.best = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
        self.history.append(record)
        self.on_epoch(record)

    def _outputs(self, rows: Tensor) -> Tensor:
        return self.objective.outputs(self.network, self.feed, rows)

    def _check_loss(self, other: float = 0.0) -> None:
        if not math.isfinite(self.epoch_loss.item() + other):
            raise Failure(
                f"The loss became non-finite by step {self.step}, in epoch {len(self.history) + 1}, and nothing was "
                f"saved. Try a lower --lr than {self.settings.lr:g}, a weaker penalty or --precision fp32."
            )

    def state(self) -> dict[str, Any]:
        finished = self.step == self.steps
        return {
            "step": self.step,
            "history": self.history,
            "best": self.best,
            "epoch_loss": self.epoch_loss,
            "network": self.network.state_dict(),
            "objective": self.objective.state_dict(),
            "optimiser": None if finished else self.optimiser.state_dict(),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.step, self.history, self.best = state["step"], state["history"], state["best"]
        self.epoch_loss.copy_(state["epoch_loss"])
        self.network.load_state_dict(state["network"])
        self.objective.load_state_dict(state["objective"])
        if state["optimiser"] is not None:
            self.optimiser.load_state_dict(state["optimiser"])


POOL = 32
"""Texts are sorted by length within this many batches: enough to drop most padding, and still well shuffled."""


def batch_count(rows: int, batch_size: int, processes: int) -> int:
    """Batch norm needs two rows in every process's share of a batch."""
    return max(1, min(-(-rows // batch_size), rows // (2 * processes)))


def cut(rows: Tensor, count: int, lengths: Tensor | None, generator: torch.Generator) -> list[Tensor]:
    """Batches of nearly equal size, since a small last one would get a full step on little evidence."""
    batches = list(rows.tensor_split(count))
    if lengths is None:
        return batches
    for start in range(0, count, POOL):
        pool = batches[start : start + POOL]
        joined = torch.cat(pool)
        batches[start : start + POOL] = joined[lengths[joined].argsort(stable=True)].tensor_split(len(pool))
    return [batches[index] for index in torch.randperm(count, generator=generator)]


def draw(rows: Tensor, weights: Tensor, generator: torch.Generator) -> Tensor:
    """As many rows again, with replacement, in proportion to `weights`."""
    return rows[torch.multinomial(weights, len(rows), replacement=True, generator=generator)]
