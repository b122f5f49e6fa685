"""Joins each graded knee to its widths and its film, and notes why a knee has none."""

import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.sources.koa.download import Download, Films, indexed_series
from tipmi_cli.sources.koa.readings import WIDTH_PROJECT, WIDTHS
from tipmi_cli.sources.koa.visits import Visit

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
