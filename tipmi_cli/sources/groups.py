"""The columns that decide a row's split: whose row it is, its site, or the user's own split."""

import re
from collections.abc import Iterable

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.progress import warn
from tipmi_cli.tables.cells import find_value, unified, words
from tipmi_cli.tables.problems import Problems

PERSON = r"patient(?:en)?|paciente|participant|person|individual|donor"
# These also name columns of another sort, such as a lesion's type, or case against control.
LOOSE = r"subject|subj|lesion|case|pat|pt|animal|mouse|nodule|tumou?r|specimen|slide|exam"
IDENTIFIER = r"id|ids|uid|uuid|identifier|key|no|nr|num|number|code|name"
CERTAIN = re.compile(
    rf"(?:{PERSON})s?|.*(?:{PERSON})(?:{IDENTIFIER})|.*(?:subject|subj|lesion|case)(?:id|uid)|mrn|pid|ptid|patid"
)
POSSIBLE = re.compile(rf"(?:{LOOSE})s?(?:{IDENTIFIER})?|id|studyid|studyinstanceuid")
MIN_NUMBERED = 6


def check_patients(table: pd.DataFrame, spare: Iterable[str], rows: pd.DataFrame) -> None:
    """Stop if rows of one patient may fall in different splits. `rows` has `group` and `split` if they were given."""
    for name in spare:
        if not _identifies(table[name]):
            continue
        ids = unified(table[name], quiet=True)
        ids = ids[(ids != "") & ids.duplicated(keep=False)]
        if "group" in rows:
            if count := _spread(ids, rows["group"]):
                warn(f"{count:,} values of {name!r} span several groups, and so may span the splits.")
            continue
        split = rows["split"] if "split" in rows else pd.Series("train", rows.index)
        if count := _spread(ids, split):
            raise UserError(
                f"{count:,} values of {name!r} have rows in more than one of your splits, which flatters the scores. "
                f"Keep each in one split and pass --group {name!r}, or pass --group none if the rows are independent."
            )
        # Without validation rows of the user's own, the training rows are split further.
        drawn = ids[split[ids.index] == "train"]
        if len(drawn) and not (split == "val").any():
            raise UserError(
                f"{name!r} looks like an id, and {drawn.nunique():,} of its values repeat. Their rows would fall in "
                f"different splits, which flatters the scores. Pass --group {name!r} to keep them together, or "
                "--group none if the rows are independent."
            )


def _identifies(cells: pd.Series) -> bool:
    name = "".join(words(str(cells.name)))
    if CERTAIN.fullmatch(name):
        return cells.nunique() > 2
    if not POSSIBLE.fullmatch(name):
        return False
    values = pd.Series(cells.unique())
    return len(values) >= MIN_NUMBERED and bool(values.str.contains(r"\d").mean() > 0.5)


def _spread(ids: pd.Series, parts: pd.Series) -> int:
    """How many ids have rows in more than one part."""
    return int((parts[ids.index].groupby(ids).nunique() > 1).sum())


SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def given_splits(cells: pd.Series, problems: Problems) -> pd.Series:
    splits = cells.str.lower().map(SPLIT_WORDS)
    for row, cell in cells[splits.isna()].items():
        problems.add(row, f"{cell[:40]!r} in {cells.name!r} is not train, val or test.")
    return splits


def held_out_splits(cells: pd.Series, value: str) -> pd.Series:
    held = cells == find_value(value, cells.unique().tolist())
    if held.all() or not held.any():
        raise UserError(
            f"--hold-out {cells.name}={value} matches {'every' if held.any() else 'no'} row. "
            f"The column has {some(sorted(set(cells)), 10)}."
        )
    return held.map({True: "test", False: "train"})
