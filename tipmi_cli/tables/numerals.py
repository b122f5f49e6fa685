"""Numbers as people write them: with a point or a comma for decimals, marks for thousands, and perhaps a unit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tipmi_cli.tables.cells import is_gap, report_errors
from tipmi_cli.tables.problems import Problems

EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
# Cells that a cast reads: what programs write, and empty ones.
SIMPLE = rf"^(?:-?[0-9]+(?:\.[0-9]+)?{EXPONENT})?$"
TWO_WAY = r"^-?[1-9][0-9]{0,2}\.[0-9]{3}" + EXPONENT + "$"
WITH_UNIT = re.compile(
    r"([$€£¥]?)\s*[-+\u2212]?[0-9.,]*[0-9](?:[ '\u00a0\u202f][0-9]{3}[0-9.,]*)*\s*((?:[%°$€£¥]|[^\W\d])\S*)?"
)


@dataclass(frozen=True)
class Numerals:
    """A column's values by either decimal mark, with NaN for the cells that are then not numbers."""

    cells: pd.Series
    unit: str
    by_point: np.ndarray
    by_comma: np.ndarray

    @staticmethod
    def of(cells: pd.Series, unit: str = "") -> Numerals:
        text = pa.array(cells, pa.large_string())
        if unit:
            bare = pc.replace_substring_regex(
                text, rf"^{re.escape(unit)} *|[ \x{{a0}}\x{{202f}}]*{re.escape(unit)}$", ""
            )
            # Among percentages, a bare 0.42 could be 42% or 0.42%.
            text = pc.if_else(pc.equal(bare, text), "", bare) if unit == "%" else bare
        elif pc.all(pc.match_substring_regex(text, SIMPLE)).as_py():
            values = _floats(text, pc.not_equal(text, ""))
            pointed = np.asarray(pc.match_substring(text, "."))
            by_comma = np.where(pointed, np.nan, values)
            if pointed.any() and (either := np.asarray(pc.match_substring_regex(text, TWO_WAY))).any():
                by_comma[either] = _floats(pc.replace_substring(text.filter(either), ".", ""), True)
            return Numerals(cells, unit, values, by_comma)
        text = pc.replace_substring(text, "\u2212", "-")
        return Numerals(cells, unit, _parsed(text, "."), _parsed(text, ","))

    @property
    def is_number(self) -> np.ndarray:
        return ~(np.isnan(self.by_point) & np.isnan(self.by_comma))

    @property
    def two_way(self) -> np.ndarray:
        """Cells such as `1,500`, whose value depends on the mark."""
        return ~np.isnan(self.by_point) & ~np.isnan(self.by_comma) & (self.by_point != self.by_comma)

    @property
    def proved(self) -> set[str]:
        """The marks that some cell proves, by making sense in one way only: `1.5` or `1,5`."""
        point, comma = ~np.isnan(self.by_point), ~np.isnan(self.by_comma)
        return {mark for mark, cells in ((".", point & ~comma), (",", comma & ~point)) if cells.any()}


def common_unit(cells: pd.Series) -> str:
    """The commonest unit, if most cells are a number with one, such as `12 mm` or `42%` but not `1st`."""
    sample = cells.iloc[:: max(1, len(cells) // 1000)].tolist()
    found = [match[1] or match[2] for cell in sample if (match := WITH_UNIT.fullmatch(cell))]
    units = pd.Series([unit for unit in found if unit and not re.fullmatch(r"[eE][-+]?\d+|st|nd|rd|th", unit)])
    return units.mode()[0] if len(units) > len(sample) / 2 and (units == units.mode()[0]).mean() > 0.5 else ""


def decimal_marks(table: pd.DataFrame, columns: Mapping[str, Numerals], known: Mapping[str, str]) -> dict[str, str]:
    """Each column's mark where it can be told: by its cells, by what is `known` from training, or by the others'."""
    proved = {name: numerals.proved for name, numerals in columns.items()}
    if any(marks and name in known and known[name] not in marks for name, marks in proved.items()):
        known = {}  # This table was written in another convention than the training table.
    shared, marks = set[str]().union(*proved.values()), {}
    for name, numerals in columns.items():
        candidates = proved[name] if len(proved[name]) == 1 else {known[name]} if name in known else shared
        if not candidates and _defaults_to_point(numerals, table.attrs.get("delimiter", ",")):
            candidates = {"."}
        if len(candidates) == 1:
            (marks[name],) = candidates
    return marks


def read_numerals(
    numerals: Numerals,
    mark: str | None,
    problems: Problems,
    training: bool = False,
    dtype: type = np.float32,
    remedy: str = "",
) -> np.ndarray:
    """NaN for gaps. With `training`, messages name the options of `prepare custom`."""
    cells = numerals.cells
    first, second = (numerals.by_point, numerals.by_comma)[:: -1 if mark == "," else 1]
    values = np.where(np.isnan(first), second, first)
    if mark is None and len(unclear := cells[numerals.two_way]):
        problems.add_rows(
            unclear.index,
            f"in {cells.name!r}, the mark in {unclear.iloc[0]!r} could stand for decimals or for thousands. "
            + ("Pass --decimal point or --decimal comma." if training else "Write 1250, or 1.2500."),
        )
    readable = np.abs(values) <= float(np.finfo(np.float32).max)
    if not readable.all():
        wanted = f"number in {numerals.unit}" if numerals.unit else "number"
        categories = " For categories, name the column in --categories." * training
        remedy = remedy or f"For a gap, leave the cell empty.{categories}"
        for row, cell in cells[~readable & ~is_gap(cells) & ~report_errors(cells, problems)].items():
            problems.add(row, f"{cell[:40]!r} in {cells.name!r} is not a usable {wanted}. {remedy}")
    return np.where(readable, values, np.nan).astype(dtype)


def read_measurements(table: pd.DataFrame, problems: Problems, dtype: type = np.float32) -> np.ndarray:
    """[N, columns] of a table that holds only numbers."""
    columns = {str(name): Numerals.of(cells) for name, cells in table.items()}
    marks = decimal_marks(table, columns, {})
    return np.column_stack([read_numerals(it, marks.get(name), problems, dtype=dtype) for name, it in columns.items()])


def whole_numbers(cells: pd.Series) -> pd.Series:
    """NaN for the cells that are no whole number by either decimal mark; the lesser, as `5.000` is 5."""
    numerals = Numerals.of(cells)
    point, comma = (np.where(it == np.round(it), it, np.nan) for it in (numerals.by_point, numerals.by_comma))
    return pd.Series(np.fmin(point, comma), cells.index)


def _defaults_to_point(numerals: Numerals, delimiter: str) -> bool:
    """Whether `1.250` is 1.25 without proof. Not between semicolons, nor among whole numbers in a file of tabs."""
    unclear = numerals.cells[numerals.two_way]
    if unclear.empty or unclear.str.contains(",").any():
        return False
    return delimiter == "," or (delimiter != ";" and len(unclear) == numerals.is_number.sum())


def _parsed(text: pa.Array, decimal: str) -> np.ndarray:
    thousands = "[" + ("," if decimal == "." else ".") + " '\u2019\u00a0\u202f]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+)"
    valid = pc.match_substring_regex(text, rf"^[+-]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+){EXPONENT}$")
    return _floats(pc.replace_substring(pc.replace_substring_regex(text, thousands, ""), ",", "."), valid)


def _floats(text: pa.Array, valid: pa.Array | bool) -> np.ndarray:
    return np.asarray(pc.if_else(valid, text, "nan").cast(pa.float64()))
