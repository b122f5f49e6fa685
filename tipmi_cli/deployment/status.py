"""A workspace's artifacts, and which of them are stale or unfinished."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tipmi_cli.artifacts.fingerprints import file_digest
from tipmi_cli.artifacts.manifest import FILE_NAME, open_artifact
from tipmi_cli.artifacts.workspace import Workspace, finished_in
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.source_files import changed_files
from tipmi_cli.errors import UserError, some
from tipmi_cli.methods.folds import open_teacher, teacher_inputs
from tipmi_cli.methods.runs import why_stale
from tipmi_cli.models.base import WEIGHTS_FILE

OTHER_DATA = "it was made from another split or other mediators"


@dataclass(frozen=True)
class Status:
    kind: str
    name: str
    status: str
    """ok, stale, unfinished or damaged."""
    detail: str = ""


def statuses(workspace: Workspace, dataset: Dataset | None) -> list[Status]:
    """In the order of the chain. If the source files have changed, so has all that was made from them."""
    found = []
    if dataset is not None:
        found += [_teacher(workspace, path, dataset) for path in workspace.teachers()]
        found += [_soft_labels(path, dataset) for path in sorted(workspace.root.glob("soft-labels/[!.]*.parquet"))]
    runs = [_run(workspace, path) for path in workspace.runs()]
    found += runs
    if dataset is not None:
        if (workspace.evaluation / "summary.csv").is_file():
            found.append(_evaluation(workspace, dataset, runs))
        own = Status("dataset", "dataset", "ok", f"{dataset.manifest.settings['source']}, {len(dataset.rows):,} rows")
        if changed := changed_files(dataset.source):
            own = Status("dataset", "dataset", "stale", f"{some(changed, 3)} changed after `prepare`")
            found = [Status(it.kind, it.name, "stale", "the dataset is") if it.status == "ok" else it for it in found]
        found.insert(0, own)
    if (workspace.simulation / "results.csv").is_file():
        found.append(Status("simulation", "simulation", "ok"))
    return found + list(_unfinished(workspace))


def _teacher(workspace: Workspace, path: Path, dataset: Dataset) -> Status:
    try:
        folds = [open_artifact(fold, "teacher") for fold in finished_in(path)]
    except UserError as error:
        return Status("teacher", path.name, "damaged", str(error))
    if not _fits(folds[0].inputs, folds[0].settings["view"], dataset):
        return Status("teacher", path.name, "stale", OTHER_DATA)
    count = f"{len(folds)} of {folds[0].settings['folds']} folds"
    if len(folds) < folds[0].settings["folds"]:
        return Status("teacher", path.name, "unfinished", count)
    try:
        open_teacher(workspace, path.name, dataset)
    except UserError as error:
        return Status("teacher", path.name, "stale", str(error))
    return Status("teacher", path.name, "ok", f"{folds[0].details['model']}, {count}")


def _fits(inputs: dict[str, str], view: str | None, dataset: Dataset) -> bool:
    if dataset.mediator is None:
        return False
    return inputs == teacher_inputs(dataset, "silhouette" if view == "silhouette" else "object")


def _soft_labels(path: Path, dataset: Dataset) -> Status:
    try:
        origin = pd.read_parquet(path, columns=[]).attrs
    except ValueError:
        return Status("soft-labels", path.stem, "damaged", "it is not a Parquet file")
    if "inputs" in origin and not _fits(origin["inputs"], origin["view"], dataset):
        return Status("soft-labels", path.stem, "stale", OTHER_DATA)
    return Status("soft-labels", path.stem, "ok")


def _run(workspace: Workspace, path: Path) -> Status:
    try:
        manifest = open_artifact(path, "run")
        if reason := why_stale(manifest, workspace):
            return Status("run", path.name, "stale", reason)
    except UserError as error:
        return Status("run", path.name, "damaged", str(error))
    details = manifest.details
    detail = f"{details['method']}, {details['model']}, {details['train_rows']:,} training rows"
    return Status("run", path.name, "ok", detail + ("" if (path / WEIGHTS_FILE).is_file() else ", without weights"))


def _evaluation(workspace: Workspace, dataset: Dataset, runs: list[Status]) -> Status:
    """A run that was retrained since has no scores under its present manifest."""
    with (workspace.evaluation / "summary.csv").open(encoding="utf-8", newline="") as file:
        shown = [row["run"] for row in csv.DictReader(file)]

    def is_current(run: Status) -> bool:
        scores = f"scores/{file_digest(workspace.run(run.name) / FILE_NAME)}-{dataset.fingerprint}-*"
        return run.status == "ok" and any(workspace.root.glob(scores))

    if changed := [run.name for run in runs if run.name in shown and not is_current(run)]:
        return Status("evaluation", "evaluation", "stale", f"runs that have changed or are stale: {some(changed)}")
    if lacking := [run.name for run in runs if run.name not in shown and run.status == "ok"]:
        return Status("evaluation", "evaluation", "stale", f"it lacks {some(lacking)}")
    return Status("evaluation", "evaluation", "ok", some(shown, 10))


def _unfinished(workspace: Workspace) -> Iterator[Status]:
    for kind, pattern in (("dataset", ".dataset"), ("teacher", "teachers/*/.*"), ("run", "runs/.*")):
        for path in sorted(workspace.root.glob(f"{pattern}.partial")):
            name = path.stem[1:] if kind != "teacher" else f"{path.parent.name}/{path.stem[1:]}"
            yield Status(kind, name, "unfinished", f"running or stopped: rerun to resume, or delete {path}")
