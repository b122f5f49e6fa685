"""A method's handle on the loop: seeded networks, and stages that each resume on their own."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.values import Values
from tipmi_cli.models.base import Body, Classifier, Network
from tipmi_cli.models.compute import Compute, choose_compute
from tipmi_cli.models.factory import channels_last, new_body
from tipmi_cli.models.hub import model_identity, revisions
from tipmi_cli.progress import is_lead, say
from tipmi_cli.store.artifact import Artifact
from tipmi_cli.training import distributed
from tipmi_cli.training.checkpoints import Checkpoint
from tipmi_cli.training.loop import Loop, Objective
from tipmi_cli.training.spec import TrainingSpec

FINAL = "model"
"""The stage that trains the network which is kept."""


@dataclass(frozen=True)
class Trainer:
    settings: TrainingSpec
    compute: Compute
    scratch: Path
    history: list[dict[str, Any]] = field(default_factory=list)

    def using(self, **changes: Any) -> Trainer:
        """For a stage with other settings; it writes to the same history."""
        return replace(self, settings=self.settings.changed(**changes))

    def seeded[Built: Network](self, build: Callable[[], Built]) -> Built:
        torch.manual_seed(self.settings.seed)
        network = build()
        channels_last(network).to(self.compute.device)
        return network

    def body(self, values: Values) -> Body:
        return new_body(self.settings.model, values, self.settings.pretrained, self.settings.max_length)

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
    ) -> Built:
        """Train on the positions `train` of `values`, judging each epoch on `val`, which may be empty."""
        if self.settings.keep == "best" and not len(val):
            raise UserError(f"--keep best needs validation rows to judge the {stage} by, and there are none.")
        feed = network.feed(values, self.compute.device)
        if feed.lengths is not None:
            cut = (feed.lengths[train] > network.body.spec["max_length"]).float().mean()
            say(f"{cut:.1%} of the training texts are truncated to {network.body.spec['max_length']} tokens.")
        checkpoint = Checkpoint(self.scratch / f"{stage}.pt")
        rows = torch.tensor(train), torch.tensor(val)
        loop = Loop(network, objective, feed, *rows, self.settings, self.compute, checkpoint)
        if loop.step:
            say(f"Resuming the {stage} stage from step {loop.step} of {loop.steps}.")
        loop.run(f"Training the {stage}")
        if stage != FINAL:
            checkpoint.write(loop.state())
        self.history.extend({"stage": stage} | record for record in loop.history)
        return network


def train_artifact[Result](
    artifact: Artifact,
    settings: TrainingSpec,
    models: list[str],
    train: Callable[[Trainer], Result],
    save: Callable[[Result, Compute, Path], dict[str, Any]],
) -> None:
    """Under torchrun every process trains, and only the first saves. `save` returns the manifest's details."""
    compute = choose_compute(settings.device, settings.precision, models)
    distributed.join(compute.device)

    def make(folder: Path, scratch: Path) -> dict[str, Any]:
        started, trainer = time.monotonic(), Trainer(settings, compute, scratch)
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
        say(f"{settings.model}, {settings.epochs} epochs at {settings.lr:g} ({settings.recipe} recipe), on {compute}.")
        if is_lead():
            artifact.build(make, settings.force)
        else:
            train(Trainer(settings, compute, artifact.scratch))
    distributed.wait_for_all()


def identity(settings: TrainingSpec, **choices: Any) -> dict[str, Any]:
    """`Spec.identity`, with model folders replaced by their content."""
    values = settings.identity(**choices)
    return values | {key: model_identity(values[key]) for key in ("model", "mediator_model") if values.get(key)}
