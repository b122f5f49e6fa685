"""One run's figures from its scores, and why a figure is empty or not to be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from tipmi_cli.errors import some
from tipmi_cli.evaluation.shifts import FIRST_OF_GRID, INDEPENDENT, SOURCE, ScoredRows, Shifts, has_grid, paintings
from tipmi_cli.metrics.bootstrap import group_weights, interval
from tipmi_cli.store.manifest import Manifest
from tipmi_cli.targets.auroc import shifted_aurocs, weighted_aurocs
from tipmi_cli.targets.classes import squared_errors

HEADLINES = ["auroc_source", "auroc_independent", "auroc_worst", "auroc_test"]
SMALL_CELL = 20
FEWEST_GROUPS, NEGLIGIBLE_WEIGHT = 5, 0.01
"""Resamples of a cell with fewer groups hardly vary, so a figure that gives such cells more weight has no interval."""
MATRIX_CLASSES = 30
"""Up to this many classes, the confusion table lists the pairs that never occur too."""
MMD_BANDWIDTH = 0.5
MMD_ROWS = 500
MMD_VALUES = 6
"""Of a shortcut with more values, only the commonest are compared."""


@dataclass(frozen=True)
class Aurocs:
    draws: pd.DataFrame
    """The headline AUROCs: of the test rows in the first row, then of each resample."""
    grid: pd.DataFrame
    """`p_v1`, `p_v2`, `auroc`, `auroc_low`, `auroc_high`."""


def bootstrap_aurocs(probabilities: np.ndarray, tested: ScoredRows, shifts: Shifts, resamples: int) -> Aurocs:
    groups = pd.factorize(tested.table["group"])[0]
    # With one group every resample is the sample, and an interval of no width would claim certainty.
    blocks = group_weights(groups, resamples if groups.max() > 0 else 0)
    tables = shifts.tables if tested.shortcuts else shifts.tables[:1]

    def aurocs(weights: np.ndarray) -> np.ndarray:
        """[R, shifts + 1], with the test rows as they come last."""
        shifted = shifted_aurocs(probabilities, tested.labels, tested.settings, tables, weights)
        if not tested.shortcuts:
            return shifted.repeat(2, axis=1)
        as_they_come = weighted_aurocs(probabilities, tested.labels, weights * tested.weights[:, None])
        return np.column_stack([shifted, as_they_come])

    draws = np.concatenate(list(map(aurocs, blocks)))
    draws[1:, _rests_on_few_groups(tested, tables)] = np.nan
    on_grid = draws[:, FIRST_OF_GRID:-1]
    headlines = {
        "auroc_source": np.nan if tested.held_out else draws[:, SOURCE],
        "auroc_independent": draws[:, INDEPENDENT] if tested.shortcuts else np.nan,
        "auroc_worst": on_grid.min(1) if len(shifts.grid) else np.nan,
        "auroc_test": draws[:, -1],
    }
    auroc, low, high = interval(on_grid)
    return Aurocs(pd.DataFrame(headlines), shifts.grid.assign(auroc=auroc, auroc_low=low, auroc_high=high))


def _rests_on_few_groups(tested: ScoredRows, tables: np.ndarray) -> np.ndarray:
    """For each of `tables`, and last for the test rows as they come, where only a whole class can be too few."""
    present = np.unique(tested.labels)
    few_in_cell = (tested.cell_groups() < FEWEST_GROUPS)[present]
    few_in_class = tested.table.groupby("label")["group"].nunique() < FEWEST_GROUPS
    return np.append((tables[:, present] * few_in_cell).sum(2).mean(1), few_in_class.mean()) > NEGLIGIBLE_WEIGHT


def smallest_cell(sizes: np.ndarray | pd.Series) -> int:
    """The fewest examples in a cell that has any."""
    return int(sizes[sizes > 0].min())


def summary_row(run: ScoredRun, aurocs: Aurocs, tested: ScoredRows, shifts: Shifts) -> dict[str, object]:
    estimates, lows, highs = interval(aurocs.draws.to_numpy())
    figures = tested.target.figures(run.probabilities, run.predicted, tested.labels, tested.weights)
    accuracies = tested.cell_means(run.predicted == tested.labels)
    return {
        **dict(zip(HEADLINES[:-1], estimates, strict=False)),
        "worst_group_accuracy": np.nanmin(accuracies) if tested.shortcuts else np.nan,
        "flip_rate": flip_rate(run.predicted, tested),
        "parameters": run.manifest.details["parameters"],
        "train_rows": run.manifest.details["train_rows"],
        **{
            f"{name}_{end}": bound
            for name, low, high in zip(HEADLINES, lows, highs, strict=True)
            for end, bound in (("low", low), ("high", high))
        },
        "smallest_cell": smallest_cell(tested.cell_sizes()),
        "auroc_test": figures.pop("auroc"),
        **figures,
        "threshold": run.manifest.details["threshold"],
        "risk_gap": risk_gap(run.probabilities, tested, shifts),
        "conditional_mmd": conditional_mmd(run.probabilities, tested),
        "teacher_gap": teacher_gap(run, tested),
        "teacher": run.manifest.details.get("teacher"),
        "teacher_auroc_train": run.teacher_auroc,
        "teacher_auroc_test": teacher_test_auroc(run, tested),
    }


def flip_rate(predicted: np.ndarray, tested: ScoredRows) -> float:
    """The share of examples whose predicted class changes under some painting (Veitch et al.'s stress test)."""
    by_painting = predicted.reshape(-1, tested.examples)
    return float((by_painting != by_painting[0]).any(0).mean()) if len(by_painting) > 1 else np.nan


def risk_gap(probabilities: np.ndarray, tested: ScoredRows, shifts: Shifts) -> float:
    """Proposition 2's left side: the most that any shift moves the Brier score from its value in training."""
    if not tested.shortcuts:
        return np.nan
    cell_risks = tested.cell_means(squared_errors(probabilities, tested.labels))
    weights = shifts.tables * _class_shares(tested)[:, None]
    risks = np.where(weights > 0, weights * cell_risks, 0).sum((1, 2))
    return float(np.abs(risks - risks[SOURCE]).max())


def conditional_mmd(probabilities: np.ndarray, tested: ScoredRows) -> float:
    """Lemma B.1's sum_y P(y) MMD(f | y, v; f | y, v'), for the shortcut and the two values that give the most."""
    # The same examples under every painting, so that a run that ignores an injected shortcut gets 0.
    ranks = np.tile(np.random.default_rng(0).permutation(tested.examples), len(paintings(tested.shortcuts)))
    order = np.argsort(ranks, kind="stable")
    outputs, labels, shares = probabilities[order], tested.labels[order], _class_shares(tested)
    present, totals = np.flatnonzero(shares), []
    for name in tested.shortcuts:
        values = tested.table[name].to_numpy()[order]
        for pair in combinations(pd.Series(values).value_counts().index[:MMD_VALUES], 2):
            cells = [[outputs[(labels == label) & (values == value)][:MMD_ROWS] for value in pair] for label in present]
            totals.append(shares[present] @ [_mmd(*both) for both in cells])
    return float(pd.Series(totals, dtype=float).max())


def _mmd(first: np.ndarray, second: np.ndarray) -> float:
    import torch

    from tipmi_cli.metrics.kernels import gaussian_gram, mmd_squared

    if not (len(first) and len(second)):
        return np.nan
    gram = gaussian_gram(torch.from_numpy(np.concatenate([first, second])), MMD_BANDWIDTH)
    in_first = torch.arange(len(gram)) < len(first)
    return float(mmd_squared(gram, in_first, ~in_first).clamp(min=0).sqrt())


def teacher_gap(run: ScoredRun, tested: ScoredRows) -> float:
    """Proposition 2's right side: the worst cell's mean |teacher - student|, in probability."""
    if run.teacher is None or np.isnan(run.teacher).all():
        return np.nan
    teacher = np.tile(run.teacher, (len(paintings(tested.shortcuts)), 1))
    return float(np.nanmax(tested.cell_means(np.abs(teacher - run.probabilities).sum(1) / 2)))


def teacher_test_auroc(run: ScoredRun, tested: ScoredRows) -> float:
    if run.teacher is None or not (taught := ~np.isnan(run.teacher[:, 0])).any():
        return np.nan
    teacher, labels = run.teacher[taught], tested.labels[: tested.examples][taught]
    return tested.target.figures(teacher, teacher.argmax(1), labels, np.ones(len(labels)))["auroc"]


def cell_accuracies(run: ScoredRun, tested: ScoredRows) -> pd.DataFrame:
    cells = tested.cells().assign(accuracy=tested.cell_means(run.predicted == tested.labels).ravel())
    return cells.assign(small=cells["examples"] < SMALL_CELL)


def confusion_table(run: ScoredRun, tested: ScoredRows) -> pd.DataFrame:
    """Expected counts of examples, with injected shortcuts as in training."""
    counts = pd.Series(tested.weights).groupby([tested.labels, run.predicted]).sum()
    if len(tested.classes) <= MATRIX_CLASSES:
        counts = counts.reindex(pd.MultiIndex.from_product([range(len(tested.classes))] * 2), fill_value=0)
    labels, predictions = (np.take(tested.classes, counts.index.get_level_values(level)) for level in (0, 1))
    return pd.DataFrame({"label": labels, "prediction": predictions, "examples": counts.to_numpy()})


def figures_by(run: ScoredRun, tested: ScoredRows, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """The figures within each value of each column, which gives a value for every unit."""
    records = []
    for column, values in columns.items():
        for value, rows in pd.Series(values).groupby(values, dropna=False).indices.items():
            examples = len(rows) * tested.examples // len(tested.table)
            figures = tested.target.figures(
                run.probabilities[rows], run.predicted[rows], tested.labels[rows], tested.weights[rows]
            )
            records.append({"column": column, "value": value, "examples": examples, **figures})
    return pd.DataFrame(records)


def paired_differences(draws: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Each run's headline AUROCs minus each other run's, resample by resample."""
    arrays = {name: frame[HEADLINES].to_numpy() for name, frame in draws.items()}
    records = []
    for first, second in combinations(arrays, 2):
        for metric, difference, low, high in zip(HEADLINES, *interval(arrays[first] - arrays[second]), strict=True):
            records += [
                (first, second, metric, difference, low, high),
                (second, first, metric, -difference, -high, -low),
            ]
    table = pd.DataFrame(records, columns=["run", "against", "metric", "difference", "low", "high"])
    return table.dropna(subset="difference").sort_values(["run", "against"], kind="stable", ignore_index=True)


def _class_shares(tested: ScoredRows) -> np.ndarray:
    return tested.cell_sizes().sum(1) / len(tested.table)


def notes_on(tested: ScoredRows) -> list[str]:
    return [*_on_rows(tested), *_on_shortcuts(tested), *_on_cells(tested)]


def _on_rows(tested: ScoredRows) -> Iterator[str]:
    absent = np.compress(~tested.cell_sizes().any(1), tested.classes)
    present = len(tested.classes) - len(absent)
    if len(absent):
        means = f"AUROC, AUPRC and F1 are means over the other {present} classes"
        yield f"There are no test rows of class {some(absent)}, so {means if present > 1 else 'no AUROC is defined'}."
    if tested.table["group"].nunique() < 2:
        yield "The test rows form one group, so there are no intervals."
    if tested.held_out:
        yield "The test rows are held out from where the runs trained, so auroc_source is empty. Read auroc_test."


def _on_shortcuts(tested: ScoredRows) -> Iterator[str]:
    if not tested.shortcuts:
        if not tested.held_out:
            yield (
                "No shortcut is declared, so auroc_source is the only shift measured. It rewards shortcuts, and L2 may "
                "win it. To measure robustness, prepare with --hold-out COL=VALUE or --shortcut-column COL."
            )
        return
    if not tested.injected:
        yield "Observed shortcuts cannot be repainted: shifts reweight the test rows, and flip_rate is empty."
    if not has_grid(tested):
        yield (
            "With more than two classes or values there is no grid, so auroc_worst is empty. auroc_independent weighs "
            "equally every value that has test rows of each class, and by.csv has each value's figures."
        )


def _on_cells(tested: ScoredRows) -> Iterator[str]:
    cells = tested.cells().assign(groups=tested.cell_groups().ravel())
    cells = cells[cells.groupby("label")["examples"].transform("any")]
    if len(empty := cells[cells["examples"] == 0]):
        yield (
            f"There are no test rows with {_named(empty, tested)}, so figures that weigh those cells are empty. "
            "auroc_test is the AUROC of the test rows as they come."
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


@dataclass(frozen=True)
class ScoredRun:
    name: str
    manifest: Manifest
    probabilities: np.ndarray
    """[tested, classes]."""
    predicted: np.ndarray
    teacher: np.ndarray | None
    """The teacher's probabilities [examples, classes], NaN where there is no mediator."""
    teacher_auroc: float
    """Of the soft labels on the training rows."""
