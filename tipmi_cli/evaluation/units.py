"""What gets scored: each test example under each setting of the injected shortcuts."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.shortcuts import Shortcut


@dataclass(frozen=True)
class Units:
    classes: list[str]
    shortcuts: dict[str, Shortcut]
    """By column: `v1` and `v2`."""
    table: pd.DataFrame
    """`position` in the dataset, `id`, `group`, `label` and the shortcuts: every example, once for each painting."""
    held_out: bool = False
    """Whether the examples come from another place than the training rows, so that no weighting makes them alike."""

    @property
    def injected(self) -> dict[str, float]:
        """The training correlation of each injected shortcut."""
        return {name: s.correlation for name, s in self.shortcuts.items() if s.injected and s.correlation is not None}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(shortcut.values) for shortcut in self.shortcuts.values())

    @property
    def setting_count(self) -> int:
        return prod(self.shape)

    @property
    def examples(self) -> int:
        return len(self.table) // len(paintings(self.shortcuts))

    @cached_property
    def labels(self) -> np.ndarray:
        return self.table["label"].to_numpy(int)

    @cached_property
    def settings(self) -> np.ndarray:
        if not self.shortcuts:
            return np.zeros(len(self.table), int)
        return np.ravel_multi_index(tuple(self.table[name].to_numpy(int) for name in self.shortcuts), self.shape)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each unit's share of its example: injected shortcuts as in training, observed ones as they come."""
        weights = np.ones(len(self.table))
        for name, correlation in self.injected.items():
            weights *= np.where(self.table[name] == self.labels, correlation, 1 - correlation)
        return weights

    def cell_sizes(self) -> np.ndarray:
        """[label, setting] counts."""
        return self._cell_sums(None)

    def cell_groups(self) -> np.ndarray:
        """[label, setting] counts of separate groups."""
        return self._cell_sums(~self.table.duplicated(["group", "label", *self.shortcuts]).to_numpy())

    def cell_means(self, values: np.ndarray) -> np.ndarray:
        """[label, setting] means of the values that are not NaN; NaN where there are none."""
        with np.errstate(invalid="ignore"):
            return self._cell_sums(np.nan_to_num(values.astype(float))) / self._cell_sums(~np.isnan(values))

    def cells(self) -> pd.DataFrame:
        """A row for each cell, in the order of `cell_sizes().ravel()`, in the user's own words."""
        words = [self.classes, *[shortcut.values for shortcut in self.shortcuts.values()]]
        return pd.DataFrame(product(*words), columns=["label", *self.shortcuts]).assign(
            examples=self.cell_sizes().ravel()
        )

    def _cell_sums(self, values: np.ndarray | None) -> np.ndarray:
        cells = self.labels * self.setting_count + self.settings
        return np.bincount(cells, values, len(self.classes) * self.setting_count).reshape(len(self.classes), -1)


def paintings(shortcuts: dict[str, Shortcut]) -> list[dict[str, int]]:
    """Every setting of the injected shortcuts; one empty setting if there are none."""
    injected = [name for name, shortcut in shortcuts.items() if shortcut.injected]
    return [dict(zip(injected, values, strict=True)) for values in product((0, 1), repeat=len(injected))]


def units_of(dataset: Dataset, positions: np.ndarray) -> Units:
    shortcuts = dataset.slots
    rows = dataset.rows.iloc[positions][["id", "group", "label", *shortcuts]].assign(position=positions)
    table = pd.concat([rows.assign(**painting) for painting in paintings(shortcuts)], ignore_index=True)
    return Units(list(dataset.classes), shortcuts, table, bool(dataset.manifest.settings.get("hold_out")))
