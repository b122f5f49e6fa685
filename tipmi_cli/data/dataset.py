"""A prepared dataset, opened for reading."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from tipmi_cli.data.columns import typed
from tipmi_cli.data.examples import MEDIATOR_ROLES, OBSERVED_PREFIX, SPARE_PREFIX
from tipmi_cli.data.painting import PAINTERS
from tipmi_cli.data.shortcuts import Shortcut, by_column
from tipmi_cli.data.splits import SPLITS
from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.kinds import MODALITIES
from tipmi_cli.modalities.rationales import are_rationales
from tipmi_cli.modalities.values import Numbers, Texts, Values, masked
from tipmi_cli.notebook import html_view
from tipmi_cli.store.fingerprints import fingerprint
from tipmi_cli.store.manifest import has_manifest, open_artifact
from tipmi_cli.tables.cells import plain
from tipmi_cli.targets.base import OUTCOME_PREFIX
from tipmi_cli.targets.kinds import target_of

View = Literal["object", "silhouette"]


class Dataset:
    """Rows are addressed by their position in `rows`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.source = path / "source"
        self.manifest = open_artifact(path, "dataset")
        self.fingerprint = self.manifest.fingerprint
        details = self.manifest.details
        self.classes: list[str] = details["classes"]
        self.target = target_of(details)
        self.input: dict[str, Any] = details["input"]
        self.mediator: dict[str, Any] | None = details["mediator"]
        self.mediator_kinds: dict[str, str] = {
            role: details[role]["kind"] for role in MEDIATOR_ROLES if details.get(role)
        }
        """Of each part of the mediator, by role. Any masks or rationales are the first."""
        self.modality = MODALITIES[self.input["kind"]]
        self.public: bool = details["public"]
        self.shortcuts = by_column(Shortcut(**shortcut) for shortcut in details["shortcuts"])
        self.warnings = self.manifest.warnings
        self.rows = pd.read_parquet(path / "rows.parquet")
        self._values: dict[str, Values] = {}

    def __repr__(self) -> str:
        return f"<Dataset of {len(self.rows):,} rows in {self.path}>"

    def _repr_html_(self) -> str:
        return html_view(f"Dataset in {self.path}", self.counts(), self.warnings)

    def counts(self, *by: str) -> pd.DataFrame:
        """Each split's rows by class and `by`, columns of shortcuts. Empty cells are kept: they are worth finding."""
        tables = []
        for part in self.target.parts_of(self.rows):
            rows = self.rows[part.known]
            keys = {"class": pd.Categorical.from_codes(part.labels, part.target.names)}
            keys |= {name: pd.Categorical.from_codes(rows[name], self.shortcuts[name].values) for name in by}
            table = pd.DataFrame(keys | {split: rows["split"] == split for split in SPLITS})
            tables.append(table.groupby(list(keys), observed=False).sum().reset_index())
        return pd.concat(tables, ignore_index=True)

    @property
    def outcome_columns(self) -> list[str]:
        return [name for name in self.rows if name.startswith(OUTCOME_PREFIX)]

    @cached_property
    def outcomes(self) -> np.ndarray:
        return self.target.outcomes(self.rows)

    @property
    def shared(self) -> Path | None:
        """The folder that holds the decoded source and the teachers, if other workspaces use them too."""
        return self.source.resolve().parents[1] if self.source.is_symlink() else None

    @cached_property
    def examples(self) -> pd.DataFrame:
        """What the source recorded, in the order of `rows`."""
        return self.all_examples.iloc[self.rows["example"]].reset_index(drop=True)

    @property
    def columns(self) -> dict[str, str]:
        """The user's spare and observed columns, by their own names."""
        prefixes = (SPARE_PREFIX, OBSERVED_PREFIX)
        return {name.split(":", 1)[1]: name for name in self.examples if name.startswith(prefixes)}

    def column(self, name: str) -> pd.Series:
        for own, stored in self.columns.items():
            if plain(own) == plain(name):
                return self.examples[stored].rename(own)
        raise UserError(f"The dataset has no spare column {name!r}. It has: {some(self.columns, 30) or 'none'}.")

    def described(self, name: str) -> pd.Series:
        """A shortcut or a spare column, as categories or a quantity."""
        for column, shortcut in self.shortcuts.items():
            if plain(name) in (column, plain(shortcut.name)):
                values = pd.Series(np.take(shortcut.values, self.rows[column]), name=shortcut.name)
                return values.astype("category") if shortcut.injected else typed(values)
        return typed(self.column(name))

    def shortcut_column(self, name: str) -> str:
        """The column of `rows` for a shortcut, which may be named by that column too."""
        named = {plain(shortcut.name): column for column, shortcut in self.shortcuts.items()}
        if found := plain(name) if plain(name) in self.shortcuts else named.get(plain(name)):
            return found
        known = some(f"{shortcut.name} ({column})" for column, shortcut in self.shortcuts.items())
        raise UserError(
            f"This needs the labels of the shortcut {name}, and the dataset has {known or 'none'}. "
            "Prepare it with --shortcut-column or --shortcuts."
        )

    @property
    def group_names(self) -> pd.Series | None:
        """As the source gave them, before copies of an input joined some; None if it gave none."""
        given = self.manifest.settings.get("group") or (self.examples["group"] != self.examples["id"]).any()
        return self.examples["group"] if given else None

    @cached_property
    def distinctive(self) -> np.ndarray:
        """For each row, whether an equal input must be a copy of its own."""
        return self.modality.distinctive(self.source, self.all_examples)[self.rows["example"]]

    def select(self, split: str, usable: np.ndarray | bool = True) -> np.ndarray:
        """The positions of a split's `usable` rows; of the test rows, only those that are scored."""
        return np.flatnonzero((self.rows["split"] == split) & (self.rows["scored"] | (split != "test")) & usable)

    def inputs(self, positions: np.ndarray, setting: Mapping[str, int | np.ndarray] | None = None) -> Values:
        """The inputs with their shortcuts painted as drawn, or as `setting` says, such as {"v1": 0}."""
        rows = self.rows.iloc[positions].assign(**(setting or {}))
        drawn = {it.name: rows[column].to_numpy() for column, it in self.shortcuts.items() if it.injected}
        if not drawn:
            return self._stored("input").subset(rows["example"].to_numpy())
        with np.load(self.path / "placements.npz") as stored:
            places = {name: stored[name][positions] for name in stored}
        return PAINTERS[self.input["kind"]](self._stored, rows["example"].to_numpy(), drawn, places)

    def mediators(self, positions: np.ndarray, view: View | None = None, role: str = "mediator") -> Values:
        """A mask of an image is shown as the object on black, unless `view` asks for the bare silhouette."""
        examples = self.rows["example"].to_numpy()[positions]
        values = self._stored(role).subset(examples)
        if self.has_masks and role == "mediator" and view != "silhouette":
            return masked(self._stored("input").subset(examples), values)
        if "leak" in self.rows:
            return Numbers(np.column_stack([values.array, self.rows["leak"].to_numpy(np.float32)[positions]]))
        return values

    def marks(self, positions: np.ndarray) -> Values | None:
        """The bare masks or the rationales, if the mediator marks a part of the input."""
        if "marks" in self.examples:
            return Texts(self.examples["marks"].iloc[positions].tolist())
        return self.mediators(positions, "silhouette") if self.has_masks or self.has_rationales else None

    def has_part(self, role: str = "mediator") -> np.ndarray:
        """Which rows have that part of the mediator."""
        return (self.rows["has_mediator"] & self.examples.get(f"has:{role}", True)).to_numpy(bool)

    @property
    def mediator_kind(self) -> str:
        if self.mediator is None:
            raise UserError("This dataset has no mediator. Prepare it with one, or train a `tipmi baseline`.")
        return self.mediator["kind"]

    @property
    def with_mediator(self) -> np.ndarray:
        """Which rows have one. A dataset without a mediator is refused."""
        return self.rows["has_mediator"].to_numpy() & bool(self.mediator_kind)

    @property
    def has_masks(self) -> bool:
        """Whether the mediator marks an object in the input."""
        return self.mediator is not None and (self.input["kind"], self.mediator_kind) == ("image", "mask")

    @cached_property
    def has_rationales(self) -> bool:
        """Whether the mediator quotes a part of the input's text."""
        if self.mediator is None or (self.input["kind"], self.mediator_kind) != ("text", "text"):
            return False
        train = self.examples.iloc[self.select("train")]
        return are_rationales(train["input_text"].tolist(), train["mediator_text"].tolist())

    def teacher_inputs(self, view: View | None) -> dict[str, str] | None:
        """Digests of what teachers use and no more, so that they outlive a change of the injected shortcuts."""
        if self.mediator is None:
            return None
        positions = np.concatenate([self.select(split, self.with_mediator) for split in SPLITS[:2]])
        rows = self.rows.iloc[positions][["id", "split", "label", "group", *self.outcome_columns]]
        parts = [MODALITIES[kind].contents(role, self.examples) for role, kind in self.mediator_kinds.items()]
        parts += [self.examples[name] for name in self.examples if name.startswith("has:")]
        parts += [self.examples["input_digest"]] if self.has_masks and view != "silhouette" else []
        parts += [self.rows["leak"]] if "leak" in self.rows else []
        return {
            "rows": fingerprint(rows.fillna(-1).to_dict("list"), *self.target.details.values()),
            "mediators": fingerprint([part.iloc[positions].tolist() for part in parts]),
        }

    @cached_property
    def all_examples(self) -> pd.DataFrame:
        if not has_manifest(self.source):
            raise UserError(f"{self.source} is missing. If it is a link, move the --shared folder with the workspace.")
        return pd.read_parquet(self.source / "examples.parquet")

    def _stored(self, role: str) -> Any:
        """Loaded once, so that all views of the dataset share one copy on the GPU."""
        if role not in self._values:
            modality = MODALITIES[self.mediator_kinds[role]] if role in MEDIATOR_ROLES else self.modality
            self._values[role] = modality.load(role, self.source, self.all_examples)
        return self._values[role]
