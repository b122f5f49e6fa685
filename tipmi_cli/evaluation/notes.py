"""Why a figure is empty, or not to be trusted."""

import numpy as np
import pandas as pd

from tipmi_cli.errors import some
from tipmi_cli.evaluation.measures import SMALL_CELL
from tipmi_cli.evaluation.shifts import has_grid
from tipmi_cli.evaluation.units import Units


def notes_on(units: Units) -> list[str]:
    notes = []
    if len(np.unique(units.labels)) < 2:
        notes.append("The test rows hold one class only, so no AUROC is defined.")
    if units.table["group"].nunique() < 2:
        notes.append("The test rows form one group, so there are no intervals.")
    if not units.shortcuts:
        return [
            *notes,
            "No shortcut is declared, so auroc_source is the only shift measured. It rewards shortcuts, and L2 may win "
            "it. To measure robustness, prepare with --hold-out COL=VALUE or --shortcut-column COL.",
        ]
    if not units.injected:
        notes.append("Observed shortcuts cannot be repainted: shifts reweight the test rows, and flip_rate is empty.")
    if not has_grid(units):
        notes.append(
            "With more than two classes or values there is no grid, so auroc_worst is empty. auroc_independent weighs "
            "equally every value that has test rows of each class, and by.csv has each value's figures."
        )
    cells = units.cells()
    empty, small = cells[cells["examples"] == 0], cells[cells["examples"].between(1, SMALL_CELL - 1)]
    if len(empty):
        notes.append(
            f"There are no test rows with {_named(empty, units)}, so figures that weigh those cells are empty. "
            "auroc_test is the AUROC of the test rows as they come."
        )
    if len(small):
        notes.append(
            f"Fewer than {SMALL_CELL} test rows have {_named(small, units)}: figures that weigh them are noisy."
        )
    return notes


def _named(cells: pd.DataFrame, units: Units) -> str:
    """Cells by their label and observed values: every painting of them has the same rows."""
    observed = {name: shortcut.name for name, shortcut in units.shortcuts.items() if not shortcut.injected}
    named = cells[["label", *observed]].drop_duplicates().rename(columns=observed)
    return some(
        "(" + ", ".join(f"{column} {value}" for column, value in zip(named.columns, cell, strict=True)) + ")"
        for cell in named.itertuples(index=False)
    )
