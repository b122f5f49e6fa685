"""AUROC under any P(V|Y), from one set of scores.

Every scored unit lies in a cell (label, setting of the shortcuts). AUROC is the chance that a positive outranks a
negative, so under a shift it is a bilinear form in the AUROCs of each positive cell against each negative cell.
"""

import numpy as np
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
    if count > len(shifts):
        # With many sites and few shifts, reweighting the units is linear where the matrix of cells is quadratic.
        reweighted = (shares * class_mass[labels] * shift[labels, settings, None] for shift in shifts)
        merged = [shifted_aurocs(probabilities, labels, 0 * labels, np.ones((1, classes, 1)), w) for w in reweighted]
        return np.where(undefined, np.nan, np.hstack(merged))
    aurocs = []
    for positive in [1] if classes == 2 else present:
        rest = class_mass * (np.arange(classes) != positive)[:, None]
        rest = rest / np.where(rest.sum(0) > 0, rest.sum(0), np.nan)
        wins = _cell_aurocs(probabilities[:, positive], cells, shares, members, positive, count)
        wins = wins.reshape(count, classes, count, -1) * rest[:, None]
        aurocs.append(np.einsum("sa,scb,acbr->rs", shifts[:, positive], shifts, wins, optimize=True))
    return np.where(undefined, np.nan, np.mean(aurocs, axis=0))


def _cell_aurocs(
    scores: np.ndarray, cells: np.ndarray, shares: np.ndarray, members: sparse.csr_array, positive: int, count: int
) -> np.ndarray:
    """[K, C * K, R]: how often each cell of class `positive` outranks each other cell. A tie counts as half."""
    own = cells // count == positive
    own_scores, own_shares = scores[own], shares[own]
    own_members = members[positive * count : (positive + 1) * count][:, own]
    wins = np.zeros((count, members.shape[0], shares.shape[1]))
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
