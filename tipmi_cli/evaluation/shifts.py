"""What gets scored, and shifts as tables of P(shortcuts | label) that turn those scores into any test distribution."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from math import prod

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.shortcuts import Shortcut, agreement, correlated
from tipmi_cli.metrics.bootstrap import group_weights
from tipmi_cli.targets.base import Part, Target


@dataclass(frozen=True)
class ScoredRows:
    target: Target
    shortcuts: dict[str, Shortcut]
    """By column: `v1`, `v2` and so on."""
    table: pd.DataFrame
    """`position`, `id`, `group`, `label`, outcomes and shortcuts: each example, once for each painting."""
    held_out: bool = False
    """Whether the examples come from another place than the training rows, so that no weighting makes them alike."""
    origin: tuple[ScoredRows, Part] | None = None
    """What it is one of several labels of."""

    @cached_property
    def parts(self) -> list[tuple[Part, ScoredRows]]:
        """Each of several labels is measured by itself, on the rows that have it."""
        return [
            (
                it,
                replace(self, target=it.target, table=self.table[it.known].assign(label=it.labels), origin=(self, it))
                if it.name
                else self,
            )
            for it in self.target.parts_of(self.table)
        ]

    @cached_property
    def outcomes(self) -> np.ndarray:
        return self.target.outcomes(self.table)

    def resamples(self, count: int) -> Iterator[np.ndarray]:
        """Blocks of weights [units, R], the same for all runs and labels."""
        if self.origin:
            return (block[self.origin[1].known] for block in self.origin[0].resamples(count))
        groups = pd.factorize(self.table["group"])[0]
        # With one group every resample is the sample, and an interval of no width would claim certainty.
        return group_weights(groups, count if groups.max() > 0 else 0)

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
        if self.origin:
            return self.origin[0].weights[self.origin[1].known]
        weights = np.ones(len(self.table))
        for name, correlation in self.injected.items():
            weights *= self.tied(correlation)[self.labels, self.table[name]]
        return weights

    def tied(self, correlation: float) -> np.ndarray:
        assert self.target.sides is not None
        return correlated(correlation, self.target.sides)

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
    rows = dataset.rows.iloc[positions][["id", "group", "label", *dataset.outcome_columns, *shortcuts]]
    rows = rows.assign(position=positions)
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


def joint(tables: list[np.ndarray]) -> np.ndarray:
    """[label, setting] for shortcuts that are independent given the label."""
    return reduce(lambda left, right: (left[:, :, None] * right[:, None, :]).reshape(len(left), -1), tables)


def shifts_of(tested: ScoredRows, training_rows: pd.DataFrame) -> Shifts:
    classes, shortcuts = len(tested.classes), tested.shortcuts
    if tested.origin:
        part = tested.origin[0].target.parts_of(training_rows)[tested.origin[1].column or 0]
        training_rows = training_rows[part.known].assign(label=part.labels)
    trained_at, axes = {}, []
    for name, shortcut in shortcuts.items() if has_grid(tested) else ():
        assert tested.target.sides is not None
        ties = agreement(training_rows[name], training_rows["label"], tested.target.sides)
        ties = ties.groupby(training_rows["label"]).mean()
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
    tables += [joint([tested.tied(p) for p in point]) for point in points]
    grid = pd.DataFrame(points, columns=[f"p_{name}" for name in tested.shortcuts], dtype=float)
    return Shifts(np.stack(tables), grid.reindex(columns=[f"p_{name}" for name in tested.shortcut_columns]), trained_at)


def _points(axes: list[list[float]]) -> list[tuple[float, ...]]:
    """Two shortcuts are crossed. Of more, each shifts alone with the others at 0.5, and then all shift together."""
    if len(axes) <= 2:
        return list(product(*axes)) if axes else []
    alone = [(*[0.5] * at, p, *[0.5] * (len(axes) - at - 1)) for at, axis in enumerate(axes) for p in axis]
    return sorted({*alone, *((p,) * len(axes) for p in GRID)})


def has_grid(tested: ScoredRows) -> bool:
    return tested.target.sides is not None and set(tested.shape) == {2}


def _training_table(tested: ScoredRows, rows: pd.DataFrame) -> np.ndarray:
    """Injected shortcuts, which come first, at their correlation; observed ones jointly, as in training."""
    # They are tied to the first of several labels, and go with the others as they happen to.
    injected = {} if tested.origin and tested.origin[1].column else tested.injected
    observed = [name for name in tested.shortcuts if name not in injected]
    table = np.zeros((len(tested.classes), *[len(tested.shortcuts[name].values) for name in observed]))
    np.add.at(table, tuple(rows[name].to_numpy(int) for name in ["label", *observed]), 1)
    table = table.reshape(len(table), -1)
    table[~table.any(1)] = 1
    return joint([*map(tested.tied, injected.values()), table / table.sum(1, keepdims=True)])
