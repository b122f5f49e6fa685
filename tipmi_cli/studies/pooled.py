"""The results of a protocol that tests every row once: over all rows, and for each fold or site."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.evaluation.page import with_spread
from tipmi_cli.metrics.bootstrap import group_weights, interval
from tipmi_cli.studies.job import selected
from tipmi_cli.studies.plan import Trial
from tipmi_cli.targets.auroc import weighted_aurocs

POOLED = "(all)"


def pooled_table(trials: list[Trial]) -> pd.DataFrame:
    """A row for each method and part. A method's seed that lacks a part is left out, so that all rows count."""
    tables = [table for trial in trials if trial.part for table in _predictions(trial)]
    if not tables:
        return pd.DataFrame()
    records = []
    for (source, setting), own in pd.concat(tables).groupby(["source", "setting"], sort=False):
        own = own[own.groupby(["method", "seed"])["part"].transform("nunique") == own["parts"]]
        for part, rows in [(POOLED, own)] * bool(len(own)) + list(own.groupby("part", sort=False)):
            records += [{"source": source, "setting": setting, "part": part} | it for it in _figures(rows)]
    return pd.DataFrame(records)


def short_table(table: pd.DataFrame) -> pd.DataFrame:
    shown = {name: with_spread(table, name, f"{name}_low", f"{name}_high") for name in ("auroc", "difference")}
    return table[["source", "setting", "part", "method", "examples", "seeds"]].assign(**shown, against=table["against"])


def _predictions(trial: Trial) -> Iterator[pd.DataFrame]:
    """Of each method's selected run, with the shortcuts as they were drawn."""
    dataset = Dataset(trial.prepare.output)
    scores = pd.read_parquet(trial.prepare.workspace.evaluation / "predictions.parquet")
    scores = scores.merge(dataset.rows[["id", "group", *dataset.shortcuts]])
    place = {"source": trial.source, "setting": trial.setting, "seed": trial.seed, "part": trial.part}
    for method, grid in trial.runs.items():
        if run := selected(grid):
            yield scores[scores["run"] == run.output.name].assign(**place, method=method, parts=trial.parts)


def _figures(rows: pd.DataFrame) -> Iterator[dict[str, object]]:
    """Means over the seeds. Every method and seed meets the same resamples of the groups."""
    groups = rows.drop_duplicates("id").set_index("id")["group"]
    runs = {}
    for key, own in rows.groupby(["method", "seed"], sort=False):
        scores = own.filter(regex="^score").dropna(axis=1).to_numpy()
        scores = np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
        runs[key] = scores, own["label"].to_numpy(), groups.index.get_indexer(own["id"])
    blocks = [
        pd.DataFrame({key: weighted_aurocs(scores, labels, weights[at]) for key, (scores, labels, at) in runs.items()})
        for weights in group_weights(groups.to_numpy())
    ]
    draws = pd.concat(blocks)
    methods = list(dict.fromkeys(method for method, _ in runs))
    against = "l2" if "l2" in methods else methods[0]
    for method in methods:
        record: dict[str, object] = {"method": method, "examples": len(groups), "seeds": draws[method].shape[1]}
        own = draws[method].mean(axis=1, skipna=False).to_numpy()
        paired = (draws[method] - draws[against]).dropna(axis=1, how="all").mean(axis=1, skipna=False).to_numpy()
        for name, values in (("auroc", own), ("difference", paired if method != against else own * np.nan)):
            record |= dict(zip((name, f"{name}_low", f"{name}_high"), map(float, interval(values)), strict=True))
        yield record | {"against": against * (method != against)}
