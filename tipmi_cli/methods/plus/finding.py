"""Finds shortcuts of any kind in a frozen model's features, without their labels.

A shortcut makes two kinds of input, such as two scanners'. Each class has both kinds, in other shares, so along some
direction every class has a minority that lies where another's majority does. A real sign varies by degrees instead,
or is explained by the mediator. The direction and the kinds are fitted in turn, as in expectation-maximisation.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

MOST_FOUND = 4
MOST_ROWS = 6000
"""The search takes a sample of more rows than this, and what it finds then scores them all."""
FEWEST_ROWS = 100
COMPONENTS = 300
SHRUNK_FROM = 48
"""The detectors' penalty is half of this principal component's sum of squares."""
FOLDS = 5
MINORITIES = (0.1, 0.25)
"""The shares at which the search holds each class's minority at first. Left free, it drifts to other clusters."""
STEPS = 15
CONTRASTS = 6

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
MOST_CLOSENESS, STEPS_OF_WITNESS, BEYOND_DOUBT = 0.3, 6, 10.0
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


class Rows:
    """Those that the search fits to."""

    def __init__(self, labels: np.ndarray, groups: np.ndarray, witness: np.ndarray | None) -> None:
        self.labels, self.members = labels, np.eye(labels.max() + 1, dtype=np.float32)[labels]
        self.folds = folds_of(groups)
        self.taught = np.zeros(len(labels), bool) if witness is None else ~np.isnan(witness[:, 0])
        # One that only repeats the label knows nothing of what varies within a class.
        varies = witness is not None and abs(self.within(witness, self.taught)).max(initial=0) > 1e-3
        self.witness = witness if varies else None

    def means(self, values: np.ndarray, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Of each class, [classes, ...]."""
        members = self.members[among]
        return (members / members.sum(0).clip(1)).T @ values[among]

    def within(self, values: np.ndarray, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        return values[among] - self.means(values, among)[self.labels[among]]

    def witnessed(self, values: np.ndarray, contrast: np.ndarray) -> np.ndarray:
        """The gap along a `contrast` of the classes that the witness accounts for in `values`.

        If they follow the label only through the mediator, that is their slope on the witness times its own gap.
        """
        if self.witness is None:
            return np.zeros(values.shape[1:], np.float32)
        score = self.witness @ contrast
        own = self.within(score, self.taught)
        return own @ values[self.taught] / (own @ own + 1e-9) * (contrast @ self.means(score, self.taught))

    def explained_share(self, values: np.ndarray) -> float:
        """Of the differences between the classes' means of `values` [n]."""
        contrast = (means := self.means(values)) - means.mean()
        return float(self.witnessed(values, contrast) / (contrast @ means + 1e-12))

    def closeness(self, values: np.ndarray) -> float:
        """The correlation ratio of `values` [n] on the witness's score within a class, less what chance gives."""
        if self.witness is None:
            return 0.0
        score, own = (
            (self.witness @ (self.means(values) - values.mean()))[self.taught],
            self.within(values, self.taught),
        )
        steps = pd.Series(score).groupby(self.labels[self.taught]).rank(pct=True) * STEPS_OF_WITNESS // 1.001
        cells = pd.Series(own).groupby([self.labels[self.taught], steps])
        share = cells.transform("mean").var() / (own.var() + 1e-12) - cells.ngroups / len(own)
        return float(np.sqrt(max(0, share)))


def folds_of(groups: np.ndarray) -> np.ndarray:
    codes = np.unique(groups, return_inverse=True)[1]
    return np.random.default_rng(0).permutation(codes.max() + 1)[codes] % FOLDS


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

    `layers` are features [N, D]: the last layer's, then from the earliest on.
    The `witness` is the mediator's logits [N, classes], with NaN where there are none.
    What the columns of `known` [N, K] explain is not found again. `words` are sparse, as from `word_counts`.
    """
    if len(fit) < FEWEST_ROWS:
        return []
    fit = _sample(fit)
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


def _sample(rows: np.ndarray) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])


def components(features: np.ndarray, fit: np.ndarray) -> np.ndarray:
    """The principal ones of the standardised features, by the rows `fit`."""
    from sklearn.utils.extmath import randomized_svd

    own = features[_sample(fit)]
    mean, spread = own.mean(0), own.std(0)
    spread = spread.clip(0.02 * spread.mean() + 1e-12)
    count = min(COMPONENTS, features.shape[1], max(1, len(own) - 1))
    axes = randomized_svd((own - mean) / spread, count, n_iter=2, random_state=0)[2].T / spread[:, None]
    return (features @ axes - mean @ axes).astype(np.float32)


class Detector:
    """Ridge regressions within the classes, each fitted without one fold."""

    def __init__(self, features: np.ndarray, rows: Rows) -> None:
        residuals = rows.within(features)
        self.rows, self.held = rows, [rows.folds == fold for fold in range(FOLDS)]
        self.features, self.residuals = ([it[held] for held in self.held] for it in (features, residuals))
        grams = np.stack([part.T @ part for part in self.residuals]).astype(float)
        squares = np.square(features).sum(0)
        penalty = squares[min(SHRUNK_FROM, len(squares) - 1)] / 2 + 1e-6 * squares.max() + 1e-9
        self.inverses = np.linalg.inv(grams.sum(0) - grams + penalty * np.eye(len(squares))).astype(np.float32)

    def directions(self, chances: np.ndarray) -> np.ndarray:
        """[folds, K, S] for the columns of `chances` [n, S]."""
        own = self.rows.within(chances).astype(np.float32)
        parts = np.stack([part.T @ own[held] for part, held in zip(self.residuals, self.held, strict=True)])
        return self.inverses @ (parts.sum(0) - parts)

    def scores(self, directions: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(self.rows.labels), directions.shape[2]))
        for held, part, direction in zip(self.held, self.features, directions, strict=True):
            scores[held] = part @ direction
        return scores


@dataclass(frozen=True)
class Mixture:
    """For each of S searches, two normal kinds along a direction. They lie at the same places in every class."""

    directions: np.ndarray
    scores: np.ndarray
    low: np.ndarray
    step: np.ndarray
    variance: np.ndarray

    @staticmethod
    def of(detector: Detector, chances: np.ndarray) -> Mixture:
        scores, share = detector.scores(directions := detector.directions(chances)), chances.mean(0)
        step = ((scores * (chances - share)).mean(0) / (share * (1 - share) + 1e-9)).clip(1e-6)
        low = (scores - step * chances).mean(0)
        variance = (chances * (scores - low - step) ** 2 + (1 - chances) * (scores - low) ** 2).mean(0)
        return Mixture(directions, scores, low, step, variance + 1e-12)

    def evidence(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.low - self.step / 2) * self.step / self.variance


def _refined(detector: Detector, chances: np.ndarray, held: np.ndarray | None) -> tuple[Mixture, np.ndarray]:
    """With the classes' shares `held` [classes, S], or else free."""
    rows = detector.rows
    for _ in range(STEPS):
        evidence = (mixture := Mixture.of(detector, chances)).evidence(mixture.scores)
        prior = logit(rows.means(chances).clip(0.02, 0.98) if held is None else held)
        chances = expit(evidence + prior[rows.labels])
        for _ in range(0 if held is None else 5):
            prior += ((held - rows.means(chances)) / (rows.means(chances * (1 - chances)) + 1e-3)).clip(-2, 2)
            chances = expit(evidence + prior[rows.labels])
    return mixture, chances


def _starts(features: np.ndarray, detector: Detector) -> tuple[np.ndarray, np.ndarray]:
    """Rows' chances [n, S] and classes' shares [classes, S]: along the gap between two sides of the classes."""
    rows = detector.rows
    means, sizes = rows.means(features), rows.members.sum(0)
    sides = np.eye(len(sizes), dtype=bool)[np.argsort(-sizes)[:CONTRASTS] if len(sizes) > 2 else [1]]
    if len(sizes) > 3:
        sides = np.vstack([sides, np.linalg.svd(means - means.mean(0), full_matrices=False)[0].T[:2] > 0])
    chances, shares = [], []
    for side in sides:
        contrast = np.where(side, 1 / side.sum().clip(1), -1 / (~side).sum().clip(1))
        for gap in (contrast @ means, contrast @ means - rows.witnessed(features, contrast)):
            along = rows.within(features @ (detector.inverses.mean(0) @ gap))
            for minority in MINORITIES:
                chances.append(along > along.std() * np.where(side, -1, 1)[rows.labels])
                shares.append(np.where(side, 1 - minority, minority))
    return np.column_stack(chances).astype(float), np.column_stack(shares)


def _candidates(view: np.ndarray, labels: np.ndarray, fit: np.ndarray, rows: Rows) -> Iterator[Found]:
    """Those of one view of the features that make two kinds, if only faintly."""
    view = view - view[fit].mean(0)
    detector = Detector(view[fit], rows)
    start, held = _starts(view[fit], detector)
    first = _refined(detector, start, held)
    for (mixture, chances), free in ((first, False), (_refined(detector, first[1], None), True)):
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
                present = mixture.evidence(scores)[:, at] + logit(shares[:, at].clip(0.02, 0.98))[labels] > 0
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
