"""A method's handle on the loop: seeded networks, and stages that each resume on their own."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.values import Images, Numbers, Values
from tipmi_cli.models.base import Body, Classifier, Feed, Network
from tipmi_cli.models.compute import Compute, choose_compute
from tipmi_cli.models.factory import channels_last, frozen_body, new_body
from tipmi_cli.models.frozen import Frozen, thaw
from tipmi_cli.models.hub import BUILT_IN, model_identity, revisions
from tipmi_cli.progress import is_lead, say
from tipmi_cli.store.artifact import Artifact
from tipmi_cli.training import distributed
from tipmi_cli.training.altered import Swap, altered, altered_in_advance
from tipmi_cli.training.checkpoints import Checkpoint
from tipmi_cli.training.loop import Loop, Objective
from tipmi_cli.training.recipes import head_values
from tipmi_cli.training.spec import TrainingSpec

FINAL = "model"
"""The stage that trains the network which is kept."""
RELATIVE_RATE = 5e-4


@dataclass(frozen=True)
class Trainer:
    settings: TrainingSpec
    compute: Compute
    scratch: Path
    history: list[dict[str, Any]] = field(default_factory=list)
    curves: Path | None = None
    """Where TensorBoard's files go."""

    def using(self, **changes: Any) -> Trainer:
        """For a stage with other settings; it writes to the same history."""
        return replace(self, settings=self.settings.changed(**changes))

    def for_head(self, rows: int) -> Trainer:
        """For fitting only a head, where the whole model would be trained from one."""
        return self.using(**head_values(rows), tune="head", augment="none") if self._starts_from_head else self

    @property
    def _starts_from_head(self) -> bool:
        given = self.settings
        return (given.recipe, given.tune) == ("standard", "all") and given.pretrained and given.model not in BUILT_IN

    def seeded[Built: Network](self, build: Callable[[], Built]) -> Built:
        torch.manual_seed(self.settings.seed)
        network = build()
        channels_last(network).to(self.compute.device)
        return network

    def body(self, values: Values) -> Body:
        given = self.settings
        frozen = self._starts_from_head or (given.tune == "head" and given.model not in BUILT_IN)
        if frozen and not isinstance(values, Numbers):
            return frozen_body(given.model, values, given.max_length, given.resolution, self.compute)
        return new_body(given.model, values, given.pretrained, given.max_length, given.resolution)

    def classifier(self, values: Values, train: np.ndarray, outputs: int) -> Classifier:
        return self.seeded(lambda: Classifier(self.body(values.subset(train)), outputs))

    def fit[Built: Network](
        self,
        network: Built,
        objective: Objective,
        values: Values,
        train: np.ndarray,
        val: np.ndarray,
        stage: str = FINAL,
        swaps: Sequence[Swap] = (),
    ) -> Built:
        """Train on the positions `train` of `values`, judging each epoch on `val`, which may be empty."""
        if self.settings.keep == "best" and not len(val):
            raise UserError(f"--keep best needs validation rows to judge the {stage} by, and there are none.")
        trainer, rows = self, (torch.tensor(train), torch.tensor(val))
        if thawed := isinstance(network.body, Frozen) and self.settings.tune == "all":
            self.for_head(len(train)).fit(network, objective, values, train, val, f"head of the {stage}", swaps)
            assert isinstance(network, Classifier)
            thaw(network)
            trainer = self.using(lr=self.settings.lr or fine_tuning_rate(network.body))
            say(f"Training the whole model from that head, at {trainer.settings.lr:g}.")
        feed, checkpoint = network.feed(values, self.compute), Checkpoint(self.scratch / f"{stage}.pt")
        if feed.lengths is not None:
            cut = (feed.lengths[train] > network.body.spec["max_length"]).float().mean()
            say(f"{cut:.1%} of the training texts are truncated to {network.body.spec['max_length']} tokens.")
        feeds = feed, self._altered(network.body, feed, values, rows[0], swaps)
        with self._curves(stage) as draw:
            loop = Loop(network, objective, *feeds, *rows, trainer.settings, self.compute, checkpoint, thawed, draw)
            if loop.step:
                say(f"Resuming the {stage} stage from step {loop.step} of {loop.steps}.")
            loop.run(f"Training the {stage}")
        if stage != FINAL:
            checkpoint.write(loop.state())
        self.history.extend({"stage": stage} | record for record in loop.history)
        return network

    def _altered(self, body: Body, feed: Feed, values: Values, train: Tensor, swaps: Sequence[Swap]) -> Feed:
        strength = self.settings.augment if isinstance(values, Images) else "none"
        if isinstance(body, Frozen) and isinstance(values, Images) and (swaps or strength != "none"):
            pixels = altered(replace(feed, load=lambda rows: values.load(rows, self.compute.device)), swaps, strength)
            return altered_in_advance(body, pixels, values.size, train, self.settings.seed, self.compute)
        return altered(feed, swaps, strength)

    @contextmanager
    def _curves(self, stage: str) -> Iterator[Callable[[dict[str, float]], None]]:
        if self.curves is None:
            yield lambda record: None
            return
        from torch.utils.tensorboard import SummaryWriter

        def draw(record: dict[str, float]) -> None:
            for name in record.keys() - {"epoch"}:
                writer.add_scalar(f"{stage}/{name}", record[name], record["epoch"])

        with SummaryWriter(self.curves) as writer:
            yield draw


