"""Tables as users save them, read as text so that nothing is reinterpreted: `001`, `None` and `NA` stay as typed."""

import gzip
import io
import json
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO
from xml.etree.ElementTree import ParseError

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tipmi_cli.errors import UserError, some
from tipmi_cli.sources import records
from tipmi_cli.sources.cells import as_cells, plain
from tipmi_cli.sources.delimited import lines, read_delimited
from tipmi_cli.sources.records import check_shape, check_size

DAMAGE = (OSError, EOFError, KeyError, ValueError, ParseError, pa.ArrowException, zipfile.BadZipFile, zlib.error)


def read_table(
    path: Path, required: Sequence[str] = (), encoding: str | None = None, errors: str = "strict"
) -> pd.DataFrame:
    """Every cell as stripped text, "" if empty, without empty rows, indexed by the row numbers of a spreadsheet.

    `find_column` will find each of `required`. `encoding` is None, for UTF-8, where a command has no --encoding.
    """
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the path of a CSV, TSV, xlsx, Parquet or JSON Lines table.")
    check_size(path, path.stat().st_size)
    try:
        table = _read(path, required, encoding or "utf-8", errors)
    except UnicodeError:
        flag = ", or name its encoding: --encoding cp1252 for Excel's plain CSV, --encoding utf-16 for its Unicode text"
        raise UserError(
            f"{path} is not {(encoding or 'utf-8').upper()} text. Save it as CSV UTF-8{flag if encoding else ''}."
        ) from None
    except DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged, cut off or not a {path.suffix} file"
        raise UserError(f"{path} cannot be read: {cause}. Save it again, as CSV UTF-8 or as xlsx.") from error
    table.attrs["file"] = str(path)
    if len(table.columns):
        find_columns(table, required)
    if table.empty:
        raise UserError(f"{path} has no rows below a header.")
    return table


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


def _read(path: Path, required: Sequence[str], encoding: str, errors: str) -> pd.DataFrame:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xls", ".ods", ".numbers"):
        raise UserError(f"{path} is in a format that tipmi does not read. Save it as xlsx or as CSV UTF-8.")
    if suffix in (".xlsx", ".xlsm", ".parquet", ".pq") and encoding != "utf-8":
        raise UserError(f"--encoding is for text files, and {path} is none. Leave it out.")
    if suffix in (".xlsx", ".xlsm"):
        from tipmi_cli.sources.workbooks import read_workbook

        return read_workbook(path, required)
    if suffix in (".parquet", ".pq"):
        return _filled_rows(_parquet(path))
    with _open(path, encoding, errors) as file:
        if suffix in (".jsonl", ".ndjson", ".json"):
            return _filled_rows(_json_lines(path, file))
        return read_delimited(path, file, required)


def _open(path: Path, encoding: str, errors: str) -> TextIO:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise UserError(f"--encoding {encoding} is not known. Try utf-8, cp1252, latin-1 or utf-16.") from None
    opener: Any = open
    if path.suffix.lower() == ".gz":
        opener = gzip.open
        with gzip.open(path) as packed:
            check_size(path, packed.seek(records.MAX_BYTES + 1))
    return opener(path, "rt", encoding=encoding, errors=errors, newline="")


def _filled_rows(frame: pd.DataFrame) -> pd.DataFrame:
    cells = as_cells(frame)
    return cells[(cells != "").any(axis=1)]


def _parquet(path: Path) -> pd.DataFrame:
    metadata = pq.read_metadata(path)
    check_shape(path, metadata.num_rows, metadata.num_columns)
    check_size(path, sum(metadata.row_group(at).total_byte_size for at in range(metadata.num_row_groups)))
    # The file holds a repeated text once, so its full size is counted before it is spelled out.
    with pq.ParquetFile(path, read_dictionary=[column.path for column in metadata.schema]) as file:
        table = file.read()
    size, columns = 0, {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            size += sum(pc.sum(pc.binary_length(it.dictionary).take(it.indices)).as_py() or 0 for it in column.chunks)
            check_size(path, size)
            column = column.cast(column.type.value_type)
        exact = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
        columns[name] = (column.cast(pa.string()) if exact else column).to_pandas()
    return pd.DataFrame(columns)


def _json_lines(path: Path, file: TextIO) -> pd.DataFrame:
    rows, names = [], set[str]()
    for number, line in enumerate(lines(path, file), 1):
        try:
            row = json.loads(line.strip() or "{}", parse_int=str)
        except ValueError, RecursionError:
            row = None
        if not isinstance(row, dict):
            raise UserError(f"{path}, line {number} is not a JSON object. JSON Lines has one on each line.")
        rows.append(row)
        names.update(row)
        check_shape(path, number, len(names))
    return pd.DataFrame(rows, dtype=object)
