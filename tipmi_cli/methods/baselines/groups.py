"""What the baselines that know a shortcut share: groups of label and shortcut, and selection by the worst."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from tipmi_cli.methods.losses import CrossEntropy
from tipmi_cli.methods.training_data import TrainingData

PENALTY_BATCH = 256
TIE_BREAK = 1e-4


def group_means(values: Tensor, members: Tensor) -> Tensor:
    """From [B] and one-hot [B, groups] to [groups]; 0 for an absent group."""
    return values @ members / members.sum(0).clamp(min=1)


class Grouped(CrossEntropy):
    members: Tensor
    """One-hot groups, [N, groups]."""

    def __init__(self, data: TrainingData, **tensors: Tensor) -> None:
        super().__init__(data.labels, members=one_hot(torch.tensor(data.cells)).float(), **tensors)
        self.classes = data.classes

    def validate(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """The worst group's error rate, with its loss to break the ties that small groups make common."""
        logits, labels, members = outputs[:, : self.classes], self.labels[rows], self.members[rows]
        errors = group_means((logits.argmax(1) != labels).float(), members)
        return errors.max() + TIE_BREAK * group_means(cross_entropy(logits, labels, reduction="none"), members).max()


def stop_early(recipe: dict[str, Any]) -> dict[str, Any]:
    """Their authors keep the epoch with the best worst-group accuracy; the paper's recipe keeps the last."""
    return {"keep": "best"} if recipe["recipe"] == "quick" else {}


def large_batches(recipe: dict[str, Any]) -> dict[str, Any]:
    """Kernel penalties need large batches. Twice the epochs make up for lost steps, as in appendix E for text."""
    longer = recipe["recipe"] == "quick" or "max_length" in recipe
    return {"batch_size": PENALTY_BATCH, "epochs": recipe["epochs"] * (2 if longer else 1)}
