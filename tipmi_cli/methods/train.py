"""From a spec to a finished run: resolve, load, train, validate, save."""

import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.graph import Graph
from tipmi_cli.errors import UserError
from tipmi_cli.methods.method import Trained, TrainingData, find_method, number_cells, training_positions
from tipmi_cli.methods.runs import SEEN_FILE, Model, Run, read_run
from tipmi_cli.methods.soft_labels import SoftLabels, assemble, choose_teacher, from_labels, read_soft_labels
from tipmi_cli.methods.specs import DistillSpec, RunSpec
from tipmi_cli.models.base import Classifier
from tipmi_cli.models.compute import Compute, choose_compute
from tipmi_cli.progress import is_lead, say
from tipmi_cli.store.artifact import Artifact
from tipmi_cli.store.manifest import MANIFEST_FILE, foreign_files, relative_files
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.targets.base import METRICS
from tipmi_cli.training.recipes import Shape, for_gpu, reasons
from tipmi_cli.training.trainer import identity, train_artifact

VALIDATION_FILE = "validation.npy"
"""A method's own logits for the validation rows, kept so that the threshold can be chosen again."""


def train(spec: RunSpec) -> Run:
    return train_run(spec.method_name, spec, Graph(Workspace(spec.work)).open_dataset())


def distill(spec: DistillSpec) -> Run:
    graph = Graph(Workspace(spec.work))
    dataset = graph.open_dataset()
    if spec.soft_labels is None and dataset.mediator is None and spec.plus and not spec.teacher:
        say((soft := from_labels(dataset)).findings[0])
    elif spec.soft_labels is None:
        soft = assemble(graph, name := choose_teacher(graph.workspace, spec.teacher))
        graph.of_teacher(name).show()
    else:
        soft = read_soft_labels(spec.soft_labels, dataset)
        say("\n".join(soft.findings))
    name = spec.method_name + "-nc" * (not soft.cross_fitted)
    return train_run(name.replace("plus-nc", "plus"), spec.filled({"name": name}), dataset, soft)


def train_run(name: str, spec: RunSpec, dataset: Dataset, soft: SoftLabels | None = None) -> Run:
    method, workspace = find_method(name), Workspace(spec.work)
    if spec.sensitivity is not None and not dataset.target.has_threshold:
        raise UserError(
            f"--sensitivity sets a threshold between two classes, and the target is not such. {dataset.target}."
        )
    if not (method.any_target or dataset.target.has_classes):
        raise UserError(
            f"{name} is defined for one class or grade in each row, so it has no meaning here. {dataset.target}. "
            "Compare with `baseline l2` or `baseline sd`."
        )
    usable = None if soft is None or spec.given.get("plus") else soft.present
    if method.mediators == "any" or spec.given.get("rows") == "with-mediator":
        usable = dataset.with_mediator
    train, val = training_positions(dataset, usable), dataset.select("val")
    if soft is not None:
        training_positions(dataset, soft.present)
    shape = Shape.of(dataset, len(train), for_gpu(spec, [workspace.run(spec.name or name)], "run"))
    given, (spec, models) = spec, method.resolve(spec, shape)
    names = spec.given.get("known", ())
    # A baseline needs whole groups, which only a shortcut makes. A student takes any column.
    known = sorted(set(map(dataset.shortcut_column, names))) if soft is None else []
    columns = {} if soft is None else {it.name: it for it in map(dataset.described, names)}
    spec = spec.changed(known=known or sorted(columns) or None)
    inputs = {"dataset": dataset.fingerprint} | ({} if soft is None else {"soft_labels": soft.digest})
    artifact = Artifact(workspace.run(spec.name or name), "run", _settings(name, spec), inputs)

    positions = np.concatenate([train, val])
    rows = dataset.rows.iloc[positions]
    twin = _finished_like(artifact, workspace, other_threshold=True)
    in_place = twin is not None and twin.path == artifact.path
    if not in_place and artifact.is_up_to_date(spec.force):
        return read_run(artifact.path)
    data = TrainingData(
        inputs=dataset.inputs(positions),
        labels=rows["label"].to_numpy(np.int64),
        outcomes=dataset.outcomes[positions],
        target=dataset.target,
        groups=rows["group"].to_numpy(),
        train=np.arange(len(train)),
        val=np.arange(len(train), len(positions)),
        known=rows[known].to_numpy(np.int64),
        shape=shape,
        has_mediator=dataset.has_part()[positions],
        mediators=dataset.marks(positions) if method.mediators == "masks" else None,
    )
    if method.mediators == "any":
        roles = dataset.mediator_kinds
        parts = [(dataset.mediators(positions, "silhouette", it), dataset.has_part(it)[positions]) for it in roles]
        data = replace(data, mediators=parts[0][0], mediator_parts=parts, has_mediator=dataset.with_mediator[positions])
    if twin is not None:
        say(f"Only the threshold differs from {twin.path}, so nothing is trained.")
        if is_lead():
            artifact.build(partial(_copy_with_threshold, twin, spec, dataset, data), spec.force or in_place)
        return read_run(artifact.path if is_lead() else twin.path)
    if left_out := len(dataset.select("train")) - len(train):
        say(f"Leaving out {left_out:,} training rows that have no mediator.")
    if soft is not None:
        shortcuts = pd.DataFrame(columns, dataset.rows.index)[sorted(columns)].iloc[positions].reset_index(drop=True)
        data = replace(data, soft_labels=soft.logits[positions], shortcuts=shortcuts)
    if method.from_l2:
        data = replace(data, l2_model=_l2_model(given, artifact, shape))

    def save(trained: Trained, compute: Compute, folder: Path) -> dict[str, Any]:
        trained.model.save(folder)
        dataset.examples[["input_digest"]].iloc[positions].to_parquet(folder / SEEN_FILE, index=False)
        if trained.val_logits is not None:
            np.save(folder / VALIDATION_FILE, trained.val_logits)
        return {
            "method": name,
            **dataset.target.details,
            "input": dataset.input | {"columns": dataset.manifest.settings.get("input")},
            "parameters": trained.model.parameter_count,
            "train_rows": len(train),
            "teacher": None,
            **_validate(trained.model, folder, compute, spec, dataset, data),
            **({} if soft is None else soft.origin | {"warnings": soft.warnings}),
            **trained.details,
        }

    for reason in reasons(given.changed(tune=spec.tune) if method.whole else given, spec, shape):
        say(reason)
    train_artifact(artifact, artifact.path.name, spec, models, lambda trainer: method.train(data, trainer, spec), save)
    run = read_run(artifact.path)
    figure = run.manifest.details["validation"][metric := run.target.metric]
    say(f"Wrote {run.path}. Validation {METRICS[metric]}, shortcuts included: {figure:.3f}.")
    return run


