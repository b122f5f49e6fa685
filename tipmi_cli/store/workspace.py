"""Where things lie in a workspace."""

import re
from dataclasses import dataclass
from pathlib import Path

from tipmi_cli.errors import UserError
from tipmi_cli.store.fingerprints import file_digest
from tipmi_cli.store.manifest import MANIFEST_FILE, has_manifest


def checked_name(name: str) -> str:
    """A name becomes one folder, so it may not climb out of the workspace or hide."""
    if not re.fullmatch(r"\w[\w.+=,-]{0,119}", name):
        raise UserError(
            f"{name!r} cannot be a name. Use up to 120 letters, digits and _ . + = , -, with a letter or digit first."
        )
    return name


def finished_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("[!.]*")) if has_manifest(path)]


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def dataset(self) -> Path:
        return self.root / "dataset"

    @property
    def evaluation(self) -> Path:
        return self.root / "evaluation"

    @property
    def audit(self) -> Path:
        return self.root / "audit"

    @property
    def simulation(self) -> Path:
        return self.root / "simulation"

    def teacher(self, name: str) -> Path:
        return self.root / "teachers" / checked_name(name)

    def folds(self, teacher: str) -> list[Path]:
        """The finished ones, in order."""
        return sorted(finished_in(self.teacher(teacher)), key=lambda path: (len(path.name), path.name))

    def soft_labels(self, name: str) -> Path:
        return self.root / "soft-labels" / f"{checked_name(name)}.parquet"

    def run(self, name: str) -> Path:
        return self.root / "runs" / checked_name(name)

    def scores(self, run: Path, dataset: str, precision: str) -> Path:
        """The manifest's digest covers the run's fingerprint, and also tells a retrained run from its predecessor."""
        return self.root / "scores" / f"{file_digest(run / MANIFEST_FILE)}-{dataset}-{precision}.npz"

    def teachers(self) -> list[Path]:
        """The teachers that have at least one finished fold."""
        return [path for path in sorted((self.root / "teachers").glob("[!.]*")) if finished_in(path)]

    def runs(self) -> list[Path]:
        return finished_in(self.root / "runs")

    @staticmethod
    def around(run: Path) -> Workspace | None:
        """The workspace that a run lies in, unless its folder was copied out."""
        workspace = Workspace(run.absolute().parent.parent)
        return workspace if run.absolute().parent.name == "runs" and has_manifest(workspace.dataset) else None

    def find_run(self, name_or_path: str | Path) -> Path:
        """A run of this workspace by name, or any run by its folder."""
        for path in (self.root / "runs" / name_or_path, Path(name_or_path)):
            if has_manifest(path):
                return path
        names = ", ".join(path.name for path in self.runs()) or "none"
        raise UserError(f"There is no finished run {str(name_or_path)!r}. Runs in {self.root}: {names}.")
