"""A stage is one ordinary command. A receipt beside its log lets a rerun pass over it without starting it."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tipmi_cli.artifacts.atomic import replacing
from tipmi_cli.artifacts.fingerprints import file_digest, fingerprint
from tipmi_cli.artifacts.manifest import FILE_NAME
from tipmi_cli.artifacts.workspace import Workspace


@dataclass(eq=False)
class Stage:
    workspace: Workspace
    name: str
    arguments: list[str]
    """The command line, less `--work` and the runs to evaluate."""
    output: Path
    """An artifact's folder, or a file."""
    needs: list[Stage] = field(default_factory=list, repr=False)
    """Stages that must have succeeded."""
    after: list[Stage] = field(default_factory=list, repr=False)
    """Stages that go first, whether or not they succeed."""
    others: list[Path] = field(default_factory=list)
    """Other artifacts that it writes."""
    rivals: list[Stage] = field(default_factory=list, repr=False)
    """For a run: the method's whole grid in this workspace, itself included."""
    rule: str = "auroc"
    """The validation figure that chooses among the rivals."""
    scoring: dict[str, str] = field(default_factory=dict)
    """The `device` and `precision` with which `evaluate` scores a run, if the study gives them."""
    heirs: list[Stage] = field(default_factory=list, repr=False)
    """Runs that may start from this one's weights."""
    wanted: bool = True
    """False for a run that --only leaves out."""

    @property
    def kind(self) -> str:
        return self.arguments[0]

    @property
    def inputs(self) -> list[Stage]:
        return self.after if self.kind == "evaluate" else self.needs

    @property
    def log(self) -> Path:
        return self.workspace.root / "logs" / f"{self.name}.log"

    @property
    def title(self) -> str:
        return " ".join([*self.workspace.root.parts[-3:], self.name])

    def command(self, force: bool = False, planned: bool = False) -> list[str]:
        """`evaluate` takes the runs that finished, so that one failed run does not cost the others their figures."""
        if self.kind == "evaluate":
            extra = [str(run.output) for run in self.after if (planned and run.wanted) or run.is_done()]
        else:
            extra = ["--force"] * force
        return [*self.arguments, *extra, "--work", str(self.workspace.root)]

    def is_done(self) -> bool:
        receipt = self.log.with_suffix(".done")
        if not receipt.is_file() or self.is_blocked() or receipt.read_text() != self._state():
            return False
        return self.kind != "prepare" or not _has_changed((self.output / "source").resolve())

    def is_blocked(self) -> bool:
        if self.kind == "evaluate":
            return not any(run.is_done() for run in self.after)
        return not all(need.is_done() for need in self.needs)

    def write_receipt(self) -> None:
        with replacing(self.log.with_suffix(".done")) as draft:
            draft.write_text(self._state())

    def _state(self) -> str:
        """Changes with the command, with anything that it read and with what it wrote."""
        paths = [self.output, *self.others, *(stage.output for stage in self.inputs)]
        files = [path / FILE_NAME if path.is_dir() else path for path in paths]
        return fingerprint(self.command(), [file_digest(file) if file.is_file() else None for file in files])


@cache
def _has_changed(source: Path) -> bool:
    from tipmi_cli.data.source_files import changed_files

    return not source.is_dir() or bool(changed_files(source))


def pending(stages: list[Stage]) -> list[Stage]:
    """What is missing or out of date, and what is built on it. `stages` are in dependency order."""
    _has_changed.cache_clear()
    missing: dict[Stage, None] = {}
    for stage in stages:
        if any(other in missing for other in stage.inputs) or not stage.is_done():
            missing[stage] = None
    return list(missing)