def _settings(name: str, spec: RunSpec) -> dict[str, Any]:
    options = find_method(name).options
    return {"method": name} | identity(spec, without=spec.idle(options), defaults=options)


def _finished_like(artifact: Artifact, workspace: Workspace, other_threshold: bool = False) -> Run | None:
    """A sound run with the weights that `artifact` would have, itself if possible."""
    for path in sorted(workspace.runs(), key=lambda path: path != artifact.path):
        with suppress(UserError):
            run = read_run(path, cached=True)
            sensitivity = run.manifest.settings["sensitivity"]
            same = replace(artifact, path=path, settings=artifact.settings | {"sensitivity": sensitivity})
            wanted = not other_threshold or sensitivity != artifact.settings["sensitivity"]
            if wanted and run.manifest.fingerprint == same.fingerprint and same.is_finished(force=True):
                return run
    return None


def _l2_model(spec: RunSpec, artifact: Artifact, shape: Shape) -> Classifier | None:
    """An `l2` run with the same settings is the very model that would be trained here."""
    l2 = find_method("l2")
    shared = {name: value for name, value in spec.given.items() if name in (*RunSpec.model_fields, *l2.options)}
    settings = _settings("l2", l2.resolve(spec.parse(shared | {"method": "l2"}), shape)[0])
    if (run := _finished_like(replace(artifact, settings=settings), Workspace(spec.work))) is None:
        return None
    say(f"Starting from the L2 model in {run.path}.")
    return run.model.classifier


def _copy_with_threshold(
    twin: Run, spec: RunSpec, dataset: Dataset, data: TrainingData, folder: Path, _scratch: Path
) -> dict[str, Any]:
    foreign = foreign_files(twin.path, twin.manifest.details.get("files"))
    for file in set(relative_files(twin.path)) - {*foreign, MANIFEST_FILE}:
        (folder / file).parent.mkdir(exist_ok=True)
        shutil.copyfile(twin.path / file, folder / file)
    compute = choose_compute(spec.device, spec.precision)
    return twin.manifest.details | _validate(twin.model, folder, compute, spec, dataset, data)


def _validate(
    model: Model, folder: Path, compute: Compute, spec: RunSpec, dataset: Dataset, data: TrainingData
) -> dict[str, Any]:
    """Worst-group accuracy is over the groups that the method knows: just the classes, if it knows no shortcut.

    The balanced figure reads every shortcut, known or not. It is there for a study's selection, and alters no run.
    """
    own = folder / VALIDATION_FILE
    logits = np.load(own) if own.is_file() else model.logits(data.inputs.subset(data.val), compute)
    target, outcomes, scores = data.target, data.outcomes[data.val], data.target.link(logits)
    decision = target.choose_decision(logits, outcomes, data.outcomes[data.train], spec.sensitivity)
    predicted, shortcuts = target.decide(scores, decision), dataset.rows[list(dataset.shortcuts)].to_numpy()
    figures: dict[str, Any] = {
        target.metric: target.measure(scores, predicted, outcomes, np.ones((len(scores), 1))).item()
    }
    figures["worst_group_accuracy"] = figures[f"balanced_{target.metric}"] = None
    if target.has_classes:
        figures["worst_group_accuracy"] = float(
            pd.Series(predicted == outcomes).groupby(data.cells[data.val]).mean().min()
        )
    if shortcuts.size:
        settings = number_cells(shortcuts[dataset.select("val")])
        figures[f"balanced_{target.metric}"] = target.balanced(
            scores, predicted, data.labels[data.val], outcomes, settings
        )
    return decision | {"validation": figures}
