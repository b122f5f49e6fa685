"""The record that every artifact folder carries, and whether its files are ours and whole."""

import json
import zipfile
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path, PurePath
from typing import Any

from tipmi_cli import __version__
from tipmi_cli.errors import UserError, some

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
OPENING = b'{\n  "kind": "'
LIBRARIES = ("torch", "timm", "transformers", "numpy", "pandas", "pillow")


def library_versions() -> dict[str, str]:
    return {"tipmi": __version__} | {name: version(name) for name in LIBRARIES}


@dataclass(frozen=True)
class Manifest:
    """`kind`, `settings` and `inputs` are the artifact's identity; `details` are recorded but never compared."""

    kind: str
    fingerprint: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    details: dict[str, Any]
    versions: dict[str, str] = field(default_factory=library_versions)
    format_version: int = FORMAT_VERSION

    @property
    def warnings(self) -> list[str]:
        return self.details.get("warnings", [])

    def write(self, folder: Path) -> None:
        (folder / MANIFEST_FILE).write_text(json.dumps(asdict(self), indent=2) + "\n")


class Damaged(UserError):
    """An artifact of ours that can no longer be read."""

    def __init__(self, folder: Path, files: list[str]) -> None:
        super().__init__(
            f"{folder} is damaged: {some(files)} cannot be read in full. Restore it from a copy, or rerun the command "
            "that made it with --force."
        )


def has_manifest(folder: Path) -> bool:
    """Whether the folder is an artifact, if perhaps a damaged one. Other programs write a manifest.json too."""
    if not (folder / MANIFEST_FILE).is_file():
        return False
    content = (folder / MANIFEST_FILE).read_bytes()
    try:
        record = json.loads(content)
    except ValueError:
        return OPENING.startswith(content[: len(OPENING)])
    return isinstance(record, dict) and {"kind", "fingerprint", "format_version"} <= record.keys()


def has_weights(folder: Path) -> bool:
    """A study may have discarded them."""
    return (folder / WEIGHTS_FILE).is_file()


def read_manifest(folder: Path, kind: str) -> Manifest:
    if not has_manifest(folder):
        raise UserError(f"{folder} is not a finished {kind}: it has no {MANIFEST_FILE} of tipmi's.")
    try:
        record = json.loads((folder / MANIFEST_FILE).read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{folder} has format version {record['format_version']}, and this tipmi reads up to "
                f"{FORMAT_VERSION}. Upgrade tipmi."
            )
        manifest = Manifest(**record)
    except (ValueError, TypeError) as error:
        raise Damaged(folder, [MANIFEST_FILE]) from error
    if manifest.kind != kind:
        raise UserError(f"{folder} holds a {manifest.kind}, not a {kind}.")
    return manifest


def open_artifact(folder: Path, kind: str) -> Manifest:
    """The manifest of an artifact whose files are about to be read."""
    manifest = read_manifest(folder, kind)
    if damaged := damaged_files(folder, manifest.details.get("files")):
        raise Damaged(folder, damaged)
    return manifest


LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
UNLISTED = """
    manifest.json rows.parquet placements.npz source examples.parquet files.parquet input.npy mediator.npy
    backgrounds.npy backgrounds.parquet ledger.csv contact-sheet.png model.safetensors network.json history.csv
    logits.parquet seen.parquet config.json tokenizer.json tokenizer_config.json special_tokens_map.json
    added_tokens.json chat_template.jinja results.csv figure.png figure.pdf
""".split()  # noqa: SIM905
"""What an artifact can hold, for a manifest that lists no files or cannot be read."""
WEIGHTS_FILE = "model.safetensors"


def relative_files(folder: Path) -> list[str]:
    """At any depth. A link counts as a file, and is not followed."""
    paths = (parent / name for parent, _, names in folder.walk() for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def foreign_files(folder: Path, listed: Collection[str] | None) -> list[str]:
    return [name for name in relative_files(folder) if not _is_ours(name, listed) and PurePath(name).name not in LITTER]


def damaged_files(folder: Path, listed: Collection[str] | None) -> list[str]:
    """Those that are cut off, or gone and not weights."""
    own = [name for name in relative_files(folder) if _is_ours(name, listed)]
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
