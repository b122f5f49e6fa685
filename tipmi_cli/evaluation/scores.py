"""Each run's probabilities on the test rows, computed once and kept in the workspace."""

from pathlib import Path
from typing import Any

import numpy as np

from tipmi_cli.artifacts.atomic import replacing
from tipmi_cli.artifacts.contents import is_whole
from tipmi_cli.artifacts.fingerprints import file_digest
from tipmi_cli.artifacts.manifest import FILE_NAME, open_artifact
from tipmi_cli.artifacts.workspace import Workspace
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import Failure, UserError
from tipmi_cli.evaluation.admission import Entry
from tipmi_cli.evaluation.results import ScoredRun
from tipmi_cli.evaluation.units import paintings
from tipmi_cli.methods.folds import VALIDATION_FOLD, logit_columns, open_teacher
from tipmi_cli.methods.runs import decide, load_run, softmax
from tipmi_cli.methods.teach import teacher_logits
from tipmi_cli.metrics.ranking import macro_auroc
from tipmi_cli.progress import track
from tipmi_cli.training.compute import choose_compute


class Scorer:
    """Scores lie outside `evaluation/`, which can be deleted: they outlive the weights that a study discards."""

    def __init__(self, workspace: Workspace, dataset: Dataset, device: str = "auto", precision: str = "auto") -> None:
        self.folder = workspace.root / "scores"
        self.dataset = dataset
        self.test = dataset.select("test")
        self.precision = precision
        self.compute = choose_compute(device, precision)
        self._teachers: dict[str, dict[str, Any]] = {}

    def score(self, entry: Entry, positions: np.ndarray) -> ScoredRun:
        """`positions` are some of the test rows, in order."""
        with np.load(self.save(entry)) as stored:
            kept = np.isin(self.test, positions)
            probabilities = stored["probabilities"][:, kept].reshape(-1, len(self.dataset.classes))
            teacher = stored["teacher"][kept] if "teacher" in stored else None
            teacher_auroc = float(stored.get("teacher_auroc", np.nan))
        predicted = decide(probabilities, entry.manifest.details["threshold"], entry.manifest.details.get("offsets"))
        return ScoredRun(entry.name, entry.manifest, probabilities, predicted, teacher, teacher_auroc)

    def save(self, entry: Entry) -> Path:
        # The manifest's digest covers the run's fingerprint, and also tells a retrained run from its predecessor.
        path = self.folder / f"{file_digest(entry.path / FILE_NAME)}-{self.dataset.fingerprint}-{self.precision}.npz"
        if not (path.is_file() and is_whole(path)):
            open_artifact(entry.path, "run")
            run, settings = load_run(entry.path), paintings(self.dataset.slots)
            probabilities = [
                run.probabilities(self.dataset.inputs(self.test, setting), self.compute)
                for setting in track(settings, f"Scoring {entry.name}", len(settings))
            ]
            if not np.isfinite(np.stack(probabilities)).all():
                raise Failure(f"The run {entry.name} gives scores that are not finite. Try --precision fp32.")
            with replacing(path) as draft:
                np.savez(draft, probabilities=probabilities, **self._teacher(entry))
        return path

    def _teacher(self, entry: Entry) -> dict[str, Any]:
        """Nothing if the run had no teacher, or if that teacher is gone or belongs to another dataset."""
        name, home = entry.manifest.details.get("teacher"), entry.home
        if not name or home is None or entry.manifest.inputs["dataset"] != self.dataset.fingerprint:
            return {}
        try:
            teacher = open_teacher(home, name, self.dataset)
        except UserError:
            return {}
        if teacher.fingerprint not in self._teachers:
            rows, classes = self.dataset.rows, self.dataset.classes
            probabilities = np.full((len(self.test), len(classes)), np.nan)
            if (taught := rows["has_mediator"].to_numpy()[self.test]).any():
                probabilities[taught] = softmax(
                    teacher_logits(home, name, self.dataset, self.test[taught], self.compute)
                )
            soft = teacher.soft_labels().merge(rows[["id", "label"]], on="id")
            soft = soft[soft["fold"] != VALIDATION_FOLD]
            auroc = macro_auroc(softmax(soft[logit_columns(classes)].to_numpy()), soft["label"].to_numpy())
            self._teachers[teacher.fingerprint] = {"teacher": probabilities, "teacher_auroc": auroc}
        return self._teachers[teacher.fingerprint]
