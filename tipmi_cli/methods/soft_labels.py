"""Soft labels: assembled from a teacher's folds, or read from a table made elsewhere and checked."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.graph import Graph, origin_of
from tipmi_cli.errors import UserError, some
from tipmi_cli.methods.mixing import mixed
from tipmi_cli.methods.runs import load_model
from tipmi_cli.methods.teacher_quality import describe_quality
from tipmi_cli.models.compute import Compute
from tipmi_cli.progress import say
from tipmi_cli.store.fingerprints import bytes_digest, file_digest
from tipmi_cli.store.manifest import is_whole, read_manifest
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.store.writing import refuse_to_overwrite, replacing
from tipmi_cli.tables.files import read_table
from tipmi_cli.tables.numerals import read_measurements
from tipmi_cli.tables.problems import Problems
from tipmi_cli.tables.records import find_column
from tipmi_cli.targets.base import Target

LOGITS_FILE = "logits.parquet"
VALIDATION_FOLD = -1


@dataclass(frozen=True)
class SoftLabels:
    logits: np.ndarray
    """float32 [the dataset's rows, outputs]; NaN for the rows without one, which include all test rows."""
    cross_fitted: bool
    origin: dict[str, Any]
    """What a run records to notice later that these have changed."""
    findings: list[str]

    @property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.logits[:, 0])

    @property
    def digest(self) -> str:
        return bytes_digest(self.logits.tobytes())

    @property
    def warnings(self) -> list[str]:
        return [line.removeprefix("Warning: ") for line in self.findings if line.startswith("Warning: ")]


def logit_columns(target: Target) -> list[str]:
    return [f"logit_{name}" for name in target.output_names]


def choose_teacher(workspace: Workspace, name: str | None) -> str:
    names = [path.name for path in workspace.teachers()]
    if not names:
        raise UserError(f"There is no teacher in {workspace.root}. Run `tipmi teach` first, or pass --soft-labels.")
    name = name or (names[0] if len(names) == 1 else "default")
    if name not in names:
        raise UserError(f"There is no teacher {name!r}. Pass --teacher with one of: {some(names, 20)}.")
    return name


def part_folder(fold: Path, role: str) -> Path:
    """Where a fold keeps its network for one part of the mediator."""
    return fold if role == "mediator" else fold / role


def fold_logits(folds: list[Path], dataset: Dataset) -> pd.DataFrame:
    """Each training row from the fold that held it out, and each validation row as the mean of them all."""
    if len(dataset.mediator_kinds) == 1:
        return _gathered(folds, ["id", "fold"])
    table, parts, outcomes = _by_part(folds, dataset)
    logits, trained = np.zeros(parts.shape[::2], np.float32), (table["fold"] != VALIDATION_FOLD).to_numpy()
    for rows in table.groupby("fold").indices.values():
        others = trained & (~table.index.isin(rows) | (len(folds) == 1))
        logits[rows] = mixed(parts[rows], parts[others], outcomes[others], dataset.target)
    return table.join(pd.DataFrame(logits, columns=logit_columns(dataset.target)))


def _gathered(folds: list[Path], keys: list[str]) -> pd.DataFrame:
    table = pd.concat([pd.read_parquet(fold / LOGITS_FILE) for fold in folds])
    return table.groupby(keys, sort=False, as_index=False).mean()


def _by_part(folds: list[Path], dataset: Dataset) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """`id` and `fold`, the logits [rows, parts, outputs], and the outcomes."""
    long = _gathered(folds, ["id", "fold", "part"])
    table = long[["id", "fold"]].drop_duplicates(ignore_index=True)
    each = (table.merge(long[long["part"] == role], "left") for role in dataset.mediator_kinds)
    parts = np.stack([own[logit_columns(dataset.target)].to_numpy() for own in each], axis=1)
    return table, parts, dataset.outcomes[pd.Index(dataset.rows["id"]).get_indexer(table["id"])]


def mean_logits(folds: list[Path], dataset: Dataset, positions: np.ndarray, compute: Compute) -> np.ndarray:
    """The folds' mean for rows that none of them trained on, with NaN where there is no mediator."""
    logits = np.full((len(positions), len(dataset.mediator_kinds), dataset.target.outputs), np.nan)
    for at, role in enumerate(dataset.mediator_kinds):
        if (taught := dataset.has_part(role)[positions]).any():
            mediators = dataset.mediators(positions[taught], read_manifest(folds[0], "teacher").settings["view"], role)
            models = (load_model(part_folder(fold, role), True) for fold in folds)
            logits[taught, at] = np.mean([model.logits(mediators, compute) for model in models], axis=0)
    if len(dataset.mediator_kinds) == 1:
        return logits[:, 0]
    table, parts, outcomes = _by_part(folds, dataset)
    trained = (table["fold"] != VALIDATION_FOLD).to_numpy()
    return mixed(logits, parts[trained], outcomes[trained], dataset.target)


def from_labels(dataset: Dataset) -> SoftLabels:
    """For a dataset without a mediator."""
    logits = dataset.target.as_logits(dataset.outcomes)
    logits[dataset.rows["split"] == "test"] = np.nan
    warning = "Warning: There is no mediator, so the labels stand in for a teacher and nothing vouches for real signs."
    return SoftLabels(logits, True, {}, [warning])


