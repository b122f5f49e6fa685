"""A bootstrap over groups whose resamples depend on the groups alone, so that every run meets the same ones."""

import warnings
from collections.abc import Iterator

import numpy as np

RESAMPLES = 1000
WEIGHTS_PER_BLOCK = 2_000_000
NARROWEST_BLOCK = 16
"""Each block sorts the scores again, which must not outweigh its resamples."""


def group_weights(groups: np.ndarray, resamples: int = RESAMPLES) -> Iterator[np.ndarray]:
    """Yield [rows, block] counts of how often each row's group was drawn. The first column is the sample itself."""
    names, group_of_row = np.unique(groups, return_inverse=True)
    random = np.random.default_rng(0)
    block = max(NARROWEST_BLOCK, WEIGHTS_PER_BLOCK // len(groups))
    for start in range(0, resamples + 1, block):
        counts = np.ones((len(names), min(block, resamples + 1 - start)))
        for column in range(start == 0, counts.shape[1]):
            counts[:, column] = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        yield counts[group_of_row]


def interval(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The estimate and its 95% percentile interval from [1 + resamples, ...].

    Undefined resamples are passed over; if most are undefined, so is the interval.
    """
    if len(draws) == 1 or not draws.size:
        return draws[0], draws[0] * np.nan, draws[0] * np.nan
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        bounds = np.nanquantile(draws[1:], [0.025, 0.975], axis=0)
    low, high = np.where(np.isnan(draws[1:]).mean(0) > 0.5, np.nan, bounds)
    return draws[0], low, high
