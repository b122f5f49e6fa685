"""Excel workbooks, read row by row, so that a stray cell far from the table costs nothing."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.cell.read_only import EMPTY_CELL

from tipmi_cli.errors import UserError, some
from tipmi_cli.tables.cells import as_cell, plain
from tipmi_cli.tables.problems import spans
from tipmi_cli.tables.records import (
    HEADER_WITHIN_ROWS,
    Record,
    below_header,
    build_table,
    check_size,
    header_position,
    holds,
    refuse_rows_above,
)

MAX_WORKBOOK_BYTES = 200 * 2**20


def read_workbook(path: Path, required: Sequence[str]) -> pd.DataFrame:
    """The one sheet that has the required columns. Notes to the right of its header are left out."""
    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()), MAX_WORKBOOK_BYTES)
    # openpyxl warns of each feature that it would lose in saving.
    with warnings.catch_warnings(action="ignore"), closing(_open(path, data_only=True)) as book:
        tops = {sheet.title: list(islice(_records(sheet, set()), HEADER_WITHIN_ROWS)) for sheet in book.worksheets}
        if not (headers := {name: top[header_position(top, required)] for name, top in tops.items() if top}):
            return pd.DataFrame()
        fitting = [name for name, row in headers.items() if row != tops[name][-1] and holds(row[1], required)]
        if len(fitting) > 1:
            raise UserError(f"{path} has several sheets that could be meant: {some(fitting)}. Save one on its own.")
        name = fitting[0] if fitting else max(headers, key=lambda name: len(tops[name]))
        refuse_rows_above(path, tops[name], headers[name])
        (start, header), blanks = headers[name], set[tuple[int, int]]()
        rows = (
            (number, list(islice(chain(cells, [""] * len(header)), len(header))))
            for number, cells in _records(book[name], blanks)
            if number > start and any(cells[: len(header)])
        )
        table = build_table(path, header, below_header(path, header, rows), required)
        wanted = set(map(plain, required))
        used = {column for column, title in enumerate(header, 1) if plain(title) in wanted or not wanted}
        if blanks := {(row, column) for row, column in blanks if row > start and column in used}:
            _refuse_formulas(path, name, blanks)
    return table


def _open(path: Path, data_only: bool) -> Any:
    book = openpyxl.load_workbook(path, read_only=True, data_only=data_only, keep_links=False)
    for sheet in book.worksheets:
        # The stated dimensions may be wrong, or reach out to one stray cell.
        sheet.reset_dimensions()
    return book


def _records(sheet: Any, blanks: set[tuple[int, int]]) -> Iterator[Record]:
    """The filled rows up to their last value. `blanks` gains the row and column of each cell stored without one."""
    for number, row in enumerate(sheet.iter_rows(), 1):
        texts = {}
        for cell in row:
            if cell is EMPTY_CELL:
                continue
            if (value := cell.value) is None:
                if cell.data_type == "n":
                    blanks.add((number, cell.column))
            elif text := as_cell(int(value) if isinstance(value, float) and value.is_integer() else value):
                texts[cell.column] = text
        if texts:
            yield number, [texts.get(column, "") for column in range(1, max(texts) + 1)]


def _refuse_formulas(path: Path, name: str, blanks: set[tuple[int, int]]) -> None:
    with closing(_open(path, data_only=False)) as book:
        formulas = (cell for row in book[name].iter_rows() for cell in row if cell.data_type == "f")
        if unsaved := [cell for cell in formulas if (cell.row, cell.column) in blanks]:
            raise UserError(
                f"{path}, {spans(cell.row for cell in unsaved)}: formulas such as that in {unsaved[0].coordinate} have "
                "no saved value, as when a script wrote them. Open the file in a spreadsheet program and save it."
            )
