"""The one walk from source files through dataset, teachers and soft labels to runs: what is stale or damaged."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.examples import changed_files
from tipmi_cli.errors import UserError, some
from tipmi_cli.progress import say
from tipmi_cli.store.fingerprints import file_digest
from tipmi_cli.store.manifest import (
    Damaged,
    Manifest,
    has_manifest,
    has_weights,
    is_whole,
    open_artifact,
    read_manifest,
)
from tipmi_cli.store.versions import why_outdated
from tipmi_cli.store.workspace import Workspace

OTHER_DATA = "it was made from another split or other mediators"


@dataclass(frozen=True)
class Status:
    kind: str
    name: str
    status: Literal["ok", "outdated", "stale", "unfinished", "damaged"]
    detail: str = ""
    warnings: list[str] = field(default_factory=list)

    @property
    def usable(self) -> bool:
        return self.status in ("ok", "outdated")

    def __str__(self) -> str:
        name = "" if self.name == self.kind else f" {self.name}"
        return self.detail if self.status == "damaged" else f"The {self.kind}{name} is {self.status}: {self.detail}."

    def findings(self) -> list[str]:
        """All that a later stage's user should hear of it."""
        name = "the dataset" if self.kind == "dataset" else f"the {self.kind} {self.name}"
        return [str(self)] * (self.status != "ok") + [f"From {name}: {warning}" for warning in self.warnings]

    def show(self) -> None:
        for finding in self.findings():
            say(f"Warning: {finding}")


class Graph:
    """What has been deleted has not changed, so nothing is stale for want of what it was made from."""

    def __init__(self, workspace: Workspace, changed: Callable[[Path], list[str]] = changed_files) -> None:
        """`changed` lets workspaces that share a source check its files once."""
        self.workspace, self._changed = workspace, changed

    @cached_property
    def dataset(self) -> Dataset:
        if not has_manifest(path := self.workspace.dataset):
            raise UserError(
                f"There is no dataset in {path}. Run `tipmi prepare` first, or point --work at a workspace."
            )
        return Dataset(path)

    def open_dataset(self) -> Dataset:
        """For a stage. A dataset whose source files have changed is still whole, and is used as it was prepared."""
        dataset = self.dataset
        self.dataset_status.show()
        return dataset

    @cached_property
    def dataset_status(self) -> Status:
        def judge() -> tuple[Any, ...]:
            dataset = self.dataset
            detail = f"{dataset.manifest.settings['source']}, {len(dataset.examples):,} rows"
            if changed := self._changed(dataset.source.resolve()):
                remedy = "which takes the changes if rerun with --force"
                return "stale", f"{some(changed, 3)} changed after `prepare`, {remedy}", dataset.warnings
            return "ok", detail, dataset.warnings

        return _judged("dataset", "dataset", judge)

    def of_teacher(self, name: str) -> Status:
        def judge() -> tuple[Any, ...]:
            found = {path.name: open_artifact(path, "teacher") for path in self.workspace.folds(name)}
            if not found:
                return "unfinished", "it has no finished folds"
            first, count = next((it, it.settings["folds"]) for it in found.values())
            if any(
                manifest.details["teacher"] != first.details["teacher"] or fold != f"fold-{manifest.settings['fold']}"
                for fold, manifest in found.items()
            ):
                return "stale", "its folds do not match, since they were trained with different settings or data"
            if first.inputs != self.dataset.teacher_inputs(first.settings["view"]):
                return "stale", OTHER_DATA
            if missing := [fold for fold in range(count) if f"fold-{fold}" not in found]:
                return "unfinished", f"it is missing fold {some(missing)} of {count}"
            warnings = [*first.warnings, *origin_of(self.workspace.soft_labels(name)).get("warnings", [])]
            reason = next(filter(None, map(why_outdated, found.values())), None)
            return "outdated" if reason else "ok", reason or f"{first.details['model']}, {count} folds", warnings

        return _judged("teacher", name, judge)

    def of_soft_labels(self, path: Path) -> Status:
        if not is_whole(path):
            return Status("soft-labels", path.stem, "damaged", f"{path} is cut off or not a Parquet file.")
        origin = origin_of(path)
        if "inputs" in origin and origin["inputs"] != self.dataset.teacher_inputs(origin["view"]):
            return Status("soft-labels", path.stem, "stale", OTHER_DATA)
        return Status("soft-labels", path.stem, "ok")

    def of_evaluation(self, runs: list[Status]) -> Status:
        """A run that was retrained since has no scores under its present manifest."""
        with (self.workspace.evaluation / "summary.csv").open(encoding="utf-8", newline="") as file:
            shown = [row["run"] for row in csv.DictReader(file)]

        def is_current(run: Status) -> bool:
            scores = self.workspace.scores(self.workspace.run(run.name), self.dataset.fingerprint, "*")
            return run.usable and any(scores.parent.glob(scores.name))

        if changed := [run.name for run in runs if run.name in shown and not is_current(run)]:
            return Status("evaluation", "evaluation", "stale", f"runs that have changed or are stale: {some(changed)}")
        if lacking := [run.name for run in runs if run.name not in shown and run.usable]:
            return Status("evaluation", "evaluation", "stale", f"it lacks {some(lacking)}")
        return Status("evaluation", "evaluation", "ok", some(shown, 10))

    def walk(self) -> list[Status]:
        """Every artifact, in the order of the chain. If the source files have changed, so has all that follows."""
        workspace = self.workspace
        found = runs = [run_status(path) for path in workspace.runs()]
        if has_manifest(workspace.dataset):
            if (dataset := self.dataset_status).status != "damaged":
                teachers = [self.of_teacher(path.name) for path in workspace.teachers()]
                soft = [self.of_soft_labels(path) for path in sorted(workspace.root.glob("soft-labels/[!.]*.parquet"))]
                evaluated = (workspace.evaluation / "summary.csv").is_file()
                found = [*teachers, *soft, *runs, *([self.of_evaluation(runs)] if evaluated else [])]
            if dataset.status == "stale":
                found = [replace(it, status="stale", detail="the dataset is") if it.usable else it for it in found]
            found = [dataset, *found]
        if (workspace.simulation / "results.csv").is_file():
            found.append(Status("simulation", "simulation", "ok"))
        return [*found, *self._unfinished()]

    def _unfinished(self) -> Iterator[Status]:
        for kind, pattern in (("dataset", ".dataset"), ("teacher", "teachers/*/.*"), ("run", "runs/.*")):
            for path in sorted(self.workspace.root.glob(f"{pattern}.partial")):
                name = path.stem[1:] if kind != "teacher" else f"{path.parent.name}/{path.stem[1:]}"
                yield Status(kind, name, "unfinished", f"running or stopped: rerun to resume, or delete {path}")


