"""Figures that compare a predicted quantity with the true one. Each follows from five means, under any shift."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from tipmi_cli.targets.base import Cells

type Figure = Callable[[np.ndarray], np.ndarray]
"""From the means [5, ...] of `terms`."""


def terms(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """[5, N]. Both are moved by the same amount, so that a large offset costs no precision."""
    predicted, actual = predicted - actual.mean(), actual - actual.mean()
    return np.stack([actual, predicted, actual**2, predicted**2, (actual - predicted) ** 2])


def r_squared(means: np.ndarray) -> np.ndarray:
    actual, _, squares, _, errors = means
    return _gain(errors, squares - actual**2, squares)


def kappa(means: np.ndarray) -> np.ndarray:
    """Cohen's, with quadratic weights."""
    actual, predicted, squares, predicted_squares, errors = means
    return _gain(errors, squares + predicted_squares - 2 * actual * predicted, squares)


def _gain(errors: np.ndarray, by_chance: np.ndarray, size: np.ndarray) -> np.ndarray:
    return 1 - errors / np.where(by_chance > 1e-12 * size, by_chance, np.nan)


def weighted(figure: Figure, own: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[R], from `terms` and weights [N, R]."""
    with np.errstate(invalid="ignore"):
        return figure(own @ weights / weights.sum(0))


def under_shifts(figure: Figure, own: np.ndarray, cells: Cells, weights: np.ndarray) -> np.ndarray:
    """[R, shifts]. Each label keeps its share, and a shift that puts weight on an empty cell gives NaN."""
    _, labels, count = cells.shifts.shape
    places = cells.labels * count + cells.settings, np.arange(len(weights))

    def sums(values: np.ndarray) -> np.ndarray:
        return sparse.csr_array((values, places), (labels * count, len(weights))) @ weights

    mass, shifts = sums(np.ones(len(weights))), cells.shifts.reshape(len(cells.shifts), -1)
    shares = mass.reshape(labels, count, -1).sum(1).repeat(count, axis=0) / mass.sum(0)
    means = np.stack([shifts @ (shares * sums(term) / np.where(mass > 0, mass, 1)) for term in own])
    return np.where(shifts @ (shares * (mass == 0)) > 0, np.nan, figure(means)).T
