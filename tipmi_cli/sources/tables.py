"""Tables as users save them, read as text so that nothing is reinterpreted: `001`, `None` and `NA` stay as typed."""

import csv
import glob
import gzip
import json
import unicodedata
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from tipmi_cli.errors import UserError, some
from tipmi_cli.sources.problems import spans

MAX_BYTES = 2 * 2**30
MAX_WORKBOOK_BYTES = 200 * 2**20
MAX_ROWS = 5_000_000
MAX_CELL_BYTES = 2**21
HEADER_WITHIN_ROWS = 50


def read_table(path: Path, required: Sequence[str] = ()) -> pd.DataFrame:
    """Every cell as stripped text, "" if empty, without empty rows. `find_column` will find each of `required`."""
    return _read(path, required, numbered=False).reset_index(drop=True)


def read_numbered_table(path: Path, required: Sequence[str] = ()) -> pd.DataFrame:
    """`read_table`, indexed by the row numbers that a spreadsheet would show."""
    return _read(path, required, numbered=True)


def find_column(table: pd.DataFrame, name: str) -> str:
    """The table's own spelling of `name`."""
    if name in table.columns:
        return name
    matches = [column for column in table.columns if plain(column) == plain(name)]
    where = table.attrs.get("file", "The table")
    if len(matches) > 1:
        raise UserError(f"{where} has several columns like {name!r}: {some(map(repr, matches))}. Spell one exactly.")
    if not matches:
        header = some((repr(column[:200]) for column in table.columns), 40)
        raise UserError(f"{where} has no column {name!r}. The header found: {header}.")
    return matches[0]


def as_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Any frame as stripped text, with its rows numbered from 1."""
    columns = {str(name): cells.astype(str).where(cells.notna(), "").str.strip() for name, cells in frame.items()}
    return pd.DataFrame(columns).set_axis(np.arange(1, len(frame) + 1))


def plain(text: str) -> str:
    """What remains of a name or a value when letter case, stray spaces and the coding of accents are forgiven."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def _read(path: Path, required: Sequence[str], numbered: bool) -> pd.DataFrame:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the path of a CSV, TSV, xlsx, Parquet or JSON Lines table.")
    _check_size(path, path.stat().st_size, MAX_BYTES)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xls", ".ods", ".numbers"):
        raise UserError(f"{path} is in a format that tipmi does not read. Save it as xlsx or as CSV UTF-8.")
    try:
        if suffix in (".xlsx", ".xlsm"):
            table = _workbook(path, required)
        elif suffix in (".parquet", ".pq"):
            table = _cells(path, _query(path, "SELECT COLUMNS(*)::VARCHAR FROM read_parquet(?, hive_partitioning=0)"))
        elif suffix in (".jsonl", ".ndjson", ".json"):
            table = _json_lines(path)
        else:
            table = _delimited(path, required, numbered)
    except (duckdb.Error, zipfile.BadZipFile, gzip.BadGzipFile, csv.Error, EOFError, KeyError, ValueError) as error:
        cause = str(error).split("Possible")[0].split("It was not")[0]
        raise UserError(
            f"{path} cannot be read as a table ({' '.join(cause.split())[:400]}). Save it as CSV UTF-8 or as xlsx, "
            "with every quote closed and as many cells in each row as in the header."
        ) from error
    if table.empty:
        raise UserError(f"{path} has no rows below a header.")
    table.attrs["file"] = str(path)
    for name in required:
        find_column(table, name)
    return table


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"{path} holds {size / 2**20:,.0f} MB, past the limit of {limit // 2**20:,} MB. Use a sample.")


def _query(path: Path, query: str) -> pd.DataFrame:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET enable_progress_bar = false")
        rows = database.sql(f"{query} LIMIT {MAX_ROWS + 1}", params=[glob.escape(str(path.absolute()))])
        return pa.table(rows).to_pandas()


def _cells(path: Path, grid: pd.DataFrame) -> pd.DataFrame:
    """`as_cells` without the empty rows."""
    if len(grid) > MAX_ROWS:
        raise UserError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit. Use a sample.")
    cells = as_cells(grid)
    filled = (cells != "").any(axis=1)
    return cells if filled.all() else cells[filled]


