"""What a table's cells mean in any column: which are gaps, which are one value, and which a spreadsheet spoiled."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from tipmi_cli.errors import some
from tipmi_cli.progress import say
from tipmi_cli.tables.problems import Problems

GAPS = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", ".", "?", "-", "--", "\u2013", "\u2014"})
SIGNS = frozenset({"-", "--", "\u2013"})
ERRORS = frozenset({"#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"})
TOTALS = re.compile(r"((grand |sub)?totals?|sum|mean|average|median):?")
ALLELES = re.compile(r"(?:([a-z])\1)+")


@dataclass(frozen=True)
class Reading:
    """What a user may state about a table where its cells do not tell."""

    decimal: str | None = None
    match_case: bool = False
    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    run_order: Literal["columns", "rows"] | None = None


def plain(text: str) -> str:
    """What remains of a name or a value when letter case, stray spaces and the coding of accents are forgiven."""
    return _tidy(text).casefold()


def words(name: str) -> list[str]:
    """The words of `lesion_id`, `LesionID` or `lesion id`, in lower case."""
    return re.findall(r"[^\W_]+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def is_gap(cells: pd.Series) -> pd.Series:
    """The one rule for missing values. `none` is an answer, and so is `-` in a column that has `+`."""
    short = cells[cells.str.len() <= 4].unique().tolist()
    gaps = GAPS - SIGNS if {"+", "++", "+++"} & set(short) else GAPS
    return cells.isin([cell for cell in short if cell.lower() in gaps])


def blanked(cells: pd.Series) -> pd.Series:
    return cells.mask(is_gap(cells), "")


def whole_ids(cells: pd.Series) -> pd.Series:
    """Ids that count from 1, without the `.0` that they gain as floating-point numbers."""
    return cells.str.strip().str.removesuffix(".0")


def value_key(cell: str, match_case: bool = False) -> str:
    """Equal for two spellings of one value: `Yes` and `yes.`, `1` and `1.0`, but not the genotypes `Aa` and `aa`."""
    key = _tidy(cell)
    if key.endswith((".0", ",0")) and key[:-2].removeprefix("-").isdecimal():
        return key[:-2]
    return key if match_case or ALLELES.fullmatch(key.casefold()) else loose_key(key)


def loose_key(key: str) -> str:
    return key.casefold().removesuffix(".")


def unified(cells: pd.Series, match_case: bool = False, quiet: bool = False) -> pd.Series:
    """Each value in its commonest spelling, and "" for gaps."""
    cells = blanked(cells)
    counts = cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    commonest: dict[str, str] = {}
    spellings = {cell: commonest.setdefault(value_key(cell, match_case), cell) for cell in counts.index.tolist()}
    if len(commonest) == len(spellings):
        return cells
    merged = [f"{a[:30]!r} as {b[:30]!r}" for a, b in spellings.items() if value_key(a, True) != value_key(b, True)]
    if merged and not quiet:
        say(f"In {cells.name!r}, reading {some(merged, 3)} (--match-case keeps them apart)")
    return cells.map(spellings)


def report_errors(cells: pd.Series, problems: Problems) -> pd.Series:
    """Returns which cells hold a spreadsheet's error value."""
    spoiled = cells.isin(ERRORS)
    for row, cell in cells[spoiled].items():
        problems.add(row, f"{cells.name!r} holds the spreadsheet error {cell}. For a gap, leave the cell empty.")
    return spoiled


def report_totals(table: pd.DataFrame, used: Sequence[str], problems: Problems) -> None:
    """Last rows that sum up the others, known by a word in the first column that no row above has."""
    if (first := table.columns[0]) not in used:
        for row, cell in table[first].tail(4).items():
            if TOTALS.fullmatch(plain(cell)) and (table[first] == cell).sum() == 1:
                problems.add(row, f"{cell!r} marks a row that sums up the others. Remove it.")


def as_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Any frame as text without trailing spaces, with its rows numbered from 1."""
    columns = {}
    for name, values in frame.items():
        if values.dtype.kind in "fO" and not isinstance(values.dtype, pd.StringDtype):
            cells = pd.Series([as_cell(value) for value in values.to_numpy()], values.index, "str")
        else:
            cells = values.astype(str).str.rstrip()
        columns[str(name)] = cells.where(values.notna(), "")
    return pd.DataFrame(columns).set_axis(np.arange(1, len(frame) + 1))


def as_cell(value: object) -> str:
    """The number 1.125 becomes `1.1250`, so that its point cannot be taken for a mark of thousands."""
    text = str(value).rstrip()
    two_way = text[-4:-3] == "." and isinstance(value, float | np.floating) and 1 <= abs(float(value)) < 1000
    return text + "0" * two_way


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def find_value(value: str, names: list[str]) -> str | None:
    """The name that an option's value means, in its own letter case if there is a choice."""
    key = value_key(value, True)
    alike = [name for name in names if loose_key(value_key(name, True)) == loose_key(key)]
    return alike[0] if len(alike) == 1 else next((name for name in alike if value_key(name, True) == key), None)
