"""Classes: two, of which one is positive, or more."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tipmi_cli.errors import some
from tipmi_cli.targets.auroc import weighted_aurocs

if TYPE_CHECKING:
    from torch import Tensor


CALIBRATION_BINS = 10
MOST_ADJUSTMENT = 2.0


@dataclass(frozen=True)
class Classes:
    """One class for each row, as an index into `names`. A network gives a logit for each class."""

    names: list[str]

    @property
    def outputs(self) -> int:
        return len(self.names)

    @property
    def positive(self) -> str | None:
        """The class to detect, if there is one. Ties to a shortcut, and so shifts, are stated for it."""
        return None

    @property
    def scored(self) -> list[int]:
        """The classes whose probabilities are not implied by the others'."""
        return list(range(self.outputs))

    def __str__(self) -> str:
        return f"{self.outputs} classes: {some(self.names, 12)}"

    def loss(self, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, labels, reduction=reduction)

    def link(self, logits: np.ndarray) -> np.ndarray:
        """Probabilities, in float64 so that confident scores do not tie at 1."""
        raised = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
        return raised / raised.sum(axis=1, keepdims=True)

    def choose_decision(
        self, logits: np.ndarray, labels: np.ndarray, training_labels: np.ndarray, sensitivity: float | None
    ) -> dict[str, Any]:
        """What `decide` goes by, from the validation rows."""
        return {"threshold": None, "offsets": choose_offsets(logits, labels, training_labels)}

    def decide(self, probabilities: np.ndarray, decision: Mapping[str, Any]) -> np.ndarray:
        return (probabilities * np.exp(decision.get("offsets") or 0)).argmax(axis=1)

    def score_columns(self, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        return {f"score_{name}": probabilities[:, index] for index, name in enumerate(self.names)}

    def figures(
        self, probabilities: np.ndarray, predicted: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> dict[str, float]:
        """On weighted rows, as means over the classes present. What the rows cannot define is NaN."""
        from sklearn.metrics import average_precision_score

        actual, claimed = np.bincount(labels, weights, self.outputs), np.bincount(predicted, weights, self.outputs)
        right, present = np.bincount(labels, weights * (predicted == labels), self.outputs), np.flatnonzero(actual)
        figures = {"auroc": np.nan, "auprc": np.nan}
        if len(present) > 1:
            figures["auroc"] = weighted_aurocs(probabilities, labels, weights[:, None]).item()
            figures["auprc"] = np.mean(
                [
                    average_precision_score(labels == label, probabilities[:, label], sample_weight=weights)
                    for label in np.intersect1d(present, self.scored)
                ]
            )
        figures["accuracy"] = right.sum() / actual.sum()
        with np.errstate(invalid="ignore"):
            figures |= self._rates(right, actual, claimed)
        figures["brier"] = np.average(squared_errors(probabilities, labels), weights=weights)
        figures["calibration_error"] = calibration_error(probabilities, self.claimed(probabilities), labels, weights)
        return {name: float(value) for name, value in figures.items()}

    def _rates(self, right: np.ndarray, actual: np.ndarray, claimed: np.ndarray) -> dict[str, float]:
        return {"macro_f1": (2 * right / (actual + claimed))[actual > 0].mean()}

    def claimed(self, probabilities: np.ndarray) -> np.ndarray:
        """For each row, the class whose probability is checked for calibration."""
        return probabilities.argmax(1)


class TwoClasses(Classes):
    """The second is positive, and is predicted from a threshold up."""

    @property
    def positive(self) -> str:
        return self.names[1]

    @property
    def scored(self) -> list[int]:
        return [1]

    def __str__(self) -> str:
        return f"Positive class: {self.positive}, against {self.names[0]}"

    def choose_decision(
        self, logits: np.ndarray, labels: np.ndarray, training_labels: np.ndarray, sensitivity: float | None
    ) -> dict[str, Any]:
        return {"threshold": choose_threshold(self.link(logits)[:, 1], labels, sensitivity), "offsets": None}

    def decide(self, probabilities: np.ndarray, decision: Mapping[str, Any]) -> np.ndarray:
        return (probabilities[:, 1] >= decision["threshold"]).astype(np.int64)

    def score_columns(self, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        return {"score": probabilities[:, 1]}

    def _rates(self, right: np.ndarray, actual: np.ndarray, claimed: np.ndarray) -> dict[str, float]:
        return {"sensitivity": right[1] / actual[1], "specificity": right[0] / actual[0]}

    def claimed(self, probabilities: np.ndarray) -> np.ndarray:
        return np.ones(len(probabilities), int)


def target_of(names: list[str]) -> Classes:
    return (TwoClasses if len(names) == 2 else Classes)(names)


def within(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`values` [N, K], less the mean of each row's class."""
    return values - pd.DataFrame(values).groupby(labels).transform("mean").to_numpy()


def squared_errors(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's Brier score, scaled to lie between 0 and 1 for any number of classes."""
    return np.square(probabilities - (np.arange(probabilities.shape[1]) == labels[:, None])).sum(1) / 2


def calibration_error(probabilities: np.ndarray, claimed: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Expected calibration error, in equal bins, of the probability of the class that is `claimed` for each row."""
    confidence = probabilities[np.arange(len(labels)), claimed]
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, weights * (confidence - (labels == claimed)))).sum() / weights.sum())


def choose_threshold(scores: np.ndarray, labels: np.ndarray, sensitivity: float | None = None) -> float:
    """The best balanced accuracy, or the highest threshold that reaches `sensitivity`; midway between two scores."""
    distinct = np.unique(scores.astype(np.float64))
    candidates = np.concatenate([distinct[:1], (distinct[:-1] + distinct[1:]) / 2])
    positives, negatives = np.sort(scores[labels == 1]), np.sort(scores[labels == 0])
    found = 1 - np.searchsorted(positives, candidates) / len(positives)
    if sensitivity is not None:
        return float(candidates[found >= sensitivity - 1e-12][-1])
    balanced = found + np.searchsorted(negatives, candidates) / len(negatives)
    best = np.flatnonzero(balanced >= balanced.max() - 1e-12)
    return float(candidates[best[len(best) // 2]])


def choose_offsets(logits: np.ndarray, labels: np.ndarray, training_labels: np.ndarray) -> list[float]:
    """What to add to each class's log-probability so that all classes count alike: -t log P(y) (Menon et al. 2021).

    t minimises the class-balanced loss of `logits` [N, C]. It is near 1 for a model that learnt the classes' shares
    and near 0 for one trained on balanced draws, and a few rows of a rare class are enough to fit one number.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    counts = np.bincount(training_labels)
    rarity, weights = np.log(counts.max() / counts), 1 / np.bincount(labels)[labels]

    def loss(adjustment: float) -> float:
        return -weights @ log_softmax(logits + adjustment * rarity, axis=1)[np.arange(len(labels)), labels]

    return (minimize_scalar(loss, bounds=(0, MOST_ADJUSTMENT)).x * rarity).tolist()
