"""From a method and a request to a finished run: the rows it may see, its identity, its threshold and its record."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from tipmi_cli.artifacts.artifact import Artifact
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import UserError
from tipmi_cli.methods.building import Save, build_by_training
from tipmi_cli.methods.request import Request, identity
from tipmi_cli.methods.runs import Model, Run, decide, load_run, softmax
from tipmi_cli.methods.training_data import TrainingData, number_cells, task_of, training_data, training_positions
from tipmi_cli.metrics.auroc import balanced_auroc
from tipmi_cli.metrics.ranking import macro_auroc
from tipmi_cli.metrics.thresholds import choose_offsets, choose_threshold
from tipmi_cli.progress import say
from tipmi_cli.training.settings import Options, Settings
from tipmi_cli.training.trainer import Trainer

SEEN_FILE = "seen.parquet"
"""Digests of the inputs that a run trained or validated on, so that `evaluate --dataset` can leave them out."""


class RunOptions(Options):
    sensitivity: float | None = Field(None, gt=0, le=1)


class BaselineOptions(RunOptions):
    rows: Literal["all", "with-mediator"] = "all"


def _slots(value: str | list[str]) -> list[str]:
    return sorted({str(part).strip().lower() for part in (value.split(",") if isinstance(value, str) else value)})


class KnownOptions(BaselineOptions):
    """For the methods that are told some shortcuts' labels."""

    known: Annotated[list[Literal["v1", "v2"]], BeforeValidator(_slots)] = Field(["v1"], min_length=1)


@dataclass(frozen=True)
class Trained:
    model: Model
    details: dict[str, Any] = field(default_factory=dict)
    val_logits: np.ndarray | None = None
    """Out-of-fold logits of the validation rows, from a method that fitted its model to them."""


@dataclass(frozen=True)
class Method:
    name: str
    options: type[RunOptions]
    train: Callable[..., Trained]
    """Takes the `TrainingData`, a `Trainer`, the options and, with `from_l2`, a trained L2 classifier."""
    sees_mediators: bool = False
    from_l2: bool = False
    adjust: Callable[[dict[str, Any]], dict[str, Any]] = lambda recipe: {}
    """The method's own defaults, given the recipe's."""


@dataclass(frozen=True)
class Plan:
    """A run that is resolved and checked, but not yet trained."""

    method: Method
    dataset: Dataset
    settings: Settings
    options: RunOptions
    positions: tuple[np.ndarray, np.ndarray]
    artifact: Artifact

    def data(self) -> TrainingData:
        known = getattr(self.options, "known", [])
        return training_data(self.dataset, *self.positions, known, self.method.sees_mediators)


def plan_run(
    method: Method,
    request: Request,
    dataset: Dataset,
    usable: np.ndarray | None = None,
    inputs: dict[str, str] | None = None,
) -> Plan:
    """`usable` marks the rows that may train; `inputs` are the fingerprints of what is used besides the dataset."""
    options = request.options(method.options, method.name)
    for slot in getattr(options, "known", []):
        if slot not in dataset.slots:
            raise UserError(
                f"{method.name} needs the labels of the shortcut {slot}, and the dataset has none. "
                "Prepare it with --shortcut-column or --shortcuts."
            )
    if options.sensitivity is not None and len(dataset.classes) != 2:
        raise UserError("--sensitivity sets a threshold between two classes, and the dataset has more.")
    if usable is None and (method.sees_mediators or getattr(options, "rows", "all") == "with-mediator"):
        usable = dataset.rows["has_mediator"].to_numpy() if dataset.mediator_kind else None
    train, val = training_positions(dataset, usable)
    task = task_of(dataset, dataset.inputs(train[:1]), len(train))
    recipe = request.recipe(dataset, task)
    settings = request.settings(recipe | method.adjust(recipe), task.kind == "text", method.name)
    artifact = Artifact(
        request.workspace.run(request.name(method.name)),
        "run",
        {"method": method.name} | identity(settings, options),
        {"dataset": dataset.fingerprint} | (inputs or {}),
    )
    return Plan(method, dataset, settings, options, (train, val), artifact)


def train_run(
    plan: Plan,
    request: Request,
    extra: Callable[[TrainingData, Trainer], Any] | None = None,
    origin: dict[str, Any] | None = None,
) -> Run:
    """`extra` makes a fourth argument for the method, such as its soft labels; `origin` says where it came from."""
    artifact, dataset, compute = plan.artifact, plan.dataset, request.compute(plan.settings)
    if not artifact.needs_building(request.force):
        say(f"{artifact.path} is up to date.")
        return load_run(artifact.path)
    if left_out := len(dataset.select("train")) - len(plan.positions[0]):
        say(f"Leaving out {left_out:,} training rows that have no mediator.")

    def train(trainer: Trainer) -> Save:
        data = plan.data()
        trained = plan.method.train(data, trainer, plan.options, *([extra(data, trainer)] if extra else []))

        def save(folder: Path) -> dict[str, Any]:
            trained.model.save(folder)
            dataset.examples[["input_digest"]].iloc[np.concatenate(plan.positions)].to_parquet(
                folder / SEEN_FILE, index=False
            )
            if (logits := trained.val_logits) is None:
                logits = trained.model.logits(data.inputs.subset(data.val), compute)
            return {
                "method": plan.method.name,
                "classes": dataset.classes,
                "input": dataset.input,
                "parameters": trained.model.parameter_count,
                "train_rows": len(data.train),
                "teacher": None,
                **_validation(logits, data, plan),
                **(origin or {}),
                **trained.details,
            }

        return save

    build_by_training(artifact, plan.settings, compute, request.force, train)
    run = load_run(artifact.path)
    say(f"Wrote {run.path}. Validation AUROC, shortcuts included: {run.manifest.details['validation']['auroc']:.3f}.")
    return run


def _validation(logits: np.ndarray, data: TrainingData, plan: Plan) -> dict[str, Any]:
    """Worst-group accuracy is over the groups that the method knows: just the classes, if it knows no shortcut.

    The balanced AUROC reads every shortcut, known or not. It is there for a study's selection, and alters no run.
    """
    labels, probabilities, binary = data.labels[data.val], softmax(logits), data.classes == 2
    threshold = choose_threshold(probabilities[:, 1], labels, plan.options.sensitivity) if binary else None
    offsets = None if binary else choose_offsets(logits, labels, data.labels[data.train])
    accuracies = pd.Series(decide(probabilities, threshold, offsets) == labels).groupby(data.cells[data.val]).mean()
    shortcuts = plan.dataset.rows[list(plan.dataset.slots)].to_numpy()[plan.positions[1]]
    figures = {
        "auroc": macro_auroc(probabilities, labels),
        "worst_group_accuracy": float(accuracies.min()),
        "balanced_auroc": balanced_auroc(probabilities, labels, number_cells(shortcuts)) if shortcuts.size else None,
    }
    return {"threshold": threshold, "offsets": offsets, "validation": figures}
