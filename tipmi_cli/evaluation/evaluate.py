"""`evaluate`: score each run once, then read every shift off those scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.graph import Graph
from tipmi_cli.errors import UserError
from tipmi_cli.evaluation import measures
from tipmi_cli.evaluation.measures import ScoredRun
from tipmi_cli.evaluation.notes import notes_on
from tipmi_cli.evaluation.page import write_tables
from tipmi_cli.evaluation.report import Evaluation, headline_table, write_report
from tipmi_cli.evaluation.scores import Scorer, choose_runs, unseen_rows
from tipmi_cli.evaluation.shifts import ScoredRows, Shifts, scored_rows, shifts_of
from tipmi_cli.evaluation.spec import EvaluateSpec
from tipmi_cli.progress import say
from tipmi_cli.store.manifest import has_manifest
from tipmi_cli.store.workspace import Workspace, checked_name
from tipmi_cli.store.writing import report_folder, write_csv
from tipmi_cli.targets.base import Part

MAX_VALUES = 1000


def evaluate(
    work: str | Path | None = None, runs: str | Path | Sequence[str | Path] = (), **options: Any
) -> Evaluation:
    """Evaluate `runs`, by default all of the workspace's. `options` are those of `tipmi evaluate`."""
    return EvaluateSpec.parse({"work": work, "runs": runs, **options}).execute()


def evaluate_runs(spec: EvaluateSpec) -> Evaluation:
    workspace = Workspace(spec.work)
    folder = workspace.evaluation if spec.name is None else workspace.evaluation / checked_name(spec.name)
    other = spec.dataset and Workspace(spec.dataset.parent if has_manifest(spec.dataset) else spec.dataset)
    graph = Graph(other or workspace)
    if spec.dataset and has_manifest(spec.dataset):
        graph.dataset = Dataset(spec.dataset)
    dataset, (runs, warnings) = graph.dataset, choose_runs(workspace, spec.runs)
    positions, overlaps = unseen_rows(runs, dataset, workspace, spec.distinct_groups)
    tested = scored_rows(dataset, positions)
    if not tested.injected and any(run.manifest.inputs["dataset"] != dataset.fingerprint for run in runs.values()):
        tested = replace(tested, held_out=True)
    columns = _columns(dataset, tested, spec.by)
    parts = [
        (part, rows, shifts_of(rows, dataset.rows.iloc[dataset.select("train")]))
        for part, rows in tested.parts
        if part.known.any()
    ]
    if not parts:
        raise UserError("Every label is a gap in all the test rows, so there is nothing to measure.")
    scorer = Scorer(workspace, dataset, spec, [run.manifest.details["model"] for run in runs.values()])
    scored = [scorer.score(name, run, positions) for name, run in runs.items()]
    measured = {run.name: _measured(run, parts, spec.resamples) for run in scored}

    def for_each_run(table: Callable[[ScoredRun], pd.DataFrame]) -> pd.DataFrame:
        tables = {(run.name, run.manifest.details["method"]): table(run) for run in scored}
        return pd.concat(tables, names=["run", "method", None]).reset_index(["run", "method"]).reset_index(drop=True)

    def for_each_part(table: Callable[[ScoredRun, ScoredRows], pd.DataFrame]) -> pd.DataFrame:
        return for_each_run(lambda run: pd.concat([table(run.of(part), rows) for part, rows, _ in parts]))

    draws = {run: found.headlines for run, found in measured.items()}
    evaluation = Evaluation(
        folder=folder,
        summary=for_each_run(lambda run: measured[run.name].summary),
        shifts=for_each_run(lambda run: measured[run.name].shifts),
        groups=for_each_part(measures.cell_figures),
        by=for_each_part(lambda run, rows: measures.figures_by(run, rows, columns)),
        confusion=for_each_part(measures.confusion_table),
        labels=for_each_run(lambda run: measured[run.name].labels),
        differences=measures.paired_differences(draws),
        draws=draws,
        trained_at=parts[0][2].trained_at,
        notes=[*overlaps, *notes_on(tested)],
        warnings=[*graph.dataset_status.findings(), *warnings],
    )
    with report_folder(folder, "pass another --name") as draft:
        for_each_run(lambda run: _predictions(run, tested)).to_parquet(draft / "predictions.parquet")
        for table in ("shifts", "groups", "by", "confusion", "differences", *["labels"] * bool(len(evaluation.labels))):
            write_csv(getattr(evaluation, table), draft / f"{table}.csv")
        write_report(replace(evaluation, folder=draft), dataset, tested, scored, spec.samples)
        write_tables(evaluation.summary, headline_table(evaluation.summary), draft / "summary")
    for line in [*map("Warning: {}".format, evaluation.warnings), *map("Note: {}".format, evaluation.notes)]:
        say(line)
    say(f"Wrote {folder / 'report.html'} and the tables beside it.")
    return evaluation


class _Measured(NamedTuple):
    headlines: pd.DataFrame
    shifts: pd.DataFrame
    summary: pd.DataFrame
    labels: pd.DataFrame


def _measured(run: ScoredRun, parts: list[tuple[Part, ScoredRows, Shifts]], resamples: int) -> _Measured:
    draws, grids, records = [], {}, []
    for part, rows, shifts in parts:
        own = run.of(part)
        draws.append(measures.bootstrap(own.probabilities, own.predicted, rows, shifts, resamples))
        grids[part.name] = draws[-1].grid(shifts, rows.target.metric)
        records.append(measures.summary_row(own, draws[-1], rows, shifts))
    table, mean = pd.DataFrame(records), measures.mean_headlines(draws)
    if not parts[0][0].name:
        return _Measured(mean, grids[""], table, pd.DataFrame())
    counts = pd.DataFrame([{"label": part.name, "examples": rows.examples} for part, rows, _ in parts])
    each = counts.join(table.drop(columns=["parameters", "train_rows", "teacher", "teacher_auroc_train"]))
    grid = pd.concat(grids, names=["label", None]).reset_index("label")
    return _Measured(mean, grid, pd.DataFrame([measures.over_labels(table, mean)]), each)


def _columns(dataset: Dataset, tested: ScoredRows, by: Sequence[str]) -> dict[str, np.ndarray]:
    """Each row's value of the observed shortcuts and of the columns asked for."""
    names = [*(shortcut.name for shortcut in dataset.shortcuts.values() if not shortcut.injected), *by]
    columns = {}
    for name in names:
        column = dataset.column(name)
        if (count := column.iloc[tested.table["position"]].nunique()) > MAX_VALUES:
            raise UserError(f"{name!r} has {count:,} values, and --by takes {MAX_VALUES:,}. Put them in bins.")
        columns[str(column.name)] = column.to_numpy()
    return columns


def _predictions(run: ScoredRun, tested: ScoredRows) -> pd.DataFrame:
    target, outcomes = tested.target, tested.outcomes
    names = ["label"] if outcomes.ndim == 1 else [f"label_{name}" for name in target.output_names]
    truth, scores = pd.DataFrame(outcomes, columns=names), target.score_columns(run.probabilities, run.predicted)
    table = tested.table.reindex(columns=["id", *tested.shortcut_columns])
    return pd.concat([table["id"], truth, table[tested.shortcut_columns], pd.DataFrame(scores)], axis=1)
