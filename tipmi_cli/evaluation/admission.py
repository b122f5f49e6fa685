"""Which runs may be scored on a dataset, and on which of its test rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.artifacts.manifest import Manifest, has_manifest, read_manifest
from tipmi_cli.artifacts.workspace import Workspace
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import UserError
from tipmi_cli.methods.method import SEEN_FILE
from tipmi_cli.methods.runs import why_stale


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path
    manifest: Manifest

    @property
    def home(self) -> Workspace | None:
        """The workspace that the run lies in, unless its folder was copied out."""
        workspace = Workspace(self.path.absolute().parent.parent)
        return workspace if self.path.absolute().parent.name == "runs" and has_manifest(workspace.dataset) else None


def admit_runs(workspace: Workspace, names: Sequence[str | Path]) -> tuple[list[Entry], list[str]]:
    """The named runs, or else all that are not stale; and a note for each one left out."""
    paths = [workspace.find_run(str(name)) for name in names] or workspace.runs()
    paths = list({path.resolve(): path for path in paths}.values())
    if not paths:
        raise UserError(
            f"{workspace.root} has no finished runs. Train one with `tipmi distill` or `tipmi baseline l2`."
        )
    entries, notes = [], []
    for path in paths:
        alone = sum(other.resolve().name == path.resolve().name for other in paths) == 1
        entry = Entry(path.resolve().name if alone else str(path), path, read_manifest(path, "run"))
        if entry.home and (reason := why_stale(entry.manifest, entry.home)):
            notes.append(f"The run {entry.name} is stale: {reason}. Train it again with --force to evaluate it.")
        else:
            entries.append(entry)
    if notes and (names or not entries):
        raise UserError(" ".join(notes))
    return entries, notes


def admit_rows(entries: list[Entry], dataset: Dataset) -> tuple[np.ndarray, list[str]]:
    """The test rows whose group holds no input that a run has seen; and a note on the rest."""
    positions, notes = dataset.select("test"), []
    seen = np.zeros(len(positions), bool)
    for entry in entries:
        if entry.manifest.inputs["dataset"] == dataset.fingerprint:
            continue
        _check_match(entry, dataset)
        trained_on = dataset.examples["input_digest"].isin(pd.read_parquet(entry.path / SEEN_FILE)["input_digest"])
        seen |= dataset.rows["group"].iloc[positions].isin(dataset.rows["group"][trained_on]).to_numpy()
    if seen.all():
        raise UserError(f"{dataset.path} has no test rows that the runs did not train on. Prepare it with other rows.")
    if seen.any():
        notes.append(
            f"{seen.sum():,} of {len(seen):,} test rows are left out because a run trained or validated on their input "
            "or on another of their group."
        )
    return positions[~seen], notes


def _check_match(entry: Entry, dataset: Dataset) -> None:
    own, theirs = (_form(details) for details in (entry.manifest.details, dataset.manifest.details))
    for key in own:
        if own[key] != theirs[key]:
            raise UserError(
                f"The run {entry.name} does not fit {dataset.path}: it has {key} {own[key]}, and the dataset has "
                f"{theirs[key]}. Prepare the dataset like the run's own, with the same --positive, --size and --input."
            )


def _form(details: dict[str, Any]) -> dict[str, Any]:
    """What a run and a dataset must agree on. Letter case differs between sites' tables and changes nothing."""
    preprocessing = details["input"]["preprocessing"]
    return {
        "the classes": [name.casefold() for name in details["classes"]],
        "the input kind": details["input"]["kind"],
        "the image size": preprocessing.get("size"),
        "the columns": [name.casefold() for name in preprocessing.get("names", [])],
    }
