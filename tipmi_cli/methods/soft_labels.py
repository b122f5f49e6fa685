"""Soft labels: assembled from a teacher's folds, or read from a file made elsewhere and checked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.artifacts.atomic import replacing
from tipmi_cli.artifacts.contents import is_whole
from tipmi_cli.artifacts.fingerprints import bytes_digest, file_digest
from tipmi_cli.artifacts.outputs import refuse_to_overwrite
from tipmi_cli.artifacts.workspace import Workspace
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import UserError, some
from tipmi_cli.methods.folds import logit_columns, open_teacher, teacher_inputs
from tipmi_cli.progress import say
from tipmi_cli.sources.numerals import read_measurements
from tipmi_cli.sources.problems import Problems
from tipmi_cli.sources.tables import find_column, read_table


@dataclass(frozen=True)
class SoftLabels:
    logits: np.ndarray
    """float32 [the dataset's rows, classes]; NaN for the rows without one, which include all test rows."""
    cross_fitted: bool
    origin: dict[str, Any]
    """What a run records to notice later that these have changed."""

    @property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.logits[:, 0])

    @property
    def digest(self) -> str:
        return bytes_digest(self.logits.tobytes())


def assemble(workspace: Workspace, name: str, dataset: Dataset) -> SoftLabels:
    """Also keeps `soft-labels/NAME.parquet` in step with the folds."""
    teacher = open_teacher(workspace, name, dataset)
    table, path = teacher.soft_labels(), workspace.soft_labels(name)
    cross_fitted = teacher.manifest.settings["cross_fit"]
    table.attrs = {"view": teacher.view, "inputs": teacher.manifest.inputs, "cross_fitted": cross_fitted}
    content = table.to_parquet(index=False)
    if not path.is_file() or path.read_bytes() != content:
        refuse_to_overwrite(path, _was_assembled, "pass another --name")
        with replacing(path) as draft:
            draft.write_bytes(content)
    logits = _by_position(table["id"], table[logit_columns(dataset.classes)].to_numpy(), dataset)
    origin = {"teacher": name, "teacher_fingerprint": teacher.fingerprint}
    return SoftLabels(logits, cross_fitted, origin)


def _was_assembled(path: Path) -> bool:
    if is_whole(path):
        return "cross_fitted" in pd.read_parquet(path, columns=[]).attrs
    return path.read_bytes().startswith(b"PAR1")


def read_soft_labels(path: Path, dataset: Dataset) -> SoftLabels:
    table = read_table(path, ["id"])
    made_from = pd.read_parquet(path, columns=[]).attrs if path.suffix == ".parquet" else {}
    if "inputs" in made_from and dataset.mediator and made_from["inputs"] != teacher_inputs(dataset, made_from["view"]):
        raise UserError(f"{path} is stale: its teacher was trained on another split or other mediators. Teach again.")
    ids = table[find_column(table, "id")]
    problems = Problems(path)
    values = read_measurements(table[_find_logit_columns(table, dataset.classes, path)], problems)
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
    if (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.02):
        raise UserError(f"{path} holds probabilities, not logits: each row sums to 1. Take their logarithms.")
    logits = _by_position(ids, values, dataset)
    test = (rows["split"] == "test").to_numpy()
    if unused := int((~np.isnan(logits[test, 0])).sum()):
        say(f"{path} has soft labels for {unused:,} test rows; they are not used.")
    logits[test] = np.nan
    origin = {"soft_labels_file": {"path": str(path.absolute()), "digest": file_digest(path)}}
    return SoftLabels(logits, made_from.get("cross_fitted", True), origin)


def _find_logit_columns(table: pd.DataFrame, classes: list[str], path: Path) -> list[str]:
    header = {str(name).casefold(): name for name in table.columns}
    for wanted in (logit_columns(classes), logit_columns([str(index) for index in range(len(classes))])):
        if {name.casefold() for name in wanted} == {name for name in header if name.startswith("logit")}:
            return [header[name.casefold()] for name in wanted]
    raise UserError(
        f"{path} needs one logit column per class: {some(logit_columns(classes), 10)}, or logit_0, logit_1, ... in "
        f"that order. Its columns are: {some(table.columns, 12)}."
    )


def _by_position(ids: pd.Series, values: np.ndarray, dataset: Dataset) -> np.ndarray:
    logits = np.full((len(dataset.rows), len(dataset.classes)), np.nan, np.float32)
    logits[pd.Index(dataset.rows["id"]).get_indexer(ids)] = values
    return logits
