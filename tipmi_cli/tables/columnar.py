"""Parquet files and the folders that `datasets` saves. Images stay in their file, and a cell says where."""

import io
import json
import re
import threading
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tipmi_cli.errors import UserError
from tipmi_cli.tables.records import check_shape, check_size

PACKED = re.compile(r"(.*\.(?:parquet|pq|arrow))/(\d+)-(\d+)/[^/]+", re.IGNORECASE)
"""The file, the column's number, the row's, and the image's own name."""
SHARD = re.compile(r"(?:^|[/_-])(train|validation|valid|val|dev|test)(?:[/_.-]|$)", re.IGNORECASE)
SMALLEST_IMAGE = 64
_reading = threading.Lock()


class Packed(Path):
    """An image inside a table's file. It answers as much as our readers ask of a path."""

    def is_file(self, **_: Any) -> bool:
        return Path(self).parents[1].is_file()

    exists = is_file

    def open(self, *_: Any, **__: Any) -> Any:
        file, (column, row) = Path(self.parents[1]), map(int, self.parent.name.split("-"))
        try:
            with _reading:
                starts = _starts(file, stamp := file.stat().st_mtime_ns)
                chunk = int(starts.searchsorted(row, "right")) - 1
                return io.BytesIO(_bytes(_chunk(file, stamp, column, chunk))[row - starts[chunk]].as_py())
        except (pa.ArrowException, IndexError) as error:
            raise OSError(f"{file} is damaged or has changed") from error


def _is_arrow(file: Path) -> bool:
    return file.suffix.lower() == ".arrow"


def _mapped(file: Path) -> pa.Table:
    return pa.ipc.open_stream(pa.memory_map(str(file))).read_all()


@lru_cache(64)
def _starts(file: Path, stamp: int) -> np.ndarray:
    """The first row of each part that is read at once."""
    if _is_arrow(file):
        return np.zeros(1, int)
    metadata = pq.read_metadata(file)
    return np.cumsum([0, *(metadata.row_group(at).num_rows for at in range(metadata.num_row_groups))])[:-1]


@lru_cache(4)
def _chunk(file: Path, stamp: int, column: int, number: int) -> pa.ChunkedArray:
    if _is_arrow(file):
        return _mapped(file).column(column)
    with pq.ParquetFile(file) as opened:
        check_size(file, opened.metadata.row_group(number).total_byte_size)
        return opened.read_row_group(number, [opened.schema_arrow.names[column]]).column(0)


def _bytes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.struct_field(column, "bytes") if pa.types.is_struct(column.type) else column


def _chunks(file: Path, column: int) -> Iterator[pa.ChunkedArray]:
    stamp = file.stat().st_mtime_ns
    return (_chunk(file, stamp, column, number) for number in range(len(_starts(file, stamp))))


def _holds_images(file: Path, column: int, kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return sorted(field.name for field in kind) == ["bytes", "path"]
    if not (pa.types.is_binary(kind) or pa.types.is_large_binary(kind)):
        return False
    first = next((it[0].as_py() for chunk in _chunks(file, column) if len(it := chunk.drop_null())), b"")
    return len(first) > SMALLEST_IMAGE and b"\0" in first


def _image_cells(file: Path, name: str, column: int) -> list[str]:
    """An image that has only a path keeps that."""
    cells: list[str] = []
    for chunk in _chunks(file, column):
        paths = pc.struct_field(chunk, "path").to_pylist() if pa.types.is_struct(chunk.type) else [None] * len(chunk)
        for path, is_packed in zip(paths, _bytes(chunk).is_valid().to_pylist(), strict=True):
            own = re.split(r"[/\\]", path or "")[-1].strip(". ") or "image"
            cells.append(f"{name}/{column}-{len(cells)}/{own}" if is_packed else path or "")
    return cells


def read_columnar(file: Path, name: str, named_classes: bool = False) -> pd.DataFrame:
    """`name` is the file's path as cells give it. Beside images, `datasets`' class numbers become their names."""
    schema = _mapped(file).schema if _is_arrow(file) else pq.read_schema(file)
    images = {field.name: at for at, field in enumerate(schema) if _holds_images(file, at, field.type)}
    others = [column for column in schema.names if column not in images]
    table = _mapped(file).select(others) if _is_arrow(file) else _parquet(file, others)
    check_shape(file, table.num_rows, len(schema))
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    size, columns = 0, {own: pd.Series(_image_cells(file, name, at), dtype="str") for own, at in images.items()}
    for own, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            size += sum(pc.sum(pc.binary_length(it.dictionary).take(it.indices)).as_py() or 0 for it in column.chunks)
            check_size(file, size)
            column = column.cast(column.type.value_type)
        exact = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
        columns[own] = (column.cast(pa.string()) if exact else column).to_pandas()
        if (images or named_classes) and exact and (classes := features.get(own, {}).get("names")):
            columns[own] = columns[own].map({str(at): it for at, it in enumerate(classes)})
    return pd.DataFrame(columns)[list(dict.fromkeys(schema.names))]


def _parquet(path: Path, names: list[str]) -> pa.Table:
    metadata = pq.read_metadata(path)
    check_shape(path, metadata.num_rows, metadata.num_columns)
    wanted = set(names)
    leaves = [at for at, it in enumerate(metadata.schema) if it.path in wanted or it.path.split(".")[0] in wanted]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    check_size(path, sum(group.column(at).total_uncompressed_size for group in groups for at in leaves))
    # The file holds a repeated text once, so its full size is counted before it is spelled out.
    with pq.ParquetFile(path, read_dictionary=[column.path for column in metadata.schema]) as file:
        return file.read(names)


def files_of(folder: Path) -> dict[Path, str]:
    """The files of a saved dataset, or a folder's Parquet files, each with its split or ""."""
    if (listing := folder / "dataset_dict.json").is_file():
        return {
            file: split for split in json.loads(listing.read_bytes())["splits"] for file in files_of(folder / split)
        }
    if (listing := folder / "state.json").is_file():
        return {folder / it["filename"]: "" for it in json.loads(listing.read_bytes())["_data_files"]}
    if not (files := sorted(folder.rglob("[!.]*.parquet"))):
        raise UserError(
            f"{folder} is a folder, but no saved dataset, and it holds no Parquet files. For a folder of images, pass "
            "--folder."
        )
    return {file: (SHARD.findall(file.relative_to(folder).as_posix()) or [""])[-1] for file in files}


def read_folder(folder: Path) -> tuple[pd.DataFrame, bool]:
    """The files one below the other, and whether a column `split` was added, since they are of several."""
    files, parts = files_of(folder), list[pd.DataFrame]()
    for file in files:
        parts.append(read_columnar(file, file.relative_to(folder).as_posix(), named_classes=True))
        if set(parts[-1]) != set(parts[0]):
            raise UserError(f"{file} has other columns than {next(iter(files))}. Give one table's files a folder.")
        check_shape(folder, sum(map(len, parts)), len(parts[0].columns))
    table = pd.concat(parts, ignore_index=True)
    if is_split := len(set(files.values())) > 1 and "split" not in table:
        table["split"] = np.repeat(list(files.values()), list(map(len, parts)))
    return table, is_split
