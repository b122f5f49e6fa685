"""Figures of a classifier on weighted rows. What the rows cannot define is NaN."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

CALIBRATION_BINS = 10


def confusion(labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray, classes: int) -> np.ndarray:
    """[label, prediction] sums of weights."""
    return np.bincount(labels * classes + predicted, weights, classes**2).reshape(classes, classes)


def squared_errors(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's Brier score, scaled to lie between 0 and 1 for any number of classes."""
    return np.square(probabilities - np.eye(probabilities.shape[1])[labels]).sum(1) / 2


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
    counts = confusion(labels, predicted, weights, classes)
    present = np.flatnonzero(counts.sum(1))
    with np.errstate(invalid="ignore"):
        recall = counts.diagonal() / counts.sum(1)
        f1 = 2 * counts.diagonal() / (counts.sum(0) + counts.sum(1))
    figures = {}
    for name, metric in (("auroc", roc_auc_score), ("auprc", average_precision_score)):
        figures[name] = np.nan
        if len(present) > 1:
            positives = [1] if classes == 2 else present
            figures[name] = np.mean(
                [metric(labels == c, probabilities[:, c], sample_weight=weights) for c in positives]
            )
    figures["accuracy"] = counts.trace() / counts.sum()
    figures |= (
        {"sensitivity": recall[1], "specificity": recall[0]} if classes == 2 else {"macro_f1": f1[present].mean()}
    )
    figures["brier"] = np.average(squared_errors(probabilities, labels), weights=weights)
    figures["calibration_error"] = calibration_error(probabilities, labels, weights)
    return {name: float(value) for name, value in figures.items()}
