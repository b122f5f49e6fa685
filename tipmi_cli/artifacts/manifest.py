"""The record that every artifact folder carries."""

import json
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tipmi_cli import __version__
from tipmi_cli.errors import UserError

FORMAT_VERSION = 1
FILE_NAME = "manifest.json"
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


def has_manifest(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file()


def read_manifest(folder: Path, kind: str) -> Manifest:
    path = folder / FILE_NAME
    if not path.is_file():
        raise UserError(f"{folder} is not a finished {kind}: it has no {FILE_NAME}.")
    try:
        record = json.loads(path.read_text())
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{folder} has format version {record['format_version']}, and this tipmi reads up to "
                f"{FORMAT_VERSION}. Upgrade tipmi."
            )
        manifest = Manifest(**record)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Delete {folder} and make it again.") from error
    if manifest.kind != kind:
        raise UserError(f"{folder} holds a {manifest.kind}, not a {kind}.")
    return manifest
