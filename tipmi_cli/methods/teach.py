"""TIPMI's first step: teachers that predict the label from the mediator, cross-fitted over folds."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from torch import Tensor
from torch.nn.functional import mse_loss, one_hot

from tipmi_cli.artifacts.artifact import Artifact
from tipmi_cli.artifacts.fingerprints import fingerprint
from tipmi_cli.artifacts.manifest import has_manifest, read_manifest
from tipmi_cli.artifacts.workspace import Workspace, finished_in
from tipmi_cli.data.dataset import Dataset, View
from tipmi_cli.data.splits import assign_folds
from tipmi_cli.errors import UserError
from tipmi_cli.methods import folds
from tipmi_cli.methods.building import Save, build_by_training
from tipmi_cli.methods.losses import CrossEntropy
from tipmi_cli.methods.request import Request, identity
from tipmi_cli.methods.runs import load_model
from tipmi_cli.methods.soft_labels import assemble
from tipmi_cli.methods.teacher_quality import describe_quality
from tipmi_cli.methods.training_data import NO_ROWS, task_of
from tipmi_cli.models.compute import Compute
from tipmi_cli.progress import is_lead, say
from tipmi_cli.training.settings import Options
from tipmi_cli.training.trainer import Trainer

DEFAULT_FOLDS = 5


class TeachOptions(Options):
    folds: int | None = Field(None, ge=2)
    cross_fit: bool = True
    fold: int | None = Field(None, ge=0)
    loss: Literal["cross-entropy", "mse"] = "cross-entropy"
    view: View | None = None


class SquaredError(CrossEntropy):
    """Appendix E read literally: squared error between the probabilities and the one-hot label."""

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return mse_loss(outputs.softmax(1), one_hot(self.labels[rows], outputs.shape[1]).float())


def teach(request: Request) -> None:
    dataset, options = request.dataset(), request.options(TeachOptions, "teach")
    count, view = _checked(options, dataset)
    train, val = folds.taught_positions(dataset)
    task = task_of(dataset, dataset.mediators(train[:1], view), len(train))
    settings = request.settings(request.recipe(dataset, task), task.kind == "text", "teach")
    if settings.keep != "last":
        raise UserError("Teachers use no validation rows, so they cannot --keep best: leave it out.")
    fold_of = np.zeros(len(train), np.int64)
    if options.cross_fit:
        fold_of = assign_folds(dataset.rows.iloc[train], dataset.classes, count, settings.seed)

    name = request.name("default" if options.cross_fit else "nc")
    folder, inputs = request.workspace.teacher(name), folds.teacher_inputs(dataset, view)
    common = identity(settings, options) | {"folds": count, "fold": None}
    common["view"] = view if dataset.shows_object("object") else None
    teacher = fingerprint(common, inputs)
    on_disk = _folds_on_disk(Artifact(folder, "teacher", common, inputs))
    for artifact in on_disk.values():
        artifact.needs_building(request.force)
    if left_out := len(dataset.select("train")) - len(train):
        say(f"Leaving out {left_out:,} training rows that have no mediator.")

    def train_fold(fold: int, trainer: Trainer) -> Save:
        held_out = fold_of == fold
        own = train[~held_out] if options.cross_fit else train
        # The teacher is handed its own rows only, so not even its scaling can have seen the rows that it labels.
        values, labels, everyone = (
            dataset.mediators(own, view),
            dataset.rows["label"].to_numpy()[own],
            np.arange(len(own)),
        )
        network = trainer.classifier(values, everyone, len(dataset.classes))
        trainer.fit(
            network, (SquaredError if options.loss == "mse" else CrossEntropy)(labels), values, everyone, NO_ROWS
        )

        def save(draft: Path) -> dict[str, Any]:
            network.save(draft)
            labelled = np.concatenate([train[held_out], val])
            logits = network.map(dataset.mediators(labelled, view), trainer.compute).numpy()
            table = pd.DataFrame(logits, columns=folds.logit_columns(dataset.classes))
            table.insert(0, "id", dataset.rows["id"].to_numpy()[labelled])
            table.insert(1, "fold", np.repeat([fold, folds.VALIDATION_FOLD], [int(held_out.sum()), len(val)]))
            table.to_parquet(draft / folds.LOGITS_FILE)
            return {"teacher": teacher, "train_rows": len(own), "parameters": network.parameter_count}

        return save

    compute = request.compute(settings)
    for fold in range(count) if options.fold is None else [options.fold]:
        artifact = Artifact(folder / f"fold-{fold}", "teacher", common | {"fold": fold}, inputs)
        if not artifact.needs_building(request.force):
            say(f"{artifact.path} is up to date.")
            continue
        say(f"Teacher {name!r}, fold {fold} of 0-{count - 1}.")
        kept = artifact.kept_in(dataset.shared) if dataset.shared else artifact
        build_by_training(kept, settings, compute, request.force, partial(train_fold, fold))
        if dataset.shared and is_lead():
            artifact.link_to(kept.path)
    # Only now, so that a command that fails has cost nothing.
    for fold, artifact in on_disk.items():
        if fold >= count and is_lead() and has_manifest(artifact.path):
            artifact.remove()
    done = [path for path in finished_in(folder) if read_manifest(path, "teacher").details["teacher"] == teacher]
    if len(done) == count and is_lead():
        for line in describe_quality(assemble(request.workspace, name, dataset), dataset):
            say(line)


def teacher_logits(
    workspace: Workspace, name: str, dataset: Dataset, positions: np.ndarray, compute: Compute
) -> np.ndarray:
    """The mean of the folds' logits [N, classes], for rows that have a mediator and that no fold trained on."""
    teacher = folds.open_teacher(workspace, name, dataset)
    mediators = dataset.mediators(positions, teacher.view)
    return np.mean([load_model(fold).logits(mediators, compute) for fold in teacher.folds], axis=0)


def _checked(options: TeachOptions, dataset: Dataset) -> tuple[int, View]:
    if options.folds and not options.cross_fit:
        raise UserError("--no-cross-fit trains one teacher on all rows, so it takes no --folds.")
    count = (options.folds or DEFAULT_FOLDS) if options.cross_fit else 1
    if options.fold is not None and options.fold >= count:
        raise UserError(f"--fold counts from 0 to {count - 1}, so there is no fold {options.fold}.")
    if options.view and not dataset.shows_object("object"):
        raise UserError("--view applies when the mediator is a mask of an image input: leave it out.")
    return count, options.view or "object"


def _folds_on_disk(teacher: Artifact) -> dict[int, Artifact]:
    """What this teacher's folds would be, in the places where there are folds already."""
    numbers = [path.name.removeprefix("fold-") for path in finished_in(teacher.path)]
    return {
        fold: replace(teacher, path=teacher.path / f"fold-{fold}", settings=teacher.settings | {"fold": fold})
        for fold in map(int, filter(str.isdecimal, numbers))
    }
