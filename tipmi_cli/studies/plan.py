"""From a study to its stages: a workspace for each source, setting and seed, sharing what they have in common."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from tipmi_cli.artifacts.fingerprints import fingerprint
from tipmi_cli.artifacts.workspace import Workspace
from tipmi_cli.errors import UserError
from tipmi_cli.studies.command_line import CommandLine
from tipmi_cli.studies.selection import BALANCED, RULES
from tipmi_cli.studies.spec import Source, Study
from tipmi_cli.studies.stages import Stage

FOLDS = 5
MAX_RUNS = 20_000
COMMANDS: dict[str, tuple[list[str], dict[str, str]]] = {
    "tipmi": (["distill"], {}),
    "tipmi-nc": (["distill"], {}),
    "tipmi-plus": (["distill"], {"plus": "true"}),
    "mbm": (["mbm"], {}),
    "mbm-cf": (["mbm"], {"folds": str(FOLDS)}),
}
"""Any other method is a baseline."""
FROM_L2 = ("sd", "dfr")
COMPUTE = ("device", "precision")
ALSO_FOR_TEACHERS = ("recipe", *COMPUTE)


@dataclass(frozen=True)
class Candidate:
    """One point of a method's grid."""

    method: str
    kind: str
    """The method that it runs, where the study calls it by another name."""
    name: str
    arguments: list[str]
    rule: str


@dataclass
class Trial:
    """One workspace."""

    source: str
    setting: str
    seed: int
    prepare: Stage
    teaching: list[Stage] = field(default_factory=list)
    runs: dict[str, list[Stage]] = field(default_factory=dict)
    """Each method's grid."""
    evaluation: list[Stage] = field(default_factory=list)
    wanted: Collection[str] = ()
    """The methods to run now. What the others have finished is evaluated and reported all the same."""

    @property
    def stages(self) -> list[Stage]:
        runs = sorted((run for method in self.wanted for run in self.runs[method]), key=lambda run: bool(run.after))
        needed = {stage for run in runs for need in run.needs for stage in (need, *need.needs)}
        return [self.prepare, *filter(needed.__contains__, self.teaching), *runs, *self.evaluation] if runs else []


def plan(study: Study, part: Study, file: Path, work: Path, program: CommandLine) -> list[Trial]:
    """Every command line is parsed here, so that a mistake shows before any work is done."""
    experiments = {name: own for name, own in part.experiments().items() if own.settings and own.methods}
    if not experiments:
        raise UserError(f"{file} leaves nothing to run. Give it `methods:`, and check `only:` and --only.")
    count = len(study.seeds) * sum(
        len(own.settings) * prod(map(len, _axes(own.train | options).values()))
        for own in experiments.values()
        for options in own.methods.values()
    )
    if count > MAX_RUNS:
        raise UserError(
            f"{file} asks for {count:,} runs, and a study takes {MAX_RUNS:,}. Shrink its grids or split it."
        )
    return [
        trial
        for name, source in study.experiments().items()
        if source.methods
        for trial in _Planner(name, source, file, work, program).trials(study.seeds, experiments.get(name, Source()))
    ]


