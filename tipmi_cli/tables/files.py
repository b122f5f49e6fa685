"""Tables as users save them, read as text so that nothing is reinterpreted: `001`, `None` and `NA` stay as typed."""

import functools
import gzip
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO
from xml.etree.ElementTree import ParseError

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tipmi_cli.errors import UserError
from tipmi_cli.progress import track
from tipmi_cli.tables import records
from tipmi_cli.tables.cells import as_cells
from tipmi_cli.tables.columnar import PACKED, Packed, read_columnar, read_folder
from tipmi_cli.tables.delimited import lines, read_delimited
from tipmi_cli.tables.records import check_shape, check_size, find_columns

DAMAGE = (OSError, EOFError, KeyError, ValueError, ParseError, pa.ArrowException, zipfile.BadZipFile, zlib.error)


def read_table(
    path: Path | pd.DataFrame,
    required: Sequence[str] = (),
    encoding: str | None = None,
    errors: str = "strict",
    indented: str | None = None,
) -> pd.DataFrame:
    """Every cell as stripped text, "" if empty, without empty rows, indexed by the row numbers of a spreadsheet.

    `find_column` will find each of `required`. `attrs` has the table's name as `file`, and the `folder` that paths in
    it start from. `encoding` is None, for UTF-8, where a command has no --encoding. The column `indented` keeps its
    leading spaces.
    """
    if isinstance(path, pd.DataFrame):
        table = frame_cells(path, encoding, indented)
        table = table[(table != "").any(axis=1)]
    else:
        table = _unindented(_file(path, required, encoding, errors), indented)
        table.attrs |= {"file": str(path), "folder": path if path.is_dir() else path.parent}
    if len(table.columns):
        find_columns(table, required)
    if table.empty:
        raise UserError(f"{table.attrs['file']} has no rows below a header.")
    return table


def frame_cells(frame: pd.DataFrame, encoding: str | None, indented: str | None = None) -> pd.DataFrame:
    """An index with a name counts as a column."""
    if encoding not in (None, "utf-8"):
        raise UserError("--encoding is for text files, and the table is a DataFrame. Leave it out.")
    if frame.columns.has_duplicates:
        raise UserError(f"The table has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    named = [name for name in frame.index.names if name is not None and name not in frame]
    for name, cells in frame.head(1).items():
        if any(isinstance(it, dict) and "bytes" in it for it in cells):
            raise UserError(f"{name!r} holds images' bytes. Pass the path of their Parquet file or saved dataset.")
    table = _unindented(as_cells(frame.reset_index(named) if named else frame), indented)
    table.attrs = {"file": "The table", "folder": Path()}
    return table


def _unindented(table: pd.DataFrame, kept: str | None) -> pd.DataFrame:
    for name in table.columns.difference([kept] if kept else []):
        if pc.any(pc.utf8_is_space(pc.utf8_slice_codeunits(pa.array(table[name], pa.large_string()), 0, 1))).as_py():
            table[name] = table[name].str.lstrip()
    return table


def _file(path: Path, required: Sequence[str], encoding: str | None, errors: str) -> pd.DataFrame:
    if not (path.is_file() or path.is_dir()):
        raise UserError(f"{path} is not a file. Give the path of a CSV, TSV, xlsx, Parquet or JSON Lines table.")
    try:
        return _read(path, required, encoding or "utf-8", errors)
    except UnicodeError:
        flag = ", or name its encoding: --encoding cp1252 for Excel's plain CSV, --encoding utf-16 for its Unicode text"
        raise UserError(
            f"{path} is not {(encoding or 'utf-8').upper()} text. Save it as CSV UTF-8{flag if encoding else ''}."
        ) from None
    except DAMAGE as error:
        kind = "saved dataset" if path.is_dir() else f"{path.suffix} file"
        cause = getattr(error, "strerror", None) or f"it is damaged, cut off or not a {kind}"
        raise UserError(f"{path} cannot be read: {cause}. Save it again, as CSV UTF-8 or as xlsx.") from error


def _read(path: Path, required: Sequence[str], encoding: str, errors: str) -> pd.DataFrame:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xls", ".ods", ".numbers"):
        raise UserError(f"{path} is in a format that tipmi does not read. Save it as xlsx or as CSV UTF-8.")
    if (suffix in (".xlsx", ".xlsm", ".parquet", ".pq") or path.is_dir()) and encoding != "utf-8":
        raise UserError(f"--encoding is for text files, and {path} is none. Leave it out.")
    if path.is_dir():
        whole, is_split = read_folder(path)
        (table := _filled_rows(whole)).attrs = {"is_split": is_split}
        return table
    if suffix in (".parquet", ".pq"):
        return _filled_rows(read_columnar(path, path.name))
    check_size(path, path.stat().st_size)
    if suffix in (".xlsx", ".xlsm"):
        from tipmi_cli.tables.workbooks import read_workbook

        return read_workbook(path, required)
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


def locate(cells: Iterable[str], folder: Path) -> list[Path]:
    """The files that cells name. Backslashes and letter case are forgiven, as Windows forgives them."""

    @functools.cache
    def listing(parent: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in os.listdir(parent) if os.path.isdir(parent) else ():
            names.setdefault(name.casefold(), []).append(name)
        return names

    def find(cell: str) -> Path:
        if PACKED.fullmatch(cell) and (packed := Packed(folder, cell)).is_file():
            return packed
        written = folder / cell.strip('"').replace("\\", "/")
        if os.path.exists(written):
            return written
        path = Path()
        for part in written.parts:
            spellings = [part] if os.path.exists(path / part) else listing(path).get(part.casefold(), [])
            if len(spellings) != 1:
                return written
            path /= spellings[0]
        return path

    return [find(cell) for cell in track(cells, "Finding files")]
