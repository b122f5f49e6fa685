"""The two objectives that most methods start from."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from tipmi_cli.training.objective import Objective


def centred(logits: Tensor) -> Tensor:
    """Adding a constant to all of a row's logits changes no probability, so losses on logits ignore it."""
    return logits - logits.mean(dim=-1, keepdim=True)


class CrossEntropy(Objective):
    labels: Tensor

    def __init__(self, labels: np.ndarray, **tensors: Tensor) -> None:
        super().__init__(labels=torch.tensor(labels), **tensors)

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return cross_entropy(outputs, self.labels[rows])


class LogitMatching(Objective):
    """The student's loss: squared error to the teacher's logits (equation 2 and appendix E)."""

    targets: Tensor

    def __init__(self, logits: Tensor, **tensors: Tensor) -> None:
        super().__init__(targets=centred(logits), **tensors)

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return (centred(outputs) - self.targets[rows]).square().mean()
