"""Why a figure is empty, or not to be trusted."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tipmi_cli.errors import some
from tipmi_cli.evaluation.measures import FEWEST_GROUPS, SMALL_CELL
from tipmi_cli.evaluation.shifts import ScoredRows, has_grid
from tipmi_cli.targets.base import METRICS


def notes_on(tested: ScoredRows) -> list[str]:
    found = (note for _, it in tested.parts for note in (*_on_rows(it), *_on_shortcuts(it), *_on_cells(it)))
    return list(dict.fromkeys(found))


def _on_rows(tested: ScoredRows) -> Iterator[str]:
    absent = np.compress(~tested.cell_sizes().any(1), tested.classes)
    present = len(tested.classes) - len(absent)
    if len(absent):
        means = f"AUROC, AUPRC and F1 are means over the other {present} classes"
        lack = f", so {means if present > 1 else 'no AUROC is defined'}" * tested.target.has_classes
        yield f"There are no test rows of class {some(absent)}{lack}."
    if tested.table["group"].nunique() < 2:
        yield "The test rows form one group, so there are no intervals."
    if tested.held_out:
        metric = tested.target.metric
        empty = f"{metric}_source is empty. Read {metric}_test"
        yield f"The test rows are held out from where the runs trained, so {empty}."


def _on_shortcuts(tested: ScoredRows) -> Iterator[str]:
    metric = tested.target.metric
    if not tested.shortcuts:
        if not tested.held_out:
            yield (
                f"No shortcut is declared, so {metric}_source is the only shift measured. It rewards shortcuts, and L2 "
                "may win it. To measure robustness, prepare with --hold-out COL=VALUE or --shortcut-column COL."
            )
        return
    if not tested.injected:
        yield "Observed shortcuts cannot be repainted: shifts reweight the test rows, and flip_rate is empty."
    if not has_grid(tested):
        yield (
            f"With more than two classes or values there is no grid, so {metric}_worst is empty. "
            f"{metric}_independent weighs equally every value that has test rows of each class, and by.csv has each "
            "value's figures."
        )


def _on_cells(tested: ScoredRows) -> Iterator[str]:
    cells = tested.cells().assign(groups=tested.cell_groups().ravel())
    cells = cells[cells.groupby("label")["examples"].transform("any")]
    if len(empty := cells[cells["examples"] == 0]):
        yield (
            f"There are no test rows with {_named(empty, tested)}, so figures that weigh those cells are empty. "
            f"{(metric := tested.target.metric)}_test is the {METRICS[metric]} of the test rows as they come."
        )
    if len(small := cells[cells["examples"].between(1, SMALL_CELL - 1)]):
        yield f"Fewer than {SMALL_CELL} test rows have {_named(small, tested)}: figures that weigh them are noisy."
    if len(few := cells[cells["groups"].between(1, FEWEST_GROUPS - 1)]):
        yield (
            f"Fewer than {FEWEST_GROUPS} separate groups of test rows have {_named(few, tested)}: figures that rest on "
            "them have no interval."
        )


def _named(cells: pd.DataFrame, tested: ScoredRows) -> str:
    """Cells by their label and observed values: every painting of them has the same rows."""
    observed = {name: shortcut.name for name, shortcut in tested.shortcuts.items() if not shortcut.injected}
    named = cells[["label", *observed]].drop_duplicates().rename(columns=observed)
    return some(
        "(" + ", ".join(f"{column} {value}" for column, value in zip(named.columns, cell, strict=True)) + ")"
        for cell in named.itertuples(index=False)
    )
