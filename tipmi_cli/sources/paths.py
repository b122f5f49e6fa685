"""Paths in a table: relative to the table, and written on any system."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

from tipmi_cli.progress import track


def locate(cells: Iterable[str], folder: Path) -> list[Path]:
    """The files that cells name. Backslashes and letter case are forgiven, as Windows forgives them."""

    @functools.cache
    def listing(parent: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in os.listdir(parent) if os.path.isdir(parent) else ():
            names.setdefault(name.casefold(), []).append(name)
        return names

    def find(cell: str) -> Path:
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
