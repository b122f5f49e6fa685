"""From the rows of a CSV file or a sheet to a table: where its header is, and how large it may be."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tipmi_cli.errors import UserError, some
from tipmi_cli.tables.cells import plain
from tipmi_cli.tables.problems import spans

MAX_BYTES = 2 * 2**30
MAX_ROWS = 5_000_000
MAX_CELLS = 400_000_000
HEADER_WITHIN_ROWS = 50
MAX_WIDE_TITLE_ROWS = 4
BATCH_CELLS = 2**18

type Record = tuple[int, list[str]]
"""The row's number as a spreadsheet shows it, and its cells."""


def check_size(path: Path, size: int, limit: int | None = None) -> None:
    if size > (limit := limit or MAX_BYTES):
        raise UserError(f"{path} is past the limit of {limit // 2**20:,} MB, counted unpacked. Use a sample.")


def check_shape(path: Path, rows: int, columns: int) -> None:
    for count, limit, what in ((rows, MAX_ROWS, "rows"), (rows * columns, MAX_CELLS, "cells")):
        if count > limit:
            raise UserError(f"{path} has more than {limit:,} {what}, which is the limit. Use a sample.")


def holds(names: Iterable[str], required: Iterable[str]) -> bool:
    return set(map(plain, required)) <= set(map(plain, names))


def header_position(top: Sequence[Record], required: Sequence[str]) -> int:
    """The first row with the required names, or failing that the first that is more than a title."""
    widths = [sum(bool(cell.strip()) for cell in cells) for _, cells in top]
    wide = [at for at, width in enumerate(widths) if width > max(widths) / 2]
    wanted = set(map(plain, required))
    fitting = (at for at in wide + list(range(len(top))) if widths[at] >= len(wanted))
    return next((at for at in fitting if wanted <= set(map(plain, top[at][1]))), wide[0])


def refuse_rows_above(path: Path, top: Sequence[Record], header: Record) -> None:
    """A title may stand above the header, but not another table."""
    widths = {number: sum(bool(cell.strip()) for cell in cells) for number, cells in top}
    above = [number for number, width in widths.items() if number < header[0] and width > max(2, widths[header[0]] / 2)]
    if len(above) > MAX_WIDE_TITLE_ROWS:
        raise UserError(
            f"{path} has its header in row {header[0]}, below what looks like another table in {spans(above)}. "
            "Give all rows the same columns under one header, or remove those above it."
        )


def below_header(path: Path, header: list[str], records: Iterable[Record]) -> Iterator[Record]:
    """Passes the rows on, unless one repeats the header, as where two exports were joined."""
    names = {name.strip() for name in header} - {""}
    probes = set(header[:2]) - {""}
    for number, cells in records:
        if not probes.isdisjoint(cells[:3]) and holds((cell.lstrip("\ufeff") for cell in cells), names):
            raise UserError(
                f"{path}, row {number} is a second header. Remove it, and give all rows the same columns in one order."
            )
        yield number, cells


def build_table(path: Path, header: list[str], records: Iterable[Record], required: Sequence[str]) -> pd.DataFrame:
    """Each record has as many cells as the header. Columns with neither a name nor a value are left out."""
    width, size = len(header), 0
    numbers: list[int] = []
    parts: list[list[pa.Array]] = [[] for _ in header]
    for batch in batched(records, max(256, BATCH_CELLS // width), strict=False):
        numbers += [number for number, _ in batch]
        cells = list(chain.from_iterable(cells for _, cells in batch))
        check_shape(path, len(numbers), width)
        check_size(path, size := size + sum(map(len, cells)))
        by_column = np.arange(len(cells)).reshape(-1, width).T.ravel()
        flat = pc.utf8_rtrim_whitespace(pa.array(cells, pa.large_string())).take(by_column)
        for position, part in enumerate(parts):
            part.append(flat.slice(position * len(batch), len(batch)))
    columns: dict[str, Any] = {}
    wanted = set(map(plain, required))
    for position, (name, part) in enumerate(zip(map(str.strip, header), parts, strict=True)):
        if name in columns and plain(name) in wanted:
            raise UserError(f"{path} has two columns named {name!r}. Rename or remove one.")
        column = pd.array(pa.chunked_array(part, pa.large_string()), "str")
        if name or (column != "").any():
            columns[name if name and name not in columns else f"{name or 'column'} ({position + 1})"] = column
    return pd.DataFrame(columns, numbers)


def find_column(table: pd.DataFrame, name: str) -> str:
    """The table's own spelling of `name`."""
    return find_columns(table, [name])[0]


def find_columns(table: pd.DataFrame, names: Iterable[str]) -> list[str]:
    spellings = defaultdict(list)
    for column in table.columns.tolist():
        spellings[plain(column)].append(column)
    where, found = table.attrs.get("file", "The table"), []
    for name in names:
        matches = spellings[plain(name)]
        if not matches:
            header = some((repr(column[:200]) for column in table.columns), 40)
            raise UserError(f"{where} has no column {name!r}. The header found: {header}.")
        if len(matches) > 1 and name not in matches:
            raise UserError(
                f"{where} has several columns like {name!r}: {some(map(repr, matches))}. Spell one exactly."
            )
        found.append(name if name in matches else matches[0])
    return found
