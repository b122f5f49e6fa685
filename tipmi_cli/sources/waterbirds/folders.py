"""Finds a download below the folder that the user named, as archives unpack into folders of their own."""

from collections.abc import Iterator
from pathlib import Path

DEPTH = 3


def folders_below(folder: Path) -> Iterator[Path]:
    """`folder` and the visible folders under it, nearest first."""
    level = [folder]
    for _ in range(DEPTH):
        yield from level
        level = [path for parent in level for path in sorted(parent.glob("[!._]*/")) if path.is_dir()]
    yield from level


def holder_of(name: str, folder: Path) -> Path | None:
    """The nearest folder that holds `name`."""
    return next((path for path in folders_below(folder) if (path / name).exists()), None)
