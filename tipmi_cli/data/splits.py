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
DRAWS, TOLERANCE = 64, 0.25
"""A draw is repeated while more than this share of a split's rows are too many or too few for their stratum."""


def divide_groups(
    groups: np.ndarray, strata: np.ndarray, shares: list[float], random: np.random.Generator
) -> np.ndarray:
    """Give each row a part, so that groups stay whole and every stratum is divided close to `shares`.

    For equal shares only: a smaller part would get the smaller groups.
    """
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


def sample_groups(groups: np.ndarray, strata: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Which rows to take: about `share` of every stratum, with the same chance for a group of any size.

    The groups are lined up by stratum and size, and taken at even steps from a random start (Madow 1949).
    """
    codes = pd.factorize(groups)[0]
    counts = coo_array((np.ones(len(codes)), (codes, strata))).tocsr()  # [groups, strata]
    sizes, wanted = counts.sum(axis=1), share * counts.sum(axis=0)
    by_rarity = np.argsort(wanted[strata], kind="stable")
    rarest = strata[by_rarity][np.unique(codes[by_rarity], return_index=True)[1]]
    # Only a group that would swamp the sample is passed over.
    fitting = np.flatnonzero(sizes <= max(2 * wanted.sum(), np.median(sizes)))
    step = min(0.5, wanted.sum() / sizes[fitting].sum())
    best, least = np.zeros(len(sizes), bool), np.inf
    for _ in range(DRAWS):
        line = fitting[np.lexsort((random.random(len(fitting)), sizes[fitting], rarest[fitting]))]
        taken = np.zeros(len(sizes), bool)
        taken[line] = np.diff(np.floor(random.random() + step * np.arange(len(line) + 1)))
        found = counts.T @ taken
        error = max(TOLERANCE, np.abs(found - wanted).sum() / wanted.sum()) + np.mean((found == 0) & (wanted >= 1))
        if error < least:
            best, least = taken, error
        if error == TOLERANCE or sizes.max() == 1:
            break
    return best[codes]


def assign_splits(
    rows: pd.DataFrame,
    observed: pd.DataFrame,
    classes: list[str],
    random: np.random.Generator,
    fold: tuple[int, int] | None = None,
) -> np.ndarray:
    """Fill in what the source left open of `split`, given `id`, `group`, `label` and `has_mediator`.

    With a `fold`, K of N, the test rows are the Kth part of a division that does not depend on K.
    """
    _refuse_straddling(rows)
    split = rows["split"].to_numpy(dtype=object, copy=True)
    # Test rows need no mediator, but keeping some lets `evaluate` compare student and teacher.
    keys = [rows["label"], *(observed[name] for name in observed), rows["has_mediator"]]
    groups, labels, strata = rows["group"].to_numpy(), rows["label"].to_numpy(), rows.groupby(keys).ngroup().to_numpy()

    def take(name: str, share: float, spare: int) -> None:
        pool = np.flatnonzero(split == "train")
        taken = sample_groups(groups[pool], strata[pool], share, random)
        split[pool[_with_every_class(taken, groups[pool], labels[pool], spare, random)]] = name

    if fold:
        split[:] = np.where(
            (parts := divide_groups(groups, strata, [1 / fold[1]] * fold[1], random)) == fold[0], "test", "train"
        )
        if len(set(parts)) < fold[1]:
            raise UserError(f"The {len(set(groups)):,} groups are too few for {fold[1]} test folds. Take fewer.")
    if (split == "").all():
        split[:] = "train"
        take("test", TEST_SHARE, spare=2)
    if (split == "train").any() and not (split == "val").any():
        take("val", VALIDATION_SHARE, spare=1)
    for name in SPLITS[:2] if (split != "test").any() else ():
        if absent := sorted(set(range(len(classes))) - set(labels[split == name])):
            sizes = rows["group"][(labels == absent[0]) & (split != "test")].value_counts()
            cause = "".join(f" The group {group!r} holds {size:,} rows of it." for group, size in sizes[:1].items())
            raise UserError(
                f"The {name} split has no rows of class {some(repr(classes[label]) for label in absent)}.{cause} Each "
                "class needs a few separate groups outside the test split: add rows, or merge or remove the class."
            )
    return split


def _with_every_class(
    taken: np.ndarray, groups: np.ndarray, labels: np.ndarray, spare: int, random: np.random.Generator
) -> np.ndarray:
    """Move random groups, so that each class has `spare` of them left and, if it has more, one taken."""
    codes, taken = pd.factorize(groups)[0], taken.copy()
    for rows in pd.Series(labels).groupby(labels).indices.values():
        own, left = np.unique(codes[rows]), np.unique(codes[rows[~taken[rows]]])
        if len(left) < spare:
            taken[np.isin(codes, random.permutation(np.setdiff1d(own, left))[: spare - len(left)])] = False
        elif len(left) == len(own) > spare:
            sizes = np.bincount(codes)[own]
            taken[codes == random.choice(own[sizes <= 2 * np.median(sizes)])] = True
    return taken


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
    return divide_groups(
        rows["group"].to_numpy(), rows["label"].to_numpy(), [1 / folds] * folds, np.random.default_rng(seed)
    )


def _refuse_straddling(rows: pd.DataFrame) -> None:
    straddling = rows[rows.groupby("group")["split"].transform("nunique") > 1]
    if len(straddling):
        firsts = straddling.drop_duplicates(["group", "split"])
        cases = (" with ".join(group["id"] + " (" + group["split"] + ")") for _, group in firsts.groupby("group"))
        raise UserError(
            f"{straddling['group'].nunique()} groups or identical inputs lie in more than one split, which would leak "
            f"into the test: {some(cases)}. Put each in one split, or remove the rows on one side."
        )


def chain_groups(groups: pd.Series, inputs: pd.Series) -> np.ndarray:
    """Merge the groups that share an input, which NaN never is. A merged group takes its first member's name."""
    group_codes, input_codes = pd.factorize(groups)[0], pd.factorize(inputs)[0]
    count, linked = len(groups), input_codes >= 0
    ends = group_codes[linked], count + input_codes[linked]
    links = coo_array((np.ones(linked.sum(), bool), ends), shape=(2 * count, 2 * count))
    component = connected_components(links, directed=False)[1][group_codes]
    return groups.groupby(component).transform("first").to_numpy()
