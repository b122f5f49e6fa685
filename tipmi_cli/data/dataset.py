"""A prepared dataset, opened for reading."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from tipmi_cli.artifacts.fingerprints import fingerprint
from tipmi_cli.artifacts.manifest import has_manifest, open_artifact
from tipmi_cli.data.copies import distinctive
from tipmi_cli.data.examples import OBSERVED_PREFIX, SPARE_PREFIX
from tipmi_cli.data.shortcuts import SLOTS, Shortcut
from tipmi_cli.data.source_files import changed_files
from tipmi_cli.data.text_shortcuts import paint_text
from tipmi_cli.errors import UserError, some
from tipmi_cli.progress import say

if TYPE_CHECKING:
    from tipmi_cli.data.image_shortcuts import Painter
    from tipmi_cli.data.values import Values

View = Literal["object", "silhouette"]


class Dataset:
    """Rows are addressed by their position in `rows`. Torch is imported only when values are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.source = path / "source"
        self.manifest = open_artifact(path, "dataset")
        self.fingerprint = self.manifest.fingerprint
        details = self.manifest.details
        self.classes: list[str] = details["classes"]
        self.input: dict[str, Any] = details["input"]
        self.mediator: dict[str, Any] | None = details["mediator"]
        self.public: bool = details["public"]
        self.shortcuts = [Shortcut(**shortcut) for shortcut in details["shortcuts"]]
        self.slots = dict(zip(SLOTS, self.shortcuts, strict=False))
        self.rows = pd.read_parquet(path / "rows.parquet")

    @property
    def shared(self) -> Path | None:
        """The folder that holds the decoded source and the teachers, if other workspaces use them too."""
        return self.source.resolve().parents[1] if self.source.is_symlink() else None

    @cached_property
    def examples(self) -> pd.DataFrame:
        """What the source recorded, in the order of `rows`."""
        if not has_manifest(self.source):
            raise UserError(f"{self.source} is missing. If it is a link, move the --shared folder with the workspace.")
        return pd.read_parquet(self.source / "examples.parquet").iloc[self.rows["example"]].reset_index(drop=True)

    @property
    def columns(self) -> dict[str, str]:
        """The user's spare and observed columns, by their own names."""
        prefixes = (SPARE_PREFIX, OBSERVED_PREFIX)
        return {name.split(":", 1)[1]: name for name in self.examples if name.startswith(prefixes)}

    @property
    def group_names(self) -> pd.Series | None:
        """As the source gave them, before copies of an input joined some; None if it gave none."""
        given = self.manifest.settings.get("group") or (self.examples["group"] != self.examples["id"]).any()
        return self.examples["group"] if given else None

    @cached_property
    def distinctive(self) -> np.ndarray:
        """For each row, whether an equal input must be a copy of its own."""
        examples = pd.read_parquet(self.source / "examples.parquet")
        return distinctive(self.input["kind"], examples, self.source)[self.rows["example"]]

    def column(self, name: str) -> pd.Series:
        for own, stored in self.columns.items():
            if own.casefold() == name.strip().casefold():
                return self.examples[stored]
        raise UserError(f"The dataset has no spare column {name!r}. It has: {some(self.columns, 30) or 'none'}.")

    def select(self, split: str) -> np.ndarray:
        """The positions of a split's rows; of the test rows, only those that are scored."""
        return np.flatnonzero((self.rows["split"] == split) & (self.rows["scored"] | (split != "test")))

    def inputs(self, positions: np.ndarray, setting: Mapping[str, int | np.ndarray] | None = None) -> Values:
        """The inputs with their shortcuts painted as drawn, or as `setting` says, such as {"v1": 0}."""
        from tipmi_cli.data.values import Texts

        rows = self.rows.iloc[positions].assign(**(setting or {}))
        values = {shortcut.name: rows[slot].to_numpy() for slot, shortcut in self.slots.items() if shortcut.injected}
        if self.input["kind"] == "image":
            with np.load(self.path / "placements.npz") as stored:
                places = {name: stored[name][positions] for name in stored}
            return self._painter.paint(rows["example"].to_numpy(), values, places)
        clean = self._stored("input", self.input["kind"], positions)
        for name, drawn in values.items():
            assert isinstance(clean, Texts)
            clean = Texts([paint_text(name, text, value) for text, value in zip(clean.texts, drawn, strict=True)])
        return clean

    def mediators(self, positions: np.ndarray, view: View = "object") -> Values:
        """A mask of an image is shown as the object on black or as the bare silhouette."""
        from tipmi_cli.data.values import Images, Numbers, masked

        values = self._stored("mediator", self.mediator_kind, positions)
        if self.shows_object(view):
            clean = self._stored("input", "image", positions)
            assert isinstance(clean, Images) and isinstance(values, Images)
            return masked(clean, values)
        if "leak" in self.rows and isinstance(values, Numbers):
            return Numbers(np.column_stack([values.array, self.rows["leak"].to_numpy(np.float32)[positions]]))
        return values

    @property
    def mediator_kind(self) -> str:
        if self.mediator is None:
            raise UserError("This dataset has no mediator. Prepare it with one, or train a `tipmi baseline`.")
        return self.mediator["kind"]

    def shows_object(self, view: View) -> bool:
        return view == "object" and self.mediator_kind == "mask" and self.input["kind"] == "image"

    def mediator_digest(self, positions: np.ndarray, view: View) -> str:
        """Covers all that `mediators` returns for these rows, and nothing else."""
        parts = [self.examples["mediator_text" if self.mediator_kind == "text" else "mediator_digest"]]
        parts += [self.examples["input_digest"]] if self.shows_object(view) else []
        parts += [self.rows["leak"]] if "leak" in self.rows else []
        return fingerprint([part.iloc[positions].tolist() for part in parts])

    @cached_property
    def _painter(self) -> Painter:
        from tipmi_cli.data.image_shortcuts import Painter

        return Painter(self.source)

    def _stored(self, role: str, kind: str, positions: np.ndarray) -> Values:
        from tipmi_cli.data.values import Numbers, Texts

        examples = self.rows["example"].to_numpy()[positions]
        if kind == "text":
            return Texts(self.examples[f"{role}_text"].iloc[positions].tolist())
        if kind == "numbers":
            return Numbers(np.load(self.source / f"{role}.npy")[examples])
        return self._painter.arrays[role].subset(examples)


def open_dataset(path: Path) -> Dataset:
    if not has_manifest(path):
        raise UserError(f"There is no dataset in {path}. Run `tipmi prepare` first, or point --work at a workspace.")
    dataset = Dataset(path)
    dataset.examples  # noqa: B018 (a broken link to a shared source is reported here)
    if changed := changed_files(dataset.source):
        say(
            f"Warning: the dataset is stale: {some(changed, 3)} changed after `prepare`. "
            "Using it as it was prepared; rerun `tipmi prepare` with --force to take the changes."
        )
    return dataset
