"""What an evaluation holds and shows: its tables, its report, its figure and its lines in the terminal."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.evaluation.examples import calibration_section, mistakes_section, samples_of
from tipmi_cli.evaluation.figures import slices, write_figure
from tipmi_cli.evaluation.measures import HEADLINES, MATRIX_CLASSES, SMALL_CELL, ScoredRun
from tipmi_cli.evaluation.page import Section, as_text, terminal, with_spread, write_page
from tipmi_cli.evaluation.shifts import ScoredRows, Ties
from tipmi_cli.notebook import html_view
from tipmi_cli.targets.base import METRICS


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Each table is also the CSV file of its name in `folder`."""

    folder: Path
    summary: pd.DataFrame
    shifts: pd.DataFrame
    groups: pd.DataFrame
    by: pd.DataFrame
    confusion: pd.DataFrame
    labels: pd.DataFrame
    """Of several labels, each one's own summary. Otherwise it is empty, and has no file."""
    differences: pd.DataFrame
    draws: dict[str, pd.DataFrame]
    """By run: the summary's four headline figures, of the test rows and then of each resample.

    Every run meets the same resamples, so the rows of two runs can be subtracted.
    """
    trained_at: Ties
    notes: list[str]
    warnings: list[str]
    """Those stored with the dataset and the runs, and about runs that were left out."""

    def __str__(self) -> str:
        summary, differences = self.summary, _against_reference(self)
        text = terminal(summary[["run", *headlines(summary), *sizes(summary), "train_rows"]].dropna(axis=1, how="all"))
        if len(differences):
            text += f"\n\nMinus {_reference(summary)}, with paired 95% intervals:\n{terminal(differences)}"
        return text

    def _repr_html_(self) -> str:
        return html_view(f"Evaluation in {self.folder}", headline_table(self.summary), [*self.warnings, *self.notes])


AS_THEY_COME = [f"{metric}_test" for metric in METRICS]
ROBUSTNESS = [
    *(it for it in HEADLINES if it not in AS_THEY_COME),
    "worst_group_accuracy",
    "worst_group_mae",
    "flip_rate",
]
USUAL = [*AS_THEY_COME, "mae", "rmse", "bias", "within_one", "auroc", "auprc", "accuracy", "sensitivity", "specificity"]
USUAL += ["macro_f1", "calibration_error"]
TEACHER = [f"teacher_{metric}_{rows}" for metric in METRICS for rows in ("train", "test")]
SAMPLES, MOST_SHOWN = 8, 4
LEGEND = (
    "A figure ending in _source has the shortcuts as in training, _independent has them unrelated to the label, and "
    "_worst is the lowest over all shifts. flip_rate is the share of examples whose class changes with a shortcut. "
    f"smallest_cell appears when some label and shortcut value share under {SMALL_CELL} test examples: the figures "
    "are then noisy."
)


def headlines(summary: pd.DataFrame) -> list[str]:
    """The test rows as they come are shown where they are not the training distribution."""
    tested = [it for it in AS_THEY_COME if it in summary]
    shown = [it for it in tested if not np.allclose(summary[it], summary[it.replace("test", "source")], equal_nan=True)]
    return [*shown, *(it for it in ROBUSTNESS if it in summary)]


def sizes(summary: pd.DataFrame) -> list[str]:
    """`smallest_cell` is shown where it is small, so that a table warns wherever it is copied to."""
    return ["smallest_cell", "parameters"] if summary["smallest_cell"].min() < SMALL_CELL else ["parameters"]


def headline_table(summary: pd.DataFrame) -> pd.DataFrame:
    """The main figures, with intervals, and without the columns that are empty."""
    table = summary[["run", "method", *headlines(summary), *sizes(summary), "train_rows"]].dropna(axis=1, how="all")
    return _with_intervals(table, summary)


def _with_intervals(table: pd.DataFrame, whole: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{it: with_spread(whole, it, f"{it}_low", f"{it}_high") for it in HEADLINES if it in table})


