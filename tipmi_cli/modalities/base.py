"""What each kind of value knows about itself, from a user's table to an exported model."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.values import Values
from tipmi_cli.store.fingerprints import bytes_digest
from tipmi_cli.tables.cells import Reading
from tipmi_cli.tables.problems import Problems

if TYPE_CHECKING:
    from torch import Tensor


TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl")

Kind = Literal["image", "mask", "text", "numbers"]
type Preprocessing = dict[str, Any]
"""What turns a raw input into a stored one. Every run keeps a copy, for `predict`."""


@dataclass(frozen=True)
class Column:
    """The input or the mediator of every example. A row without a mediator holds zeros, "" or NaN."""

    kind: Kind
    values: Sequence[str] | np.ndarray | None = None
    """Texts, or float32 [N, D]. Pictures are streamed to `input.npy` or `mediator.npy` instead."""
    preprocessing: Preprocessing = field(default_factory=dict)
    files: Sequence[Any] | None = None
    """The pictures that are yet to be decoded: paths, outlines, and None for gaps."""


@dataclass(frozen=True)
class Inputs:
    """New inputs for a run."""

    names: Sequence[str]
    """What the output's `input` column shows."""
    raw: Sequence[Path | str | np.ndarray | UserError]
    """A file, a text, a row of numbers, or why there is none."""
    rows: Sequence[int] | None = None
    """The numbers of a table's rows."""


@dataclass(frozen=True)
class Interface:
    """What an exported model takes."""

    description: str
    adapt: Callable[..., Tensor]
    """From the ONNX inputs to the batch that the classifier takes."""
    probe: Callable[[int], tuple[Values, dict[str, np.ndarray]]]
    """Some made-up inputs to trace and verify with: for torch, and by name for ONNX."""
    free_axes: tuple[str, ...] = ("batch",)
    preprocessing: Preprocessing = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)


class Modality:
    """`role` is `input` or `mediator`, and `source` the folder of a decoded source."""

    read_as: ClassVar[str]
    """The `kind` of its `Values`, which decides the networks that can read it."""
    sided: ClassVar[bool] = False
    """Whether one raw input holds several examples."""

    def read(
        self, table: pd.DataFrame, names: Sequence[str], reading: Reading, problems: Problems
    ) -> tuple[Column, np.ndarray]:
        """From columns of a table, with which rows have a value."""
        raise NotImplementedError

    def store(self, column: Column, role: str, source: Path) -> dict[str, Sequence[str]]:
        """Write what is not written yet, and return the columns for `examples.parquet`."""
        return {
            f"{role}_digest": [bytes_digest(row.tobytes()) for row in np.asarray(np.load(source / f"{role}.npy", "r"))]
        }

    def contents(self, role: str, examples: pd.DataFrame) -> pd.Series:
        """What stands for each example's value in a fingerprint."""
        return examples[f"{role}_digest"]

    def load(self, role: str, source: Path, examples: pd.DataFrame) -> Values:
        raise NotImplementedError

    def distinctive(self, source: Path, examples: pd.DataFrame) -> np.ndarray:
        """For each example, whether another with the same input must be a copy of it."""
        return np.ones(len(examples), bool)

    def near_copies(self, source: Path, rows: np.ndarray, splits: np.ndarray) -> list[tuple[int, int]]:
        """Positions in `rows` of inputs that are all but equal and lie in different splits."""
        return []

    def row_bytes(self, size: int | None) -> int:
        """An estimate, on disk."""
        raise NotImplementedError

    def show(self, values: Any, preprocessing: Preprocessing) -> Sequence[np.ndarray | str]:
        """Each as uint8 [size, size] or [size, size, 3], or as text."""
        raise NotImplementedError

    def from_items(self, items: Sequence[Any]) -> Inputs:
        """Files as given, and the fitting files of folders at any depth, in name order."""
        files: list[Path] = []
        for item in items:
            if not isinstance(item, str | os.PathLike):
                raise UserError(f"This run reads {self.read_as} inputs. Pass paths, or a DataFrame of them.")
            if (path := Path(item)).name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES):
                raise UserError(f"{path} is a table. Pass it as --table {path} --input COL.")
            files += self._found_in(path) if path.is_dir() else [path]
        return Inputs([str(file) for file in files], files)

    def from_table(self, table: pd.DataFrame, names: Sequence[str], preprocessing: Preprocessing) -> Inputs:
        raise NotImplementedError

    def decode(self, raw: Any, preprocessing: Preprocessing) -> dict[str, Any]:
        """One raw input's examples, by side if it is `sided` and otherwise under ""."""
        return {"": raw}

    def chunk_length(self, preprocessing: Preprocessing, device: str) -> int:
        """How many raw inputs to decode and score at a time."""
        return 4096

    def stack(self, decoded: list[Any]) -> Values:
        raise NotImplementedError

    def interface(self, body: Any, preprocessing: Preprocessing) -> Interface:
        """`body` is that of the network to export."""
        raise NotImplementedError

    def files_in(self, folder: Path) -> tuple[str, list[Path]]:
        """What its files are called in a message, and those that lie in `folder`."""
        raise NotImplementedError

    def _found_in(self, folder: Path) -> list[Path]:
        wanted, found = self.files_in(folder)
        if not found:
            raise UserError(f"{folder} holds no {wanted}, which are what this run reads.")
        return found
