"""A column that describes the rows, such as the site or the age, as categories or as a quantity."""

import numpy as np
import pandas as pd

from tipmi_cli.modalities.numbers import MAX_GRADES, measured

MOST_VALUES = 20
FEWEST_ROWS = 5
"""Rarer values than this, and those past the commonest, count as one."""
REST = "(other values)"
BINS = 4


def typed(cells: pd.Series) -> pd.Series:
    """Floats if the cells are many different numbers, and otherwise categories. Gaps are NaN."""
    cells = cells.fillna("").astype(str)
    if cells.nunique() > MAX_GRADES + 1 and (numerals := measured(cells)):
        values = min(numerals.by_point, numerals.by_comma, key=lambda it: np.isnan(it).sum())
        return pd.Series(values, cells.index, name=cells.name)
    return cells.mask(cells == "").astype("category")


def is_quantity(column: pd.Series) -> bool:
    return column.dtype.kind == "f"


def levels(column: pd.Series) -> pd.Series:
    """A few categories, the commonest first; of a quantity, its quarters in order."""
    if is_quantity(column):
        return pd.qcut(column, BINS, duplicates="drop")
    counts = column.value_counts().head(MOST_VALUES)
    kept = counts.index[counts >= FEWEST_ROWS].tolist()
    pooled = column.astype(object).mask(column.notna() & ~column.isin(kept), REST)
    return pooled.astype(pd.CategoricalDtype([*kept, *[REST] * (REST not in kept)])).cat.remove_unused_categories()


def encoded(column: pd.Series) -> np.ndarray:
    """[N, K] with NaN for gaps: a 0/1 column for each level but the first, or a quantity's rank from 0 to 1."""
    if is_quantity(column):
        return column.rank(pct=True).to_numpy()[:, None]
    codes = levels(column).cat.codes.to_numpy()[:, None]
    return np.where(codes < 0, np.nan, codes == np.arange(1, codes.max() + 1))
