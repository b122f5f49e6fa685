"""The results of a protocol that tests every row once: over all rows, and for each fold or site."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.evaluation.page import with_spread
from tipmi_cli.metrics.bootstrap import group_weights, interval
from tipmi_cli.studies.job import selected
from tipmi_cli.studies.plan import Trial
from tipmi_cli.targets.base import METRICS, Target

POOLED = "(all)"


def pooled_table(trials: list[Trial]) -> pd.DataFrame:
    """A row for each method and part. A method's seed that lacks a part is left out, so that all rows count."""
    datasets = [(trial, Dataset(trial.prepare.output)) for trial in trials if trial.part]
    targets = {(trial.source, trial.setting): dataset.target for trial, dataset in datasets}
    tables = [table for trial, dataset in datasets for table in _predictions(trial, dataset)]
    if not tables:
        return pd.DataFrame()
    records = []
    for (source, setting), own in pd.concat(tables).groupby(["source", "setting"], sort=False):
        own = own[own.groupby(["method", "seed"])["part"].transform("nunique") == own["parts"]]
        for part, rows in [(POOLED, own)] * bool(len(own)) + list(own.groupby("part", sort=False)):
            records += [
                {"source": source, "setting": setting, "part": part} | it
                for it in _figures(rows, targets[source, setting])
            ]
    return pd.DataFrame(records)


def short_table(table: pd.DataFrame) -> pd.DataFrame:
    shown = {
        name: with_spread(table, name, f"{name}_low", f"{name}_high") for name in table.filter([*METRICS, "difference"])
    }
    return table[["source", "setting", "part", "method", "examples", "seeds"]].assign(**shown, against=table["against"])


def _predictions(trial: Trial, dataset: Dataset) -> Iterator[pd.DataFrame]:
    """Of each method's selected run, with the shortcuts as they were drawn."""
    scores = pd.read_parquet(trial.prepare.workspace.evaluation / "predictions.parquet")
    known = dataset.rows[["id", "group", "label", *dataset.outcome_columns, *dataset.shortcuts]]
    scores = scores.drop(columns="label", errors="ignore").merge(known)
    place = {"source": trial.source, "setting": trial.setting, "seed": trial.seed, "part": trial.part}
    for method, grid in trial.runs.items():
        if run := selected(grid):
            yield scores[scores["run"] == run.output.name].assign(**place, method=method, parts=trial.parts)


def _figures(rows: pd.DataFrame, target: Target) -> Iterator[dict[str, object]]:
    """Means over the seeds. Every method and seed meets the same resamples of the groups."""
    groups = rows.drop_duplicates("id").set_index("id")["group"]
    runs = {}
    for key, own in rows.groupby(["method", "seed"], sort=False):
        runs[key] = (*target.read_scores(own), target.outcomes(own)), groups.index.get_indexer(own["id"])
    blocks = [
        pd.DataFrame({key: target.measure(*seen, weights[at]) for key, (seen, at) in runs.items()})
        for weights in group_weights(groups.to_numpy())
    ]
    draws = pd.concat(blocks)
    methods = list(dict.fromkeys(method for method, _ in runs))
    against = "l2" if "l2" in methods else methods[0]
    for method in methods:
        record: dict[str, object] = {"method": method, "examples": len(groups), "seeds": draws[method].shape[1]}
        own = draws[method].mean(axis=1, skipna=False).to_numpy()
        paired = (draws[method] - draws[against]).dropna(axis=1, how="all").mean(axis=1, skipna=False).to_numpy()
        for name, values in ((target.metric, own), ("difference", paired if method != against else own * np.nan)):
            record |= dict(zip((name, f"{name}_low", f"{name}_high"), map(float, interval(values)), strict=True))
        yield record | {"against": against * (method != against)}
