"""Working out whether a table's columns hold images, masks, text or numbers."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tipmi_cli.data.examples import Kind
from tipmi_cli.errors import UserError, some
from tipmi_cli.sources.images import SUFFIXES, looks_like_mask
from tipmi_cli.sources.numbers import MAX_CATEGORIES, is_gap, is_numeric
from tipmi_cli.sources.paths import locate
from tipmi_cli.sources.problems import attempt

SAMPLE_CELLS = 24
PATH_LIKE = re.compile(r"[^\s/\\]*[/\\]\S*")


def decide_kind(table: pd.DataFrame, columns: Sequence[str], folder: Path, role: str, given: Kind | None) -> Kind:
    """The kind of the input or the mediator. Categories count as numbers."""
    for column in columns:
        if is_gap(table[column]).all():
            raise UserError(f"--{role} {column} is empty in every row. Fill it in or name another column.")
    if len(columns) > 1:
        if given in ("image", "mask"):
            raise UserError(f"--{role} takes one column of {given}s, not {some(columns)}.")
        return given or "numbers"
    return given or _guess(table[columns[0]], folder, role)


def read_text(table: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Several columns, such as a title and a body, are joined a line apart."""
    rows = zip(*(table[column].tolist() for column in columns), strict=True)
    return ["\n".join(filter(None, cells)).replace("\r\n", "\n") for cells in rows]


def _guess(cells: pd.Series, folder: Path, role: str) -> Kind:
    filled = cells[~is_gap(cells)]
    sample = filled.iloc[:: max(1, len(filled) // SAMPLE_CELLS)].tolist()
    files = [path for path in locate(sample, folder) if os.path.isfile(path)]
    distinct = filled.str.lower().nunique()
    repeats = distinct <= min(MAX_CATEGORIES, len(filled) // 2)
    named = sum(cell.lower().endswith(SUFFIXES) or (not repeats and bool(PATH_LIKE.fullmatch(cell))) for cell in sample)
    if max(len(files), named) > len(sample) / 2:
        masks = role == "mediator" and sum(attempt(looks_like_mask, file) is True for file in files) > 0.75 * len(files)
        return "mask" if masks else "image"
    if is_numeric(cells):
        return "numbers"
    words = max(len(cell.split()) for cell in sample)
    if repeats and words <= 2:
        return "numbers"
    # Scripts such as Chinese put no spaces between words.
    if words == 1 and all(cell.isascii() for cell in sample):
        raise UserError(
            f"--{role} {cells.name} holds single words ({some((repr(cell[:40]) for cell in sample), 3)}) that name no "
            f"files beside the table. Give paths with their extensions, or pass --{role}-kind text."
        )
    return "text"
