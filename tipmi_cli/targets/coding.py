"""From a table's columns of labels to a target, and each row's label and outcome."""

import re

import numpy as np
import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.tables.cells import find_value, is_gap, plain, words
from tipmi_cli.tables.numerals import Numerals, common_unit, decimal_marks, read_numerals
from tipmi_cli.tables.problems import Problems
from tipmi_cli.targets.base import OUTCOME_PREFIX, Target, cuts
from tipmi_cli.targets.classes import classes_of
from tipmi_cli.targets.grades import Grades
from tipmi_cli.targets.labels import Labels
from tipmi_cli.targets.numbers import Number, divided

MAX_CLASSES, MAX_GRADES, MAX_LABELS = 1000, 100, 200
# Words that settle which of two classes is positive where name order would not.
POSITIVE_WORDS = re.compile(r"yes|true|pos|positi(ve?|vo|f)|present|abnormal|malignant|ja|oui|s[ií]")
NEGATIVE_WORDS = re.compile(
    r"false|neg|negati(ve?|vo|f)|absent|none|nil|never|nein|normal|healthy|controls?|ctrl|b[eé]nign[eo]?|b[eé]nin"
    r"|n(a?evus|a?evi|v)|unremarkable|clear|intact|low|other|rest|background|placebo|sham|wt|wild(type)?"
)
NEGATIONS = {"no", "not", "non", "without", "free", "kein", "keine", "nicht", "sans", "sin"}
NEGATING_PREFIXES = ("no", "non", "not", "un", "in", "a")
AS_ZEROS = "An empty cell is a gap, never a negative: write 0 where it is absent."
AS_GAPS = "Name any values that mean 'not known' in --gaps."


type Coded = tuple[Target, pd.DataFrame]
"""With `label` and the outcomes' columns, for each row."""


def as_classes(cells: pd.Series, positive: str | None) -> Coded:
    labels, names = code_labels(cells, positive)
    return classes_of(names), pd.DataFrame({"label": labels})


def as_grades(cells: pd.Series, order: list[str], problems: Problems) -> Coded:
    """In the `order` given, or else in that of their numbers."""
    found = _classes(cells)
    if len(found) > MAX_GRADES:
        raise UserError(
            f"{cells.name!r} has {len(found):,} grades, and the limit is {MAX_GRADES}. Try --target number."
        )
    if order:
        names = [find_value(grade, found) or grade for grade in order]
        if len(set(names)) < len(names):
            raise UserError(f"--grades names one twice: {some(order, 20)}.")
        for stray in set(found) - set(names):
            problems.add_rows(cells.index[cells == stray], f"{stray[:40]!r} is not among --grades. {AS_GAPS}")
    else:
        numerals = Numerals.of(pd.Series(found))
        if len(others := np.compress(~numerals.is_number, found)):
            raise UserError(
                f"The order of the grades in {cells.name!r} is not clear from {some(map(repr, others.tolist()))}. List "
                f"them from the lowest with --grades, as in --grades mild,moderate,severe. {AS_GAPS}"
            )
        names = np.take(found, np.fmin(numerals.by_point, numerals.by_comma).argsort()).tolist()
    labels = cells.map({name: at for at, name in enumerate(names)}).fillna(0).astype(int)
    return Grades(names, cuts(labels.to_numpy())[0] + 1), pd.DataFrame({"label": labels})


def as_number(table: pd.DataFrame, column: str, decimal: str | None, problems: Problems) -> Coded:
    cells = table[column]
    numerals = Numerals.of(cells, common_unit(cells[~is_gap(cells)]))
    mark = decimal or decimal_marks(table, {column: numerals}, {}).get(column)
    values = read_numerals(numerals, mark, problems, training=True, dtype=np.float64, remedy=AS_GAPS)
    if len(np.unique(values[~np.isnan(values)])) < 2:
        raise UserError(f"--target number needs two different numbers, but {column!r} has {some(cells.unique())}.")
    names, labels = divided(values, cuts(values[~np.isnan(values)])[0])
    rows = pd.DataFrame({"label": labels, OUTCOME_PREFIX + column: values}, cells.index)
    return Number(names, column, numerals.unit), rows


