"""Figures of a classifier on weighted rows. What the rows cannot define is NaN."""

import numpy as np
from sklearn.metrics import average_precision_score

from tipmi_cli.metrics.auroc import weighted_aurocs

CALIBRATION_BINS = 10


def squared_errors(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's Brier score, scaled to lie between 0 and 1 for any number of classes."""
    return np.square(probabilities - (np.arange(probabilities.shape[1]) == labels[:, None])).sum(1) / 2


def calibration_error(probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Expected calibration error in equal bins: of the positive class, or beyond two classes of the likeliest one."""
    claimed = np.ones_like(labels) if probabilities.shape[1] == 2 else probabilities.argmax(1)
    confidence = probabilities[np.arange(len(labels)), claimed]
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, weights * (confidence - (labels == claimed)))).sum() / weights.sum())


def classification_figures(
    probabilities: np.ndarray, predicted: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """`probabilities` is [N, C]. Beyond two classes, AUROC, AUPRC and F1 are means over the classes present."""
    classes = probabilities.shape[1]
    actual, claimed = np.bincount(labels, weights, classes), np.bincount(predicted, weights, classes)
    right, present = np.bincount(labels, weights * (predicted == labels), classes), np.flatnonzero(actual)
    with np.errstate(invalid="ignore"):
        recall, f1 = right / actual, 2 * right / (actual + claimed)
    figures = {"auroc": np.nan, "auprc": np.nan}
    if len(present) > 1:
        positives = [1] if classes == 2 else present
        figures["auroc"] = weighted_aurocs(probabilities, labels, weights[:, None]).item()
        figures["auprc"] = np.mean(
            [average_precision_score(labels == c, probabilities[:, c], sample_weight=weights) for c in positives]
        )
    figures["accuracy"] = right.sum() / actual.sum()
    figures |= (
        {"sensitivity": recall[1], "specificity": recall[0]} if classes == 2 else {"macro_f1": f1[present].mean()}
    )
    figures["brier"] = np.average(squared_errors(probabilities, labels), weights=weights)
    figures["calibration_error"] = calibration_error(probabilities, labels, weights)
    return {name: float(value) for name, value in figures.items()}
