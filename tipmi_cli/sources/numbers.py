"""Columns of measurements and categories as float32 [N, D], with NaN for gaps and a 0/1 column for each category.

Scaling and filling the gaps are left to the network, which learns them from its training rows alone.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.sources.labels import unified
from tipmi_cli.sources.problems import Problems
from tipmi_cli.sources.tables import find_column, plain

GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "none", ".", "-", "?")
MAX_CATEGORIES = 100


def is_gap(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(GAPS)


def is_numeric(cells: pd.Series) -> bool:
    """Whether most filled cells are numbers. The others are then mistakes rather than categories."""
    filled = cells[~is_gap(cells)]
    return bool((_parsed(filled, ".").notna() | _parsed(filled, ",").notna()).mean() > 0.5)


def describe_numbers(table: pd.DataFrame, columns: Sequence[str]) -> dict[str, Any]:
    """The preprocessing that `read_numbers` follows, in training and in `predict`."""
    categories: dict[str, list[str]] = {}
    names = []
    for column in columns:
        cells = table[column]
        if is_gap(cells).all():
            raise UserError(f"The column {column!r} is empty in every row. Fill it in or leave it out.")
        if is_numeric(cells):
            names.append(column)
            continue
        found = categories[column] = sorted(set(unified(cells)) - {""}, key=plain)
        if len(found) > min(MAX_CATEGORIES, max(2, len(cells) // 2)):
            raise UserError(
                f"The column {column!r} holds neither plain numbers nor a few categories: it has {len(found):,} "
                f"different values ({some((repr(value[:30]) for value in found), 3)}). Remove any units, leave it "
                "out, or, if it is text, pass --input-kind text or --mediator-kind text."
            )
        names += [f"{column}={category}" for category in found]
    return {"reader": "numbers", "names": names, "columns": list(columns), "categories": categories}


def read_numbers(table: pd.DataFrame, preprocessing: dict[str, Any], problems: Problems) -> np.ndarray:
    """float32 [N, len(preprocessing["names"])]. Cells that cannot be read are added to `problems`."""
    categories = preprocessing.get("categories", {})
    cells = {name: table[find_column(table, name)] for name in preprocessing.get("columns", preprocessing["names"])}
    readings = {
        name: (_parsed(column, "."), _parsed(column, ",")) for name, column in cells.items() if name not in categories
    }
    marks = set().union(*(_decimal_marks(*pair) for pair in readings.values()))
    blocks = [
        _one_hot(column, categories[name], problems)
        if name in categories
        else _measurements(column, *readings[name], marks, problems)
        for name, column in cells.items()
    ]
    return np.column_stack(blocks)


def _parsed(cells: pd.Series, decimal: str) -> pd.Series:
    """The cells' values if `decimal` is the decimal mark, and NaN for those that are then not numbers."""
    thousands = "[" + ("," if decimal == "." else ".") + " '\u00a0\u202f]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+)"
    number = rf"[+-]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    cells = cells.str.replace("\u2212", "-")
    valid = cells[cells.str.fullmatch(number)]
    return valid.str.replace(thousands, "", regex=True).str.replace(",", ".").astype(float).reindex(cells.index)


def _decimal_marks(by_point: pd.Series, by_comma: pd.Series) -> set[str]:
    """The marks that some cell proves, by making sense in one way only: `1.5` or `1,5`, but not `1,500`."""
    proofs = {".": by_point.notna() & by_comma.isna(), ",": by_comma.notna() & by_point.isna()}
    return {mark for mark, cells in proofs.items() if cells.any()}


def _measurements(
    cells: pd.Series, by_point: pd.Series, by_comma: pd.Series, table_marks: set[str], problems: Problems
) -> np.ndarray:
    marks = _decimal_marks(by_point, by_comma) or table_marks
    values = by_comma.fillna(by_point) if marks == {","} else by_point.fillna(by_comma)
    if len(marks) != 1:
        either = by_point.notna() & by_comma.notna() & (by_point != by_comma)
        unclear = cells[either if marks else either & cells.str.contains(",")]
        if len(unclear):
            problems.add_rows(
                unclear.index,
                f"in {cells.name!r}, the mark in {unclear.iloc[0]!r} could stand for decimals or for thousands. "
                "Write decimals with a point, and thousands without a mark.",
            )
    readable = values.abs() <= float(np.finfo(np.float32).max)
    for row, cell in cells[~readable & ~is_gap(cells)].items():
        problems.add(row, f"{cell[:40]!r} in {cells.name!r} is not a usable number. For a gap, leave the cell empty.")
    return values.where(readable).to_numpy(np.float32)


def _one_hot(cells: pd.Series, categories: list[str], problems: Problems) -> np.ndarray:
    positions = {plain(category): at for at, category in enumerate(categories)}
    codes = cells.map({cell: positions.get(plain(cell), -1) for cell in cells.unique()}).to_numpy(int)
    for row, cell in cells[(codes < 0) & ~is_gap(cells)].items():
        problems.add(row, f"{cell[:40]!r} in {cells.name!r} is none of the categories ({some(categories, 10)}).")
    return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(categories))).astype(np.float32)