def fine_tuning_rate(body: Body) -> float:
    """Adam moves each weight by about the rate, whatever its gradient. So the rate follows the weights' own size."""
    sizes = [weights.detach().square().mean().sqrt() for weights in body.parameters() if weights.ndim > 1]
    return float(f"{RELATIVE_RATE * torch.stack(sizes).median().item():.2g}")


def train_artifact[Result](
    artifact: Artifact,
    title: str,
    settings: TrainingSpec,
    models: list[str],
    train: Callable[[Trainer], Result],
    save: Callable[[Result, Compute, Path], dict[str, Any]],
) -> None:
    """Under torchrun every process trains, and only the first saves. `save` returns the manifest's details."""
    compute = choose_compute(settings.device, settings.precision, models)
    distributed.join(compute.device)
    if settings.tensorboard and not find_spec("tensorboard"):
        raise UserError('--tensorboard needs its extra. Run `pip install ".[tensorboard]"` in the tipmi checkout.')
    curves = settings.tensorboard and settings.tensorboard / title

    def make(folder: Path, scratch: Path) -> dict[str, Any]:
        started, trainer = time.monotonic(), Trainer(settings, compute, scratch, curves=curves)
        details = save(train(trainer), compute, folder)
        columns = ["stage", "epoch", "train_loss", "val_objective"]
        pd.DataFrame(trainer.history, columns=columns).to_csv(folder / "history.csv", index=False)
        hardware = torch.cuda.get_device_name(compute.device) if compute.device.type == "cuda" else "cpu"
        return details | {
            "model": settings.model,
            "revisions": revisions(models),
            "compute": {"device": hardware, "bf16": compute.bf16, "processes": distributed.size()},
            "seconds": round(time.monotonic() - started, 2),
        }

    needed = artifact.needs_building(settings.force)
    distributed.wait_for_all()
    if needed:
        part, rate = "A head on " * (settings.tune == "head"), f" at {settings.lr:g}" if settings.lr else ""
        say(f"{part}{settings.model}, {settings.epochs} epochs{rate} ({settings.recipe} recipe), on {compute}.")
        if is_lead():
            artifact.build(make, settings.force)
        else:
            train(Trainer(settings, compute, artifact.scratch))
    distributed.wait_for_all()


def identity(settings: TrainingSpec, **choices: Any) -> dict[str, Any]:
    """`Spec.identity`, with model folders replaced by their content."""
    values = settings.identity(**choices)
    return values | {key: model_identity(values[key]) for key in ("model", "mediator_model") if values.get(key)}
