"""Two kinds of input along a direction of the features, fitted in turn as in expectation-maximisation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

MOST_ROWS = 6000
"""The search takes a sample of more rows than this, and what it finds then scores them all."""
COMPONENTS = 300
SHRUNK_FROM = 48
"""The detectors' penalty is half of this principal component's sum of squares."""
FOLDS = 5
MINORITIES = (0.1, 0.25)
"""The shares at which the search holds each class's minority at first. Left free, it drifts to other clusters."""
STEPS = 15
CONTRASTS = 6
STEPS_OF_WITNESS = 6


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


def sample(rows: np.ndarray) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])


def components(features: np.ndarray, fit: np.ndarray) -> np.ndarray:
    """The principal ones of the standardised features, by the rows `fit`."""
    from sklearn.utils.extmath import randomized_svd

    own = features[sample(fit)]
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


def refined(detector: Detector, chances: np.ndarray, held: np.ndarray | None) -> tuple[Mixture, np.ndarray]:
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


def starts(features: np.ndarray, detector: Detector) -> tuple[np.ndarray, np.ndarray]:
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
