"""A finished run: all that is needed to score inputs, from its folder alone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.methods.imported import METHOD, Imported
from tipmi_cli.modalities.values import Values
from tipmi_cli.models.base import Classifier
from tipmi_cli.models.bottlenecks import MediatorModel
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.factory import load_network
from tipmi_cli.store.manifest import Manifest, read_manifest
from tipmi_cli.targets.base import Target
from tipmi_cli.targets.kinds import target_of

MEDIATOR_FOLDER = "mediator"
SEEN_FILE = "seen.parquet"
"""Digests of the inputs that a run trained or validated on, so that `evaluate --dataset` can leave them out."""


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


def load_model(folder: Path, cached: bool = False) -> Model:
    classifier, inner = load_network(folder, cached), folder / MEDIATOR_FOLDER
    mediator_model = load_network(inner, cached) if inner.is_dir() else None
    assert isinstance(classifier, Classifier) and isinstance(mediator_model, MediatorModel | None)
    return Model(classifier, mediator_model)


@dataclass(frozen=True)
class Run:
    """The weights are read when first needed. `manifest.details["input"]` has the input's kind and preprocessing."""

    path: Path
    manifest: Manifest
    cached: bool = False
    """Whether to use the cache of features, which is for a workspace's rows and never for new inputs."""

    @cached_property
    def model(self) -> Model:
        return load_model(self.path, self.cached)

    @cached_property
    def imported(self) -> Imported | None:
        return Imported(self.path, self.manifest.details) if self.manifest.details["method"] == METHOD else None

    @cached_property
    def target(self) -> Target:
        return target_of(self.manifest.details)

    @property
    def threshold(self) -> float | list[float] | None:
        return self.manifest.details["threshold"]

    def logits(self, values: Values, compute: Compute) -> np.ndarray:
        return (self.imported or self.model).logits(values, compute)

    def logits_of(self, dataset: Dataset, positions: np.ndarray, values: Values, compute: Compute) -> np.ndarray:
        """For the inputs `values` of a dataset's rows, which an imported run looks up or reads from their files."""
        if self.imported:
            return self.imported.logits_of(dataset, positions, values, compute)
        return self.logits(values, compute)

    def probabilities(self, values: Values, compute: Compute) -> np.ndarray:
        return self.target.link(self.logits(values, compute))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return self.target.decide(probabilities, self.manifest.details)


def read_run(path: Path, cached: bool = False) -> Run:
    return Run(path, read_manifest(path, "run"), cached)
