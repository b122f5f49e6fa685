"""Just train twice (Liu et al. 2021): train briefly, upsample the errors, and train again."""

import numpy as np
import torch
from torch import Tensor

from tipmi_cli.methods.losses import LabelLoss, fit_classifier, fit_l2, stop_early
from tipmi_cli.methods.method import ROWS, Method, Trained, TrainingData
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import BaselineSpec
from tipmi_cli.progress import followed_by, say
from tipmi_cli.training.loop import draw
from tipmi_cli.training.trainer import Trainer

MOST_UPWEIGHT = 100
"""The largest value in the authors' grid."""


class Upsampled(LabelLoss):
    weights: Tensor

    def __init__(self, data: TrainingData, weights: Tensor) -> None:
        super().__init__(data.target, data.labels, weights=weights)
        self.chances = weights

    def sample(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        return draw(rows, self.chances[rows], generator)

    def validate(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """The first model's errors stand in for the shortcut labels that the authors select with."""
        weights = self.weights[rows]
        return weights @ self.target.loss(outputs, self.outcomes[rows], reduction="none") / weights.sum()


def train(data: TrainingData, trainer: Trainer, spec: BaselineSpec) -> Trained:
    brief = trainer.using(epochs=spec.first_epochs or max(1, trainer.settings.epochs // 8), keep="last")
    with followed_by(trainer.settings.epochs / brief.settings.epochs):
        first = fit_l2(data, brief, "first model")
    wrong = first.map(data.inputs, trainer.compute).argmax(1) != torch.tensor(data.labels)
    errors = int(wrong[data.train].sum())
    upweight = spec.upweight or float(np.clip((len(data.train) - errors) / max(1, errors), 1, MOST_UPWEIGHT))
    say(f"The first model gets {errors:,} training rows wrong; they are drawn {upweight:.1f} times as often.")
    network = fit_classifier(data, trainer, Upsampled(data, torch.where(wrong, upweight, 1.0)))
    return Trained(Model(network), {"errors": errors, "upweight": upweight})


METHOD = Method(train, ROWS | {"first_epochs": None, "upweight": None}, adjust=stop_early)
