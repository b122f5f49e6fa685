"""Builds the dataset artifact from its three parts: the decoded source, the split and the shortcut draw."""

import math
import os
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.data import shortcuts as draws
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.examples import FILES_FILE, OBSERVED_PREFIX, Source, TestRows, describe_files, store_examples
from tipmi_cli.data.painting import PLACED, place
from tipmi_cli.data.spec import PrepareSpec
from tipmi_cli.data.splits import assign_splits, chain_groups
from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.kinds import MODALITIES
from tipmi_cli.progress import say, warn
from tipmi_cli.store.artifact import Artifact
from tipmi_cli.store.fingerprints import fingerprint
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.targets.base import OUTCOME_PREFIX
from tipmi_cli.targets.kinds import target_of

# Each use of chance has its own stream, so that other shortcuts leave the split as it was.
SPLIT_STREAM, VALUE_STREAM, PLACE_STREAM, SUBSAMPLE_STREAM, LEAK_STREAM = range(5)


def prepare(spec: PrepareSpec, source: Source | None = None) -> Dataset:
    """`source` stands in for the spec's own."""
    source = source or spec.source()
    names, given = spec.injected(source.shortcuts), [] if source.tied else spec.correlation or []
    draws.check_request(names)
    if source.mediator_leak is not None and not names:
        raise UserError("--mediator-leak needs an injected shortcut.")
    files = describe_files(source.files)
    inputs = {"source_files": fingerprint(files["digest"].tolist(), source.contents)}
    source_settings = {"source": source.name} | spec.added() | source.settings
    # Spelling out the default, or one value for each shortcut, asks for the same dataset.
    requested = given[:1] if len(set(given)) == 1 else given or [draws.DEFAULT_CORRELATION] * bool(names)
    settings = {"seed": spec.seed, "shortcuts": names, "correlation": requested, "mediator_leak": source.mediator_leak}
    settings |= {"test_fold": "{}/{}".format(*source.testing.fold)} if source.testing.fold else {}
    artifact = Artifact(Workspace(spec.work).dataset, "dataset", source_settings | settings, inputs, elsewhere="--work")

    def decode(folder: Path, scratch: Path) -> dict[str, Any]:
        files.to_parquet(folder / FILES_FILE)
        return store_examples(source.decode(folder, scratch), folder)

    def make(folder: Path, scratch: Path) -> dict[str, Any]:
        source.testing.check()
        # Beside the scratch folder, so that a refused shortcut setting does not cost the decoding.
        decoded = Artifact(
            scratch, "source", {key: None if key == "held_out" else it for key, it in source_settings.items()}, inputs
        )
        beside = replace(decoded, path=scratch.with_name(decoded.fingerprint))
        decoded = decoded.kept_in(spec.shared) if spec.shared else beside
        details = decoded.build(decode, spec.force).details
        rows, shortcuts = _draw_rows(decoded.path, details, spec.seed, names, given, source.testing)
        if source.mediator_leak is not None:
            leaks = _stream(spec.seed, LEAK_STREAM).random(len(rows)) < source.mediator_leak
            rows["leak"] = np.where(leaks, rows["v1"], 1 - rows["v1"])
        places: dict[str, Any] = {
            name: place(name, rows, decoded.path, _stream(spec.seed, PLACE_STREAM, index))
            for index, name in enumerate(names)
            if name in PLACED
        }
        np.savez(folder / "placements.npz", **places)
        rows.to_parquet(folder / "rows.parquet")
        _check_rows(rows, decoded.path, details, source)
        if spec.shared:
            (folder / "source").symlink_to(os.path.relpath(decoded.path.resolve(), artifact.path.resolve()))
        else:
            decoded.path.rename(folder / "source")
        target = target_of(details)
        details = details | target.fitted(target.outcomes(rows[rows["split"] == "train"])).details
        return details | {"shortcuts": list(map(asdict, shortcuts)), "recipe": source.recipe, "public": source.public}

    if artifact.is_up_to_date(spec.force):
        return Dataset(artifact.path)
    artifact.build(make, spec.force)
    dataset = Dataset(artifact.path)
    for line in _describe(dataset):
        say(line)
    return dataset


def _stream(seed: int, *keys: int) -> np.random.Generator:
    return np.random.default_rng([seed, *keys])


