"""KL grades and joint space widths, from OAI's tables or NDA's, joined to each knee and its film."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.sources.koa.download import HOW_TO_GET, Download, Films, Visit, indexed_series
from tipmi_cli.store.fingerprints import file_digest
from tipmi_cli.tables.cells import is_gap
from tipmi_cli.tables.files import read_table
from tipmi_cli.tables.records import find_column

WIDTHS = [f"JSW{at}" for at in range(150, 301, 25)] + [f"LJSW{at}" for at in range(700, 901, 25)]
WIDTH_PROJECT = 16
SUFFIXES = (".txt", ".sas7bdat", ".csv", ".xlsx")
MAX_BYTES = 500 * 2**20

# Values come bare or labelled, as in `1: Right`. SAS has a missing code for each letter, as in `.P: Prosthetic`.
NUMBER = r"^([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?)\s*(?::.*)?$"
MISSING = r"\.?[a-z_]?\s*(?::.*)?"
BARCODE = r"^(?:0?166(\d{8})|(0\d{7}))(?:\.0)?$"


@dataclass(frozen=True)
class Table:
    what: str
    stem: str
    nda_stem: str
    barcode: str
    values: Sequence[str]


GRADES_TABLE = Table("KL grades", "kxr_sq_bu", "oai_kxrsemiquant01", "BARCDBU", ["XRKL"])
WIDTHS_TABLE = Table("joint space widths", "kxr_qjsw_duryea", "oai_kxrquantjsw01", "BARCDJD", WIDTHS)


def find_table(download: Download, table: Table, visit: Visit) -> Path:
    """The original format before NDA's, and text before SAS."""
    stem = f"{table.stem}{visit.number:02}"
    for name in (start + suffix for start in (stem, table.nda_stem) for suffix in SUFFIXES):
        paths = [path for path in download.files if path.name.lower() == name]
        if len(paths) > 1 and len(set(map(file_digest, paths))) > 1:
            raise UserError(
                f"There are different tables of {table.what}: {some(paths)}. "
                "Pass a folder that holds one release as --tables-dir."
            )
        if paths:
            return paths[0]
    where = f"{download.root}{'' if download.root.exists() else ', which does not exist'}"
    raise UserError(
        f"No table of {table.what} for visit {visit} under {where}. Looked at any depth, in any letter case, "
        f"for {stem}.txt, {stem}.sas7bdat and {table.nda_stem}.txt. The readings are a separate download from the "
        f"images. {HOW_TO_GET}, download the X-ray image assessments, unzip them and pass that folder as --tables-dir."
    )


def read_readings(path: Path, table: Table, visit: Visit) -> pd.DataFrame:
    """The visit's rows: `participant`, `side`, `project`, `series` ("" if not given) and the values, NaN if missing."""
    if path.stem.lower() == table.nda_stem:
        values = [name.lower() for name in table.values]
        names = ["src_subject_id", "side", "readprj", "barcode", *values]
        cells = _cells(path, [*names, "visit"])
        # This also drops the second line, which describes the columns.
        cells = cells[cells["visit"].str.upper().str.match(rf"{visit.code}\b")]
    else:
        values = [visit.code + name for name in table.values]
        names = ["ID", "SIDE", "READPRJ", visit.code + table.barcode, *values]
        cells = _cells(path, names)
    if cells.empty:
        raise UserError(f"{path} has no rows for visit {visit}. Pass another --visit, or download that visit's table.")
    participant, side, project, barcode = (cells[name] for name in names[:4])

    ids = participant.str.extract(r"^(\d{7})(?:\.0)?$")[0]
    _require(ids.notna(), participant, participant, path, "an ID of 7 digits")
    sides = _numbers(side.str.lower().replace({"right": "1", "left": "2"}), ids, path).map({1: "right", 2: "left"})
    _require(sides.notna(), side, ids, path, "1 (right) or 2 (left)")
    series = barcode.str.extract(BARCODE).fillna("")
    series = series[0] + series[1]
    _require((series != "") | _is_missing(barcode), barcode, ids, path, "a barcode such as 016601234504")
    readings = {"participant": ids, "side": sides, "project": _numbers(project, ids, path), "series": series}
    for name, column in zip(table.values, values, strict=True):
        numbers = _numbers(cells[column], ids, path)
        readings[name] = numbers.where(numbers >= 0)  # -999 is missing, and 0 is real.
    return pd.DataFrame(readings)


