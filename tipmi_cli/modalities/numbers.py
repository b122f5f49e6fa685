"""Columns of measurements and categories as float32 [N, D], with NaN for gaps and a 0/1 column for each category.

Scaling and filling the gaps are left to the network, which learns them from its training rows alone.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.base import Column, Inputs, Interface, Modality, Preprocessing
from tipmi_cli.modalities.values import Numbers, Values
from tipmi_cli.progress import say
from tipmi_cli.tables.cells import (
    ERRORS,
    Reading,
    is_gap,
    loose_key,
    plain,
    report_errors,
    report_totals,
    unified,
    value_key,
)
from tipmi_cli.tables.numerals import Numerals, common_unit, decimal_marks, read_numerals
from tipmi_cli.tables.problems import Problems
from tipmi_cli.tables.records import find_columns

MAX_CATEGORIES = 100
# With more different values than this, a column of numbers or dates is no scale of grades.
MAX_GRADES = 10
STAGE = r"[0-9]{1,2}(?:[a-dA-D][0-9]?|\+)?"
COMPOUND = r"[0-9]+(?:[/:][0-9]+)+(?: .*)?|[0-9]{1,4}[-./ ](?:[0-9]{1,2}|[A-Za-z]{3})[-./ ][0-9]{2,4}(?:[ T].*)?"


class NumbersModality(Modality):
    read_as = "numbers"

    def read(
        self, table: pd.DataFrame, names: Sequence[str], reading: Reading, problems: Problems
    ) -> tuple[Column, np.ndarray]:
        preprocessing = describe_numbers(table, names, reading)
        values = read_numbers(table, preprocessing, problems, training=True)
        for column, categories in preprocessing["categories"].items():
            say(f"  {column} holds categories: {some(categories, 8)}")
        for column, unit in preprocessing["units"].items():
            say(f"  {column} holds numbers in {unit}")
        return Column("numbers", values, preprocessing), ~np.isnan(values).all(axis=1)

    def store(self, column: Column, role: str, source: Path) -> dict[str, Sequence[str]]:
        np.save(source / f"{role}.npy", np.asarray(column.values, dtype=np.float32))
        return super().store(column, role, source)

    def load(self, role: str, source: Path, examples: pd.DataFrame) -> Numbers:
        return Numbers(np.load(source / f"{role}.npy"))

    def distinctive(self, source: Path, examples: pd.DataFrame) -> np.ndarray:
        """Where under one pair of rows would be equal by chance, if all were as commonplace as this one."""
        pairs = np.full(len(examples), len(examples) ** 2 / 2)
        for column in np.load(source / "input.npy").T:
            codes = pd.factorize(column, use_na_sentinel=False)[0]
            pairs *= np.maximum(np.bincount(codes)[codes] - 1, 1) / len(examples)
        return pairs < 1

    def row_bytes(self, size: int | None) -> int:
        return 100

    def show(self, values: Numbers, preprocessing: Preprocessing) -> list[str]:
        names = preprocessing["names"]
        return ["".join(f"{name}: {it!s}\n" for name, it in zip(names, row, strict=True)) for row in values.array]

    def from_items(self, items: Sequence[Any]) -> Inputs:
        raise UserError("This run reads numbers, which come in a table. Pass --table FILE, or a DataFrame.")

    def from_table(self, table: pd.DataFrame, names: Sequence[str], preprocessing: Preprocessing) -> Inputs:
        """Columns are matched by name. Those of `names` that the run does not know stand for its own, in order."""
        own = preprocessing["columns"]
        problems, known = Problems("The table"), set(map(plain, own))
        report_totals(table, find_columns(table, names or own), problems)
        if names and sorted(map(plain, names)) != sorted(map(plain, own)):
            pairs = list(zip(map(plain, own), map(plain, names), strict=False))
            if len(names) != len(own) or any(given != name and given in known for name, given in pairs):
                raise UserError(f"This run reads {some(own, 50)}. Give --input a column for each, in that order.")
            table = table[find_columns(table, names)].set_axis(own, axis=1)
        values, rows = read_numbers(table, preprocessing, problems), table.index.tolist()
        empty = f"there is no input in {some(map(repr, own))}."
        bad = dict.fromkeys(table.index[np.isnan(values).all(axis=1)], empty) | problems.by_row()
        raw = [UserError(bad[row]) if row in bad else numbers for row, numbers in zip(rows, values, strict=True)]
        return Inputs([f"row {row}" for row in rows], raw, rows)

    def stack(self, decoded: list[np.ndarray]) -> Numbers:
        return Numbers(np.stack(decoded))

    def interface(self, body: Any, preprocessing: Preprocessing) -> Interface:
        mean, scale = body.scaler.mean.numpy(), body.scaler.scale.numpy()

        def probe(count: int) -> tuple[Values, dict[str, np.ndarray]]:
            random = np.random.default_rng(count)
            values = (mean + random.normal(size=(count, len(mean))) / np.where(scale > 0, scale, 1)).astype(np.float32)
            values[1:2, 0] = np.nan
            return Numbers(values), {"numbers": values}

        description = f"`numbers`: float32 [batch, {len(mean)}], unscaled, in the order of `names`, with NaN for gaps"
        return Interface(description, lambda numbers: numbers, probe)


def measured(cells: pd.Series) -> Numerals | None:
    """The column's numbers if most cells are such, perhaps with a unit. The others are then mistakes."""
    numerals = Numerals.of(cells)
    if numerals.is_number.all():
        return numerals
    filled = ~is_gap(cells) & ~cells.isin(ERRORS)
    if numerals.is_number[filled].all():
        return numerals
    values = pd.Series(cells[filled].unique())
    if values.str.fullmatch(STAGE).all() and values.str.extract(r"(\d+)")[0].nunique() <= MAX_GRADES:
        return None
    if unit := common_unit(cells[filled]):
        return Numerals.of(cells, unit)
    distinct = cells[numerals.is_number].nunique()
    mostly = numerals.is_number[filled].mean() > 0.5 or distinct > max(MAX_GRADES, len(values) / 2)
    return numerals if mostly else None


