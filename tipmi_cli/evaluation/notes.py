"""Why a figure is empty, or not to be trusted."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tipmi_cli.errors import some
from tipmi_cli.evaluation.measures import FEWEST_GROUPS, SMALL_CELL
from tipmi_cli.evaluation.shifts import has_grid
from tipmi_cli.evaluation.units import Units


def notes_on(units: Units) -> list[str]:
    return [*_on_rows(units), *_on_shortcuts(units), *_on_cells(units)]


def _on_rows(units: Units) -> Iterator[str]:
    absent = np.compress(~units.cell_sizes().any(1), units.classes)
    present = len(units.classes) - len(absent)
    if len(absent):
        means = f"AUROC, AUPRC and F1 are means over the other {present} classes"
        yield f"There are no test rows of class {some(absent)}, so {means if present > 1 else 'no AUROC is defined'}."
    if units.table["group"].nunique() < 2:
        yield "The test rows form one group, so there are no intervals."
    if units.held_out:
        yield "The test rows are held out from where the runs trained, so auroc_source is empty. Read auroc_test."


def _on_shortcuts(units: Units) -> Iterator[str]:
    if not units.shortcuts:
        if not units.held_out:
            yield (
                "No shortcut is declared, so auroc_source is the only shift measured. It rewards shortcuts, and L2 may "
                "win it. To measure robustness, prepare with --hold-out COL=VALUE or --shortcut-column COL."
            )
        return
    if not units.injected:
        yield "Observed shortcuts cannot be repainted: shifts reweight the test rows, and flip_rate is empty."
    if not has_grid(units):
        yield (
            "With more than two classes or values there is no grid, so auroc_worst is empty. auroc_independent weighs "
            "equally every value that has test rows of each class, and by.csv has each value's figures."
        )


def _on_cells(units: Units) -> Iterator[str]:
    cells = units.cells().assign(groups=units.cell_groups().ravel())
    cells = cells[cells.groupby("label")["examples"].transform("any")]
    if len(empty := cells[cells["examples"] == 0]):
        yield (
            f"There are no test rows with {_named(empty, units)}, so figures that weigh those cells are empty. "
            "auroc_test is the AUROC of the test rows as they come."
        )
    if len(small := cells[cells["examples"].between(1, SMALL_CELL - 1)]):
        yield f"Fewer than {SMALL_CELL} test rows have {_named(small, units)}: figures that weigh them are noisy."
    if len(few := cells[cells["groups"].between(1, FEWEST_GROUPS - 1)]):
        yield (
            f"Fewer than {FEWEST_GROUPS} separate groups of test rows have {_named(few, units)}: figures that rest on "
            "them have no interval."
        )


def _named(cells: pd.DataFrame, units: Units) -> str:
    """Cells by their label and observed values: every painting of them has the same rows."""
    observed = {name: shortcut.name for name, shortcut in units.shortcuts.items() if not shortcut.injected}
    named = cells[["label", *observed]].drop_duplicates().rename(columns=observed)
    return some(
        "(" + ", ".join(f"{column} {value}" for column, value in zip(named.columns, cell, strict=True)) + ")"
        for cell in named.itertuples(index=False)
    )