@dataclass
class _Planner:
    name: str
    source: Source
    file: Path
    work: Path
    program: CommandLine
    first_teachers: dict[str, Stage] = field(default_factory=dict)

    def trials(self, seeds: list[int], part: Source) -> Iterator[Trial]:
        candidates = [found for method in self.source.methods for found in self._candidates(method)]
        teachers = {_teacher(found.kind) for found in candidates if found.arguments[0] == "distill"}
        decoders: dict[str, Stage] = {}
        for (setting, own), seed in product(self.source.settings.items(), seeds):
            workspace = Workspace(self.work / "workspaces" / self.name / setting / f"seed-{seed}")
            options = self.source.prepare | own
            shared = ["--seed", str(seed), "--shared", str(self.work / "shared")]
            arguments = self._checked(f"setting {setting}", ["prepare", str(self.source.source)], options, shared)
            prepare = Stage(workspace, "prepare", arguments, workspace.dataset)
            # The first workspace at each image size decodes the source, and the others link to it.
            trial = Trial(self.name, setting, seed, prepare, wanted=part.methods if setting in part.settings else ())
            if trial.wanted and (first := decoders.setdefault(str(options.get("size")), prepare)) is not prepare:
                prepare.after = [first]
            taught = {name: self._teach(trial, name, options) for name in sorted(teachers)}
            self._add_runs(trial, candidates, taught)
            yield trial

    def _teach(self, trial: Trial, name: str, prepared: dict[str, Any]) -> Stage:
        """The first workspace with these teacher inputs trains the folds side by side; the others link to them."""
        workspace, prepare = trial.prepare.workspace, trial.prepare
        options = {
            key: value for key, value in self.source.train.items() if key in ALSO_FOR_TEACHERS
        } | self.source.teach
        own = ["--seed", str(trial.seed), "--name", name]
        if name == "nc":
            options, own = {key: value for key, value in options.items() if key != "folds"}, [*own, "--no-cross-fit"]
        else:
            options = {"folds": str(FOLDS)} | options
        if lists := [key for key, value in options.items() if isinstance(value, list)]:
            raise UserError(
                f"{self.file}: one set of teachers serves every student, so give one {lists[0]} in `teach:`."
            )
        arguments = self._checked("teach", ["teach"], options, own)
        count = self.program.parse(arguments)["folds"] or 1
        if not 1 <= count <= 100:
            raise UserError(f"{self.file}: teach takes from 2 to 100 folds, not {count}.")
        folds = [workspace.teacher(name) / f"fold-{fold}" for fold in range(count)]
        stage = Stage(workspace, f"teach-{name}", arguments, workspace.soft_labels(name), [prepare], others=folds)
        key = fingerprint(name, trial.seed, _seen_by_teachers(prepared))
        first = self.first_teachers.setdefault(key, stage) if trial.wanted else stage
        if first is not stage:
            stage.after = [first]
        elif count > 1:
            for fold, output in enumerate(folds):
                alone = Stage(workspace, f"{stage.name}-{fold}", [*arguments, "--fold", str(fold)], output, [prepare])
                stage.needs.append(alone)
                trial.teaching.append(alone)
        trial.teaching.append(stage)
        return stage

    def _add_runs(self, trial: Trial, candidates: list[Candidate], taught: dict[str, Stage]) -> None:
        workspace = trial.prepare.workspace
        stages: dict[str, list[Stage]] = {}
        for found in candidates:
            arguments, needs = [*found.arguments, "--seed", str(trial.seed), "--name", found.name], [trial.prepare]
            if arguments[0] == "distill":
                arguments += ["--teacher", _teacher(found.kind)]
                needs.append(taught[_teacher(found.kind)])
            grid, output = trial.runs.setdefault(found.method, []), workspace.run(found.name)
            grid.append(Stage(workspace, f"run-{found.name}", arguments, output, needs, rivals=grid, rule=found.rule))
            stages.setdefault(found.kind, []).append(grid[-1])
        for parent, heir in product(stages.get("l2", []), [run for kind in FROM_L2 for run in stages.get(kind, [])]):
            parent.heirs.append(heir)
            heir.after.append(parent)
        runs = [run for grid in trial.runs.values() for run in grid]
        scoring = {key: given for key, given in self.source.train.items() if key in COMPUTE and isinstance(given, str)}
        for method, grid in trial.runs.items():
            for run in grid:
                run.scoring, run.wanted = scoring, method in trial.wanted
        arguments = self._checked("train", ["evaluate"], scoring, [])
        trial.evaluation = [Stage(workspace, "evaluate", arguments, workspace.evaluation / "summary.csv", after=runs)]

    def _candidates(self, method: str) -> Iterator[Candidate]:
        options = self.source.train | self.source.methods[method]
        kind = str(options.pop("method", method)).lower()
        rule = str(options.pop("select", BALANCED)).lower().replace("_", "-")
        command, implied = COMMANDS.get(kind, (["baseline", kind], {}))
        allowed = RULES if command == ["mbm"] else RULES[:-1]
        if rule not in allowed:
            raise UserError(f"{self.file}: method {method}: select takes {' or '.join(allowed)}, not {rule}.")
        axes = _axes(options)
        for values in product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            arguments = self._checked(f"method {method}", command, implied | options | point, [])
            yield Candidate(method, kind, _run_name(method, point), arguments, rule)

    def _checked(self, part: str, command: list[str], options: dict[str, Any], own: list[str]) -> list[str]:
        with naming(f"{self.file}: source {self.name}, {part}"):
            arguments = [*self.program.arguments(command, options, self.file.absolute().parent), *own]
            self.program.parse(arguments)
        return arguments


@contextmanager
def naming(place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def _axes(options: dict[str, Any]) -> dict[str, list[str]]:
    """Every list is a grid, but for `known`, which takes several values at once."""
    return {
        key: list(dict.fromkeys(value)) for key, value in options.items() if isinstance(value, list) and key != "known"
    }


def _run_name(method: str, point: dict[str, str]) -> str:
    name = ",".join([method, *(f"{key}={value}" for key, value in sorted(point.items()))])
    safe = re.sub(r"[^\w.+=,-]", "-", name)[:100]
    return safe if safe == name else f"{safe},{fingerprint(name)[:6]}"


def _teacher(kind: str) -> str:
    return "nc" if kind == "tipmi-nc" else "default"


def _seen_by_teachers(options: dict[str, Any]) -> dict[str, Any]:
    """`prepare`'s options, less those that only paint the input. This only orders stages; fingerprints decide."""
    follows_shortcut = {"mediator-leak", "shortcut-column", "waterbirds-dir", "task"} & options.keys()
    painting = ("shortcuts", "backgrounds") if follows_shortcut else ("shortcuts", "backgrounds", "correlation")
    return {key: value for key, value in options.items() if key not in painting}
