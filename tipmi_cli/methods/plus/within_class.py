"""Within-class distillation. Inside a class a shortcut says nothing about the teacher's logit, so it earns nothing."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from tipmi_cli.methods.losses import LogitMatching, centred
from tipmi_cli.models.base import Classifier


def within_class_loss(residuals: Tensor, members: Tensor, gamma: float, weights: Tensor | None = None) -> Tensor:
    """The mean square of `residuals` [..., B, C], with the spread of their class means weighted by `gamma`.

    `members` are one-hot classes [B, C], and `weights` [..., B, 1] are the rows'.
    """
    weights = torch.ones_like(residuals[..., :1]) if weights is None else weights
    sums, counts = (members * weights).mT @ residuals, members.T @ weights
    means = members @ (sums / counts.clamp(min=1e-6))
    overall = sums.sum(-2, keepdim=True) / counts.sum(-2, keepdim=True).clamp(min=1e-6)
    return (weights * ((residuals - means).square() + gamma * (means - overall).square() + overall.square())).mean()


class WithinClass(LogitMatching):
    members: Tensor

    def __init__(self, logits: Tensor, labels: np.ndarray, gamma: float, versions: int = 1) -> None:
        """With several `versions` of each row, the values hold them one whole set after another."""
        members = one_hot(torch.tensor(labels), logits.shape[1]).float()
        super().__init__(logits.repeat(versions, 1), members=members.repeat(versions, 1))
        self.gamma, self.versions, self.count = gamma, versions, len(labels)
        self.width = logits.shape[1]

    def sample(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        rows = super().sample(rows, generator)
        return rows + self.count * torch.randint(self.versions, rows.shape, generator=generator)

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return within_class_loss(centred(outputs) - self.targets[rows], self.members[rows], self.gamma)


def calibrate(network: Classifier, logits: Tensor, labels: np.ndarray) -> None:
    """Fit one positive scale and a bias per class to the network's `logits` on validation rows."""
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
        value = cross_entropy(scaled, torch.tensor(labels), label_smoothing=2 / (len(labels) + 4))
        value.backward()
        return value

    optimiser.step(loss)
    with torch.no_grad():
        scale = (log_scale.exp() / spread).item()
        network.head.weight.mul_(scale)
        network.head.bias.mul_(scale).add_((bias - scale * middle).to(network.head.bias))
