"""Which shortcuts a dataset has, and each row's value of them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.targets.base import Target

MOST_SETTINGS = 100_000
"""Combinations of the shortcuts' values. Evaluation has a cell for each."""
DEFAULT_CORRELATION = 0.9
TWO_SIDES = np.array([0.0, 1.0])
INJECTED = {
    "background": "image",
    "tint": "image",
    "squares": "image",
    "black-box": "image",
    "white-box": "image",
    "the-be": "text",
    "a-to": "text",
    "suffix": "text",
}
"""The kind of input that each is painted on, in the order of painting."""
NEED_MASKS = ("background", "tint")


@dataclass(frozen=True)
class Shortcut:
    name: str
    injected: bool
    correlation: float | None
    """The requested P(V=1|Y=1) = P(V=0|Y=0); None for an observed shortcut that was left as found."""
    values: list[str]
    """What V = 0, 1, ... stand for."""


def by_column(shortcuts: Iterable[Shortcut]) -> dict[str, Shortcut]:
    """Tables hold a dataset's shortcuts in the columns v1, v2 and so on."""
    return {f"v{number}": shortcut for number, shortcut in enumerate(shortcuts, 1)}


def check_request(names: list[str]) -> None:
    """What can be refused before anything is decoded."""
    for name in names:
        if name not in INJECTED:
            raise UserError(f"There is no shortcut {name!r}. --shortcuts takes {', '.join(INJECTED)} or none.")
    if len(set(names)) < len(names):
        raise UserError(f"--shortcuts names one twice: {some(names, 20)}.")
    if {"the-be", "suffix"} <= set(names):
        raise UserError("the-be and suffix both rewrite 'the'. Combine either with a-to instead.")


def correlations_for(injected: int, observed: int, given: list[float]) -> list[float | None]:
    """One per shortcut, injected ones first. A single given value serves all."""
    count = injected + observed
    if not given:
        return [*[DEFAULT_CORRELATION] * injected, *[None] * observed]
    if count == 0 or len(given) not in (1, count):
        raise UserError(f"--correlation takes one value per shortcut, and this dataset has {count}.")
    return list(given * count if len(given) == 1 else given)


def correlated(p: float, sides: np.ndarray = TWO_SIDES) -> np.ndarray:
    """P(V | label) as [labels, 2], where V is on the label's side with a chance of p."""
    return np.outer(1 - sides, [p, 1 - p]) + np.outer(sides, [1 - p, p])


def agreement(values: pd.Series, labels: pd.Series, sides: np.ndarray) -> pd.Series:
    """Whether each value is on its label's side, without the rows whose label has none."""
    own = pd.Series(sides[labels], labels.index)
    return (values == own)[own != 0.5]


def draw_values(
    rows: pd.DataFrame, correlation: float, random: np.random.Generator, sides: np.ndarray = TWO_SIDES
) -> np.ndarray:
    """V is on Y's side in the share `correlation` of each label in each split, as nearly as whole rows allow."""
    rank = pd.Series(random.random(len(rows)), rows.index).groupby([rows["split"], rows["label"]])
    own = sides[rows["label"]]
    agrees = (rank.rank() - 0.5) / rank.transform("size") < np.where(own == 0.5, 0.5, correlation)
    return (agrees == (own == 1)).to_numpy(np.int64)


def code_observed(rows: pd.DataFrame, column: pd.Series, name: str, target: Target) -> tuple[np.ndarray, list[str]]:
    """Number the values. With two sides and two values, V = 1 is the one that goes with side 1 in training."""
    values = sorted(column.unique())
    if len(values) < 2:
        raise UserError(f"The shortcut {name!r} has a single value, so there is nothing to shift.")
    train = rows["split"] == "train"
    if len(values) == 2 and target.sides is not None:
        share = (column[train] == values[1]).groupby(target.sides[rows["label"][train]]).mean()
        if share.get(1, 0) < share.get(0, 0):
            values.reverse()
    return pd.Index(values).get_indexer(column), values


def subsample(
    rows: pd.DataFrame, targets: dict[str, float], random: np.random.Generator, sides: np.ndarray
) -> np.ndarray:
    """Which rows to keep: all test rows, and the most others that have each column's association with the label."""
    keep = (rows["split"] == "test").to_numpy(copy=True)
    for (split, label), part in rows[~keep].groupby(["split", "label"]):
        cells = {tuple(cell): np.ones(len(part), bool) for cell in np.ndindex(*[2] * len(targets))}
        shares = {}
        for cell, members in cells.items():
            members &= (part[list(targets)].to_numpy() == cell).all(axis=1)
            shares[cell] = np.prod(
                [correlated(p, sides)[label, v] for v, p in zip(cell, targets.values(), strict=True)]
            )
        total = min(cells[cell].sum() / share for cell, share in shares.items() if share > 0)
        if total == 0:
            raise UserError(
                f"--correlation {some(targets.values())} cannot be reached: a class in the {split} split lacks one of "
                "the shortcut's values. Leave --correlation out to use the rows as they are."
            )
        for cell, members in cells.items():
            keep[random.choice(part.index[members], round(total * shares[cell]), replace=False)] = True
    return keep
