"""Text, stored in a source's `examples.parquet`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.base import Column, Inputs, Interface, Modality, Preprocessing
from tipmi_cli.modalities.image_files import files_in
from tipmi_cli.modalities.values import PAD, Texts, Values
from tipmi_cli.store.fingerprints import bytes_digest
from tipmi_cli.tables.cells import Reading, blanked, report_errors
from tipmi_cli.tables.problems import Problems
from tipmi_cli.tables.records import find_columns

MAX_TEXT_BYTES = 2**21
SHORTEST_COPY = 20
"""Characters. Many people write "Very good"."""
STOCK_ROWS, STOCK_SHARE = 10, 0.02
"""A text in more rows than both is a stock phrase, such as a normal report."""
SENTENCE = "The tea arrived quickly, but wasn't as good as last year's. "


class TextModality(Modality):
    read_as = "text"

    def read(
        self, table: pd.DataFrame, names: Sequence[str], reading: Reading, problems: Problems
    ) -> tuple[Column, np.ndarray]:
        for name in names:
            report_errors(table[name], problems)
        texts = read_text(table, names)
        return Column("text", texts, {"reader": "text"}), np.array([bool(text) for text in texts])

    def store(self, column: Column, role: str, source: Path) -> dict[str, Sequence[str]]:
        assert isinstance(column.values, Sequence)
        digests = [bytes_digest(" ".join(text.casefold().split()).encode()) for text in column.values]
        return {f"{role}_text": column.values, f"{role}_digest": digests}

    def contents(self, role: str, examples: pd.DataFrame) -> pd.Series:
        """The digest forgives letter case and spacing, which a model may see."""
        return examples[f"{role}_text"]

    def load(self, role: str, source: Path, examples: pd.DataFrame) -> Texts:
        return Texts(examples[f"{role}_text"].tolist())

    def distinctive(self, source: Path, examples: pd.DataFrame) -> np.ndarray:
        copies = examples.groupby("input_digest")["input_digest"].transform("size")
        stock = copies > max(STOCK_ROWS, STOCK_SHARE * len(examples))
        return ((examples["input_text"].str.len() >= SHORTEST_COPY) & ~stock).to_numpy()

    def row_bytes(self, size: int | None) -> int:
        return 400

    def show(self, values: Texts, preprocessing: Preprocessing) -> Sequence[str]:
        return values.texts

    def files_in(self, folder: Path) -> tuple[str, list[Path]]:
        return ".txt files", [path for path in files_in(folder) if path.suffix.lower() == ".txt"]

    def from_items(self, items: Sequence[Any]) -> Inputs:
        if all(isinstance(item, str) for item in items):
            return Inputs(items, items)
        if not all(isinstance(item, os.PathLike) for item in items):
            raise UserError("This run reads text inputs. Pass only strings, or only Paths.")
        return super().from_items(items)

    def from_table(self, table: pd.DataFrame, names: Sequence[str], preprocessing: Preprocessing) -> Inputs:
        if not names:
            raise UserError(f"Pass --input with the table's column of texts: {some(table.columns, 20)}.")
        texts = read_text(table, find_columns(table, names))
        return Inputs(texts, texts, table.index.tolist())

    def decode(self, raw: Path | str, preprocessing: Preprocessing) -> dict[str, str]:
        text = self.cleaned(_text_file(raw) if isinstance(raw, Path) else raw.replace("\r\n", "\n"), preprocessing)
        if not text:
            raise UserError(f"{raw if isinstance(raw, Path) else 'the text'} is empty.")
        return {"": text}

    def cleaned(self, text: str, preprocessing: Preprocessing) -> str:
        return text.strip()

    def stack(self, decoded: list[str]) -> Texts:
        return Texts(decoded)

    def interface(self, body: Any, preprocessing: Preprocessing) -> Interface:
        from tokenizers import Tokenizer

        if not hasattr(body.tokenizer, "backend_tokenizer"):
            raise UserError("This run's tokenizer has no form outside Python to export. Use `tipmi predict`.")
        # A copy that truncates and pads by itself. The probes go through it, so verifying covers it too.
        tokenizer = Tokenizer.from_str(body.tokenizer.backend_tokenizer.to_str())
        tokenizer.enable_truncation(body.max_length, direction=body.tokenizer.truncation_side)
        tokenizer.enable_padding()

        def probe(count: int) -> tuple[Values, dict[str, np.ndarray]]:
            texts = [SENTENCE * (1 + at**4) for at in range(count)]
            encoded = tokenizer.encode_batch(texts)
            return Texts(texts), {
                "input_ids": np.array([row.ids for row in encoded], np.int64),
                "attention_mask": np.array([row.attention_mask for row in encoded], np.int64),
            }

        return Interface(
            "`input_ids` and `attention_mask`: int64 [batch, tokens], from the tokenizer in its metadata",
            lambda ids, mask: ids.masked_fill(mask == 0, PAD),
            probe,
            ("batch", "tokens"),
            {"max_length": body.max_length},
            {"tokenizer": tokenizer.to_str()},
        )


def read_text(table: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Several columns, such as a title and a body, are joined a line apart."""
    rows = zip(*(blanked(table[column]).tolist() for column in columns), strict=True)
    return ["\n".join(filter(None, cells)).replace("\r\n", "\n") for cells in rows]


def _text_file(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise UserError(f"{path} is past the limit of {MAX_TEXT_BYTES // 2**20} MB for one text. Shorten it.")
        return path.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text, which is what this run reads.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
