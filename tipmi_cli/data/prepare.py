"""Builds the dataset artifact from its three parts: the decoded source, the split and the shortcut draw."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.artifacts.artifact import Artifact
from tipmi_cli.artifacts.fingerprints import fingerprint
from tipmi_cli.artifacts.workspace import Workspace
from tipmi_cli.data import shortcuts as draws
from tipmi_cli.data import source_files
from tipmi_cli.data.copies import chain_groups, distinctive
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.examples import OBSERVED_PREFIX, Source, store_examples
from tipmi_cli.data.placements import place
from tipmi_cli.data.splits import assign_splits
from tipmi_cli.data.summary import describe_dataset
from tipmi_cli.errors import UserError, some
from tipmi_cli.progress import say

# Each use of chance has its own stream, so that other shortcuts leave the split as it was.
SPLIT_STREAM, VALUE_STREAM, PLACE_STREAM, SUBSAMPLE_STREAM, LEAK_STREAM = range(5)


def prepare(
    source: Source,
    work: Path,
    seed: int = 0,
    shortcuts: list[str] | None = None,
    correlations: list[float] | None = None,
    mediator_leak: float | None = None,
    shared: Path | None = None,
    force: bool = False,
) -> Dataset:
    names = list(source.shortcuts if shortcuts is None else shortcuts)
    given = correlations or []
    draws.check_request(names, given)
    if mediator_leak is not None and not (0 <= mediator_leak <= 1 and names):
        raise UserError("--mediator-leak is a probability, from 0 to 1, and needs an injected shortcut.")
    files = source_files.describe_files(source.files)
    inputs = {"source_files": fingerprint(files["digest"].tolist(), source.contents)}
    source_settings = {"source": source.name} | source.settings
    # Spelling out the default, or one value for each shortcut, asks for the same dataset.
    requested = given[:1] if len(set(given)) == 1 else given or [draws.DEFAULT_CORRELATION] * bool(names)
    settings = {"seed": seed, "shortcuts": names, "correlation": requested, "mediator_leak": mediator_leak}
    dataset = Artifact(Workspace(work).dataset, "dataset", source_settings | settings, inputs, elsewhere="--work")

    def decode(folder: Path, scratch: Path) -> dict[str, Any]:
        files.to_parquet(folder / source_files.FILE_NAME)
        return store_examples(source.decode(folder, scratch), folder)

    def make(folder: Path, scratch: Path) -> dict[str, Any]:
        # Beside the scratch folder, so that a refused shortcut setting does not cost the decoding.
        decoded = Artifact(scratch, "source", source_settings, inputs)
        decoded = decoded.kept_in(shared) if shared else replace(decoded, path=scratch.with_name(decoded.fingerprint))
        details = decoded.build(decode, force).details
        details = details | _write_rows(folder, decoded.path, details, seed, names, given, mediator_leak)
        if shared:
            (folder / "source").symlink_to(os.path.relpath(decoded.path.resolve(), dataset.path.resolve()))
        else:
            decoded.path.rename(folder / "source")
        details["parts"] |= {"source": decoded.fingerprint}
        return details | {"recipe": source.recipe, "public": source.public}

    if not dataset.needs_building(force):
        say(f"{dataset.path} is up to date.")
        return Dataset(dataset.path)
    dataset.build(make, force)
    prepared = Dataset(dataset.path)
    for line in describe_dataset(prepared):
        say(line)
    return prepared


def _write_rows(
    folder: Path,
    source: Path,
    details: dict[str, Any],
    seed: int,
    names: list[str],
    given: list[float],
    leak: float | None,
) -> dict[str, Any]:
    def stream(*keys: int) -> np.random.Generator:
        return np.random.default_rng([seed, *keys])

    examples = pd.read_parquet(source / "examples.parquet")
    _check_paintable(names, details, examples)
    rows = examples[["id", "split", "label", "group", "has_mediator", "scored"]].assign(example=examples.index)
    copies = examples["input_digest"].where(distinctive(details["input"]["kind"], examples, source))
    rows["group"] = chain_groups(rows["group"], copies)
    observed = [name for name in examples if name.startswith(OBSERVED_PREFIX)]
    rows["split"] = assign_splits(rows, examples[observed], details["classes"], stream(SPLIT_STREAM))
    split = fingerprint(rows["split"].tolist())

    correlations = draws.correlations_for(len(names), len(observed), given)
    shortcuts, targets = [], {}
    for index, (name, correlation) in enumerate(zip(names + observed, correlations, strict=True)):
        slot, own_name = draws.SLOTS[index], name.removeprefix(OBSERVED_PREFIX)
        if name in names and correlation is not None:
            rows[slot], values = draws.draw_values(rows, correlation, stream(VALUE_STREAM, index)), ["0", "1"]
        else:
            rows[slot], values = draws.code_observed(rows, examples[name], own_name)
            if correlation is not None:
                if len(values) > 2 or len(details["classes"]) > 2:
                    raise UserError(f"--correlation needs two classes and two values of {own_name!r}.")
                targets[slot] = correlation
        shortcuts.append(draws.Shortcut(own_name, name in names, correlation, values))
    if targets:
        rows = rows[draws.subsample(rows, targets, stream(SUBSAMPLE_STREAM))].reset_index(drop=True)
        say(f"Subsampling to the requested association keeps {len(rows):,} of {len(examples):,} rows.")
    if leak is not None:
        # Appendix F.5: a further measurement that equals v1 with probability `leak`.
        rows["leak"] = np.where(stream(LEAK_STREAM).random(len(rows)) < leak, rows["v1"], 1 - rows["v1"])

    placed = [name for name in names if draws.INJECTED[name] == "image" and name != "tint"]
    places: dict[str, Any] = {
        name: place(name, rows, source, stream(PLACE_STREAM, names.index(name))) for name in placed
    }
    np.savez(folder / "placements.npz", **places)
    rows.to_parquet(folder / "rows.parquet")
    draw = fingerprint(names, seed, [rows[name].tolist() for name in ("example", *draws.SLOTS) if name in rows])
    return {"shortcuts": [asdict(shortcut) for shortcut in shortcuts], "parts": {"split": split, "shortcuts": draw}}


def _check_paintable(names: list[str], details: dict[str, Any], examples: pd.DataFrame) -> None:
    if names and len(details["classes"]) != 2:
        raise UserError(
            f"Injected shortcuts need two classes, not {len(details['classes'])}. Pass --positive to set one class "
            "against the rest, or --shortcuts none."
        )
    for name in names:
        if draws.INJECTED[name] != details["input"]["kind"]:
            raise UserError(
                f"{name} is painted on {draws.INJECTED[name]}, but the input is {details['input']['kind']}."
            )
        if name in draws.NEED_MASKS:
            if (details["mediator"] or {}).get("kind") != "mask":
                raise UserError(f"The {name} shortcut needs masks as the mediator, to tell the object from the rest.")
            if not examples["has_mediator"].all():
                lacking = some(examples["id"][~examples["has_mediator"]])
                raise UserError(f"The {name} shortcut needs a mask for every row, and these have none: {lacking}.")
        if name == "background" and "backgrounds" not in details:
            raise UserError("The background shortcut needs --backgrounds DIR, with two subfolders of images.")
