"""Within-class distillation. Inside a class a shortcut says nothing about the teacher's logit, so it earns nothing."""

import numpy as np
import torch
from torch import Tensor

from tipmi_cli.methods.losses import LogitMatching
from tipmi_cli.models.base import Classifier
from tipmi_cli.targets.base import Target

RIDGE = 1e-3
TEACHER_OF_GRADES = 0.1


class WithinClass(LogitMatching):
    design: Tensor
    outcomes: Tensor

    def __init__(self, target: Target, logits: Tensor, outcomes: np.ndarray, gamma: float, versions: int = 1) -> None:
        """With several `versions` of each row, the values hold them one whole set after another."""
        design = torch.tensor(target.design(outcomes), dtype=torch.float32)
        every = torch.cat([torch.tensor(outcomes)] * versions)
        super().__init__(target, logits.repeat(versions, 1), design=design.repeat(versions, 1), outcomes=every)
        self.gamma, self.versions, self.count = gamma, versions, len(outcomes)
        self.width = logits.shape[1]

    def sample(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        rows = super().sample(rows, generator)
        return rows + self.count * torch.randint(self.versions, rows.shape, generator=generator)

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return self.weighted(outputs, rows, torch.ones_like(outputs[:, :1]))

    def weighted(self, logits: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        """For `logits` [..., B, C] and the rows' `weights` [..., B, 1]."""
        matching = self._matching(self.residuals(logits, rows), rows, weights)
        if self.target.kind != "ordinal":
            return matching
        # A squared error cannot tell neighbouring grades apart as well as their own loss does.
        own = self.target.loss(logits.flatten(0, -2), self.outcomes[rows].expand(logits.shape[:-1]).flatten(), "none")
        return self.gamma * (weights.flatten() * own).mean() + TEACHER_OF_GRADES * matching

    def _matching(self, residuals: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        """The mean square of the `residuals`, where what the outcome explains of them counts `gamma` times."""
        design = self.design[rows]
        sums = (design * weights).mT @ residuals
        if self.target.has_classes:
            means = design @ (sums / (design.T @ weights).clamp(min=1e-6))
        else:
            gram = (design * weights).mT @ design + RIDGE * torch.eye(design.shape[1], device=design.device)
            means = design @ (torch.linalg.inv_ex(gram).inverse @ sums)
        overall = (weights * residuals).sum(-2, keepdim=True) / weights.sum(-2, keepdim=True).clamp(min=1e-6)
        between = self.gamma * (means - overall).square()
        return (weights * ((residuals - means).square() + between + overall.square())).mean()


def calibrate(network: Classifier, logits: Tensor, outcomes: np.ndarray, target: Target) -> None:
    """Fit one positive scale and a bias for each output to the network's `logits` on validation rows."""
    logits = logits.double()
    middle = logits.mean(0)
    spread = (logits - middle).std().clamp(min=1e-9)
    log_scale = torch.zeros((), dtype=torch.float64, requires_grad=True)
    bias = torch.zeros_like(middle, requires_grad=True)
    optimiser = torch.optim.LBFGS([log_scale, bias], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        scaled = log_scale.exp() * (logits - middle) / spread + bias
        # Platt's smoothing keeps the scale finite when the validation rows are separable.
        value = target.smoothed_loss(scaled, torch.tensor(outcomes), 2 / (len(outcomes) + 4))
        value.backward()
        return value

    optimiser.step(loss)
    with torch.no_grad():
        scale = (log_scale.exp() / spread).item()
        network.head.weight.mul_(scale)
        network.head.bias.mul_(scale).add_((bias - scale * middle).to(network.head.bias))
