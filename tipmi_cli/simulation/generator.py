"""The data of section 6.4."""

from dataclasses import dataclass

import numpy as np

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
