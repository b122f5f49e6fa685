"""Group distributionally robust optimisation (Sagawa et al. 2020)."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from tipmi_cli.methods.baselines.groups import Grouped, group_means, stop_early
from tipmi_cli.methods.baselines.l2 import fit_classifier
from tipmi_cli.methods.method import KnownOptions, Method, Trained
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.training_data import TrainingData
from tipmi_cli.training.batches import draw
from tipmi_cli.training.trainer import Trainer


class GdroOptions(KnownOptions):
    eta: float = Field(0.01, ge=0)
    adjustment: float = Field(0.0, ge=0)


class GroupDro(Grouped):
    log_q: Tensor
    bonus: Tensor

    def __init__(self, data: TrainingData, options: GdroOptions) -> None:
        cells = torch.tensor(data.cells)
        sizes = torch.tensor(np.bincount(data.cells[data.train], minlength=data.cells.max() + 1))
        super().__init__(data, bonus=options.adjustment / sizes.clamp(min=1).sqrt())
        self.register_buffer("log_q", torch.where(sizes > 0, 0.0, -torch.inf))
        self.eta = options.eta
        self.chances = 1 / sizes[cells]

    def sample(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        return draw(rows, self.chances[rows], generator)

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        losses = group_means(cross_entropy(outputs, self.labels[rows], reduction="none"), self.members[rows])
        self.log_q = (self.log_q + self.eta * (losses.detach() + self.bonus)).log_softmax(0)
        return self.log_q.exp() @ losses


def train(data: TrainingData, trainer: Trainer, options: GdroOptions) -> Trained:
    return Trained(Model(fit_classifier(data, trainer, GroupDro(data, options))))


METHOD = Method("gdro", GdroOptions, train, adjust=stop_early)
