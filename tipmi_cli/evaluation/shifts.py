"""Shifts as tables of P(setting of the shortcuts | label), which turn one set of scores into any test distribution."""

from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np
import pandas as pd

from tipmi_cli.evaluation.units import Units

GRID = [step / 10 for step in range(1, 10)]
SOURCE, INDEPENDENT, FIRST_OF_GRID = 0, 1, 2
type Ties = dict[str, tuple[str, dict[str, float]]]
"""For each of `v1` and `v2` on the grid: its name, and by class the share of training rows where it equals Y."""


@dataclass(frozen=True)
class Shifts:
    tables: np.ndarray
    """[shifts, classes, settings]: the training distribution, then the independent one, then the grid."""
    grid: pd.DataFrame
    """`p_v1` and `p_v2` of each point of the grid. There is none beyond two classes or two values."""
    trained_at: Ties


def correlated(p: float) -> np.ndarray:
    """[label, value] with P(V=1|Y=1) = P(V=0|Y=0) = p."""
    return np.array([[p, 1 - p], [1 - p, p]])


def joint(tables: list[np.ndarray]) -> np.ndarray:
    """[label, setting] for shortcuts that are independent given the label."""
    return reduce(lambda left, right: (left[:, :, None] * right[:, None, :]).reshape(len(left), -1), tables)


def shifts_of(units: Units, training_rows: pd.DataFrame) -> Shifts:
    classes, shortcuts = len(units.classes), units.shortcuts
    trained_at, axes = {}, []
    for name, shortcut in shortcuts.items() if has_grid(units) else ():
        ties = (training_rows[name] == training_rows["label"]).groupby(training_rows["label"]).mean()
        if shortcut.correlation is not None:
            ties = pd.Series([shortcut.correlation] * classes)
        trained_at[name] = shortcut.name, {units.classes[label]: tie for label, tie in ties.items()}
        mean = round(ties.mean(), 2) if shortcut.correlation is None else shortcut.correlation
        axes.append(sorted({*GRID, *[mean] * bool(len(ties))}))
    points = list(product(*axes)) if axes else []
    independent = np.ones((classes, units.setting_count))
    if shortcuts and not points:
        # A setting that lacks a class cannot be made independent of the label.
        complete = units.cell_sizes()[np.unique(units.labels)].all(0)
        independent = independent * complete if complete.any() else independent
    tables = [_training_table(units, training_rows), independent / independent.sum(1, keepdims=True)]
    tables += [joint([correlated(p) for p in point]) for point in points]
    grid = pd.DataFrame(points, columns=[f"p_{name}" for name in units.shortcuts], dtype=float)
    return Shifts(np.stack(tables), grid.reindex(columns=["p_v1", "p_v2"]), trained_at)


def has_grid(units: Units) -> bool:
    return len(units.classes) == 2 and set(units.shape) == {2}


def _training_table(units: Units, rows: pd.DataFrame) -> np.ndarray:
    """Injected shortcuts at their stated correlation, and observed ones as the training rows have them, jointly."""
    observed = [name for name, shortcut in units.shortcuts.items() if not shortcut.injected]
    table = np.zeros((len(units.classes), *[len(units.shortcuts[name].values) for name in observed]))
    np.add.at(table, tuple(rows[name].to_numpy(int) for name in ["label", *observed]), 1)
    table = table.reshape(len(table), -1)
    table[~table.any(1)] = 1
    table = table / table.sum(1, keepdims=True)
    if len(observed) == len(units.shortcuts):
        return table
    return joint([correlated(units.injected[name]) if name in units.injected else table for name in units.shortcuts])
