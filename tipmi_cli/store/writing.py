"""Writing files: whole or not at all, never over a user's own, and with users' text kept as text."""

import filecmp
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from tipmi_cli.errors import UserError, some


def flush(path: Path) -> None:
    """Force a file to disk, so that a crash after its rename cannot leave it empty."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path beside `path`, with the same suffix, that takes its place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield draft
        flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


RECORD = ".tipmi-files"
REPORT, SIGNATURE = "report.html", b"<footer>tipmi "


def refuse_to_overwrite(path: Path, is_ours: Callable[[Path], bool], remedy: str) -> None:
    """An empty file, as `mktemp` leaves, holds nothing to lose."""
    if path.exists() and path.stat().st_size and not is_ours(path):
        raise UserError(f"tipmi did not write {path} as it is now, and will not overwrite it. Move it, or {remedy}.")


@contextmanager
def report_folder(folder: Path, remedy: str) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files take the place of the last report's in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=folder) as name:
        yield (draft := Path(name))
        new = {path.name for path in draft.iterdir()}
        old = _written(folder, new)
        taken = [it for it in new - old if (folder / it).exists() and not filecmp.cmp(folder / it, draft / it)]
        if taken:
            raise UserError(f"tipmi did not write {some(sorted(taken))} in {folder}. Move them, or {remedy}.")
        _record(folder, old | new)
        for file in new:
            flush(draft / file)
            (draft / file).replace(folder / file)
        for file in old - new:
            (folder / file).unlink(missing_ok=True)
        _record(folder, new)


def _written(folder: Path, new: set[str]) -> set[str]:
    if (folder / RECORD).is_file():
        return {path.name for path in folder.iterdir()} & set((folder / RECORD).read_text().splitlines())
    # Reports of format 1 may have no record, but their page is signed.
    signed = (folder / REPORT).is_file() and SIGNATURE in (folder / REPORT).read_bytes()
    return new if signed else set()


def _record(folder: Path, names: set[str]) -> None:
    with replacing(folder / RECORD) as draft:
        draft.write_text("".join(f"{name}\n" for name in sorted(names)))


FORMULA = r"^(?![+-]?(?:\d+\.?\d*|\.\d+)?$)(?=[=+\-@\t\r])"


def without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula. A bare number such as -1 is kept."""
    guarded = frame.replace(FORMULA, "'", regex=True)
    guarded.columns = pd.Index([str(name) for name in frame.columns], dtype=object).str.replace(
        FORMULA, "'", regex=True
    )
    return guarded


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    with replacing(path) as draft:
        without_formulas(frame).to_csv(draft, index=False)
