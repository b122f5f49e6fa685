"""Finds shortcuts of any kind in a frozen model's features, without their labels.

A shortcut makes two kinds of input, such as two scanners'. Each class has both kinds, in other shares, so along some
direction every class has a minority that lies where another's majority does. A real sign varies by degrees instead,
or is explained by the mediator. This file decides which such pairs of kinds count.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

from tipmi_cli.methods.plus.mixture import MINORITIES, Detector, Rows, components, refined, sample, starts

MOST_FOUND = 4
FEWEST_ROWS = 100
LEAST_TIE = 0.3
FEWEST_IN_MINORITY = 5
CLEAR = 5.0
"""Kinds this many standard deviations apart are clusters. Where there were none, the search has reached 4.7."""
PLAIN, FAINT = (3.4, 1.1), (2.4, 0.65)
"""Closer kinds, as real sites are, count only at a strong tie and if each side has a tail towards the other.

These are the least separation and skew. A real sign can be faint in one view of the features, so several must agree.
One of them must be the earliest layer, which shows how an input was made more than what it means.
"""
AGREEING_VIEWS, AGREEMENT = 3, 0.4
MOST_LOPSIDED = 8
NEGLIGIBLE = 0.15
"""A kind that one class all but lacks may be a real subtype, unless the witness is indifferent to it.

It must then move the witness by under this share of the witness's gap between the classes.
"""
MOST_EXPLAINED = 0.5
MOST_CLOSENESS, BEYOND_DOUBT = 0.3, 10.0
"""A real sign that comes in grades makes clusters too. They follow the witness, if not always in a line."""
MOST_WORDS = 100
WORD_LIMITS = 0.45, 0.2
"""In place of `LEAST_TIE` and `MOST_EXPLAINED`, since any word, even "not", divides texts into two clear kinds."""


@dataclass(frozen=True)
class Found:
    scores: np.ndarray
    """[N], near 0 for one kind and 1 for the other, from a detector that was not fitted to the row."""
    present: np.ndarray
    """bool [N]: the likelier kind, given the score and the label."""
    shares: np.ndarray
    """[classes] of the rows that are of the second kind."""
    separation: float
    is_faint: bool

    @property
    def tie(self) -> float:
        return float(np.ptp(self.shares))


def find_shortcuts(
    layers: list[np.ndarray],
    labels: np.ndarray,
    groups: np.ndarray,
    witness: np.ndarray | None,
    fit: np.ndarray,
    known: np.ndarray | None = None,
    words: Any = None,
) -> list[Found]:
    """The strongest first. Only the rows `fit` shape what is found, and every row is scored.

    Among the other rows, a label may be -1 for "not known".
    `layers` are features [N, D]: the last layer's, then from the earliest on.
    The `witness` is the mediator's logits [N, classes], with NaN where there are none.
    What the columns of `known` [N, K] explain is not found again. `words` are sparse, as from `word_counts`.
    """
    if len(fit) < FEWEST_ROWS or len(np.unique(labels[fit])) < 2:
        return []
    fit = sample(fit)
    rows = Rows(labels[fit], groups[fit], None if witness is None else witness[fit])
    views = [components(view, fit) for view in [*layers, *[np.hstack(layers)] * (len(layers) > 1)]]
    limits = [(LEAST_TIE, MOST_EXPLAINED)] * len(views)
    if words is not None and (telling := _telling(words[fit], rows)).any():
        views, limits = [*views, components(words[:, telling].toarray(), fit)], [*limits, WORD_LIMITS]
    # In text, even the earliest layer shows sentiment: a tenth of small sets of reviews raised a faint false alarm.
    may_be_faint = len(layers) > 1 and words is None
    found: list[Found] = []
    explained = np.zeros((len(labels), 0)) if known is None else known
    while len(found) < MOST_FOUND:
        slopes = np.linalg.pinv(rows.within(explained[fit])).astype(np.float32)
        left = (view - (explained.astype(np.float32) @ (slopes @ view[fit])) for view in views)
        seen = [list(_candidates(view, labels, fit, rows)) for view in left]
        # The rows that an earlier shortcut has got wrong make faint tails in every view.
        is_first = (np.ptp(rows.means(explained[fit]), axis=0) < LEAST_TIE).all()
        passed = [
            it
            for own, (least_tie, most_explained) in zip(seen, limits, strict=True)
            for it in own
            if not it.is_faint or (is_first and may_be_faint and _is_echoed(it, seen, fit, rows))
            if it.tie >= least_tie and rows.explained_share(present := it.present[fit].astype(float)) <= most_explained
            if it.separation >= BEYOND_DOUBT or rows.closeness(present) <= MOST_CLOSENESS
        ]
        if not passed:
            break
        found.append(max(passed, key=lambda it: it.tie**2 * it.separation))
        explained = np.column_stack([explained, found[-1].present])
    return found


def _telling(words: Any, rows: Rows) -> np.ndarray:
    """The few that go with the label. Among all words, the rest would drown them."""
    sizes, shares = rows.members.sum(0)[:, None], words.mean(0)
    errors = np.sqrt(shares * (1 - shares) * (1 - sizes / sizes.sum()) / sizes.clip(1) + 1e-12)
    deviations = (abs((words.T @ rows.members).T / sizes.clip(1) - shares) / errors * (sizes > 0)).max(0)
    return deviations >= max(4, np.sort(deviations)[-MOST_WORDS:].min(initial=np.inf))


def _candidates(view: np.ndarray, labels: np.ndarray, fit: np.ndarray, rows: Rows) -> Iterator[Found]:
    """Those of one view of the features that make two kinds, if only faintly."""
    view = view - view[fit].mean(0)
    detector = Detector(view[fit], rows)
    start, held = starts(view[fit], detector)
    first = refined(detector, start, held)
    for (mixture, chances), free in ((first, False), (refined(detector, first[1], None), True)):
        separations, shares = mixture.step / np.sqrt(mixture.variance), rows.means(chances)
        for at, separation in enumerate(separations):
            if free:
                distinct = plain = separation >= CLEAR and _is_shared(chances[:, at], rows)
            else:
                skew = _skew(mixture.scores[:, at], held[:, at], rows) if held[:, at].min() == min(MINORITIES) else 0
                distinct, plain = (separation >= least[0] and skew >= least[1] for least in (FAINT, PLAIN))
            if distinct:
                scores = (view @ mixture.directions.mean(0)).astype(float)
                scores[fit] = mixture.scores
                priors = np.append(logit(shares[:, at].clip(0.02, 0.98)), 0)
                present = mixture.evidence(scores)[:, at] + priors[labels] > 0
                present[fit] = chances[:, at] > 0.5
                scaled = ((scores - mixture.low) / mixture.step)[:, at]
                yield Found(scaled, present, shares[:, at], float(separation), not plain)


def _skew(scores: np.ndarray, shares: np.ndarray, rows: Rows) -> float:
    """The lesser of the two sides' towards each other."""
    own, high = rows.within(scores), shares[rows.labels] > 0.5
    sides = own[~high], -own[high]
    return min((side**3).mean() / ((side**2).mean() + 1e-30) ** 1.5 if len(side) else 0 for side in sides)


