"""What `evaluate` returns."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd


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
    """By run: `auroc_source`, `auroc_independent` and `auroc_worst` of the test rows, then of each resample.

    Every run meets the same resamples, so the rows of two runs can be subtracted.
    """
    trained_at: dict[str, tuple[str, float]]
    notes: list[str]
