"""One run's figures from its scores."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from tipmi_cli.evaluation.shifts import FIRST_OF_GRID, INDEPENDENT, SOURCE, ScoredRows, Shifts, paintings
from tipmi_cli.metrics.bootstrap import interval
from tipmi_cli.store.manifest import Manifest
from tipmi_cli.targets.base import METRICS, Cells, Part
from tipmi_cli.targets.classes import squared_errors

SHIFTS = ("source", "independent", "worst", "test")
HEADLINES = [f"{metric}_{shift}" for metric in METRICS for shift in SHIFTS]
"""A table has those of its own target's metric."""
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
class Draws:
    """A target's metric: of the test rows in the first row, then of each resample."""

    headlines: pd.DataFrame
    on_grid: np.ndarray

    def grid(self, shifts: Shifts, metric: str) -> pd.DataFrame:
        """`p_v1`, `p_v2`, and the metric with its interval."""
        estimate, low, high = interval(self.on_grid)
        return shifts.grid.assign(**{metric: estimate, f"{metric}_low": low, f"{metric}_high": high})


def with_intervals(headlines: pd.DataFrame) -> dict[str, float]:
    found = zip(headlines, *interval(headlines.to_numpy()), strict=True)
    return {name + end: it for name, *three in found for end, it in zip(("", "_low", "_high"), three, strict=True)}


def mean_headlines(labels: list[Draws]) -> pd.DataFrame:
    """Over the labels that have both classes among the test rows."""
    each = [it.headlines for it in labels if it.headlines.iloc[0].notna().any()] or [labels[0].headlines]
    return pd.DataFrame(np.mean(each, axis=0), columns=each[0].columns)


def bootstrap(scores: np.ndarray, predicted: np.ndarray, tested: ScoredRows, shifts: Shifts, resamples: int) -> Draws:
    tables, target = shifts.tables if tested.shortcuts else shifts.tables[:1], tested.target
    seen, cells = (scores, predicted, tested.outcomes), Cells(tested.labels, tested.settings, tables)

    def figures(weights: np.ndarray) -> np.ndarray:
        """[R, shifts + 1], with the test rows as they come last."""
        shifted = target.shifted(*seen, cells, weights)
        if not tested.shortcuts:
            return shifted.repeat(2, axis=1)
        return np.column_stack([shifted, target.measure(*seen, weights * tested.weights[:, None])])

    draws = np.concatenate(list(map(figures, tested.resamples(resamples))))
    draws[1:, _rests_on_few_groups(tested, tables)] = np.nan
    on_grid = draws[:, FIRST_OF_GRID:-1]
    headlines = {
        "source": np.nan if tested.held_out else draws[:, SOURCE],
        "independent": draws[:, INDEPENDENT] if tested.shortcuts else np.nan,
        "worst": on_grid.min(1) if len(shifts.grid) else np.nan,
        "test": draws[:, -1],
    }
    return Draws(pd.DataFrame(headlines).add_prefix(f"{target.metric}_"), on_grid)


def _rests_on_few_groups(tested: ScoredRows, tables: np.ndarray) -> np.ndarray:
    """For each of `tables`, and last for the test rows as they come, where only a whole class can be too few."""
    present = np.unique(tested.labels)
    few_in_cell = (tested.cell_groups() < FEWEST_GROUPS)[present]
    few_in_class = tested.table.groupby("label")["group"].nunique() < FEWEST_GROUPS
    return np.append((tables[:, present] * few_in_cell).sum(2).mean(1), few_in_class.mean()) > NEGLIGIBLE_WEIGHT


def smallest_cell(sizes: np.ndarray | pd.Series) -> int:
    """The fewest examples in a cell that has any."""
    return int(sizes[sizes > 0].min())


def summary_row(run: ScoredRun, draws: Draws, tested: ScoredRows, shifts: Shifts) -> dict[str, object]:
    target, metric, found = tested.target, tested.target.metric, with_intervals(draws.headlines)
    figures = target.figures(run.probabilities, run.predicted, tested.outcomes, tested.weights)
    by_cell = tested.cell_means(target.row_figures(run.predicted, tested.outcomes))
    worst = np.nanmin(by_cell) if target.has_classes else np.nanmax(by_cell)
    row = {
        **{name: found.pop(name) for name in draws.headlines.columns[:-1]},
        f"worst_group_{target.cell_figure}": worst if tested.shortcuts else np.nan,
        "flip_rate": flip_rate(run.predicted, tested) if target.has_classes else np.nan,
        "parameters": run.manifest.details["parameters"],
        "train_rows": run.manifest.details["train_rows"],
        **{name: bound for name, bound in found.items() if name != f"{metric}_test"},
        "smallest_cell": smallest_cell(tested.cell_sizes()),
        f"{metric}_test": figures.pop(metric),
        **figures,
        "threshold": run.threshold,
    }
    if target.has_classes:
        row["risk_gap"] = risk_gap(run.probabilities, tested, shifts)
        row["conditional_mmd"] = conditional_mmd(run.probabilities, tested)
        row["teacher_gap"] = teacher_gap(run, tested)
    return row | {
        "teacher": run.manifest.details.get("teacher"),
        f"teacher_{metric}_train": run.teacher_figure,
        f"teacher_{metric}_test": teacher_figure(run, tested),
    }


