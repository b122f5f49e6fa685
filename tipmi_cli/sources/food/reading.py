"""Reads the reviews from Kaggle's table, SNAP's records or a Hugging Face dataset."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.tables.cells import blanked, whole_ids
from tipmi_cli.tables.files import read_table
from tipmi_cli.tables.numerals import whole_numbers
from tipmi_cli.tables.records import check_size

COLUMNS = {"id": "Id", "stars": "Score", "text": "Text", "summary": "Summary", "votes": "HelpfulnessNumerator"}
SNAP_START = "product/productId"
SNAP_COLUMNS = {
    "review/score": "Score",
    "review/text": "Text",
    "review/summary": "Summary",
    "review/helpfulness": "HelpfulnessNumerator",
}
SNAP_UNUSED = (SNAP_START, "review/userId", "review/profileName", "review/time")
OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DOWNLOAD = re.compile(r"(reviews\.csv|(fine)?foods\.txt)(\.(gz|bz2|xz|zip))?", re.IGNORECASE)
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
FILE_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".zip", *OPENERS}
HOW_TO_GET = (
    "Download Reviews.csv from https://www.kaggle.com/datasets/snap/amazon-fine-food-reviews, or finefoods.txt.gz "
    "from https://snap.stanford.edu/data/web-FineFoods.html, and pass it to --reviews."
)


@dataclass(frozen=True)
class Download:
    """Reviews that were found but not yet read. `load` takes a scratch folder and returns a table of text."""

    name: str
    files: list[Path]
    load: Callable[[Path], pd.DataFrame]


def find_reviews(location: str) -> Download:
    """`location` is a file, a folder that holds a download or a saved dataset, or a dataset's name."""
    path = Path(location).expanduser()
    if path.is_dir():
        downloads = sorted(file for file in path.iterdir() if DOWNLOAD.fullmatch(file.name) and file.is_file())
        if len(downloads) > 1:
            raise UserError(f"{path} holds {some(file.name for file in downloads)}. Pass one of them to --reviews.")
        if downloads:
            return find_reviews(str(downloads[0]))
        if any(next(path.glob(pattern), None) for pattern in ("*.arrow", "*/*.arrow", "*.parquet", "*/*.parquet")):
            return _find_dataset(str(path))
        raise UserError(f"{path} holds no Reviews.csv, finefoods.txt or saved dataset. {HOW_TO_GET}")
    if path.is_file():
        return Download(str(path), [path], lambda scratch: _read_file(path, scratch))
    if HUB_NAME.fullmatch(location) and path.suffix.lower() not in FILE_SUFFIXES and not path.parent.exists():
        return _find_dataset(location)
    raise UserError(f"There is no file or folder {path}. {HOW_TO_GET}")


def read_reviews(download: Download, scratch: Path, needed: list[str]) -> pd.DataFrame:
    """`id`, `text` and `stars`, and the `needed` ones of `summary` and `votes`. A blank number is NaN."""
    table = download.load(scratch).reset_index(drop=True)
    found = {str(name).strip().casefold(): name for name in table.columns}
    # Kaggle's Id is the position in SNAP's file, so both downloads give the same ids.
    ids = whole_ids(table[found["id"]]) if "id" in found else [str(row + 1) for row in range(len(table))]
    reviews = pd.DataFrame({"id": ids}, index=table.index)
    for role in ["text", "stars", *needed]:
        if COLUMNS[role].casefold() not in found:
            raise UserError(
                f"{download.name} has no {COLUMNS[role]} column; its header is {some(table.columns, 12)}. {HOW_TO_GET}"
            )
        reviews[role] = table[found[COLUMNS[role].casefold()]]
    reviews["text"] = blanked(reviews["text"].str.strip())
    reviews["stars"] = _whole_numbers(reviews, "stars", 1, 5, download.name)
    if "summary" in needed:
        reviews["summary"] = blanked(reviews["summary"].str.strip())
    if "votes" in needed:
        reviews["votes"] = _whole_numbers(reviews, "votes", 0, 10**9, download.name)
    return reviews


def _whole_numbers(reviews: pd.DataFrame, role: str, low: int, high: int, name: str) -> pd.Series:
    written = blanked(reviews[role].str.strip())
    numbers = whole_numbers(written)
    wrong = (written != "") & ~numbers.between(low, high)
    if wrong.any():
        raise UserError(
            f"{name}: review {reviews['id'][wrong].iloc[0]} has the {COLUMNS[role]} {written[wrong].iloc[0][:40]!r}. "
            f"Make it a whole number from {low} to {high:,}, or leave it blank to drop the review."
        )
    return numbers


def _read_file(path: Path, scratch: Path) -> pd.DataFrame:
    with TemporaryDirectory(dir=scratch) as folder:
        try:
            plain = _unpacked(path, Path(folder))
        except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
            raise UserError(f"{path} is damaged or cut off ({error}). Download it again.") from error
        with plain.open("rb") as file:
            is_snap = f"{SNAP_START}:".encode() in file.read(256)
        try:
            return _read_snap(plain) if is_snap else read_table(plain, required=("Score", "Text"))
        except UserError as error:
            raise UserError(str(error).replace(str(plain), str(path))) from error


def _unpacked(path: Path, folder: Path) -> Path:
    suffix = path.suffix.lower()
    if suffix in OPENERS:
        name, packed = path.stem, OPENERS[suffix](path)
    elif suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
            wanted = [member for member in members if DOWNLOAD.fullmatch(PurePosixPath(member).name)] or members
            if len(wanted) != 1:
                raise UserError(f"{path} should hold one Reviews.csv, but holds {some(members)}. Unpack it first.")
            name, packed = PurePosixPath(wanted[0]).name, archive.open(wanted[0])
    else:
        return path
    with packed, (folder / name).open("wb") as plain:
        while block := packed.read(2**20):
            plain.write(block)
            check_size(path, plain.tell())
    return folder / name


def _read_snap(path: Path) -> pd.DataFrame:
    """Records go by their keys: a few values run over a line break, which puts blocks of eight lines out of step."""
    records: list[dict[str, str]] = []
    column = None
    with path.open(encoding="latin-1") as file:
        for line in file:
            key, _, value = line.partition(":")
            if key.endswith(SNAP_START):
                records.append({})
                column = None
            elif key in SNAP_UNUSED:
                column = None
            elif key in SNAP_COLUMNS and records:
                column = SNAP_COLUMNS[key]
                records[-1][column] = value
            elif column and not line.isspace():
                records[-1][column] += line
    table = pd.DataFrame(records, columns=list(SNAP_COLUMNS.values())).fillna("").astype(str)
    return table.assign(HelpfulnessNumerator=table["HelpfulnessNumerator"].str.replace(r"/.*", "", regex=True))


def _find_dataset(name: str) -> Download:
    """Every split of a dataset in Kaggle's columns. Its Arrow files stand for its content."""
    try:
        import datasets
    except ImportError:
        raise UserError(f"Reading the dataset {name} needs an extra: pip install 'tipmi[datasets]'.") from None
    saved = any((Path(name) / marker).is_file() for marker in ("state.json", "dataset_dict.json"))
    try:
        loaded = datasets.load_from_disk(name) if saved else datasets.load_dataset(name)
        if isinstance(loaded, datasets.DatasetDict):
            loaded = datasets.concatenate_datasets(list(loaded.values()))
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise UserError(f"{name} is neither a file nor a dataset that loads ({error}). {HOW_TO_GET}") from error
    files = [Path(file["filename"]) for file in loaded.cache_files]
    return Download(name, files, lambda _: loaded.to_pandas().convert_dtypes().astype("string").fillna("").astype(str))
