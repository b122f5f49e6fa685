"""The helpful-votes task of Veitch et al. 2021, appendix B.2.1: the text causes the label."""

from bisect import bisect_left

import numpy as np
import pandas as pd

from tipmi_cli.errors import UserError


def label_helpful(reviews: pd.DataFrame, correlation: float, count: int) -> pd.DataFrame:
    """The first `count` reviews that survive step 1, with P(helpful | positive) = P(not | negative) = `correlation`.

    `reviews` has `votes` and the boolean `positive`, and is in random order.
    """
    votes, positive = reviews["votes"].to_numpy(), reviews["positive"].to_numpy()
    targets = ((True, correlation), (False, 1 - correlation))
    random = np.random.default_rng(0)
    unvoted = random.permutation(np.flatnonzero(votes == 0))

    def sample(dropped: int) -> np.ndarray:
        return np.delete(np.arange(len(votes)), unvoted[:dropped])[:count]

    def has_enough_votes(dropped: int) -> bool:
        rows = sample(dropped)
        sides = [(votes[rows[positive[rows] == side]], share) for side, share in targets]
        return all(np.count_nonzero(side) > share * len(side) for side, share in sides)

    dropped = bisect_left(range(len(unvoted) + 1), True, key=has_enough_votes)
    if dropped > len(unvoted):
        raise UserError(
            "--task helpful needs both positive and negative reviews with helpful votes, and this sample lacks one "
            "kind. Pass more reviews or a larger --count."
        )
    rows = sample(dropped)
    labels = np.zeros(len(votes), dtype=int)
    for side, share in targets:
        # Steps 2-4 come to this: the most voted are helpful, and ties at the threshold are broken at random.
        shuffled = random.permutation(rows[positive[rows] == side])
        ranked = shuffled[np.argsort(-votes[shuffled], kind="stable")]
        labels[ranked[: int(share * len(ranked)) + 1]] = 1
    return reviews.assign(label=labels).iloc[rows]
