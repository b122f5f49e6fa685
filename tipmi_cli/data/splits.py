"""Splits and folds: stratified, and never cutting through a group."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tipmi_cli.errors import UserError, some

SPLITS = ("train", "val", "test")
TEST_SHARE = 0.2
VALIDATION_SHARE = 0.15
"""Of the rows that are not test rows."""
LARGE_GROUP = 0.02


def chain_groups(groups: pd.Series, inputs: pd.Series) -> np.ndarray:
    """Merge the groups that share an identical input. Each merged group takes its first member's name."""
    group_codes, input_codes = pd.factorize(groups)[0], pd.factorize(inputs)[0]
    count = len(groups)
    links = coo_array((np.ones(count, bool), (group_codes, count + input_codes)), shape=(2 * count, 2 * count))
    component = connected_components(links, directed=False)[1][group_codes]
    return groups.groupby(component).transform("first").to_numpy()


def deal(groups: np.ndarray, strata: np.ndarray, shares: list[float], random: np.random.Generator) -> np.ndarray:
    """Give each row a part, so that groups stay whole and every stratum is divided close to `shares`."""
    codes, stratum_codes = pd.factorize(groups)[0], pd.factorize(strata)[0]
    counts = coo_array((np.ones(len(codes)), (codes, stratum_codes))).tocsr()  # [groups, strata]
    quota = np.outer(shares, counts.sum(axis=0))  # [parts, strata]
    sizes = counts.sum(axis=1)
    order = random.permutation(len(sizes))
    # Large groups go first, so that the small ones can even out what they upset.
    order = order[np.argsort(-np.where(sizes[order] > LARGE_GROUP * len(codes), sizes[order], 0), kind="stable")]
    filled, part = np.zeros_like(quota), np.zeros(len(sizes), int)
    for group in order:
        span = slice(counts.indptr[group], counts.indptr[group + 1])
        own, rows = counts.indices[span], counts.data[span]
        part[group] = (((filled[:, own] + rows / 2) / quota[:, own]) @ rows).argmin()
        filled[part[group], own] += rows
    return part[codes]


def assign_splits(rows: pd.DataFrame, classes: list[str], random: np.random.Generator) -> np.ndarray:
    """Fill in what the source left open of `split`, given `id`, `group`, `label` and `has_mediator`."""
    _refuse_straddling(rows)
    split = rows["split"].to_numpy(dtype=object, copy=True)
    groups, strata = rows["group"].to_numpy(), (2 * rows["label"] + rows["has_mediator"]).to_numpy()
    if (split == "").all():
        # Test rows need no mediator, but keeping some lets `evaluate` compare student and teacher.
        split = np.array(["train", "test"], object)[deal(groups, strata, [1 - TEST_SHARE, TEST_SHARE], random)]
    train = split == "train"
    if train.any() and not (split == "val").any():
        part = deal(groups[train], strata[train], [1 - VALIDATION_SHARE, VALIDATION_SHARE], random)
        split[train] = np.array(["train", "val"], object)[part]
    for name in SPLITS[:2] if (split != "test").any() else ():
        absent = sorted(set(range(len(classes))) - set(rows["label"][split == name]))
        if absent:
            raise UserError(
                f"The {name} split has no rows of class {some(repr(classes[label]) for label in absent)}. Each class "
                "needs a few separate groups outside the test split: add rows, or merge or remove the class."
            )
    return split


def assign_folds(rows: pd.DataFrame, classes: list[str], folds: int, seed: int) -> np.ndarray:
    """A fold for each row, given `group` and `label`."""
    groups_per_class = rows.groupby("label")["group"].nunique().reindex(range(len(classes)), fill_value=0)
    fewest = int(groups_per_class.min())
    if fewest < folds:
        remedy = f"Pass --folds {fewest}." if fewest >= 2 else "Add rows of it, or merge or remove the class."
        raise UserError(
            f"Class {classes[int(groups_per_class.argmin())]!r} has only {fewest} training groups with a mediator, "
            f"too few for {folds} folds. {remedy}"
        )
    return deal(rows["group"].to_numpy(), rows["label"].to_numpy(), [1 / folds] * folds, np.random.default_rng(seed))


def _refuse_straddling(rows: pd.DataFrame) -> None:
    straddling = rows[rows.groupby("group")["split"].transform("nunique") > 1]
    if len(straddling):
        firsts = straddling.drop_duplicates(["group", "split"])
        cases = (" with ".join(group["id"] + " (" + group["split"] + ")") for _, group in firsts.groupby("group"))
        raise UserError(
            f"{straddling['group'].nunique()} groups or identical inputs lie in more than one split, which would leak "
            f"into the test: {some(cases)}. Put each in one split, or remove the rows on one side."
        )