def _cells(path: Path, names: Sequence[str]) -> pd.DataFrame:
    """The named columns as text."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES // 2**20} MB, far more than OAI's tables. Download it again.")
    # OAI writes Latin-1, and a spreadsheet may save UTF-8. Only labels and comments go beyond ASCII.
    cells = _read_sas(path) if path.suffix.lower() == ".sas7bdat" else read_table(path, names, errors="replace")
    cells.attrs["file"] = str(path)
    return pd.DataFrame({name: cells[find_column(cells, name)] for name in names})


def _read_sas(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_sas(path, format="sas7bdat", encoding="latin-1")
    except ValueError, IndexError, AttributeError, AssertionError, struct.error:
        raise UserError(f"{path} is cut off or not a SAS table. Download it again, or use the .txt version.") from None
    return table.astype(object).where(table.notna(), "").map(lambda cell: str(cell).strip())


def _is_missing(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(MISSING, case=False) | cells.isin(["-999", "-999.0"]) | is_gap(cells)


def _numbers(cells: pd.Series, ids: pd.Series, path: Path) -> pd.Series:
    # No value here reaches 1,000, so a comma can only be a decimal one.
    numbers = cells.str.extract(NUMBER, flags=re.IGNORECASE)[0].str.replace(",", ".").astype(float)
    _require(numbers.notna() | _is_missing(cells), cells, ids, path, "a number or a code for a missing value")
    return numbers


def _require(valid: pd.Series, cells: pd.Series, ids: pd.Series, path: Path, expected: str) -> None:
    if not valid.all():
        raise UserError(
            f"{path}: {cells.name} is {cells[~valid].iloc[0][:40]!r} in the row of {ids[~valid].iloc[0][:40]!r}, where "
            f"{expected} belongs. Use the table as downloaded, since saving from a spreadsheet can change values."
        )


KNEE = ["participant", "side"]


def join_readings(grades: pd.DataFrame, widths: pd.DataFrame, visit: Visit) -> pd.DataFrame:
    """A row per knee of the grades table, in a fixed order. `dropped` holds the reason, or "" for a usable knee."""
    project = visit.grading_project
    knees = (
        grades[KNEE]
        .drop_duplicates()
        .merge(_one_per_knee(grades, project, ["XRKL", "series"], "KL grades"), "left", KNEE)
        .merge(_one_per_knee(widths, WIDTH_PROJECT, WIDTHS, "widths"), "left", KNEE, suffixes=("", "_widths"))
        .sort_values(KNEE, ignore_index=True)
    )
    knees.loc[knees["versions_widths"] > 1, WIDTHS] = float("nan")
    knees["series"] = knees["series"].fillna("")
    knees["id"] = knees["participant"] + "_" + knees["side"]
    knees["dropped"] = ""
    drop(knees, knees["versions"].isna(), f"not read by project {project}")
    drop(knees, knees["versions"] > 1, "conflicting readings")
    drop(knees, ~knees["XRKL"].isin(range(5)), "no KL grade")
    return knees[["id", *KNEE, "series", "XRKL", *WIDTHS, "dropped"]]


def match_films(knees: pd.DataFrame, films: Films, download: Download) -> None:
    """Fill in the series of knees without a barcode, and drop the knees whose film is not there."""
    blank = knees[(knees["dropped"] == "") & (knees["series"] == "")]
    if len(blank):
        known = indexed_series(download) | dict.fromkeys(knees["series"], True)
        for participant, rows in blank.groupby("participant"):
            candidates = [
                series
                for series, copies in films.get(participant, {}).items()
                if (known[series] if series in known else any(copy.is_bilateral_pa() for copy in copies))
            ]
            if len(candidates) == 1:
                knees.loc[rows.index, "series"] = candidates[0]
    drop(knees, knees["series"] == "", "no barcode, and not exactly one bilateral PA film")
    named = zip(knees["participant"], knees["series"], strict=True)
    absent = [series not in films.get(participant, {}) for participant, series in named]
    drop(knees, pd.Series(absent), "film not in the download")


def drop(knees: pd.DataFrame, which: pd.Series, reason: str) -> None:
    """A knee keeps the first reason that it is given."""
    knees.loc[which & (knees["dropped"] == ""), "dropped"] = reason


def _one_per_knee(readings: pd.DataFrame, project: int, columns: list[str], what: str) -> pd.DataFrame:
    """`versions` counts the different readings that the project has for the knee."""
    rows = readings.loc[readings["project"] == project, KNEE + columns].drop_duplicates()
    if rows.empty:
        found = some(f"{number:g}" for number in readings["project"].unique())
        raise UserError(
            f"The table of {what} has no rows with READPRJ {project}, only with {found}. Use the table as downloaded."
        )
    return rows.assign(versions=rows.groupby(KNEE)["side"].transform("size")).drop_duplicates(KNEE)
