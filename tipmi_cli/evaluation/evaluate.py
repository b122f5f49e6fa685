"""`evaluate`: score each run once, then read every shift off those scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tipmi_cli.artifacts.csv_files import write_csv
from tipmi_cli.artifacts.manifest import has_manifest
from tipmi_cli.artifacts.outputs import report_folder
from tipmi_cli.artifacts.workspace import Workspace, checked_name
from tipmi_cli.data.dataset import Dataset, open_dataset
from tipmi_cli.errors import UserError
from tipmi_cli.evaluation import measures
from tipmi_cli.evaluation.admission import admit_rows, admit_runs
from tipmi_cli.evaluation.notes import notes_on
from tipmi_cli.evaluation.report import headline_table, write_report
from tipmi_cli.evaluation.results import Evaluation, ScoredRun
from tipmi_cli.evaluation.scores import Scorer
from tipmi_cli.evaluation.shifts import shifts_of
from tipmi_cli.evaluation.tables import write_tables
from tipmi_cli.evaluation.units import Units, units_of
from tipmi_cli.metrics.bootstrap import RESAMPLES

MAX_VALUES = 1000


def evaluate(
    work: Path,
    runs: Sequence[str | Path] = (),
    *,
    by: Sequence[str] = (),
    dataset: Path | None = None,
    name: str | None = None,
    distinct_groups: bool = False,
    samples: bool | None = None,
    resamples: int = RESAMPLES,
    device: str = "auto",
    precision: str = "auto",
) -> Evaluation:
    """Evaluate `runs` (by default all of the workspace's) and write the tables, the figure and the report."""
    workspace = Workspace(work)
    if dataset is not None and name is None:
        raise UserError("--dataset needs --name NAME, which keeps its results apart in evaluation/NAME.")
    if distinct_groups and dataset is None:
        raise UserError("--distinct-groups applies to another dataset. Pass --dataset, or leave it out.")
    folder = workspace.evaluation if name is None else workspace.evaluation / checked_name(name)
    if dataset is not None and not has_manifest(dataset):
        dataset = Workspace(dataset).dataset
    tested = open_dataset(dataset or workspace.dataset)
    entries, stale = admit_runs(workspace, runs)
    positions, overlaps = admit_rows(entries, tested, workspace, distinct_groups)
    units = units_of(tested, positions)
    columns = _columns(tested, units, by)
    shifts = shifts_of(units, tested.rows.iloc[tested.select("train")])
    scorer = Scorer(workspace, tested, device, precision)
    scored = [scorer.score(entry, positions) for entry in entries]
    aurocs = {run.name: measures.bootstrap_aurocs(run.probabilities, units, shifts, resamples) for run in scored}

    def for_each_run(table: Callable[[ScoredRun], pd.DataFrame]) -> pd.DataFrame:
        tables = {(run.name, run.manifest.details["method"]): table(run) for run in scored}
        return pd.concat(tables, names=["run", "method", None]).reset_index(["run", "method"]).reset_index(drop=True)

    draws = {run: found.draws for run, found in aurocs.items()}
    evaluation = Evaluation(
        folder=folder,
        summary=for_each_run(lambda run: pd.DataFrame([measures.summary_row(run, aurocs[run.name], units, shifts)])),
        shifts=for_each_run(lambda run: aurocs[run.name].grid),
        groups=for_each_run(lambda run: measures.cell_accuracies(run, units)),
        by=for_each_run(lambda run: measures.figures_by(run, units, columns)),
        confusion=for_each_run(lambda run: measures.confusion_table(run, units)),
        differences=measures.paired_differences(draws),
        draws=draws,
        trained_at=shifts.trained_at,
        notes=[*stale, *overlaps, *notes_on(units)],
    )
    with report_folder(folder, "pass another --name") as draft:
        for_each_run(lambda run: _predictions(run, units)).to_parquet(draft / "predictions.parquet")
        for table in ("shifts", "groups", "by", "confusion", "differences"):
            write_csv(getattr(evaluation, table), draft / f"{table}.csv")
        write_report(replace(evaluation, folder=draft), tested, scored, samples)
        write_tables(evaluation.summary, headline_table(evaluation.summary), draft / "summary")
    return evaluation


def _columns(dataset: Dataset, units: Units, by: Sequence[str]) -> dict[str, np.ndarray]:
    """Each unit's value of the observed shortcuts and of the columns asked for."""
    names = [*(shortcut.name for shortcut in dataset.shortcuts if not shortcut.injected), *by]
    columns = {}
    for name in names:
        column = dataset.column(name).iloc[units.table["position"]]
        if column.nunique() > MAX_VALUES:
            raise UserError(
                f"{name!r} has {column.nunique():,} values, and --by takes {MAX_VALUES:,}. Put them in bins."
            )
        columns[str(column.name).split(":", 1)[1]] = column.to_numpy()
    return columns


def _predictions(run: ScoredRun, units: Units) -> pd.DataFrame:
    table = units.table[["id", "label", *units.shortcuts]].reindex(columns=["id", "label", "v1", "v2"])
    if len(units.classes) == 2:
        scores = {"score": run.probabilities[:, 1]}
    else:
        scores = {f"score_{name}": run.probabilities[:, index] for index, name in enumerate(units.classes)}
    return pd.concat([table, pd.DataFrame(scores | {"prediction": run.predicted})], axis=1)
