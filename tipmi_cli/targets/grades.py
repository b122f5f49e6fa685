"""Grades: classes in an order, where a near miss is better than a far one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tipmi_cli.errors import some
from tipmi_cli.targets.agreement import kappa, terms, under_shifts, weighted
from tipmi_cli.targets.base import LABEL_MARGIN, Cells, Question, cuts, two_sided
from tipmi_cli.targets.classes import Classes, centred

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Grades(Classes):
    """The lowest comes first. A grade is predicted from the expected one, so that the order counts."""

    upper: int
    """The first of the upper half."""

    kind = "ordinal"
    metric = "kappa"
    tied_to = "the grade's half"

    def __str__(self) -> str:
        return f"{self.outputs} grades, from the lowest: {some(self.names, 12)}"

    @property
    def sides(self) -> np.ndarray:
        return (np.arange(self.outputs) >= self.upper).astype(float)

    def questions(self, outcomes: np.ndarray, logits: np.ndarray) -> list[Question]:
        from scipy.special import logsumexp

        return [
            Question(
                [f"up to {self.names[cut]}", f"over {self.names[cut]}"],
                (outcomes > cut).astype(int),
                two_sided(logsumexp(logits[:, cut + 1 :], axis=1) - logsumexp(logits[:, : cut + 1], axis=1)),
                np.zeros((len(outcomes), 0)),
                is_cut=True,
            )
            for cut in cuts(outcomes)
        ]

    def as_logits(self, outcomes: np.ndarray, margin: float = LABEL_MARGIN) -> np.ndarray:
        """A bell around the grade. Centred, it is linear in the grade, which is easier to learn than a spike."""
        steps = (np.arange(self.outputs) - outcomes[:, None]) * min(1, 4 / (self.outputs - 1))
        return centred(-margin / 3 * steps**2).astype(np.float32)

    def loss(self, logits: Tensor, outcomes: Tensor, reduction: str = "mean") -> Tensor:
        """The cross-entropy of "above this grade?" at every step. The true probabilities minimise it too."""
        import torch

        logs = logits.log_softmax(1)
        up_to, above = logs.logcumsumexp(1)[:, :-1], logs.flip(1).logcumsumexp(1).flip(1)[:, 1:]
        losses = -torch.where(outcomes[:, None] > torch.arange(self.outputs - 1, device=logits.device), above, up_to)
        return losses.sum(1).mean() if reduction == "mean" else losses.sum(1)

    def expected(self, scores: np.ndarray) -> np.ndarray:
        return scores @ np.arange(self.outputs)

    def choose_decision(
        self, logits: np.ndarray, outcomes: np.ndarray, training_outcomes: np.ndarray, sensitivity: float | None
    ) -> dict[str, Any]:
        return self.plain_decision | {"cuts": self._cuts(self.link(logits), training_outcomes)}

    def _cuts(self, scores: np.ndarray, outcomes: np.ndarray) -> list[float]:
        """They make each grade as common as it is in `outcomes`. Rounding would never predict a rare end."""
        shares = np.bincount(outcomes, minlength=self.outputs).cumsum()[:-1] / len(outcomes)
        return np.quantile(self.expected(scores), shares).tolist()

    def decide(self, scores: np.ndarray, decision: Mapping[str, Any]) -> np.ndarray:
        return np.searchsorted(decision.get("cuts") or np.arange(self.outputs - 1) + 0.5, self.expected(scores))

    def measure(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return weighted(kappa, terms(predicted, outcomes), weights)

    def figure(self, scores: np.ndarray, outcomes: np.ndarray) -> float:
        predicted = self.decide(scores, {"cuts": self._cuts(scores, outcomes)})
        return self.measure(scores, predicted, outcomes, np.ones((len(scores), 1))).item()

    def shifted(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, cells: Cells, weights: np.ndarray
    ) -> np.ndarray:
        return under_shifts(kappa, terms(predicted, outcomes), cells, weights)

    def figures(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> dict[str, float]:
        steps = abs(predicted - outcomes)
        return {
            "kappa": self.measure(scores, predicted, outcomes, weights[:, None]).item(),
            "mae": float(np.average(steps, weights=weights)),
            "within_one": float(np.average(steps <= 1, weights=weights)),
        } | super().figures(scores, predicted, outcomes, weights)
