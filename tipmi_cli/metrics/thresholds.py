"""The decision threshold of a binary run. A score at or above it is positive."""

import numpy as np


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
