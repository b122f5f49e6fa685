"""Group distributionally robust optimisation (Sagawa et al. 2020)."""

import numpy as np
import torch
from torch import Tensor

from tipmi_cli.methods.losses import Grouped, fit_classifier, group_means, stop_early
from tipmi_cli.methods.method import KNOWN, Method, Trained, TrainingData
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import BaselineSpec
from tipmi_cli.training.loop import draw
from tipmi_cli.training.trainer import Trainer


class GroupDro(Grouped):
    log_q: Tensor
    bonus: Tensor

    def __init__(self, data: TrainingData, spec: BaselineSpec) -> None:
        cells = torch.tensor(data.cells)
        sizes = torch.tensor(np.bincount(data.cells[data.train], minlength=data.cells.max() + 1))
        super().__init__(data, bonus=spec.adjustment / sizes.clamp(min=1).sqrt())
        self.register_buffer("log_q", torch.where(sizes > 0, 0.0, -torch.inf))
        self.eta = spec.eta
        self.chances = 1 / sizes[cells]

    def sample(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        return draw(rows, self.chances[rows], generator)

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        losses = group_means(self.target.loss(outputs, self.outcomes[rows], reduction="none"), self.members[rows])
        self.log_q = (self.log_q + self.eta * (losses.detach() + self.bonus)).log_softmax(0)
        return self.log_q.exp() @ losses


def train(data: TrainingData, trainer: Trainer, spec: BaselineSpec) -> Trained:
    return Trained(Model(fit_classifier(data, trainer, GroupDro(data, spec))))


METHOD = Method(train, KNOWN | {"eta": 0.01, "adjustment": 0.0}, adjust=stop_early, selection="worst-group-accuracy")
