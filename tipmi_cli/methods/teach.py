"""TIPMI's first step: teachers that predict the label from the mediator, cross-fitted over folds."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor
from torch.nn.functional import mse_loss, one_hot

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.graph import Graph
from tipmi_cli.data.splits import assign_folds
from tipmi_cli.errors import UserError
from tipmi_cli.methods.losses import LabelLoss
from tipmi_cli.methods.method import NO_ROWS, training_positions
from tipmi_cli.methods.soft_labels import LOGITS_FILE, VALIDATION_FOLD, assemble, logit_columns, part_folder
from tipmi_cli.methods.specs import TeachSpec
from tipmi_cli.modalities.values import Values
from tipmi_cli.models.base import Classifier
from tipmi_cli.models.compute import Compute
from tipmi_cli.notebook import html_view
from tipmi_cli.progress import followed_by, is_lead, say
from tipmi_cli.store.artifact import Artifact
from tipmi_cli.store.fingerprints import fingerprint
from tipmi_cli.store.manifest import has_manifest
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.training.recipes import Shape, for_gpu, reasons, recipe_for, refuse_unused
from tipmi_cli.training.trainer import FINAL, Trainer, identity, train_artifact


@dataclass(frozen=True)
class Teacher:
    name: str
    soft_labels: pd.DataFrame = field(repr=False)
    """`id`, `fold` and the logits. It is empty until every fold is finished."""
    findings: list[str]
    warnings: list[str]

    def _repr_html_(self) -> str:
        return html_view(f"Teacher {self.name}", self.soft_labels.head(), self.findings)


class SquaredError(LabelLoss):
    """Appendix E read literally: squared error between the probabilities and the one-hot label."""

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return mse_loss(outputs.softmax(1), one_hot(self.outcomes[rows], outputs.shape[1]).float())


def resolve_teacher(spec: TeachSpec, shape: Shape) -> TeachSpec:
    if spec.view and (shape.input, shape.mediator) != ("image", "mask"):
        raise UserError("--view applies when the mediator is a mask of an image input: leave it out.")
    recipe = recipe_for(spec, shape, "mediator")
    refuse_unused(spec, recipe, [recipe["model"]], shape.read_as("mediator"))
    return spec.filled(recipe)


def teach(spec: TeachSpec) -> Teacher:
    graph = Graph(workspace := Workspace(spec.work))
    dataset, name, count = graph.open_dataset(), spec.name or ("default" if spec.cross_fit else "nc"), spec.fold_count
    if spec.loss == "mse" and not dataset.target.has_classes:
        raise UserError("--loss mse is for classes and grades: leave it out.")
    train = training_positions(dataset, dataset.with_mediator)
    shape = Shape.of(dataset, len(train), for_gpu(spec, workspace.folds(name), "teacher"))
    given, spec = spec, resolve_teacher(spec, shape)
    fold_of = np.zeros(len(train), np.int64)
    if spec.cross_fit:
        fold_of = assign_folds(dataset.rows.iloc[train], dataset.target.required, count, spec.seed)
    view = (spec.view or "object") if dataset.has_masks else None
    settings = identity(spec) | {"folds": count, "fold": None, "view": view}
    inputs = dataset.teacher_inputs(view) or {}
    teacher = fingerprint(settings, inputs)

    def artifact_of(fold: int) -> Artifact:
        return Artifact(workspace.teacher(name) / f"fold-{fold}", "teacher", settings | {"fold": fold}, inputs)

    on_disk = [int(it) for path in workspace.folds(name) if (it := path.name.removeprefix("fold-")).isdecimal()]
    for fold in on_disk:
        artifact_of(fold).needs_building(spec.force)
    if left_out := len(dataset.select("train")) - len(train):
        say(f"Leaving out {left_out:,} training rows that have no mediator.")
    wanted = range(count) if spec.fold is None else [spec.fold]
    missing = [fold for fold in wanted if not artifact_of(fold).is_up_to_date(spec.force)]
    for reason in reasons(given, spec, shape, "mediator") if missing else ():
        say(reason)
    mediators = {
        role: dataset.mediators(np.arange(len(dataset.rows)), spec.view, role) for role in dataset.mediator_kinds
    }
    further = shape.further_recipes(spec.recipe)
    for left, fold in zip(reversed(range(len(missing))), missing, strict=True):
        artifact = artifact_of(fold)
        say(f"Teacher {name!r}, fold {fold} of 0-{count - 1}.")
        kept = artifact.kept_in(dataset.shared) if dataset.shared else artifact
        own, held_out = train[fold_of != fold] if spec.cross_fit else train, train[fold_of == fold]
        details = {"teacher": teacher, "train_rows": len(own)}
        save = partial(_save_fold, mediators, dataset, fold, held_out, details)
        fit = partial(_train_fold, mediators, dataset, own, spec, further)
        with followed_by(left):
            train_artifact(
                kept, f"teacher-{name}/fold-{fold}", spec, [spec.model, *(it["model"] for it in further)], fit, save
            )
        if dataset.shared and is_lead():
            artifact.link_to(kept.path)
    # Only now, so that a command that fails has cost nothing.
    for artifact in (artifact_of(fold) for fold in on_disk if fold >= count and is_lead()):
        if has_manifest(artifact.path):
            artifact.remove()
    if not (is_lead() and graph.of_teacher(name).usable):
        return Teacher(name, pd.DataFrame(), [], [])
    soft = assemble(graph, name)
    say("\n".join(soft.findings))
    return Teacher(name, pd.read_parquet(workspace.soft_labels(name)), soft.findings, soft.warnings)


def _train_fold(
    mediators: dict[str, Values],
    dataset: Dataset,
    train: np.ndarray,
    spec: TeachSpec,
    further: list[dict[str, Any]],
    trainer: Trainer,
) -> list[Classifier]:
    """One for each part of the mediator. It is handed its own rows only, so not even its scaling has seen the rest."""
    networks = []
    for (role, values), changes in zip(mediators.items(), [{}, *further], strict=True):
        if not len(rows := train[dataset.has_part(role)[train]]):
            raise UserError(
                f"Too few training rows have the {dataset.mediator_kinds[role]} of the mediator for each fold."
            )
        values, everyone, own = values.subset(rows), np.arange(len(rows)), trainer.using(**changes)
        objective = (SquaredError if spec.loss == "mse" else LabelLoss)(dataset.target, dataset.outcomes[rows])
        stage = f"model of the {dataset.mediator_kinds[role]}" if changes else FINAL
        network = own.classifier(values, everyone, dataset.target.outputs)
        networks.append(own.fit(network, objective, values, everyone, NO_ROWS, stage))
    return networks


def _save_fold(
    mediators: dict[str, Values],
    dataset: Dataset,
    fold: int,
    held_out: np.ndarray,
    details: dict[str, Any],
    networks: list[Classifier],
    compute: Compute,
    folder: Path,
) -> dict[str, Any]:
    val, tables = dataset.select("val", dataset.with_mediator), []
    labelled, folds = np.concatenate([held_out, val]), np.repeat([fold, VALIDATION_FOLD], [len(held_out), len(val)])
    for (role, values), network in zip(mediators.items(), networks, strict=True):
        network.save(part_folder(folder, role))
        logits = network.map(values.subset(labelled), compute).numpy()
        table = pd.DataFrame(logits, columns=logit_columns(dataset.target))
        table.insert(0, "id", dataset.rows["id"].to_numpy()[labelled])
        table.insert(1, "fold", folds)
        tables.append(table.assign(part=role)[dataset.has_part(role)[labelled]] if len(networks) > 1 else table)
    pd.concat(tables, ignore_index=True).to_parquet(folder / LOGITS_FILE)
    return details | {"parameters": sum(network.parameter_count for network in networks)}