def _delimited(path: Path, required: Sequence[str], numbered: bool) -> pd.DataFrame:
    # Left to guess the quote, DuckDB takes apostrophes for one, or misses quotes that first come late in the file.
    options = """?, all_varchar=true, header=false, comment='', quote='"', escape='"'"""
    try:
        cells = _cells(path, _query(path, f"FROM read_csv({options}, hive_partitioning=false)"))
    except duckdb.InvalidInputException:
        if (table := _uneven(path, required)) is None:
            raise
        return table
    if numbered and len(cells):
        # DuckDB passes over titles and blank lines without saying where they were.
        delimiter = _query(path, f"SELECT Delimiter FROM sniff_csv({options})").iat[0, 0]
        numbers = [number for number, record in _records(path, delimiter[0]) if "".join(record).strip()]
        if len(numbers) >= len(cells):
            cells.index = numbers[-len(cells) :]
    table = _below_header(path, cells, required)
    if not _holds(table.columns, required) and (uneven := _uneven(path, required)) is not None:
        return uneven
    return table


def _records(path: Path, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(MAX_CELL_BYTES)
    with _open(path) as file:
        yield from enumerate(csv.reader(file, delimiter=delimiter, strict=strict), 1)


def _uneven(path: Path, required: Sequence[str]) -> pd.DataFrame | None:
    """A file whose lines differ in shape, which DuckDB refuses or takes for one column. None if it has no header.

    Rows of spaces and mixed line endings are harmless; rows with too few or too many cells are named and refused.
    """
    for delimiter in ",;\t|" if required else "":
        top = islice(_records(path, delimiter), HEADER_WITHIN_ROWS)
        if not (header := next(((number, record) for number, record in top if _holds(record, required)), None)):
            continue
        start, width = header[0], len(header[1])
        filled = (item for item in _records(path, delimiter) if item[0] >= start and "".join(item[1]).strip())
        rows = dict(islice(filled, MAX_ROWS + 1))
        if ragged := [number for number, record in rows.items() if len(record) != width]:
            raise UserError(
                f"{path}, {spans(ragged)}: there are not {width} cells, as in the header. Look for a missing cell, "
                f"an open quote, or a {delimiter!r} in a cell that is not in double quotes."
            )
        # A quote left open in the last column swallows the rows below it and leaves the count of cells as it was.
        deque(_records(path, delimiter, strict=True), maxlen=0)
        return _below_header(path, _cells(path, pd.DataFrame(rows.values())).set_axis(list(rows)), required)
    return None


def _open(path: Path) -> TextIO:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")


def _json_lines(path: Path) -> pd.DataFrame:
    records = []
    with _open(path) as file:
        for number, line in enumerate(islice(file, MAX_ROWS + 1), 1):
            try:
                record = json.loads(line.strip() or "{}", parse_int=str, parse_float=str)
            except ValueError, RecursionError:
                record = None
            if not isinstance(record, dict):
                raise UserError(f"{path}, line {number} is not a JSON object. JSON Lines has one on each line.")
            records.append(record)
    return _cells(path, pd.DataFrame(records, dtype=object))


def _workbook(path: Path, required: Sequence[str]) -> pd.DataFrame:
    """The one sheet that has the required columns."""
    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()), MAX_WORKBOOK_BYTES)
    grids = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    sheets = {name: _below_header(path, _cells(path, grid), required) for name, grid in grids.items()}
    fitting = [name for name, sheet in sheets.items() if len(sheet) and _holds(sheet.columns, required)]
    if len(fitting) > 1:
        raise UserError(f"{path} has several sheets that could be meant: {some(fitting)}. Save one in a file alone.")
    return sheets[fitting[0]] if fitting else max(sheets.values(), key=len)


def _holds(names: Iterable[str], required: Sequence[str]) -> bool:
    return set(map(plain, required)) <= set(map(plain, names))


def _below_header(path: Path, cells: pd.DataFrame, required: Sequence[str]) -> pd.DataFrame:
    """The header is the first row with the required names, or failing that the first that is more than a title."""
    if cells.empty:
        return cells
    top = cells.head(HEADER_WITHIN_ROWS).to_numpy().tolist()
    widths = [sum(map(bool, row)) for row in top]
    wide = [at for at, width in enumerate(widths) if width > max(widths) / 2]
    at = next((at for at in wide + list(range(len(top))) if _holds(top[at], required)), wide[0])
    body, names = cells.iloc[at + 1 :], {}
    for position, name in enumerate(top[at]):
        if name in names and plain(name) in map(plain, required):
            raise UserError(f"{path} has two columns named {name!r}. Rename or remove one.")
        if name or (body.iloc[:, position] != "").any():
            names[name if name and name not in names else f"{name or 'column'} ({position + 1})"] = position
    return body.iloc[:, list(names.values())].set_axis(list(names), axis=1)