def write_report(
    evaluation: Evaluation, dataset: Dataset, tested: ScoredRows, runs: list[ScoredRun], samples: bool | None
) -> None:
    summary, target = evaluation.summary, dataset.target
    panels = slices(evaluation.shifts, "run", evaluation.trained_at, target.metric)
    figure = write_figure(panels, evaluation.folder / "shifts")
    sections = [
        Section(
            "Summary", f"{LEGEND} Brackets hold 95% intervals from a bootstrap over groups.", headline_table(summary)
        )
    ]
    if figure:
        sections.append(Section("Under shift", "Dashes mark the shortcut's tie in training.", figure=figure))
    tables = [
        (f"Minus {_reference(summary)}", "Both runs meet the same resamples.", _against_reference(evaluation)),
        ("Each label", "The summary is their mean. Each is shifted by its own tie.", _label_table(evaluation.labels)),
        (
            "By group",
            f"The {target.cell_figure} for each label and shortcut value. * marks under {SMALL_CELL} examples.",
            group_table(evaluation.groups, "run", dataset),
        ),
        (
            "By column",
            "AUROC is over the classes that a value has, and undefined where it has one only.",
            evaluation.by.drop(columns="method"),
        ),
        (
            "Usual figures",
            "Injected shortcuts are as in training. Predictions follow the rule that is stored with the run.",
            _filled(summary, USUAL),
        ),
        ("Confusion", "Examples by label and predicted class.", _confusion(evaluation.confusion, dataset)),
        (
            "Teachers",
            "How well the mediator predicts the label. With cross-fitting, the training figure is out of fold.",
            _filled(summary, ["teacher", *TEACHER]),
        ),
        (
            "Proposition 2",
            "The most that a shift moves the Brier score; how much a shortcut moves the output within a class; and "
            "the worst group's mean distance between the teacher's probability and the student's.",
            _filled(summary, ["risk_gap", "conditional_mmd", "teacher_gap"]),
        ),
    ]
    sections += [Section(title, text, table) for title, text, table in tables if len(table)]
    settings = {"dataset": dataset.manifest.settings} | {run.name: run.manifest.settings for run in runs}
    # Each example with its shortcuts as they were drawn.
    positions = tested.table["position"].to_numpy()
    drawn = (
        tested.table[list(dataset.shortcuts)].to_numpy() == dataset.rows[list(dataset.shortcuts)].to_numpy()[positions]
    )
    units = np.flatnonzero(drawn.all(1))
    probabilities, labels = {run.name: run.probabilities[units] for run in runs}, tested.outcomes[units]
    sections.append(calibration_section(probabilities, labels, dataset.target))
    notes = [*evaluation.warnings, *evaluation.notes]
    if dataset.public if samples is None else samples:
        inputs = dataset.inputs(positions[units])
        sections += [mistakes_section(*it, inputs, labels, dataset) for it in list(probabilities.items())[:MOST_SHOWN]]
        notes += ["This page shows your data, which may be patient data. --no-samples leaves it out."] * (
            not dataset.public
        )
    sections += [sample_section(dataset, samples), Section("Settings", table=settings_table(settings))]
    write_page(evaluation.folder / "report.html", "tipmi evaluation", notes, sections, _in_words(evaluation, dataset))


def _in_words(evaluation: Evaluation, dataset: Dataset) -> list[str]:
    summary, names = (
        evaluation.summary.set_index("run"),
        " and ".join(repr(it.name) for it in dataset.shortcuts.values()),
    )
    metric = dataset.target.metric
    shifted = {
        f"{metric}_worst": f"when the tie of {names} to the label is at its worst",
        f"{metric}_independent": f"when the label no longer goes with {names}",
    }
    column = next((name for name in shifted if summary[name].notna().all()), f"{metric}_test")
    if summary[column].isna().all():
        return []
    best, reference = summary[column].idxmax(), _reference(evaluation.summary)
    said = []
    for run in dict.fromkeys([reference, best]):
        own = summary.loc[run]
        later = f", and {own[column]:.2f} {shifted[column]}" if column in shifted else ""
        said.append(f"The run {run} has {METRICS[metric]} {own[f'{metric}_test']:.2f} on the test rows{later}.")
    said[-1] += f" That is the best of the {len(summary)} runs." * (len(summary) > 1)
    return [*said, f"To see what it leans on: tipmi audit {shlex.quote(best)}"]