def refuse_compounds(cells: pd.Series) -> None:
    """Dates, times and pairs such as a blood pressure, which are neither one number nor a category."""
    values = pd.Series(cells[~is_gap(cells)].unique())
    compound = values.str.fullmatch(COMPOUND)
    if compound.sum() > MAX_GRADES and compound.mean() > 0.5:
        raise UserError(
            f"{cells.name!r} holds dates, times or pairs of numbers, such as {values[compound].iloc[0][:30]!r}. Give "
            "each number a column, and a date as a count of days. If they are categories, pass --categories."
        )


def describe_numbers(table: pd.DataFrame, columns: Sequence[str], reading: Reading | None = None) -> dict[str, Any]:
    """The preprocessing that `read_numbers` follows, in training and in `predict`."""
    reading = reading or Reading()
    stated_numbers, stated_categories = set(reading.numbers), set(reading.categories)
    categories: dict[str, list[str]] = {}
    numbers: dict[str, Numerals] = {}
    names = []
    for column in columns:
        cells = table[column]
        numerals = None if column in stated_categories else measured(cells)
        if numerals is None and column in stated_numbers:
            numerals = Numerals.of(cells)
        if numerals is None:
            categories[column] = _categories(cells, reading.match_case, column in stated_categories)
            names += [f"{column}={category}" for category in categories[column]]
        else:
            numbers[column] = numerals
            names.append(column)
    marks = dict.fromkeys(numbers, reading.decimal) if reading.decimal else decimal_marks(table, numbers, {})
    return {
        "reader": "numbers",
        "names": names,
        "columns": list(columns),
        "categories": categories,
        "decimals": marks,
        "units": {column: numerals.unit for column, numerals in numbers.items() if numerals.unit},
    }


def read_numbers(
    table: pd.DataFrame, preprocessing: dict[str, Any], problems: Problems, training: bool = False
) -> np.ndarray:
    """float32 [N, len(preprocessing["names"])]. Cells that cannot be read are added to `problems`."""
    categories, units = preprocessing.get("categories", {}), preprocessing.get("units", {})
    names = preprocessing.get("columns", preprocessing["names"])
    cells = {name: table[found] for name, found in zip(names, find_columns(table, names), strict=True)}
    if "decimals" not in preprocessing:
        # A run without recorded marks was trained with `none` as a gap.
        cells |= {name: it.mask(it.str.lower() == "none", "") for name, it in cells.items() if name not in categories}
    numbers = {name: Numerals.of(it, units.get(name, "")) for name, it in cells.items() if name not in categories}
    known = preprocessing.get("decimals", {})
    marks = known if training else decimal_marks(table, numbers, known)
    blocks = [
        _one_hot(column, categories[name], problems)
        if name in categories
        else read_numerals(numbers[name], marks.get(name), problems, training)
        for name, column in cells.items()
    ]
    return np.column_stack(blocks)


def _categories(cells: pd.Series, match_case: bool, stated: bool) -> list[str]:
    if not stated:
        refuse_compounds(cells)
    found = sorted(set(unified(cells, match_case).unique()) - {"", *ERRORS}, key=lambda name: (plain(name), name))
    if len(found) > (MAX_CATEGORIES if stated else min(MAX_CATEGORIES, max(2, len(cells) // 2))):
        raise UserError(
            f"The column {cells.name!r} holds neither plain numbers nor a few categories: it has {len(found):,} "
            f"different values ({some((repr(value[:30]) for value in found), 3)}). Leave it out, name it in --numbers "
            f"or --categories (up to {MAX_CATEGORIES}), or pass --input-kind text or --mediator-kind text."
        )
    return found


def _one_hot(cells: pd.Series, categories: list[str], problems: Problems) -> np.ndarray:
    exact = {value_key(category, True): at for at, category in enumerate(categories)}
    loose: dict[str, int] = {}
    for key, at in exact.items():
        loose[loose_key(key)] = -1 if loose_key(key) in loose else at
    keys = {cell: value_key(cell, True) for cell in cells.unique()}
    codes = cells.map({cell: exact.get(key, loose.get(loose_key(key), -1)) for cell, key in keys.items()}).to_numpy(int)
    for row, cell in cells[(codes < 0) & ~is_gap(cells) & ~report_errors(cells, problems)].items():
        problems.add(row, f"{cell[:40]!r} in {cells.name!r} is none of the categories ({some(categories, 10)}).")
    return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(categories))).astype(np.float32)
