"""Invariant risk minimisation, IRMv1 (Arjovsky et al. 2019)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from tipmi_cli.methods.losses import Grouped, fit_classifier, group_means, stop_early
from tipmi_cli.methods.method import KNOWN, Method, Trained, TrainingData, number_cells
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import BaselineSpec
from tipmi_cli.training.trainer import Trainer


def irm_penalty(logits: Tensor, labels: Tensor, members: Tensor) -> Tensor:
    """The mean over environments of dL/dw at w = 1 on an environment's even rows times the same on its odd rows."""
    slopes = ((logits.softmax(1) - one_hot(labels, logits.shape[1])) * logits).sum(1)
    odd = members * (members.cumsum(0) % 2 == 0)
    # An environment with under two rows has no odd one, so its product is 0 and it is not counted.
    products = group_means(slopes, members - odd) * group_means(slopes, odd)
    return products.sum() / (odd.sum(0) > 0).sum().clamp(min=1)


class Irm(Grouped):
    environments: Tensor

    def __init__(self, data: TrainingData, spec: BaselineSpec) -> None:
        columns = data.known if spec.environments == "shortcut" else np.column_stack([data.labels, data.known])
        super().__init__(data, environments=one_hot(torch.tensor(number_cells(columns))).float())
        self.spec = spec

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        labels, members = self.outcomes[rows], self.environments[rows]
        risk = group_means(self.target.loss(outputs, labels, reduction="none"), members).sum() / members.amax(0).sum()
        alpha = self.spec.alpha if self.progress >= self.spec.warm_up else 0.0
        # The authors rescale, so that a large weight does not change the size of the steps.
        return (risk + alpha * irm_penalty(outputs, labels, members)) / max(1.0, alpha)


def train(data: TrainingData, trainer: Trainer, spec: BaselineSpec) -> Trained:
    return Trained(Model(fit_classifier(data, trainer, Irm(data, spec))))


METHOD = Method(
    train,
    KNOWN | {"alpha": 1.0, "warm_up": 0.25, "environments": "shortcut-label"},
    adjust=stop_early,
    selection="worst-group-accuracy",
)
