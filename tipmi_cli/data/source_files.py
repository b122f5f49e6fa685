"""The raw files behind a decoded source: hashed for its identity, and remembered to notice when they change."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tipmi_cli.artifacts.fingerprints import file_digest
from tipmi_cli.parallel import in_threads
from tipmi_cli.progress import track

FILE_NAME = "files.parquet"


def describe_files(files: Sequence[Path]) -> pd.DataFrame:
    """A file that is absent gets an empty digest, and its source says what is wrong."""

    def describe(path: Path) -> tuple[str, int, str]:
        if not path.is_file():
            return str(path), 0, ""
        return str(path.absolute()), path.stat().st_mtime_ns, file_digest(path)

    described = track(in_threads(describe, files), "Hashing files", len(files))
    return pd.DataFrame(described, columns=["path", "modified", "digest"])


def changed_files(source: Path) -> list[str]:
    """Files that are still there but hold something else. Moved or deleted ones do not count: nothing needs them."""
    files, changed = pd.read_parquet(source / FILE_NAME), []
    for name, modified, digest in track(files.itertuples(index=False), "Checking files", len(files)):
        try:
            if Path(name).stat().st_mtime_ns != modified and file_digest(Path(name)) != digest:
                changed.append(name)
        except OSError:
            continue
    return changed
