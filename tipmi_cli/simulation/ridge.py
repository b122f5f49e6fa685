"""Polynomial kernel ridge whose one eigendecomposition serves every penalty, fold and target."""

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

    def validation_errors(self, targets: np.ndarray) -> np.ndarray:
        """The mean squared error under five-fold cross-validation, for each penalty."""
        return self._errors(self._coefficients(targets))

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
        residuals = (np.linalg.solve(block, coefficients[:, fold]) for fold, block in self._blocks)
        return np.mean([np.mean(residual**2, axis=(1, 2)) for residual in residuals], axis=0)
