"""The unweighted AUROC of a set of scores, for validation rows and teachers."""

import numpy as np
import pandas as pd


def macro_auroc(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """One class against the rest by the rank-sum formula, averaged; for two classes, the ordinary AUROC."""
    ranks = pd.DataFrame(probabilities).rank().to_numpy()
    classes, counts = np.unique(labels, return_counts=True)
    sums = np.array([ranks[labels == label, label].sum() for label in classes])
    aurocs = (sums - counts * (counts + 1) / 2) / (counts * (len(labels) - counts))
    return float(aurocs[1] if probabilities.shape[1] == 2 else aurocs.mean())


def chance_deviation(labels: np.ndarray) -> float:
    """The standard deviation of the AUROC of random scores, for the rarest class."""
    rare = np.unique(labels, return_counts=True)[1].min()
    return float(np.sqrt((len(labels) + 1) / (12 * rare * (len(labels) - rare))))
