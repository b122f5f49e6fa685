"""AUROC under any P(V|Y), from one set of scores.

Every scored unit lies in a cell (label, setting of the shortcuts). AUROC is the chance that a positive outranks a
negative, so under a shift it is a bilinear form in the AUROCs of each positive cell against each negative cell.
"""

import numpy as np
import pandas as pd
from scipy import sparse


def shifted_aurocs(
    probabilities: np.ndarray, labels: np.ndarray, settings: np.ndarray, shifts: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The AUROC [R, S] of each weighting under each shift; beyond two classes, the macro one-vs-rest mean.

    `probabilities` is [N, C], `labels` and `settings` are [N] indices, `shifts` is P(setting | label) as [S, C, K],
    and `weights` is [N, R]. A shift that puts weight on an empty cell gives NaN.
    """
    _, classes, count = shifts.shape
    cells = labels * count + settings
    members = sparse.csr_array((np.ones(len(cells)), (cells, np.arange(len(cells)))), (classes * count, len(cells)))
    mass = members @ weights
    shares = weights / np.where(mass > 0, mass, 1)[cells]
    class_mass = mass.reshape(classes, count, -1).sum(1)
    present = np.unique(labels)
    needed = shifts * np.isin(np.arange(classes), [0, 1] if classes == 2 else present)[:, None]
    undefined = (mass == 0).T @ (needed.reshape(len(shifts), -1) > 0).T
    if classes > 2 or count > len(shifts):
        # With many cells and few shifts, reweighting the units is linear where the matrix of cells is quadratic.
        reweighted = (shares * class_mass[labels] * shift[labels, settings, None] for shift in shifts)
        aurocs = np.stack([weighted_aurocs(probabilities, labels, own) for own in reweighted], axis=1)
    else:
        wins = _cell_aurocs(probabilities[:, 1], cells, shares, members, count)
        aurocs = np.einsum("sa,sb,abr->rs", shifts[:, 1], shifts[:, 0], wins, optimize=True)
    return np.where(undefined, np.nan, aurocs)


def weighted_aurocs(probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The AUROC [R] under each column of `weights` [N, R]; beyond two classes, the mean over those present."""
    weights, aurocs = np.ascontiguousarray(weights), []
    for positive in [1] if probabilities.shape[1] == 2 else np.unique(labels):
        scores, others = probabilities[:, positive], np.flatnonzero(labels != positive)
        own = np.flatnonzero(labels == positive)
        own = own[np.argsort(scores[own])]
        # Half of each other row's weight goes in on either side of the scores that it ties with.
        slots = np.concatenate([np.searchsorted(scores[own], scores[others], side) for side in ("left", "right")])
        halves = sparse.coo_array((np.full(len(slots), 0.5), (slots, np.tile(others, 2))), (len(own) + 1, len(labels)))
        below = (halves.tocsc() @ weights).cumsum(0)
        with np.errstate(invalid="ignore"):
            aurocs.append((weights[own] * below[:-1]).sum(0) / (weights[own].sum(0) * below[-1]))
    return np.mean(aurocs, axis=0)


def _cell_aurocs(
    scores: np.ndarray, cells: np.ndarray, shares: np.ndarray, members: sparse.csr_array, count: int
) -> np.ndarray:
    """[K, K, R]: how often each positive cell outranks each negative one. A tie counts as half."""
    own = cells >= count
    own_scores, own_shares, own_members = scores[own], shares[own], members[count:][:, own]
    wins = np.zeros((count, count, shares.shape[1]))
    for cell in np.unique(cells[~own]):
        rows = np.flatnonzero(cells == cell)
        rows = rows[np.argsort(scores[rows])]
        below = np.zeros((len(rows) + 1, shares.shape[1]))
        np.cumsum(shares[rows], axis=0, out=below[1:])
        beaten = below[np.searchsorted(scores[rows], own_scores, "left")]
        beaten += below[np.searchsorted(scores[rows], own_scores, "right")]
        beaten *= own_shares
        wins[:, cell] = own_members @ beaten / 2
    return wins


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
