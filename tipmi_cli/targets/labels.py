"""From a column of labels to classes, with the positive one second."""

import re

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.tables.cells import find_value, plain, words

MAX_CLASSES = 1000
# Words that settle which of two classes is positive where name order would not.
POSITIVE_WORDS = re.compile(r"yes|true|pos|positi(ve?|vo|f)|present|abnormal|malignant|ja|oui|s[ií]")
NEGATIVE_WORDS = re.compile(
    r"false|neg|negati(ve?|vo|f)|absent|none|nil|never|nein|normal|healthy|controls?|ctrl|b[eé]nign[eo]?|b[eé]nin"
    r"|n(a?evus|a?evi|v)|unremarkable|clear|intact|low|other|rest|background|placebo|sham|wt|wild(type)?"
)
NEGATIONS = {"no", "not", "non", "without", "free", "kein", "keine", "nicht", "sans", "sin"}
NEGATING_PREFIXES = ("no", "non", "not", "un", "in", "a")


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
            f"({some(name[:30] for name in classes)}). Give a column of up to {MAX_CLASSES:,} classes that repeat."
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
