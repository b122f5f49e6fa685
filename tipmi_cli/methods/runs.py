"""A finished run: all that is needed to score inputs, from its folder alone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tipmi_cli.artifacts.fingerprints import file_digest
from tipmi_cli.artifacts.manifest import Manifest, has_manifest, read_manifest
from tipmi_cli.artifacts.workspace import Workspace, finished_in
from tipmi_cli.data.values import Values
from tipmi_cli.models.base import Classifier
from tipmi_cli.models.bottlenecks import MediatorModel
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.factory import load_network

MEDIATOR_FOLDER = "mediator"


@dataclass(frozen=True)
class Model:
    """A classifier of inputs or, in an MBM, of what the mediator model makes of them."""

    classifier: Classifier
    mediator_model: MediatorModel | None = None

    def logits(self, values: Values, compute: Compute) -> np.ndarray:
        if self.mediator_model is not None:
            values = self.mediator_model.translate(values, compute)
        return self.classifier.map(values, compute).numpy()

    @property
    def parameter_count(self) -> int:
        return self.classifier.parameter_count + (self.mediator_model.parameter_count if self.mediator_model else 0)

    def save(self, folder: Path) -> None:
        self.classifier.save(folder)
        if self.mediator_model is not None:
            self.mediator_model.save(folder / MEDIATOR_FOLDER)


def load_model(folder: Path) -> Model:
    classifier = load_network(folder)
    mediator_model = load_network(folder / MEDIATOR_FOLDER) if (folder / MEDIATOR_FOLDER).is_dir() else None
    assert isinstance(classifier, Classifier) and isinstance(mediator_model, MediatorModel | None)
    return Model(classifier, mediator_model)


def softmax(logits: np.ndarray) -> np.ndarray:
    """In float64, so that confident scores do not tie at 1."""
    raised = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    return raised / raised.sum(axis=1, keepdims=True)


def decide(probabilities: np.ndarray, threshold: float | None, offsets: list[float] | None = None) -> np.ndarray:
    """The predicted class: the second from `threshold` up, or the one with the highest log-probability plus offset."""
    if threshold is not None:
        return (probabilities[:, 1] >= threshold).astype(np.int64)
    return (probabilities * np.exp(offsets or 0)).argmax(axis=1)


@dataclass(frozen=True)
class Run:
    """The weights are read when first needed. `manifest.details["input"]` has the input's kind and preprocessing."""

    path: Path
    manifest: Manifest

    @cached_property
    def model(self) -> Model:
        return load_model(self.path)

    @property
    def classes(self) -> list[str]:
        return self.manifest.details["classes"]

    @property
    def threshold(self) -> float | None:
        return self.manifest.details["threshold"]

    @property
    def offsets(self) -> list[float] | None:
        return self.manifest.details.get("offsets")

    def logits(self, values: Values, compute: Compute) -> np.ndarray:
        return self.model.logits(values, compute)

    def probabilities(self, values: Values, compute: Compute) -> np.ndarray:
        return softmax(self.logits(values, compute))


def load_run(path: Path) -> Run:
    return Run(path, read_manifest(path, "run"))


def why_stale(manifest: Manifest, workspace: Workspace) -> str | None:
    """Follows a run back through its soft labels and teacher to the dataset. What was deleted has not changed."""
    dataset = workspace.dataset
    if has_manifest(dataset) and read_manifest(dataset, "dataset").fingerprint != manifest.inputs["dataset"]:
        return "the dataset has changed since it was trained"
    if teacher := manifest.details.get("teacher"):
        for fold in finished_in(workspace.teacher(teacher)):
            if read_manifest(fold, "teacher").details["teacher"] != manifest.details["teacher_fingerprint"]:
                return f"its teacher {teacher!r} has changed since it was trained"
    if file := manifest.details.get("soft_labels_file"):
        path = Path(file["path"])
        if path.is_file() and file_digest(path) != file["digest"]:
            return f"its soft labels in {path} have changed since it was trained"
    return None
