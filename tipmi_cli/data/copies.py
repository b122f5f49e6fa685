"""Which equal inputs are copies of one example, and which are equal by chance."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SHORTEST_TEXT = 20
"""Characters. Many people write "Very good"."""
STOCK_ROWS, STOCK_SHARE = 10, 0.02
"""A text in more rows than both is a stock phrase, such as a normal report."""


def distinctive(kind: str, examples: pd.DataFrame, source: Path) -> np.ndarray:
    """For each of a source's examples, whether another with the same input must be a copy of it."""
    if kind == "text":
        copies = examples.groupby("input_digest")["input_digest"].transform("size")
        stock = copies > max(STOCK_ROWS, STOCK_SHARE * len(examples))
        return ((examples["input_text"].str.len() >= SHORTEST_TEXT) & ~stock).to_numpy()
    if kind == "numbers":
        return _expected_pairs(np.load(source / "input.npy")) < 1
    return np.ones(len(examples), bool)


def chain_groups(groups: pd.Series, inputs: pd.Series) -> np.ndarray:
    """Merge the groups that share an input, which NaN never is. A merged group takes its first member's name."""
    group_codes, input_codes = pd.factorize(groups)[0], pd.factorize(inputs)[0]
    count, linked = len(groups), input_codes >= 0
    ends = group_codes[linked], count + input_codes[linked]
    links = coo_array((np.ones(linked.sum(), bool), ends), shape=(2 * count, 2 * count))
    component = connected_components(links, directed=False)[1][group_codes]
    return groups.groupby(component).transform("first").to_numpy()


def _expected_pairs(numbers: np.ndarray) -> np.ndarray:
    """How many pairs of rows would be equal by chance, if all were as commonplace as each of `numbers` [N, D]."""
    pairs = np.full(len(numbers), len(numbers) ** 2 / 2)
    for column in numbers.T:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        pairs *= np.maximum(np.bincount(codes)[codes] - 1, 1) / len(numbers)
    return pairs
