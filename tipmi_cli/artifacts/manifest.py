"""The record that every artifact folder carries."""

import json
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tipmi_cli import __version__
from tipmi_cli.artifacts.contents import damaged_files
from tipmi_cli.errors import UserError, some

FORMAT_VERSION = 1
FILE_NAME = "manifest.json"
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

    def write(self, folder: Path) -> None:
        (folder / FILE_NAME).write_text(json.dumps(asdict(self), indent=2) + "\n")


class Damaged(UserError):
    """An artifact of ours that can no longer be read."""

    def __init__(self, folder: Path, files: list[str]) -> None:
        super().__init__(
            f"{folder} is damaged: {some(files)} cannot be read in full. Restore it from a copy, or rerun the command "
            "that made it with --force."
        )


def has_manifest(folder: Path) -> bool:
    """Whether the folder is an artifact, if perhaps a damaged one. Other programs write a manifest.json too."""
    if not (folder / FILE_NAME).is_file():
        return False
    content = (folder / FILE_NAME).read_bytes()
    try:
        record = json.loads(content)
    except ValueError:
        return OPENING.startswith(content[: len(OPENING)])
    return isinstance(record, dict) and {"kind", "fingerprint", "format_version"} <= record.keys()


def read_manifest(folder: Path, kind: str) -> Manifest:
    if not has_manifest(folder):
        raise UserError(f"{folder} is not a finished {kind}: it has no {FILE_NAME} of tipmi's.")
    try:
        record = json.loads((folder / FILE_NAME).read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{folder} has format version {record['format_version']}, and this tipmi reads up to "
                f"{FORMAT_VERSION}. Upgrade tipmi."
            )
        manifest = Manifest(**record)
    except (ValueError, TypeError) as error:
        raise Damaged(folder, [FILE_NAME]) from error
    if manifest.kind != kind:
        raise UserError(f"{folder} holds a {manifest.kind}, not a {kind}.")
    return manifest


def open_artifact(folder: Path, kind: str) -> Manifest:
    """The manifest of an artifact whose files are about to be read."""
    manifest = read_manifest(folder, kind)
    if damaged := damaged_files(folder, manifest.details.get("files")):
        raise Damaged(folder, damaged)
    return manifest