def _draw_rows(
    source: Path, details: dict[str, Any], seed: int, names: list[str], given: list[float], testing: TestRows
) -> tuple[pd.DataFrame, list[draws.Shortcut]]:
    """Each row's split, and its value of each shortcut."""
    examples, target = pd.read_parquet(source / "examples.parquet"), target_of(details)
    _check_paintable(names, details, examples)
    rows = examples[["id", "split", "label", "group", "has_mediator", "scored"]].assign(example=examples.index)
    rows = rows.join(examples.filter(regex=f"^{OUTCOME_PREFIX}"))
    copies = examples["input_digest"].where(MODALITIES[details["input"]["kind"]].distinctive(source, examples))
    rows["group"] = chain_groups(rows["group"], copies)
    observed = [name for name in examples if name.startswith(OBSERVED_PREFIX)]
    rows["split"] = rows["split"] if testing.splits is None else testing.splits
    strata = examples[observed].assign(outcome=target.strata(target.outcomes(rows)))
    rows["split"] = assign_splits(rows, strata, target.required, _stream(seed, SPLIT_STREAM), testing.fold)

    correlations = draws.correlations_for(len(names), len(observed), given)
    shortcuts, ties, sides = [], {}, target.sides
    for index, (name, correlation) in enumerate(zip(names + observed, correlations, strict=True)):
        column, own_name = f"v{index + 1}", name.removeprefix(OBSERVED_PREFIX)
        if name in names and correlation is not None:
            assert sides is not None
            rows[column] = draws.draw_values(rows, correlation, _stream(seed, VALUE_STREAM, index), sides)
            values = ["0", "1"]
        else:
            rows[column], values = draws.code_observed(rows, examples[name], own_name, target)
            if correlation is not None:
                if len(values) > 2 or sides is None:
                    raise UserError(f"--correlation needs two classes and two values of {own_name!r}.")
                ties[column] = correlation
        shortcuts.append(draws.Shortcut(own_name, name in names, correlation, values))
    if (settings := math.prod(len(shortcut.values) for shortcut in shortcuts)) > draws.MOST_SETTINGS:
        raise UserError(
            f"The shortcuts' values make {settings:,} combinations, and the limit is {draws.MOST_SETTINGS:,}. "
            "Name fewer, and look at the other columns with `evaluate --by`."
        )
    if ties and sides is not None:
        rows = rows[draws.subsample(rows, ties, _stream(seed, SUBSAMPLE_STREAM), sides)].reset_index(drop=True)
        say(f"Subsampling to the requested association keeps {len(rows):,} of {len(examples):,} rows.")
    return rows, shortcuts


def _check_paintable(names: list[str], details: dict[str, Any], examples: pd.DataFrame) -> None:
    if names and target_of(details).sides is None:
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
            if not (masked := examples.get("has:mediator", examples["has_mediator"])).all():
                lacking = some(examples["id"][~masked])
                raise UserError(f"The {name} shortcut needs a mask for every row, and these have none: {lacking}.")
        if name == "background" and "backgrounds" not in details:
            raise UserError("The background shortcut needs --backgrounds DIR, with two subfolders of images.")


GIANT_GROUP = 0.25
FEW_ROWS = 10


def _check_rows(rows: pd.DataFrame, folder: Path, details: dict[str, Any], source: Source) -> None:
    sizes = rows["group"].value_counts()
    if sizes.iloc[0] > max(GIANT_GROUP * len(rows), 2 * sizes.median()):
        warn(
            f"One group holds {sizes.iloc[0] / len(rows):.0%} of the rows and cannot be divided, so the splits are "
            "uneven. Check that it is one patient, and not a stand-in for unknown ones.",
            f"It is {sizes.index[0]!r}.",
        )
    named = (np.take(part.target.names, part.labels) for part in target_of(details).parts_of(rows))
    counts = pd.Series(np.concatenate(list(named))).value_counts()
    if rare := list(map(repr, counts.index[counts < FEW_ROWS])):
        warn(f"These classes have under {FEW_ROWS} rows, too few to learn or to measure reliably: {some(rare)}.")
    modality = MODALITIES[details["input"]["kind"]]
    # In a public benchmark there is nothing for its user to mend.
    if not source.public and (
        pairs := modality.near_copies(folder, *(rows[it].to_numpy() for it in ("example", "split")))
    ):
        warn(
            f"{len(pairs):,} pairs of near-identical images lie in different splits, which flatters the test scores."
            + " Give each pair one value in a --group column." * (source.name == "custom"),
            f"They are {some(' and '.join(rows['id'][list(pair)]) for pair in pairs)}.",
        )


def _describe(dataset: Dataset) -> Iterator[str]:
    rows, counts = dataset.rows, dataset.counts().set_index("class")
    yield f"Prepared {len(rows):,} rows in {dataset.path}."
    for split, own in counts.items():
        total = (rows["split"] == split).sum()
        yield f"  {split:<5} {total:>7,}  ({some((f'{name}: {count:,}' for name, count in own.items()), 10)})"
    sizes = rows["group"].value_counts()
    yield f"{len(sizes):,} groups, counting copies of an input as one; the largest is of size {sizes.iloc[0]:,}."
    train = rows[rows["split"] == "train"]
    if dataset.mediator and (lacking := int((~train["has_mediator"]).sum())):
        yield f"{lacking:,} training rows have no mediator: only `distill --plus` and the baselines will use them."
    for column, shortcut in dataset.shortcuts.items():
        line = f"{column} is {shortcut.name} ({'injected' if shortcut.injected else 'observed'})"
        if len(shortcut.values) == 2 and (sides := dataset.target.sides) is not None and len(train):
            line += "" if shortcut.injected else f", 1 for {shortcut.values[1]!r}"
            agreeing = draws.agreement(train[column], train["label"], sides).mean()
            line += f"; it agrees with {dataset.target.tied_to} in {agreeing:.0%} of training rows"
        yield line + "."