def assemble(graph: Graph, name: str) -> SoftLabels:
    """Also keeps `soft-labels/NAME.parquet` in step with the folds, with what was found about them."""
    if not (status := graph.of_teacher(name)).usable:
        remedies = {
            "stale": " Rerun `tipmi teach --force`, with one set of options.",
            "unfinished": " Run `tipmi teach` with the same options, or wait for its job.",
        }
        raise UserError(f"{status}{remedies.get(status.status, '')}")
    dataset, folds, path = graph.dataset, graph.workspace.folds(name), graph.workspace.soft_labels(name)
    table, manifest = fold_logits(folds, dataset), read_manifest(folds[0], "teacher")
    logits = _by_position(table["id"], table[logit_columns(dataset.target)].to_numpy(), dataset)
    origin = {"teacher": name, "teacher_fingerprint": manifest.details["teacher"]}
    stored = origin_of(path)
    soft = SoftLabels(logits, manifest.settings["cross_fit"], origin, stored.get("findings", []))
    table.attrs = {
        "view": manifest.settings["view"] or "object",
        "inputs": manifest.inputs,
        "cross_fitted": soft.cross_fitted,
        "dataset": dataset.fingerprint,
        "digest": soft.digest,
    }
    if any(stored.get(key) != value for key, value in table.attrs.items()):
        refuse_to_overwrite(path, _was_assembled, "pass another --name")
        soft = replace(soft, findings=list(describe_quality(logits, soft.cross_fitted, dataset)))
        table.attrs |= {"findings": soft.findings, "warnings": soft.warnings}
        with replacing(path) as draft:
            table.to_parquet(draft, index=False)
    return soft


def read_soft_labels(file: Path | pd.DataFrame, dataset: Dataset) -> SoftLabels:
    table = read_table(file, ["id"])
    path, made_from = table.attrs["file"], origin_of(file) if isinstance(file, Path) else file.attrs
    if "inputs" in made_from and dataset.mediator and made_from["inputs"] != dataset.teacher_inputs(made_from["view"]):
        raise UserError(f"{path} is stale: its teacher was trained on another split or other mediators. Teach again.")
    ids = table[find_column(table, "id")]
    problems = Problems(path)
    values = _read_logits(table, dataset.target, problems)
    rows = dataset.rows
    needed = (rows["split"] == "train") & (rows["has_mediator"] | (dataset.mediator is None))
    faults = {
        "repeats the ids": ids[ids.duplicated()],
        "has ids that the dataset lacks": ids[~ids.isin(rows["id"])],
        "lacks the training rows": rows["id"][needed & ~rows["id"].isin(ids)],
        "has logits that are not finite numbers for": ids[np.isnan(values).any(axis=1)],
    }
    if found := [f"{fault} {some(which)} ({len(which):,} in all)" for fault, which in faults.items() if len(which)]:
        raise UserError(f"{path} {'; '.join(found)}. It needs one row of logits for each training row.")
    problems.refuse()
    if dataset.target.outputs > 1 and dataset.target.are_scores(values).all():
        remedy = "each row sums to 1. Take their logarithms" if dataset.target.has_classes else "take log(p / (1 - p))"
        raise UserError(f"{path} holds probabilities, not logits: {remedy}.")
    logits = _by_position(ids, values, dataset)
    test = (rows["split"] == "test").to_numpy()
    if unused := int((~np.isnan(logits[test, 0])).sum()):
        say(f"{path} has soft labels for {unused:,} test rows; they are not used.")
    logits[test] = np.nan
    origin = {}
    if isinstance(file, Path):
        origin["soft_labels_file"] = {"path": str(file.absolute()), "digest": file_digest(file)}
    cross_fitted = made_from.get("cross_fitted", True)
    return SoftLabels(logits, cross_fitted, origin, list(describe_quality(logits, cross_fitted, dataset)))


def _was_assembled(path: Path) -> bool:
    if is_whole(path):
        return "cross_fitted" in origin_of(path)
    return path.read_bytes().startswith(b"PAR1")


def _read_logits(table: pd.DataFrame, target: Target, problems: Problems) -> np.ndarray:
    """A number may come in its own units instead."""
    header = {str(name).casefold(): name for name in table.columns}
    for wanted in (logit_columns(target), [f"logit_{index}" for index in range(target.outputs)]):
        if {name.casefold() for name in wanted} == {name for name in header if name.startswith("logit")}:
            return read_measurements(table[[header[name.casefold()] for name in wanted]], problems)
    if target.outputs == 1:
        return target.from_outputs(read_measurements(table[[find_column(table, "prediction")]], problems, float), True)
    raise UserError(
        f"{problems.where} needs one logit column per class: {some(logit_columns(target), 10)}, or logit_0, logit_1, "
        f"... in that order. Its columns are: {some(table.columns, 12)}."
    )


def _by_position(ids: pd.Series, values: np.ndarray, dataset: Dataset) -> np.ndarray:
    logits = np.full((len(dataset.rows), dataset.target.outputs), np.nan, np.float32)
    logits[pd.Index(dataset.rows["id"]).get_indexer(ids)] = values
    return logits
