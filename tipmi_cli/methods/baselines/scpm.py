"""Shortcut-conditional penalisation: an MMD between the shortcut's values (Veitch et al. 2021; Makar et al. 2022)."""

from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from tipmi_cli.methods.losses import Grouped, fit_classifier, large_batches, stop_early
from tipmi_cli.methods.method import KNOWN, Method, Trained, TrainingData
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import BaselineSpec
from tipmi_cli.metrics.kernels import gaussian_gram, mmd_squared, unit_spread
from tipmi_cli.models.base import Classifier, Feed, Network
from tipmi_cli.targets.classes import centred
from tipmi_cli.training.trainer import Trainer

SPREAD = 10.0
"""The typical distance between two scaled rows, and so the median heuristic's bandwidth."""


class Scpm(Grouped):
    sides: Tensor
    """[2, comparisons, N]: the two sets of rows that each MMD compares."""
    shares: Tensor
    """[comparisons]: P(y) of each, or 1 for a marginal one."""

    def __init__(self, data: TrainingData, spec: BaselineSpec) -> None:
        strata = (
            [np.ones(len(data.labels), bool)]
            if spec.marginal
            else [data.labels == y for y in range(data.target.outputs)]
        )
        comparisons = [
            (stratum & (shortcut == first), stratum & (shortcut == second), stratum[data.train].mean())
            for shortcut in data.known.T
            for first, second in combinations(range(max(2, shortcut.max() + 1)), 2)
            for stratum in strata
        ]
        firsts, seconds, shares = zip(*comparisons, strict=True)
        super().__init__(data, sides=torch.tensor(np.array([firsts, seconds])), shares=torch.tensor(shares).float())
        self.spec = spec

    def outputs(self, network: Network, feed: Feed, rows: Tensor) -> Tensor:
        """The logits, followed by what the penalty looks at."""
        assert isinstance(network, Classifier)
        features = network.body(feed.load(rows)).float()
        logits = network.read_out(features)
        return torch.cat([logits, features if self.spec.on == "features" else logits.log_softmax(1)], dim=1)

    def penalty(self, points: Tensor, rows: Tensor) -> Tensor:
        return self.shares @ mmd_squared(gaussian_gram(points, self.spec.sigma), *self.sides[:, :, rows])

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        logits, points = outputs[:, : self.target.outputs], outputs[:, self.target.outputs :]
        return self.target.loss(logits, self.outcomes[rows]) + self.spec.alpha * self.penalty(points, rows)


class ScaledScpm(Scpm):
    """A penalty of one size at any width, which also holds the logits.

    A short training hardly moves a wide layer, so a penalty on its features alone leaves the head free to read the
    shortcut from them.
    """

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        logits, points = outputs[:, : self.target.outputs], outputs[:, self.target.outputs :]
        # A new network's tiny logits are left small: the MMD cannot tell a score from its inverse, and must not lead.
        penalty = self.penalty(SPREAD * unit_spread(centred(logits), slack=1), rows)
        if self.spec.on == "features":
            penalty = penalty + self.penalty(SPREAD * unit_spread(points), rows)
        return self.target.loss(logits, self.outcomes[rows]) + self.spec.alpha * penalty


def train(data: TrainingData, trainer: Trainer, spec: BaselineSpec) -> Trained:
    objective = Scpm if trainer.settings.recipe == "paper" else ScaledScpm
    return Trained(Model(fit_classifier(data, trainer, objective(data, spec))))


METHOD = Method(
    train,
    KNOWN | {"alpha": 10.0, "sigma": SPREAD, "on": "features", "marginal": False},
    adjust=lambda recipe: large_batches(recipe) | stop_early(recipe),
    selection="worst-group-accuracy",
)
