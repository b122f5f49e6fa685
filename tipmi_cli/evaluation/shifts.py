"""What gets scored, and shifts as tables of P(shortcuts | label) that turn those scores into any test distribution."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from math import prod

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.shortcuts import Shortcut
from tipmi_cli.targets.classes import Classes


@dataclass(frozen=True)
class ScoredRows:
    target: Classes
    shortcuts: dict[str, Shortcut]
    """By column: `v1`, `v2` and so on."""
    table: pd.DataFrame
    """`position` in the dataset, `id`, `group`, `label` and the shortcuts: every example, once for each painting."""
    held_out: bool = False
    """Whether the examples come from another place than the training rows, so that no weighting makes them alike."""

    @property
    def classes(self) -> list[str]:
        return self.target.names

    @property
    def shortcut_columns(self) -> list[str]:
        """Files always have the first two."""
        return list(dict.fromkeys(["v1", "v2", *self.shortcuts]))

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


def scored_rows(dataset: Dataset, positions: np.ndarray) -> ScoredRows:
    shortcuts = dataset.shortcuts
    rows = dataset.rows.iloc[positions][["id", "group", "label", *shortcuts]].assign(position=positions)
    table = pd.concat([rows.assign(**painting) for painting in paintings(shortcuts)], ignore_index=True)
    return ScoredRows(dataset.target, shortcuts, table, bool(dataset.manifest.settings.get("hold_out")))


GRID = [step / 10 for step in range(1, 10)]
SOURCE, INDEPENDENT, FIRST_OF_GRID = 0, 1, 2
type Ties = dict[str, tuple[str, dict[str, float]]]
"""For each shortcut on the grid, by column: its name, and by class the share of training rows where it equals Y."""


@dataclass(frozen=True)
class Shifts:
    tables: np.ndarray
    """[shifts, classes, settings]: the training distribution, then the independent one, then the grid."""
    grid: pd.DataFrame
    """`p_v1`, `p_v2` and so on, of each point of the grid. There is none beyond two classes or two values."""
    trained_at: Ties


def correlated(p: float) -> np.ndarray:
    """[label, value] with P(V=1|Y=1) = P(V=0|Y=0) = p."""
    return np.array([[p, 1 - p], [1 - p, p]])


def joint(tables: list[np.ndarray]) -> np.ndarray:
    """[label, setting] for shortcuts that are independent given the label."""
    return reduce(lambda left, right: (left[:, :, None] * right[:, None, :]).reshape(len(left), -1), tables)


def shifts_of(tested: ScoredRows, training_rows: pd.DataFrame) -> Shifts:
    classes, shortcuts = len(tested.classes), tested.shortcuts
    trained_at, axes = {}, []
    for name, shortcut in shortcuts.items() if has_grid(tested) else ():
        ties = (training_rows[name] == training_rows["label"]).groupby(training_rows["label"]).mean()
        if shortcut.correlation is not None:
            ties = pd.Series([shortcut.correlation] * classes)
        trained_at[name] = shortcut.name, {tested.classes[label]: tie for label, tie in ties.items()}
        mean = round(ties.mean(), 2) if shortcut.correlation is None else shortcut.correlation
        axes.append(sorted({*GRID, *[mean] * bool(len(ties))}))
    points = _points(axes)
    independent = np.ones((classes, tested.setting_count))
    if shortcuts and not points:
        # A setting that lacks a class cannot be made independent of the label.
        complete = tested.cell_sizes()[np.unique(tested.labels)].all(0)
        independent = independent * complete if complete.any() else independent
    tables = [_training_table(tested, training_rows), independent / independent.sum(1, keepdims=True)]
    tables += [joint([correlated(p) for p in point]) for point in points]
    grid = pd.DataFrame(points, columns=[f"p_{name}" for name in tested.shortcuts], dtype=float)
    return Shifts(np.stack(tables), grid.reindex(columns=[f"p_{name}" for name in tested.shortcut_columns]), trained_at)


def _points(axes: list[list[float]]) -> list[tuple[float, ...]]:
    """Two shortcuts are crossed. Of more, each shifts alone with the others at 0.5, and then all shift together."""
    if len(axes) <= 2:
        return list(product(*axes)) if axes else []
    alone = [(*[0.5] * at, p, *[0.5] * (len(axes) - at - 1)) for at, axis in enumerate(axes) for p in axis]
    return sorted({*alone, *((p,) * len(axes) for p in GRID)})


def has_grid(tested: ScoredRows) -> bool:
    return bool(tested.target.positive) and set(tested.shape) == {2}


def _training_table(tested: ScoredRows, rows: pd.DataFrame) -> np.ndarray:
    """Injected shortcuts, which come first, at their correlation; observed ones jointly, as in training."""
    observed = [name for name, shortcut in tested.shortcuts.items() if not shortcut.injected]
    table = np.zeros((len(tested.classes), *[len(tested.shortcuts[name].values) for name in observed]))
    np.add.at(table, tuple(rows[name].to_numpy(int) for name in ["label", *observed]), 1)
    table = table.reshape(len(table), -1)
    table[~table.any(1)] = 1
    return joint([*map(correlated, tested.injected.values()), table / table.sum(1, keepdims=True)])
