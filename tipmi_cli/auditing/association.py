"""The one measure of an audit: how closely scores follow a column, among rows that are otherwise alike."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

FEWEST_TELLING = 6
"""Rows that go against the rest of their class. With fewer, an effect cannot be ruled out."""
MOST_SCORES = 5
"""Of many classes' scores, so many principal components are tested."""


@dataclass(frozen=True)
class Association:
    """A correlation from 0 to 1, less what chance gives a column of that many values."""

    size: float = np.nan
    low: float = np.nan
    high: float = np.nan

    @property
    def is_sure(self) -> bool:
        return self.low > 0


def basis(columns: np.ndarray, scale: float | None = None) -> np.ndarray:
    """Orthonormal, the widest first, without the directions that are only rounding beside `scale`."""
    if not columns.size:
        return columns[:, :0]
    vectors, widths, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, widths > 1e-6 * (widths[0] if scale is None else scale)]


def association(
    scores: np.ndarray,
    columns: np.ndarray,
    groups: np.ndarray,
    labels: np.ndarray | None = None,
    given: np.ndarray | None = None,
    risk: float = 0.05,
) -> Association:
    """The partial canonical correlation of `scores` [N, M] and `columns` [N, K], within `labels` and `given` [N, G].

    Rows with a gap in either are left out. Rows of a group count for less as far as they repeat each other. The
    interval misses with a chance of `risk`, and excludes 0 only if a test on ranks agrees, which outliers cannot sway.
    """
    kept = ~(np.isnan(columns).any(1) | np.isnan(scores).any(1))
    if not kept.any():
        return Association()
    classes = pd.factorize((np.zeros(len(kept)) if labels is None else labels)[kept])[0]
    controls = np.eye(classes.max() + 1)[classes]
    if given is not None:
        table = pd.DataFrame(given[kept])
        controls = np.hstack([controls, ((table - table.mean()) / (table.std() + 1e-12)).fillna(0)])
    controls = basis(controls)

    def left(values: np.ndarray) -> np.ndarray:
        return basis(values - controls @ (controls.T @ values), np.linalg.norm(values))

    own, other = left(scores[kept])[:, :MOST_SCORES], left(columns[kept])
    freedom, tested = len(own) - controls.shape[1], own.shape[1] * other.shape[1]
    if not tested or freedom < tested + 4:
        return Association()
    first, correlations, second = np.linalg.svd(own.T @ other)
    products = (own @ first[:, 0]) * (along := other @ second[0])
    repeats = max(1, np.square(np.bincount(pd.factorize(groups[kept])[0], products)).sum() / (products @ products))
    by_chance = min(0.99, repeats * (own.shape[1] + other.shape[1] - 1) / freedom)
    size = np.sqrt(max(0, (correlations[0] ** 2 - by_chance) / (1 - by_chance)))
    margin = stats.norm.isf(risk / 2) * np.sqrt(repeats / (freedom - tested - 2))
    low, high = np.tanh(np.arctanh(min(size, 1 - 1e-9)) + np.array([-margin, margin]))

    ranks = pd.DataFrame(own).groupby(classes)
    normal = own if labels is None else stats.norm.ppf((ranks.rank() - 0.5) / ranks.transform("count"))
    if stats.chi2.sf(freedom * np.square(left(normal).T @ other).sum() / repeats, tested) < risk:
        return Association(float(size), float(max(low, 0)), float(high))
    return Association(float(size), 0.0, float(high) if 1 / (along**4).sum() >= FEWEST_TELLING * repeats else 1.0)
