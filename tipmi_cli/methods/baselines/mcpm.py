"""Mediator-conditional penalisation: the KCI statistic for f(X) independent of Y given M (section 4.1)."""

from typing import Any

import numpy as np
from pydantic import Field
from torch import Tensor
from torch.nn.functional import one_hot

from tipmi_cli.methods.baselines.groups import PENALTY_BATCH, large_batches
from tipmi_cli.methods.baselines.l2 import fit_classifier
from tipmi_cli.methods.embedding import embed_mediators
from tipmi_cli.methods.losses import CrossEntropy, centred
from tipmi_cli.methods.method import Method, RunOptions, Trained
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.training_data import TrainingData
from tipmi_cli.metrics.kernels import kci_statistic
from tipmi_cli.training.trainer import Trainer


class McpmOptions(RunOptions):
    alpha: float = Field(10.0, ge=0)


class Mcpm(CrossEntropy):
    mediators: Tensor

    def __init__(self, labels: np.ndarray, mediators: Tensor, alpha: float) -> None:
        super().__init__(labels, mediators=mediators)
        self.alpha = alpha

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        # Centred logits and one-hot labels each have a redundant column.
        labels = one_hot(self.labels[rows], outputs.shape[1]).float()
        statistic = kci_statistic(centred(outputs)[:, 1:], labels[:, 1:], self.mediators[rows])
        # The statistic is about 1 / B by chance, so at full weight a small batch's noise would drown the labels.
        return super().loss(outputs, rows) + self.alpha * min(1, len(rows) / PENALTY_BATCH) * statistic

    def validate(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """Without the penalty, which is cubic in the rows and needs mediators."""
        return super().loss(outputs, rows)


def train(data: TrainingData, trainer: Trainer, options: McpmOptions) -> Trained:
    objective = Mcpm(data.labels, embed_mediators(data, trainer).nan_to_num(), options.alpha)
    return Trained(Model(fit_classifier(data, trainer, objective)))


def _adjust(recipe: dict[str, Any]) -> dict[str, Any]:
    """Appendix E trains MCPM at 1e-5 on every dataset."""
    return large_batches(recipe) | ({"lr": 1e-5} if recipe["recipe"] == "paper" else {})


METHOD = Method("mcpm", McpmOptions, train, sees_mediators=True, adjust=_adjust)
