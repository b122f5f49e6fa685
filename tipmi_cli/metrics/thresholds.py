"""How probabilities become a class: by a threshold between two classes, and by offsets among more."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

MOST_ADJUSTMENT = 2.0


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
    counts = np.bincount(training_labels)
    rarity, weights = np.log(counts.max() / counts), 1 / np.bincount(labels)[labels]

    def loss(adjustment: float) -> float:
        return -weights @ log_softmax(logits + adjustment * rarity, axis=1)[np.arange(len(labels)), labels]

    return (minimize_scalar(loss, bounds=(0, MOST_ADJUSTMENT)).x * rarity).tolist()
