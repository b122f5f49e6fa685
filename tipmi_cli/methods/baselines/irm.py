"""Invariant risk minimisation, IRMv1 (Arjovsky et al. 2019)."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from tipmi_cli.methods.baselines.groups import Grouped, group_means, stop_early
from tipmi_cli.methods.baselines.l2 import fit_classifier
from tipmi_cli.methods.method import KnownOptions, Method, Trained
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.training_data import TrainingData, number_cells
from tipmi_cli.training.trainer import Trainer


class IrmOptions(KnownOptions):
    alpha: float = Field(1.0, ge=0)
    warm_up: float = Field(0.25, ge=0, le=1)
    environments: Literal["shortcut-label", "shortcut"] = "shortcut-label"


def irm_penalty(logits: Tensor, labels: Tensor, members: Tensor) -> Tensor:
    """The mean over environments of dL/dw at w = 1 on an environment's even rows times the same on its odd rows."""
    slopes = ((logits.softmax(1) - one_hot(labels, logits.shape[1])) * logits).sum(1)
    odd = members * (members.cumsum(0) % 2 == 0)
    # An environment with under two rows has no odd one, so its product is 0 and it is not counted.
    products = group_means(slopes, members - odd) * group_means(slopes, odd)
    return products.sum() / (odd.sum(0) > 0).sum().clamp(min=1)


class Irm(Grouped):
    environments: Tensor

    def __init__(self, data: TrainingData, options: IrmOptions) -> None:
        columns = data.known if options.environments == "shortcut" else np.column_stack([data.labels, data.known])
        super().__init__(data, environments=one_hot(torch.tensor(number_cells(columns))).float())
        self.options = options

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        labels, members = self.labels[rows], self.environments[rows]
        risk = group_means(cross_entropy(outputs, labels, reduction="none"), members).sum() / members.amax(0).sum()
        alpha = self.options.alpha if self.progress >= self.options.warm_up else 0.0
        # The authors rescale, so that a large weight does not change the size of the steps.
        return (risk + alpha * irm_penalty(outputs, labels, members)) / max(1.0, alpha)


def train(data: TrainingData, trainer: Trainer, options: IrmOptions) -> Trained:
    return Trained(Model(fit_classifier(data, trainer, Irm(data, options))))


METHOD = Method("irm", IrmOptions, train, adjust=stop_early)
