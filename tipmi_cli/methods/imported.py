"""A run that `tipmi import` made: a model from elsewhere, or only its scores."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.values import Values
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.imported import Foreign, batches_of, open_foreign
from tipmi_cli.progress import say
from tipmi_cli.tables.files import locate
from tipmi_cli.targets.kinds import target_of

METHOD = "imported"
MODEL_FOLDER, SCORES_FILE = "model", "scores.parquet"


@dataclass(frozen=True)
class Imported:
    path: Path
    details: dict[str, Any]
    """The run's, with `input`, `pixels`, `order` (each class's output) and `are_probabilities`."""

    @property
    def has_model(self) -> bool:
        return (self.path / MODEL_FOLDER).is_dir()

    @cached_property
    def model(self) -> Foreign:
        return open_foreign(self.path / MODEL_FOLDER, self.details["input"], self.details["pixels"])

    def outputs(self, values: Values, compute: Compute, originals: list[Path] | None = None) -> np.ndarray:
        return self.model.outputs(batches_of(values, originals), len(values), compute)

    def logits(self, values: Values, compute: Compute, originals: list[Path] | None = None) -> np.ndarray:
        outputs = self.outputs(values, compute, originals)
        return target_of(self.details).from_outputs(outputs, self.details["are_probabilities"])[
            :, self.details["order"]
        ]

    def logits_of(self, dataset: Dataset, positions: np.ndarray, values: Values, compute: Compute) -> np.ndarray:
        """`values` are those rows' inputs."""
        if self.has_model:
            return self.logits(values, compute, originals_of(dataset, positions))
        table, ids = pd.read_parquet(self.path / SCORES_FILE), dataset.rows["id"].iloc[positions]
        if table.attrs["dataset"] != dataset.fingerprint:
            raise UserError(f"The run {self.path.name} is a table of another dataset's scores. Import this one's.")
        if len(lacking := ids[~ids.isin(table.index)]):
            split = dataset.rows["split"].iloc[positions[0]]
            raise UserError(
                f"The run {self.path.name} has no scores for the {split} rows ({some(lacking)}). Import a table that "
                f"has them{', or pass --on test to audit' * (split == 'val')}."
            )
        return table.loc[ids].to_numpy()


def originals_of(dataset: Dataset, positions: np.ndarray) -> list[Path] | None:
    """The image files, if they are what the rows show."""
    if "input_file" not in dataset.examples or any(it.injected for it in dataset.shortcuts.values()):
        return None
    if dataset.input["preprocessing"].get("scale"):
        return None
    files = locate(dataset.examples["input_file"].iloc[positions], Path())
    if not all(file.is_file() for file in files):
        say("Warning: Some image files have moved, so the imported model sees the dataset's square copies instead.")
        return None
    return files
