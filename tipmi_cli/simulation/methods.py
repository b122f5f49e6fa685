"""The data of section 6.4, and L2, TIPMI and MBM on it as kernel ridge regressions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

DEGREE = 5
FOLDS = 5
PENALTIES = np.logspace(-3, 15, 19)
"""Reaches past the size of the unscaled kernel, which would otherwise be forced to interpolate."""


def polynomial_kernel(left: np.ndarray, right: np.ndarray, scaled: bool) -> np.ndarray:
    """(x.x'/d + 1)^5 between [N, d] and [M, d], or (x.x' + 1)^5 if not `scaled`."""
    base = left @ right.T / (left.shape[1] if scaled else 1) + 1
    # Repeated products are several times faster than a power of negative numbers.
    kernel = base.copy()
    for _ in range(DEGREE - 1):
        kernel *= base
    return kernel


def fold_slices(rows: int) -> list[slice]:
    """Consecutive folds, as the simulated rows are already in random order."""
    return [slice(fold[0], fold[-1] + 1) for fold in np.array_split(np.arange(rows), FOLDS)]


@dataclass(frozen=True)
class Fit:
    inputs: np.ndarray
    scaled: bool
    penalty: float
    coefficients: np.ndarray

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return polynomial_kernel(inputs, self.inputs, self.scaled) @ self.coefficients


class Ridge:
    """Regressions from fixed inputs [N, d] to any targets [N, T].

    With G = (K + penalty I)^-1, the residuals on a fold F of the model fitted without F are exactly
    (G_FF)^-1 (G y)_F (An, Liu and Venkatesh 2007), so no fold is ever refitted.
    """

    def __init__(self, inputs: np.ndarray, scaled: bool = True, penalties: np.ndarray = PENALTIES) -> None:
        self.inputs, self.scaled, self.penalties = inputs, scaled, penalties
        values, self._vectors = np.linalg.eigh(polynomial_kernel(inputs, inputs, scaled))
        self._inverses = 1 / (values.clip(0) + penalties[:, None])  # [penalties, N]
        self._blocks = []
        for fold in fold_slices(len(inputs)):
            roots = (self._vectors[fold] * np.sqrt(inverse) for inverse in self._inverses)
            self._blocks.append((fold, np.stack([root @ root.T for root in roots])))  # G_FF: [penalties, F, F]

    def fit(self, targets: np.ndarray) -> Fit:
        """The fit on all rows, with the one penalty that is best for the targets together."""
        coefficients = self._coefficients(targets)
        best = self._errors(coefficients).argmin()
        return Fit(self.inputs, self.scaled, float(self.penalties[best]), coefficients[best])

    def _coefficients(self, targets: np.ndarray) -> np.ndarray:
        """G y: [penalties, N, T]."""
        weighted = self._inverses[:, :, None] * (self._vectors.T @ targets)
        return np.tensordot(self._vectors, weighted, (1, 1)).transpose(1, 0, 2)

    def _errors(self, coefficients: np.ndarray) -> np.ndarray:
        """The mean squared error under five-fold cross-validation, for each penalty."""
        residuals = (np.linalg.solve(block, coefficients[:, fold]) for fold, block in self._blocks)
        return np.mean([np.mean(residual**2, axis=(1, 2)) for residual in residuals], axis=0)


TRAIN_ROWS = 500
TEST_ROWS = 100


@dataclass(frozen=True)
class Sample:
    inputs: np.ndarray
    """X: [N, 1 + D], the clean dimension first."""
    mediators: np.ndarray
    """M: [N, 1 + D], likewise."""
    labels: np.ndarray
    """Y: [N, 1]."""
    shortcut: np.ndarray
    """V: [N, 1]. No method sees it."""


def draw(dims: int, seed: int, repeat: int, weights: str = "normal", shift: str = "label") -> tuple[Sample, Sample]:
    """Training and test rows. A repeat has the same weights and clean parts at every `dims`, so curves are paired."""
    random = np.random.default_rng([seed, repeat])
    beta_v, beta_y, beta_m = random.standard_normal(3) if weights == "normal" else random.uniform(1, 2, 3)
    rows = TRAIN_ROWS + TEST_ROWS
    shortcut, clean_label, noise = random.standard_normal((3, rows, 1))
    redundant, redundant_noise = random.standard_normal((dims, 2, rows)).transpose(1, 2, 0)
    clean_mediator = beta_y * clean_label + noise
    sign = np.where(np.arange(rows) < TRAIN_ROWS, 1, -1)[:, None]
    # Read literally, beta_V changes sign in X as well as in Y, which only renames V to -V.
    in_inputs = (sign if shift == "literal" else 1) * beta_v * shortcut
    columns = (
        np.hstack([beta_m * clean_mediator, in_inputs + np.cbrt(redundant) + redundant_noise]),
        np.hstack([clean_mediator, redundant]),
        clean_label + sign * beta_v * shortcut,
        shortcut,
    )
    return Sample(*(column[:TRAIN_ROWS] for column in columns)), Sample(*(column[TRAIN_ROWS:] for column in columns))


METHODS = ("l2", "tipmi", "mbm")
type Learner = Callable[[np.ndarray], Ridge]
"""From inputs to something that can `fit` targets to them."""


def soft_labels(train: Sample, learner: Learner) -> np.ndarray:
    """Each fold's predictions from a teacher that was fitted, and had its penalty chosen, without that fold."""
    parts = []
    for fold in fold_slices(len(train.labels)):
        teacher = learner(np.delete(train.mediators, fold, axis=0)).fit(np.delete(train.labels, fold, axis=0))
        parts.append(teacher.predict(train.mediators[fold]))
    return np.concatenate(parts)


def rmse_by_method(train: Sample, test: Sample, learner: Learner) -> dict[str, float]:
    from_inputs = learner(train.inputs)
    mediator_model = from_inputs.fit(train.mediators)
    # Appendix E: the target model trains on predicted mediators.
    target_model = learner(mediator_model.predict(train.inputs)).fit(train.labels)
    predictions = {
        "l2": from_inputs.fit(train.labels).predict(test.inputs),
        "tipmi": from_inputs.fit(soft_labels(train, learner)).predict(test.inputs),
        "mbm": target_model.predict(mediator_model.predict(test.inputs)),
    }
    return {method: float(np.sqrt(np.mean((predictions[method] - test.labels) ** 2))) for method in METHODS}
