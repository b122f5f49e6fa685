"""Raw inputs for a run, found in files, folders or a table, and decoded exactly as `prepare` decoded its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.progress import say
from tipmi_cli.sources.cells import is_gap, plain, report_totals
from tipmi_cli.sources.dicom import is_dicom
from tipmi_cli.sources.food.text import clean_review
from tipmi_cli.sources.images import files_in, image_reader, images_in
from tipmi_cli.sources.kinds import read_text
from tipmi_cli.sources.koa.films import read_knees
from tipmi_cli.sources.koa.series import FilmFile
from tipmi_cli.sources.numbers import read_numbers
from tipmi_cli.sources.paths import locate
from tipmi_cli.sources.problems import Problems
from tipmi_cli.sources.tables import find_columns

MAX_TEXT_BYTES = 2**21
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl")


@dataclass(frozen=True)
class Inputs:
    names: Sequence[str]
    """What the output's `input` column shows."""
    raw: Sequence[Path | str | np.ndarray | UserError]
    """A file, a text, a row of numbers, or why there is none."""
    rows: Sequence[int] | None = None
    """The numbers of a table's rows."""


def decoder(described: dict[str, Any]) -> Callable[[Any], dict[str, Any]]:
    """From one raw input to its examples by side: a knee film has two, and anything else one, whose side is ""."""
    preprocessing = described["preprocessing"]

    def text(raw: Path | str) -> dict[str, Any]:
        content = _text_file(raw) if isinstance(raw, Path) else raw.replace("\r\n", "\n").strip()
        if preprocessing["reader"] == "review":
            content = clean_review(content, preprocessing.get("tokens"))
        if not content:
            raise UserError(f"{raw if isinstance(raw, Path) else 'the text'} is empty.")
        return {"": content}

    decoders: dict[str, Callable[[Any], dict[str, Any]]] = {
        "image": lambda path: {"": image_reader(preprocessing)(path)},
        "knee-film": lambda path: read_knees(path, preprocessing["size"]),
        "text": text,
        "review": text,
        "numbers": lambda values: {"": values},
    }
    return decoders[preprocessing["reader"]]


def from_paths(paths: Sequence[Path], described: dict[str, Any]) -> Inputs:
    """Files as given, and the fitting files of folders at any depth, in name order."""
    if described["kind"] == "numbers":
        raise UserError("This run reads numbers, which come in a table. Pass --table FILE.")
    files: list[Path] = []
    for path in paths:
        if path.name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES):
            raise UserError(f"{path} is a table. Pass it as --table {path} --input COL.")
        files += _inputs_in(path, described) if path.is_dir() else [path]
    return Inputs([str(file) for file in files], files)


def from_table(table: pd.DataFrame, columns: Sequence[str], folder: Path, described: dict[str, Any]) -> Inputs:
    """`table` holds text and is indexed by row number. Paths in it are relative to `folder`."""
    rows = table.index.tolist()
    if described["kind"] == "numbers":
        return Inputs([f"row {row}" for row in rows], _numbers(table, columns, described["preprocessing"]), rows)
    names = find_columns(table, columns)
    if not names or (described["kind"] == "image" and len(names) > 1):
        raise UserError(f"Pass --input with the table's one column of {described['kind']}s: {some(table.columns, 20)}.")
    if described["kind"] == "text":
        texts = read_text(table, names)
        return Inputs(texts, texts, rows)
    cells, empty = table[names[0]], UserError(f"there is no input in {names[0]!r}.")
    raw = [empty if gap else path for gap, path in zip(is_gap(cells), locate(cells, folder), strict=True)]
    return Inputs(cells.tolist(), raw, rows)


def _numbers(table: pd.DataFrame, columns: Sequence[str], preprocessing: dict[str, Any]) -> list[Any]:
    """Columns are matched by name. Those of `columns` with other names stand for the run's own, in its order."""
    own = preprocessing["columns"]
    problems, known = Problems("The table"), set(map(plain, own))
    report_totals(table, find_columns(table, columns or own), problems)
    if columns and sorted(map(plain, columns)) != sorted(map(plain, own)):
        pairs = list(zip(map(plain, own), map(plain, columns), strict=False))
        if len(columns) != len(own) or any(given != name and given in known for name, given in pairs):
            raise UserError(f"This run reads {some(own, 50)}. Give --input a column for each, in that order.")
        table = table[find_columns(table, columns)].set_axis(own, axis=1)
    values = read_numbers(table, preprocessing, problems)
    bad = problems.by_row()
    for row in table.index[np.isnan(values).all(axis=1)]:
        bad.setdefault(row, f"there is no input in {some(map(repr, own))}.")
    return [UserError(bad[row]) if row in bad else numbers for row, numbers in zip(table.index, values, strict=True)]


def _inputs_in(folder: Path, described: dict[str, Any]) -> list[Path]:
    if described["kind"] == "text":
        wanted, found = ".txt files", [path for path in files_in(folder) if path.suffix.lower() == ".txt"]
    elif described["preprocessing"]["reader"] == "knee-film":
        wanted, found = "DICOM films", _films_in(folder)
    else:
        wanted, found = "images", images_in(folder)
    if not found:
        raise UserError(f"{folder} holds no {wanted}, which are what this run reads.")
    return found


def _films_in(folder: Path) -> list[Path]:
    """OAI keeps hands, hips and MRI beside the knees, so where any header names the knee view, headers decide."""
    films = [path for path in files_in(folder) if path.name.lower().endswith(".tar.gz") or is_dicom(path)]
    knees = [path for path in films if FilmFile(path).is_bilateral_pa()]
    if knees and (others := sorted(set(films) - set(knees))):
        say(
            f"Passing over {len(others):,} files whose headers do not say bilateral PA knee: {some(others, 3)}. "
            "To score one, name the file itself."
        )
    return knees or films


def _text_file(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise UserError(f"{path} is past the limit of {MAX_TEXT_BYTES // 2**20} MB for one text. Shorten it.")
        return path.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text, which is what this run reads.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