def as_labels(table: pd.DataFrame, positive: str | None) -> Coded:
    """From unified columns, with "" for gaps."""
    if len(table.columns) > MAX_LABELS:
        raise UserError(f"--label names {len(table.columns):,} columns, and the limit is {MAX_LABELS}.")
    rows, values, problems = pd.DataFrame(index=table.index), [], Problems("--label", "Each column needs two values")
    for name, cells in table.items():
        if len(found := sorted(set(cells.unique()) - {""}, key=_order)) == 2:
            labels, own = code_labels(cells[cells != ""], positive)
            rows[f"{OUTCOME_PREFIX}{name}"] = labels.astype(float)
            values.append(own)
        else:
            remedy = AS_GAPS if len(found) > 2 else AS_ZEROS
            problems.add(None, f"{name!r} has {some(map(repr, found), 8) or 'none'}. {remedy}")
    problems.refuse()
    first, labels = table.columns[0], rows.iloc[:, 0].fillna(2).astype(int)
    names = [f"{first}: {value}" for value in [*values[0], "(empty)"]][: labels.max() + 1]
    return Labels(names, table.columns.tolist(), values), rows.assign(label=labels)


def code_labels(labels: pd.Series, positive: str | None) -> tuple[pd.Series, list[str]]:
    """Each row's class and the classes' names, from unified labels. `positive` becomes class 1, against the rest."""
    classes = _classes(labels)
    if positive is None:
        classes = _negative_first(*classes) if len(classes) == 2 else classes
        return labels.map({name: at for at, name in enumerate(classes)}), classes
    chosen = find_value(positive, classes)
    if chosen is None:
        raise UserError(f"--positive {positive} is not a value of {labels.name!r}, which has {some(classes, 10)}.")
    classes.remove(chosen)
    return (labels == chosen).astype(int), [classes[0] if len(classes) == 1 else f"not {chosen}", chosen]


def _classes(labels: pd.Series) -> list[str]:
    """In order of number or name."""
    classes = sorted(set(labels.unique()) - {""}, key=_order)
    if len(classes) < 2:
        raise UserError(f"A classifier needs two classes or more, but {labels.name!r} has {some(classes) or 'none'}.")
    if len(classes) > min(MAX_CLASSES, max(2, len(labels) // 2)):
        raise UserError(
            f"--label {labels.name} has {len(classes):,} different values in {len(labels):,} rows "
            f"({some(name[:30] for name in classes)}). Give a column of up to {MAX_CLASSES:,} classes that repeat, "
            "or pass --target number."
        )
    return classes


def _negative_first(first: str, second: str) -> list[str]:
    signs = {first: _sign(first, second), second: _sign(second, first)}
    if max(signs.values()) < 0:
        raise UserError(
            f"Both classes, {first!r} and {second!r}, sound negative. Name the one to detect with --positive."
        )
    return sorted(signs, key=signs.__getitem__)


def _sign(name: str, other: str) -> int:
    """1 if a class sounds positive and -1 if negative, by the words that the other lacks. `not normal` is positive."""
    own, others = words(name), words(other)
    if (name[-1] in "-\u2212\u2013" and other[-1] not in "-\u2212\u2013") or plain(name) == "n":
        return -1
    if (name.endswith("+") and not other.endswith("+")) or plain(name) == "y":
        return 1
    prefixed = bool(others) and "".join(own) in [prefix + "".join(others) for prefix in NEGATING_PREFIXES]
    telling = [word for word in own if word not in others]
    if prefixed or NEGATIONS.intersection(telling):
        return 1 if any(map(NEGATIVE_WORDS.fullmatch, others if prefixed else own)) else -1
    if any(map(POSITIVE_WORDS.fullmatch, telling)):
        return 1
    return -1 if any(map(NEGATIVE_WORDS.fullmatch, telling)) else 0


def _order(name: str) -> tuple[float, str, str]:
    return float(name) if re.fullmatch(r"[+-]?\d+(\.\d+)?", name) else float("inf"), plain(name), name