def _is_echoed(found: Found, seen: list[list[Found]], fit: np.ndarray, rows: Rows) -> bool:
    own = rows.within(found.scores[fit])
    agrees = [any(np.corrcoef(own, rows.within(it.scores[fit]))[0, 1] >= AGREEMENT for it in view) for view in seen]
    return agrees[1] and sum(agrees) >= AGREEING_VIEWS


def _is_shared(chances: np.ndarray, rows: Rows) -> bool:
    """Whether both kinds occur on both sides of the classes, or else the witness is indifferent to them."""
    shares = rows.means(chances)
    high = shares[rows.labels] > (shares.min() + shares.max()) / 2
    minorities = chances[~high], 1 - chances[high]
    fewest, most = sorted(side.sum() for side in minorities)
    if most < FEWEST_IN_MINORITY:
        return False
    rarer, commoner = sorted(side.sum() / max(1, len(side)) for side in minorities)
    if fewest >= FEWEST_IN_MINORITY and MOST_LOPSIDED * rarer >= rarer + commoner:
        return True
    if rows.witness is None:
        return False
    score = rows.witness @ (shares - shares.mean())
    own, spread = rows.within(chances, rows.taught), rows.within(score, rows.taught)
    most_effect = (abs(own @ spread) + 2 * spread.std() * np.sqrt(own @ own)) / (own @ own + 1e-9)
    return bool(most_effect < NEGLIGIBLE * np.ptp(rows.means(score, rows.taught)))
