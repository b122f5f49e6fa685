"""Takes labelled shortcuts out of a student: rows are reweighted, and what still moves its score is cancelled.

Beside the classes, the last layer learns a detector of each shortcut. Afterwards it loses as much of each detector as
cancels the shortcut's effect within a class. That is one number for each, so a few dozen minority rows are enough.
"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from tipmi_cli.data.columns import encoded, levels
from tipmi_cli.methods.method import TrainingData
from tipmi_cli.methods.plus.mixture import FOLDS, folds_of
from tipmi_cli.methods.plus.within_class import WithinClass
from tipmi_cli.models.base import Classifier
from tipmi_cli.targets.base import within

BALANCE = 0.75
"""The power of the weights. At 1 a shortcut says nothing of the label, but the few minority rows decide all."""
HEAVIEST = 10.0
UNSEEN = 0.1
"""A shortcut of which the detector explains about this share is only half cancelled: the rest would be noise."""


def design(shortcuts: pd.DataFrame) -> np.ndarray:
    """[N, K], centred."""
    columns = np.hstack([np.zeros((len(shortcuts), 0)), *(encoded(column) for _, column in shortcuts.items())])
    return columns - columns.mean(0)


def balancing_weights(data: TrainingData) -> np.ndarray:
    """[N], with a mean of 1 over the training rows."""
    weights = np.ones(len(data.labels))
    for _, column in data.shortcuts.items():
        codes = levels(column).cat.codes.to_numpy()
        weights *= _rarity(codes, data) ** BALANCE
    weights = weights.clip(max=HEAVIEST * weights[data.train].mean())
    return weights / weights[data.train].mean()


def _rarity(codes: np.ndarray, data: TrainingData) -> np.ndarray:
    """P(v) / P(v | outcome) of each row's value."""
    from sklearn.linear_model import LogisticRegression

    if data.target.has_classes:
        counts = np.ones((data.target.outputs, codes.max() + 1))
        np.add.at(counts, (data.labels[data.train], codes[data.train]), 1)
        return (counts.sum(0) / counts.sum() * counts.sum(1, keepdims=True) / counts)[data.labels, codes]
    # One row of each value at the mean outcome does what adding 1 to each count does.
    every, given = np.arange(codes.max() + 1), data.given[data.train]
    given, seen = np.vstack([given, np.tile(given.mean(0), (len(every), 1))]), np.append(codes[data.train], every)
    chances = LogisticRegression(max_iter=500).fit(given, seen).predict_proba(data.given)
    return (np.bincount(seen) / len(seen) / chances)[np.arange(len(codes)), codes]


def cleaned(logits: np.ndarray, data: TrainingData) -> np.ndarray:
    """The teacher's logits, less what the shortcuts add to them within a class."""
    columns = within(design(data.shortcuts), data.given, data.train)
    effects = np.linalg.lstsq(columns[data.train], logits[data.train])[0]
    # The classes stay as far apart as they were: a teacher that knew little else would leave nothing to learn.
    return (logits - columns @ effects).astype(np.float32)


class Removal(WithinClass):
    """The last layer is trained once for each fold, without that fold's rows, and once more on all of them."""

    weights: Tensor
    columns: Tensor

    def __init__(self, logits: Tensor, data: TrainingData, gamma: float, versions: int = 1) -> None:
        super().__init__(data.target, logits, data.outcomes, gamma, versions)
        self.data, self.shortcuts, self.folds = data, design(data.shortcuts), folds_of(data.groups)
        self.folds[data.val] = FOLDS
        held_out = self.folds[:, None] == np.append(np.arange(FOLDS), -1)
        for name, array in (("weights", balancing_weights(data)[:, None] * ~held_out), ("columns", self.shortcuts)):
            self.register_buffer(name, torch.tensor(array).float().repeat(versions, 1), persistent=False)
        self.classes = logits.shape[1]
        self.width = (FOLDS + 1) * (self.classes + self.shortcuts.shape[1])

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        outputs, weights = outputs.unflatten(1, (FOLDS + 1, -1)).transpose(0, 1), self.weights[rows].T[..., None]
        missed = (weights * (outputs[..., self.classes :] - self.columns[rows]).square()).sum(2).mean() / self.classes
        return (FOLDS + 1) * (self.weighted(outputs[..., : self.classes], rows, weights) + missed)

    @torch.no_grad()
    def cancel(self, network: Classifier, outputs: Tensor, body_was_trained: bool) -> None:
        """Leaves the `network` an ordinary last layer. `outputs` are its own, for every row as it is stored."""
        own = outputs.unflatten(1, (FOLDS + 1, -1)).double().numpy()[np.arange(len(self.folds)), self.folds]
        scores, detected = own[:, : self.classes], own[:, self.classes :]
        amounts = self._amounts(scores, detected, self.data.train)[0]
        if body_was_trained:
            # The body has met every training row, so only the validation rows can show what is left.
            more, trust = self._amounts(scores - detected @ amounts, detected, self.data.val)
            amounts += trust * more
        mix = torch.tensor(np.vstack([np.eye(self.classes), -amounts]).T).to(network.head.weight)
        last = {name: mix @ it.unflatten(0, (FOLDS + 1, -1))[-1] for name, it in network.head.state_dict().items()}
        network.head, network.outputs = nn.Linear(network.body.width, self.classes, device=mix.device), self.classes
        network.head.load_state_dict(last)

    def _amounts(self, scores: np.ndarray, detected: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """[K, classes] of the detectors to subtract, and the share of the scores' effect that is beyond chance."""
        given, columns = self.data.given[rows], within(self.shortcuts[rows], self.data.given[rows])
        on_scores, on_detected = (np.linalg.lstsq(columns, it[rows])[0] for it in (scores, detected))
        amounts = np.linalg.solve(
            on_detected.T @ on_detected + UNSEEN**2 * np.eye(len(on_detected)), on_detected.T @ on_scores
        )
        by_chance = columns.shape[1] * within(scores[rows], given).var(0).sum()
        return amounts, max(0.0, 1 - by_chance / (np.square(columns @ on_scores).sum() + 1e-12))
