"""The KOA source: tables and films in, centred knees with their widths out."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from tipmi_cli.data.examples import Examples, Source
from tipmi_cli.errors import UserError
from tipmi_cli.modalities.base import Column
from tipmi_cli.modalities.contact_sheet import write_contact_sheet
from tipmi_cli.modalities.dicom import MissingDecoder
from tipmi_cli.modalities.pictures import ImageWriter
from tipmi_cli.parallel import cpu_count, in_threads
from tipmi_cli.progress import say, track
from tipmi_cli.sources.koa.download import Films, find_films, parse_visit, require_images, survey
from tipmi_cli.sources.koa.films import cut_knees
from tipmi_cli.sources.koa.readings import (
    GRADES_TABLE,
    WIDTHS,
    WIDTHS_TABLE,
    find_table,
    join_readings,
    match_films,
    read_readings,
)
from tipmi_cli.sources.koa.series import FilmFile
from tipmi_cli.sources.specs import KoaSpec
from tipmi_cli.store.fingerprints import fingerprint
from tipmi_cli.store.writing import replacing
from tipmi_cli.targets.classes import classes_of
from tipmi_cli.targets.grades import Grades

DEFAULT_SIZE = 256
MAX_FILMS_IN_MEMORY = 8


def koa_source(spec: KoaSpec) -> Source:
    when, size = parse_visit(spec.visit), spec.size or DEFAULT_SIZE
    download = survey(spec.oai_dir)
    require_images(download, when)
    tables = survey(spec.tables_dir) if spec.tables_dir else download
    grades, widths = find_table(tables, GRADES_TABLE, when), find_table(tables, WIDTHS_TABLE, when)
    say(f"Visit {when}: KL grades from {grades}, joint space widths from {widths}.")
    knees = join_readings(read_readings(grades, GRADES_TABLE, when), read_readings(widths, WIDTHS_TABLE, when), when)
    films = find_films(download, when, set(knees["participant"]))
    match_films(knees, films, download)
    # Hashing the films would take as long as decoding them.
    sizes = [
        (knee.id, knee.series, sorted({copy.size for copy in films[knee.participant][knee.series]}))
        for knee in knees[knees["dropped"] == ""].itertuples()
    ]
    return Source(
        name="koa",
        settings={"visit": when.code, "size": size},
        files=[grades, widths],
        decode=partial(_decode, knees, films, size, spec.target == "ordinal"),
        recipe="paper",
        shortcuts=("black-box", "white-box"),
        contents=fingerprint(sizes),
        mediator_leak=spec.mediator_leak,
    )


def _decode(knees: pd.DataFrame, films: Films, size: int, ordinal: bool, folder: Path, scratch: Path) -> Examples:
    knees = knees.assign(has_mediator=knees[WIDTHS].notna().any(axis=1), centred=False)
    _write_images(knees, films, size, folder, scratch)
    notes = say_ledger(knees, ordinal)
    kept = knees[knees["dropped"] == ""]
    if kept.empty:
        raise UserError("No knee is left, for the reasons above. Check that the images and the tables belong together.")
    if not kept["has_mediator"].any():
        raise UserError(
            "No knee with a film has joint space widths. Download more films, or the whole table of widths."
        )
    write_ledger(knees, folder)
    grades = kept["XRKL"].astype(int)
    table = kept[["id", "has_mediator"]].assign(
        label=grades if ordinal else (grades >= 2).astype(int),
        group=kept["participant"],
        scored=ordinal | (grades != 2),
    )
    return Examples(
        table,
        target=Grades(list("01234"), upper=2) if ordinal else classes_of(["normal", "osteoarthritis"]),
        input=Column("image", preprocessing={"reader": "knee-film", "size": size}),
        mediator=Column("numbers", kept[WIDTHS].to_numpy(np.float32), {"names": WIDTHS}),
        spare={"kl": grades.astype(str).tolist(), "side": kept["side"].tolist()},
        notes=notes,
    )


def _write_images(knees: pd.DataFrame, films: Films, size: int, folder: Path, scratch: Path) -> None:
    """Write the usable knees in their order, fill in `centred`, and drop the knees of unreadable films."""
    wanted = knees[knees["dropped"] == ""]
    # Rows are sorted by participant, so each film's knees are neighbours.
    by_film = [(key, rows["side"]) for key, rows in wanted.groupby(["participant", "series"], sort=False)]

    def load(film: tuple[str, str]) -> dict[str, np.ndarray] | str:
        participant, series = film
        return _crops(films[participant][series], size, scratch / f"{participant}-{series}.safetensors")

    results = in_threads(load, [film for film, _ in by_film], min(cpu_count(), MAX_FILMS_IN_MEMORY))
    with ImageWriter(folder / "input.npy", size, 1) as writer:
        for (_, sides), crops in track(zip(by_film, results, strict=True), "Films", len(by_film)):
            if isinstance(crops, str):
                say(crops)
                knees.loc[sides.index, "dropped"] = "unreadable film"
                continue
            for row, side in sides.items():
                writer.append(crops[side])
                knees.at[row, "centred"] = bool(crops[f"{side}_centred"])


def _crops(copies: Sequence[FilmFile], size: int, saved: Path) -> dict[str, np.ndarray] | str:
    """Both knees from the first readable copy, kept in `saved` in case of an interruption; or else what went wrong."""
    if saved.exists():
        return load_file(saved)
    for copy in copies:
        try:
            knees = cut_knees(copy.read(), size)
        except MissingDecoder as error:
            raise MissingDecoder(f"{copy}: {error}") from None
        except UserError as error:
            problem = f"Skipped {copy}: {error}"
            continue
        crops = {side: knee.pixels for side, knee in knees.items()}
        crops |= {f"{side}_centred": np.array(knee.joint.found) for side, knee in knees.items()}
        with replacing(saved) as draft:
            save_file(crops, draft)
        return crops
    return problem


SHEET_KNEES, SHEET_UNCENTRED = 48, 16


def say_ledger(knees: pd.DataFrame, ordinal: bool) -> dict[str, Any]:
    """Print the counts, and return them for the manifest."""
    kept = knees[knees["dropped"] == ""]
    dropped = {reason: int(count) for reason, count in knees["dropped"].value_counts().items() if reason}
    grades = [int((kept["XRKL"] == grade).sum()) for grade in range(5)]
    without_widths, uncentred = int((~kept["has_mediator"]).sum()), int((~kept["centred"]).sum())
    lines = [
        (len(knees), "knees found in the table of KL grades"),
        *((count, f"dropped: {reason}") for reason, count in dropped.items()),
        (len(kept), f"kept; KL 0 to 4: {', '.join(map(str, grades))}"),
        *[(grades[2], "of those have KL 2, and are left out of the evaluation")] * (not ordinal),
        (without_widths, "of those have no joint space widths, and so no mediator"),
        (uncentred, "of those show no clear joint, and are cropped at its usual position"),
    ]
    say("\n".join(f"{count:>7,} {text}" for count, text in lines))
    return {
        "found": len(knees),
        "kept": len(kept),
        "dropped": dropped,
        "kl_grades": grades,
        "without_widths": without_widths,
        "uncentred": uncentred,
    }


def write_ledger(knees: pd.DataFrame, folder: Path) -> None:
    """`folder` already holds `input.npy`, with an image for each kept knee."""
    ledger = knees.assign(kl=knees["XRKL"].round().astype("Int64"))
    ledger[["id", "series", "kl", "has_mediator", "centred", "dropped"]].to_csv(folder / "ledger.csv", index=False)

    kept = ledger[ledger["dropped"] == ""].reset_index(drop=True).sample(frac=1, random_state=0)
    doubtful = kept[~kept["centred"]].head(SHEET_UNCENTRED)
    shown = pd.concat([doubtful, kept[kept["centred"]].head(SHEET_KNEES - len(doubtful)).sort_index()])
    captions = [f"{knee.id} KL {knee.kl}{'' if knee.centred else ' (?)'}" for knee in shown.itertuples()]
    write_contact_sheet(np.load(folder / "input.npy", "r")[shown.index], captions, folder / "contact-sheet.png")
    say("Check the crops in the workspace's dataset/source/contact-sheet.png; ledger.csv beside it lists every knee.")
