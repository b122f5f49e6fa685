"""The files in an artifact's folder: which of them tipmi wrote, and whether those are whole."""

import json
import zipfile
from collections.abc import Collection
from pathlib import Path, PurePath

LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
UNLISTED = """
    manifest.json rows.parquet placements.npz source examples.parquet files.parquet input.npy mediator.npy
    backgrounds.npy backgrounds.parquet ledger.csv contact-sheet.png model.safetensors network.json history.csv
    logits.parquet seen.parquet config.json tokenizer.json tokenizer_config.json special_tokens_map.json
    added_tokens.json chat_template.jinja results.csv figure.png figure.pdf
""".split()  # noqa: SIM905
"""What an artifact can hold, for a manifest that lists no files or cannot be read."""
WEIGHTS_FILE = "model.safetensors"


def files_in(folder: Path) -> list[str]:
    """At any depth. A link counts as a file, and is not followed."""
    paths = (parent / name for parent, _, names in folder.walk() for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def foreign_files(folder: Path, listed: Collection[str] | None) -> list[str]:
    return [name for name in files_in(folder) if not _is_ours(name, listed) and PurePath(name).name not in LITTER]


def damaged_files(folder: Path, listed: Collection[str] | None) -> list[str]:
    """Those that are cut off or gone. Weights may be gone, since studies discard them."""
    own = [name for name in files_in(folder) if _is_ours(name, listed)]
    gone = [name for name in listed or () if name not in own and PurePath(name).name != WEIGHTS_FILE]
    damaged = gone + [name for name in own if (folder / name).is_file() and not is_whole(folder / name)]
    for link in (name for name in own if (folder / name).is_dir()):
        damaged += [f"{link}/{name}" for name in damaged_files(folder / link, None)]
    return damaged


def is_whole(path: Path) -> bool:
    """By what the format says of its own length, without reading the data."""
    import numpy as np
    import pyarrow.parquet
    from safetensors import SafetensorError, safe_open

    try:
        match path.suffix:
            case ".json":
                json.loads(path.read_bytes())
            case ".parquet":
                pyarrow.parquet.read_metadata(path)
            case ".npy":
                np.load(path, "r")
            case ".npz":
                zipfile.ZipFile(path).close()
            case ".safetensors":
                safe_open(path, "numpy")
    except ValueError, EOFError, zipfile.BadZipFile, SafetensorError:
        return False
    return path.stat().st_size > 0


def _is_ours(name: str, listed: Collection[str] | None) -> bool:
    if listed is not None:
        return name in listed
    return name.removeprefix("source/").removeprefix("mediator/") in UNLISTED
