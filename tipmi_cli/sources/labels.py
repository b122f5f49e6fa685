"""The columns that sort a table's rows: classes, splits and held-out sites."""

import re

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.sources.problems import Problems
from tipmi_cli.sources.tables import plain

MAX_CLASSES = 1000
# Words that settle which of two classes is positive where name order would not.
POSITIVE_WORDS = {"yes", "y", "true", "positive", "pos", "present", "abnormal", "malignant", "case"}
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


def find_classes(labels: pd.Series, positive: str | None) -> list[str]:
    """The classes of `unified` labels, in order of number or name; of two, the positive one is second."""
    classes = sorted(set(labels) - {""}, key=_order)
    if len(classes) < 2:
        raise UserError(f"A classifier needs two classes or more, but {labels.name!r} has {some(classes) or 'none'}.")
    if len(classes) > min(MAX_CLASSES, max(2, len(labels) // 2)):
        raise UserError(
            f"--label {labels.name} has {len(classes):,} different values in {len(labels):,} rows "
            f"({some(name[:30] for name in classes)}). Give a column of up to {MAX_CLASSES:,} classes that repeat."
        )
    if positive is None:
        first, second = map(plain, classes[:2])
        backwards = (first in POSITIVE_WORDS) + (second in NEGATIVE_WORDS) > (first in NEGATIVE_WORDS)
        return classes[::-1] if len(classes) == 2 and backwards and second not in POSITIVE_WORDS else classes
    if _key(positive) not in map(_key, classes):
        raise UserError(f"--positive {positive} is not a value of {labels.name!r}, which has {some(classes, 10)}.")
    if len(classes) > 2:
        raise UserError(f"--positive needs two classes, but {labels.name!r} has {len(classes)}: {some(classes, 10)}.")
    return sorted(classes, key=lambda name: _key(name) == _key(positive))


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
