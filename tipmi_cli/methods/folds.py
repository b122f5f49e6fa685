"""A teacher's folds on disk: which rows they teach, and whether they still fit the dataset and each other."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tipmi_cli.artifacts.fingerprints import fingerprint
from tipmi_cli.artifacts.manifest import Manifest, open_artifact
from tipmi_cli.artifacts.workspace import Workspace, finished_in
from tipmi_cli.data.dataset import Dataset, View
from tipmi_cli.errors import UserError, some
from tipmi_cli.methods.training_data import training_positions

LOGITS_FILE = "logits.parquet"
VALIDATION_FOLD = -1


def taught_positions(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The training and validation rows that have a mediator."""
    has_mediator = dataset.rows["has_mediator"].to_numpy() & bool(dataset.mediator_kind)
    train, val = training_positions(dataset, has_mediator)
    return train, val[has_mediator[val]]


def teacher_inputs(dataset: Dataset, view: View) -> dict[str, str]:
    """Covers what teachers use and no more, so that they outlive a change of the injected shortcuts."""
    positions = np.concatenate(taught_positions(dataset))
    rows = dataset.rows.iloc[positions][["id", "split", "label", "group"]]
    return {
        "rows": fingerprint(rows.to_dict("list"), dataset.classes),
        "mediators": dataset.mediator_digest(positions, view),
    }


def logit_columns(classes: list[str]) -> list[str]:
    return [f"logit_{name}" for name in classes]


@dataclass(frozen=True)
class Teacher:
    name: str
    folds: list[Path]
    manifest: Manifest
    """Of fold 0; the others differ only in their number."""

    @property
    def fingerprint(self) -> str:
        return self.manifest.details["teacher"]

    @property
    def view(self) -> View:
        return self.manifest.settings["view"] or "object"

    def soft_labels(self) -> pd.DataFrame:
        """Each training row from the teacher that held it out, and each validation row as the mean of them all."""
        table = pd.concat([pd.read_parquet(fold / LOGITS_FILE) for fold in self.folds])
        return table.groupby(["id", "fold"], sort=False, as_index=False).mean()


def choose_teacher(workspace: Workspace, name: str | None) -> str:
    names = [path.name for path in workspace.teachers()]
    if not names:
        raise UserError(f"There is no teacher in {workspace.root}. Run `tipmi teach` first, or pass --soft-labels.")
    name = name or (names[0] if len(names) == 1 else "default")
    if name not in names:
        raise UserError(f"There is no teacher {name!r}. Pass --teacher with one of: {some(names, 20)}.")
    return name


def open_teacher(workspace: Workspace, name: str, dataset: Dataset) -> Teacher:
    """Refuses folds that are missing, that do not belong together, or that were trained on other data."""
    folder = workspace.teacher(name)
    found = {path.name: open_artifact(path, "teacher") for path in finished_in(folder)}
    if not found:
        raise UserError(f"The teacher {name!r} has no finished folds. Run `tipmi teach`.")
    first = next(iter(found.values()))
    if any(
        manifest.details["teacher"] != first.details["teacher"] or fold != f"fold-{manifest.settings['fold']}"
        for fold, manifest in found.items()
    ):
        raise UserError(
            f"The folds of teacher {name!r} do not match: they were trained with different settings or data. "
            "Rerun `tipmi teach --force` with one set of options."
        )
    count = first.settings["folds"]
    teacher = Teacher(name, [folder / f"fold-{fold}" for fold in range(count)], first)
    if first.inputs != teacher_inputs(dataset, teacher.view):
        raise UserError(f"The teacher {name!r} is stale: the dataset has changed. Rerun `tipmi teach --force`.")
    if missing := [fold for fold in range(count) if f"fold-{fold}" not in found]:
        raise UserError(
            f"The teacher {name!r} is missing fold {some(missing)} of {count}. Run `tipmi teach --folds {count} "
            f"--fold {missing[0]}` with the same options, or wait for its job."
        )
    return teacher
