"""A stage is one spec to run. A receipt beside its log lets a rerun pass over it without starting it."""

import io
from collections.abc import Collection
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

from tipmi_cli.data.examples import changed_files
from tipmi_cli.data.graph import Graph, run_status
from tipmi_cli.data.spec import PrepareSpec
from tipmi_cli.errors import UserError
from tipmi_cli.spec import Spec
from tipmi_cli.store.fingerprints import file_digest, fingerprint
from tipmi_cli.store.manifest import MANIFEST_FILE
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.store.writing import replacing


@dataclass(eq=False)
class Stage:
    name: str
    spec: Spec
    output: Path
    """An artifact's folder, or a file."""
    needs: list[Stage] = field(default_factory=list, repr=False)
    """Stages that must have succeeded."""
    after: list[Stage] = field(default_factory=list, repr=False)
    """Stages that go first, whether or not they succeed."""
    others: list[Path] = field(default_factory=list)
    """Other artifacts that it writes."""
    grid: list[Stage] = field(default_factory=list, repr=False)
    """For a run: all of its method's in this workspace, itself included."""
    rule: str = "auroc"
    """The validation figure that chooses within the grid."""
    own_rule: str = "auroc"
    """The one that its method declares."""
    evaluation: Stage | None = field(default=None, repr=False)
    followers: list[Stage] = field(default_factory=list, repr=False)
    """Runs that may start from this one's weights."""
    wanted: bool = True
    """False for a run that --only leaves out."""

    @property
    def kind(self) -> str:
        return self.spec.command.split()[0]

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.spec.work)

    @property
    def inputs(self) -> list[Stage]:
        return self.after if self.kind == "evaluate" else self.needs

    @property
    def log(self) -> Path:
        return self.spec.work / "logs" / f"{self.name}.log"

    @property
    def receipt(self) -> Path:
        return self.log.with_suffix(".done")

    @property
    def title(self) -> str:
        return " ".join([*self.spec.work.parts[-3:], self.name])

    def to_run(self, force: bool = False, planned: bool = False) -> Spec:
        """`evaluate` takes the runs that finished, so that one failed run does not cost the others their figures."""
        if self.kind == "evaluate":
            return self.spec.changed(
                runs=[run.output for run in self.after if (planned and run.wanted) or run.is_done()]
            )
        return self.spec.changed(force=True) if force else self.spec

    def is_done(self) -> bool:
        return self.receipt.is_file() and not self.is_blocked() and self.receipt.read_text() == self._state()

    def is_blocked(self) -> bool:
        if self.kind == "evaluate":
            return not any(run.is_done() for run in self.after)
        return not all(need.is_done() for need in self.needs)

    def write_receipt(self) -> None:
        if self.kind == "prepare":
            self.log.with_suffix(".listing").write_text(_listing(self.spec))
        with replacing(self.receipt) as draft:
            draft.write_text(self._state())

    def _state(self) -> str:
        """Changes with the spec, with anything that it read and with what it wrote."""
        paths = [self.output, *self.others, *(stage.output for stage in self.inputs)]
        files = [path / MANIFEST_FILE if path.is_dir() else path for path in paths]
        words = self.to_run().arguments() if self.kind == "evaluate" else self._arguments
        return fingerprint(words, [file_digest(file) if file.is_file() else None for file in files])

    @cached_property
    def _arguments(self) -> list[str]:
        return self.spec.arguments()


def unsound(stages: list[Stage], force: bool) -> set[Stage]:
    """The stages whose receipts no longer hold: their artifacts are stale, damaged or, with `force`, outdated."""
    graph_of = cache(partial(Graph, changed=cache(changed_files)))
    listings: dict[str, str] = {}
    refused = ("stale", "damaged", "outdated") if force else ("stale", "damaged")
    found = set()
    for stage in stages:
        if stage.kind == "evaluate" or not stage.is_done():
            continue
        graph = graph_of(stage.workspace)
        if stage.kind == "prepare":
            status, source = graph.dataset_status, str((stage.output / "source").resolve())
            listed = listings[source] = listings[source] if source in listings else _listing(stage.spec)
            if listed and listed != stage.log.with_suffix(".listing").read_text():
                found.add(stage)
        else:
            status = graph.of_teacher(stage.spec.given["name"]) if stage.kind == "teach" else run_status(stage.output)
        if status.status in refused:
            found.add(stage)
    return found


def pending(stages: list[Stage], unsound: Collection[Stage] = ()) -> list[Stage]:
    """What is missing or out of date, and what is built on it. `stages` are in dependency order."""
    missing: dict[Stage, None] = {}
    for stage in stages:
        if stage in unsound or any(other in missing for other in stage.inputs) or not stage.is_done():
            missing[stage] = None
    return list(missing)


def _listing(spec: Spec) -> str:
    """Changes when a source's folders gain or lose a file. Empty if it reads none, or they have been moved away."""
    assert isinstance(spec, PrepareSpec)
    paths = [value for name, value in spec.given.items() if isinstance(value, Path) and name not in ("work", "shared")]
    if not any(path.is_dir() for path in paths):
        return ""
    try:
        with redirect_stderr(io.StringIO()):
            source = spec.source()
    except UserError:
        return ""
    return fingerprint(list(map(str, source.files)), source.contents)
