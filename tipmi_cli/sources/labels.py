"""The columns that sort a table's rows: classes, splits and held-out sites."""

import re

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.sources.problems import Problems
from tipmi_cli.sources.tables import plain

MAX_CLASSES = 1000
# Words that settle which of two classes is positive where name order would not.
POSITIVE_WORDS = {"yes", "y", "true", "positive", "pos", "present", "abnormal", "malignant"}
NEGATIVE_WORDS = {"no", "n", "false", "negative", "neg", "absent", "normal", "benign", "control", "none", "healthy"}
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def unified(cells: pd.Series) -> pd.Series:
    """Each value in its commonest spelling, so that `Yes` and `yes`, or `1` and `1.0`, are one."""
    spellings = sorted(cells.value_counts().items(), key=lambda item: (-item[1], item[0]))
    commonest: dict[str, str] = {}
    return cells.map({cell: commonest.setdefault(_key(cell), cell) for cell, _ in spellings})


def code_labels(labels: pd.Series, positive: str | None) -> tuple[pd.Series, list[str]]:
    """Each row's class and the classes' names. `positive` becomes class 1, against all the rest."""
    labels = unified(labels)
    classes = _classes(labels)
    if positive is None:
        return labels.map({name: at for at, name in enumerate(classes)}), classes
    chosen = next((name for name in classes if _key(name) == _key(positive)), None)
    if chosen is None:
        raise UserError(f"--positive {positive} is not a value of {labels.name!r}, which has {some(classes, 10)}.")
    classes.remove(chosen)
    return (labels == chosen).astype(int), [classes[0] if len(classes) == 1 else f"not {chosen}", chosen]


def _classes(labels: pd.Series) -> list[str]:
    """In order of number or name, unless the names of two say which is positive."""
    classes = sorted(set(labels) - {""}, key=_order)
    if len(classes) < 2:
        raise UserError(f"A classifier needs two classes or more, but {labels.name!r} has {some(classes) or 'none'}.")
    if len(classes) > min(MAX_CLASSES, max(2, len(labels) // 2)):
        raise UserError(
            f"--label {labels.name} has {len(classes):,} different values in {len(labels):,} rows "
            f"({some(name[:30] for name in classes)}). Give a column of up to {MAX_CLASSES:,} classes that repeat."
        )
    if len(classes) > 2:
        return classes
    return sorted(classes, key=lambda name: (plain(name) in POSITIVE_WORDS) - (plain(name) in NEGATIVE_WORDS))


def given_splits(cells: pd.Series, problems: Problems) -> pd.Series:
    splits = cells.str.lower().map(SPLITS)
    for row, cell in cells[splits.isna()].items():
        problems.add(row, f"{cell[:40]!r} in {cells.name!r} is not train, val or test.")
    return splits


def held_out_splits(cells: pd.Series, value: str) -> pd.Series:
    held = cells.map(_key) == _key(value)
    if held.all() or not held.any():
        raise UserError(
            f"--hold-out {cells.name}={value} matches {'every' if held.any() else 'no'} row. "
            f"The column has {some(sorted(set(cells)), 10)}."
        )
    return held.map({True: "test", False: "train"})


def _key(cell: str) -> str:
    return re.sub(r"^(-?\d+)\.0$", r"\1", plain(cell))


def _order(name: str) -> tuple[float, str]:
    return float(name) if re.fullmatch(r"[+-]?\d+(\.\d+)?", name) else float("inf"), plain(name)
