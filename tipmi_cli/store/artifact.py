"""Building a folder once: skipped when finished, resumed when interrupted, never seen half written.

There are no locks, which cluster file systems do not honour. Each process drafts in a folder of its own, and the
first rename wins.
"""

import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tipmi_cli.errors import UserError, some
from tipmi_cli.progress import collecting_warnings, say
from tipmi_cli.store.fingerprints import fingerprint
from tipmi_cli.store.manifest import (
    MANIFEST_FILE,
    Damaged,
    Manifest,
    foreign_files,
    has_manifest,
    has_weights,
    open_artifact,
    read_manifest,
    relative_files,
)
from tipmi_cli.store.versions import TRAINED, code_versions, why_outdated
from tipmi_cli.store.writing import flush

Maker = Callable[[Path, Path], dict[str, Any]]
"""Fills its first folder and returns the manifest's details. The second folder survives an interruption."""


@dataclass(frozen=True)
class Artifact:
    path: Path
    kind: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    elsewhere: str = "--name"
    """The option that keeps both this artifact and one that is in its way."""

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.kind, self.settings, self.inputs)

    @property
    def code(self) -> dict[str, int]:
        return code_versions(self.settings.get("method", self.kind)) if self.kind in TRAINED else {}

    @property
    def scratch(self) -> Path:
        """Resume state, kept apart so that other settings or another version never pick it up."""
        name = fingerprint(self.fingerprint, self.code) if self.code else self.fingerprint
        return self.path.with_name(f".{self.path.name}.partial") / name

    def is_finished(self, force: bool = False) -> bool:
        """With `force`, one that is outdated or has lost its weights is not."""
        try:
            manifest = open_artifact(self.path, self.kind) if has_manifest(self.path) else None
        except Damaged:
            return False
        if manifest is None or manifest.fingerprint != self.fingerprint:
            return False
        return not (force and self.kind in TRAINED and (why_outdated(manifest) or not has_weights(self.path)))

    def is_up_to_date(self, force: bool) -> bool:
        """The opposite of `needs_building`, which also tells the user."""
        if self.needs_building(force):
            return False
        if reason := why_outdated(read_manifest(self.path, self.kind)):
            say(f"Warning: {self.path} is kept, but {reason}. Pass --force to train it again.")
        else:
            say(f"{self.path} is up to date.")
        return True

    def needs_building(self, force: bool) -> bool:
        """Refuse to overwrite a different or damaged artifact without `force`, and a user's files at all."""
        if self.is_finished(force):
            self._discard_scratch()
            return False
        if has_manifest(self.path):
            if not force:
                raise UserError(
                    f"{self.path} {self._difference()}. Pass --force to replace it, or {self.elsewhere} to keep both."
                )
            self._refuse_foreign_files()
        elif self.path.is_file() or (self.path.is_dir() and any(self.path.iterdir())):
            raise UserError(f"{self.path} is in the way and is not tipmi's. Move it, or pass another {self.elsewhere}.")
        return True

    def build(self, make: Maker, force: bool = False) -> Manifest:
        if self.needs_building(force):
            draft = self.scratch / f"draft-{uuid.uuid4().hex[:8]}"
            try:
                draft.mkdir(parents=True)
                with collecting_warnings() as warned:
                    details = make(draft, self.scratch)
                details["warnings"] = list(dict.fromkeys([*details.get("warnings", []), *warned]))
                details |= {"code": self.code, "files": [MANIFEST_FILE, *relative_files(draft)]}
                Manifest(self.kind, self.fingerprint, self.settings, self.inputs, details).write(draft)
                self._publish(draft, force)
            except Exception:
                # A process that finishes the same artifact first takes the scratch folder from under this one.
                if not self.is_finished(force):
                    raise
            finally:
                shutil.rmtree(draft, ignore_errors=True)
                self._remove_empty_scratch()
            self._discard_scratch()
        return read_manifest(self.path, self.kind)

    def remove(self) -> None:
        self._refuse_foreign_files()
        with suppress(FileNotFoundError):  # Another process was first.
            self._retire()
        self._discard_scratch()

    def kept_in(self, shared: Path) -> Artifact:
        """The same artifact at its address in a folder that several workspaces share."""
        return replace(self, path=shared / f"{self.kind}s" / self.fingerprint)

    def link_to(self, target: Path) -> None:
        """Stand for `target` by a relative link, so that both can be moved together."""
        if self.path.is_dir() and not self.path.is_symlink():
            self._retire()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        link = self.path.with_name(f".{uuid.uuid4().hex[:8]}.{self.path.name}")
        link.symlink_to(os.path.relpath(target.resolve(), self.path.parent.resolve()))
        link.replace(self.path)
        self._discard_scratch()

    def _publish(self, draft: Path, force: bool) -> None:
        for file in draft.rglob("*"):
            if file.is_file():
                flush(file)
        if self.needs_building(force):
            if self.path.is_symlink() or (force and has_manifest(self.path)):
                self._retire()
            draft.rename(self.path)

    def _retire(self) -> None:
        self.scratch.mkdir(parents=True, exist_ok=True)
        self.path.rename(self.scratch / f"old-{uuid.uuid4().hex[:8]}")

    def _discard_scratch(self) -> None:
        """Its own only: beside it may lie the checkpoint of an interrupted run with other settings."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        self._remove_empty_scratch()

    def _remove_empty_scratch(self) -> None:
        for folder in (self.scratch, self.scratch.parent):
            with suppress(OSError):
                folder.rmdir()

    def _refuse_foreign_files(self) -> None:
        try:
            listed = read_manifest(self.path, self.kind).details.get("files")
        except Damaged:
            listed = None
        if not self.path.is_symlink() and (foreign := foreign_files(self.path, listed)):
            raise UserError(f"{self.path} holds files that tipmi did not write: {some(foreign)}. Move them, and rerun.")

    def _difference(self) -> str:
        old = open_artifact(self.path, self.kind)
        changes = [
            f"{key.replace('_', '-')} was {old.settings.get(key)}, now {self.settings.get(key)}"
            for key in sorted(old.settings.keys() | self.settings.keys())
            if fingerprint(old.settings.get(key)) != fingerprint(self.settings.get(key))
        ]
        if changes:
            return f"was made with other settings ({'; '.join(changes)})"
        changed = [key for key in sorted(old.inputs | self.inputs) if old.inputs.get(key) != self.inputs.get(key)]
        return f"is stale: its inputs have changed ({', '.join(changed).replace('_', ' ')})"
