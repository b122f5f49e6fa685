"""The kinds of value by name, and working out which of them a table's columns hold."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.base import Kind, Modality
from tipmi_cli.modalities.image import ImageModality, MaskModality
from tipmi_cli.modalities.image_files import SUFFIXES
from tipmi_cli.modalities.mask_files import looks_like_mask
from tipmi_cli.modalities.numbers import MAX_CATEGORIES, NumbersModality, measured, refuse_compounds
from tipmi_cli.modalities.outlines import holds_runs
from tipmi_cli.modalities.text import TextModality
from tipmi_cli.tables.cells import GAPS, Reading, is_gap, words
from tipmi_cli.tables.columnar import PACKED
from tipmi_cli.tables.files import locate
from tipmi_cli.tables.problems import attempt

MODALITIES: dict[str, Modality] = {
    "image": ImageModality(),
    "mask": MaskModality(),
    "text": TextModality(),
    "numbers": NumbersModality(),
}
ANNOTATIONS = (".json", ".xml", ".txt")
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
            f"--{role} takes one column of images or masks{' and no other beside it' * (role == 'input')}, not "
            f"{some(columns)}. Join the masks of a row in one file."
        )
    return given or "numbers"


def mediator_parts(
    table: pd.DataFrame, columns: Sequence[str], given: Kind | None, reading: Reading
) -> list[tuple[list[str], Kind]]:
    """Its columns by kind: pictures, then text, then numbers. A kind that is `given` for pictures is theirs alone."""
    if len(columns) < 2 or given in ("text", "numbers"):
        return [(list(columns), decide_kind(table, columns, "mediator", given, reading))] if columns else []
    free = [it for it in columns if it not in (*reading.numbers, *reading.categories)]
    pictures = [it for it in free if _names_images(table[it], ANNOTATIONS)]
    pictures = pictures or list(columns[:1] if given else ())
    texts = [it for it in free if it not in pictures and _is_prose(table[it])]
    numbers = [it for it in columns if it not in (*pictures, *texts)]
    kinds: list[tuple[list[str], Kind | None]] = [(pictures, given), (texts, "text"), (numbers, None)]
    found = [(own, decide_kind(table, own, "mediator", kind, reading)) for own, kind in kinds if own]
    return [(own, "numbers" if own == numbers else kind) for own, kind in found]


def _is_prose(cells: pd.Series) -> bool:
    """Too varied for categories, and of several words."""
    if sum(cell.count(" ") for cell in first_filled(cells)) < len(first_filled(cells)):
        return False
    return cells.str.lower().nunique() > min(MAX_CATEGORIES, max(2, len(cells) // 2)) + 1 and not measured(cells)


def first_filled(cells: pd.Series) -> list[str]:
    return list(islice((cell for cell in cells if cell.lower() not in GAPS), SAMPLE_CELLS))


def _names_images(cells: pd.Series, more: tuple[str, ...] = ()) -> bool:
    return any(
        it.lower().endswith(SUFFIXES + more) or PACKED.fullmatch(it) or holds_runs(it) for it in first_filled(cells)
    )


def _refuse_ids(cells: pd.Series, role: str) -> None:
    if ID_NAME.fullmatch(" ".join(words(str(cells.name)))) and cells.str.isdecimal().all() and cells.is_unique:
        raise UserError(
            f"--{role} {cells.name} holds ids, such as {cells.iloc[0][:40]}, and not measurements. For images, give "
            f"their paths with folder and extension. To use the numbers themselves, pass --{role}-kind numbers."
        )


def _guess(cells: pd.Series, folder: Path, role: str) -> Kind:
    filled = cells[~is_gap(cells)]
    sample = filled.iloc[:: max(1, len(filled) // SAMPLE_CELLS)].tolist()
    if role == "mediator" and sum(map(holds_runs, sample)) > len(sample) / 2:
        return "mask"
    files = [path for path in locate(sample, folder) if path.is_file()]
    distinct = filled.str.lower().nunique()
    repeats = distinct <= min(MAX_CATEGORIES, len(filled) // 2)
    short = [cell for cell in sample if not repeats and cell.count(" ") < 3]
    named = {cell for cell in sample if cell.lower().endswith(SUFFIXES)} | set(filter(PATH_LIKE.fullmatch, short))
    if max(len(files), sum(cell in named for cell in sample)) > len(sample) / 2:
        masks = role == "mediator" and sum(attempt(looks_like_mask, file) is True for file in files) > 0.75 * len(files)
        drawn = role == "mediator" and all(cell.lower().endswith(ANNOTATIONS) for cell in sample)
        return "mask" if masks or drawn else "image"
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
