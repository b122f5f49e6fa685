"""The objectives and the fits that most methods start from."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from tipmi_cli.methods.method import TrainingData
from tipmi_cli.models.base import Classifier
from tipmi_cli.targets.base import Target
from tipmi_cli.training.loop import Objective
from tipmi_cli.training.trainer import FINAL, Trainer


class LabelLoss(Objective):
    outcomes: Tensor

    def __init__(self, target: Target, outcomes: np.ndarray, **tensors: Tensor) -> None:
        super().__init__(outcomes=torch.tensor(outcomes), **tensors)
        self.target = target

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return self.target.loss(outputs, self.outcomes[rows])


class LogitMatching(Objective):
    """The student's loss: squared error to the teacher's logits (equation 2 and appendix E)."""

    wanted: Tensor

    def __init__(self, target: Target, logits: Tensor, **tensors: Tensor) -> None:
        super().__init__(wanted=target.centred(logits), **tensors)
        self.target = target

    def residuals(self, logits: Tensor, rows: Tensor) -> Tensor:
        """0 where nothing is wanted, as for a gap in a label that no teacher fills."""
        wanted = self.wanted[rows]
        return (self.target.centred(logits) - wanted.nan_to_num()) * ~wanted.isnan() * self.target.residual_scale

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return self.residuals(outputs, rows).square().mean()


PENALTY_BATCH = 256
TIE_BREAK = 1e-4


def group_means(values: Tensor, members: Tensor) -> Tensor:
    """From [B] and one-hot [B, groups] to [groups]; 0 for an absent group."""
    return values @ members / members.sum(0).clamp(min=1)


class Grouped(LabelLoss):
    members: Tensor
    """One-hot groups, [N, groups]."""

    def __init__(self, data: TrainingData, **tensors: Tensor) -> None:
        super().__init__(data.target, data.labels, members=one_hot(torch.tensor(data.cells)).float(), **tensors)

    def validate(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """The worst group's error rate, with its loss to break the ties that small groups make common."""
        logits, labels, members = outputs[:, : self.target.outputs], self.outcomes[rows], self.members[rows]
        errors = group_means((logits.argmax(1) != labels).float(), members)
        return errors.max() + TIE_BREAK * group_means(self.target.loss(logits, labels, reduction="none"), members).max()


def stop_early(recipe: dict[str, Any]) -> dict[str, Any]:
    """Their authors keep the epoch with the best worst-group accuracy; the paper's recipe keeps the last."""
    return {"keep": "best"} if recipe["recipe"] != "paper" else {}


def large_batches(recipe: dict[str, Any]) -> dict[str, Any]:
    """Kernel penalties need large batches. Twice the epochs make up for lost steps, as in appendix E for text."""
    longer = recipe["tune"] == "all" and (recipe["recipe"] != "paper" or "max_length" in recipe)
    return {"batch_size": PENALTY_BATCH, "epochs": recipe["epochs"] * (2 if longer else 1)}


def fit_classifier(data: TrainingData, trainer: Trainer, objective: Objective, stage: str = FINAL) -> Classifier:
    network = trainer.classifier(data.inputs, data.train, data.target.outputs)
    return trainer.fit(network, objective, data.inputs, data.train, data.val, stage)


def fit_l2(data: TrainingData, trainer: Trainer, stage: str = FINAL) -> Classifier:
    return fit_classifier(data, trainer, LabelLoss(data.target, data.outcomes), stage)


def l2_model(data: TrainingData, trainer: Trainer) -> Classifier:
    return fit_l2(data, trainer, "l2 model") if data.l2_model is None else data.l2_model.to(trainer.compute.device)
