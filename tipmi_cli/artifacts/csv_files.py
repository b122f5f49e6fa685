"""CSV files that are safe to open in a spreadsheet."""

from pathlib import Path

import pandas as pd

from tipmi_cli.artifacts.atomic import replacing

FORMULA = r"^(?![+-]?(?:\d+\.?\d*|\.\d+)?$)(?=[=+\-@\t\r])"


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula. A bare number such as -1 is kept."""
    guarded = frame.replace(FORMULA, "'", regex=True)
    guarded.columns = pd.Index([str(name) for name in frame.columns], dtype=object).str.replace(
        FORMULA, "'", regex=True
    )
    return guarded


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    with replacing(path) as draft:
        as_text(frame).to_csv(draft, index=False)
