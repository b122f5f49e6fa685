"""Which runs may be scored on a dataset, and on which of its test rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.artifacts.manifest import Manifest, has_manifest, open_artifact, read_manifest
from tipmi_cli.artifacts.workspace import Workspace
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import UserError
from tipmi_cli.methods.method import SEEN_FILE
from tipmi_cli.methods.runs import why_stale
from tipmi_cli.sources.cells import value_key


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


def admit_rows(
    entries: list[Entry], dataset: Dataset, workspace: Workspace, distinct_groups: bool
) -> tuple[np.ndarray, list[str]]:
    """The test rows whose group no run has met, by its name or by a copy of an input; and a note on the rest."""
    positions, notes = dataset.select("test"), []
    copied, named = np.zeros((2, len(dataset.rows)), bool)
    for entry in entries:
        if entry.manifest.inputs["dataset"] == dataset.fingerprint:
            continue
        _check_match(entry, dataset)
        open_artifact(entry.path, "run")
        digests = pd.read_parquet(entry.path / SEEN_FILE)["input_digest"]
        copied |= dataset.examples["input_digest"].isin(digests) & dataset.distinctive
        if distinct_groups:
            continue
        home = (entry.home or workspace).dataset
        if has_manifest(home) and (own := Dataset(home)).fingerprint == entry.manifest.inputs["dataset"]:
            named |= _in_trained_groups(dataset, own)
        elif dataset.group_names is not None:
            notes.append(
                f"The run {entry.name} is away from its workspace, so groups that it trained on cannot be recognised "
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
