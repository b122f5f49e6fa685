"""Finds a visit's tables and X-ray series without entering the MRI folders, which hold millions of files."""

import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tipmi_cli.errors import UserError, some
from tipmi_cli.progress import say
from tipmi_cli.sources.koa.series import FilmFile, is_film_name

MONTHS = {0: 0, 1: 12, 3: 24, 5: 36, 6: 48, 8: 72, 10: 96}


@dataclass(frozen=True)
class Visit:
    number: int

    def __str__(self) -> str:
        return f"{self.code} ({MONTHS[self.number]} months)"

    @property
    def code(self) -> str:
        return f"V{self.number:02}"

    @property
    def grading_project(self) -> int:
        """The reading project that covers every knee; the others repeat some of them."""
        return 37 if MONTHS[self.number] >= 72 else 15


def parse_visit(text: str) -> Visit:
    """From a code such as `V01` or from months such as `12` or `12m`."""
    match = re.fullmatch(r"v(\d{1,2})|(\d{1,2}) ?(?:m|months)?", text.strip().lower().replace("baseline", "0"))
    for number, months in MONTHS.items():
        if match and (int(match[1]) == number if match[1] else int(match[2]) == months):
            return Visit(number)
    visits = ", ".join(str(Visit(number)) for number in MONTHS)
    raise UserError(f"--visit {text!r} is not a visit with knee X-rays. Give a code or months: {visits}.")


HOW_TO_GET = "Register at https://nda.nih.gov/oai"
INDEX_NAMES = ("contents.csv", "image03.txt")

RELEASE = re.compile(r"(\d{1,2})\.[A-Z]\.\d+", re.IGNORECASE)
SERIES = re.compile(r"(0\d{7})(\.tar\.gz)?", re.IGNORECASE)
MEMBER = re.compile(rf"(?:^|/){RELEASE.pattern}/(\d{{7}})/\d{{8}}/(0\d{{7}})(?:\.tar\.gz|/([^/]+))$", re.IGNORECASE)
INDEXED_SERIES = re.compile(r"\d{7}[/\\]\d{8}[/\\](0\d{7})(?!\d)")

Films = dict[str, dict[str, list[FilmFile]]]
"""By participant and series. A series has several copies if, say, a zip was kept after unpacking."""


@dataclass
class Download:
    root: Path
    releases: list[tuple[int, Path]] = field(default_factory=list)
    """Each image release's visit number and folder."""
    files: list[Path] = field(default_factory=list)
    """The files outside those folders, and at their top."""


def survey(root: Path) -> Download:
    download = Download(root, files=[root] if root.is_file() else [])
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        release = RELEASE.fullmatch(Path(folder).name) or RELEASE.fullmatch(real.name)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        if real in seen:
            subfolders.clear()
            continue
        seen.add(real)
        download.files += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
        if release:
            download.releases.append((int(release[1]), Path(folder)))
            subfolders[:] = [name for name in subfolders if not name.isdigit()]
    return download


def require_images(download: Download, visit: Visit) -> None:
    """A quick refusal of a folder that cannot be the download."""
    if not download.releases and not any(path.suffix.lower() == ".zip" for path in download.files):
        raise UserError(_no_films(download.root, visit, set()))


def find_films(download: Download, visit: Visit, participants: Collection[str]) -> Films:
    """Every X-ray series of these participants at this visit, hands and pelvises included."""
    films: Films = defaultdict(lambda: defaultdict(list))
    visits = {number for number, _ in download.releases}
    for number, release in download.releases:
        if number == visit.number:
            for participant, series, file in _unpacked(release, participants):
                films[participant][series].append(file)
    for path in download.files:
        if path.suffix.lower() == ".zip":
            for number, participant, series, file in _zipped(path):
                visits.add(number)
                if number == visit.number and participant in participants:
                    films[participant][series].append(file)
    if not films:
        raise UserError(_no_films(download.root, visit, visits))
    return {participant: dict(series) for participant, series in films.items()}


def indexed_series(download: Download) -> dict[str, bool]:
    """For each series in the optional indexes, whether it is a bilateral PA film. Their columns differ by release."""
    described = {}
    for path in download.files:
        if path.name.lower() in INDEX_NAMES:
            with path.open(encoding="latin-1") as file:
                for line in file:
                    if match := INDEXED_SERIES.search(line):
                        described[match[1]] = "bilateral pa fixed flexion knee" in line.lower()
    return described


def _unpacked(release: Path, participants: Collection[str]) -> Iterator[tuple[str, str, FilmFile]]:
    for participant in participants:
        for entry in sorted((release / participant).glob("*/0*")):
            if match := SERIES.fullmatch(entry.name):
                for path in [entry] if match[2] else sorted(entry.glob("*")):
                    if is_film_name(path.name) and path.is_file():
                        yield participant, match[1], FilmFile(path)


def _zipped(path: Path) -> Iterator[tuple[int, str, str, FilmFile]]:
    try:
        # It stays open while a FilmFile refers to it: reading its directory again for each film would take hours.
        archive = zipfile.ZipFile(path)
    except OSError, zipfile.BadZipFile, NotImplementedError:
        say(f"Skipped {path}: it is cut off or cannot be read as a zip.")
        return
    for member in archive.infolist():
        match = MEMBER.search(member.filename.replace("\\", "/"))
        if match and is_film_name(match[4] or ""):
            yield int(match[1]), match[2], match[3], FilmFile(Path(member.filename), archive, member)


def _no_films(root: Path, visit: Visit, visits: set[int]) -> str:
    if not root.exists():
        found = "That path does not exist."
    elif visit.number in visits:
        found = "That release is there, but holds no X-ray of any participant in the tables."
    elif visits:
        found = f"It holds images of {some(f'V{number:02}' for number in sorted(visits))}, which --visit selects."
    else:
        found = "Pass the folder that holds the download, or its zip, as --oai-dir."
    return (
        f"No X-rays of visit {visit} under {root}. Looked at any depth, and inside zips, for "
        f"{visit.number}.*.*/<ID>/<yyyymmdd>/<series>/001 and <series>.tar.gz. {found} "
        f"{HOW_TO_GET} and download that visit's image package (OAI12MonthImages for 12 months), "
        f"and its readings (kxr_sq_bu{visit.number:02} and kxr_qjsw_duryea{visit.number:02})."
    )