def over_labels(rows: pd.DataFrame, headlines: pd.DataFrame) -> dict[str, object]:
    """One summary of several labels' own: the mean, but the worst of the figures that are about single cells."""
    figures = rows.select_dtypes(float).mean().to_dict() | {"threshold": None}
    figures |= rows[["worst_group_accuracy", "smallest_cell"]].astype(object).min().to_dict()
    figures |= rows[["risk_gap", "conditional_mmd", "teacher_gap"]].max().to_dict()
    return rows.iloc[0].to_dict() | figures | with_intervals(headlines)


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


def teacher_figure(run: ScoredRun, tested: ScoredRows) -> float:
    if run.teacher is None or not (taught := ~np.isnan(run.teacher[:, 0])).any():
        return np.nan
    return tested.target.figure(run.teacher[taught], tested.outcomes[: tested.examples][taught])


def cell_figures(run: ScoredRun, tested: ScoredRows) -> pd.DataFrame:
    means = tested.cell_means(tested.target.row_figures(run.predicted, tested.outcomes))
    cells = tested.cells().assign(**{tested.target.cell_figure: means.ravel()})
    return cells.assign(small=cells["examples"] < SMALL_CELL)


def confusion_table(run: ScoredRun, tested: ScoredRows) -> pd.DataFrame:
    """Expected counts of examples, with injected shortcuts as in training."""
    if not tested.target.has_classes:
        return pd.DataFrame(columns=["label", "prediction", "examples"])
    counts = pd.Series(tested.weights).groupby([tested.labels, run.predicted]).sum()
    if len(tested.classes) <= MATRIX_CLASSES:
        counts = counts.reindex(pd.MultiIndex.from_product([range(len(tested.classes))] * 2), fill_value=0)
    labels, predictions = (np.take(tested.classes, counts.index.get_level_values(level)) for level in (0, 1))
    return pd.DataFrame({"label": labels, "prediction": predictions, "examples": counts.to_numpy()})


def figures_by(run: ScoredRun, tested: ScoredRows, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """The figures within each value of each column, which gives a value for every row of the dataset."""
    records, named = [], {"label": tested.origin[1].name} if tested.origin else {}
    for column, every in columns.items():
        values = every[tested.table["position"]]
        for value, rows in pd.Series(values).groupby(values, dropna=False).indices.items():
            examples = len(rows) * tested.examples // len(tested.table)
            figures = tested.target.figures(
                run.probabilities[rows], run.predicted[rows], tested.outcomes[rows], tested.weights[rows]
            )
            records.append({**named, "column": column, "value": value, "examples": examples, **figures})
    return pd.DataFrame(records)


def paired_differences(draws: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Each run's headline figures minus each other run's, resample by resample."""
    arrays = {name: frame.to_numpy() for name, frame in draws.items()}
    records = []
    for first, second in combinations(arrays, 2):
        for metric, difference, low, high in zip(draws[first], *interval(arrays[first] - arrays[second]), strict=True):
            records += [
                (first, second, metric, difference, low, high),
                (second, first, metric, -difference, -high, -low),
            ]
    table = pd.DataFrame(records, columns=["run", "against", "metric", "difference", "low", "high"])
    return table.dropna(subset="difference").sort_values(["run", "against"], kind="stable", ignore_index=True)


def _class_shares(tested: ScoredRows) -> np.ndarray:
    return tested.cell_sizes().sum(1) / len(tested.table)


@dataclass(frozen=True)
class ScoredRun:
    name: str
    manifest: Manifest
    probabilities: np.ndarray
    """The scores, [tested, outputs]."""
    predicted: np.ndarray
    teacher: np.ndarray | None
    """The teacher's scores [examples, outputs], NaN where there is no mediator."""
    teacher_figure: float
    """Of the soft labels on the training rows, over the whole target."""
    threshold: float | list[float] | None

    def of(self, part: Part) -> ScoredRun:
        teacher = None if self.teacher is None else part.scores(self.teacher)
        threshold = self.threshold[part.column or 0] if isinstance(self.threshold, list) else self.threshold
        scores = {"probabilities": part.scores(self.probabilities), "predicted": part.predicted(self.predicted)}
        return replace(self, teacher=teacher, threshold=threshold, **scores)
