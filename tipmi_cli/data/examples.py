"""What a source hands to `prepare`, and how it is stored: decoded once, free of splits and shortcuts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from tipmi_cli.artifacts.fingerprints import bytes_digest, fingerprint
from tipmi_cli.errors import UserError, some

Kind = Literal["image", "mask", "text", "numbers"]

SPARE_PREFIX = "spare:"
OBSERVED_PREFIX = "observed:"


@dataclass(frozen=True)
class Modality:
    """The input or the mediator of every example.

    Images are uint8 [N, size, size, 1 or 3] and masks uint8 [N, size, size, 1], 255 on the object. Both are written
    by an `ImageWriter` to `input.npy` or `mediator.npy` and have no `values` here. Text is a list of strings, and
    numbers are float32 [N, D] with NaN for gaps. A row without a mediator holds zeros, "" or NaN.
    """

    kind: Kind
    values: Sequence[str] | np.ndarray | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    """What `predict` needs to turn a raw input into such a value. Every run keeps a copy."""


@dataclass(frozen=True)
class Examples:
    """`table` has `id` (unique text) and `label` (an index into `classes`, where 1 is positive), and may have:

    - `group`: text; rows that share a value are never split.
    - `split`: `train`, `val` or `test`. Validation rows are taken from `train` if none are given.
    - `has_mediator`: true by default, if there is a mediator.
    - `scored`: false for rows that may train but are left out of the evaluation.
    """

    table: pd.DataFrame
    classes: list[str]
    input: Modality
    mediator: Modality | None = None
    observed: dict[str, Sequence[str]] = field(default_factory=dict)
    """Observed shortcuts by name, with a value for every row."""
    spare: dict[str, Sequence[str]] = field(default_factory=dict)
    """Further columns by name, for `evaluate --by`."""
    backgrounds: Sequence[int] = ()
    """For each image written to `backgrounds.npy`, 1 if it goes with the positive class and otherwise 0."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Facts for the manifest, such as the counts of dropped rows."""


@dataclass(frozen=True)
class Source:
    """A promise of examples. `settings` and the content of `files` decide whether it was already decoded."""

    name: str
    settings: dict[str, Any]
    files: Sequence[Path]
    decode: Callable[[Path, Path], Examples]
    """Takes the folder for arrays and other outputs, and a scratch folder that survives an interruption."""
    recipe: Literal["paper", "quick"] = "quick"
    shortcuts: tuple[str, ...] = ()
    """The injected shortcuts when the user names none."""
    public: bool = False
    """Whether a report may show sample inputs without being asked."""
    contents: str = ""
    """A digest of any inputs that are too large to list in `files`, where they would be read in full."""


def store_examples(examples: Examples, folder: Path) -> dict[str, Any]:
    """Write `examples.parquet` and the arrays of numbers; return the details for the manifest."""
    table = examples.table.reset_index(drop=True)
    repeated = table["id"][table["id"].duplicated()]
    if len(repeated):
        raise UserError(f"Ids must be unique, but these repeat: {some(repeated.unique())}.")
    if table["label"].nunique() < 2:
        raise UserError(f"A classifier needs two classes or more, and the {len(table)} usable rows have fewer.")
    defaults = {"group": table["id"], "split": "", "has_mediator": examples.mediator is not None, "scored": True}
    table = table.assign(
        **{name: value for name, value in defaults.items() if name not in table},
        **{OBSERVED_PREFIX + name: list(values) for name, values in examples.observed.items()},
        **{SPARE_PREFIX + name: list(values) for name, values in examples.spare.items()},
    )
    details: dict[str, Any] = {"classes": examples.classes, "mediator": None, "notes": examples.notes}
    for role, modality in (("input", examples.input), ("mediator", examples.mediator)):
        if modality is None:
            continue
        details[role] = {"kind": modality.kind, "preprocessing": modality.preprocessing}
        if modality.kind == "text":
            table[f"{role}_text"] = modality.values
            digests = [bytes_digest(" ".join(text.casefold().split()).encode()) for text in table[f"{role}_text"]]
        else:
            if modality.kind == "numbers":
                np.save(folder / f"{role}.npy", np.asarray(modality.values, dtype=np.float32))
            digests = [bytes_digest(row.tobytes()) for row in np.asarray(np.load(folder / f"{role}.npy", "r"))]
        table[f"{role}_digest"] = digests
    if len(examples.backgrounds):
        digests = [bytes_digest(image.tobytes()) for image in np.load(folder / "backgrounds.npy", "r")]
        pd.DataFrame({"value": examples.backgrounds, "digest": digests}).to_parquet(folder / "backgrounds.parquet")
        details["backgrounds"] = fingerprint(digests, [int(value) for value in examples.backgrounds])
    table.to_parquet(folder / "examples.parquet")
    return details
