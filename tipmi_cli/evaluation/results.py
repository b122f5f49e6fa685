"""What `evaluate` finds: of one run, and of them all."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tipmi_cli.artifacts.manifest import Manifest
from tipmi_cli.evaluation.shifts import Ties


@dataclass(frozen=True)
class ScoredRun:
    name: str
    manifest: Manifest
    probabilities: np.ndarray
    """[units, classes]."""
    predicted: np.ndarray
    teacher: np.ndarray | None
    """The teacher's probabilities [examples, classes], NaN where there is no mediator."""
    teacher_auroc: float
    """Of the soft labels on the training rows."""


@dataclass(frozen=True)
class Evaluation:
    """Each table is also the CSV file of its name in `folder`."""

    folder: Path
    summary: pd.DataFrame
    shifts: pd.DataFrame
    groups: pd.DataFrame
    by: pd.DataFrame
    confusion: pd.DataFrame
    differences: pd.DataFrame
    draws: dict[str, pd.DataFrame]
    """By run: the summary's four AUROCs, of the test rows and then of each resample.

    Every run meets the same resamples, so the rows of two runs can be subtracted.
    """
    trained_at: Ties
    notes: list[str]
