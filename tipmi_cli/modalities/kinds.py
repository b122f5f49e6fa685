"""The kinds of value by name, and working out which of them a table's columns hold."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.base import Kind, Modality
from tipmi_cli.modalities.image import ImageModality, MaskModality
from tipmi_cli.modalities.image_files import SUFFIXES
from tipmi_cli.modalities.mask_files import looks_like_mask
from tipmi_cli.modalities.numbers import MAX_CATEGORIES, NumbersModality, measured, refuse_compounds
from tipmi_cli.modalities.text import TextModality
from tipmi_cli.tables.cells import Reading, is_gap, words
from tipmi_cli.tables.files import locate
from tipmi_cli.tables.problems import attempt

MODALITIES: dict[str, Modality] = {
    "image": ImageModality(),
    "mask": MaskModality(),
    "text": TextModality(),
    "numbers": NumbersModality(),
}
SAMPLE_CELLS = 24
MAX_CATEGORY_WORDS = 6
PATH_LIKE = re.compile(r".*[/\\].*\.[A-Za-z]\w{1,4}|\S*[A-Za-z]{4}\S*[/\\]\S*[0-9]\S*")
ID_NAME = re.compile(r"(.* )?(id|uid)|(image|img|file|scan|photo)( ?(id|name|no|number))?")


def decide_kind(table: pd.DataFrame, columns: Sequence[str], role: str, given: Kind | None, reading: Reading) -> Kind:
    """The kind of the input or the mediator. Categories count as numbers."""
    stated = {*reading.numbers, *reading.categories}
    for column in columns:
        cells = table[column]
        if is_gap(cells).all():
            raise UserError(f"--{role} {column} is empty in every row. Fill it in or name another column.")
        if not given and column not in stated:
            _refuse_ids(cells, role)
    if len(columns) == 1:
        return given or ("numbers" if columns[0] in stated else _guess(table[columns[0]], table.attrs["folder"], role))
    if given in ("image", "mask") or (not given and any(_names_images(table[it]) for it in set(columns) - stated)):
        raise UserError(
            f"--{role} takes one column of images or masks and no other beside it, not {some(columns)}. "
            "Join the masks of a row in one file."
        )
    return given or "numbers"


def _names_images(cells: pd.Series) -> bool:
    return any(cell.lower().endswith(SUFFIXES) for cell in cells.iloc[:SAMPLE_CELLS].tolist())


def _refuse_ids(cells: pd.Series, role: str) -> None:
    if ID_NAME.fullmatch(" ".join(words(str(cells.name)))) and cells.str.isdecimal().all() and cells.is_unique:
        raise UserError(
            f"--{role} {cells.name} holds ids, such as {cells.iloc[0][:40]}, and not measurements. For images, give "
            f"their paths with folder and extension. To use the numbers themselves, pass --{role}-kind numbers."
        )


def _guess(cells: pd.Series, folder: Path, role: str) -> Kind:
    filled = cells[~is_gap(cells)]
    sample = filled.iloc[:: max(1, len(filled) // SAMPLE_CELLS)].tolist()
    files = [path for path in locate(sample, folder) if os.path.isfile(path)]
    distinct = filled.str.lower().nunique()
    repeats = distinct <= min(MAX_CATEGORIES, len(filled) // 2)
    short = [cell for cell in sample if not repeats and cell.count(" ") < 3]
    named = {cell for cell in sample if cell.lower().endswith(SUFFIXES)} | set(filter(PATH_LIKE.fullmatch, short))
    if max(len(files), sum(cell in named for cell in sample)) > len(sample) / 2:
        masks = role == "mediator" and sum(attempt(looks_like_mask, file) is True for file in files) > 0.75 * len(files)
        return "mask" if masks else "image"
    if measured(cells):
        return "numbers"
    refuse_compounds(cells)
    longest = max(len(cell.split()) for cell in (filled.unique() if repeats else sample))
    if repeats and (longest <= 2 or (longest <= MAX_CATEGORY_WORDS and distinct <= len(filled) // 4)):
        return "numbers"
    # Scripts such as Chinese put no spaces between words.
    if longest == 1 and all(cell.isascii() for cell in sample):
        raise UserError(
            f"--{role} {cells.name} holds single words ({some((repr(cell[:40]) for cell in sample), 3)}) that name no "
            f"files beside the table. Give paths with their extensions, or pass --{role}-kind text or --categories."
        )
    return "text"
