"""Platt scaling, folded into the head so that the result is still one plain network."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from tipmi_cli.models.base import Classifier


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
