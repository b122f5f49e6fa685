"""Several labels, each present, absent or not known. A network gives a logit for each, and a gap teaches nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tipmi_cli.errors import some
from tipmi_cli.targets.base import GAP, LABEL_MARGIN, OUTCOME_PREFIX, Part, Question, Target, two_sided
from tipmi_cli.targets.classes import LEAST_PROBABILITY, SEEN, TwoClasses, choose_threshold

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Labels(Target):
    """Outcomes are [N, labels] of 0, 1 and NaN. Rows are labelled by the first: absent, present, and perhaps a gap."""

    columns: list[str]
    values: list[list[str]]
    """Each column's words for absent and for present."""

    kind = "labels"
    tied_to = "the first label"
    has_threshold = True

    def __str__(self) -> str:
        named = (f"{column} ({own[1]})" for column, own in zip(self.columns, self.values, strict=True))
        return f"{self.outputs} labels, each with its positive value: {some(named, 20)}"

    @property
    def output_names(self) -> list[str]:
        return self.columns

    @property
    def sides(self) -> np.ndarray:
        return np.array([0, 1, 0.5])[: len(self.names)]

    @property
    def required(self) -> list[str]:
        return self.names[:2]

    def class_names(self, at: int) -> list[str]:
        return [f"{self.columns[at]}: {value}" for value in self.values[at]]

    def outcomes(self, rows: pd.DataFrame) -> np.ndarray:
        return rows[[OUTCOME_PREFIX + name for name in self.columns]].to_numpy(np.float32)

    def strata(self, outcomes: np.ndarray) -> np.ndarray:
        """Each row's rarest finding."""
        present = outcomes == 1
        return np.where(present.any(1), np.where(present, present.sum(0), np.inf).argmin(1), -1)

    def parts(self, labels: np.ndarray, outcomes: np.ndarray) -> list[Part]:
        parts = []
        for at, column in enumerate(outcomes.T):
            own = column[known := ~np.isnan(column)].astype(np.int64)
            parts.append(Part(TwoClasses(self.class_names(at)), known, own, own, self.columns[at], at))
        return parts

    def questions(self, outcomes: np.ndarray, logits: np.ndarray) -> list[Question]:
        labels, signs = np.nan_to_num(outcomes, nan=GAP).astype(int), np.nan_to_num(outcomes - 0.5)
        return [
            Question(self.class_names(at), labels[:, at], two_sided(logits[:, at]), np.delete(signs, at, axis=1))
            for at in range(self.outputs)
        ]

    def design(self, outcomes: np.ndarray) -> np.ndarray:
        gaps = np.isnan(outcomes)
        return np.hstack([np.ones((len(outcomes), 1)), outcomes == 1, gaps[:, gaps.any(0)]])

    def as_logits(self, outcomes: np.ndarray, margin: float = LABEL_MARGIN) -> np.ndarray:
        return margin * (2 * outcomes - 1)

    def loss(self, logits: Tensor, outcomes: Tensor, reduction: str = "mean") -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

        wanted = outcomes.nan_to_num().to(logits.dtype)
        losses = (cross_entropy(logits, wanted, reduction="none") * ~outcomes.isnan()).sum(1)
        return losses.mean() if reduction == "mean" else losses

    def smoothed_loss(self, logits: Tensor, outcomes: Tensor, smoothing: float) -> Tensor:
        return self.loss(logits, outcomes * (1 - smoothing) + smoothing / 2)

    def link(self, logits: np.ndarray) -> np.ndarray:
        from scipy.special import expit

        return expit(logits.astype(np.float64))

    def exported(self, logits: Tensor) -> dict[str, Tensor]:
        return {"probabilities": logits.sigmoid(), "logits": logits}

    def are_scores(self, outputs: np.ndarray) -> np.ndarray:
        return ((outputs >= 0) & (outputs <= 1)).all(1)

    def from_outputs(self, outputs: np.ndarray, are_scores: bool) -> np.ndarray:
        own = outputs.astype(float)
        return np.log(own.clip(LEAST_PROBABILITY) / (1 - own).clip(LEAST_PROBABILITY)) if are_scores else own

    def choose_decision(
        self, logits: np.ndarray, outcomes: np.ndarray, training_outcomes: np.ndarray, sensitivity: float | None
    ) -> dict[str, Any]:
        """A label that lacks a class in validation gets its share of the training rows, which is about as balanced."""
        scores, shares = self.link(logits), np.nanmean(training_outcomes, axis=0).tolist()
        thresholds = [
            choose_threshold(part.scores(scores)[:, 1], part.labels, sensitivity) if _has_both(part) else share
            for part, share in zip(self.parts(outcomes, outcomes), shares, strict=True)
        ]
        return {"threshold": thresholds, "offsets": None}

    @property
    def plain_decision(self) -> dict[str, Any]:
        return {"threshold": [0.5] * self.outputs, "offsets": None}

    def decide(self, scores: np.ndarray, decision: Mapping[str, Any]) -> np.ndarray:
        return (scores >= decision["threshold"]).astype(np.int64)

    def predictions(self, scores: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        words = np.array(["; ".join(compress(self.columns, row)) or "(none)" for row in predicted], str)
        return {"prediction": words} | dict(zip(self.score_names, scores.T, strict=True))

    def score_columns(self, scores: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        tables = {"score": scores, "prediction": predicted}
        return {f"{it}_{name}": tables[it][:, at] for it in tables for at, name in enumerate(self.columns)}

    def read_scores(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        scores, predicted = (table[[f"{it}_{name}" for name in self.columns]] for it in ("score", "prediction"))
        return scores.to_numpy(), predicted.to_numpy()

    def measure(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The mean over the labels that have both classes."""
        each = [
            part.target.measure(part.scores(scores), part.predicted(predicted), part.outcomes, weights[part.known])
            for part in filter(_has_both, self.parts(outcomes, outcomes))
        ]
        return np.mean(each, axis=0) if each else np.full(weights.shape[1], np.nan)

    def calibration(self, scores: np.ndarray, outcomes: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"Probability of a label": scores.ravel(), SEEN: outcomes.ravel()}).dropna()

    def mistakes(self, scores: np.ndarray, outcomes: np.ndarray, count: int) -> dict[int, str]:
        errors = np.nan_to_num(abs(scores - outcomes))
        rows = np.argsort(-errors.max(1), kind="stable")[:count]
        return {
            row: f"{self.class_names(at)[int(outcomes[row, at])]}, given {1 - errors[row, at]:.0%}"
            for row, at in zip(rows, errors[rows].argmax(1), strict=True)
            if errors[row, at] > 0.5
        }


def _has_both(part: Part) -> bool:
    return len(np.unique(part.labels)) == 2
