"""Classes: two, of which one is positive, or more."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tipmi_cli.errors import some
from tipmi_cli.targets.auroc import macro_auroc, shifted_aurocs, weighted_aurocs
from tipmi_cli.targets.base import LABEL_MARGIN, Cells, Question, Target

if TYPE_CHECKING:
    from torch import Tensor


CALIBRATION_BINS = 10
MOST_ADJUSTMENT = 2.0
LEAST_PROBABILITY = 1e-300
ROUNDING = 0.02
"""How far another program's probabilities may miss a sum of 1."""
SEEN = "Share of examples where it is so"


@dataclass(frozen=True)
class Classes(Target):
    """One class for each row, as an index into `names`. A network gives a logit for each class."""

    has_classes = True

    @property
    def output_names(self) -> list[str]:
        return self.names

    @property
    def scored(self) -> list[int]:
        """The classes whose probabilities are not implied by the others'."""
        return list(range(self.outputs))

    def __str__(self) -> str:
        return f"{self.outputs} classes: {some(self.names, 12)}"

    def questions(self, outcomes: np.ndarray, logits: np.ndarray) -> list[Question]:
        return [Question(self.names, outcomes, logits, np.zeros((len(outcomes), 0)))]

    def design(self, outcomes: np.ndarray) -> np.ndarray:
        return np.eye(self.outputs)[outcomes]

    def as_logits(self, outcomes: np.ndarray, margin: float = LABEL_MARGIN) -> np.ndarray:
        return margin * np.eye(self.outputs, dtype=np.float32)[outcomes]

    def centred[Logits: (np.ndarray, Tensor)](self, logits: Logits) -> Logits:
        return centred(logits)

    def loss(self, logits: Tensor, outcomes: Tensor, reduction: str = "mean") -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, outcomes, reduction=reduction)

    def smoothed_loss(self, logits: Tensor, outcomes: Tensor, smoothing: float) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, outcomes, label_smoothing=smoothing)

    def link(self, logits: np.ndarray) -> np.ndarray:
        raised = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
        return raised / raised.sum(axis=1, keepdims=True)

    def exported(self, logits: Tensor) -> dict[str, Tensor]:
        return {"probabilities": logits.softmax(dim=1), "logits": logits}

    def are_scores(self, outputs: np.ndarray) -> np.ndarray:
        sums = (outputs.shape[1] == 1) | (abs(outputs.sum(1) - 1) <= ROUNDING)
        return sums & ((outputs >= 0) & (outputs <= 1)).all(1)

    def from_outputs(self, outputs: np.ndarray, are_scores: bool) -> np.ndarray:
        """A lone output is the second class's."""
        outputs = outputs.astype(float)
        if outputs.shape[1] == 1:
            outputs = np.hstack([1 - outputs if are_scores else 0 * outputs, outputs])
        return np.log(outputs.clip(LEAST_PROBABILITY)) if are_scores else outputs

    def choose_decision(
        self, logits: np.ndarray, outcomes: np.ndarray, training_outcomes: np.ndarray, sensitivity: float | None
    ) -> dict[str, Any]:
        return {"threshold": None, "offsets": choose_offsets(logits, outcomes, training_outcomes)}

    def decide(self, scores: np.ndarray, decision: Mapping[str, Any]) -> np.ndarray:
        return (scores * np.exp(decision.get("offsets") or 0)).argmax(axis=1)

    def predictions(self, scores: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": np.array(self.names)[predicted]} | dict(zip(self.score_names, scores.T, strict=True))

    def measure(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return weighted_aurocs(scores, outcomes, weights)

    def figure(self, scores: np.ndarray, outcomes: np.ndarray) -> float:
        return macro_auroc(scores, outcomes) if len(np.unique(outcomes)) > 1 else np.nan

    def shifted(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, cells: Cells, weights: np.ndarray
    ) -> np.ndarray:
        return shifted_aurocs(scores, cells.labels, cells.settings, cells.shifts, weights)

    def calibration(self, scores: np.ndarray, outcomes: np.ndarray) -> pd.DataFrame:
        claimed, event = self.claimed(scores), f"of {self.positive}" if self.positive else "of the likeliest class"
        said = scores[np.arange(len(scores)), claimed]
        return pd.DataFrame({f"Probability {event}": said, SEEN: outcomes == claimed})

    def mistakes(self, scores: np.ndarray, outcomes: np.ndarray, count: int) -> dict[int, str]:
        rows, called = np.argsort(scores[np.arange(len(scores)), outcomes], kind="stable"), scores.argmax(1)
        return {
            at: f"{self.names[outcomes[at]]}, called {self.names[called[at]]} ({scores[at].max():.0%})"
            for at in rows[called[rows] != outcomes[rows]][:count]
        }

    def figures(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> dict[str, float]:
        """Means over the classes present."""
        from sklearn.metrics import average_precision_score

        probabilities, labels = scores, outcomes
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

    has_threshold = True

    @property
    def positive(self) -> str:
        return self.names[1]

    @property
    def sides(self) -> np.ndarray:
        return np.array([0.0, 1.0])

    @property
    def scored(self) -> list[int]:
        return [1]

    def __str__(self) -> str:
        return f"Positive class: {self.positive}, against {self.names[0]}"

    def choose_decision(
        self, logits: np.ndarray, outcomes: np.ndarray, training_outcomes: np.ndarray, sensitivity: float | None
    ) -> dict[str, Any]:
        return {"threshold": choose_threshold(self.link(logits)[:, 1], outcomes, sensitivity), "offsets": None}

    @property
    def plain_decision(self) -> dict[str, Any]:
        return {"threshold": 0.5, "offsets": None}

    def decide(self, scores: np.ndarray, decision: Mapping[str, Any]) -> np.ndarray:
        return (scores[:, 1] >= decision["threshold"]).astype(np.int64)

    def score_columns(self, scores: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        return {"score": scores[:, 1], "prediction": predicted}

    def read_scores(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return np.column_stack([1 - table["score"], table["score"]]), table["prediction"].to_numpy()

    def _rates(self, right: np.ndarray, actual: np.ndarray, claimed: np.ndarray) -> dict[str, float]:
        return {"sensitivity": right[1] / actual[1], "specificity": right[0] / actual[0]}

    def claimed(self, probabilities: np.ndarray) -> np.ndarray:
        return np.ones(len(probabilities), int)


def classes_of(names: list[str]) -> Classes:
    return (TwoClasses if len(names) == 2 else Classes)(names)


def centred(logits: Any) -> Any:
    """Adding a constant to all of a row's logits changes no probability, so losses on logits ignore it."""
    return logits - logits.mean(-1)[..., None]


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
