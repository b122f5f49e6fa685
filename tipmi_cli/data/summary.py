"""What `prepare` says about the dataset that it made."""

from collections.abc import Iterator

import numpy as np

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.near_duplicates import straddling_pairs
from tipmi_cli.data.splits import SPLITS
from tipmi_cli.errors import some

LARGE_GROUP = 0.25
FEW_ROWS = 10


def describe_dataset(dataset: Dataset) -> Iterator[str]:
    rows = dataset.rows
    yield f"Prepared {len(rows):,} rows in {dataset.path}."
    for split in SPLITS:
        counts = rows["label"][rows["split"] == split].value_counts().sort_index()
        by_class = some((f"{dataset.classes[label]}: {count:,}" for label, count in counts.items()), 10)
        yield f"  {split:<5} {counts.sum():>7,}  ({by_class})"
    sizes = rows["group"].value_counts()
    yield f"{len(sizes):,} groups, counting copies of an input as one; the largest is of size {sizes.iloc[0]:,}."
    if sizes.iloc[0] > max(LARGE_GROUP * len(rows), 2 * sizes.median()):
        yield (
            f"Warning: the group {sizes.index[0]!r} holds {sizes.iloc[0] / len(rows):.0%} of the rows and cannot be "
            "divided, so the splits are uneven. Check that it is one patient, and not a stand-in for unknown ones."
        )
    counts = rows["label"].value_counts()
    if rare := [repr(dataset.classes[label]) for label in counts.index[counts < FEW_ROWS]]:
        yield (
            f"Warning: these classes have under {FEW_ROWS} rows, too few to learn or to measure reliably: {some(rare)}."
        )
    train = rows[rows["split"] == "train"]
    if dataset.mediator and (lacking := int((~train["has_mediator"]).sum())):
        yield f"{lacking:,} training rows have no mediator: only the baselines will use them."
    for slot, shortcut in dataset.slots.items():
        line = f"{slot} is {shortcut.name} ({'injected' if shortcut.injected else 'observed'})"
        if len(shortcut.values) == len(dataset.classes) == 2 and len(train):
            line += "" if shortcut.injected else f", 1 for {shortcut.values[1]!r}"
            line += f"; it agrees with the label in {(train[slot] == train['label']).mean():.0%} of training rows"
        yield line + "."
    if dataset.input["kind"] == "image":
        images = np.load(dataset.source / "input.npy", "r")
        if pairs := straddling_pairs(images, rows["example"].to_numpy(), rows["split"].to_numpy()):
            own_table = dataset.manifest.settings["source"] == "custom"
            named = some(f"{rows['id'][first]} and {rows['id'][second]}" for first, second in pairs)
            yield (
                f"Warning: {len(pairs):,} pairs of near-identical images lie in different splits, which flatters the "
                f"test scores: {named}." + (" Give each pair one value in a --group column." if own_table else "")
            )
