"""Which runs are scored on which test rows, and their probabilities, computed once and kept in the workspace."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.graph import Graph, run_status
from tipmi_cli.errors import Failure, UserError
from tipmi_cli.evaluation.measures import ScoredRun
from tipmi_cli.evaluation.shifts import paintings
from tipmi_cli.methods.runs import SEEN_FILE, Run, read_run
from tipmi_cli.methods.soft_labels import VALIDATION_FOLD, fold_logits, logit_columns, mean_logits
from tipmi_cli.modalities.squares import fit_of
from tipmi_cli.modalities.values import Values
from tipmi_cli.models.compute import choose_compute
from tipmi_cli.progress import track
from tipmi_cli.spec import ComputeSpec
from tipmi_cli.store.manifest import has_manifest, is_whole
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.store.writing import replacing
from tipmi_cli.tables.cells import value_key
from tipmi_cli.targets.kinds import target_of


class Scorer:
    """Scores lie outside `evaluation/`, which can be deleted: they outlive the weights that a study discards."""

    def __init__(self, workspace: Workspace, dataset: Dataset, spec: ComputeSpec, models: Collection[str] = ()) -> None:
        self.workspace = workspace
        self.dataset = dataset
        self.test = dataset.select("test")
        self.precision = spec.precision
        self.compute = choose_compute(spec.device, spec.precision, models)
        self._teachers: dict[str, dict[str, Any]] = {}

    def score(self, name: str, run: Run, positions: np.ndarray) -> ScoredRun:
        """`positions` are some of the test rows, in order."""
        with np.load(self.save(run)) as stored:
            kept = np.isin(self.test, positions)
            probabilities = stored["probabilities"][:, kept].reshape(-1, self.dataset.target.outputs)
            teacher = stored["teacher"][kept] if "teacher" in stored else None
            figure = float(stored.get("teacher_auroc", np.nan))
        return ScoredRun(name, run.manifest, probabilities, run.decide(probabilities), teacher, figure, run.threshold)

    @cached_property
    def _painted(self) -> list[Values]:
        return [self.dataset.inputs(self.test, setting) for setting in paintings(self.dataset.shortcuts)]

    def save(self, run: Run) -> Path:
        path = self.workspace.scores(run.path, self.dataset.fingerprint, self.precision)
        if not (path.is_file() and is_whole(path)):
            # Opened afresh, so that its weights leave the memory before the next run's are read.
            fresh = read_run(run.path, cached=True)
            probabilities = [
                fresh.target.link(fresh.logits_of(self.dataset, self.test, inputs, self.compute))
                for inputs in track(self._painted, f"Scoring {run.path.name}", len(self._painted))
            ]
            if not np.isfinite(np.stack(probabilities)).all():
                raise Failure(f"The run {run.path.name} gives scores that are not finite. Try --precision fp32.")
            with replacing(path) as draft:
                np.savez(draft, probabilities=probabilities, **self._teacher(run))
        return path

    def _teacher(self, run: Run) -> dict[str, Any]:
        """Nothing if the run had no teacher, or if that teacher is gone or belongs to another dataset."""
        name, home, dataset = run.manifest.details.get("teacher"), Workspace.around(run.path), self.dataset
        if not name or home is None or run.manifest.inputs["dataset"] != dataset.fingerprint:
            return {}
        key = run.manifest.details["teacher_fingerprint"]
        if key not in self._teachers and Graph(home).of_teacher(name).usable:
            folds = home.folds(name)
            probabilities = dataset.target.link(mean_logits(folds, dataset, self.test, self.compute))
            soft = fold_logits(folds, dataset).merge(dataset.rows[["id", "label", *dataset.outcome_columns]], on="id")
            soft = soft[soft["fold"] != VALIDATION_FOLD]
            scores = dataset.target.link(soft[logit_columns(dataset.target)].to_numpy())
            self._teachers[key] = {
                "teacher": probabilities,
                "teacher_auroc": dataset.target.figure(scores, dataset.target.outcomes(soft)),
            }
        return self._teachers.get(key, {})


def choose_runs(workspace: Workspace, names: Sequence[str]) -> tuple[dict[str, Run], list[str]]:
    """The named runs, or else all that are neither stale nor damaged; and the warnings about them all."""
    paths = list({path.resolve(): path for path in map(workspace.find_run, names)}.values()) or workspace.runs()
    if not paths:
        raise UserError(
            f"{workspace.root} has no finished runs. Train one with `tipmi distill` or `tipmi baseline l2`."
        )
    runs, warnings, refusals = {}, [], []
    counts = Counter(path.resolve().name for path in paths)
    for path in paths:
        status = run_status(path, path.resolve().name if counts[path.resolve().name] == 1 else str(path))
        if status.usable:
            runs[status.name] = read_run(path)
            warnings += status.findings()
        else:
            refusals.append(f"{status} Train it again with --force to use it.")
    if refusals and (names or not runs):
        raise UserError(" ".join(refusals))
    return runs, [*refusals, *warnings]


def unseen_rows(
    runs: dict[str, Run], dataset: Dataset, workspace: Workspace, distinct_groups: bool
) -> tuple[np.ndarray, list[str]]:
    """The test rows whose group no run has met, by its name or by a copy of an input; and a note on the rest."""
    positions, notes = dataset.select("test"), []
    copied, named = np.zeros((2, len(dataset.rows)), bool)
    for name, run in runs.items():
        if run.manifest.inputs["dataset"] == dataset.fingerprint:
            continue
        _check_match(name, run, dataset)
        digests = pd.read_parquet(run.path / SEEN_FILE)["input_digest"]
        copied |= dataset.examples["input_digest"].isin(digests) & dataset.distinctive
        if distinct_groups:
            continue
        home = (Workspace.around(run.path) or workspace).dataset
        if has_manifest(home) and (own := Dataset(home)).fingerprint == run.manifest.inputs["dataset"]:
            named |= _in_trained_groups(dataset, own)
        elif dataset.group_names is not None:
            notes.append(
                f"The run {name} is away from its workspace, so groups that it trained on cannot be recognised "
                "by name. If both datasets may hold the same patients, evaluate it there."
            )
    groups = dataset.rows["group"]
    by_input, seen = (groups.iloc[positions].isin(groups[met]).to_numpy() for met in (copied, copied | named))
    remedy = ""
    if (seen != by_input).any():
        remedy = " If equal group names stand for different patients, pass --distinct-groups."
    if seen.all():
        raise UserError(f"{dataset.path} has no test rows that the runs did not train on. Prepare other rows.{remedy}")
    if seen.any():
        notes.append(
            f"{seen.sum():,} of {len(seen):,} test rows are left out because a run trained or validated on their input "
            f"or on their group.{remedy}"
        )
    return positions[~seen], notes


def _in_trained_groups(dataset: Dataset, trained: Dataset) -> np.ndarray:
    """Where only one of the two has groups, the other may have their column as a spare one."""
    names = []
    for one, other in ((dataset, trained), (trained, dataset)):
        column = str(other.manifest.settings.get("group")).casefold()
        spare = next((one.column(name) for name in one.columns if name.casefold() == column), None)
        if (found := spare if one.group_names is None else one.group_names) is None:
            return np.zeros(len(dataset.rows), bool)
        names.append(found.map(value_key))
    return names[0].isin(set(names[1][trained.rows["split"] != "test"]) - {""}).to_numpy()


def _check_match(name: str, run: Run, dataset: Dataset) -> None:
    own, theirs = (_form(details) for details in (run.manifest.details, dataset.manifest.details))
    for key in own:
        if own[key] != theirs[key]:
            raise UserError(
                f"The run {name} does not fit {dataset.path}: it has {key} {own[key]}, and the dataset has "
                f"{theirs[key]}. Prepare it like the run's own, with the same --positive, --size, --fit and --input."
            )
    trained, tested = (it["preprocessing"].get("scale") for it in (run.manifest.details["input"], dataset.input))
    if trained and tested and trained != tested:
        raise UserError(
            f"The run {name} does not fit {dataset.path}: their deep images are on different scales. "
            f"Prepare the dataset with --scale={trained[0]:g},{trained[1]:g}."
        )


def _form(details: dict[str, Any]) -> dict[str, Any]:
    """What a run and a dataset must agree on. Letter case differs between sites' tables and changes nothing."""
    preprocessing = details["input"]["preprocessing"]
    return {
        "the target": (target := target_of(details)).kind,
        "the classes" if target.has_classes else "the outputs": target.form,
        "the input kind": details["input"]["kind"],
        "the image size": preprocessing.get("size"),
        "--fit": fit_of(preprocessing),
        "the columns": [name.casefold() for name in preprocessing.get("names", [])],
    }