def group_table(groups: pd.DataFrame, column: str, dataset: Dataset) -> pd.DataFrame:
    """A row for each cell, with the accuracy or error of each value of `column`."""
    cell = ["label", *dataset.shortcuts, "examples"]
    examples = as_text(groups[["examples"]])["examples"].to_numpy() + np.where(groups["small"], " *", "").astype(object)
    wide = groups.assign(examples=examples).pivot_table(dataset.target.cell_figure, cell, column, sort=False)
    # A run may be called "label", so the two halves are joined without matching names.
    names = {name: f"{name}: {shortcut.name}" for name, shortcut in dataset.shortcuts.items()}
    return pd.concat([wide.index.to_frame(index=False).rename(columns=names), wide.reset_index(drop=True)], axis=1)


def settings_table(settings: dict[str, dict[str, Any]]) -> pd.DataFrame:
    lines = [
        ", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in own.items())
        for own in settings.values()
    ]
    return pd.DataFrame({"of": list(settings), "settings": lines})


def sample_section(dataset: Dataset, wanted: bool | None, title: str = "Sample inputs") -> Section:
    """Reports get shared, so a private dataset's inputs appear only on request."""
    if not (dataset.public if wanted is None else wanted):
        return Section(title, "Left out. Pass --samples to show them.")
    rows = dataset.rows.iloc[dataset.select("train")].sample(frac=1, random_state=0)
    turn = rows.groupby(["label", *dataset.shortcuts]).cumcount()
    rows = rows.loc[turn.sort_values(kind="stable").index[:SAMPLES]].sort_values(["label", *dataset.shortcuts])
    captions = [
        ", ".join(
            [dataset.classes[row["label"]], *(f"{s.name} {s.values[row[v]]}" for v, s in dataset.shortcuts.items())]
        )
        for _, row in rows.iterrows()
    ]
    samples = samples_of(dataset.inputs(rows.index.to_numpy()), captions, dataset)
    return Section(title, "Training inputs as models see them.", samples=samples)


def _confusion(table: pd.DataFrame, dataset: Dataset) -> pd.DataFrame:
    """A matrix for each run; of many classes, the mistakes from the commonest down."""
    if not dataset.target.has_classes:
        return table.drop(columns="method")
    if len(dataset.classes) > MATRIX_CLASSES:
        mistakes = table[table["label"] != table["prediction"]].drop(columns="method")
        return mistakes.sort_values("examples", ascending=False, kind="stable")
    matrix = table.pivot_table("examples", ["run", "label"], "prediction", sort=False)
    return matrix.map("{:.1f}".format).add_prefix("as ").reset_index()


def _label_table(labels: pd.DataFrame) -> pd.DataFrame:
    if labels.empty:
        return labels
    shown = labels[["run", "label", "examples", *headlines(labels), "auprc", "sensitivity", "specificity"]]
    return _with_intervals(shown.dropna(axis=1, how="all"), labels)


def _filled(summary: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """The runs that have any of these figures, and the figures that any run has."""
    table = summary.set_index("run").reindex(columns=columns)
    return table.dropna(how="all").dropna(axis=1, how="all").reset_index()


def _reference(summary: pd.DataFrame) -> str:
    """The run that the others are set against: the first L2 baseline, or else the first run."""
    return next(iter(summary["run"][summary["method"] == "l2"]), summary["run"].iloc[0])


def _against_reference(evaluation: Evaluation) -> pd.DataFrame:
    rows = evaluation.differences[evaluation.differences["against"] == _reference(evaluation.summary)]
    rows = rows.assign(text=with_spread(rows, "difference", "low", "high"))
    table = rows.pivot(index="run", columns="metric", values="text")
    return table[[name for name in headlines(evaluation.summary) if name in table]].reset_index()