def run_status(path: Path, name: str | None = None) -> Status:
    """Against the workspace that the run lies in, if it lies in one."""

    def judge() -> tuple[Any, ...]:
        manifest = open_artifact(path, "run")
        details, outdated = manifest.details, why_outdated(manifest)
        if (home := Workspace.around(path)) and (reason := _why_stale(manifest, home)):
            return "stale", reason, manifest.warnings
        detail = f"{details['method']}, {details['model']}"
        if details["train_rows"] is not None:
            detail += f", {details['train_rows']:,} training rows" + ", without weights" * (not has_weights(path))
        return "outdated" if outdated else "ok", outdated or detail, manifest.warnings

    return _judged("run", name or path.name, judge)


def origin_of(soft_labels: Path) -> dict[str, Any]:
    """What a Parquet file of soft labels records of its making."""
    whole = soft_labels.suffix == ".parquet" and soft_labels.is_file() and is_whole(soft_labels)
    return pd.read_parquet(soft_labels, columns=[]).attrs if whole else {}


def _why_stale(run: Manifest, home: Workspace) -> str | None:
    # Damage upstream is reported there, and leaves the run as good as it was.
    with suppress(Damaged):
        if read_manifest(home.dataset, "dataset").fingerprint != run.inputs["dataset"]:
            return "the dataset has changed since it was trained"
        if teacher := run.details.get("teacher"):
            taught = {read_manifest(fold, "teacher").details["teacher"] for fold in home.folds(teacher)}
            digest = origin_of(home.soft_labels(teacher)).get("digest", run.inputs["soft_labels"])
            if taught - {run.details["teacher_fingerprint"]} or digest != run.inputs["soft_labels"]:
                return f"its teacher {teacher!r} has changed since it was trained"
    file = run.details.get("soft_labels_file")
    if file and Path(file["path"]).is_file() and file_digest(Path(file["path"])) != file["digest"]:
        return f"its soft labels in {file['path']} have changed since it was trained"
    return None


def _judged(kind: str, name: str, judge: Callable[[], tuple[Any, ...]]) -> Status:
    try:
        return Status(kind, name, *judge())
    except Damaged as error:
        return Status(kind, name, "damaged", str(error))
