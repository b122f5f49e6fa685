"""CSV and TSV files, read by the standard library's parser alone, so that a flaw means the same in any row."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import pandas as pd

from tipmi_cli.errors import UserError
from tipmi_cli.tables.problems import spans
from tipmi_cli.tables.records import (
    HEADER_WITHIN_ROWS,
    Record,
    below_header,
    build_table,
    check_shape,
    header_position,
    holds,
    refuse_rows_above,
)

MAX_LINE = 2**21
QUOTING = 'A cell with a quote in it goes in double quotes, with its own doubled: "a 9"" pan".'


def read_delimited(path: Path, file: TextIO, required: Sequence[str]) -> pd.DataFrame:
    csv.field_size_limit(MAX_LINE)
    start = file.read(MAX_LINE).removeprefix("\ufeff")
    tops = {delimiter: _top(start, delimiter) for delimiter in ",;\t|"}
    if not (tops := {delimiter: top for delimiter, top in tops.items() if top}):
        return pd.DataFrame()
    delimiter = max(tops, key=lambda delimiter: _fit(tops[delimiter], required))
    number, header = tops[delimiter][header_position(tops[delimiter], required)]
    if not holds(header, required):
        return build_table(path, header, [], required)
    refuse_rows_above(path, tops[delimiter], (number, header))
    file.seek(0)
    body = below_header(path, header, _body(path, lines(path, file), delimiter, number, len(header)))
    table = build_table(path, header, _even(path, header, body, delimiter), required)
    table.attrs["delimiter"] = delimiter
    return table


def lines(path: Path, file: TextIO) -> Iterator[str]:
    first = file.readline(MAX_LINE + 1).removeprefix("\ufeff")
    for line in chain([first], iter(lambda: file.readline(MAX_LINE), "")):
        if len(line) >= MAX_LINE:
            raise UserError(f"{path} has a line past the limit of {MAX_LINE // 2**20} MB. Put each row on its own.")
        yield line


def _top(start: str, delimiter: str) -> list[Record]:
    reader = csv.reader(io.StringIO(start, newline=""), delimiter=delimiter, skipinitialspace=True)
    filled = ((number, cells) for number, cells in enumerate(reader, 1) if "".join(cells).strip())
    return list(islice(filled, HEADER_WITHIN_ROWS))


def _fit(top: list[Record], required: Sequence[str]) -> tuple[bool, bool, int, int]:
    """The right delimiter finds the named columns, and as many cells in the rows below."""
    header = top[header_position(top, required)][1]
    return holds(header, required), len(header) > 1, sum(len(cells) == len(header) for _, cells in top), len(header)


def _body(path: Path, text: Iterable[str], delimiter: str, header_row: int, width: int) -> Iterator[Record]:
    """The filled rows below the header."""
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    for _ in islice(reader, header_row):
        pass
    # Only the rows are held to strict quoting: a title may have any quotes.
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    number, line = header_row, 0
    try:
        for number, cells in enumerate(reader, header_row + 1):
            if reader.line_num > line + 1 and _swallows_rows(cells, delimiter, width):
                raise UserError(f"{path}, row {number}: an open quote swallows the rows below it. {QUOTING}")
            line = reader.line_num
            if cells and (cells[0].strip() or "".join(cells).strip()):
                yield number, cells
    except csv.Error:
        raise UserError(
            f"{path}, row {number + 1}: there is an open quote, or text after a closing one. {QUOTING}"
        ) from None


def _swallows_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """Whether each line of a quoted cell would be a whole row. Prose differs by the space after its commas."""
    text = delimiter.join(cells)
    counts = [line.count(delimiter) for line in text.splitlines() if line]
    if width == 1 or len(counts) == 1 or set(counts) != {width - 1}:
        return False
    return delimiter == "\t" or (sum(counts[1:]) > 3 and f"{delimiter} " not in text)


def _even(path: Path, header: list[str], records: Iterable[Record], delimiter: str) -> Iterator[Record]:
    """Rows as wide as the header. Empty cells may trail the header, or every row alike; other rows are refused."""
    width = len(header)
    named = max(position for position, name in enumerate(header, 1) if name.strip())
    uneven: list[int] = []
    widths, lost = set(), False
    for number, cells in records:
        widths.add(len(cells))
        if len(cells) != width:
            uneven.append(number)
            check_shape(path, len(uneven), 1)
            lost = lost or len(cells) < named or bool("".join(cells[width:]).strip())
            cells = (cells + [""] * width)[:width]
        if not lost:
            yield number, cells
    if lost and widths == {width + 1}:
        raise UserError(
            f"{path}: every row has one cell more than the header, as when R writes row names. Write it with "
            "row.names=FALSE, or add the missing name to the header."
        )
    if lost or (len(widths) > 1 and max(widths) > width):
        raise UserError(
            f"{path}, {spans(uneven)}: there are not {width} cells, as in the header. Look for a missing cell, "
            f"a note below the table, or a {delimiter!r} in a cell that is not in double quotes."
        )
