"""What a source hands to `prepare`, and how it is stored: decoded once, free of splits and shortcuts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.base import Column
from tipmi_cli.modalities.kinds import MODALITIES
from tipmi_cli.parallel import in_threads
from tipmi_cli.progress import track
from tipmi_cli.store.fingerprints import bytes_digest, file_digest, fingerprint
from tipmi_cli.targets.base import Target

SPARE_PREFIX = "spare:"
OBSERVED_PREFIX = "observed:"
PROPERTY_PREFIX = "property:"
MEDIATOR_ROLES = ("mediator", "mediator_2", "mediator_3")


@dataclass(frozen=True)
class Examples:
    """`table` has `id` (unique text), `label` (an index into the target's names) and any outcomes. It may have:

    - `group`: text; rows that share a value are never split.
    - `split`: `train`, `val` or `test`. Validation rows are taken from `train` if none are given.
    - `has_mediator`: true by default, if there is a mediator.
    - `has:ROLE`: of a mediator of several parts, whether the row has the part with that role.
    - `marks`: of rationales given as spans, the text with the other words blanked.
    - `scored`: false for rows that may train but are left out of the evaluation.
    - `input_file`, and `property:NAME` for what only the original image shows, such as its size.
    """

    table: pd.DataFrame
    target: Target
    input: Column
    mediator: Column | None = None
    observed: dict[str, Sequence[str]] = field(default_factory=dict)
    """Observed shortcuts by name, with a value for every row."""
    spare: dict[str, Sequence[str]] = field(default_factory=dict)
    """Further columns by name, for `evaluate --by`."""
    backgrounds: Sequence[int] = ()
    """For each image written to `backgrounds.npy`, 1 if it goes with the positive class and otherwise 0."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Facts for the manifest, such as the counts of dropped rows."""
    more_mediators: dict[str, Column] = field(default_factory=dict)
    """The mediator's further parts, of other kinds, by role: `mediator_2` and `mediator_3`."""


@dataclass(frozen=True)
class TestRows:
    """A choice of them that leaves the decoded source as it is, so that every fold or site shares one."""

    check: Callable[[], None] = lambda: None
    """Refuses splits that would leak."""
    fold: tuple[int, int] | None = None
    """K of N."""
    splits: np.ndarray | None = None
    """`train` or `test` for each example."""


@dataclass(frozen=True)
class Source:
    """A promise of examples. `settings` and the content of `files` decide whether it was already decoded."""

    name: str
    settings: dict[str, Any]
    files: Sequence[Path]
    decode: Callable[[Path, Path], Examples]
    """Takes the folder for arrays and other outputs, and a scratch folder that survives an interruption."""
    recipe: Literal["standard", "quick", "paper"] = "quick"
    shortcuts: tuple[str, ...] = ()
    """The injected shortcuts when the user names none."""
    public: bool = False
    """Whether a report may show sample inputs without being asked."""
    contents: str = ""
    """A digest of any inputs that are too large to list in `files`, where they would be read in full."""
    mediator_leak: float | None = None
    """How often a further measurement in the mediator equals the first shortcut (appendix F.5)."""
    tied: bool = False
    """Whether the labels were made to have the requested correlation, so that no rows are dropped to reach it."""
    testing: TestRows = field(default_factory=TestRows)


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
    details: dict[str, Any] = {**examples.target.details, "mediator": None, "notes": examples.notes}
    for role, column in (("input", examples.input), ("mediator", examples.mediator), *examples.more_mediators.items()):
        if column is not None:
            details[role] = {"kind": column.kind, "preprocessing": column.preprocessing}
            table = table.assign(**MODALITIES[column.kind].store(column, role, folder))
    if len(examples.backgrounds):
        digests = [bytes_digest(image.tobytes()) for image in np.load(folder / "backgrounds.npy", "r")]
        pd.DataFrame({"value": examples.backgrounds, "digest": digests}).to_parquet(folder / "backgrounds.parquet")
        details["backgrounds"] = fingerprint(digests, [int(value) for value in examples.backgrounds])
    table.to_parquet(folder / "examples.parquet")
    return details


FILES_FILE = "files.parquet"


def describe_files(files: Sequence[Path]) -> pd.DataFrame:
    """A file that is absent gets an empty digest, and its source says what is wrong."""

    def describe(path: Path) -> tuple[str, int, str]:
        if not path.is_file():
            return str(path), 0, ""
        return str(path.absolute()), path.stat().st_mtime_ns, file_digest(path)

    described = track(in_threads(describe, files), "Hashing files", len(files))
    return pd.DataFrame(described, columns=["path", "modified", "digest"])


def changed_files(source: Path) -> list[str]:
    """Files that are still there but hold something else. Moved or deleted ones do not count: nothing needs them."""
    files, changed = pd.read_parquet(source / FILES_FILE), []
    for name, modified, digest in track(files.itertuples(index=False), "Checking files", len(files)):
        try:
            if Path(name).stat().st_mtime_ns != modified and file_digest(Path(name)) != digest:
                changed.append(name)
        except OSError:
            continue
    return changed
